// Random: its draws in straight-line code, in loops and in branches, against Philox on the host.
#include <cube/random.hpp>

#include "support/kernels.hpp"

namespace random_draw_tests {
namespace {

using namespace cube;
using namespace testing;

constexpr u64 key = 0x299f31d0a4093822;

/// Word `position` of a stream.
u32 word_at(u64 stream, u64 position) {
  u64 x[] = {position / 4 & ~0U, position / 4 >> 32, stream & ~0U, stream >> 32}, low = key & ~0U, high = key >> 32;
  for (int round = 0; round < 10; ++round, low += 0x9e3779b9, high += 0xbb67ae85) {
    const u64 p = x[0] * 0xd2511f53, q = x[2] * 0xcd9e8d57;
    x[0] = (q >> 32 ^ x[1] ^ low) & ~0U, x[1] = q & ~0U;
    x[2] = (p >> 32 ^ x[3] ^ high) & ~0U, x[3] = p & ~0U;
  }
  return static_cast<u32>(x[position % 4]);
}

TEST_CASE("draws take a stream's words in order, each from a multiple of its size") {
  constexpr u64 block = ~u32{0};
  const auto body = [](Array<u64> out) {
    Random random(key, cast<u64>(unit_pos()) << 31, block);
    for ([[maybe_unused]] auto k : range(unit_pos())) random.bits();
    const Slice<u64> own = out.slice(4 * unit_pos(), out.size());
    own[0] = random.bits();
    own[1] = random.bits<u64>();
    own[2] = cast<u64>(random.integer<i32>(-1000, 1000) + 1000);
    own[3] = random.integer<u64>(5, 5 + (u64{1} << 63));
  };
  std::vector<u64> expected;
  for (u64 unit = 0; unit < 7; ++unit) {
    const auto pair = [&](u64 at) { return word_at(unit << 31, at) | u64{word_at(unit << 31, at + 1)} << 32; };
    const u64 first = 4 * block + unit, second = (first + 2) / 2 * 2, last = (second + 7) / 4 * 4;
    __extension__ using Wide = unsigned __int128;
    expected.insert(expected.end(), {word_at(unit << 31, first), pair(second),
                                     static_cast<u64>(Wide{pair(second + 2)} * 2000 >> 64), 5 + pair(last + 2) / 2});
  }
  CHECK(run_on(std::vector<u64>(28), body, {}, {.units = 7}) == expected);
}

TEST_CASE("a random integer needs a range that is not empty") {
  check_error<AssertionError>([] { run_on<u32>({3}, [](Array<u32> x) { x[0] = Random(1, 2).integer(x[0], 3); }); },
                              {"random.cpp", "begin < end"});
  check_error<TraceError>([] { run_on<u32>({3}, [](Array<u32> x) { x[0] = Random(1, 2).integer(-1, 2); }); },
                          {"integer<i32>"});
}

TEST_CASE("a random float stays below the end of its range") {
  const auto body = [](Array<f32> x) {
    const Slice<f32> own = x.slice(3 * unit_pos(), x.size());
    own[0] = Random(key, unit_pos()).uniform(-1, 3);
    own[1] = Random(key, unit_pos()).uniform(0x1p23, 0x1p23 + 1);
    own[2] = cast<f32>(Random(key, unit_pos()).uniform<f64>(5, 5));
  };
  std::vector<f32> expected;
  for (u64 unit = 0; unit < 16; ++unit)
    expected.insert(expected.end(), {static_cast<f32>(word_at(unit, 0) >> 8) * 0x1p-22f - 1, 0x1p23, 5});
  CHECK(run_on(std::vector<f32>(48), body, {}, {.units = 16}) == expected);
  check_error<AssertionError>([] { run_on<f32>({3}, [](Array<f32> x) { x[0] = Random(1, 2).uniform(x[0], 2); }); },
                              {"random.cpp", "low <= high"});
}

}  // namespace
}  // namespace random_draw_tests
