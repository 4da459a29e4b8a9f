// The element types that kernels compute with.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cube {

using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;
using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using f32 = float;
using f64 = double;

/// The type of positions and sizes inside a kernel. It has 64 bits, and is computed in 32 where the result is equal.
struct usize {
  usize() = delete;
};

}  // namespace cube
