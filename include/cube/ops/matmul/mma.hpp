// The matmul for sm_80 and later: each plane multiplies fragments, from tiles that were asked for some steps ago.
//
// The tensor cores finish a tile long before memory can deliver the next. So shared memory holds a ring of stages, and
// the copies into all but one of them are in flight.
#pragma once

#include <cube/ops/matmul/long_sum.hpp>

namespace cube::ops::detail::gemm {

template <class T>
void multiply_mma(const Product<T, T>& product) {
  const Tiling& tiling = product.tiling;
  const Work work = product.work_of(cube_pos());
  const SharedTile<T> a = product.left.stages(tiling), b = product.right.stages(tiling);

  // Past the end of k it fetches zeros, which costs no traffic and saves a branch. So a part of k skips to there.
  const auto past_end = (product.left.depth() / tiling.depth + 1) * tiling.depth;
  const auto fetch = [&](const Var<u32>& stage, const Var<usize>& wanted) {
    const Var<usize> k = product.is_split ? Var<usize>(select(wanted < work.end, wanted, past_end)) : wanted;
    const Coordinate left = product.left.stored(work.corner, k), right = product.right.stored(work.corner, k);
    copy_async(a.stage(stage), product.left.tensor, {left.outer, left.inner, left.row, left.column});
    copy_async(b.stage(stage), product.right.tensor, {right.outer, right.inner, right.row, right.column});
    commit_copies();
  };
  const u32 ahead = tiling.stages - 1;
  for (u32 stage = 0; stage < ahead; ++stage) fetch(stage, work.begin + stage * tiling.depth);

  // The planes stand in two rows, or in one for a thin tile.
  const u32 plane_rows = tiling.rows > thin_rows ? 2 : 1, step = 16;
  const u32 height = tiling.rows / plane_rows, width = tiling.columns * plane_rows * plane_units / tiling.units;
  const auto down = plane_pos() % plane_rows;
  const auto across = plane_pos() / plane_rows;
  Fragment<Role::sum, f32> sums(height, width);
  Fragment<Role::a, T> left(height, step);
  Fragment<Role::b, T> right(step, width);

  Var<u32> stage, spent = ahead;
  accumulate(product, work, sums, [&](const Var<usize>& begin, const Var<usize>& end) {
    for (auto start : range(begin, end, tiling.depth)) {
      // After the barrier, all units' copies to this stage have landed, and none still reads the one before.
      wait_for_copies(ahead - 1);
      sync_cube();
      for (u32 k = 0; k < tiling.depth / step; ++k) {
        left.load(product.left.upright(a.stage(stage)).part({height, step}, down, k));
        right.load(product.right.upright(b.stage(stage)).part({step, width}, k, across));
        // The first fragments are on their way while the addresses of the copies are worked out.
        if (k == 0) fetch(spent, start + ahead * tiling.depth);
        multiply_add(left, right, sums);
      }
      spent = stage;
      stage = select(stage == ahead, 0, stage + 1);
    }
  });
  product.write(
      work, [&](const Destination& to) { store_fragment(to, work.corner.moved(down * height, across * width), sums); });
}

}  // namespace cube::ops::detail::gemm
