// The benchmark's kernels at small and awkward sizes: their results, and their profiles compared with the simulator's
// counts.
#include <cmath>
#include <cube/runtime/environment.hpp>
#include <filesystem>
#include <fstream>

#include "../../bench/kernels/cube_kernels.hpp"
#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

using Counts = Profile::Counts;

std::string log_path() { return detail::environment("SIMGPU_LOG"); }

/// The counts of the latest kernel in the simulator's log.
Counts logged_counts() {
  std::ifstream log(log_path());
  std::string latest;
  for (std::string line; std::getline(log, line);) {
    if (line.starts_with("{\"kernel\"")) latest = line;
  }
  const auto field = [&](const std::string& name) -> u64 {
    const std::size_t at = latest.find('"' + name + "\":");
    REQUIRE_MESSAGE(at != std::string::npos, name, " is not in: ", latest);
    return std::stoull(latest.substr(at + name.size() + 3));
  };
  return {.bytes_loaded = field("global_load_bytes"),
          .sectors_loaded = field("global_load_sectors"),
          .bytes_stored = field("global_store_bytes"),
          .sectors_stored = field("global_store_sectors"),
          .shared_accesses = field("shared_requests"),
          .bank_conflicts = field("shared_bank_conflicts"),
          .atomics = field("atomics")};
}

/// One launch on one device.
struct Run {
  Device on;
  Bounds bounds;
  Counts profiled = {};  ///< on the check device

  template <class Body, class... A>
  void launch(const Body& body, const Launch& shape, const A&... arguments) {
    const Kernel kernel{"benchmark", body, {.bounds = bounds}};
    if (on.name() != "check") return on.launch(kernel, shape, arguments...);
    profiled = on.profile(kernel, shape, arguments...).total();
  }
};

/// Whole numbers below `limit`, of which floats make exact sums and products.
template <class T>
std::vector<T> noise(std::size_t count, u32 limit, u32 seed = 1) {
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(((seed = seed * 1664525 + 1013904223) >> 8) % limit);
  return values;
}

void check_close(const std::vector<f32>& got, const std::vector<double>& expected, double tolerance) {
  REQUIRE(got.size() == expected.size());
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < got.size(); ++i) wrong += std::abs(got[i] - expected[i]) <= tolerance ? 0 : 1;
  CHECK(wrong == 0);
}

template <class T, class Body>
void run_axpy_with(Run& run, const Body& body) {
  constexpr u32 n = 8 * 301;
  const std::vector<f32> x = noise<f32>(n, 100), y = noise<f32>(n, 100, 2);
  const Buffer<T> out = run.on.upload(std::vector<T>(y.begin(), y.end()));
  run.launch(body, cover(n), T(0.5f), run.on.upload(std::vector<T>(x.begin(), x.end())), out);
  std::vector<f32> got, expected;
  for (const T value : out.download()) got.push_back(static_cast<f32>(value));
  for (u32 i = 0; i < n; ++i) expected.push_back(0.5f * x[i] + y[i]);
  CHECK(got == expected);
}

void run_axpy(Run& run) { run_axpy_with<f32>(run, bench::axpy); }
void run_axpy_f16(Run& run) { run_axpy_with<f16>(run, bench::axpy_f16); }

void run_reduction(Run& run) {
  const std::vector<f32> x = noise<f32>(4 * 4001, 100);
  const Buffer<f32> total = run.on.zeros<f32>(1);
  run.launch(bench::reduction, {.cubes = 3, .units = 256}, run.on.upload(x), total);
  CHECK(total.download()[0] == std::accumulate(x.begin(), x.end(), 0.0f));
}

void run_softmax(Run& run) {
  constexpr u32 rows = 3, columns = 4 * 301;
  const std::vector<f32> x = noise<f32>(rows * columns, 5);
  const Buffer<f32> y = run.on.empty<f32>(x.size());
  run.launch(bench::softmax, {.cubes = rows, .units = 256}, run.on.upload(x).view({rows, columns}),
             y.view({rows, columns}));
  std::vector<double> sums(rows), expected;
  for (u32 i = 0; i < x.size(); ++i) sums[i / columns] += std::exp(double{x[i]});
  for (u32 i = 0; i < x.size(); ++i) expected.push_back(std::exp(double{x[i]}) / sums[i / columns]);
  check_close(y.download(), expected, 1e-7);
}

template <class Body>
void run_transpose_with(Run& run, const Body& body) {
  constexpr u32 rows = 45, columns = 71;
  const Buffer<f32> out = run.on.empty<f32>(rows * columns);
  run.launch(body, {.cubes = {3, 2}, .units = {32, 8}}, run.on.upload(iota<f32>(rows * columns)).view({rows, columns}),
             out.view({columns, rows}));
  std::vector<f32> expected;
  for (u32 i = 0; i < rows * columns; ++i) expected.push_back(static_cast<f32>(u32{i % rows * columns + i / rows}));
  CHECK(out.download() == expected);
}

void run_transpose(Run& run) { run_transpose_with(run, bench::transpose); }

void run_unpadded_transpose(Run& run) {
  run_transpose_with(run, [](Tensor<const f32> in, Tensor<f32> out) {
    const auto tile = SharedMemory<f32>(32 * 32).view({32, 32});
    const auto x = unit_pos_x();
    const auto left = cube_pos_x() * 32, top = cube_pos_y() * 32;
    for (auto y : range(unit_pos_y(), 32, 8))
      if_(top + y < in.shape(0) && left + x < in.shape(1), [&] { tile(y, x) = in(top + y, left + x); });
    sync_cube();
    for (auto y : range(unit_pos_y(), 32, 8))
      if_(left + y < out.shape(0) && top + x < out.shape(1), [&] { out(left + y, top + x) = tile(x, y); });
  });
  if (run.on.name() == "check") CHECK(run.profiled.bank_conflicts == 71 * (31 + 12));
}

void run_strided_copy(Run& run) {
  constexpr u32 n = 301;
  const auto copy = [](Array<const u32> in, Array<u32> out) {
    const auto i = absolute_pos();
    if_(i < n, [&] { out[3 * i] = in[9 * i]; });
  };
  const Buffer<u32> out = run.on.zeros<u32>(3 * n + 1).slice(1, 3 * n + 1);
  run.launch(copy, cover_units(n), run.on.upload(iota<u32>(9 * n)), out);
  std::vector<u32> expected(3 * n);
  for (u32 i = 0; i < n; ++i) expected[3 * i] = 9 * i;
  CHECK(out.download() == expected);
  if (run.on.name() == "check") CHECK(run.profiled.sectors_loaded == n);
}

void run_matmul(Run& run) {
  constexpr u32 rows = 19, inner = 37, columns = 21;
  const std::vector<f32> a = noise<f32>(rows * inner, 10), b = noise<f32>(inner * columns, 10, 2);
  const Buffer<f32> c = run.on.empty<f32>(rows * columns);
  run.launch(bench::matmul, cover_units({columns, rows}, {16, 16}), run.on.upload(a).view({rows, inner}),
             run.on.upload(b).view({inner, columns}), c.view({rows, columns}));
  std::vector<f32> expected(rows * columns);
  for (u32 i = 0; i < expected.size(); ++i) {
    for (u32 k = 0; k < inner; ++k) expected[i] += a[i / columns * inner + k] * b[k * columns + i % columns];
  }
  CHECK(c.download() == expected);
}

void run_histogram(Run& run) {
  const std::vector<u8> bytes = noise<u8>(16 * 601, 256);
  const Buffer<u32> bins = run.on.zeros<u32>(256);
  run.launch(bench::histogram, {.cubes = 2, .units = 256}, run.on.upload(bytes), bins);
  std::vector<u32> expected(256);
  for (const u8 byte : bytes) ++expected[byte];
  CHECK(bins.download() == expected);
}

void run_stencil(Run& run) {
  constexpr u32 rows = 19, columns = 45;
  const std::vector<f32> in = noise<f32>(rows * columns, 100);
  const Buffer<f32> out = run.on.zeros<f32>(in.size());
  run.launch(bench::stencil, cover_units({columns, rows}, {32, 8}), run.on.upload(in).view({rows, columns}),
             out.view({rows, columns}));
  std::vector<f32> expected(in.size());
  for (u32 i = columns; i + columns < in.size(); ++i) {
    if (i % columns != 0 && i % columns != columns - 1)
      expected[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - columns] + in[i + columns]);
  }
  CHECK(out.download() == expected);
}

void run_nbody(Run& run) {
  constexpr u32 n = 267;
  const std::vector<f32> bodies = noise<f32>(4 * n, 20);
  const Buffer<f32> pulls = run.on.empty<f32>(4 * n);
  run.launch(bench::nbody, cover_units(n), run.on.upload(bodies), pulls);
  std::vector<double> expected(4 * n);
  for (u32 i = 0; i < 4 * n; i += 4) {
    for (u32 j = 0; j < 4 * n; j += 4) {
      double squared = 0.01;
      for (u32 k = 0; k < 3; ++k) squared += std::pow(bodies[j + k] - bodies[i + k], 2);
      for (u32 k = 0; k < 3; ++k)
        expected[i + k] += (bodies[j + k] - bodies[i + k]) * bodies[j + 3] * std::pow(squared, -1.5);
    }
  }
  check_close(pulls.download(), expected, 1e-3);
}

void run_gather(Run& run) {
  constexpr u32 n = 1024 + 768 + 45;
  const std::vector<u32> indices = noise<u32>(n, 333);
  const Buffer<f32> out = run.on.zeros<f32>(n);
  run.launch(bench::gather, {.cubes = 2, .units = 256}, run.on.upload(iota<f32>(333, 1)), run.on.upload(indices), out);
  std::vector<f32> expected(n);
  for (u32 i = 0; i < n; ++i) {
    // A unit does all of its four elements or none.
    if (i < 1024 || i % 256 < 45) expected[i] = static_cast<f32>(indices[i] + 1);
  }
  CHECK(out.download() == expected);
}

struct Case {
  std::string name;
  void (*run)(Run&);
  u64 spared_shared_loads = 0;  ///< that NVRTC merges or drops; it keeps all other accesses as they are written
};

std::vector<Case> cases() {
  return {{"axpy", run_axpy},
          {"axpy_f16", run_axpy_f16},
          // Each of 24 planes reads 8 partial sums. That becomes 2 wide loads, in only the 3 planes that use the total.
          {"reduction", run_reduction, 24 * 8 - 3 * 2},
          // The same in two reductions, whose totals all planes use.
          {"softmax", run_softmax, 2 * 24 * (8 - 2)},
          {"transpose", run_transpose},
          {"unpadded transpose", run_unpadded_transpose},
          {"strided copy", run_strided_copy},
          // In each of 3 rounds, each of 32 planes reads the 16 elements of its row of `tile_a` with 4 wide loads.
          {"matmul", run_matmul, 3 * 32 * (16 - 4)},
          {"histogram", run_histogram},
          {"stencil", run_stencil},
          {"nbody", run_nbody},
          {"gather", run_gather}};
}

}  // namespace

TEST_CASE("the benchmark's kernels give what plain C++ gives") {
  for (const Case& kernel : cases()) {
    INFO(kernel.name);
    Run run{device(), Bounds::report};
    kernel.run(run);
  }
}

TEST_CASE("the profiles of the benchmark's kernels agree with the stand-in driver's counts") {
  SKIP_UNLESS(device().name().starts_with("cuda") && std::filesystem::exists(log_path()), "the simulator's log");
  for (const Case& kernel : cases()) {
    INFO(kernel.name);
    Run interpreted{Device::open("check"), Bounds::unchecked}, compiled{device(), Bounds::unchecked};
    kernel.run(interpreted);
    kernel.run(compiled);
    const Counts profiled = interpreted.profiled, logged = logged_counts();
    CHECK(profiled.bytes_loaded == logged.bytes_loaded);
    CHECK(profiled.sectors_loaded == logged.sectors_loaded);
    CHECK(profiled.bytes_stored == logged.bytes_stored);
    CHECK(profiled.sectors_stored == logged.sectors_stored);
    CHECK(profiled.shared_accesses - kernel.spared_shared_loads == logged.shared_accesses);
    CHECK(profiled.bank_conflicts == logged.bank_conflicts);
    CHECK(profiled.atomics == logged.atomics);
  }
}
