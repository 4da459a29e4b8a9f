// The sorts that find an order and then gather: sort_by, whose keys come from a lambda, and sort with structs as
// values.
#pragma once

#include <cube/ops/iota.hpp>
#include <cube/ops/sort.hpp>
#include <cube/ops/structs.hpp>

namespace cube {
namespace concepts {

/// A lambda that takes an element of `In`, which may be a struct, and gives its key.
template <class F, class In>
concept KeyFunction = (ScalarData<In> || StructData<In>)&&ScalarFunction<F, typename In::value_type>;

}  // namespace concepts

namespace ops {
namespace detail::sorting {

/// Sorts the keys, and moves the elements of `in` to `out` in their order. Only positions go through the passes of the
/// sort, so each element moves once, however large it is.
template <class Key, class T>
void sort_and_gather(const DeviceOrStream& on, const SortCall& call, const TensorView<Key>& keys,
                     const Buffer<raw_t<Key>>& sorted_keys, const TensorView<T>& in, const TensorView<T>& out) {
  const bool needs_copy = !is_contiguous(in) || overlaps(in, as_view(sorted_keys));
  const Buffer<T> table = needs_copy ? on.scratch<T>(call.count()) : in.buffer();
  if (needs_copy) ops::copy(on, in, table);
  const Buffer<u32> order = on.scratch<u32>(call.count());
  ops::iota(on, order);
  call.run<Key, u32>({call.source<Key>(keys, sorted_keys, order), call.source<Key>(as_view(order), order, sorted_keys)},
                     {sorted_keys, order});
  ops::gather(on, table, order.view(out.shape()), out);
}

}  // namespace detail::sorting

/// The `sort` of pairs, for values that are structs.
template <concepts::ScalarData Keys, concepts::StructData Values, concepts::ScalarData KeysOut,
          concepts::DataLike<Values> ValuesOut>
void sort(const DeviceOrStream& on, const Keys& keys, const Values& values, const KeysOut& sorted_keys,
          const ValuesOut& sorted_values, const SortOptions& options = {}) {
  using namespace detail::sorting;
  using Key = detail::element_t<Keys>;
  const SortCall call("sort", on, detail::shape_of_argument(keys), options);
  const auto [keys_in, values_in, keys_out, values_out] = call.pairs(keys, values, sorted_keys, sorted_values);
  const Buffer<raw_t<Key>> sorted = call.destination<Key>(keys_out);
  sort_and_gather(on, call, keys_in, sorted, values_in, values_out);
  call.deliver<Key>(sorted, keys_out);
}
template <concepts::ScalarData Keys, concepts::StructData Values, concepts::ScalarData KeysOut,
          concepts::DataLike<Values> ValuesOut>
void sort(const Keys& keys, const Values& values, const KeysOut& sorted_keys, const ValuesOut& sorted_values,
          const SortOptions& options = {}) {
  ops::sort(sorted_keys.device(), keys, values, sorted_keys, sorted_values, options);
}

/// Sorts scalars or structs by the scalar that `key_of` gives for each. It is called once for each element, as by
/// `map`.
template <class In, concepts::KeyFunction<In> F, concepts::DataLike<In> Out>
void sort_by(const DeviceOrStream& on, const F& key_of, const In& in, const Out& out, const SortOptions& options = {}) {
  using namespace detail::sorting;
  using Result = value_t<decltype(key_of(std::declval<Var<detail::element_t<In>>>()))>;
  using Key = std::conditional_t<std::is_same_v<Result, usize>, u64, Result>;
  const SortCall call("sort_by", on, detail::shape_of_argument(in), options);
  const auto from = call.input("the input", in), to = call.output("the output", out);
  const TensorView<Key> keys = detail::scratch_tensor<Key>(on, from.shape());
  ops::map(on, key_of, from, keys);
  sort_and_gather(on, call, keys, as_raw(keys).buffer(), from, to);
}
template <class In, concepts::KeyFunction<In> F, concepts::DataLike<In> Out>
void sort_by(const F& key_of, const In& in, const Out& out, const SortOptions& options = {}) {
  ops::sort_by(out.device(), key_of, in, out, options);
}

template <class Unused = void>
detail::WrongArguments sort_by(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::sort_by takes (key_of, in, out [, options]): a lambda from an element to a scalar, two "
                "Buffers or TensorViews of one type of scalar or struct, and SortOptions");
  return {};
}
CUBE_DETAIL_ALSO_WITH_OPTIONS(sort_by, SortOptions)

}  // namespace ops
}  // namespace cube
