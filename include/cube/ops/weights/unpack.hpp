// The kernel that turns rows of packed weights back into a matrix: consecutive rows, or those that indices select.
#pragma once

#include <algorithm>
#include <cube/ops/gather/kernels.hpp>
#include <cube/ops/weights/packing.hpp>

namespace cube::ops::detail {

struct UnpackConfig {
  Packing packing;
  bool has_indices;

  bool operator==(const UnpackConfig&) const = default;
};

/// The units along x have a row of the output each, and those along y take turns at its words. Without indices, the
/// rows are those from `first_row` on.
template <class Index, class Out>
const auto& unpack_kernel(bool has_indices) {
  const auto body = [](Comptime<UnpackConfig> config, Var<usize> rows, Var<usize> first_row, Var<usize> count,
                       Array<const u32> words, Tensor<const Index> indices, Tensor<Out> out) {
    const Packing& packing = config->packing;
    const Var<usize> position = absolute_pos_x(), columns = out.shape(out.rank() - 1);
    exit_if(position >= count);
    const Var<usize> row = config->has_indices ? checked_row(Var<Index>(indices[offset_of(indices, position)]), rows)
                                               : Var<usize>(first_row + position);
    const PackedRow packed(packing, (columns + (block_columns - 1)) / block_columns, row / packing.panel_rows,
                           cast<u32>(row % packing.panel_rows));
    const Var<usize> start = row_offset(out, position), step = out.stride(out.rank() - 1);
    const u32 columns_in_word = packing.columns_in_word(), width = vector_width();
    for (auto number :
         range(absolute_pos_y(), (columns + (columns_in_word - 1)) / columns_in_word, cube_count_y() * cube_dim_y())) {
      const Var<usize> block = number / packing.words_in_block();
      const Var<u32> word = words[packed.word(number)];
      const auto weight = [&](u32 k) -> Var<f32> {
        if (!packing.is_quantized()) return unpack(packing, word, k);
        const BlockScale scale(packing, words[packed.scale_word(block)], block);
        return (unpack(packing, word, k) - scale.offset) * scale.factor;
      };
      for (u32 first = 0; first < columns_in_word; first += width) {
        Vars<Out> values;
        for (u32 k = first; k < first + width; ++k) values.emplace_back(cast<Out>(weight(k)));
        const auto column = number * columns_in_word + first;
        if_(column < columns, [&] { store(out, start + column * step, values); });
      }
    }
  };
  return cached_kernel(has_indices ? "ops_gather" : "ops_dequantize", body,
                       {.bounds = Bounds::unchecked, .fills_outputs = true}, has_indices);
}

/// Fills the rows of `out` from those that the indices select, or if they are null, from `first_row` on.
template <class Index, class Out>
void unpack_rows(const DeviceOrStream& on, const PackedMatrix& matrix, const TensorView<Index>* indices, u64 first_row,
                 const TensorView<Out>& out) {
  if (out.size() == 0) return;
  const TensorView<Out> to = as_rows(out);
  const u64 count = out.size() / matrix.columns;
  Launch launch{.cubes = count, .units = 1, .vector_width = 1};
  if (!is_cpu(on.target())) {
    const u32 panel_rows = matrix.packing.panel_rows, columns_in_word = matrix.packing.columns_in_word();
    const u32 width = std::min(columns_in_word, full_width<Out>), units_in_row = default_cube_dim / panel_rows;
    const u64 parts = std::min<u64>(divide_up(matrix.columns, 4 * units_in_row * columns_in_word), 1024);
    launch = {
        {divide_up(count, panel_rows), parts}, {panel_rows, units_in_row}, Layout(to).has_vectors(width) ? width : 1};
  }
  const bool has_indices = indices != nullptr;
  on.launch(unpack_kernel<Index, Out>(has_indices), launch, UnpackConfig{matrix.packing, has_indices}, matrix.rows,
            first_row, count, matrix.words,
            has_indices ? Layout(*indices).coalesced().applied_to(*indices) : as_view(Buffer<Index>()), to);
}

}  // namespace cube::ops::detail
