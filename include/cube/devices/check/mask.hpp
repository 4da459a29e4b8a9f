// Sets of the units of a plane.
#pragma once

#include <bit>
#include <cube/core/types.hpp>

namespace cube::detail::check {

/// One bit for each unit of a plane.
using Mask = u64;

/// The shadow memory keeps the position of a unit in 10 bits, so no cube may be larger than this.
inline constexpr u32 max_tracked_units = 1 << 10;

inline u32 first_of(Mask mask) { return static_cast<u32>(std::countr_zero(mask)); }

template <class Visit>
void for_each_unit(Mask mask, const Visit& visit) {
  for (; mask != 0; mask &= mask - 1) visit(first_of(mask));
}

}  // namespace cube::detail::check
