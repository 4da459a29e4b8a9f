// What every op does with its arguments on the host: it views them, checks their shapes, and looks for overlaps.
//
// An op has two overloads. One takes `const DeviceOrStream& on` first, and the other passes an argument's device to
// that one. Temporary memory comes from `on.scratch`, so it is valid in any stream or graph.
#pragma once

#include <cube/ops/common/errors.hpp>
#include <cube/ops/common/layout.hpp>
#include <cube/ops/concepts.hpp>
#include <type_traits>
#include <vector>

namespace cube::ops::detail {

template <class Handle>
using element_t = typename Handle::value_type;

/// A buffer is viewed with rank 1.
template <class T>
TensorView<T> as_view(const Buffer<T>& buffer) {
  return buffer.view({buffer.size()});
}
template <class T>
const TensorView<T>& as_view(const TensorView<T>& view) {
  return view;
}

/// The shape of a Buffer or a TensorView. A host number has no axes.
template <class Argument>
Shape shape_of_argument(const Argument& argument) {
  if constexpr (concepts::BufferOrView<Argument>) {
    return as_view(argument).shape();
  } else {
    return {};
  }
}

/// Kernels take bools as bytes, since those can be reinterpreted as vectors.
template <class T>
using stored_t = std::conditional_t<std::is_same_v<T, bool>, u8, T>;

template <class Handle>
auto as_stored(const Handle& handle) {
  if constexpr (std::is_same_v<element_t<Handle>, bool>) {
    return as_view(handle).template reinterpret<u8>();
  } else {
    return as_view(handle);
  }
}

/// A row-major tensor of scratch memory.
template <class T>
TensorView<T> scratch_tensor(const DeviceOrStream& on, const Shape& shape) {
  return on.scratch<T>(element_count(shape)).view(shape);
}

/// Only a TensorView can have a negative stride.
template <class Argument>
bool is_reversed(const Argument& argument) {
  if constexpr (requires { argument.is_reversed(); }) {
    return argument.is_reversed();
  } else {
    return false;
  }
}

/// The output as a view. A Buffer takes the shape of the result, if it has that many elements.
template <class Out>
auto output_view(const char* name, const Out& out, const Shape& result) {
  auto view = as_stored(out);
  if constexpr (std::is_same_v<Out, Buffer<element_t<Out>>>) {
    if (out.size() == element_count(result)) view = view.buffer().view(result);
  } else if (Layout::unflipped(view).repeats_elements()) {
    refuse(name, "the output, of shape ", view.shape(), " and strides ", view.signed_strides(),
           ", holds some element twice. Give each result a place of its own");
  }
  return view;
}

/// Refuses inputs that do not broadcast to the output. In the message, `owner` follows the input's number.
inline void check_broadcasts(const char* name, const std::vector<Shape>& inputs, const Shape& out,
                             const char* owner = "") {
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (broadcasts_to(inputs[k], out)) continue;
    refuse(name, "input ", k + 1, owner, " has the shape ", inputs[k], ", which does not broadcast to the output's ",
           out, ". Matched from the last axis, each extent must be the output's or 1");
  }
}

/// Whether the address ranges of the two intersect. So views that interleave without sharing an element count too.
template <class A, class B>
bool overlaps(const TensorView<A>& a, const TensorView<B>& b) {
  const u64 a_bytes = a.buffer().size() * sizeof(A), b_bytes = b.buffer().size() * sizeof(B);
  return a_bytes != 0 && b_bytes != 0 && a.address() < b.address() + b_bytes && b.address() < a.address() + a_bytes;
}

/// Whether each element of `in` is the element of `out` at the same coordinates.
template <class In, class Out>
bool is_in_place(const TensorView<In>& in, const TensorView<Out>& out) {
  return sizeof(In) == sizeof(Out) && Layout::with_signs(in).coalesced() == Layout::with_signs(out).coalesced();
}

}  // namespace cube::ops::detail
