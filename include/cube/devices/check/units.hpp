// Sets of the units of a plane, and the positions of units and cubes.
//
// Throughout the interpreter, `u` is a unit's position in its plane, and `unit` is its position in its cube.
#pragma once

#include <array>
#include <bit>
#include <cube/core/launch.hpp>
#include <cube/core/types.hpp>

namespace cube::detail::check {

/// The shadow memory stores a unit's position in this many bits, which limits the size of a cube.
inline constexpr u32 unit_bits = 10, max_tracked_units = 1 << unit_bits;

/// One bit for each unit of a plane.
using Mask = u64;

constexpr Mask only_unit(u32 u) { return Mask{1} << u; }
constexpr bool has_unit(Mask mask, u32 u) { return (mask >> u & 1) != 0; }
constexpr u32 lowest_unit(Mask mask) { return static_cast<u32>(std::countr_zero(mask)); }

/// The units of a mask, in rising order, for a range-based `for`. It serves as its own iterator.
struct EachUnit {
  Mask remaining;

  EachUnit begin() const { return *this; }
  static Mask end() { return 0; }
  bool operator!=(Mask last) const { return remaining != last; }
  void operator++() { remaining &= remaining - 1; }
  u32 operator*() const { return lowest_unit(remaining); }
};

/// The x, y and z of a linear position, where x varies fastest.
constexpr std::array<u64, 3> coordinates_of(u64 position, const Dim3& extent) {
  return {position % extent.x, position / extent.x % extent.y, position / extent.x / extent.y};
}

}  // namespace cube::detail::check
