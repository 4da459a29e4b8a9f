// ops::matmul against sums in double precision, on each path.
#include "ops/tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

using ops::detail::Path;
using ops::detail::Tiling;

/// Of one pair of row-major matrices.
Doubles reference(const double* a, const double* b, u64 m, u64 n, u64 k) {
  Doubles sums(m * n);
  for (u64 i = 0; i < m * k; ++i) {
    for (u64 j = 0; j < n; ++j) sums[i / k * n + j] += a[i] * b[i % k * n + j];
  }
  return sums;
}

/// A matrix whose rows are padded, or with `is_turned` whose columns are.
template <class T>
struct Matrix {
  Matrix(u64 rows, u64 columns, bool is_turned, Place place, const Doubles& given = {})
      : stored(is_turned ? Shape{columns, rows} : Shape{rows, columns}, place,
               is_turned ? turned(given, columns) : given),
        view(is_turned ? stored.view.transpose() : stored.view),
        rows_if_turned(is_turned ? rows : 0) {}

  static Doubles turned(const Doubles& values, u64 columns) {
    Doubles other(values.size());
    for (u64 i = 0; i < values.size(); ++i) other[i % columns * (values.size() / columns) + i / columns] = values[i];
    return other;
  }
  Doubles values() const { return rows_if_turned != 0 ? turned(stored.values(), rows_if_turned) : stored.values(); }

  Placed<T> stored;
  TensorView<T> view;
  u64 rows_if_turned;
};

struct Case {
  u64 m, n, k;
  int turned = 0;  ///< a bit for each of a, b and the output
  Place inputs = Place::padded, output = Place::padded;
};

/// The sums are exact in f32, so only the output's type rounds.
template <class T, class Out>
void check_product(const Case& how, const Tiling* tiling = nullptr) {
  INFO(how.m, " by ", how.n, " by ", how.k, ", turned ", how.turned, ", ",
       std::string(tiling != nullptr ? tiling->name : "by rule"));
  const Doubles left = random_steps(how.m * how.k, 0.125, 1), right = random_steps(how.k * how.n, 0.125, 2);
  const Matrix<T> a(how.m, how.k, how.turned & 1, how.inputs, left), b(how.k, how.n, how.turned & 2, how.inputs, right);
  const Matrix<Out> out(how.m, how.n, how.turned & 4, how.output);
  ops::detail::run_matmul(device(), {.tiling = tiling}, a.view, b.view, out.view);
  Doubles expected = reference(left.data(), right.data(), how.m, how.n, how.k);
  for (double& value : expected) value = static_cast<double>(static_cast<Out>(value));
  check_values(out.values(), expected);
}

bool can_run(const Tiling& tiling) {
  return ops::detail::Problem{device().target(), 1, 1, 1, 1, true, ops::detail::Fit::nested}.allows(tiling);
}

TEST_CASE("each tiling multiplies awkward shapes, with the factors stored either way round") {
  for (const Tiling& tiling : ops::detail::tilings) {
    if (!can_run(tiling)) continue;
    // More steps than stages, and more than one tile.
    const u64 long_depth = tiling.depth * (tiling.stages + 1) + 3;
    check_product<bf16, bf16>({tiling.rows + 3, 21, long_depth, 2}, &tiling);
    check_product<bf16, f32>({9, tiling.columns + 8, 40, 1}, &tiling);
    check_product<f16, f16>({70, tiling.columns - 3, 17, tiling.stages == 2 ? 0 : 3, Place::padded, Place::shifted},
                            &tiling);
    check_product<f16, f16>({52, 33, 8, 7}, &tiling);
  }
}

TEST_CASE("a persistent cube takes several tiles") {
  SKIP_UNLESS(device().target().has_group_mma(), "wgmma");
  for (const Tiling& tiling : ops::detail::tilings) {
    if (tiling.path == Path::groups)
      check_product<bf16, bf16>({u64{128} * device().multiprocessors() + 140, 8, 16, 2}, &tiling);
  }
}

TEST_CASE("tiles are numbered in bands, of which the last is short") {
  const bool is_processor = device().target().simd_bytes() != 0;
  check_product<f32, f32>({(is_processor ? 384U : 64U) * 17 + 1, 70, 3},
                          is_processor ? nullptr : &ops::detail::tilings[6]);
}

TEST_CASE("any strides and alignment give the product") {
  for (const Place place : all_places) {
    check_product<f32, f32>({37, 44, 20, 0, place, place});
    check_product<bf16, f32>({12, 5, 33, 2, place, Place::dense});
  }
  if (const Tiling& large = ops::detail::tilings[5]; can_run(large))
    check_product<f32, f32>({130, 132, 36, 1, Place::dense, Place::dense}, &large);
  check_product<f16, f16>({129, 131, 133, 0, Place::shifted, Place::dense});
}

TEST_CASE("vectors and empty matrices are multiplied") {
  for (const Case& how : {Case{1, 1, 1}, {1, 9, 24}, {9, 1, 24}, {8, 8, 1}, {5, 4, 0}, {0, 4, 3}, {4, 0, 3}}) {
    check_product<bf16, bf16>({how.m, how.n, how.k, 0, Place::dense, Place::dense});
    check_product<f32, f32>({how.m, how.n, how.k, 7, Place::dense, Place::dense});
  }
}

TEST_CASE("batches are broadcast, merged and walked") {
  const u64 m = 5, n = 8, k = 16;
  const auto check_batch = [&](Shape left, Shape right, Shape both, const Tiling* tiling) {
    INFO(text_of(left), " and ", text_of(right));
    const auto with = [](Shape shape, u64 rows, u64 columns) {
      return shape.insert(shape.end(), {rows, columns}), shape;
    };
    const Doubles x = random_steps(count_of(left) * m * k, 1, 1), y = random_steps(count_of(right) * k * n, 1, 2);
    const Placed<bf16> a(with(left, m, k), Place::dense, x), b(with(right, k, n), Place::padded, y);
    const Placed<f32> out(with(both, m, n));
    ops::detail::run_matmul(device(), {.tiling = tiling}, a.view, b.view, out.view);
    const auto index_in = [&](const Shape& own, u64 flat) {
      u64 index = 0, scale = 1;
      for (u64 back = 1; back <= own.size(); flat /= both[both.size() - back], scale *= own[own.size() - back], ++back)
        index += flat % both[both.size() - back] % own[own.size() - back] * scale;
      return index;
    };
    Doubles expected;
    for (u64 i = 0; i < count_of(both); ++i) {
      const Doubles one = reference(&x[index_in(left, i) * m * k], &y[index_in(right, i) * k * n], m, n, k);
      expected.insert(expected.end(), one.begin(), one.end());
    }
    check_values(out.values(), expected);
  };
  check_batch({2, 1, 3}, {2, 1, 3}, {2, 1, 3}, nullptr);
  check_batch({3}, {}, {3}, nullptr);
  check_batch({2, 1, 2}, {2, 1}, {2, 2, 2}, nullptr);
  for (const Tiling* tiling : {&ops::detail::tilings[1], &ops::detail::tilings[6], &ops::detail::tilings[7]}) {
    if (can_run(*tiling)) check_batch({2, 1}, {3}, {2, 3}, tiling);
  }
}

TEST_CASE("an epilogue gets each sum with its broadcast inputs, of which one may be the output") {
  const u64 m = 20, n = 24, k = 16;
  const Doubles x = random_steps(m * k, 1, 1), y = random_steps(k * n, 1, 2), old = random_steps(m * n, 1, 3);
  const Doubles bias = random_steps(n, 1, 4), scale = random_steps(m, 1, 5);
  Doubles expected = reference(x.data(), y.data(), m, n, k);
  for (u64 i = 0; i < m * n; ++i) expected[i] = std::max(expected[i] + bias[i % n], 0.0) * scale[i / n] + old[i];
  const Placed<bf16> a({m, k}, Place::dense, x), b({k, n}, Place::dense, y), biases({n}, Place::spread, bias);
  const Placed<f32> scales({m, 1}, Place::dense, scale);
  const auto epilogue = [](auto sum, auto shift, auto factor, auto before) {
    return max(sum + shift, 0) * factor + before;
  };
  for (const int which : {1, 4, 6, 7, 8}) {
    const Tiling& tiling = ops::detail::tilings[which];
    for (const bool is_turned : {false, true}) {
      if (!can_run(tiling)) continue;
      const Matrix<f32> out(m, n, is_turned, Place::padded, old);
      ops::detail::run_matmul(device(), {.tiling = &tiling}, a.view, b.view, out.view, epilogue, biases.view,
                              scales.view, out.view);
      check_values(out.values(), expected);
    }
  }
}

TEST_CASE("the output may be a buffer or a factor, and the work goes to a given stream") {
  const TensorView<f32> a = device().upload(iota<f32>(4)).view({2, 2});
  const Buffer<f32> out = device().empty<f32>(4);
  const Stream stream = device().new_stream();
  ops::matmul(stream, a, a, out);
  ops::matmul(a, a, a);
  CHECK(out.download() == std::vector<f32>{2, 3, 6, 11});
  CHECK(a.download() == out.download());
  for (const f32 factor : {1.0f, -2.0f}) {
    ops::matmul(a, a, out, [&](auto sum) { return sum * factor; });
    CHECK(out.download()[0] == 22 * factor);
  }
}

TEST_CASE("shapes that do not fit are refused, with both in the message") {
  const auto view = [](const Shape& shape) { return device().zeros<f32>(count_of(shape)).view(shape); };
  check_error<LaunchError>([&] { ops::matmul(view({2, 3}), view({4, 5}), view({2, 5})); }, {"[2, 3]", "[4, 5]"});
  check_error<LaunchError>([&] { ops::matmul(view({2, 3}), view({3, 5}), view({5, 2})); }, {"[2, 5]", "[5, 2]"});
  check_error<LaunchError>([&] { ops::matmul(view({3}), view({3, 5}), view({5})); }, {"[3]", "[3, 5]", "rank"});
  check_error<LaunchError>(
      [&] {
        ops::matmul(view({2, 1, 1}), view({3, 1, 1}), view({3, 1, 1}));
      },
      {"[2, 1, 1]", "[3, 1, 1]"});
  const auto add = [](auto sum, auto bias) { return sum + bias; };
  check_error<LaunchError>(
      [&] {
        ops::matmul(view({2, 3}), view({3, 5}), view({2, 5}), add, view({2}));
      },
      {"epilogue", "[2]", "[2, 5]"});
}

TEST_CASE("an argument on another device is refused by its name") {
  const TensorView<f32> here = device().zeros<f32>(1).view({1, 1});
  const TensorView<f32> there = Device::open("check:sm_86").zeros<f32>(1).view({1, 1});
  check_error<LaunchError>([&] { ops::matmul(here, there, here); }, {"ops::matmul: b is on the device check:sm_86"});
}

TEST_CASE("aligned 16-bit factors from 128 by 128 up take the target's highest path") {
  using ops::detail::Fit;
  const auto usual = [](int architecture, u64 size, bool has_halves = true, Fit fit = Fit::nested) {
    return std::string(
        ops::detail::Problem{Target::cuda(architecture), 132, 1, size, size, has_halves, fit}.usual_tiling().name);
  };
  CHECK(usual(90, 128) == "wgmma 128x128x64");
  CHECK(usual(90, 4096) == "wgmma 128x256x64");
  CHECK(usual(90, 127) == "mma 64x64x64");
  CHECK(usual(80, 4096) == "mma 128x256x64");
  CHECK(usual(86, 4096) == "mma 128x128x32");
  CHECK(usual(75, 4096) == "fma 128x128x8");
  CHECK(usual(90, 4096, false) == "fma 128x128x8");
  CHECK(usual(90, 100, true, Fit::loose) == "fma 64x64x16");
  const std::vector possible =
      ops::detail::Problem{Target::cuda(90), 3, 1, 1024, 1024, true, Fit::nested}.possible_tilings();
  CHECK(possible == std::vector{&ops::detail::tilings[0], &ops::detail::tilings[1]});
}

TEST_CASE("tuning tries the tilings on copies, so an epilogue that reads the output takes effect once") {
  const ScopedVariable cache("CUBE_CACHE", "off");
  const TensorView<f32> a = device().upload(iota<f32>(4)).view({2, 2}),
                        out = device().upload(iota<f32>(4)).view({2, 2});
  ops::tuned_matmul(
      a, a, out, [](auto sum, auto before) { return sum + before; }, out);
  CHECK(out.download() == std::vector<f32>{2, 4, 8, 14});
}

}  // namespace
