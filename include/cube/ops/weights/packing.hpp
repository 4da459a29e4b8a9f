// How packed weights lie in memory, and how a kernel turns their words back into numbers.
//
// The rows are cut into panels, each as tall as a vector is wide. A panel is a list of 32-bit words for each of its
// rows, and the rows' words are interleaved. So one vector load gives every lane the next word of a row of its own, and
// a product needs no sums across lanes.
#pragma once

#include <bit>
#include <cube/ops/lanes.hpp>

namespace cube::ops {

/// How `Weights` keep their elements. `q8` and `q4` are integers of so many bits, with a scale for each 32 of a row.
enum class WeightFormat : u8 { f32, f16, bf16, q8, q4 };

namespace detail {

/// Rows are padded with zeros to whole blocks. In a quantized format, the columns of a block share a scale.
inline constexpr u32 block_columns = 32;
/// The matrix is padded with zeros to a multiple of so many panels, which a processor reads side by side.
inline constexpr u32 panels_together = 4;

/// A quantized row is first its scales, two to a word, and then its integers, with `zero_point` added to
/// make them unsigned. A word of `q4` has four columns in the low halves of its bytes, and the next four in the high.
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

/// Where the words of a row lie. With vectors of `width` words as the elements, it stands for so many neighbouring
/// rows.
class PackedRow {
 public:
  PackedRow(const Packing& packing, const Var<usize>& blocks, const Var<usize>& panel, const Var<u32>& place,
            u32 width = 1)
      : step_(packing.panel_rows / width),
        scales_(panel * packing.row_words(blocks) * step_ + place),
        values_(scales_ + packing.scale_words(blocks) * step_) {}

  Var<usize> scale_word(const Var<usize>& block) const { return scales_ + block / 2 * step_; }
  Var<usize> word(const Var<usize>& number, u32 further = 0) const {
    return values_ + number * step_ + further * step_;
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

/// A quantized weight is `(integer - offset) * factor`, with the two of its block.
///
/// Their code is a bf16 for the factor. In `q4`, its lowest two bits are the offset instead, so that the 16 integers
/// can follow a lopsided block. Fractional offsets would fit closer still, but then zero is not among the values, and
/// that hurts a model more: its tiniest weights often meet its largest inputs.
struct BlockScale {
  static constexpr u32 offset_codes = 4;

  /// From the low 16 bits of `code`.
  BlockScale(const Packing& packing, const Var<u32>& code) : factor(bit_cast<f32>(code << 16)) {
    if (!packing.has_offsets()) return;
    // The bits land where they count ones in the float 128.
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
  // A GPU converts integers slowly. So the bits stay where they are, in a float whose exponent makes them count ones.
  const u32 place = shift % 16, exponent = 23 - place;
  const Var<u32> bits =
      mask_and_set(word >> (shift - place), ((1U << packing.bits()) - 1) << place, (127 + exponent) << 23);
  return bit_cast<f32>(bits) - static_cast<f32>((1U << exponent) + packing.zero_point());
}

/// The bits of a magnitude. They order as the numbers do, with NaN above all, so a maximum of them never loses one.
inline Var<u32> magnitude_bits(const Var<f32>& x) { return bit_cast<u32>(x) & 0x7fffffff; }

/// Adding this to a small number rounds it, and leaves the integer in the low bits of the sum.
inline constexpr f32 rounding_bias = 0x1.8p23F;

}  // namespace detail
}  // namespace cube::ops
