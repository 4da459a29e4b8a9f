// Checks the axes and the outputs of the transforms.
#pragma once

#include <algorithm>
#include <cube/ops/common/arguments.hpp>
#include <type_traits>
#include <vector>

namespace cube::ops::detail::fourier {

/// Bluestein's algorithm squares an index in 64 bits.
inline constexpr u64 max_length = u64{1} << 32;

/// The axes as numbers from 0.
inline AxisOrder checked_axes(const char* name, const Shape& shape, const std::vector<int>& named) {
  if (named.empty()) refuse(name, "the list of axes is empty. Name at least one");
  const auto rank = std::ssize(shape);
  AxisOrder axes;
  for (const int given : named) {
    if (given < -rank || given >= rank)
      refuse(name, "the input, of shape ", shape, ", has no axis ", given, ". Count its axes from 0, or back from -1");
    const auto axis = static_cast<u64>(given < 0 ? given + rank : given);
    if (std::ranges::count(axes, axis) != 0) refuse(name, "axis ", axis, " is named twice. Name each axis once");
    if (shape[axis] > max_length)
      refuse(name, "axis ", axis, " has ", shape[axis], " points. Transform at most ", max_length, " along one axis");
    axes.push_back(axis);
  }
  return axes;
}

/// The shape of the spectrum of real data.
inline Shape halved(Shape shape, u64 axis) {
  if (shape[axis] != 0) shape[axis] = shape[axis] / 2 + 1;
  return shape;
}

/// The type of the parts of a handle's complex numbers.
template <class H>
using part_t = typename element_t<H>::value_type;

/// A complex output as a view of scalars.
template <class Out>
auto complex_output(const char* name, const Shape& in, const Out& out, const Shape& result) {
  auto view = as_view(out);
  if constexpr (std::is_same_v<Out, Buffer<element_t<Out>>>) {
    if (out.size() == element_count(result)) view = out.view(result);
  }
  if (view.shape() != result) {
    refuse(name, "the input has the shape ", in, ", and the output ", view.shape(), ". Give the output the shape ",
           result);
  }
  if (Layout::unflipped(view).repeats_elements())
    refuse(name, "the output's strides ", view.signed_strides(),
           " hold some element twice. Give each result a place of its own");
  return view.template components<part_t<Out>>();
}

/// The output of an inverse real transform. Its extent along `axis` may be even or odd, and a Buffer takes either.
template <class Out>
auto real_output(const char* name, const Shape& spectrum, const Out& out, u64 axis) {
  Shape odd = spectrum, even = spectrum;
  if (spectrum[axis] > 1) {
    odd[axis] = 2 * spectrum[axis] - 1;
    even[axis] = odd[axis] - 1;
  }
  auto view = output_view(name, out, out.size() == element_count(odd) ? odd : even);
  if (view.shape() != odd && view.shape() != even) {
    refuse(name, "the input has the shape ", spectrum, ", and the output ", view.shape(),
           ". Give the output the shape ", even, odd == even ? "" : message(" or ", odd));
  }
  return view;
}

}  // namespace cube::ops::detail::fourier
