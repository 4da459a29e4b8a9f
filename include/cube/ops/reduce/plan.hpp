// Plans and launches a reduction. If there are too few outputs to fill a GPU, the reduced axis is cut into parts, and
// a further pass reduces their results.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/reduce/kernel.hpp>

namespace cube::ops::detail {

/// An input's axes, split into those that are kept and those that are reduced, and the output's axes in the order of
/// the kept ones. Each layout is coalesced.
struct ReductionAxes {
  Layout kept, reduced, out;
};

struct ReductionPlan {
  ReductionConfig config;
  Launch launch;
  u64 part_size;  ///< in vectors if it goes by rows, and in rows if it goes by columns
};

inline ReductionPlan plan_reduction(const Target& target, const ReductionAxes& axes, u32 widest) {
  // Several times what an H100 holds at once, so that the last cubes to finish leave little of it idle.
  constexpr u64 enough_cubes = 4096;
  const auto& [kept, reduced, out] = axes;
  const u64 outputs = kept.count(), length = reduced.count();
  ReductionConfig config{.kept_axes = static_cast<int>(kept.rank())};
  config.is_by_columns = outputs > 1 && kept.strides.back() != 0 &&
                         (length <= 1 || is_inner_stride(kept.strides.back(), reduced.strides.back()));

  // The reduced axis has `steps` vectors or rows, of which one round of the kernel's loop takes `round`.
  u32 width = widest;
  u64 cubes = 0, steps = length, round = 0, min_part_size = 0;
  if (config.is_by_columns) {
    while (width > 1 && !(reduced.followed_by(kept).has_vectors(width) && out.has_whole_runs(width))) width /= 2;
    const u32 loads = reduction_loads_in_flight(width);
    const u64 across = std::min<u64>(std::bit_ceil(kept.shape.back() / width), target.plane_dim());
    const u64 depth = std::min(default_cube_dim / across, std::bit_ceil(divide_up(length, 2 * loads)));
    config.group = static_cast<u32>(default_cube_dim / depth);
    cubes = divide_up(outputs / width, config.group);
    round = depth * loads;
    min_part_size = std::max<u64>(2 * round, 256);  // The partial results then add little to the traffic.
  } else {
    const Layout whole = kept.followed_by(reduced);
    const bool may_be_ragged = reduced.rank() == 1 && whole.strides.back() == 1;
    config.is_ragged = may_be_ragged && length >= min_ragged_vectors * widest && !whole.has_vectors(widest);
    while (width > 1 && !config.is_ragged && !whole.has_vectors(width)) width /= 2;
    const u32 loads = reduction_loads_in_flight(width);
    steps = length / width;
    config.group =
        row_group_size(target, steps, width, widest, loads, config.is_ragged ? vectors_in_sector * width : 0);
    cubes = divide_up(outputs, default_cube_dim / config.group);
    round = u64{config.group} * loads;
    min_part_size = 2 * default_cube_dim * loads;
  }
  const u64 wanted_parts = std::max<u64>(std::min(enough_cubes / cubes, steps / min_part_size), 1);
  const u64 part_size = std::max(round_up(divide_up(steps, wanted_parts), round), round);
  const u64 parts = std::max<u64>(divide_up(steps, part_size), 1);
  config.is_last_pass = parts == 1;
  config.stores_vectors = config.is_by_columns && (parts > 1 || out.has_vectors(width));
  return {config, {{cubes, parts}, default_cube_dim, width}, part_size};
}

/// What a reduction computes. It is the same for all passes.
template <class Acc>
struct Reducer {
  BinaryOp<Acc> combine;
  Acc identity;
  ReductionResult result = ReductionResult::value;
  Acc divisor = 1;
};

/// Launches one pass, and calls itself on the partial results if there are any.
template <class In, class Acc, class Out>
void run_reduction(const DeviceOrStream& on, const Reducer<Acc>& reducer, const ReductionAxes& axes,
                   const TensorView<In>& in, const TensorView<Out>& out,
                   const Buffer<u64>* original_positions = nullptr) {
  auto [config, launch, part_size] = plan_reduction(on.target(), axes, full_width<In>);
  config.result = reducer.result;
  config.is_first_pass = original_positions == nullptr;
  const u64 outputs = axes.kept.count(), parts = launch.cubes.y;
  Buffer<Acc> values;
  Buffer<u64> positions;
  if (parts > 1) values = on.scratch<Acc>(outputs * parts);
  if (parts > 1 && is_position(reducer.result)) positions = on.scratch<u64>(outputs * parts);

  const u64 misalignment = axes.kept.origin % (vectors_in_sector * launch.vector_width);
  on.launch(reduction_kernel<In, Acc, Out>(reducer.combine.bounds()), launch, reducer.combine, config, reducer.identity,
            reducer.divisor, outputs, axes.reduced.count(), misalignment, part_size,
            axes.kept.followed_by(axes.reduced).applied_to(in),
            config.is_first_pass ? Buffer<u64>() : *original_positions, axes.out.applied_to(out), values, positions);
  if (parts == 1) return;

  const TensorView<Acc> partials =
      values.view({outputs, parts}, config.is_by_columns ? Shape{1, outputs} : Shape{parts, 1});
  const Layout next(partials);
  run_reduction(on, reducer, {next.with_axes({0}).coalesced(), next.with_axes({1}), axes.out}, partials, out,
                &positions);
}

}  // namespace cube::ops::detail
