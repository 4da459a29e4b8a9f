// Kernels with very many checks: their results, their first failure, and the limit on their size.
#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

TEST_CASE("thousands of checked accesses give their result, and the first that fails is reported") {
  static constexpr u32 count = 1500;
  const Kernel kernel{"long", [](Array<const u32> in, Array<u32> out) {
                        const auto i = unit_pos();
                        Var<u32> x;
                        for (u32 k = 0; k < count; ++k) x += in[i + k] * (k % 5);
                        out[i] = x;
                      }};
  const Buffer<u32> in = device().upload(iota<u32>(count + 1)), out = device().zeros<u32>(2);
  device().launch(kernel, {.cubes = 1, .units = 2}, in, out);
  std::vector<u32> expected(2);
  for (u32 k = 0; k < count; ++k) expected[0] += k * (k % 5), expected[1] += (k + 1) * (k % 5);
  CHECK(out.download() == expected);
  device().launch(kernel, {.cubes = 1, .units = 2}, in.slice(0, 777), out);
  check_error<BoundsError>([] { device().sync(); }, {"large_kernels.cpp:14", "index 777 ", "of size 777"});
}

TEST_CASE("hundreds of checked accesses that follow no pattern do the same under a mask") {
  static constexpr u32 count = 300, units = 20;
  static constexpr auto adds = [](u32 k) { return k * k * k % 1009 % 2 == 0; };
  const Kernel kernel{"irregular", [](Array<const u32> in, Array<const u32> table, Var<i32> last, Array<u32> out) {
                        const auto i = unit_pos();
                        exit_if(i == 0 || i > units);
                        Var<u32> x = table[last];
                        x += table[i * i % 23];
                        for (u32 k = 0; k < count; ++k) {
                          const Var<u32> y = in[i - 1 + k];
                          adds(k) ? static_cast<void>(x += y) : static_cast<void>(x ^= y);
                        }
                        out[i - 1] = x;
                      }};
  const auto run = [&](u32 inputs, u32 entries, i32 last) {
    const Buffer<u32> out = device().zeros<u32>(units);
    device().launch(kernel, {.cubes = 1, .units = 32}, device().upload(iota<u32>(inputs)),
                    device().upload(iota<u32>(entries)), last, out);
    return out.download();
  };
  std::vector<u32> expected(units);
  for (u32 i = 1; i <= units; ++i) {
    u32& x = expected[i - 1] = 2 + i * i % 23;
    for (u32 k = 0; k < count; ++k) x = adds(k) ? x + (i - 1 + k) : x ^ (i - 1 + k);
  }
  CHECK(run(count + units - 1, 19, 2) == expected);
  check_error<BoundsError>([&] { run(count + units - 2, 19, 2); }, {"index 318 ", "of size 318"});
  check_error<BoundsError>([&] { run(count + units, 18, 2); }, {"index 18 ", "of size 18"});
  check_error<BoundsError>([&] { run(count + units, 19, -3); }, {"index -3 "});
}

TEST_CASE("a kernel that is too large to compile is refused") {
  SKIP_UNLESS(device().name() != "check", "a device that compiles");
  const auto body = [](Array<u32> a) {
    const Var<u32> x = a[0];
    // Loops with other bounds cannot be rolled into one.
    for (u32 k = 0; k < 16'000; ++k) {
      for (auto i : range(k + 1).unroll(k + 1)) a.unchecked(i) = x;
    }
  };
  check_error<TraceError>([&] { run_on<u32>({0}, body); },
                          {"too large to compile", "past the limit of", "large_kernels.cpp:", "range"});
}

}  // namespace
