// The public functions sort and argsort, which are stable, and work along an axis or by segments.
#pragma once

#include <cube/ops/sort/call.hpp>

namespace cube::ops {

// Floats order as numbers, with -0.0 equal to 0.0 and NaN last. Offsets that are out of range or decrease fail the
// launch, and the next wait throws a BoundsError.

/// Sorts the keys into `out`, which has their shape and may be the keys themselves.
template <concepts::ScalarData Keys, concepts::ScalarData Out>
void sort(const DeviceOrStream& on, const Keys& keys, const Out& out, const SortOptions& options = {}) {
  using namespace detail::sorting;
  using Key = detail::element_t<Keys>;
  const SortCall call("sort", on, detail::shape_of_argument(keys), options);
  const auto in = call.input("the input", keys);
  const auto result = call.output("the output", out);
  const RecordBuffers<raw_t<Key>, NoValue> to{call.destination<Key>(result), {}};
  call.run<Key>({call.source<Key>(in, to.keys, to.values), {}}, to);
  call.deliver<Key>(to.keys, result);
}
template <concepts::ScalarData Keys, concepts::ScalarData Out>
void sort(const Keys& keys, const Out& out, const SortOptions& options = {}) {
  ops::sort(out.device(), keys, out, options);
}

/// Also moves each key's value with it. All four have the same shape.
template <concepts::ScalarData Keys, concepts::ScalarData Values, concepts::ScalarData KeysOut,
          concepts::ScalarData ValuesOut>
void sort(const DeviceOrStream& on, const Keys& keys, const Values& values, const KeysOut& sorted_keys,
          const ValuesOut& sorted_values, const SortOptions& options = {}) {
  using namespace detail::sorting;
  using Key = detail::element_t<Keys>;
  using Value = detail::element_t<Values>;
  const SortCall call("sort", on, detail::shape_of_argument(keys), options);
  const auto [keys_in, values_in, keys_out, values_out] = call.pairs(keys, values, sorted_keys, sorted_values);
  const RecordBuffers<raw_t<Key>, raw_t<Value>> to{call.destination<Key>(keys_out),
                                                   call.destination<Value>(values_out)};
  call.run<Key>({call.source<Key>(keys_in, to.keys, to.values), call.source<Key>(values_in, to.values, to.keys)}, to);
  call.deliver<Key>(to.keys, keys_out);
  call.deliver<Value>(to.values, values_out);
}
template <concepts::ScalarData Keys, concepts::ScalarData Values, concepts::ScalarData KeysOut,
          concepts::ScalarData ValuesOut>
void sort(const Keys& keys, const Values& values, const KeysOut& sorted_keys, const ValuesOut& sorted_values,
          const SortOptions& options = {}) {
  ops::sort(sorted_keys.device(), keys, values, sorted_keys, sorted_values, options);
}

template <class Unused = void>
detail::WrongArguments sort(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::sort takes (keys, out [, options]) or (keys, values, sorted_keys, sorted_values "
                "[, options]): Buffers or TensorViews of scalars, and SortOptions. Values that are structs need "
                "<cube/ops/sort_by.hpp>, and an output of the same type");
  return {};
}
CUBE_DETAIL_ALSO_WITH_OPTIONS(sort, SortOptions)

/// The positions along the axis from which `sort` would take its keys. With offsets, they count from the first key of
/// all, and not from that of the segment.
template <concepts::ScalarData Keys, concepts::IntegerData Indices>
void argsort(const DeviceOrStream& on, const Keys& keys, const Indices& indices, const SortOptions& options = {}) {
  using namespace detail::sorting;
  using Key = detail::element_t<Keys>;
  using Index = detail::element_t<Indices>;
  const SortCall call("argsort", on, detail::shape_of_argument(keys), options);
  const auto in = call.input("the input", keys);
  const auto result = call.output("the output", indices);
  if (call.count() != 0) detail::checked_number<Index>("argsort", call.row_length() - 1);
  const RecordBuffers<raw_t<Key>, raw_t<Index>> to{on.scratch<raw_t<Key>>(call.count()),
                                                   call.destination<Index>(result)};
  call.run<Key>({call.source<Key>(in, to.keys, to.values), {}}, to);
  call.deliver<Index>(to.values, result);
}
template <concepts::ScalarData Keys, concepts::IntegerData Indices>
void argsort(const Keys& keys, const Indices& indices, const SortOptions& options = {}) {
  ops::argsort(indices.device(), keys, indices, options);
}

template <class Unused = void>
detail::WrongArguments argsort(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::argsort takes (keys, indices [, options]): a Buffer or TensorView of scalars, one of "
                "integers, and SortOptions");
  return {};
}
CUBE_DETAIL_ALSO_WITH_OPTIONS(argsort, SortOptions)

}  // namespace cube::ops
