// Copies an input that overlaps the output, so that an op gives the result that it would give without the overlap.
#pragma once

#include <cube/ops/map/elementwise.hpp>

namespace cube::ops::detail {

template <class T>
DeviceFunction<T(T)> identity_function() {
  return DeviceFunction<T(T)>::stateless([](const auto& x) { return x; }, Bounds::unchecked);
}

/// The input itself, or a scratch copy of it if it overlaps the output.
template <class In, class Out>
TensorView<In> unaliased(const DeviceOrStream& on, const TensorView<In>& in, const TensorView<Out>& out) {
  if (!overlaps(in, out)) return in;
  const TensorView<In> copy = scratch_tensor<In>(on, in.shape());
  run_elementwise(on, identity_function<In>(), copy, in);
  return copy;
}

/// The same, for a kernel that can work in place because its units write only the elements that they have read.
template <class In, class Out>
TensorView<In> unaliased_or_in_place(const DeviceOrStream& on, const TensorView<In>& in, const TensorView<Out>& out) {
  return overlaps(in, out) && !is_in_place(in, out) ? unaliased(on, in, out) : in;
}

}  // namespace cube::ops::detail
