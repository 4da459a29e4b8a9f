// The path `mma`, for targets with matrix instructions and asynchronous copies: each plane multiplies fragments from
// tiles whose copies were issued some steps earlier.
//
// The tensor cores finish a tile long before memory can deliver the next. So shared memory holds a ring of stages, and
// the copies into all but one of them are in flight.
#pragma once

#include <cube/ops/matmul/common/accumulate.hpp>

namespace cube::ops::detail::gemm {

template <class T>
void multiply_mma(const Product<T, T>& product) {
  const Tiling& tiling = product.tiling;
  const WorkItem work = product.work_of(cube_pos());
  const SharedTile<T> a_tiles = product.a.stages(tiling), b_tiles = product.b.stages(tiling);

  // Past the end of k, a copy gives zeros, which costs no traffic and saves a branch. So an item that has only a part
  // of k jumps there when its part ends.
  const auto past_end = (product.a.depth() / tiling.depth + 1) * tiling.depth;
  const auto fetch = [&](const Var<u32>& stage, const Var<usize>& wanted) {
    const Var<usize> k = product.is_split ? Var<usize>(select(wanted < work.end, wanted, past_end)) : wanted;
    const Coordinate in_a = product.a.stored_at(work.corner, k), in_b = product.b.stored_at(work.corner, k);
    copy_async(a_tiles.stage(stage), product.a.tensor, {in_a.outer, in_a.inner, in_a.row, in_a.column});
    copy_async(b_tiles.stage(stage), product.b.tensor, {in_b.outer, in_b.inner, in_b.row, in_b.column});
    commit_copies();
  };
  const u32 ahead = tiling.stages - 1;
  for (u32 stage = 0; stage < ahead; ++stage) fetch(stage, work.begin + stage * tiling.depth);

  // The planes are arranged in two rows, or in one for a thin tile.
  const u32 plane_rows = tiling.rows > thin_rows ? 2 : 1, step = 16;
  const u32 height = tiling.rows / plane_rows, width = tiling.columns * plane_rows * plane_dim() / tiling.units;
  const auto down = plane_pos() % plane_rows;
  const auto across = plane_pos() / plane_rows;
  Fragment<Role::sum, f32> accumulators(height, width);
  Fragment<Role::a, T> a_fragment(height, step);
  Fragment<Role::b, T> b_fragment(step, width);

  Var<u32> stage, free_stage = ahead;
  accumulate(product, work, accumulators, [&](const Var<usize>& begin, const Var<usize>& end) {
    for (auto start : range(begin, end, tiling.depth)) {
      // After the barrier, all units' copies to this stage have landed, and none still reads the one before.
      wait_for_copies(ahead - 1);
      sync_cube();
      for (u32 k = 0; k < tiling.depth / step; ++k) {
        a_fragment.load(product.a.oriented(a_tiles.stage(stage)).part({height, step}, down, k));
        b_fragment.load(product.b.oriented(b_tiles.stage(stage)).part({step, width}, k, across));
        // The loads of the first fragments are in flight while the addresses of the copies are computed.
        if (k == 0) fetch(free_stage, start + ahead * tiling.depth);
        multiply_add(a_fragment, b_fragment, accumulators);
      }
      free_stage = stage;
      stage = select(stage == ahead, 0, stage + 1);
    }
  });
  product.write(work, [&](const Destination& to) {
    store_fragment(to, work.corner.moved(down * height, across * width), accumulators);
  });
}

}  // namespace cube::ops::detail::gemm
