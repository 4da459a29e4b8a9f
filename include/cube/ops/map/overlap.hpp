// The copies that stand in for arguments which an op's kernels cannot take: an input that overlaps the output, and a
// view that has a negative stride.
#pragma once

#include <cube/ops/map/elementwise.hpp>

namespace cube::ops::detail {

template <class T>
DeviceFunction<T(T)> identity_function() {
  return DeviceFunction<T(T)>::stateless([](const auto& x) { return x; }, Bounds::unchecked);
}

/// The two have one shape and one type, and do not overlap.
template <class T>
void copy_elements(const DeviceOrStream& on, const TensorView<T>& from, const TensorView<T>& to) {
  run_elementwise(on, identity_function<stored_t<T>>(), as_stored(to), as_stored(from));
}

template <class T>
TensorView<T> scratch_copy(const DeviceOrStream& on, const TensorView<T>& in) {
  const TensorView<T> copy = scratch_tensor<T>(on, in.shape());
  copy_elements(on, in, copy);
  return copy;
}

/// The input itself, or a scratch copy of it if it is reversed.
template <class T>
TensorView<T> forward_input(const DeviceOrStream& on, const TensorView<T>& in) {
  return in.is_reversed() ? scratch_copy(on, in) : in;
}

/// The input itself, or a scratch copy of it if it overlaps the output or is reversed.
template <class In, class Out>
TensorView<In> unaliased(const DeviceOrStream& on, const TensorView<In>& in, const TensorView<Out>& out) {
  return overlaps(in, out) ? scratch_copy(on, in) : forward_input(on, in);
}

/// The input itself, or a scratch copy of it if it overlaps the output other than in place. It may be reversed.
template <class In, class Out>
TensorView<In> elementwise_input(const DeviceOrStream& on, const TensorView<In>& in, const TensorView<Out>& out) {
  return overlaps(in, out) && !is_in_place(in, out) ? scratch_copy(on, in) : in;
}

/// As `unaliased`, for a kernel that can work in place because its units write only the elements that they have read.
template <class In, class Out>
TensorView<In> unaliased_or_in_place(const DeviceOrStream& on, const TensorView<In>& in, const TensorView<Out>& out) {
  return in.is_reversed() ? scratch_copy(on, in) : elementwise_input(on, in, out);
}

/// Has `run` write a row-major view in place of a reversed output, and copies the results over.
template <class T, class Run>
void write_reversed(const char* name, const DeviceOrStream& on, const TensorView<T>& out, const Run& run) {
  output_view(name, out, {});
  check_devices(name, on, {{"the output", out.device()}});
  const TensorView<T> results = scratch_tensor<T>(on, out.shape());
  run(results);
  copy_elements(on, results, out);
}
/// A Buffer is never reversed, so a call that has one does not compile the copy.
template <class T, class Run>
void write_reversed(const char*, const DeviceOrStream&, const Buffer<T>& out, const Run& run) {
  run(out);
}

}  // namespace cube::ops::detail
