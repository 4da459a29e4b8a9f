// What cube's kernels and launches cost on the vulkan device, beside hand-written GLSL on the same driver. Run it from
// the root of the repository, with glslang on the PATH. A number multiplies the side of the data, for a real GPU.
//
//   --cuda    compares with the same kernels on the cuda device instead, which must be the same card
//   --gpu     skips a software driver
//   --quick   takes tiny sizes and, with --cuda, any two devices
#include <cstdio>

#ifdef BENCH_HAS_VULKAN

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <cube/ops/reduce.hpp>
#include <cube/ops/scan.hpp>
#include <functional>
#include <optional>
#include <random>
#include <tuple>

#include "kernels/cube_kernels.hpp"
#include "vulkan/twin_runner.hpp"

namespace bench {
namespace {

template <class T>
Buffer<T> random_values(const Device& device, std::minstd_rand& random, u64 count, float limit = 1) {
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

/// Runs each kernel once, and keeps it for a comparison with another device.
struct Recording {
  struct Row {
    std::string title;
    std::vector<f32> result;
    Entrant run;
  };

  template <class F, class T, class... A, class... In>
  void add(const char* title, F lambda, const Launch& launch, const std::tuple<A...>& arguments, u64 /*n*/,
           const Buffer<T>& output, const Buffer<In>&... /*inputs*/) {
    add_call(title, output, [=, on = device, kernel = Kernel{title, lambda}] {
      std::apply([&](const A&... x) { on.launch(kernel, launch, x...); }, arguments);
    });
  }

  template <class T>
  void add_call(const char* title, const Buffer<T>& output, const std::function<void()>& call) {
    call();
    Row& row = rows.emplace_back(Row{title, {}, [=, on = device](int times) {
                                       for (int i = 0; i < times; ++i) call();
                                       on.sync();
                                     }});
    for (const T value : output.download()) row.result.push_back(static_cast<f32>(value));
  }

  const Device device;
  std::vector<Row> rows = {};
};

/// The kernels that loop over their data get `resident` cubes.
template <class Contest>
void run_all(Contest& contest, u64 side, u64 resident) {
  using std::tuple;
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same data
  const u64 n = side * side, vectors = n / 4, m = side / 4, bodies = 2 * side;
  const Device& device = contest.device;
  const Buffer<f32> x = random_values<f32>(device, random, n);
  const auto line = [](u64 cubes) { return Launch{.cubes = cubes, .units = 256}; };
  const auto square = [](const Buffer<f32>& buffer, u64 length) { return buffer.view({length, length}); };

  Buffer<f32> y = random_values<f32>(device, random, n);
  contest.add("axpy", axpy, line(vectors / 256), tuple(0.5f, x, y), vectors, y, x);
  const Buffer<f16> u = random_values<f16>(device, random, n), v = random_values<f16>(device, random, n);
  contest.add("axpy_f16", axpy_f16, line(n / 8 / 256), tuple(f16(0.5f), u, v), n / 8, v, u);
  y = device.zeros<f32>(1);
  contest.add("reduction", reduction, line(resident), tuple(x, y), vectors, y, x);
  y = device.zeros<f32>(n);
  contest.add("softmax", softmax, line(n / 4096), tuple(x.view({n / 4096, 4096}), y.view({n / 4096, 4096})), 1024, y,
              x);
  contest.add("transpose", transpose, {{side / 32, side / 32}, {32, 8}}, tuple(square(x, side), square(y, side)), side,
              y, x);
  contest.add("stencil", stencil, {{side / 32, side / 8}, {32, 8}}, tuple(square(x, side), square(y, side)), side, y,
              x);
  const Buffer<f32> table = x.slice(0, 1024);
  const Buffer<u32> indices = random_values<u32>(device, random, n, 1024);
  contest.add("gather", gather, line(n / 1024), tuple(table, indices, y), n, y, table, indices);
  const Buffer<f32> a = x.slice(0, m * m), b = x.slice(m * m, 2 * m * m), c = y.slice(0, m * m);
  contest.add("matmul", matmul, {{m / 16, m / 16}, {16, 16}}, tuple(square(a, m), square(b, m), square(c, m)), m, c, a,
              b);
  const Buffer<u8> bytes = random_values<u8>(device, random, n, 256);
  const Buffer<u32> bins = device.zeros<u32>(256);
  contest.add("histogram", histogram, line(resident), tuple(bytes, bins), n / 16, bins, bytes);
  const Buffer<f32> places = x.slice(0, 4 * bodies), pulls = y.slice(0, 4 * bodies);
  contest.add("nbody", nbody, line(bodies / 256), tuple(places, pulls), bodies, pulls, places);
  const Buffer<f32> few = x.slice(0, 4), others = y.slice(0, 4);
  contest.add("axpy of one vector", axpy, line(1), tuple(0.5f, few, others), 1, others, few);
}

u64 resident_cubes(const Device& device, u64 side) {
  return std::max<u64>(side / 32, u64{8} * device.multiprocessors());
}

void compare_with_glsl(const Device& device, u64 side) {
  VulkanContest contest{device};
  std::printf(
      "%s\n\n| Kernel | Twin, µs | Unchecked over twin | Report over twin | cube makes SPIR-V, ms | glslang, ms "
      "|\n|---|---|---|---|---|---|\n",
      device.description().c_str());
  run_all(contest, side, resident_cubes(device, side));
}

std::vector<Recording::Row> record(const Device& device, u64 side, u64 resident) {
  Recording recording{device};
  run_all(recording, side, resident);
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): both devices get the same data
  const Buffer<f32> x = random_values<f32>(device, random, side * side), y = device.empty<f32>(x.size());
  recording.add_call("`ops::sum`", y.slice(0, 1), [=] { ops::sum(x, y.slice(0, 1)); });
  recording.add_call("`ops::inclusive_sum`", y, [=] { ops::inclusive_sum(x, y); });
  return std::move(recording.rows);
}

/// Returns whether all results agree.
bool compare_with_cuda(const Device& vulkan, const Device& cuda, u64 side, bool is_timed) {
  std::printf("%s\nbeside %s\n\n", vulkan.description().c_str(), cuda.description().c_str());
  if (is_timed) std::puts("| Kernel | cuda, µs | vulkan, µs | vulkan's speed over cuda's |\n|---|---|---|---|");
  const u64 resident = resident_cubes(vulkan, side);
  const std::vector<Recording::Row> peers = record(cuda, side, resident), rows = record(vulkan, side, resident);
  bool do_all_agree = true;
  for (std::size_t k = 0; k < rows.size(); ++k) {
    const char* const title = rows[k].title.c_str();
    if (!are_close(rows[k].result, peers[k].result)) {
      std::printf("| %s | FAILED: the two devices give different results |\n", title);
      do_all_agree = false;
    } else if (is_timed) {
      const std::vector<double> seconds = seconds_each({peers[k].run, rows[k].run});
      std::printf("| %s | %.1f | %.1f | %.2f |\n", title, 1e6 * seconds[0], 1e6 * seconds[1], seconds[0] / seconds[1]);
    } else {
      std::printf("%s agrees\n", title);
    }
  }
  return do_all_agree;
}

/// Ends the program in the way that scripts/gpu-report counts as a skip.
struct Skip {
  std::string reason;
};

/// The first device of this model, or of any. If cube refuses that one, it is an error and no reason to skip.
Device open_vulkan(bool needs_gpu, const std::optional<std::string>& model = {}) {
  using cube::detail::vulkan::Adapter;
  try {
    Adapter::all();
  } catch (const DeviceError& error) {
    throw Skip{std::string("there is no Vulkan device: ") + error.what()};
  }
  std::string others;
  for (std::size_t k = 0; k < Adapter::all().size(); ++k) {
    const Adapter& adapter = *Adapter::all()[k];
    if (!(needs_gpu && adapter.is_software()) && (!model || *model == adapter.core.deviceName))
      return Device::open("vulkan:" + std::to_string(k));
    others += (others.empty() ? ", only " : " and ") + std::string(adapter.core.deviceName);
  }
  throw Skip{"Vulkan finds no " + model.value_or("GPU") + others};
}

Device open_cuda() try { return Device::open("cuda"); } catch (const DeviceError& error) {
  throw Skip{error.what()};
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  using namespace bench;
  std::vector<std::string> arguments(argv + 1, argv + argc);
  const bool is_against_cuda = std::erase(arguments, "--cuda") != 0, needs_gpu = std::erase(arguments, "--gpu") != 0,
             is_quick = std::erase(arguments, "--quick") != 0;
  const std::string scale = arguments.empty() ? "1" : arguments[0];
  if (arguments.size() > 1 || scale.size() > 2 || scale.find_first_not_of("0123456789") != std::string::npos ||
      scale.empty() || scale[0] == '0') {
    std::fputs("usage: bench_vulkan [--cuda] [--gpu] [--quick] [1 to 99]\n", stderr);
    return 2;
  }
  const u64 side = is_quick ? 256 : 1024 * std::stoul(scale);
  if (!is_against_cuda) {
    compare_with_glsl(open_vulkan(needs_gpu), side);
    return 0;
  }
  const Device cuda = open_cuda();
  const std::string model = cube::detail::api::model_of(cube::detail::api::open_device(cuda.name()));
  const Device vulkan = is_quick ? open_vulkan(needs_gpu) : open_vulkan(needs_gpu, model);
  return compare_with_cuda(vulkan, cuda, side, !is_quick) ? 0 : 1;
} catch (const bench::Skip& skip) {
  std::printf("SKIPPED: %s\n", skip.reason.c_str());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

#else

int main() { std::puts("SKIPPED: it needs the Vulkan and SPIR-V headers"); }

#endif
