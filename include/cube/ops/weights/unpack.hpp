// The kernel that turns rows of packed weights back into a matrix: consecutive ones, or those that indices name.
#pragma once

#include <cube/ops/indexed_rows.hpp>
#include <cube/ops/weights/packing.hpp>

namespace cube::ops::detail {

struct UnpackPlan {
  Packing packing;
  bool has_indices;

  bool operator==(const UnpackPlan&) const = default;
};

/// The units along x have a row of the output each, and those along y take turns at its words. Without indices, the
/// rows are those from `first_row` on.
template <class Index, class Out>
const auto& unpack_kernel(bool has_indices) {
  const auto body = [](Comptime<UnpackPlan> plan, Var<usize> rows, Var<usize> first_row, Var<usize> count,
                       Array<const u32> words, Tensor<const Index> indices, Tensor<Out> out) {
    const Packing& packing = plan->packing;
    const Var<usize> position = absolute_pos_x(), columns = out.shape(out.rank() - 1);
    exit_if(position >= count);
    const Var<usize> row = plan->has_indices ? checked_row(Var<Index>(indices[offset_of(indices, position)]), rows)
                                             : Var<usize>(first_row + position);
    const PackedRow packed(packing, (columns + (block_columns - 1)) / block_columns, row / packing.panel_rows,
                           cast<u32>(row % packing.panel_rows));
    const Var<usize> start = row_offset(out, position), step = out.stride(out.rank() - 1);
    const u32 each = packing.columns_in_word(), width = vector_width();
    for (auto number : range(absolute_pos_y(), (columns + (each - 1)) / each, cube_count_y() * cube_dim_y())) {
      const Var<usize> block = number / packing.words_in_block();
      const Var<u32> word = words[packed.word(number)];
      const auto weight = [&](u32 k) -> Var<f32> {
        if (!packing.is_quantized()) return unpack(packing, word, k);
        const BlockScale scale(packing, words[packed.scale_word(block)], block);
        return (unpack(packing, word, k) - scale.offset) * scale.factor;
      };
      for (u32 first = 0; first < each; first += width) {
        Lanes<Out> lanes;
        for (u32 k = first; k < first + width; ++k) lanes.emplace_back(cast<Out>(weight(k)));
        const auto column = number * each + first;
        if_(column < columns, [&] { store(out, start + column * step, lanes); });
      }
    }
  };
  const auto& gather = made_once([&] {
    return Kernel{"ops_gather", body, {.bounds = Bounds::unchecked, .trace_once = true, .detail_fills_outputs = true}};
  });
  const auto& dequantize = made_once([&] {
    return Kernel{
        "ops_dequantize", body, {.bounds = Bounds::unchecked, .trace_once = true, .detail_fills_outputs = true}};
  });
  return has_indices ? gather : dequantize;
}

}  // namespace cube::ops::detail
