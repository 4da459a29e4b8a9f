// The matmul for sm_90a: one unit loads tiles, and two groups of four planes do nothing but multiply them.
//
// A cube stays on its multiprocessor and takes one tile of the output after another. The two sides meet only at a ring
// of stages, so the loads for the next tile go on while the last one is written.
#pragma once

#include <cube/ops/matmul/product.hpp>

namespace cube::ops::detail {

inline constexpr u32 group_units = 128, multiplying_planes = 8;

/// Each stage has a barrier that says that it is full, and one that says that it is free. Step `n` of the whole run
/// uses stage `n % stages`, in phase `n / stages` of both.
template <class T>
struct Ring {
  u32 stages;
  SharedTile<T> a, b;
  Barriers full{stages, 1}, free{stages, multiplying_planes};
};

template <class T, class Out>
void produce(const Product<T, Out>& product, const Ring<T>& ring) {
  Var<u32> step;
  for (auto number : range(cube_pos(), product.tiles(), cube_count())) {
    const Spot tile = product.spot_of(number);
    for (auto k : range(0, product.depth(), product.tiling.depth).unroll(1)) {
      const auto stage = step % ring.stages;
      const Spot left = product.corner_of(Role::a, tile, k), right = product.corner_of(Role::b, tile, k);
      ring.free[stage].wait(step / ring.stages - 1);  // The first round does not wait.
      const Barrier full = ring.full[stage];
      load_tile_async(ring.a.stage(stage), product.a, {left.outer, left.inner, left.row, left.column}, full);
      load_tile_async(ring.b.stage(stage), product.b, {right.outer, right.inner, right.row, right.column}, full);
      full.arrive();
      ++step;
    }
  }
}

/// A plane sends its 16 rows through shared memory, 128 bytes of each at a time. It has two stages of `outbox` for
/// that, and fills one while the other is being stored.
template <class T, class Out>
void send(const Product<T, Out>& product, const SharedTile<Out>& outbox, const Var<u32>& plane, const Spot& corner,
          const Fragment<Role::sum, f32>& sums) {
  Fragment<Role::sum, Out> piece(outbox.rows(), outbox.columns());
  for (u32 n = 0; n < sums.columns() / piece.columns(); ++n) {
    const Spot at = product.moved(corner, 0, n * piece.columns());
    for (u32 k = 0; k < piece.size(); ++k)
      piece[k] = product.finish(product.moved(at, piece.row(k), piece.column(k)), sums[n * piece.size() + k]);
    const SharedTile<Out> stage = outbox.stage(2 * plane + n % 2);
    wait_for_stores(1);
    sync_plane();
    piece.store(stage);
    fence_for_async();
    sync_plane();
    if_(unit_pos_plane() == 0, [&] { store_tile_async(stage, product.out, {at.outer, at.inner, at.row, at.column}); });
  }
}

/// `plane` counts the multiplying planes. Each four of them have 64 rows of the tile.
template <class T, class Out>
void consume(const Product<T, Out>& product, const Ring<T>& ring, const Var<u32>& plane) {
  const Tiling& tiling = product.tiling;
  const SharedTile<Out> outbox(16, 128 / sizeof(Out), 2 * multiplying_planes);
  Var<u32> step;
  const auto release_last_stage = [&] {
    if_(unit_pos_plane() == 0, [&] { ring.free[(step - 1) % ring.stages].arrive(); });
  };
  for (auto number : range(cube_pos(), product.tiles(), cube_count())) {
    Fragment<Role::sum, f32> sums(16, tiling.columns);
    for (auto k : range(0, product.depth(), tiling.depth).unroll(1)) {
      const auto stage = step % ring.stages;
      ring.full[stage].wait(step / ring.stages);
      multiply_add_async(product.upright(Role::a, ring.a.stage(stage)).part({64, tiling.depth}, plane / 4, 0),
                         product.upright(Role::b, ring.b.stage(stage)), sums);
      // One multiply always stays in flight, so the tensor cores never wait for this loop.
      wait_for_multiplies(1);
      if_(k != 0, release_last_stage);
      ++step;
    }
    wait_for_multiplies();
    release_last_stage();
    const Spot corner = product.moved(product.spot_of(number), 16 * plane, 0);
    product.stores_tiles ? send(product, outbox, plane, corner, sums) : product.store(corner, sums);
  }
  wait_for_stores();
}

template <class T, class Out>
void multiply_by_groups(const Product<T, Out>& product) {
  const Ring<T> ring{product.tiling.stages, product.stages_of(Role::a), product.stages_of(Role::b)};
  // The broadcast shows the compiler that a plane's units agree, so that it keeps the tiles' addresses once for all.
  const auto plane = plane_broadcast(plane_pos(), 0);
  // A cube of 384 units has 168 registers for each, and 128 of the consumers' hold sums.
  if_(plane_pos() < group_units / plane_units, [&] {
    shrink_registers(40);
    if_(unit_pos() == 0, [&] { produce(product, ring); });
  }).else_([&] {
    grow_registers(232);
    consume(product, ring, plane - group_units / plane_units);
  });
}

}  // namespace cube::ops::detail
