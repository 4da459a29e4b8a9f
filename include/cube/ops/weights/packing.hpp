// The layout of packed weights in memory, and how a kernel turns their words back into numbers.
//
// The rows are cut into panels, each as tall as a vector is wide. In a panel, each row is a list of 32-bit words, and
// the rows' words are interleaved. So one vector load gives every lane the next word of its own row, and a product
// needs no reduction across lanes.
#pragma once

#include <bit>
#include <cube/ops/common/access.hpp>

namespace cube::ops {

/// How `Weights` store their elements. `q8` and `q4` are integers of 8 and 4 bits, with a scale for each 32 elements of
/// a row.
enum class WeightFormat : u8 { f32, f16, bf16, q8, q4 };

namespace detail {

/// Rows are padded with zeros to whole blocks. In a quantized format, the columns of a block share a scale.
inline constexpr u32 block_columns = 32;
/// The matrix is padded with zeros to a multiple of this many panels, which `cpu` reads side by side.
inline constexpr u32 panels_together = 4;

/// A quantized row holds first its scales, two to a word, and then its integers, with `zero_point` added to make them
/// unsigned. A word of `q4` has four columns in the low nibbles of its bytes, and the next four in the high nibbles.
struct Packing {
  WeightFormat format;
  u32 panel_rows;

  bool is_quantized() const { return format == WeightFormat::q8 || format == WeightFormat::q4; }
  bool has_offsets() const { return format == WeightFormat::q4; }
  u32 bits() const {
    return format == WeightFormat::f32 ? 32 : format == WeightFormat::q8 ? 8 : format == WeightFormat::q4 ? 4 : 16;
  }
  u32 columns_in_word() const { return 32 / bits(); }
  u32 words_in_block() const { return block_columns / columns_in_word(); }
  u32 zero_point() const { return 1U << (bits() - 1); }
  /// The lowest bit of a word's `k`th column.
  u32 shift_of(u32 k) const { return format == WeightFormat::q4 ? k % 4 * 8 + k / 4 * 4 : k * bits(); }

  // These take the number of blocks in a row, on the host or in a kernel.
  template <class Count>
  Count scale_words(const Count& blocks) const {
    return (blocks + 1) / 2 * (is_quantized() ? 1 : 0);
  }
  template <class Count>
  Count row_words(const Count& blocks) const {
    return scale_words(blocks) + blocks * words_in_block();
  }

  bool operator==(const Packing&) const = default;
};

/// On `cpu` a panel is as tall as a vector. On a GPU, one word of each row fills a sector. The size of a plane plays
/// no part in either.
inline Packing packing_for(const Target& target, WeightFormat format) {
  return {format, is_cpu(target) ? simd_lanes_of(target) : 8};
}

/// What a `Weights` holds.
struct PackedMatrix {
  u64 rows, columns;
  Packing packing;
  Buffer<u32> words;

  u64 blocks() const { return divide_up(columns, block_columns); }
  Shape shape() const { return {rows, columns}; }
};

/// The offsets of a row's words. If memory is read as vectors of `width` words, it stands for that many neighbouring
/// rows.
class PackedRow {
 public:
  PackedRow(const Packing& packing, const Var<usize>& blocks, const Var<usize>& panel, const Var<u32>& row_in_panel,
            u32 width = 1)
      : step_(packing.panel_rows / width),
        scales_(panel * packing.row_words(blocks) * step_ + row_in_panel),
        values_(scales_ + packing.scale_words(blocks) * step_) {}

  Var<usize> scale_word(const Var<usize>& block) const { return scales_ + block / 2 * step_; }
  Var<usize> word(const Var<usize>& number, u32 extra_words = 0) const {
    return values_ + number * step_ + extra_words * step_;
  }

 private:
  u32 step_;
  Var<usize> scales_, values_;
};

/// `word & mask | ones` in one instruction. Left to itself, ptxas takes one for each constant.
inline Var<u32> mask_and_set(const Var<u32>& word, u32 mask, u32 ones) {
  Var<u32> result;
  InlineAsm("lop3.b32 %0, %1, %2, %3, 0xea;")
      .output(result)
      .input(word)
      .input(mask)
      .input(ones)
      .pure()
      .nomem()
      .fallback([&] { result = (word & mask) | ones; })
      .emit();
  return result;
}

/// A quantized weight is `(integer - offset) * factor`, where its block has the offset and the factor.
///
/// Both are stored as one 16-bit *code*, which is the factor as a bf16. In `q4`, the lowest two bits are the offset
/// instead, so that the 16 integers can cover an asymmetric block. Fractional offsets would fit closer still, but then
/// zero is not among the values. That hurts a model more, since its smallest weights are often multiplied by its
/// largest inputs.
struct BlockScale {
  static constexpr u32 offset_codes = 4;

  /// From the low 16 bits of `code`.
  BlockScale(const Packing& packing, const Var<u32>& code) : factor(bit_cast<f32>(code << 16)) {
    if (!packing.has_offsets()) return;
    // In the float 128, these two bits have the values 1 and 2.
    constexpr u32 mask = (offset_codes - 1) << 16;
    factor = bit_cast<f32>(code << 16 & ~mask);
    offset = bit_cast<f32>(mask_and_set(code << 16, mask, std::bit_cast<u32>(128.0F))) - 128;
  }
  /// From the word that holds the codes of two blocks.
  BlockScale(const Packing& packing, const Var<u32>& word, const Var<usize>& block)
      : BlockScale(packing, word >> (block % 2 * 16)) {}

  Var<f32> factor, offset;
};

/// A word's `k`th column. If it is quantized, that is the signed integer, still without its scale.
inline Var<f32> unpack(const Packing& packing, const Var<u32>& word, u32 k) {
  const u32 shift = packing.shift_of(k);
  if (packing.format == WeightFormat::f32) return bit_cast<f32>(word);
  if (packing.format == WeightFormat::f16) return cast<f32>(bit_cast<f16>(cast<u16>(word >> shift)));
  if (packing.format == WeightFormat::bf16) return bit_cast<f32>(k == 0 ? Var(word << 16) : Var(word & 0xffff0000));
  // A GPU converts integers to floats slowly. So the bits stay where they are, and get the exponent at which the lowest
  // of them has the value 1.
  const u32 bit = shift % 16, exponent = 23 - bit;
  const Var<u32> bits =
      mask_and_set(word >> (shift - bit), ((1U << packing.bits()) - 1) << bit, (127 + exponent) << 23);
  return bit_cast<f32>(bits) - static_cast<f32>((1U << exponent) + packing.zero_point());
}

/// The bits of a magnitude. They order as the numbers do, with NaN above all, so a maximum of them never loses one.
inline Var<u32> magnitude_bits(const Var<f32>& x) { return bit_cast<u32>(x) & 0x7fffffff; }

/// Adding this to a small number rounds it, and leaves the integer in the low bits of the sum.
inline constexpr f32 rounding_bias = 0x1.8p23F;

}  // namespace detail
}  // namespace cube::ops
