// The matmul for a processor: each unit has a column of the output, and the units are the lanes of two vectors.
//
// All units want the same element of `a`, so that is one scalar. Their elements of `b` are neighbours, and so are two
// vector loads. With 12 rows at a time, those 14 loads feed 24 multiply-adds, in 24 of the 32 registers.
#pragma once

#include <cube/ops/matmul/product.hpp>

namespace cube::ops::detail {

template <class T, class Out>
void multiply_by_columns(const Product<T, Out>& product) {
  const Tiling& tiling = product.tiling;
  const u32 height = target().simd_bytes() == 64 ? 12 : 6;
  const Spot tile = product.spot_of(cube_pos());
  const Var<usize> rows = min(product.out.shape(row_axis) - tile.row, tiling.rows);
  const Spot own = product.moved(tile, 0, unit_pos());
  // On a processor, the units' elements of a local array lie side by side. So this is a packed strip of `b`.
  const LocalArray<f32> strip(tiling.depth), partial(tiling.rows);
  for (auto i : range(min(rows + height, tiling.rows))) partial[i] = 0;

  for (auto start : range(0, product.depth(), tiling.depth)) {
    const Var<usize> depth = min(product.depth() - start, tiling.depth);
    for (auto k : range(depth)) {
      const Var<usize> offset = product.offset_in(product.b, product.corner_of(Role::b, own, start + k));
      strip[k] = select(own.column < product.out.shape(column_axis), product.b[offset], 0);
    }
    for (auto top : range(0, rows, height)) {
      std::vector<Var<usize>> offsets;
      Lanes<f32> sums;
      for (u32 i = 0; i < height; ++i) {
        // Past the last row, that one is computed again.
        const Spot at{tile.outer, tile.inner, tile.row + min(top + i, rows - 1), tile.column};
        offsets.push_back(product.offset_in(product.a, product.corner_of(Role::a, at, start)));
        sums.emplace_back(partial[top + i]);
      }
      const auto step = product.a.stride(product.a_form.has_depth_last ? column_axis : row_axis);
      for (auto k : range(depth)) {
        const auto right = strip[k];
        for (u32 i = 0; i < height; ++i) sums[i] += product.a[offsets[i] + k * step] * right;
      }
      for (u32 i = 0; i < height; ++i) partial[top + i] = sums[i];
    }
  }
  for (auto i : range(cast<u32>(rows))) product.store(product.moved(own, i, 0), {partial[i]});
}

}  // namespace cube::ops::detail
