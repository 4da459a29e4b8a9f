// Division by a number that is fixed for the launch.
#include <limits>
#include <random>

#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

template <class T>
std::vector<T> awkward_numbers(std::size_t count) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> numbers = {1,
                            2,
                            3,
                            7,
                            64,
                            T(-1),
                            T(-2),
                            T(-7),
                            Limits::max(),
                            Limits::max() - 1,
                            Limits::max() / 2 + 1,
                            Limits::min(),
                            Limits::min() + 1};
  for (std::mt19937_64 random(5); numbers.size() < count;) numbers.push_back(static_cast<T>(random() >> random() % 64));
  return numbers;
}

TEST_CASE_TEMPLATE("dividing by a scalar gives what C++ does", T, u8, i8, i16, u32, i32, u64, i64) {
  const Kernel kernel{"divide", [](Array<const Vector<T>> x, Var<T> d, Array<Vector<T>> q, Array<Vector<T>> r) {
                        const auto i = absolute_pos();
                        if_(i < x.size(), [&] { q[i] = x[i] / d, r[i] = x[i] % d; });
                      }};
  const std::vector<T> xs = awkward_numbers<T>(64);
  const Buffer<T> x = checker().upload(xs), q = checker().zeros<T>(64), r = checker().zeros<T>(64);
  const ir::Function lowered = lower_verified(trace(kernel, cover(64), x, 1, q, r));
  CHECK(count(lowered, Op::div) + count(lowered, Op::rem) == 0);
  for (const T d : awkward_numbers<T>(40)) {
    if (d == 0) continue;
    std::vector<T> quotients, remainders;
    for (const T dividend : xs) {
      const bool negates = std::is_signed_v<T> && d == T(-1);
      quotients.push_back(negates ? static_cast<T>(0 - static_cast<u64>(dividend)) : static_cast<T>(dividend / d));
      remainders.push_back(negates ? 0 : static_cast<T>(dividend % d));
    }
    REQUIRE(interpret(lowered, kernel, cover(64), x, d, q, r) == "");
    CHECK(q.download() == quotients);
    CHECK(r.download() == remainders);
    const Buffer<T> both = device().zeros<T>(128);
    device().launch(kernel, cover(64), device().upload(xs), d, both.slice(0, 64), both.slice(64, 128));
    quotients.insert(quotients.end(), remainders.begin(), remainders.end());
    CHECK(both.download() == quotients);
  }
}

TEST_CASE("lengths, shapes, strides and converted scalars are invariant, and what a unit computes is not") {
  const Kernel kernel{"k", [](Tensor<u32> t, Var<i32> n) {
                        const auto i = absolute_pos() + 1000;
                        t(0, 0) = cast<u32>(i / t.size());
                        t(0, 1) = cast<u32>(i / t.shape(1) + i % t.shape(0) + i / t.stride(0));
                        t(0, 2) = cast<u32>(cast<u8>(i) / cast<u8>(n)) + cast<u32>(~cast<u64>(i) / cast<u64>(n));
                        t(1, 0) = cast<u32>(i) / (unit_pos() + 3);
                      }};
  const Launch launch{.cubes = 1, .units = 1};
  const auto fresh = [](const Device& on) { return on.zeros<u32>(6).view({2, 3}); };
  const std::vector<u32> expected = {166, 666, 1000 % 256 / 253, 333, 0, 0};
  const TensorView<u32> interpreted = fresh(checker()), run = fresh(device());
  const ir::Function lowered = lower_verified(trace(kernel, launch, interpreted, -3));
  CHECK(count(lowered, Op::div) + count(lowered, Op::rem) == 1);
  REQUIRE(interpret(lowered, kernel, launch, interpreted, -3) == "");
  CHECK(interpreted.download() == expected);
  device().launch(kernel, launch, run, -3);
  CHECK(run.download() == expected);
}

}  // namespace
