// The reciprocals that replace divisions: of a sample of the 32-bit divisors, or of all with CUBE_TEST_EXHAUSTIVE.
#include <doctest/doctest.h>

#include <cstdlib>
#include <cube/ir/intrinsics/reciprocal.hpp>

namespace {

using namespace cube;
using ir::Scalar;

/// The quotient grows with `x`, and its error does too. So if a reciprocal is right on both sides of the first and the
/// last multiple of `d`, and at the ends, it is right everywhere.
bool is_exact(u32 d) {
  const auto part = [&](ir::Reciprocal which) { return reciprocal_part(which, Scalar::u32, d); };
  const u64 factor = part(ir::Reciprocal::factor), addend = part(ir::Reciprocal::addend);
  const u64 shift = 32 + part(ir::Reciprocal::shift);
  const u32 last = ~0u / d * d;
  bool exact = factor >> 32 == 0;
  for (const u32 x : {0u, d - 1, d, last - 1, last, ~0u}) exact &= (x * factor + addend) >> shift == x / d;
  return exact;
}

TEST_CASE("a reciprocal is exact for all 32-bit dividends") {
  const u64 step = std::getenv("CUBE_TEST_EXHAUSTIVE") != nullptr ? 1 : 9973;
  u64 wrong = 0;
  for (u64 d = 1; d >> 32 == 0; d += d < 100'000 ? 1 : step) wrong += !is_exact(static_cast<u32>(d));
  for (u32 bit = 1; bit < 32; ++bit)
    wrong += !is_exact((1u << bit) - 1) + !is_exact(1u << bit) + !is_exact((1u << bit) + 1);
  CHECK(wrong + !is_exact(~0u) == 0);
}

}  // namespace
