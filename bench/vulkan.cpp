// What cube's kernels and launches cost on the vulkan device, beside hand-written GLSL on the same driver. Run it from
// the root of the repository, with glslang on the PATH. An argument multiplies the side of the data, for a real GPU.
#include <cstdio>

#ifdef BENCH_HAS_VULKAN

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <tuple>

#include "kernels/cube_kernels.hpp"
#include "vulkan/twin_runner.hpp"

namespace bench {
namespace {

template <class T>
Buffer<T> random_values(const Device& device, u64 count, float limit = 1) {
  static std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same data
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(limit * static_cast<float>(random() >> 8) / (1 << 23));
  return device.upload(values);
}

template <class T>
bool are_close(const std::vector<T>& found, const std::vector<T>& expected) {
  double error = 0, norm = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const auto x = static_cast<double>(found[i]), y = static_cast<double>(expected[i]);
    error += (x - y) * (x - y), norm += y * y;
  }
  return std::sqrt(error / norm) < 1e-3;
}

using Entrant = std::function<void(int times)>;

/// The entrants take turns, and each one's best batch counts.
std::vector<double> seconds_each(const std::vector<Entrant>& entrants) {
  const int times = 1 + static_cast<int>(0.02 * 4 / wall_seconds([&] { entrants[0](4); }));
  std::vector<double> best(entrants.size(), 1e300);
  for (int round = 0; round < 9; ++round) {
    for (std::size_t k = 0; k < entrants.size(); ++k)
      best[k] = std::min(best[k], wall_seconds([&] { entrants[k](times); }) / times);
  }
  return best;
}

struct VulkanContest {
  /// The title's first word names the twin. It gets copies of `inputs` and of `output`, in that order, and the number
  /// `n`.
  template <class F, class T, class... A, class... In>
  void add(const char* title, F lambda, const Launch& launch, const std::tuple<A...>& arguments, u64 n,
           const Buffer<T>& output, const Buffer<In>&... inputs) {
    std::string name(title, std::strcspn(title, " "));
    for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
    double glslang_seconds = 0;
    const auto pipeline = twins.compile(name, glslang_seconds);
    const std::vector<T> start = output.download();
    const TwinRunner::Parameters parameters{{twins.upload(inputs.download())..., twins.upload(start)}, n};
    std::vector<Entrant> entrants{[&](int times) { twins.run(*pipeline, launch.cubes, parameters, times); }};
    entrants[0](1);
    const std::vector<T> expected = twins.download<T>(parameters.buffers[sizeof...(In)], start.size());

    for (const Bounds bounds : {Bounds::unchecked, Bounds::report}) {
      entrants.push_back([&, kernel = Kernel{title, lambda, {.bounds = bounds}}](int times) {
        for (int i = 0; i < times; ++i)
          std::apply([&](const A&... x) { device.launch(kernel, launch, x...); }, arguments);
        device.sync();
      });
      output.write(start);
      entrants.back()(1);
      if (!are_close(output.download(), expected))
        throw std::runtime_error(name + " and its twin give different results");
    }
    const double making_seconds = wall_seconds([&] {
      std::apply([&](const A&... x) { compile(Kernel{title, lambda}, device.target(), launch, x...); }, arguments);
    });
    const std::vector<double> seconds = seconds_each(entrants);
    std::printf("| %s | %.1f | %.2f | %.2f | %.1f | %.0f |\n", title, 1e6 * seconds[0], seconds[1] / seconds[0],
                seconds[2] / seconds[0], 1e3 * making_seconds, 1e3 * glslang_seconds);
  }

  const Device device;
  TwinRunner twins{device};
};

void run_all(VulkanContest& contest, u64 side) {
  using std::tuple;
  const u64 n = side * side, vectors = n / 4, m = side / 4, bodies = 2 * side;
  const Device& device = contest.device;
  const Buffer<f32> x = random_values<f32>(device, n);
  const auto line = [](u64 cubes) { return Launch{.cubes = cubes, .units = 256}; };
  const auto square = [](const Buffer<f32>& buffer, u64 length) { return buffer.view({length, length}); };

  Buffer<f32> y = random_values<f32>(device, n);
  contest.add("axpy", axpy, line(vectors / 256), tuple(0.5f, x, y), vectors, y, x);
  const Buffer<f16> u = random_values<f16>(device, n), v = random_values<f16>(device, n);
  contest.add("axpy_f16", axpy_f16, line(n / 8 / 256), tuple(f16(0.5f), u, v), n / 8, v, u);
  y = device.zeros<f32>(1);
  contest.add("reduction", reduction, line(side / 32), tuple(x, y), vectors, y, x);
  y = device.zeros<f32>(n);
  contest.add("softmax", softmax, line(n / 4096), tuple(x.view({n / 4096, 4096}), y.view({n / 4096, 4096})), 1024, y,
              x);
  contest.add("transpose", transpose, {{side / 32, side / 32}, {32, 8}}, tuple(square(x, side), square(y, side)), side,
              y, x);
  contest.add("stencil", stencil, {{side / 32, side / 8}, {32, 8}}, tuple(square(x, side), square(y, side)), side, y,
              x);
  const Buffer<f32> table = x.slice(0, 1024);
  const Buffer<u32> indices = random_values<u32>(device, n, 1024);
  contest.add("gather", gather, line(n / 1024), tuple(table, indices, y), n, y, table, indices);
  const Buffer<f32> a = x.slice(0, m * m), b = x.slice(m * m, 2 * m * m), c = y.slice(0, m * m);
  contest.add("matmul", matmul, {{m / 16, m / 16}, {16, 16}}, tuple(square(a, m), square(b, m), square(c, m)), m, c, a,
              b);
  const Buffer<u8> bytes = random_values<u8>(device, n, 256);
  const Buffer<u32> bins = device.zeros<u32>(256);
  contest.add("histogram", histogram, line(side / 32), tuple(bytes, bins), n / 16, bins, bytes);
  const Buffer<f32> places = x.slice(0, 4 * bodies), pulls = y.slice(0, 4 * bodies);
  contest.add("nbody", nbody, line(bodies / 256), tuple(places, pulls), bodies, pulls, places);
  const Buffer<f32> few = x.slice(0, 4), others = y.slice(0, 4);
  contest.add("axpy of one vector", axpy, line(1), tuple(0.5f, few, others), 1, others, few);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::VulkanContest contest{cube::Device::open("vulkan")};
  std::printf(
      "%s\n\n| Kernel | Twin, µs | Unchecked over twin | Report over twin | cube makes SPIR-V, ms | glslang, ms "
      "|\n|---|---|---|---|---|---|\n",
      contest.device.description().c_str());
  bench::run_all(contest, 1024 * (argc > 1 ? std::stoul(argv[1]) : 1));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

#else

int main() { std::puts("SKIPPED: it needs the Vulkan and SPIR-V headers"); }

#endif
