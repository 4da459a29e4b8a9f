// The matmul for sm_90a: one unit loads tiles, and two groups of four planes do nothing but multiply them.
//
// A cube stays on its multiprocessor and takes one tile of the output after another. The two sides meet only at a ring
// of stages, so the loads for the next tile go on while the last one is written.
#pragma once

#include <cube/ops/matmul/long_sum.hpp>

namespace cube::ops::detail::gemm {

inline constexpr u32 group_units = 128, multiplying_planes = 8;

/// Each stage has a barrier that says that it is full, and one that says that it is free. Step `n` of the whole run
/// uses stage `n % stages`, in phase `n / stages` of both.
template <class T>
struct Ring {
  u32 stages;
  SharedTile<T> a, b;
  Barriers full{stages, 1}, free{stages, multiplying_planes};
};

template <class T>
void produce(const Product<T, T>& product, const Ring<T>& ring) {
  Var<u32> step;
  for (auto item : range(cube_pos(), product.items(), cube_count())) {
    const Work work = product.work_of(item);
    for (auto k : range(work.begin, work.end, product.tiling.depth).unroll(1)) {
      const auto stage = step % ring.stages;
      const Coordinate a = product.left.stored(work.corner, k), b = product.right.stored(work.corner, k);
      ring.free[stage].wait(step / ring.stages - 1);  // The first round does not wait.
      const Barrier full = ring.full[stage];
      load_tile_async(ring.a.stage(stage), product.left.tensor, {a.outer, a.inner, a.row, a.column}, full);
      load_tile_async(ring.b.stage(stage), product.right.tensor, {b.outer, b.inner, b.row, b.column}, full);
      full.arrive();
      ++step;
    }
  }
}

/// A plane sends its 16 rows through shared memory, 128 bytes of each at a time. It has two stages of `outbox` for
/// that, and fills one while the other is being stored.
template <class Out>
void send(const Output<Out>& output, const SharedTile<Out>& outbox, const Var<u32>& plane, const Coordinate& corner,
          const Fragment<Role::sum, f32>& sums) {
  Fragment<Role::sum, Out> piece(outbox.rows(), outbox.columns());
  const u32 pieces = sums.columns() / piece.columns();
  for (u32 n = 0; n < pieces; ++n) {
    const Coordinate at = corner.moved(0, n * piece.columns());
    for (u32 k = 0; k < piece.size(); ++k)
      piece[k] = output.finish(at.moved(piece.row(k), piece.column(k)), sums[n * piece.size() + k]);
    const SharedTile<Out> stage = outbox.stage(2 * plane + n % 2);
    // After an odd number of pieces, the latest store is from this very stage.
    wait_for_stores(n == 0 && pieces % 2 == 1 ? 0 : 1);
    sync_plane();
    piece.store(stage);
    fence_for_async();
    sync_plane();
    if_(unit_pos_plane() == 0, [&] {
      store_tile_async(stage, output.tensor, {at.outer, at.inner, at.row, at.column});
    });
  }
}

/// `plane` counts the multiplying planes. Each four of them have 64 rows of the tile.
template <class T, class Out>
void consume(const Product<T, T>& product, const Output<Out>& output, const Ring<T>& ring, const Var<u32>& plane) {
  const Tiling& tiling = product.tiling;
  const SharedTile<Out> outbox(16, 128 / sizeof(Out), 2 * multiplying_planes);
  Var<u32> step;
  const auto release_last_stage = [&] {
    if_(unit_pos_plane() == 0, [&] { ring.free[(step - 1) % ring.stages].arrive(); });
  };
  for (auto item : range(cube_pos(), product.items(), cube_count())) {
    const Work work = product.work_of(item);
    Fragment<Role::sum, f32> sums(16, tiling.columns);
    accumulate(product, work, sums, [&](const Var<usize>& begin, const Var<usize>& end) {
      for (auto k : range(begin, end, tiling.depth).unroll(1)) {
        const auto stage = step % ring.stages;
        ring.full[stage].wait(step / ring.stages);
        multiply_add_async(product.left.upright(ring.a.stage(stage)).part({64, tiling.depth}, plane / 4, 0),
                           product.right.upright(ring.b.stage(stage)), sums);
        // One multiply always stays in flight, so the tensor cores never wait for this loop.
        wait_for_multiplies(1);
        if_(k != begin, release_last_stage);
        ++step;
      }
      wait_for_multiplies();
      release_last_stage();
    });
    const Coordinate corner = work.corner.moved(16 * plane, 0);
    product.write(work, [&](const Destination& to) {
      to.is_output&& output.has_tensor_map ? send(output, outbox, plane, corner, sums)
                                           : store_fragment(to, corner, sums);
    });
  }
  wait_for_stores();
}

template <class T, class Out>
void multiply_wgmma(const Product<T, T>& product, const Output<Out>& output) {
  const Tiling& tiling = product.tiling;
  const Ring<T> ring{tiling.stages, product.left.stages(tiling), product.right.stages(tiling)};
  // A cube of 384 units has 168 registers for each, and 128 of the consumers' are accumulators.
  if_(plane_pos() < group_units / plane_units, [&] {
    shrink_registers(40);
    if_(unit_pos() == 0, [&] { produce(product, ring); });
  }).else_([&] {
    grow_registers(232);
    // The broadcast shows the compiler that a plane's units agree, so that it keeps the tiles' addresses once for all.
    consume(product, output, ring, plane_broadcast(plane_pos() - group_units / plane_units, 0));
  });
}

}  // namespace cube::ops::detail::gemm
