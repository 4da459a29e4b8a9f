// The general matmul for `cpu`, after Goto and van de Geijn: both operands are packed, in blocks that suit the caches.
//
// For one step along k, a block of rows of `a` stays in L2. Each strip of `b`, which is a column for each unit, comes
// from L3 once for that block, and is multiplied with a few of its rows at a time. With AVX2, 2 vector loads and 6
// broadcasts so feed 12 multiply-adds.
#pragma once

#include <cube/ops/matmul/cpu_packing.hpp>
#include <cube/ops/matmul/cpu_tile.hpp>

namespace cube::ops::detail::gemm {

template <class A, class B>
void multiply_cpu(const Product<A, B>& product) {
  constexpr u32 block_rows = 96, group_columns = 256;
  const Tiling& tiling = product.tiling;
  const u32 units = cube_dim(), max_strips = tiling.columns / units, pitch = tiling.depth + 1;
  const CpuTile tile(product, tiling.rows * max_strips);
  const Work& work = tile.work;
  const u32 height = tile.registers.rows;
  const PackedRows left(product.left, block_rows, tiling.depth);
  const LocalArray<f32> right(max_strips * pitch);
  // Strips are packed just before their first use, as many together as make long runs of `b`.
  const u32 group = product.b.has_depth_last ? 1 : group_columns / units;
  const auto strips = (tile.columns + (units - 1)) / units;
  const auto rows = (tile.rows + (height - 1)) / height * height;
  // What is needed only once takes the place of what came before it, which is still in the cache.
  const auto has_one_step = work.end - work.begin <= tiling.depth;
  const auto has_one_block = rows <= block_rows;

  tile.for_each_step(rows * strips, [&](const Var<usize>& k, const Var<u32>& depth) {
    for (auto top : range(0, rows, block_rows)) {
      const auto own_rows = min(rows - top, block_rows);
      left.pack(work.corner.moved(top, 0), own_rows, k, depth);
      for (auto strip : range(strips)) {
        const Slice<f32> packed = right.slice(select(has_one_block, strip % group, strip) * pitch, right.size());
        if_(top == 0 && strip % group == 0, [&] {
          const Coordinate corner = work.corner.moved(0, strip * units);
          if (product.b.has_depth_last) return pack_transposed_strip(product.right, packed, corner, k, depth);
          pack_strips(product.right, packed, pitch, corner, min(strips - strip, group), k, depth);
        });
        for (auto row : range(0, own_rows, height)) {
          // The loop is not unrolled, since g++ would then keep some accumulators on the stack.
          Lanes<f32> sums(height);
          for (auto n : range(depth)) {
            const auto column = packed[n];
            for (u32 i = 0; i < height; ++i) sums[i] += left(row + i, n) * column;
          }
          const auto first = select(has_one_step, 0, top * strips + strip * own_rows + row);
          tile.add(k, first, sums);
          // Results are written as they are finished, so that the stores go on behind the next multiply-adds.
          continue_if(k + depth != work.end);
          product.write(work, [&](const Destination& to) {
            for (auto i : range(height))
              to.store(work.corner.moved(top + row + i, strip * units + unit_pos()), {tile.result(first + i)});
          });
        }
      }
    }
  });
}

}  // namespace cube::ops::detail::gemm
