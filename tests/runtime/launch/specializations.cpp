// When a kernel's lambda runs again, and when a launch reuses what an earlier one made.
#include <bit>
#include <limits>

#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("sizes, scalars and the number of cubes share a specialization; cubes, widths and ranks do not") {
  int traces = 0;
  const Kernel kernel{"counted", [&](Var<usize>, Tensor<Vector<f32>>) { ++traces; }, {.trace_once = true}};
  const Buffer<f32> buffer = device().zeros<f32>(64);
  const auto traces_of = [&](const Launch& launch, u64 n, const TensorView<f32>& view) {
    traces = 0;
    device().launch(Kernel(kernel), launch, n, view);
    return traces;
  };
  CHECK(traces == 0);
  CHECK(traces_of({{1}, {32}}, 1, buffer.view({8, 8})) == 1);
  CHECK(traces_of({{7}, {32}}, 2, device().zeros<f32>(100).view({3, 4}, {12, 1})) == 0);
  CHECK(traces_of({{1}, {16, 2}}, 1, buffer.view({8, 8})) == 1);
  CHECK(traces_of({{1}, {32}}, 1, buffer.view({32, 2})) == 1);
  CHECK(traces_of({{1}, {32}}, 1, buffer.view({64})) == 1);
  CHECK(traces_of({{1}, {32}}, u64{1} << 31, buffer.view({8, 8})) == 1);
  CHECK(traces_of({{1, 2}, {32}}, 1, buffer.view({8, 8})) == 1);
  CHECK(traces_of({{2, 5}, {32}}, 1, buffer.view({8, 8})) == 0);
  CHECK(traces_of({{1}, {32}}, 1, buffer.view({8, 8})) == 0);
}

TEST_CASE("kernels of one name and one lambda type keep their own captures") {
  const auto storing = [](u32 value) { return Kernel{"twin", [value](Array<u32> out) { out[0] = value; }}; };
  const Buffer<u32> out = device().zeros<u32>(2);
  for (const u32 i : {0u, 1u}) device().launch(storing(i + 5), one_unit, out.slice(i, i + 1));
  CHECK(out.download() == std::vector<u32>{5, 6});
}

TEST_CASE("each comptime value is a specialization, and is copied") {
  struct Tile {
    std::string name;
    std::vector<u32> steps;
    bool operator==(const Tile&) const = default;
  };
  int traces = 0;
  const Kernel kernel{"tiled",
                      [&](Comptime<Tile> tile, Comptime<std::string> word, Comptime<u8> n, Array<u32> out) {
                        ++traces;
                        out[0] = tile->steps.back() + word->size() + *n;
                      },
                      {.trace_once = true}};
  const Buffer<u32> out = device().zeros<u32>(1);
  const auto run = [&](const Tile& tile, const char* word, int n) {
    device().launch(kernel, one_unit, tile, word, n, out);
    return out.download()[0];
  };
  Tile tile{"a", {1, 100}};
  CHECK(run(tile, "x", 10) == 111);
  tile.steps[1] = 200;
  CHECK(run(tile, "x", 10) == 211);
  CHECK(run(tile, "xy", 10) == 212);
  CHECK(run(tile, "xy", 20) == 222);
  CHECK(run({"a", {1, 100}}, "x", 10) == 111);
  CHECK(traces == 4);
  check_error<LaunchError>([&] { run(tile, "x", 256); }, {"argument 3", "256", "u8"});
}

TEST_CASE_TEMPLATE("comptime floats are told apart by their bits", Float, f32, f64, long double) {
  int traces = 0;
  const Kernel kernel{"real",
                      [&](Comptime<Float> x, Array<f64> out) {
                        ++traces;
                        out[0] = *x;
                      },
                      {.trace_once = true}};
  const Buffer<f64> out = device().zeros<f64>(1);
  const Float zero = 0, nan = std::numeric_limits<Float>::quiet_NaN();
  for (const Float x : {zero, -zero, nan, nan, zero, -zero}) {
    device().launch(kernel, one_unit, x, out);
    CHECK(std::bit_cast<u64>(out.download()[0]) == std::bit_cast<u64>(static_cast<f64>(x)));
  }
  CHECK(traces == 3);
}

TEST_CASE("arguments may overlap, whichever launch came first") {
  const auto lambda = [](Array<const u32> from, Array<u32> to) {
    for (const auto i : range(4).unroll(4)) to[i] = from[i] + from[0];
  };
  const auto check = [](const auto& kernel, u32 offset) {
    CAPTURE(offset);
    std::vector<u32> expected = iota<u32>(8, 1);
    const Buffer<u32> buffer = device().upload(expected);
    device().launch(kernel, one_unit, buffer.slice(0, 4), buffer.slice(offset, offset + 4));
    for (u32 i = 0; i < 4; ++i) expected[offset + i] = expected[i] + expected[0];
    CHECK(buffer.download() == expected);
  };
  const Kernel apart_first{"apart_first", lambda}, overlapping_first{"overlapping_first", lambda};
  for (const u32 offset : {4, 0, 1, 3, 4}) check(apart_first, offset);
  for (const u32 offset : {1, 4, 0}) check(overlapping_first, offset);
}

TEST_CASE("a trace that failed is tried again, and leaves nothing behind") {
  bool fails = true;
  const Kernel kernel{"flaky", [&](Array<u32> out) {
                        out[0] += 1;
                        if (fails) break_();
                      }};
  const Buffer<u32> out = device().zeros<u32>(1);
  for (int attempt = 0; attempt < 2; ++attempt) {
    CHECK_THROWS_AS(device().launch(kernel, one_unit, out), TraceError);
  }
  fails = false;
  device().launch(kernel, one_unit, out);
  CHECK(out.download() == std::vector<u32>{1});
}

TEST_CASE("a lambda may launch another kernel while it is traced") {
  const auto outer = [](Array<u32> a) {
    const auto before = a[0];
    const u32 worked_out = run_on<u32>({20}, [](Array<u32> b) { b[0] *= 2; })[0];
    a[0] = before + worked_out;
  };
  CHECK(run_on<u32>({2}, outer) == std::vector<u32>{42});
}

TEST_CASE("two arguments that overlap are recognized, beside a third that does not") {
  const Kernel kernel{"overlap",
                      [](Array<f32> a, Array<f32> b, Array<f32> out) {
                        a[unit_pos()] = 1;
                        b[unit_pos()] = 2;
                        out[unit_pos()] = a[unit_pos()];
                      },
                      {.bounds = Bounds::unchecked}};
  const Buffer<f32> both = device().zeros<f32>(2), out = device().zeros<f32>(2);
  device().launch(kernel, {.units = 2}, both, both, out);
  CHECK(out.download() == std::vector<f32>{2, 2});
}

TEST_CASE("a comptime string_view is remembered by its text, and floats in an array by their bits") {
  const Kernel kernel{"remembered",
                      [](Array<f32> a, Comptime<std::string_view> word, Comptime<std::array<f32, 1>> zero) {
                        a[0] = copysign(Var<f32>(word->front() - '0'), (*zero)[0]);
                      }};
  const Buffer<f32> a = device().zeros<f32>(1);
  std::string word = "1";
  std::vector<f32> seen;
  for (const auto& [digit, zero] : {std::pair{'1', 0.0F}, {'2', 0.0F}, {'2', -0.0F}}) {
    word[0] = digit;
    device().launch(kernel, one_unit, a, word, std::array{zero});
    seen.push_back(a.download()[0]);
  }
  CHECK(seen == std::vector<f32>{1, 2, -2});
}
