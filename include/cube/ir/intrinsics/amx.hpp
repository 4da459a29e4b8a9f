// The meaning of the op `amx_multiply`: it adds a product of bf16 operands to a 32 by 32 block of f32 accumulators.
//
// One unit runs the op, from memory to memory. A word holds two neighbours along k, and a step takes 16 such pairs.
//   accumulators  [row][column]
//   a             [step][row][pair]
//   b             [step][pair][column], in two halves of 16 columns, whose rows are a fixed number of words apart
#pragma once

#include <bit>
#include <cube/core/types.hpp>

namespace cube::ir::amx {

/// A tile register holds 16 rows of 16 words. The block is 2 by 2 tiles, which leaves two each for `a` and `b`.
inline constexpr u32 tile_side = 16, side = 2 * tile_side, accumulator_count = side * side;
inline constexpr u32 pairs = tile_side, depth = 2 * pairs, step_words = side * pairs;

using Accumulators = f32[side][side];

/// The operands of one step.
struct Step {
  u32 a[side][pairs], b[pairs][side];

  /// As Intel's manual defines TDPBF16PS: the even and the odd products are summed separately, and subnormal numbers
  /// are flushed to zero.
  void add_to(Accumulators& accumulators) const {
    const auto flushed = [](f32 x) { return x > -0x1p-126F && x < 0x1p-126F ? x * 0 : x; };
    const auto half = [&](u32 word, u32 k) { return flushed(std::bit_cast<f32>(word >> 16 * k << 16)); };
    for (u32 row = 0; row < side; ++row) {
      for (u32 column = 0; column < side; ++column) {
        f32 parts[2] = {};
        for (u32 k = 0; k < depth; ++k)
          parts[k % 2] =
              flushed(__builtin_fmaf(half(a[row][k / 2], k % 2), half(b[k / 2][column], k % 2), parts[k % 2]));
        accumulators[row][column] = flushed(flushed(accumulators[row][column]) + flushed(parts[0] + parts[1]));
      }
    }
  }
};

}  // namespace cube::ir::amx
