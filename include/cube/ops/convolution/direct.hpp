// Folds each window of one channel into one result: the kernel of depthwise convolution and of pooling.
//
// These are bound by memory, and have no sum over channels that a matrix product could speed up. Neighbouring units
// take neighbouring elements of the last axis, which is the channels or x. Each computes a *run* of results along the
// axis before it, whose windows overlap, and loads what they share only once.
#pragma once

#include <cube/ops/common/access.hpp>
#include <cube/ops/convolution/window.hpp>
#include <map>

namespace cube::ops::detail::conv {

/// The window, as the kernel sees it in tensors that are in `axis_order(channels_last)`.
struct DirectPlan {
  static constexpr int run_axis = 2;

  Window window;
  bool channels_last;
  u32 multiplier = 1;  ///< the output channels for each input channel

  int channel_axis() const { return channels_last ? 3 : 1; }
  int cross_axis() const { return channels_last ? 1 : 3; }
  const WindowAxis& along() const { return channels_last ? window.x : window.y; }
  const WindowAxis& across() const { return channels_last ? window.y : window.x; }

  /// The taps along a run are unrolled, unless they are so many that the code would be slow to compile.
  bool is_unrolled() const { return along().size <= 7; }
  u32 run_length() const { return is_unrolled() ? 4 : 1; }

  Launch launch(const Target& target, const Shape& out) const {
    if (is_cpu(target)) return {.cubes = out[0] * out[1], .units = 2 * simd_lanes_of(target)};
    return cover_units(out[0] * out[1] * divide_up(out[run_axis], run_length()) * out[3]);
  }
};

/// What to compute from a window.
struct Fold {
  using Step = std::function<void(Var<f32>& result, const Var<f32>& element)>;

  /// The value that a result starts from, and that the padding has.
  f32 identity;
  /// The step for a tap at {0, y, x, channel} or {0, channel, y, x}. A run shares it, and so loads a weight only once.
  std::function<Step(const Position& tap)> for_tap;
};

/// The results of the run that begins at the output's element `first`.
template <class In>
Vars<f32> fold_run(const DirectPlan& plan, const Tensor<const In>& in, const Position& first, const Fold& fold) {
  constexpr int run_axis = DirectPlan::run_axis;
  const int cross_axis = plan.cross_axis(), channel_axis = plan.channel_axis();
  const WindowAxis &along = plan.along(), &across = plan.across();
  const auto read = [&](const Var<usize>& padded_across, const Var<usize>& padded_along) -> Var<f32> {
    const auto is_inside = [&](const Var<usize>& padded, const WindowAxis& window, int axis) {
      return (padded >= window.padding) & (padded < in.shape(axis) + window.padding);
    };
    const auto element = [&] {
      Position at = first;
      at[cross_axis] = padded_across - across.padding;
      at[run_axis] = padded_along - along.padding;
      if (plan.multiplier != 1) at[channel_axis] /= plan.multiplier;
      return cast<f32>(element_at(in, at));
    };
    return select(is_inside(padded_across, across, cross_axis) & is_inside(padded_along, along, run_axis), element,
                  fold.identity);
  };

  Vars<f32> results(plan.run_length(), fold.identity);
  const u32 unrolled = plan.is_unrolled() ? along.size : 1;
  for (auto cross_tap : range<usize>(across.size)) {
    const Var<usize> line = first[cross_axis] * across.stride + cross_tap * across.dilation;
    const auto fold_taps = [&](const Var<usize>& first_tap) {
      const Var<usize> start = first[run_axis] * along.stride + first_tap * along.dilation;
      std::map<u64, Var<f32>> loaded;  // by their distance from `start`
      for (u32 k = 0; k < unrolled; ++k) {
        Position tap;
        tap[channel_axis] = first[channel_axis];
        tap[cross_axis] = cross_tap;
        tap[run_axis] = first_tap + k;
        const Fold::Step add = fold.for_tap(tap);
        for (u32 i = 0; i < results.size(); ++i) {
          const u64 distance = u64{i} * along.stride + u64{k} * along.dilation;
          if (!loaded.contains(distance)) loaded.emplace(distance, read(line, start + distance));
          add(results[i], loaded.at(distance));
        }
      }
    };
    if (plan.is_unrolled()) {
      fold_taps(0);
    } else {
      for (auto tap : range<usize>(along.size)) fold_taps(tap);
    }
  }
  return results;
}

/// `shape` is the output's.
template <class In>
void fold_windows(const DirectPlan& plan, const Tensor<const In>& in, const Position& shape, const Fold& fold,
                  const StoreResult& store) {
  const u32 length = plan.run_length();
  const auto compute_run = [&](const Var<usize>& slice, const Var<usize>& start, const Var<usize>& last) {
    const Position first{slice / shape[1], slice % shape[1], start, last};
    if_((first[0] < shape[0]) & (last < shape[3]), [&] {
      const Vars<f32> results = fold_run(plan, in, first, fold);
      for (u32 i = 0; i < length; ++i)
        if_(start + i < shape[2], [&] { store({first[0], first[1], start + i, last}, results[i]); });
    });
  };
  if (is_cpu(target())) {
    // A cube loops over the last two axes, so that only the last coordinate differs between the lanes.
    for (auto start : range(0, shape[2], length)) {
      for (auto last : range(0, shape[3], cube_dim())) compute_run(cube_pos(), start, last + unit_pos());
    }
  } else {
    const Var<usize> runs = (shape[2] + (length - 1)) / length, run = absolute_pos() / shape[3];
    compute_run(run / runs, run % runs * length, absolute_pos() % shape[3]);
  }
}

}  // namespace cube::ops::detail::conv
