// What cube's kernels cost beside hand-written CUDA. Run it from the root of the repository, with nvcc, cuobjdump
// and nvdisasm on the PATH. Given a folder, it saves each kernel's generated CUDA and SASS there.
#include <cstdio>
#include <cube/devices/cuda/library.hpp>

#if CUBE_DETAIL_HAS_CUDA

#include <random>

#include "kernels/contest.hpp"
#include "kernels/cube_kernels.hpp"

namespace bench {
namespace {

/// Values from 0 up to `limit`. The sizes are far beyond any cache, so without a GPU nothing is written.
template <class T>
Buffer<T> noise(const Contest& contest, std::size_t count, float limit = 1) {
  if (!contest.has_gpu) return contest.device.empty<T>(count);
  static std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same data
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(limit * static_cast<float>(random() >> 8) / (1 << 23));
  return contest.device.upload(values);
}

void run_all(Contest& contest) {
  using std::tuple;
  constexpr int side = 8192, n = side * side, vectors = n / 4;
  const Device& device = contest.device;
  const Buffer<f32> x = noise<f32>(contest, n);
  const auto fresh = [&](int count) { return device.zeros<f32>(count); };
  const auto square = [](const Buffer<f32>& buffer) { return buffer.view({side, side}); };
  const auto line = [](int cubes) { return Launch{.cubes = cubes, .units = 256}; };
  const Launch resident = line(1056);  // which fills an H100

  Buffer<f32> y = noise<f32>(contest, n);
  contest.add("axpy", axpy, line(vectors / 256), y, tuple(0.5f, x, y), tuple(0.5f, x, y, vectors));

  const Buffer<f16> u = noise<f16>(contest, n), v = noise<f16>(contest, n);
  contest.add("axpy_f16", axpy_f16, line(n / 8 / 256), v, tuple(f16(0.5f), u, v), tuple(f16(0.5f), u, v, n / 8));

  y = fresh(1);
  contest.add("reduction", reduction, resident, y, tuple(x, y), tuple(x, y, vectors));

  y = fresh(n);
  contest.add("softmax", softmax, line(n / 4096), y, tuple(x.view({n / 4096, 4096}), y.view({n / 4096, 4096})),
              tuple(x, y, 4096 / 4));

  y = fresh(n);
  contest.add("transpose", transpose, {.cubes = {side / 32, side / 32}, .units = {32, 8}}, y,
              tuple(square(x), square(y)), tuple(x, y, side, side));

  constexpr int m = 2048, cells = m * m;
  const Buffer<f32> a = x.slice(0, cells), b = x.slice(cells, 2 * cells);
  y = fresh(cells);
  contest.add("matmul", matmul, {.cubes = {m / 16, m / 16}, .units = {16, 16}}, y,
              tuple(a.view({m, m}), b.view({m, m}), y.view({m, m})), tuple(a, b, y, m, m, m));

  const Buffer<u8> bytes = noise<u8>(contest, std::size_t{4} * n, 256);
  const Buffer<u32> bins = device.zeros<u32>(256);
  contest.add("histogram", histogram, resident, bins, tuple(bytes, bins), tuple(bytes, bins, vectors));

  y = fresh(n);
  contest.add("stencil", stencil, {.cubes = {side / 32, side / 8}, .units = {32, 8}}, y, tuple(square(x), square(y)),
              tuple(x, y, side, side));

  constexpr int bodies = 132 * 512, floats = 4 * bodies;
  const Buffer<f32> places = x.slice(0, floats);
  y = fresh(floats);
  contest.add("nbody", nbody, line(bodies / 256), y, tuple(places, y), tuple(places, y, bodies));

  const Buffer<f32> table = x.slice(0, 1024);
  const Buffer<u32> indices = noise<u32>(contest, n, 1024);
  y = fresh(n);
  contest.add("gather", gather, line(n / 1024), y, tuple(table, indices, y), tuple(table, indices, y, n));
}

void print_code(const std::vector<Result>& results) {
  std::puts(
      "| Kernel | Instructions | Registers | Stack bytes | Loads | Of 16 bytes | Batches | Ratio | Checks left |");
  std::puts("|---|---|---|---|---|---|---|---|---|");
  double logarithms = 0, worst = 0;
  for (const auto& [name, twin, unchecked, report] : results) {
    const double ratio = static_cast<double>(unchecked.sass.instructions) / twin.sass.instructions;
    logarithms += std::log(ratio), worst = std::max(worst, ratio);
    std::printf("| %s |", name.c_str());
    for (const auto figure :
         {&Sass::instructions, &Sass::registers, &Sass::stack_bytes, &Sass::loads, &Sass::wide_loads, &Sass::batches})
      std::printf(" %d, %d, %d |", twin.sass.*figure, unchecked.sass.*figure, report.sass.*figure);
    std::printf(" %.2f | %d |\n", ratio, report.checks);
  }
  std::printf("\nEach cell is twin, unchecked, report. Unchecked over twin: %.2f on geometric mean, %.2f at worst.\n",
              std::exp(logarithms / static_cast<double>(results.size())), worst);
}

void print_times(const std::vector<Result>& results) {
  std::puts("\n| Kernel | Twin, µs | Unchecked over twin | Report over twin |\n|---|---|---|---|");
  for (const auto& [name, twin, unchecked, report] : results) {
    std::printf("| %s | %.1f | %.3f | %.3f |\n", name.c_str(), 1e6 * twin.seconds, unchecked.seconds / twin.seconds,
                report.seconds / twin.seconds);
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  bench::Contest contest(cube::Device::open(), argc > 1 ? argv[1] : "");
  std::printf("%s\n\n", contest.device.description().c_str());
  bench::run_all(contest);
  bench::print_code(contest.results);
  contest.has_gpu ? bench::print_times(contest.results) : static_cast<void>(std::puts("No GPU, so no times."));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

#else

int main() { std::puts("SKIPPED: it needs the CUDA toolkit"); }

#endif
