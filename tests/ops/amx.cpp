// Products on AMX. `check` runs the same kernels, so they are tested on every machine.
#include <random>

#include "ops/tensors.hpp"
#include "support/temporary_folder.hpp"

using namespace cube;
using namespace testing;

namespace {

bool runs_amx() { return device().target().has_amx() || device().name().starts_with("check"); }

/// `a` is m by k, and `b` n by k.
Doubles dot_products(const Doubles& a, const Doubles& b, u64 m, u64 n, u64 k) {
  Doubles sums(m * n);
  for (u64 i = 0; i < m * n; ++i) sums[i] = std::inner_product(&a[i / n * k], &a[i / n * k] + k, &b[i % n * k], 0.0);
  return sums;
}

u32 bf16_bits(double value) { return std::bit_cast<u16>(static_cast<bf16>(value)); }

/// Goes through `linear`'s path for AMX. The weights are packed here, since on `check` Weights have other panels.
template <class X>
Doubles linear_on_amx(const Doubles& x, const Doubles& weights, u64 m, u64 n, u64 k) {
  const Placed<X> in({m, k}, Place::shifted, x);
  const Placed<f32> out({m, n}, Place::shifted);
  const u64 pairs = detail::round_up(k, 32) / 2;
  std::vector<u32> words(detail::round_up(n, 64) * pairs);
  for (u64 i = 0; i < n * k; ++i)
    words[(i / k / 16 * pairs + i % k / 2) * 16 + i / k % 16] |= bf16_bits(weights[i]) << i % k % 2 * 16;
  const ops::detail::Packing packing{ops::WeightFormat::bf16, 16};
  ops::detail::launch_linear(
      device(), {packing, ops::detail::LinearPath::cpu_amx}, {n, k, packing, device().upload(words)}, in.view,
      DeviceFunction<f32(f32)>::stateless([](const auto& sum) { return sum; }, Bounds::unchecked), out.view);
  return out.values();
}

/// The first unit adds so many steps to the sums, with one matrix for both operands.
void multiply_steps(const Buffer<f32>& sums, const Buffer<u32>& words, u32 steps, Bounds bounds = Bounds::report,
                    u32 units = 1) {
  const auto body = [](Array<f32> to, Array<const u32> from, Var<u32> count) {
    amx_multiply(to, from, from, from.slice(16, from.size()), 32, count, true);
  };
  device().launch(Kernel{"amx", body, {.bounds = bounds}}, {.units = units}, sums, words, steps);
}
Buffer<u32> filled_steps(u64 steps, double value) {
  return device().upload(std::vector<u32>(512 * steps, bf16_bits(value) * 0x10001));
}

TEST_CASE("amx_multiply adds to its sums, and takes subnormal numbers as zeros") {
  SKIP_UNLESS(runs_amx(), "the check device, or a processor with AMX");
  const auto sums_after = [](f32 before, double operand) {
    const Buffer<f32> sums = device().upload(std::vector<f32>(1024, before));
    multiply_steps(sums, filled_steps(2, operand), 2);
    return sums.download();
  };
  CHECK(sums_after(5, 3) == std::vector<f32>(1024, 5 + 64 * 9));
  CHECK(sums_after(0, 0x1p-63) == std::vector<f32>(1024, 0x1p-120F));
  CHECK(sums_after(0, 0x1p-64) == std::vector<f32>(1024, 0));
  CHECK(sums_after(0x1p-130F, 0) == std::vector<f32>(1024, 0));
  CHECK(linear_on_amx<f32>(Doubles(8, 0x1p100), {0x1p-130}, 8, 1, 1) == Doubles(8, 0));
}

TEST_CASE("amx_multiply is refused without AMX, and its bounds and races are checked") {
  const Buffer<f32> sums = device().zeros<f32>(1024);
  const Buffer<u32> ones = filled_steps(2, 1);
  if (!runs_amx()) return check_error<Unsupported>([&] { multiply_steps(sums, ones, 1); }, {"has_amx()"});
  multiply_steps(sums, ones, 3, Bounds::mask);
  CHECK(sums.download() == std::vector<f32>(1024, 0));
  const auto finish = [](const Buffer<f32>& to, const Buffer<u32>& from, u32 steps, u32 units = 1) {
    multiply_steps(to, from, steps, Bounds::report, units);
    device().sync();
  };
  check_error<BoundsError>([&] { finish(sums, ones, 3); }, {"index 1535", "size 1024"});
  check_error<BoundsError>([&] { finish(sums.slice(0, 1023), ones, 1); }, {"index 1023", "size 1023"});
  SKIP_UNLESS(!device().target().has_amx(), "the check device");
  check_error<Error>([&] { finish(device().zeros<f32>(1024), ones, 1, 2); }, {"race"});
  check_error<Error>([&] { finish(device().zeros<f32>(1024), device().empty<u32>(512), 1); }, {"written"});
}

TEST_CASE("linear on AMX multiplies any number of rows") {
  SKIP_UNLESS(runs_amx(), "the check device, or a processor with AMX");
  struct Sizes {
    u64 m, n, k;
  };
  for (const Sizes sizes : {Sizes{1, 20, 40}, {6, 1, 1}, {33, 70, 530}, {290, 33, 32}, {7, 300, 33}, {8, 3, 0}}) {
    const u64 m = sizes.m, n = sizes.n, k = sizes.k;
    INFO(m, " by ", n, " by ", k);
    const Doubles x = random_steps(m * k), weights = random_steps(n * k, 1, 2);
    const Doubles expected = k == 0 ? Doubles(m * n) : dot_products(x, weights, m, n, k);
    check_values(linear_on_amx<f32>(x, weights, m, n, k), expected);
    check_values(linear_on_amx<bf16>(x, weights, m, n, k), expected);
  }
}

TEST_CASE("linear on AMX keeps every bit of an f32, and what is not finite") {
  SKIP_UNLESS(runs_amx(), "the check device, or a processor with AMX");
  std::mt19937 random(1);
  Doubles x{infinity, -infinity, not_a_number, std::numeric_limits<f32>::max(), 0};
  while (x.size() < 100)
    x.push_back(std::ldexp(std::normal_distribution<f32>()(random), static_cast<int>(x.size()) - 60));
  check_values(linear_on_amx<f32>(x, {1}, x.size(), 1, 1), x);
}

TEST_CASE("on AMX, the small terms of a long k still count after a large one") {
  SKIP_UNLESS(runs_amx(), "the check device, or a processor with AMX");
  // Beside 2^24, a float has steps of 2. Each later block of k has one term of 1, which alone does not count.
  const u64 m = 6, block = 16384, k = 2 * block + 1;
  Doubles x(m * k);
  for (u64 row = 0; row < m; ++row) {
    x[row * k] = 1 << 24;
    x[row * k + block] = x[row * k + 2 * block] = 1;
  }
  CHECK(linear_on_amx<bf16>(x, Doubles(k, 1), m, 1, k) == Doubles(m, (1 << 24) + 2));
}

/// Takes AMX for any shape, and on `check` too.
struct OnAmx {
  template <class Call, class... Views>
  void operator()(const DeviceOrStream& on, const Call& call, const Views&... views) const {
    call.run_on_amx(on, views...);
  }
};

TEST_CASE("matmul on AMX takes awkward shapes, with the operands in any layout") {
  SKIP_UNLESS(runs_amx(), "the check device, or a processor with AMX");
  const auto check_on_amx = [](u64 m, u64 n, u64 k, Place of_a, Place of_b, Place of_out) {
    INFO(m, " by ", n, " by ", k);
    const Doubles x = random_steps(m * k), y = random_steps(n * k, 1, 2);
    const Placed<bf16> a({m, k}, of_a, x), b({n, k}, of_b, y);
    const Placed<f32> out({m, n}, of_out);
    ops::detail::run_matmul(device(), OnAmx(), a.view, b.view.transpose(), out.view);
    check_values(out.values(), dot_products(x, y, m, n, k));
  };
  check_on_amx(35, 70, 547, Place::dense, Place::reversed, Place::dense);
  check_on_amx(290, 33, 33, Place::reversed, Place::shifted, Place::shifted);
  check_on_amx(17, 300, 64, Place::spread, Place::spread, Place::reversed);
  check_on_amx(270, 140, 1, Place::padded, Place::dense, Place::spread);
}

TEST_CASE("matmul on AMX broadcasts batches, and has an epilogue that reads the output") {
  SKIP_UNLESS(runs_amx(), "the check device, or a processor with AMX");
  const u64 m = 33, n = 40, k = 36;
  const Doubles x = random_steps(2 * m * k), y = random_steps(3 * n * k, 1, 2), bias = random_steps(n, 1, 3);
  Doubles expected = random_steps(6 * m * n, 1, 4);
  const Placed<bf16> a({2, 1, m, k}, Place::dense, x), b({3, n, k}, Place::padded, y), biases({n}, Place::dense, bias);
  const Placed<f32> out({2, 3, m, n}, Place::dense, expected);
  const Doubles all = dot_products(x, y, 2 * m, 3 * n, k);
  for (u64 i = 0; i < expected.size(); ++i) {
    const u64 matrix = i / (m * n), row = matrix / 3 * m + i / n % m, column = matrix % 3 * n + i % n;
    expected[i] += std::max(all[row * 3 * n + column] + bias[i % n], 0.0);
  }
  ops::detail::run_matmul(
      device(), OnAmx(), a.view, b.view.transpose(), out.view,
      // Indexing makes the whole kernel check its bounds.
      [](auto sum, auto shift, auto before) {
        return max(sum + shift, ConstantArray{0.0F, 0.0F}[cast<u32>(sum > 0)]) + before;
      },
      biases.view, out.view);
  check_values(out.values(), expected);
}

TEST_CASE("matmul, tuned_matmul and linear take AMX where there is one") {
  SKIP_UNLESS_AVAILABLE(device().target().has_amx(), "the cpu device on a processor with AMX");
  // Only AMX takes a subnormal number as zero.
  const u64 side = 17;
  const Placed<bf16> large({side, side}, Place::dense, Doubles(side * side, 0x1p100));
  const Placed<bf16> tiny({side, side}, Place::dense, Doubles(side * side, 0x1p-130));
  const Placed<f32> plain({side, side}), tuned({side, side}), packed({side, side});
  const ops::Weights weights(device(), side, side, ops::WeightFormat::bf16);
  ops::quantize(tiny.view, weights);
  ops::matmul(large.view, tiny.view, plain.view);
  ops::tuned_matmul(large.view, tiny.view, tuned.view);
  ops::linear(large.view, weights, packed.view);
  for (const Placed<f32>* const out : {&plain, &tuned, &packed}) CHECK(out->values() == Doubles(side * side));
}

TEST_CASE("after one row, more rows of linear compile nothing") {
  SKIP_UNLESS_AVAILABLE(device().target().has_amx(), "the cpu device on a processor with AMX");
  const ops::Weights weights(device(), 40, 64, ops::WeightFormat::bf16);
  const auto multiply = [&](u64 rows) {
    ops::linear(device().zeros<f32>(rows * 64).view({rows, 64}), weights,
                device().empty<f32>(rows * 40).view({rows, 40}), [](auto sum) { return sum + 41; });
  };
  multiply(1);
  const TemporaryFolder folder;
  const ScopedVariable dump("CUBE_DUMP", folder.path());
  for (const u64 rows : {2, 6, 300}) multiply(rows);
  CHECK(std::filesystem::is_empty(folder.path()));
}

#ifdef __x86_64__
TEST_CASE("a launch leaves the thread's tiles configured as another library had them") {
  SKIP_UNLESS_AVAILABLE(device().target().has_amx(), "the cpu device on a processor with AMX");
  using Configuration = std::array<u8, 64>;
  Configuration small{1};
  small[16] = 8;
  small[48] = 2;
  for (const Configuration& before : {small, Configuration{}}) {
    const Buffer<f32> sums = device().zeros<f32>(1024);
    Configuration after{};
    asm volatile("ldtilecfg %0" : : "m"(before) : "memory");
    multiply_steps(sums, filled_steps(1, 1), 1);
    asm volatile("sttilecfg %0" : "=m"(after) : : "memory");
    CHECK(after == before);
    CHECK(sums.download() == std::vector<f32>(1024, 32));
  }
}
#endif

}  // namespace
