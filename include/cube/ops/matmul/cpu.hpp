// The path `cpu`, after Goto and van de Geijn: both operands are packed, in blocks that suit the caches.
//
// For one step along k, a block of rows of `a` stays in L2. Each strip of `b`, which has a column for each unit, comes
// from L3 once for that block, and is multiplied by a few of its rows at a time. With AVX2, 2 vector loads and 6
// broadcasts then feed 12 multiply-adds.
#pragma once

#include <cube/ops/matmul/common/cpu_packing.hpp>
#include <cube/ops/matmul/common/cpu_tile.hpp>

namespace cube::ops::detail::gemm {

template <class A, class B>
void multiply_cpu(const Product<A, B>& product) {
  constexpr u32 block_rows = 96, group_columns = 256;
  const Tiling& tiling = product.tiling;
  const u32 units = cube_dim(), max_strips = tiling.columns / units, pitch = tiling.depth + 1;
  const CpuTile tile(product, tiling.rows * max_strips);
  const WorkItem& work = tile.work;
  const u32 height = tile.registers.rows;
  const PackedRows packed_a(product.a, block_rows, tiling.depth);
  const LocalArray<f32> packed_b(max_strips * pitch);
  // Strips are packed just before their first use, as many together as make long runs of `b`.
  const u32 group = product.b_layout.is_k_major ? 1 : group_columns / units;
  const auto strips = (tile.columns + (units - 1)) / units;
  const auto rows = (tile.rows + (height - 1)) / height * height;
  // Memory that is needed only once reuses the place of what came before it, which is still in the cache.
  const auto has_one_step = work.end - work.begin <= tiling.depth;
  const auto has_one_block = rows <= block_rows;

  tile.for_each_step(rows * strips, [&](const Var<usize>& k, const Var<u32>& depth) {
    for (auto top : range(0, rows, block_rows)) {
      const auto own_rows = min(rows - top, block_rows);
      packed_a.pack(work.corner.moved(top, 0), own_rows, k, depth);
      for (auto strip : range(strips)) {
        const Slice<f32> b_strip = packed_b.slice(select(has_one_block, strip % group, strip) * pitch, packed_b.size());
        if_(top == 0 && strip % group == 0, [&] {
          const Coordinate corner = work.corner.moved(0, strip * units);
          if (product.b_layout.is_k_major) return pack_transposed_strip(product.b, b_strip, corner, k, depth);
          pack_strips(product.b, b_strip, pitch, corner, min(strips - strip, group), k, depth);
        });
        for (auto row : range(0, own_rows, height)) {
          // The loop is not unrolled, since g++ would then keep some accumulators on the stack.
          Vars<f32> accumulators(height);
          for (auto n : range(depth)) {
            const auto column = b_strip[n];
            for (u32 i = 0; i < height; ++i) accumulators[i] += packed_a(row + i, n) * column;
          }
          const auto first = select(has_one_step, 0, top * strips + strip * own_rows + row);
          tile.add(k, first, accumulators);
          // Results are written as soon as they are finished, so that the stores overlap with the next multiply-adds.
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
