// The sizes for which the ops' kernels are tuned, and the integer helpers that their plans use.
//
// These constants affect only speed. Whatever a kernel needs in order to be correct comes from its Target.
#pragma once

#include <algorithm>
#include <cube/cube.hpp>
#include <type_traits>

namespace cube::ops::detail {

/// The most that one load or store moves.
inline constexpr u32 access_bytes = 16;
/// A GPU moves memory in sectors of 32 bytes, and caches it in lines of 128.
inline constexpr u32 vectors_in_sector = 2, cache_line_bytes = 128;
/// The units of a cube, unless a kernel has a reason for another number.
inline constexpr u32 default_cube_dim = 256;

/// The vector width at which the largest of these types fills an access.
template <class... T>
inline constexpr u32 full_width = access_bytes / std::max({sizeof(T)...});

/// Whether units are the lanes of a processor's SIMD vectors. Most ops have a separate plan for such a target.
inline bool is_cpu(const Target& target) { return target.simd_bytes() != 0; }
/// The floats in one of those vectors, or 0 on any other target.
inline u32 simd_lanes_of(const Target& target) { return target.simd_bytes() / sizeof(f32); }

template <class N, class D, class Result = std::common_type_t<N, D>>
constexpr Result divide_up(N dividend, D divisor) {
  const auto n = static_cast<Result>(dividend), d = static_cast<Result>(divisor);
  return n / d + (n % d != 0);
}

template <class N, class M>
constexpr auto round_up(N number, M multiple) {
  return divide_up(number, multiple) * multiple;
}

}  // namespace cube::ops::detail
