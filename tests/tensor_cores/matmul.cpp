// ops::matmul against sums in double precision, on each path.
#include <algorithm>
#include <fstream>
#include <random>

#include "ops/tensors.hpp"
#include "support/occurrences.hpp"
#include "support/temporary_folder.hpp"

using namespace cube;
using namespace testing;

namespace {

namespace gemm = ops::detail::gemm;
using gemm::Path;
using gemm::Tiling;

/// Takes the place of the cost model, unless it has no tiling.
struct Forced {
  const Tiling* tiling = nullptr;
  u64 splits = 1;

  template <class Call, class... Views>
  void operator()(const DeviceOrStream& on, const Call& call, const Views&... views) const {
    if (tiling == nullptr) return gemm::ByCostModel()(on, call, views...);
    REQUIRE(call.problem.allows(*tiling));
    const gemm::Plan plan(call.problem, *tiling, tiling->rows, tiling->columns, splits);
    REQUIRE(plan.is_split() == (splits > 1));
    call.run_plan(on, plan, views...);
  }
};

const Tiling& tiling_named(const std::string& name) {
  return *std::find_if(std::begin(gemm::tilings), std::end(gemm::tilings),
                       [&](const Tiling& tiling) { return tiling.name == name; });
}

bool is_thin(const Tiling& tiling) { return tiling.is_gemv() || (tiling.is_for_cpu() && tiling.path != Path::cpu); }
bool needs_transposed_b(const Tiling& tiling) { return tiling.path == Path::dot || tiling.path == Path::cpu_dot; }

bool is_allowed(const Tiling& tiling) {
  return gemm::Problem{device().target(),          1, 1, 1, 1, 1, 2, 2, {needs_transposed_b(tiling), 8},
                       gemm::Alignment::tensor_map}
      .allows(tiling);
}

/// With operands of bf16.
bool can_run(const Tiling& tiling) {
  return is_allowed(tiling) && (!tiling.uses_tensor_cores() || device().target().has_mma<bf16>());
}

/// The last of each path that the device has.
std::vector<const Tiling*> one_tiling_of_each_path() {
  std::vector<const Tiling*> found;
  for (const Tiling& tiling : gemm::tilings) {
    if (!can_run(tiling)) continue;
    if (!found.empty() && found.back()->path == tiling.path) found.pop_back();
    found.push_back(&tiling);
  }
  return found;
}

/// Of one pair of row-major matrices.
Doubles reference(const double* a, const double* b, u64 m, u64 n, u64 k) {
  Doubles sums(m * n);
  for (u64 i = 0; i < m * k; ++i) {
    for (u64 j = 0; j < n; ++j) sums[i / k * n + j] += a[i] * b[i % k * n + j];
  }
  return sums;
}

/// A matrix that is stored row-major, or with `is_transposed` column-major.
template <class T>
struct Matrix {
  Matrix(u64 rows, u64 columns, bool is_transposed, Place place, const Doubles& given = {})
      : stored(is_transposed ? Shape{columns, rows} : Shape{rows, columns}, place,
               is_transposed ? transposed(given, columns) : given),
        view(is_transposed ? stored.view.transpose() : stored.view),
        rows_if_transposed(is_transposed ? rows : 0) {}

  static Doubles transposed(const Doubles& values, u64 columns) {
    Doubles other(values.size());
    for (u64 i = 0; i < values.size(); ++i) other[i % columns * (values.size() / columns) + i / columns] = values[i];
    return other;
  }
  Doubles values() const {
    return rows_if_transposed != 0 ? transposed(stored.values(), rows_if_transposed) : stored.values();
  }

  Placed<T> stored;
  TensorView<T> view;
  u64 rows_if_transposed;
};

struct MatmulCase {
  u64 m, n, k;
  int transposed = 0;  ///< a bit for each of a, b and the output
  Place inputs = Place::padded, output = Place::padded;
};

/// Values whose sums are exact: in f32, in the few bits that the tensor cores keep for 8-bit floats, or only in f64.
template <class T>
Doubles operand_values(u64 count, u32 seed) {
  Doubles values = random_steps(count, 1, seed);
  for (double& value : values) {
    if (std::is_same_v<T, i8>)
      value = std::min(2 * value, 127.0);
    else if (std::is_same_v<T, u8>)
      value = std::min(2 * value + 128, 255.0);
    else if (std::is_same_v<T, f64>)
      value *= 1 + 0x1p-14;
    else
      value = sizeof(T) == 1 ? std::round(value / 16) : value / 8;
  }
  return values;
}

/// Only the output's type rounds.
template <class A, class Out, class B = A>
void check_product(const MatmulCase& how, Forced forced = {}) {
  INFO(how.m, " by ", how.n, " by ", how.k, ", transposed ", how.transposed, ", ",
       std::string(forced.tiling != nullptr ? forced.tiling->name : "by cost"), ", splits ", forced.splits);
  const Doubles left = operand_values<A>(how.m * how.k, 1), right = operand_values<B>(how.k * how.n, 2);
  const Matrix<A> a(how.m, how.k, how.transposed & 1, how.inputs, left);
  const Matrix<B> b(how.k, how.n, how.transposed & 2, how.inputs, right);
  const Matrix<Out> out(how.m, how.n, how.transposed & 4, how.output);
  ops::detail::run_matmul(device(), forced, a.view, b.view, out.view);
  Doubles expected = reference(left.data(), right.data(), how.m, how.n, how.k);
  for (double& value : expected) value = static_cast<double>(static_cast<Out>(value));
  check_values(out.values(), expected);
}

TEST_CASE("each tiling multiplies awkward shapes, with the operands stored either way round") {
  for (const Tiling& tiling : gemm::tilings) {
    if (!can_run(tiling) || is_thin(tiling)) continue;
    // More steps than stages, and more than one tile.
    const u64 long_depth = tiling.depth * (tiling.stages + 1) + 3;
    check_product<bf16, bf16>({tiling.rows + 3, 40, long_depth, 2}, {&tiling});
    check_product<bf16, f32>({9, tiling.columns + 8, 40, 1}, {&tiling});
    check_product<f16, f16>({70, tiling.columns - 3, 17, tiling.stages == 2 ? 0 : 3, Place::padded, Place::shifted},
                            {&tiling});
    check_product<f16, f16>({52, 33, 8, 7}, {&tiling});
  }
}

TEST_CASE("each tiling for a few rows multiplies awkward shapes, with wide loads and with narrow ones") {
  for (const Tiling& tiling : gemm::tilings) {
    if (!can_run(tiling) || !is_thin(tiling)) continue;
    const int b = needs_transposed_b(tiling) ? 2 : 0;
    check_product<bf16, bf16>({tiling.rows + 1, tiling.columns + 24, tiling.depth + 8, b}, {&tiling});
    check_product<f32, f32>({3, 37, 131, b + 1, Place::shifted, Place::spread}, {&tiling});
  }
}

TEST_CASE("k is split on each path, for all tiles or for those of the last wave") {
  for (const Tiling* const tiling : one_tiling_of_each_path()) {
    const int b = needs_transposed_b(*tiling) ? 2 : 0;
    check_product<bf16, bf16>({5, 20, tiling->depth * 2 + 8, b}, {tiling, 3});
    const u64 wave = u64{device().multiprocessors()} * tiling->resident;
    check_product<bf16, bf16>({3, wave * tiling->columns + 4, tiling->depth + 8, b}, {tiling, 2});
  }
}

TEST_CASE("a persistent cube takes several tiles") {
  SKIP_UNLESS(device().target().has_group_mma(), "wgmma");
  for (const Tiling& tiling : gemm::tilings) {
    if (tiling.path == Path::wgmma)
      check_product<bf16, bf16>({u64{128} * device().multiprocessors() + 140, 40, 16, 2}, {&tiling});
  }
}

TEST_CASE("the groups of a ping-pong cube take turns at items of different lengths") {
  SKIP_UNLESS(device().target().has_group_mma(), "wgmma");
  Tiling tiling = tiling_named("wgmma 256x128x64 ping-pong");
  // With fewer clusters than the plan is for, each gets several items, of which the last are parts of a split tile.
  const auto on_one_cluster = [&](const DeviceOrStream& on, auto call, const auto&... views) {
    call.problem.multiprocessors = 2 * tiling.cluster;
    const gemm::Plan plan(call.problem, tiling, tiling.rows, tiling.columns, 2);
    REQUIRE((plan.whole_tiles == 2 && plan.split_items() == 2 && plan.is_long == (tiling.block == tiling.depth)));
    call.problem.multiprocessors = 1;
    call.run_plan(on, plan, views...);
  };
  const u64 m = 131, n = 2 * tiling.columns + 8, k = 2 * tiling.depth + 8;
  const Doubles x = random_steps(m * k, 0.125, 1), y = random_steps(k * n, 0.125, 2);
  const Matrix<bf16> a(m, k, false, Place::dense, x), b(k, n, false, Place::dense, y);
  for (const u32 block : {tiling.block, tiling.depth}) {
    tiling.block = block;
    const Matrix<f32> out(m, n, false, Place::dense);
    ops::detail::run_matmul(device(), on_one_cluster, a.view, b.view, out.view);
    check_values(out.values(), reference(x.data(), y.data(), m, n, k));
  }
}

TEST_CASE("tiles are numbered in bands, of which the last is short") {
  const Tiling& tiling =
      device().target().simd_bytes() != 0 ? *one_tiling_of_each_path()[0] : tiling_named("simt 64x64x16");
  check_product<f32, f32>({tiling.rows * 17 + 1, 70, 3}, {&tiling});
}

TEST_CASE("any strides and alignment give the product") {
  for (const Place place : all_places) {
    check_product<f32, f32>({37, 44, 20, 0, place, place});
    check_product<bf16, f32>({12, 5, 33, 2, place, Place::dense});
  }
  if (const Tiling& large = tiling_named("simt 128x128x8"); can_run(large))
    check_product<f32, f32>({130, 132, 36, 1, Place::dense, Place::dense}, {&large});
  check_product<f16, f16>({129, 131, 133, 0, Place::shifted, Place::dense});
}

TEST_CASE("random shapes and layouts give the product with the plans that the cost model picks") {
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  // The layouts are few, since each takes a kernel. On cpu the sizes reach past its blocks.
  const u64 bits = device().name() == "cpu" ? 10 : 7;
  const auto size = [&] { return 1 + random() % (u64{2} << random() % bits); };
  for (int round = 0; round < (device().name() == "cpu" ? 60 : 8); ++round)
    check_product<f32, f32>(
        {size(), size(), size(), round % 4 == 3 ? 3 : round % 2 * 2, Place::shifted, Place::shifted});
}

TEST_CASE("the operands may have different types, and an f32 one keeps all its bits") {
  for (const u64 m : {2, 40}) {
    // Each row picks one element of f32 rows, which needs all 24 bits.
    const u64 n = 48, k = 48;
    Doubles x(m * k), identity(k * n);
    for (u64 i = 0; i < x.size(); ++i) x[i] = 1 + std::ldexp(static_cast<double>(2 * i + 1), -23);
    for (u64 i = 0; i < k; ++i) identity[i * n + i] = 1;
    const Matrix<f32> a(m, k, false, Place::dense, x), out(m, n, false, Place::dense);
    ops::detail::run_matmul(device(), Forced(), a.view, Matrix<bf16>(k, n, true, Place::dense, identity).view,
                            out.view);
    check_values(out.values(), x);
  }
  check_product<bf16, f32, f32>({50, 3, 24});
  check_product<f16, bf16, bf16>({35, 36, 24});
}

TEST_CASE("after a large term, the small ones of later blocks still count on each path") {
  std::vector<const Tiling*> tried = one_tiling_of_each_path();
  for (const char* const with_totals_in_memory : {"wgmma 128x192x64", "mma 128x128x32", "simt 128x128x8"}) {
    if (can_run(tiling_named(with_totals_in_memory))) tried.push_back(&tiling_named(with_totals_in_memory));
  }
  for (const Tiling* const usual : tried) {
    INFO(std::string(usual->name));
    Tiling tiling = *usual;
    tiling.block = std::max(tiling.depth, 64U);
    // Beside 2^24, a float has steps of 2. Each later block has one term of 1, which alone does not count.
    const u64 n = 8, k = 5 * tiling.block;
    Doubles x(2 * k), y(k * n, 1);
    for (u64 i = 0; i < x.size(); i += tiling.block) x[i] = 1;
    x[0] = 1 << 24, x[k] = infinity;
    const Matrix<bf16> a(2, k, false, Place::dense, x), b(k, n, needs_transposed_b(tiling), Place::dense, y);
    const Matrix<f32> out(2, n, false, Place::dense);
    ops::detail::run_matmul(device(), Forced{&tiling}, a.view, b.view, out.view);
    Doubles expected(n, (1 << 24) + 4);
    expected.resize(2 * n, infinity);
    check_values(out.values(), expected);
  }
}

TEST_CASE("twenty million terms add up to within a few roundings") {
  SKIP_UNLESS(device().name() == "cpu", "the cpu device, for its speed");
  const u64 k = 20'000'000;
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::vector<f32> values(k);
  double exact = 0;
  for (f32& value : values) exact += value = std::uniform_real_distribution<f32>()(random);
  const TensorView<f32> terms = device().upload(values).view({1, k});
  const Buffer<f32> ones = device().upload(std::vector<f32>(k + 1, 1));
  for (const Tiling* const tiling : one_tiling_of_each_path()) {
    INFO(std::string(tiling->name));
    const TensorView<f32> b = needs_transposed_b(*tiling) ? ones.view({k, 2}, {1, 0}) : ones.view({k, 2}, {0, 1});
    const Placed<f32> out({1, 2});
    ops::detail::run_matmul(device(), Forced{tiling}, ones.view({1, k}, {k, 1}), b, out.view);
    check_values(out.values(), {2e7, 2e7});
    ops::detail::run_matmul(device(), Forced{tiling}, terms, b, out.view);
    check_values(out.values(), {exact, exact}, 3e-7);
  }
}

TEST_CASE("vectors and empty matrices are multiplied") {
  for (const MatmulCase& how :
       {MatmulCase{1, 1, 1}, {1, 9, 24}, {9, 1, 24}, {8, 8, 1}, {5, 4, 0}, {0, 4, 3}, {4, 0, 3}}) {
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
    ops::detail::run_matmul(device(), Forced{tiling}, a.view, b.view, out.view);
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
  check_batch({2, 3}, {2, 1}, {2, 3}, nullptr);
  check_batch({2, 1, 2}, {2, 1}, {2, 2, 2}, nullptr);
  for (const Tiling* const tiling : one_tiling_of_each_path()) {
    if (!needs_transposed_b(*tiling)) check_batch({2, 1}, {3}, {2, 3}, tiling);
  }
}

TEST_CASE("a batch of single rows that meet one b keeps each row's own inputs of the epilogue") {
  const u64 count = 3, n = 40, k = 16;
  const Doubles x = random_steps(count * k, 1, 1), y = random_steps(k * n, 1, 2), shifts = random_steps(count, 1, 3);
  Doubles expected = reference(x.data(), y.data(), count, n, k);
  for (u64 i = 0; i < expected.size(); ++i) expected[i] += shifts[i / n];
  const Placed<f32> a({count, 1, k}, Place::padded, x), b({k, n}, Place::dense, y), out({count, 1, n}, Place::padded);
  ops::detail::run_matmul(
      device(), Forced(), a.view, b.view, out.view, [](auto sum, auto shift) { return sum + shift; },
      Placed<f32>({count, 1, 1}, Place::dense, shifts).view);
  check_values(out.values(), expected);
}

TEST_CASE("an epilogue gets each sum once, with its broadcast inputs, of which one may be the output") {
  const auto epilogue = [](auto sum, auto shift, auto factor, auto before) {
    return max(sum + shift, 0) * factor + before;
  };
  for (const Tiling* const tiling : one_tiling_of_each_path()) {
    INFO(std::string(tiling->name));
    const u64 m = is_thin(*tiling) ? 3 : 36, n = 40, k = tiling->depth + 8;
    const Doubles x = random_steps(m * k, 0.125, 1), y = random_steps(k * n, 0.125, 2), old = random_steps(m * n, 1, 3);
    const Doubles bias = random_steps(n, 1, 4), scale = random_steps(m, 1, 5);
    Doubles expected = reference(x.data(), y.data(), m, n, k);
    for (u64 i = 0; i < m * n; ++i) expected[i] = std::max(expected[i] + bias[i % n], 0.0) * scale[i / n] + old[i];
    const Matrix<bf16> a(m, k, false, Place::dense, x), b(k, n, needs_transposed_b(*tiling), Place::dense, y);
    const Placed<bf16> biases({n}, Place::spread, bias);
    const Placed<f32> scales({m, 1}, Place::dense, scale);
    for (const u64 splits : {1, 2}) {
      const Matrix<f32> out(m, n, splits == 2, Place::padded, old);
      ops::detail::run_matmul(device(), Forced{tiling, splits}, a.view, b.view, out.view, epilogue, biases.view,
                              scales.view, out.view);
      check_values(out.values(), expected, 3e-7);
    }
  }
}

TEST_CASE("an assertion in the epilogue of a tile is reported, but does not fail outside the output") {
  const auto run = [&](double value) {
    const Matrix<f64> x(3, 3, false, Place::dense, Doubles(9, value)), out(3, 3, false, Place::dense);
    ops::detail::run_matmul(device(), Forced(), x.view, x.view, out.view, [](auto sum) {
      assert_(sum > 0, "a sum is zero");
      return sum;
    });
    device().sync();
    return out.values();
  };
  check_values(run(1), Doubles(9, 3));
  check_error<AssertionError>([&] { run(0); }, {"a sum is zero"});
}

TEST_CASE("an epilogue whose loop would not end for a sum of zero does not run outside the output") {
  SKIP_UNLESS(device().target().has_mma<bf16>() && device().target().simd_bytes() == 0, "tensor cores");
  for (const Tiling* const tiling : one_tiling_of_each_path()) {
    if (tiling->path != Path::mma && tiling->path != Path::wgmma) continue;
    const Matrix<bf16> a(40, 16, false, Place::dense, Doubles(640, 1)), b(16, 40, false, Place::dense, Doubles(640, 1));
    const Matrix<f32> out(40, 40, false, Place::dense);
    ops::detail::run_matmul(device(), Forced{tiling}, a.view, b.view, out.view, [](Var<f32> sum) {
      while_([&] { return sum < 100; }, [&] { sum *= 2; });
      return sum;
    });
    check_values(out.values(), Doubles(1600, 128));
  }
}

TEST_CASE("a GPU without asynchronous copies multiplies f16 on its tensor cores") {
  const Target target = device().target();
  SKIP_UNLESS(target.has_tile_mma<f16>() && !target.has_mma<bf16>(), "the tensor cores of a T4, or Vulkan's");
  int round = 0;
  for (const Tiling& tiling : gemm::tilings) {
    if (tiling.path == Path::mma && is_allowed(tiling))
      check_product<f16, f32>({35, 40, 2 * tiling.depth + 3, round++ % 4, Place::padded, Place::shifted}, {&tiling});
  }
  check_product<i8, i32>({35, 40, 131});
  check_product<e4m3, f32>({35, 40, 131});
}

/// The tilings for these operands that the device has, from the largest to the smallest.
template <class T>
std::vector<const Tiling*> tilings_of() {
  const gemm::Problem problem{device().target(), 1, 1, 1, 1, 1, sizeof(T), sizeof(T), {}, {}, std::is_integral_v<T>};
  std::vector<const Tiling*> found;
  for (const Tiling& tiling : gemm::tilings_for(sizeof(T))) {
    if (problem.allows(tiling)) found.push_back(&tiling);
  }
  return found;
}

TEST_CASE("the tilings for i8, fp8 and f64 multiply awkward shapes") {
  const auto awkward = [](const Tiling& tiling, int transposed, Place output = Place::padded) {
    return MatmulCase{tiling.rows / 2 + 3, tiling.columns / 2 + 5, tiling.depth + 3, transposed, Place::padded, output};
  };
  for (const Tiling* const tiling : tilings_of<i8>())
    check_product<i8, i32>(awkward(*tiling, 2, Place::shifted), {tiling});
  check_product<e4m3, f32>(awkward(*tilings_of<e4m3>()[0], 2), {tilings_of<e4m3>()[0]});
  int round = 0;
  for (const Tiling* const tiling : tilings_of<f64>()) check_product<f64, f64>(awkward(*tiling, round++), {tiling});
}

TEST_CASE("u8, i8, fp8 and f64 take any strides, in place or after a copy") {
  check_product<u8, i32>({19, 70, 700, 1});
  check_product<i8, i32>({9, 5, 33, 4, Place::spread, Place::spread});
  check_product<e5m2, f64, e4m3>({9, 20, 133, 0, Place::shifted});
  check_product<f64, f64>({37, 5, 20, 3, Place::shifted, Place::dense});
  // These are large enough to be transposed, aligned or widened first.
  check_product<i8, i32>({128, 129, 130, 0, Place::shifted});
  check_product<e5m2, f64, e4m3>({128, 130, 131, 2});
  for (const MatmulCase& how : {MatmulCase{5, 4, 0}, {0, 4, 3}}) check_product<i8, i32>(how);
}

TEST_CASE("split sums of integers and of f64 keep more bits than an f32 has") {
  const u64 k = 1100;
  const Matrix<i8> bytes(1, k, false, Place::padded, Doubles(k, 127));
  const Matrix<i32> sum(1, 1, false, Place::dense);
  ops::detail::run_matmul(device(), Forced{tilings_of<i8>().back(), 2}, bytes.view.slice(1, 0, k - 1),
                          bytes.view.transpose().slice(0, 0, k - 1), sum.view);
  check_values(sum.values(), {127.0 * 127 * (k - 1)});
  check_product<f64, f64>({5, 20, 300}, {tilings_of<f64>().back(), 3});
}

TEST_CASE("in f64 too, the small terms of later blocks count after a large one") {
  Tiling tiling = *tilings_of<f64>().back();
  tiling.block = tiling.depth;
  const u64 k = 5 * tiling.block;
  Doubles x(k);
  for (u64 i = 0; i < k; i += tiling.block) x[i] = i == 0 ? 0x1p53 : 1;
  const Matrix<f64> a(1, k, false, Place::dense, x), b(k, 2, false, Place::dense, Doubles(2 * k, 1));
  const Matrix<f64> out(1, 2, false, Place::dense);
  ops::detail::run_matmul(device(), Forced{&tiling}, a.view, b.view, out.view);
  check_values(out.values(), Doubles(2, 0x1p53 + 4));
}

TEST_CASE("a batch of fp8 products is scaled by row and by column, and rounded to fp8") {
  const u64 count = 2, m = 20, n = 24, k = 48;
  const Doubles x = operand_values<e4m3>(count * m * k, 1), y = operand_values<e4m3>(count * k * n, 2);
  const Doubles of_rows = random_steps(count * m, 0x1p-6, 3), of_columns = random_steps(n, 0x1p-4, 4);
  Doubles expected;
  for (u64 i = 0; i < count; ++i) {
    for (const double sum : reference(&x[i * m * k], &y[i * k * n], m, n, k)) {
      const double scaled = sum * of_rows[expected.size() / n] * of_columns[expected.size() % n];
      expected.push_back(static_cast<double>(static_cast<e4m3>(scaled)));
    }
  }
  const Placed<e4m3> a({count, m, k}, Place::dense, x), b({count, k, n}, Place::padded, y), out({count, m, n});
  ops::matmul(
      a.view, b.view, out.view, [](auto sum, auto row, auto column) { return sum * row * column; },
      Placed<f32>({count, m, 1}, Place::dense, of_rows).view, Placed<f32>({n}, Place::dense, of_columns).view);
  check_values(out.values(), expected);
}

TEST_CASE("an integer product is tuned, and its epilogue gets an i32 and may accumulate") {
  const TemporaryFolder folder;
  const ScopedVariable cache("CUBE_CACHE", folder.path());
  SKIP_UNLESS(device().name() == "check", "the check device, which need not compile the candidates");
  const TensorView<i8> a = device().upload<i8>({0, 1, 2, -128}).view({2, 2});
  const Buffer<i32> out = device().upload(std::vector<i32>(4, 1 << 30));
  const auto accumulate = [](auto sum, auto before) {
    static_assert(std::is_same_v<decltype(sum), Var<i32>>);
    return sum + before;
  };
  ops::tuned_matmul(a, a, out, accumulate, out.view({2, 2}));
  CHECK(out.download() == std::vector<i32>{(1 << 30) + 2, (1 << 30) - 128, (1 << 30) - 256, (1 << 30) + 16386});
}

TEST_CASE("the output may be a buffer or an operand, and the work goes to a given stream") {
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

TEST_CASE("tuning tries the tilings on copies, so an epilogue that reads the output takes effect once") {
  // The file holds a choice among the tilings of an earlier release, which must neither be used nor be lost.
  const TemporaryFolder folder;
  const ScopedVariable cache("CUBE_CACHE", folder.path());
  const std::string old_entry =
      "tuner \"ops::matmul\" version 0\ncandidates \"fma 128x128x8\" \"fma 64x64x16\"\ncompare no\n"
      "device \"check\" sm_90\narguments (f32[1, 1, 2, 2])\nran \"fma 64x64x16\" 1000 ns\nend\n";
  std::ofstream(folder / "autotune.txt") << "cube autotune 1\n\n" << old_entry;
  const TensorView<f32> a = device().upload(iota<f32>(4)).view({2, 2}),
                        out = device().upload(iota<f32>(4)).view({2, 2});
  ops::tuned_matmul(
      a, a, out, [](auto sum, auto before) { return sum + before; }, out);
  CHECK(out.download() == std::vector<f32>{2, 4, 8, 14});
  std::string saved;
  std::getline(std::ifstream(folder / "autotune.txt"), saved, '\0');
  CHECK(occurrences(saved, old_entry) == 1);
  CHECK(occurrences(saved, "tuner \"ops::matmul\"") == 2);
}

}  // namespace
