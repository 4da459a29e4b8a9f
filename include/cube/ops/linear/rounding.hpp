// Rounds the input of a quantized product to 8 bits, so that a processor can multiply it with `dot4`.
#pragma once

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
  /// Of the integer that takes the weights' zero point out of the block's sum of products again.
  Var<usize> correction(const Var<usize>& block) const { return scale(block) + 1; }

 private:
  Var<usize> bytes_, notes_;
};

/// A plane takes a row, and each unit makes one word at a time. So eight units share a block.
inline const auto& rounding_kernel() {
  const auto body = [](Var<i32> zero_point, Tensor<const Vector<f32, 4>> x, Array<u32> rounded) {
    constexpr u32 tiny = 27 << 23;  // 2^-100, whose reciprocal does not overflow
    const auto over_block = [](auto value, const auto& combine) {
      for (u32 distance = 1; distance < RoundedRow::byte_words; distance *= 2)
        value = combine(value, plane_shuffle_xor(value, distance));
      return value;
    };
    const RoundedRow row(x.shape(1) / RoundedRow::byte_words, cube_pos());
    const Var<usize> words = x.shape(1);
    for (auto first : range(0, words, plane_units)) {
      const Var<usize> number = first + unit_pos();
      const Vector<f32, 4> four = select(number < words, x[cube_pos() * x.stride(0) + number], 0);
      Var<u32> largest = tiny;
      for (u32 k = 0; k < 4; ++k) largest = max(largest, magnitude_bits(four[k]));
      // A block with a NaN or an infinity gets such a scale, and so passes it on.
      const auto scale = bit_cast<f32>(over_block(largest, [](auto a, auto b) { return max(a, b); })) * (1.0 / 127);
      const Var<f32> inverse = 1 / scale;
      Var<u32> word;
      for (u32 k = 0; k < 4; ++k) word |= (bit_cast<u32>(four[k] * inverse + rounding_bias) & 0xff) << 8 * k;
      const Var<i32> sum = over_block(Var(dot4<u8, i8>(0x01010101, word)), [](auto a, auto b) { return a + b; });
      if_(number < words, [&] { rounded[row.bytes(number)] = word; });
      // The first two units of each block write its scale and its correction.
      const Var<u32> place = unit_pos() % RoundedRow::byte_words;
      if_((number < words) & (place < 2), [&] {
        rounded[row.scale(number / RoundedRow::byte_words) + place] =
            select(place == 0, bit_cast<u32>(scale), cast<u32>(-zero_point * sum));
      });
    }
  };
  return kernel_of("ops_round_input", body);
}

}  // namespace cube::ops::detail
