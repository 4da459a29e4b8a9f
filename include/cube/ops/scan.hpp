// The public prefix sums, inclusive_sum and exclusive_sum, which take one pass over the data.
#pragma once

#include <cube/ops/map/overlap.hpp>
#include <cube/ops/scan/kernel.hpp>

namespace cube::ops {
namespace detail {

template <class In, class Out>
void run_scan(const DeviceOrStream& on, const char* name, bool is_inclusive, const In& in, const Out& out) {
  const auto from = as_stored(in);
  const auto to = output_view(name, out, from.shape());
  if (to.shape() != from.shape() && to.shape() != Shape{from.size()}) {
    refuse(name, "the input has the shape ", from.shape(), " and the output ", to.shape(),
           ". Give the output the input's shape, or one axis of as many elements");
  }
  if (from.size() != 0) launch_scan(on, is_inclusive, unaliased_or_in_place(on, from, to), to);
}

}  // namespace detail

/// Each element of `out` gets the sum of the input up to and including its own position, in row-major order. The types
/// are those of `sum`.
template <concepts::ScalarData In, concepts::NumberData Out>
void inclusive_sum(const DeviceOrStream& on, const In& in, const Out& out) {
  detail::run_scan(on, "inclusive_sum", true, in, out);
}
template <concepts::ScalarData In, concepts::NumberData Out>
void inclusive_sum(const In& in, const Out& out) {
  ops::inclusive_sum(out.device(), in, out);
}

template <class Unused = void>
detail::WrongArguments inclusive_sum(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::inclusive_sum takes (in, out): Buffers or TensorViews of scalars. The output cannot be "
                "of bool");
  return {};
}

/// The same without the element at its own position, so the first result is zero.
template <concepts::ScalarData In, concepts::NumberData Out>
void exclusive_sum(const DeviceOrStream& on, const In& in, const Out& out) {
  detail::run_scan(on, "exclusive_sum", false, in, out);
}
template <concepts::ScalarData In, concepts::NumberData Out>
void exclusive_sum(const In& in, const Out& out) {
  ops::exclusive_sum(out.device(), in, out);
}

template <class Unused = void>
detail::WrongArguments exclusive_sum(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::exclusive_sum takes (in, out): Buffers or TensorViews of scalars. The output cannot be "
                "of bool");
  return {};
}

}  // namespace cube::ops
