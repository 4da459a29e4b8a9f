// The matmul for sm_80 and later: each plane multiplies fragments, from tiles that were asked for some steps ago.
//
// The tensor cores finish a tile long before memory can deliver the next. So shared memory holds a ring of stages, and
// the copies into all but one of them are in flight.
#pragma once

#include <cube/ops/matmul/product.hpp>

namespace cube::ops::detail {

template <class T, class Out>
void multiply_by_planes(const Product<T, Out>& product) {
  const Tiling& tiling = product.tiling;
  const Spot tile = product.spot_of(cube_pos());
  const SharedTile<T> a = product.stages_of(Role::a), b = product.stages_of(Role::b);

  // Past the end of k it fetches zeros, which costs no traffic and saves a branch.
  const auto fetch = [&](const Var<u32>& stage, const Var<usize>& k) {
    const Spot left = product.corner_of(Role::a, tile, k), right = product.corner_of(Role::b, tile, k);
    copy_async(a.stage(stage), product.a, {left.outer, left.inner, left.row, left.column});
    copy_async(b.stage(stage), product.b, {right.outer, right.inner, right.row, right.column});
    commit_copies();
  };
  const u32 ahead = tiling.stages - 1;
  for (u32 stage = 0; stage < ahead; ++stage) fetch(stage, stage * tiling.depth);

  // The planes stand in two rows, and each has a square of the sums.
  const u32 size = tiling.rows / 2, step = 16;
  const auto down = plane_pos() % 2;
  const auto across = plane_pos() / 2;
  Fragment<Role::sum, f32> sums(size, size);
  Fragment<Role::a, T> left(size, step);
  Fragment<Role::b, T> right(step, size);

  Var<u32> stage, spent = ahead;
  for (auto start : range(0, product.depth(), tiling.depth)) {
    // After the barrier, all units' copies to this stage have landed, and none still reads the one before.
    wait_for_copies(ahead - 1);
    sync_cube();
    for (u32 k = 0; k < tiling.depth / step; ++k) {
      left.load(product.upright(Role::a, a.stage(stage)).part({size, step}, down, k));
      right.load(product.upright(Role::b, b.stage(stage)).part({step, size}, k, across));
      // The first fragments are on their way while the addresses of the copies are worked out.
      if (k == 0) fetch(spent, start + ahead * tiling.depth);
      multiply_add(left, right, sums);
    }
    spent = stage;
    stage = select(stage == ahead, 0, stage + 1);
  }
  product.store(product.moved(tile, down * size, across * size), sums);
}

}  // namespace cube::ops::detail
