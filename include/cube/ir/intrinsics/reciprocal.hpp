// Computes the magic numbers that turn a division by an invariant divisor into a multiplication and a shift.
#pragma once

#include <bit>
#include <cube/ir/attribute_families.hpp>
#include <cube/ir/type.hpp>

namespace cube::ir {

/// One part of the `Reciprocal` of d = |divisor|. N is 64 for a 64-bit type and otherwise 32. The parts for a divisor
/// of zero give a quotient of zero.
///
/// Of the two N-bit integers next to 2^(N + shift) / d, one is always accurate enough. The upper one is the factor as
/// it is. The lower one needs `x + 1` in the place of `x`, which adding the factor once more gives without overflow.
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
  if (!rounds_up) return below;
  return part == Reciprocal::factor ? below + 1 : 0;
}

}  // namespace cube::ir
