// The kernel of max and average pooling, which are two folds over the windows of convolution/direct.hpp.
#pragma once

#include <cube/ops/convolution/direct.hpp>
#include <limits>

namespace cube::ops::detail::conv {

enum class Pooling : u8 { max, average_with_padding, average_without_padding };

inline Fold fold_of(Pooling pooling) {
  // `max` would drop a NaN. Here it replaces the result, and then no comparison with it holds.
  const auto keep_larger = [](Var<f32>& result, const Var<f32>& element) {
    result = select((element > result) | isnan(element), element, result);
  };
  const auto add = [](Var<f32>& result, const Var<f32>& element) { result += element; };
  if (pooling == Pooling::max) return {-std::numeric_limits<f32>::infinity(), [=](auto&) { return keep_larger; }};
  return {0, [=](auto&) { return add; }};
}

/// The taps of a window that an average counts, along one axis. Those beyond the padding never count.
inline Var<f32> counted_taps(Pooling pooling, const WindowAxis& window, const Var<usize>& position,
                             const Var<usize>& extent) {
  const u32 skipped = pooling == Pooling::average_with_padding ? 0 : window.padding;
  const Var<u32> start = cast<u32>(position) * window.stride, end = cast<u32>(extent) + (2 * window.padding - skipped);
  return cast<f32>(cube::min(start + window.size, end) - cube::max(start, skipped));
}

template <class In, class Out>
const auto& pooling_kernel() {
  const auto body = [](Comptime<Pooling> pooling, Comptime<DirectPlan> plan, Tensor<const In> in, Tensor<Out> out) {
    fold_windows(*plan, in, shape_of(out), fold_of(*pooling), [&](const Position& at, Var<f32> result) {
      const auto taps = [&](const WindowAxis& window, int axis) {
        return counted_taps(*pooling, window, at[axis], in.shape(axis));
      };
      if (*pooling != Pooling::max)
        result /= taps(plan->along(), DirectPlan::run_axis) * taps(plan->across(), plan->cross_axis());
      element_at(out, at) = cast<Out>(result);
    });
  };
  return kernel_of("ops_pool2d", body);
}

}  // namespace cube::ops::detail::conv
