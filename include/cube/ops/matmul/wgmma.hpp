// The path `wgmma`, for targets with TMA and warpgroup multiplies. It is warp-specialized: one unit loads tiles, and
// two groups of four planes do nothing but multiply them.
//
// The cubes are persistent: each stays on its multiprocessor and takes one tile of the output after another. The
// producer and the consumers meet only at a ring of stages, so the loads for the next tile go on while the last one is
// written.
#pragma once

#include <cube/ops/matmul/common/accumulate.hpp>

namespace cube::ops::detail::gemm {

inline constexpr u32 planes_in_group = 4, consumer_planes = 2 * planes_in_group;

/// Each stage has a barrier that says that it is full, and one that says that it is free. Step `n` of the whole run
/// uses stage `n % stages`, in phase `n / stages` of both.
template <class T>
struct Ring {
  u32 stages;
  SharedTile<T> a, b;
  Barriers full{stages, 1}, free{stages, consumer_planes};
};

template <class T>
void produce(const Product<T, T>& product, const Ring<T>& ring) {
  Var<u32> step;
  for (auto item : range(cube_pos(), product.items(), cube_count())) {
    const WorkItem work = product.work_of(item);
    for (auto k : range(work.begin, work.end, product.tiling.depth).unroll(1)) {
      const auto stage = step % ring.stages;
      const Coordinate a = product.a.stored_at(work.corner, k), b = product.b.stored_at(work.corner, k);
      ring.free[stage].wait(step / ring.stages - 1);  // The first round does not wait.
      const Barrier full = ring.full[stage];
      load_tile_async(ring.a.stage(stage), product.a.tensor, {a.outer, a.inner, a.row, a.column}, full);
      load_tile_async(ring.b.stage(stage), product.b.tensor, {b.outer, b.inner, b.row, b.column}, full);
      full.arrive();
      ++step;
    }
  }
}

/// A plane stores its 16 rows through shared memory, 128 bytes of each row at a time. It has two stages of `staging`
/// for that, and fills one while the other is being stored.
template <class Out>
void store_by_tma(const Output<Out>& output, const SharedTile<Out>& staging, const Var<u32>& plane,
                  const Coordinate& corner, const Fragment<Role::sum, f32>& accumulators) {
  Fragment<Role::sum, Out> chunk(staging.rows(), staging.columns());
  const u32 chunks = accumulators.columns() / chunk.columns();
  for (u32 n = 0; n < chunks; ++n) {
    const Coordinate at = corner.moved(0, n * chunk.columns());
    for (u32 k = 0; k < chunk.size(); ++k)
      chunk[k] = output.finish(at.moved(chunk.row(k), chunk.column(k)), accumulators[n * chunk.size() + k]);
    const SharedTile<Out> stage = staging.stage(2 * plane + n % 2);
    // After a tile with an odd number of chunks, the latest store is from this very stage.
    wait_for_stores(n == 0 && chunks % 2 == 1 ? 0 : 1);
    sync_plane();
    chunk.store(stage);
    fence_for_async();
    sync_plane();
    if_(unit_pos_plane() == 0, [&] {
      store_tile_async(stage, output.tensor, {at.outer, at.inner, at.row, at.column});
    });
  }
}

/// `plane` counts the consumer planes. Each group of them has 64 rows of the tile.
template <class T, class Out>
void consume(const Product<T, T>& product, const Output<Out>& output, const Ring<T>& ring, const Var<u32>& plane) {
  const Tiling& tiling = product.tiling;
  const SharedTile<Out> staging(16, 128 / sizeof(Out), 2 * consumer_planes);
  Var<u32> step;
  const auto release_last_stage = [&] {
    if_(unit_pos_plane() == 0, [&] { ring.free[(step - 1) % ring.stages].arrive(); });
  };
  for (auto item : range(cube_pos(), product.items(), cube_count())) {
    const WorkItem work = product.work_of(item);
    Fragment<Role::sum, f32> accumulators(16, tiling.columns);
    accumulate(product, work, accumulators, [&](const Var<usize>& begin, const Var<usize>& end) {
      for (auto k : range(begin, end, tiling.depth).unroll(1)) {
        const auto stage = step % ring.stages;
        ring.full[stage].wait(step / ring.stages);
        multiply_add_async(product.a.oriented(ring.a.stage(stage)).part({64, tiling.depth}, plane / planes_in_group, 0),
                           product.b.oriented(ring.b.stage(stage)), accumulators);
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
      if (to.is_output && output.has_tensor_map) return store_by_tma(output, staging, plane, corner, accumulators);
      store_fragment(to, corner, accumulators);
    });
  }
  wait_for_stores();
}

template <class T, class Out>
void multiply_wgmma(const Product<T, T>& product, const Output<Out>& output) {
  const Tiling& tiling = product.tiling;
  const Ring<T> ring{tiling.stages, product.a.stages(tiling), product.b.stages(tiling)};
  // A cube of 384 units has 168 registers for each, and 128 of the consumers' are accumulators.
  if_(plane_pos() < planes_in_group, [&] {
    shrink_registers(40);
    if_(unit_pos() == 0, [&] { produce(product, ring); });
  }).else_([&] {
    grow_registers(232);
    // The broadcast proves that the value is uniform in the plane, so the compiler keeps the tiles' addresses in
    // uniform registers.
    consume(product, output, ring, plane_broadcast(plane_pos() - planes_in_group, 0));
  });
}

}  // namespace cube::ops::detail::gemm
