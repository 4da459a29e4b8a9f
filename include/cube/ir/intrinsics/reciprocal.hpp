// The three numbers with which a multiplication stands in for a division by one divisor.
#pragma once

#include <bit>
#include <cube/ir/attribute_families.hpp>
#include <cube/ir/type.hpp>

namespace cube::ir {

/// The part for the magnitude of `divisor`, with N at least 32. Those of zero give a quotient of zero.
///
/// Of the two N-bit numbers next to 2^(N + shift) / d, one is always near enough. The upper one serves as it is; the
/// lower one needs `x + 1` in the place of `x`, which the addend gives without overflow.
inline u64 reciprocal_part(Reciprocal part, Scalar type, u64 divisor) {
  __extension__ using Wide = unsigned __int128;
  const u64 all_ones = highest(bits_of(type) <= 32 ? Scalar::u32 : Scalar::u64);
  const u64 d = is_signed(type) && static_cast<i64>(divisor) < 0 ? 0 - divisor : divisor;
  const u32 shift = static_cast<u32>(std::bit_width(d | 1)) - 1;
  if (part == Reciprocal::shift) return shift;
  if ((d & (d - 1)) == 0) return d == 0 ? 0 : all_ones;
  const u64 below =
      bits_of(type) <= 32 ? (u64{1} << (32 + shift)) / d : static_cast<u64>((Wide{1} << (64 + shift)) / d);
  const bool rounds_up = ((below * d + d) & all_ones) <= u64{1} << shift;
  return !rounds_up ? below : part == Reciprocal::factor ? below + 1 : 0;
}

}  // namespace cube::ir
