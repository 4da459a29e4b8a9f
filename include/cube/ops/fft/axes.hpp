// A complex transform along several axes, which is one along each of them.
#pragma once

#include <algorithm>
#include <cube/ops/fft/bluestein.hpp>
#include <numeric>

namespace cube::ops::detail::fourier {

/// The view with `axis` moved behind the others of the first `rank`.
template <class T>
TensorView<T> along(const TensorView<T>& view, u64 axis, u64 rank) {
  AxisOrder order(view.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(&order[axis], &order[axis] + 1, order.data() + rank);
  return view.permute(order);
}

/// All axes but the first are transformed in place, and only the first scales.
template <class T>
void transform_axes(const DeviceOrStream& on, TensorView<T> in, const TensorView<T>& out, const AxisOrder& axes,
                    Direction direction) {
  for (const u64 axis : axes) {
    transform(on, along(in, axis, in.rank() - 1), along(out, axis, in.rank() - 1), direction);
    in = out;
    direction.scale = 1;
  }
}

}  // namespace cube::ops::detail::fourier
