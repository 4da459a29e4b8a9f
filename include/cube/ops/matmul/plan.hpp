// The cost model that picks a matmul's tiling, and into how many parts to split k.
//
// Costs are in cycles. They only have to rank the plans, so one set of constants serves all GPUs, and one all CPUs.
#pragma once

#include <algorithm>
#include <cmath>
#include <cube/ops/matmul/tiling.hpp>
#include <vector>

namespace cube::ops::detail::gemm {

/// The scratch memory for partial sums, for each multiprocessor.
inline constexpr u64 max_partial_bytes = u64{128} << 10;

/// The work of one launch, as a list of items. The first are whole tiles. The tiles of the last wave, which would leave
/// most multiprocessors idle, may each be split along k into several items. A second launch then adds up their partial
/// sums.
struct Plan {
  const Tiling* tiling = nullptr;
  u64 tile_rows = 0, tile_columns = 0;
  u64 whole_tiles = 0, split_tiles = 0;
  u64 splits = 1, split_depth = 0;
  bool is_long = false;  ///< An item's range of k is so long that its accumulators must be flushed.
  double cycles = INFINITY;

  Plan() = default;
  /// With at most `wanted_splits` parts for each tile of the last wave. Each part has whole steps, and at least one.
  Plan(const Problem& problem, const Tiling& tiling, u64 tile_rows, u64 tile_columns, u64 wanted_splits = 1)
      : tiling(&tiling), tile_rows(tile_rows), tile_columns(tile_columns) {
    const u64 tiles = problem.matrices * divide_up(problem.rows, tile_rows) * divide_up(problem.columns, tile_columns);
    const u64 steps = std::max<u64>(divide_up(problem.depth, tiling.depth), 1);
    split_depth = divide_up(steps, wanted_splits) * tiling.depth;
    splits = divide_up(steps * tiling.depth, split_depth);
    split_tiles = splits == 1 ? 0 : last_wave(problem, tiles);
    whole_tiles = tiles - split_tiles;
    is_long = !tiling.can_shrink() && !problem.has_integers &&
              (whole_tiles != 0 ? problem.depth : split_depth) > 2 * tiling.block;
  }

  /// The items that run at once.
  u64 wave(const Problem& problem) const { return workers(problem) * tiling->resident; }
  /// The multiprocessors, or the groups of them that run one cluster.
  u64 workers(const Problem& problem) const { return std::max(problem.multiprocessors / tiling->cluster, 1U); }
  u64 split_items() const { return split_tiles * splits; }
  u64 partial_sums() const { return split_items() * tile_rows * tile_columns; }
  bool is_split() const { return split_tiles != 0; }
  bool has_kernel_of(const Plan& other) const {
    return tiling == other.tiling && is_split() == other.is_split() && is_long == other.is_long;
  }
  /// For a plan without splits: the most parts into which the tiles of its last wave can be cut and still be one wave.
  u64 max_splits(const Problem& problem) const { return wave(problem) / last_wave(problem, whole_tiles); }

 private:
  u64 last_wave(const Problem& problem, u64 tiles) const { return (tiles - 1) % wave(problem) + 1; }
};

/// The constants are an H100's, from its specification and from published microbenchmarks.
inline double gpu_cycles(const Problem& problem, const Plan& plan) {
  constexpr double launch = 4000;            // about 2 microseconds between two kernels
  constexpr double latency = 800;            // of a load from memory
  constexpr double cache_bytes = 56;         // that a multiprocessor gets from the L2 cache in a cycle
  constexpr double memory_bytes = 14;        // its share of the bandwidth of memory: 3.3 TB/s over 132
  constexpr double partials_in_flight = 32;  // the partial sums that a unit adds in the time of one such load
  const Tiling& tiling = *plan.tiling;
  const auto as_double = [](u64 count) { return static_cast<double>(count); };

  // A gemv kernel's step is a fixed number of loads, so it covers less of k if they are narrow. It waits for them in
  // each step.
  const u64 step = tiling.is_gemv() ? tiling.depth * problem.b.vector_width / 8 : tiling.depth;
  const double step_latency = tiling.is_gemv() ? latency : latency / (tiling.stages - 1);
  // These are of one cube. In a cluster, it fetches only its share of `b`.
  const u64 rows = plan.tile_rows / tiling.cluster;
  const double area = as_double(rows * plan.tile_columns);
  const double step_bytes =
      as_double(step * (std::min(rows, problem.rows) * problem.a_bytes +
                        std::min(plan.tile_columns, problem.columns) * problem.b_bytes / tiling.cluster));
  // Two costs that overlap imperfectly take a little longer than the larger, which `hypot` models.
  const double step_cycles = std::hypot(area * as_double(step) / tiling.rate, step_bytes / cache_bytes);
  const auto busiest_multiprocessor = [&](u64 items, u64 depth) {
    const double own = as_double(divide_up(items, plan.workers(problem))), steps = as_double(divide_up(depth, step));
    const double waves = std::ceil(own / tiling.resident);
    const double multiplying = std::max(own * steps * step_cycles, waves * steps * step_latency);
    const double writing = waves * latency + own * area * sizeof(f32) / cache_bytes;
    if (!tiling.is_ping_pong || items == 0) return multiplying + writing;
    // One group writes while the other multiplies, so of the shorter part only one tile's worth is left.
    return std::max(multiplying, writing) + std::min(multiplying, writing) / own;
  };
  const double bytes = as_double(problem.matrices) * as_double(problem.depth) *
                       as_double(problem.rows * problem.a_bytes + problem.columns * problem.b_bytes);
  const double product = std::hypot(busiest_multiprocessor(plan.whole_tiles, problem.depth) +
                                        busiest_multiprocessor(plan.split_items(), plan.split_depth),
                                    bytes / (memory_bytes * problem.multiprocessors));
  if (!plan.is_split()) return product;
  return product + launch +
         as_double(plan.partial_sums() * problem.sum_bytes()) / (memory_bytes * problem.multiprocessors) +
         as_double(plan.splits) / partials_in_flight * latency;
}

/// The constants are those of a Zen 3 core.
inline double cpu_cycles(const Problem& problem, const Plan& plan) {
  constexpr double launch = 10000;      // to wake the other threads, or to launch again
  constexpr double packing = 0.5;       // for an element that is copied to a panel
  constexpr double transposing = 1.25;  // for one of `b` that is transposed on the way
  constexpr double reading = 0.25;      // for an element of `b` that is used where it lies
  constexpr double row_start = 16;      // for each row of `b` in a tile, before the hardware prefetches the rest
  const Tiling& tiling = *plan.tiling;
  const auto rows = static_cast<double>(plan.tile_rows), columns = static_cast<double>(plan.tile_columns);
  // Two vectors of multiply-adds in a cycle. The thin kernels load more for each, and reach two thirds of that.
  const double multiplying = rows * columns / (2.0 * problem.target.simd_bytes() / problem.sum_bytes());
  const double cycles_per_k =
      (tiling.path == Path::cpu || tiling.has_tiles()
           ? multiplying + packing * rows + (problem.b.is_k_major ? transposing : packing) * columns
           : std::max(1.5 * multiplying, reading * columns)) +
      (problem.b.is_k_major ? 0 : row_start);
  const u64 depth = divide_up(plan.whole_tiles, problem.multiprocessors) * (problem.depth + 1) +
                    (plan.is_split() ? plan.split_depth : 0);
  const bool wakes_threads = problem.multiprocessors > 1 && plan.whole_tiles + plan.split_items() > 1;
  return cycles_per_k * static_cast<double>(depth) + (wakes_threads ? launch : 0) +
         (plan.is_split() ? launch + static_cast<double>(plan.partial_sums()) : 0);
}

/// The cheapest plan with this tiling.
inline Plan plan_for(const Problem& problem, const Tiling& tiling) {
  Plan best;
  const auto try_tiles = [&](u64 rows, u64 columns) {
    const Plan whole(problem, tiling, rows, columns);
    for (u64 splits = whole.max_splits(problem); splits != 0; splits /= 2) {
      Plan plan(problem, tiling, rows, columns, splits);
      if (plan.partial_sums() * problem.sum_bytes() > problem.multiprocessors * max_partial_bytes) continue;
      plan.cycles = problem.is_on_cpu() ? cpu_cycles(problem, plan) : gpu_cycles(problem, plan);
      if (plan.cycles < best.cycles) best = plan;
    }
    return whole.whole_tiles;
  };
  if (!tiling.can_shrink()) {
    try_tiles(tiling.rows, tiling.columns);
    return best;
  }

  // On `cpu` the tiles can shrink. Starting from the largest, the longer side is cut into ever more pieces, until each
  // further thread has added two tiles.
  const RegisterTile registers(tiling, problem.target);
  u64 down = divide_up(problem.rows, tiling.rows), across = divide_up(problem.columns, tiling.columns);
  const u64 enough = problem.matrices * down * across + 2 * (problem.multiprocessors - 1);
  for (;;) {
    const u64 rows = round_up(divide_up(problem.rows, down), registers.rows);
    const u64 columns = round_up(divide_up(problem.columns, across), registers.columns);
    const bool can_cut_rows = rows > registers.rows, can_cut_columns = columns > registers.columns;
    if (try_tiles(rows, columns) >= enough || (!can_cut_rows && !can_cut_columns)) return best;
    ++(can_cut_rows && (rows > columns || !can_cut_columns) ? down : across);
  }
}

/// The cheapest plan with any tiling. The output must not be empty.
inline Plan plan_for(const Problem& problem) {
  Plan best;
  for (const Tiling& tiling : tilings_for(problem.a_bytes)) {
    if (!problem.allows(tiling) || (tiling.rows == 1 && problem.rows > 1)) continue;
    const Plan plan = plan_for(problem, tiling);
    // Clusters are known to pay for large products, where each takes several tiles. Elsewhere only a tuner tries them.
    if (tiling.cluster > 1 && plan.whole_tiles < 2 * plan.wave(problem)) continue;
    if (plan.cycles < best.cycles) best = plan;
  }
  return best;
}

/// One plan for each kernel that the problem could need, over all numbers of multiprocessors.
inline std::vector<Plan> possible_plans(Problem problem, const Tiling* only = nullptr) {
  constexpr u32 max_multiprocessors = 256;
  std::vector<Plan> found;
  for (problem.multiprocessors = 1; problem.multiprocessors <= max_multiprocessors; ++problem.multiprocessors) {
    const Plan plan = only != nullptr ? plan_for(problem, *only) : plan_for(problem);
    if (std::ranges::none_of(found, [&](const Plan& other) { return other.has_kernel_of(plan); }))
      found.push_back(plan);
  }
  return found;
}

}  // namespace cube::ops::detail::gemm
