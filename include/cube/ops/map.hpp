// The public functions map, copy and fill, which compute each element of the output on its own.
#pragma once

#include <concepts>
#include <cube/ops/map/elementwise.hpp>
#include <cube/ops/map/overlap.hpp>
#include <cube/ops/map/transpose.hpp>
#include <tuple>
#include <utility>
#include <vector>

namespace cube::ops::detail {

/// The type of the value that the user's lambda gets for an input.
template <class Input>
struct MapValue : std::type_identity<value_t<Input>> {};
template <concepts::ScalarData Input>
struct MapValue<Input> : std::type_identity<element_t<Input>> {};

template <class Input>
using map_value_t = typename MapValue<Input>::type;

/// `k` counts the inputs among the arguments `A`, and the output follows them.
template <class F, class InputIndices, class Arguments>
inline constexpr bool can_map = false;
template <class F, std::size_t... k, class A>
inline constexpr bool can_map<F, std::index_sequence<k...>, A> =
    concepts::ScalarData<std::tuple_element_t<sizeof...(k), A>>&&
        concepts::ScalarFunction<F, map_value_t<std::tuple_element_t<k, A>>...>;

/// The output as a view, after checking that all inputs broadcast to it.
template <class Out>
auto broadcast_output(const char* name, const std::vector<Shape>& inputs, const Out& out) {
  auto view = output_view(name, out, common_shape(inputs));
  check_broadcasts(name, inputs, view.shape());
  return view;
}

/// An input as the kernels take it.
template <class Input, class Out>
auto map_input(const DeviceOrStream& on, const Input& input, const TensorView<Out>& out) {
  if constexpr (concepts::ScalarData<Input>) {
    return elementwise_input(on, as_stored(input), out);
  } else {
    return static_cast<stored_t<value_t<Input>>>(input);
  }
}

/// Takes the transposing kernel if a single input calls for it, and otherwise the elementwise one.
template <class Out, class... Input>
void launch_map(const DeviceOrStream& on, const MapFunction<Out, Input...>& f, const TensorView<Out>& out,
                const Input&... in) {
  if constexpr (sizeof...(Input) == 1 && (concepts::ScalarData<Input> && ...)) {
    if (!out.is_reversed() && !(in.is_reversed() || ...) && try_transpose(on, f, in..., out)) return;
  }
  run_elementwise(on, f, out, in...);
}

template <class F, class Out, class... Input>
void run_map(const DeviceOrStream& on, const F& f, const Out& out, const Input&... in) {
  using Result = element_t<Out>;
  const auto to = broadcast_output("map", {shape_of_argument(in)...}, out);
  if (to.size() == 0) return;
  const auto on_stored = [&](const Var<stored_t<map_value_t<Input>>>&... x) {
    return cast<Result>(f(Var<map_value_t<Input>>(cast<map_value_t<Input>>(x))...));
  };
  using Erased = DeviceFunction<stored_t<Result>(stored_t<map_value_t<Input>>...)>;
  launch_map(on, Erased::traced("ops_map", on.target(), on_stored), to, map_input(on, in, to)...);
}

}  // namespace cube::ops::detail

namespace cube::concepts {

template <class A>
concept MapInput = ScalarData<A> || HostNumber<A>;

/// A lambda, its inputs and then an output. The lambda gives a scalar for one element of each input.
template <class F, class... A>
concept MapArguments =
    !std::derived_from<F, DeviceOrStream> && sizeof...(A) > 0 &&
    (MapInput<A> && ...) && ops::detail::can_map<F, std::make_index_sequence<sizeof...(A) - 1>, std::tuple<A...>>;

}  // namespace cube::concepts

namespace cube::ops {

/// `map(f, inputs..., out)` sets each element of `out` to `f` of the inputs' elements there, in one kernel. An input is
/// a buffer or a view, which is broadcast to the output's shape, or a host number.
template <class F, class... A>
requires concepts::MapArguments<F, A...>
void map(const DeviceOrStream& on, const F& f, const A&... arguments) {
  const auto all = std::tie(arguments...);
  const auto run = [&]<std::size_t... k>(std::index_sequence<k...>) {
    detail::run_map(on, f, std::get<sizeof...(k)>(all), std::get<k>(all)...);
  };
  run(std::make_index_sequence<sizeof...(A) - 1>());
}
template <class F, class... A>
requires concepts::MapArguments<F, A...>
void map(const F& f, const A&... arguments) {
  ops::map(std::get<sizeof...(A) - 1>(std::tie(arguments...)).device(), f, arguments...);
}

template <class Unused = void>
detail::WrongArguments map(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::map takes (f, inputs..., out): inputs that are Buffers, TensorViews or host numbers, a "
                "Buffer or TensorView as the output, and a lambda that takes one value for each input and returns "
                "a scalar");
  return {};
}

/// Copies between any strides. It broadcasts, and converts as `cast` does.
template <concepts::ScalarData In, concepts::ScalarData Out>
void copy(const DeviceOrStream& on, const In& in, const Out& out) {
  using namespace detail;
  const auto to = broadcast_output("copy", {shape_of_argument(in)}, out);
  if (to.size() == 0) return;
  const auto from = elementwise_input(on, as_stored(in), to);
  const auto convert = DeviceFunction<stored_t<element_t<Out>>(stored_t<element_t<In>>)>::stateless(
      [](const auto& x) { return cast<element_t<Out>>(x); }, Bounds::unchecked);
  launch_map(on, convert, to, from);
}
template <concepts::ScalarData In, concepts::ScalarData Out>
void copy(const In& in, const Out& out) {
  ops::copy(out.device(), in, out);
}

template <class Unused = void>
detail::WrongArguments copy(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::copy takes (in, out): Buffers or TensorViews of scalars. Structs need "
                "<cube/ops/structs.hpp>, and an output of the same type. Host data needs upload or write");
  return {};
}

/// Sets every element to a host number that fits its type. The number may also come after the output.
template <concepts::ScalarData Out, concepts::NumberFor<Out> N>
void fill(const DeviceOrStream& on, N value, const Out& out) {
  using namespace detail;
  using T = element_t<Out>;
  run_elementwise(on, identity_function<stored_t<T>>(), output_view("fill", out, {}),
                  stored_t<T>{checked_number<T>("fill", value)});
}
template <concepts::ScalarData Out, concepts::NumberFor<Out> N>
void fill(N value, const Out& out) {
  ops::fill(out.device(), value, out);
}
template <concepts::ScalarData Out, concepts::NumberFor<Out> N>
void fill(const DeviceOrStream& on, const Out& out, N value) {
  ops::fill(on, value, out);
}
template <concepts::ScalarData Out, concepts::NumberFor<Out> N>
void fill(const Out& out, N value) {
  ops::fill(out.device(), value, out);
}

template <class Unused = void>
detail::WrongArguments fill(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::fill takes (value, out): a host number, and a Buffer or TensorView of scalars. The "
                "value may be a float only if the elements are floats");
  return {};
}

}  // namespace cube::ops
