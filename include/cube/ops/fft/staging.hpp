// Lets the transforms take data of another type, or whose pairs are not aligned vectors, through a scratch copy.
#pragma once

#include <cube/ops/map.hpp>
#include <functional>
#include <type_traits>

namespace cube::ops::detail::fourier {

/// The view, whose last axis has 2 elements, as aligned pairs of `T`.
template <class T, class In>
TensorView<T> read_pairs(const DeviceOrStream& on, const TensorView<In>& in) {
  if constexpr (std::is_same_v<T, In>) {
    if (!in.is_reversed() && Layout(in).has_aligned_rows(2)) return in;
  }
  TensorView<T> pairs = scratch_tensor<T>(on, in.shape());
  ops::copy(on, in, pairs);
  return pairs;
}

/// Has `compute` write aligned pairs of `T`, which end up in `out`.
template <class T, class Out>
void write_pairs(const DeviceOrStream& on, const TensorView<Out>& out,
                 const std::function<void(const TensorView<T>&)>& compute) {
  if constexpr (std::is_same_v<T, Out>) {
    if (!out.is_reversed() && Layout(out).has_aligned_rows(2)) return compute(out);
  }
  const TensorView<T> pairs = scratch_tensor<T>(on, out.shape());
  compute(pairs);
  ops::copy(on, pairs, out);
}

}  // namespace cube::ops::detail::fourier
