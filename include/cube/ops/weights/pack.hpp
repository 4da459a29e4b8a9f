// The kernel that packs a matrix of floats, and chooses the scales of quantized blocks.
#pragma once

#include <cube/ops/weights/packing.hpp>
#include <limits>

namespace cube::ops::detail {

/// One block of a row, in a local array.
class Block {
 public:
  /// Columns past the end of the row are zeros.
  template <class In>
  Block(const Packing& packing, const Tensor<const In>& in, const Var<usize>& row, const Var<usize>& number)
      : packing_(packing) {
    for (auto k : range(block_columns)) {
      const auto column = number * block_columns + k;
      values_[k] = select(column < in.shape(1), cast<f32>(in[row * in.stride(0) + column * in.stride(1)]), 0);
    }
  }

  /// Replaces the values by integers, and gives their scale as the bits of a bf16.
  ///
  /// The integers reach one further below zero than above, so the largest magnitude is made negative, whatever its
  /// sign. Where exactly it lands decides how all the others round, so several scales are tried for the least error.
  Var<u32> quantize() const {
    constexpr u32 candidates = 16;
    constexpr f32 tiny = 0x1p-100F;  // A scale's reciprocal must not overflow.
    Var<f32> extreme = tiny;
    for (auto k : range(block_columns))
      extreme = select(magnitude_bits(values_[k]) > magnitude_bits(extreme), values_[k], extreme);

    // Sixths of a step around the lowest integer; for 8 bits, as few as a bf16 can tell apart.
    const f32 spacing = packing_.format == WeightFormat::q4 ? 1.0F / 6 : 0.5F;
    const f32 first = static_cast<f32>(packing_.zero_point()) - (packing_.format == WeightFormat::q4 ? 1.0F : 7.0F);
    Var<f32> best = extreme * 0, least_error = std::numeric_limits<f32>::infinity();  // NaN unless all are finite
    for (auto candidate : range(candidates)) {
      const Var<f32> scale = cast<f32>(cast<bf16>(extreme / -(first + cast<f32>(candidate) * spacing)));
      const Var<f32> inverse = 1 / scale, ratio = scale / extreme;
      Var<f32> error;
      for (auto k : range(block_columns)) {
        const auto miss = values_[k] * inverse - nearest(values_[k] * inverse);
        error = fma(miss, miss, error);
      }
      error *= ratio * ratio;
      best = select(error < least_error, scale, best);
      least_error = select(error < least_error, error, least_error);
    }
    const Var<f32> inverse = 1 / best;
    for (auto k : range(block_columns)) values_[k] = nearest(values_[k] * inverse);
    return bit_cast<u32>(cast<f32>(cast<bf16>(best))) >> 16;
  }

  Var<u32> word(const Var<u32>& number) const {
    Var<u32> all;
    for (u32 k = 0; k < packing_.columns_in_word(); ++k)
      all |= field(values_[number * packing_.columns_in_word() + k]) << packing_.shift_of(k);
    return all;
  }

 private:
  Var<f32> nearest(const Var<f32>& x) const {
    const auto lowest = -static_cast<f32>(packing_.zero_point()), highest = -lowest - 1;
    return rint(select(x > lowest, select(x < highest, x, highest), lowest));
  }

  Var<u32> field(const Var<f32>& x) const {
    if (packing_.format == WeightFormat::f32) return bit_cast<u32>(x);
    if (packing_.format == WeightFormat::f16) return bit_cast<u16>(cast<f16>(x));
    if (packing_.format == WeightFormat::bf16) return bit_cast<u16>(cast<bf16>(x));
    return bit_cast<u32>(x + (rounding_bias + static_cast<f32>(packing_.zero_point()))) & 0xff;
  }

  const Packing& packing_;
  LocalArray<f32> values_{block_columns};
};

/// A cube packs one panel. The units along x have a row each, and those along y take turns at its pairs of blocks,
/// since a pair shares a word of scales. It does not fuse, so that every device chooses the same scales.
template <class In>
const auto& pack_kernel() {
  const auto body = [](Comptime<Packing> packing, Var<usize> first_row, Tensor<const In> in, Array<u32> words) {
    const Var<usize> blocks = (in.shape(1) + (block_columns - 1)) / block_columns;
    const Var<usize> panel = first_row / packing->panel_rows + cube_pos();
    const Var<usize> row = panel * packing->panel_rows + unit_pos_x();
    exit_if(row < first_row || row - first_row >= in.shape(0));
    const PackedRow packed(*packing, blocks, panel, unit_pos_x());
    for (auto pair : range<usize>(2 * unit_pos_y(), blocks, 2 * cube_dim_y())) {
      Var<u32> scales;
      for (auto number : range(pair, min(pair + 2, blocks))) {
        const Block block(*packing, in, row - first_row, number);
        if (packing->is_quantized()) scales |= block.quantize() << (number % 2 * 16);
        for (auto k : range(packing->words_in_block()))
          words[packed.word(number * packing->words_in_block() + k)] = block.word(k);
      }
      if (packing->is_quantized()) words[packed.scale_word(pair)] = scales;
    }
  };
  static const Kernel kernel{"ops_quantize", body, {.bounds = Bounds::unchecked, .fuse = false}};
  return kernel;
}

}  // namespace cube::ops::detail
