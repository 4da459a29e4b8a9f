// The path `wgmma`, for targets with TMA and warpgroup multiplies. It is warp-specialized: one unit loads tiles, and
// two groups of four planes do nothing but multiply them.
//
// The cubes are persistent: each stays on its multiprocessor and takes one tile of the output after another. The
// producer and the consumers meet only at a ring of stages, so the loads for the next tile go on while the last one is
// written. The cubes of a cluster divide a tile's rows, and multicast `b` to each other. Clusters never wait for each
// other, so any number of them may be resident.
#pragma once

#include <cube/ops/matmul/common/accumulate.hpp>

namespace cube::ops::detail::gemm {

inline constexpr u32 planes_in_group = 4, consumer_planes = 2 * planes_in_group, group_rows = 64;

/// The planes of a cube that multiply the same stage.
inline u32 planes_on_tile(const Tiling& tiling) { return tiling.is_ping_pong ? planes_in_group : consumer_planes; }

/// Each stage has a barrier that says that it is full, and one that says that it is free in all cubes of the cluster.
/// Step `n` of the whole run uses stage `n % stages`, in phase `n / stages` of both.
template <class T>
struct Ring {
  explicit Ring(const Product<T, T>& product)
      : stages(product.tiling.stages),
        a(product.a.stages(product.tiling)),
        b(product.b.stages(product.tiling)),
        full(stages, 1),
        free(stages, planes_on_tile(product.tiling) * cluster_dim()) {}

  u32 stages;
  SharedTile<T> a, b;
  Barriers full, free;

  /// The first round does not wait.
  void wait_until_free(const Var<u32>& step) const { free[step % stages].wait(step / stages - 1); }

  /// One unit of the plane tells each cube.
  void release(const Var<u32>& step) const {
    if_(unit_pos_plane() < cluster_dim(), [&] { free[step % stages].arrive_in(unit_pos_plane(), Order::relaxed); });
  }
};

/// The first element of this cube's rows of a tile.
inline Coordinate cube_corner(const Tiling& tiling, const WorkItem& work) {
  return work.corner.moved(cube_pos_cluster() * tiling.cube_rows(), 0);
}

template <class T>
void produce(const Product<T, T>& product, const Ring<T>& ring) {
  Var<u32> step;
  for (auto item : range(cluster_pos(), product.items(), cluster_count())) {
    const WorkItem work = product.work_of(item);
    const Coordinate corner = cube_corner(product.tiling, work);
    for (auto k : range(work.begin, work.end, product.tiling.depth).unroll(1)) {
      const auto stage = step % ring.stages;
      const Coordinate a = product.a.stored_at(corner, k), b = product.b.stored_at(corner, k);
      ring.wait_until_free(step);
      const Barrier full = ring.full[stage];
      load_tile_async(ring.a.stage(stage), product.a.tensor, {a.outer, a.inner, a.row, a.column}, full);
      multicast_tile_async(ring.b.stage(stage), product.b.tensor, {b.outer, b.inner, b.row, b.column}, full);
      full.arrive();
      ++step;
    }
  }
  // The cube must stay until the others have made their last arrivals at its barriers.
  if (cluster_dim() == 1) return;
  for (auto ahead : range(ring.stages).unroll(1)) ring.wait_until_free(step + ahead);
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

/// A plane's accumulators: 16 rows from each block of 64 that its group multiplies.
struct Accumulators {
  explicit Accumulators(const Tiling& tiling) {
    const u32 count = tiling.cube_rows() / (16 * planes_on_tile(tiling));
    blocks.reserve(count);
    for (u32 i = 0; i < count; ++i) blocks.emplace_back(16, tiling.columns);
  }

  std::vector<Fragment<Role::sum, f32>> blocks;

  u32 size() const { return static_cast<u32>(blocks.size()) * blocks[0].size(); }
  auto operator[](u32 k) { return blocks[k / blocks[0].size()][k % blocks[0].size()]; }
};

/// One of the planes that multiply. `plane` counts them.
template <class T, class Out>
class Consumer {
 public:
  Consumer(const Product<T, T>& product, const Output<Out>& output, const Ring<T>& ring, const Var<u32>& plane)
      : product_(product), output_(output), ring_(ring), plane_(plane) {}

  void run() {
    Var<u32> turn;
    for (auto item : range(cluster_pos(), product_.items(), cluster_count())) {
      const WorkItem work = product_.work_of(item);
      if (!tiling_.is_ping_pong) {
        compute(work);
        continue;
      }
      if_(turn == group(), [&] { compute(work); }).else_([&] {
        step_ += cast<u32>((work.end - work.begin + tiling_.depth - 1) / tiling_.depth);
      });
      turn ^= 1;
    }
    wait_for_stores();
  }

 private:
  Var<u32> group() const { return plane_ / planes_in_group; }
  /// Which 64 of the cube's rows a block of the accumulators belongs to.
  Var<u32> row_block(u32 block) const { return tiling_.is_ping_pong ? Var<u32>(block) : group(); }

  /// In ping-pong, a group has the tensor cores to itself, and then writes its tile while the other group has them.
  void compute(const WorkItem& work) {
    const auto turn_of = [](const Var<u32>& group) { return NamedBarrier(group, consumer_planes * plane_dim()); };
    const auto pass_turn = [&] {
      if (tiling_.is_ping_pong)
        if_(work.item + cluster_count() < product_.items(), [&] { turn_of(1 - group()).arrive(); });
    };
    if (tiling_.is_ping_pong) if_(work.item != cluster_pos(), [&] { turn_of(group()).sync(); });

    Accumulators accumulators(tiling_);
    accumulate(product_, work, accumulators, [&](const Var<usize>& begin, const Var<usize>& end) {
      // The first step needs no zeros to add to. But after a flush, the accumulators hold its rounding error.
      multiply_step(accumulators, !product_.is_long);
      for ([[maybe_unused]] auto k : range(begin + tiling_.depth, end, tiling_.depth).unroll(1)) {
        multiply_step(accumulators, false);
        // One step always stays in flight, so the tensor cores never wait for this loop.
        wait_for_multiplies(accumulators.blocks.size());
        ring_.release(step_ - 2);
      }
      if (!product_.is_long) pass_turn();
      wait_for_multiplies();
      ring_.release(step_ - 1);
    });
    if (product_.is_long) pass_turn();
    write(work, accumulators);
  }

  void multiply_step(Accumulators& accumulators, bool overwrites) {
    const auto stage = step_ % ring_.stages;
    ring_.full[stage].wait(step_ / ring_.stages);
    const SharedTile<T> b = product_.b.oriented(ring_.b.stage(stage));
    for (u32 i = 0; i < accumulators.blocks.size(); ++i) {
      const SharedTile<T> a =
          product_.a.oriented(ring_.a.stage(stage)).part({group_rows, tiling_.depth}, row_block(i), 0);
      overwrites ? multiply_async(a, b, accumulators.blocks[i]) : multiply_add_async(a, b, accumulators.blocks[i]);
    }
    ++step_;
  }

  void write(const WorkItem& work, const Accumulators& accumulators) const {
    product_.write(work, [&](const Destination& to) {
      for (u32 i = 0; i < accumulators.blocks.size(); ++i) {
        const Coordinate corner =
            cube_corner(tiling_, work).moved(group_rows * row_block(i) + 16 * (plane_ % planes_in_group), 0);
        if (to.is_output && output_.has_tensor_map) {
          store_by_tma(output_, staging_, plane_, corner, accumulators.blocks[i]);
        } else {
          store_fragment(to, corner, accumulators.blocks[i]);
        }
      }
    });
  }

  const Product<T, T>& product_;
  const Tiling& tiling_ = product_.tiling;
  const Output<Out>& output_;
  const Ring<T>& ring_;
  const Var<u32> plane_;
  const SharedTile<Out> staging_{16, 128 / sizeof(Out), 2 * consumer_planes};
  Var<u32> step_;  // the next one of the ring
};

template <class T, class Out>
void multiply_wgmma(const Product<T, T>& product, const Output<Out>& output) {
  const Ring<T> ring(product);
  // A cube of 384 units has 168 registers for each, and 128 of the consumers' are accumulators.
  if_(plane_pos() < planes_in_group, [&] {
    shrink_registers(40);
    if_(unit_pos() == 0, [&] { produce(product, ring); });
  }).else_([&] {
    grow_registers(232);
    // The broadcast proves that the value is uniform in the plane, so the compiler keeps the tiles' addresses in
    // uniform registers.
    Consumer<T, Out>(product, output, ring, plane_broadcast(plane_pos() - planes_in_group, 0)).run();
  });
}

}  // namespace cube::ops::detail::gemm
