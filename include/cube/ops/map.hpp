// map, copy and fill: the operations in which each element of the output stands alone.
#pragma once

#include <concepts>
#include <cube/ops/elementwise.hpp>
#include <cube/ops/transpose.hpp>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace cube::ops {
namespace detail {

/// What the user's lambda gets of an input.
template <class Input>
struct Given : std::type_identity<value_t<Input>> {};
template <Data Input>
struct Given<Input> : ElementOf<Input> {};

template <class A>
concept MapInput = Data<A> || cube::detail::HostNumber<A>;

template <std::size_t k, class... A>
using nth_t = std::tuple_element_t<k, std::tuple<A...>>;

template <class F, class Inputs, class... A>
inline constexpr bool maps = false;
template <class F, std::size_t... k, class... A>
inline constexpr bool maps<F, std::index_sequence<k...>, A...> =
    Data<nth_t<sizeof...(k), A...>>&& Computes<F, typename Given<nth_t<k, A...>>::type...>;

/// Inputs and then an output, and a lambda that gives a scalar for one element of each input.
template <class F, class... A>
concept Maps = !std::derived_from<F, DeviceOrStream> && sizeof...(A) > 0 &&
               (MapInput<A> && ...) && maps<F, std::make_index_sequence<sizeof...(A) - 1>, A...>;

/// The shape that all broadcast to, if there is one.
inline Shape common_shape(const std::vector<Shape>& shapes) {
  Shape common;
  for (const Shape& shape : shapes) {
    if (shape.size() > common.size()) common.insert(common.begin(), shape.size() - common.size(), 1);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (u64& extent = common[axis + common.size() - shape.size()]; extent == 1) extent = shape[axis];
    }
  }
  return common;
}

/// The output, once it is known that all inputs broadcast to it.
template <class Out>
auto broadcast_output(const char* name, const std::vector<Shape>& inputs, const Out& out) {
  auto view = output_view(name, out, common_shape(inputs));
  for (std::size_t k = 0; k < inputs.size(); ++k) {
    if (broadcasts_to(inputs[k], shape_of(view))) continue;
    refuse(name,
           {"input ", k + 1, " has the shape ", list_text(inputs[k]), ", which does not broadcast to the output's ",
            shape_text(view), ". Matched from the last axis, each extent must be the output's or 1"});
  }
  return view;
}

template <class A>
Shape input_shape(const A& input) {
  if constexpr (Data<A>) {
    return shape_of(as_view(input));
  } else {
    return {};
  }
}

template <class A, class Out>
auto map_input(const DeviceOrStream& on, const A& input, const TensorView<Out>& out) {
  if constexpr (Data<A>) {
    return apart_or_in_place(on, stored(input), out);
  } else {
    return static_cast<stored_t<value_t<A>>>(input);
  }
}

template <class Out, class... Input>
void run_function(const DeviceOrStream& on, const Function<Out, input_t<Input>...>& f, const TensorView<Out>& out,
                  const Input&... in) {
  if constexpr (sizeof...(Input) == 1 && (Data<Input> && ...)) {
    if (run_transpose(on, f, in..., out)) return;
  }
  run_elementwise(on, f, out, in...);
}

template <class F, class Out, class... A>
void run_map(const DeviceOrStream& on, const F& f, const Out& out, const A&... in) {
  using Result = element_t<Out>;
  const auto to = broadcast_output("map", {input_shape(in)...}, out);
  if (count_of(shape_of(to)) == 0) return;
  const auto on_stored = [&](const Var<stored_t<typename Given<A>::type>>&... x) {
    return cast<Result>(f(Var<typename Given<A>::type>(cast<typename Given<A>::type>(x))...));
  };
  using Erased = Function<stored_t<Result>, stored_t<typename Given<A>::type>...>;
  run_function(on, Erased::traced("ops_map", out.device().target(), on_stored), to, map_input(on, in, to)...);
}

}  // namespace detail

/// `map(f, inputs..., out)` sets each element of `out` to `f` of the inputs' elements there, in one kernel. An input is
/// a buffer or a view, which is broadcast to the output's shape, or a host number.
template <class F, class... A>
requires detail::Maps<F, A...>
void map(const DeviceOrStream& on, const F& f, const A&... arguments) {
  const auto all = std::tie(arguments...);
  [&]<std::size_t... k>(std::index_sequence<k...>) {
    detail::run_map(on, f, std::get<sizeof...(k)>(all), std::get<k>(all)...);
  }
  (std::make_index_sequence<sizeof...(A) - 1>());
}
template <class F, class... A>
requires detail::Maps<F, A...>
void map(const F& f, const A&... arguments) {
  ops::map(std::get<sizeof...(A) - 1>(std::tie(arguments...)).device(), f, arguments...);
}

/// Copies between any strides. It broadcasts, and converts as `cast` does.
template <detail::Data In, detail::Data Out>
void copy(const DeviceOrStream& on, const In& in, const Out& out) {
  using namespace detail;
  const auto to = broadcast_output("copy", {input_shape(in)}, out);
  if (count_of(shape_of(to)) == 0) return;
  const auto from = apart_or_in_place(on, stored(in), to);
  const auto convert = Function<stored_t<element_t<Out>>, stored_t<element_t<In>>>::fixed(
      [](const auto& x) { return cast<element_t<Out>>(x); });
  run_function(on, convert, to, from);
}
template <detail::Data In, detail::Data Out>
void copy(const In& in, const Out& out) {
  ops::copy(out.device(), in, out);
}

/// Sets every element to a host number that fits its type. The number may also come after the output.
template <detail::Data Out, detail::NumberFor<Out> N>
void fill(const DeviceOrStream& on, N value, const Out& out) {
  using namespace detail;
  using T = element_t<Out>;
  run_elementwise(on, Function<stored_t<T>, stored_t<T>>::fixed([](const auto& x) { return x; }),
                  output_view("fill", out, {}), stored_t<T>{number_as<T>("fill", value)});
}
template <detail::Data Out, detail::NumberFor<Out> N>
void fill(N value, const Out& out) {
  ops::fill(out.device(), value, out);
}
template <detail::Data Out, detail::NumberFor<Out> N>
void fill(const DeviceOrStream& on, const Out& out, N value) {
  ops::fill(on, value, out);
}
template <detail::Data Out, detail::NumberFor<Out> N>
void fill(const Out& out, N value) {
  ops::fill(out.device(), value, out);
}

}  // namespace cube::ops
