// dot4, alone and in the chains that a processor without VNNI adds up in 16 bits.
#include <array>
#include <bit>
#include <random>

#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

template <class A, class B>
i32 dot_on_host(u32 a, u32 b) {
  const auto left = std::bit_cast<std::array<A, 4>>(a);
  const auto right = std::bit_cast<std::array<B, 4>>(b);
  return std::inner_product(left.begin(), left.end(), right.begin(), 0);
}

/// The first units have the bytes whose products are the largest.
std::vector<u32> words_for(u32 units, u32 each, const std::vector<u32>& extremes) {
  std::mt19937 random(extremes[0]);
  std::vector<u32> words(std::size_t{units} * each);
  for (std::size_t i = 0; i < words.size(); ++i)
    words[i] = i % units < extremes.size() ? extremes[i % units] : random();
  return words;
}

template <class A, class B>
void check_chains() {
  constexpr u32 units = 45, length = 19;
  static constexpr std::array<u32, 4> masks{0xffffffff, 0x0f0f0f0f, 0x80808080, 0x03813f40};
  const Kernel chains{"chains", [](Array<const u32> a, Array<const u32> b, Array<i32> out) {
                        // The last chain changes its mask as it goes.
                        for (u32 m = 0; m <= masks.size(); ++m) {
                          Var<i32> sum = 5;
                          for (u32 k = 0; k < length; ++k) {
                            const auto at = k * units + unit_pos();
                            sum = dot4<A, B>(a[at] & masks[(m == masks.size() ? k : m) % masks.size()], b[at], sum);
                            if (k == 2 || k + 1 == length) out[m * units + unit_pos()] += sum;
                          }
                        }
                      }};
  const std::vector<u32> a = words_for(units, length, {~0U, ~0U, 0x80808080, 0x80808080}),
                         b = words_for(units, length, {0x80808080, 0x7f7f7f7f, 0x80808080, ~0U});
  std::vector<i32> expected((masks.size() + 1) * units);
  for (u32 i = 0; i < expected.size(); ++i) {
    i32 sum = 5;
    for (u32 k = 0, m = i / units; k < length; ++k) {
      const u32 at = k * units + i % units;
      sum += dot_on_host<A, B>(a[at] & masks[(m == masks.size() ? k : m) % masks.size()], b[at]);
      if (k == 2 || k + 1 == length) expected[i] += sum;
    }
  }
  const Buffer<i32> out = device().zeros<i32>(expected.size());
  device().launch(chains, {.units = units}, device().upload(a), device().upload(b), out);
  CHECK(out.download() == expected);
}

TEST_CASE("chains of dot4 are exact for all signs and sizes of bytes") {
  check_chains<u8, i8>();
  check_chains<i8, u8>();
  check_chains<i8, i8>();
  check_chains<u8, u8>();
}

TEST_CASE("dot4 takes vectors and host numbers, and carries its sum through branches and loops") {
  const auto body = [](Array<Vector<i32, 2>> a) {
    Vector<i32, 2> sum = dot4<u8, i8>(a[unit_pos()], 0x01ff0102);
    for (auto k : range(unit_pos())) if_(k != 1, [&] { sum = dot4<u8, i8>(a[unit_pos()] & 0x0f, -1, sum); });
    a[unit_pos()] = dot4<u8, i8>(0x02, 0x7f, sum);
  };
  CHECK(run_on<i32>({1, 0x100, 3, 0xff0000, 5, 6, 7, -1}, body, {}, {.units = 4}) ==
        std::vector<i32>{256, 255, 257, -1, 259, 260, 254, 989});
}

TEST_CASE("a chain of dot4 goes on from a vector that was computed to one that was loaded") {
  const auto body = [](Array<Vector<i32, 2>> a) {
    const Vector<i32, 2> computed{cast<i32>(unit_pos()), 7};
    a[unit_pos()] = dot4<u8, i8>(a[unit_pos()] & 0x0f, 10, dot4<u8, i8>(computed & 0x0f, 1));
  };
  CHECK(run_on<i32>({1, 2, 3, 4, 5, 6, 7, 8}, body, {}, {.units = 4}) ==
        std::vector<i32>{10, 27, 31, 47, 52, 67, 73, 87});
}

}  // namespace
