// The public functions sum_by_key and reduce_by_key, which give one result for each run of equal keys.
#pragma once

#include <cube/ops/reduce.hpp>
#include <cube/ops/reduce_by_key/kernel.hpp>

namespace cube::concepts {

/// Keys, an output of their type for the key of each run, and one for the number of runs.
template <class Keys, class RunKeys, class Count>
concept RunArguments = ScalarData<Keys> && DataLike<RunKeys, Keys> && IntegerData<Count>;

}  // namespace cube::concepts

namespace cube::ops {
namespace detail {

template <class T, class Keys, class In, class RunKeys, class Out, class Count>
void run_reduce_by_key(const DeviceOrStream& on, const char* name, const ScanOperator<widened_t<T>>& op,
                       const Keys& keys, const In& in, const RunKeys& run_keys, const Out& out, const Count& count) {
  check_same_elements(name, "keys", shape_of_argument(in), shape_of_argument(keys));
  const auto key_list = list_view(name, run_keys);
  const auto result_list = list_view(name, out);
  const auto runs = count_view(name, count, in.size());
  check_devices(name, on,
                {{"the list of keys", keys.device()},
                 {"the input", in.device()},
                 {"the output for the keys", run_keys.device()},
                 {"the output", out.device()},
                 {"the count", count.device()}});
  check_separate_outputs(name, key_list, result_list, runs);
  const auto readable = [&](const auto& input) {
    return flattened(unaliased(on, unaliased(on, unaliased(on, as_stored(input), key_list), result_list), runs));
  };
  launch_reduce_by_key<T>(on, op, readable(keys), readable(in), key_list, result_list, runs);
}

}  // namespace detail

// A run is a longest sequence of equal keys in row-major order. These fill `run_keys` and `out` from the start, with an
// element for each run, and `count` gets the number of runs. If they have too little room, the next wait throws a
// BoundsError.

/// The types are those of `sum`.
template <class Keys, concepts::ScalarData In, class RunKeys, concepts::NumberData Out, class Count>
requires concepts::RunArguments<Keys, RunKeys, Count>
void sum_by_key(const DeviceOrStream& on, const Keys& keys, const In& in, const RunKeys& run_keys, const Out& out,
                const Count& count) {
  using namespace detail;
  using T = widened_t<accumulator_t<element_t<In>, element_t<Out>>>;
  run_reduce_by_key<T>(on, "sum_by_key", sum_operator<T>(), keys, in, run_keys, out, count);
}
template <class Keys, concepts::ScalarData In, class RunKeys, concepts::NumberData Out, class Count>
requires concepts::RunArguments<Keys, RunKeys, Count>
void sum_by_key(const Keys& keys, const In& in, const RunKeys& run_keys, const Out& out, const Count& count) {
  ops::sum_by_key(count.device(), keys, in, run_keys, out, count);
}

template <class Unused = void>
detail::WrongArguments sum_by_key(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::sum_by_key takes (keys, in, run_keys, out, count): Buffers or TensorViews of scalars. "
                "run_keys has the type of keys, out is not of bool, and count is of integers");
  return {};
}

/// The operator is as for `inclusive_scan`: associative, but not necessarily commutative.
template <class F, class N, class Keys, class In, class RunKeys, class Out, class Count>
requires concepts::ReduceArguments<F, N, In, Out> && concepts::RunArguments<Keys, RunKeys, Count>
void reduce_by_key(const DeviceOrStream& on, const F& f, N identity, const Keys& keys, const In& in,
                   const RunKeys& run_keys, const Out& out, const Count& count) {
  using namespace detail;
  using T = reduce_operand_t<Out>;
  const char* const name = "reduce_by_key";
  run_reduce_by_key<T>(on, name, user_operator<T>(name, on.target(), f, identity), keys, in, run_keys, out, count);
}
template <class F, class N, class Keys, class In, class RunKeys, class Out, class Count>
requires concepts::ReduceArguments<F, N, In, Out> && concepts::RunArguments<Keys, RunKeys, Count>
void reduce_by_key(const F& f, N identity, const Keys& keys, const In& in, const RunKeys& run_keys, const Out& out,
                   const Count& count) {
  ops::reduce_by_key(count.device(), f, identity, keys, in, run_keys, out, count);
}

template <class Unused = void>
detail::WrongArguments reduce_by_key(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::reduce_by_key takes (f, identity, keys, in, run_keys, out, count): the operator of "
                "ops::reduce, and Buffers or TensorViews of scalars. run_keys has the type of keys, and count is of "
                "integers");
  return {};
}

}  // namespace cube::ops
