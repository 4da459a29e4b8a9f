// Quantizes the input of `linear` to 8 bits, so that `cpu` can multiply it by quantized weights with `dot4`.
#pragma once

#include <bit>
#include <cube/ops/weights/packing.hpp>

namespace cube::ops::detail {

/// The offsets within a quantized row. It holds first its bytes, four to a word, and then a scale and a sum for each
/// block.
class QuantizedRow {
 public:
  static constexpr u32 byte_words = block_columns / 4, words_for_block = byte_words + 2;

  QuantizedRow(const Var<usize>& blocks, const Var<usize>& row)
      : bytes_(row * blocks * words_for_block), scales_(bytes_ + blocks * byte_words) {}

  Var<usize> bytes(const Var<usize>& number, u32 extra_words = 0) const { return bytes_ + number + extra_words; }
  /// The block's scale is an f32.
  Var<usize> scale(const Var<usize>& block) const { return scales_ + 2 * block; }
  /// So is the sum of its integers, with which a product subtracts the weights' zero point and offset.
  Var<usize> sum(const Var<usize>& block) const { return scale(block) + 1; }

 private:
  Var<usize> bytes_, scales_;
};

/// A cube takes a row, one block at a time, with a unit for each column of the block.
inline const auto& quantize_input_kernel() {
  const auto body = [](Tensor<const f32> x, Array<u32> quantized) {
    const bool is_one_plane = block_columns <= plane_dim();
    constexpr u32 tiny = 27 << 23;  // 2^-100, whose reciprocal does not overflow
    const Var<usize> blocks = x.shape(1) / block_columns;
    const QuantizedRow row(blocks, cube_pos());
    for (auto block : range(blocks)) {
      const Var<f32> value = x[cube_pos() * x.stride(0) + block * block_columns + unit_pos()];
      // A block with a NaN or an infinity gets NaN for its scale, and so passes that on.
      const Var<u32> magnitude = magnitude_bits(value);
      const Var<u32> largest_bits = is_one_plane ? Var<u32>(plane_max(magnitude)) : Var<u32>(cube_max(magnitude));
      const Var<f32> largest = bit_cast<f32>(max(largest_bits, tiny));
      const Var<i32> integer =
          bit_cast<i32>(value * (127 / largest) + rounding_bias) - std::bit_cast<i32>(rounding_bias);
      reinterpret<i8>(quantized)[row.bytes(block * QuantizedRow::byte_words) * 4 + unit_pos()] = cast<i8>(integer);
      const Var<f32> sum = cast<f32>(is_one_plane ? Var<i32>(plane_sum(integer)) : Var<i32>(cube_sum(integer)));
      if_(unit_pos() == 0, [&] {
        quantized[row.scale(block)] = bit_cast<u32>(largest / 127 + largest * 0);
        quantized[row.sum(block)] = bit_cast<u32>(sum);
      });
    }
  };
  return kernel_of("ops_round_input", body);
}

/// The rows of `x` consist of whole blocks.
inline Buffer<u32> quantize_input(const DeviceOrStream& on, const TensorView<f32>& x) {
  Buffer<u32> words = on.scratch<u32>(x.size() / block_columns * QuantizedRow::words_for_block);
  on.launch(quantize_input_kernel(), {.cubes = x.shape(0), .units = block_columns}, x, words);
  return words;
}

}  // namespace cube::ops::detail
