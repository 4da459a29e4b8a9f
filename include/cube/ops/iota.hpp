// The public function iota, which numbers the elements of its output.
#pragma once

#include <cube/ops/map.hpp>

namespace cube::ops {
namespace detail {

template <class T>
void count_up(Array<T> out) {
  const auto i = absolute_pos();
  if_(i < out.size(), [&] { out[i] = cast<T>(i); });
}

template <class T>
const Kernel count_up_kernel{"ops_iota", count_up<T>, {.trace_once = true, .fills_outputs = true}};

}  // namespace detail

/// Sets the elements to 0, 1, 2 and so on, in row-major order. The last number must fit their type.
template <concepts::IntegerData Out>
void iota(const DeviceOrStream& on, const Out& out) {
  using T = detail::element_t<Out>;
  if (out.size() == 0) return;
  detail::checked_number<T>("iota", out.size() - 1);
  if constexpr (std::same_as<Out, Buffer<T>>) {
    on.launch(detail::count_up_kernel<T>, cover_units(out.size()), out);
  } else if (detail::Layout::with_signs(out).coalesced().strides == detail::Shape{1}) {
    ops::iota(on, out.buffer().slice(0, out.size()));
  } else {
    const Buffer<T> numbers = on.scratch<T>(out.size());
    ops::iota(on, numbers);
    ops::copy(on, numbers.view(out.shape()), out);
  }
}
template <concepts::IntegerData Out>
void iota(const Out& out) {
  ops::iota(out.device(), out);
}

template <class Unused = void>
detail::WrongArguments iota(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>, "cube: ops::iota takes (out): a Buffer or TensorView of integers");
  return {};
}

}  // namespace cube::ops
