// Rounds the input of a quantized product to 8 bits, so that a processor can multiply it with `dot4`.
#pragma once

#include <bit>
#include <cube/ops/weights/packing.hpp>

namespace cube::ops::detail {

/// Where a rounded row lies: first its bytes, four to a word, and then two words for each block.
class RoundedRow {
 public:
  static constexpr u32 byte_words = block_columns / 4, words_for_block = byte_words + 2;

  RoundedRow(const Var<usize>& blocks, const Var<usize>& row)
      : bytes_(row * blocks * words_for_block), notes_(bytes_ + blocks * byte_words) {}

  Var<usize> bytes(const Var<usize>& number, u32 further = 0) const { return bytes_ + number + further; }
  /// Of the block's f32 scale.
  Var<usize> scale(const Var<usize>& block) const { return notes_ + 2 * block; }
  /// Of the sum of its integers, as an f32, which takes the weights' zero point and offset out of a product again.
  Var<usize> sum(const Var<usize>& block) const { return scale(block) + 1; }

 private:
  Var<usize> bytes_, notes_;
};

/// A plane takes a row, one block at a time.
inline const auto& rounding_kernel() {
  static_assert(block_columns == plane_units);
  return kernel_of("ops_round_input", [](Tensor<const f32> x, Array<u32> rounded) {
    constexpr u32 tiny = 27 << 23;  // 2^-100, whose reciprocal does not overflow
    const Var<usize> blocks = x.shape(1) / block_columns;
    const RoundedRow row(blocks, cube_pos());
    for (auto block : range(blocks)) {
      const Var<f32> value = x[cube_pos() * x.stride(0) + block * block_columns + unit_pos()];
      // A block with a NaN or an infinity gets NaN for its scale, and so passes that on.
      const Var<f32> largest = bit_cast<f32>(max(plane_max(magnitude_bits(value)), tiny));
      const Var<i32> integer =
          bit_cast<i32>(value * (127 / largest) + rounding_bias) - std::bit_cast<i32>(rounding_bias);
      reinterpret<i8>(rounded)[row.bytes(block * RoundedRow::byte_words) * 4 + unit_pos()] = cast<i8>(integer);
      const Var<f32> sum = cast<f32>(plane_sum(integer));
      if_(unit_pos() == 0, [&] {
        rounded[row.scale(block)] = bit_cast<u32>(largest / 127 + largest * 0);
        rounded[row.sum(block)] = bit_cast<u32>(sum);
      });
    }
  });
}

}  // namespace cube::ops::detail
