// The kernel that packs a matrix of floats, and chooses the scales of quantized blocks.
#pragma once

#include <cube/ops/weights/packing.hpp>
#include <limits>

namespace cube::ops::detail {

/// One block of a row, in a local array.
class WeightBlock {
 public:
  /// Columns past the end of the row are zeros.
  template <class In>
  WeightBlock(const Packing& packing, const Tensor<const In>& in, const Var<usize>& row, const Var<usize>& number)
      : packing_(packing) {
    for (auto k : range(block_columns)) {
      const auto column = number * block_columns + k;
      values_[k] = select(column < in.shape(1), cast<f32>(in[row * in.stride(0) + column * in.stride(1)]), 0);
    }
  }

  /// Replaces the values by integers, and gives the code of their BlockScale.
  ///
  /// The integers reach further below zero than above, so the factor gets the sign that makes the value of the largest
  /// magnitude, the *extreme*, negative. The integer that it maps to decides how all the others round, so several codes
  /// are tried, and the one with the least squared error wins.
  Var<u32> quantize() const {
    constexpr u32 candidates = 15;
    constexpr f32 tiny = 0x1p-100F;  // A factor's reciprocal must not overflow.
    Var<f32> extreme = tiny, opposite;
    for (auto k : range(block_columns))
      extreme = select(magnitude_bits(values_[k]) > magnitude_bits(extreme), values_[k], extreme);
    for (auto k : range(block_columns)) opposite = max(opposite, values_[k] / -extreme);

    Var<u32> best = std::numeric_limits<u16>::max();  // a NaN, which stays unless all values are finite
    Var<f32> best_error = std::numeric_limits<f32>::infinity();
    for (auto number : range(candidates + 1)) {
      const Var<u32> code = select(number == 0, plain_code(extreme), candidate(number - 1, extreme, opposite)) & 0xffff;
      const BlockScale scale(packing_, code);
      const Var<f32> inverse = 1 / scale.factor, ratio = scale.factor / extreme;
      Var<f32> error;
      for (auto k : range(block_columns)) {
        const Var<f32> exact = values_[k] * inverse + scale.offset, residual = exact - nearest(exact);
        error = fma(residual, residual, error);
      }
      error *= ratio * ratio;
      best = select(error < best_error, code, best);
      best_error = select(error < best_error, error, best_error);
    }
    const BlockScale scale(packing_, best);
    const Var<f32> inverse = 1 / scale.factor;
    for (auto k : range(block_columns)) values_[k] = nearest(values_[k] * inverse + scale.offset);
    return best;
  }

  /// One word of the packed block.
  Var<u32> word(const Var<u32>& number) const {
    Var<u32> bits;
    for (u32 k = 0; k < packing_.columns_in_word(); ++k)
      bits |= field(values_[number * packing_.columns_in_word() + k]) << packing_.shift_of(k);
    return bits;
  }

 private:
  /// The code of the nearest factor, with no offset.
  Var<u32> code_of(const Var<f32>& factor) const {
    const u32 step = packing_.has_offsets() ? BlockScale::offset_codes : 1;
    return ((bit_cast<u32>(factor) + (step << 15)) >> 16) / step * step;
  }

  /// The extreme becomes the lowest integer, so a block of small integers is kept exactly.
  Var<u32> plain_code(const Var<f32>& extreme) const {
    return code_of(extreme / -static_cast<f32>(packing_.zero_point()));
  }

  /// The candidates go from a factor that leaves some integers unused to one that clips. `opposite` is the value at the
  /// block's other end, as a fraction of the extreme.
  Var<u32> candidate(const Var<u32>& number, const Var<f32>& extreme, const Var<f32>& opposite) const {
    if (!packing_.has_offsets()) return code_of(extreme / -122) - number;
    // The first candidate spreads the block over 14.3 of the 15 steps, of which at most 10.3 lie below zero.
    const Var<u32> code =
        code_of(-extreme * max((1 + opposite) / 14.3, 1 / 10.3)) - number / 2 * BlockScale::offset_codes;
    // Each factor is tried with the two offsets that best bring the block's middle to that of the integers, -0.5.
    const Var<f32> middle = extreme / BlockScale(packing_, code).factor * (1 - opposite) / 2;
    return code + min(cast<u32>(-0.5 - middle) + number % 2, BlockScale::offset_codes - 1);
  }

  Var<f32> nearest(const Var<f32>& x) const {
    const auto lowest = -static_cast<f32>(packing_.zero_point()), highest = -lowest - 1;
    return rint(select(x > lowest, select(x < highest, x, highest), lowest));
  }

  /// The bits that stand for one value.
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
/// since a pair shares a word of scales. The kernel does not fuse multiplies and adds, so that every device chooses the
/// same scales.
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
        const WeightBlock block(*packing, in, row - first_row, number);
        if (packing->is_quantized()) scales |= block.quantize() << (number % 2 * 16);
        for (auto k : range(packing->words_in_block()))
          words[packed.word(number * packing->words_in_block() + k)] = block.word(k);
      }
      if (packing->is_quantized()) words[packed.scale_word(pair)] = scales;
    }
  };
  return cached_kernel("ops_quantize", body, {.bounds = Bounds::unchecked, .fuse = false});
}

/// `in` is not empty, and fits in the matrix from `first_row` on.
template <class In>
void pack_rows(const DeviceOrStream& on, const TensorView<In>& in, const PackedMatrix& matrix, u64 first_row) {
  const u32 panel_rows = matrix.packing.panel_rows;
  const Launch launch{.cubes = divide_up(first_row % panel_rows + in.shape(0), panel_rows),
                      .units = {panel_rows, is_cpu(on.target()) ? 1 : 16}};
  on.launch(pack_kernel<In>(), launch, matrix.packing, first_row, in, matrix.words);
}

}  // namespace cube::ops::detail
