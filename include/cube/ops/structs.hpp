// The overloads of map, copy, fill, sum, gather and scatter for buffers and views of structs.
#pragma once

#include <cube/ops/gather.hpp>
#include <cube/ops/map.hpp>
#include <cube/ops/reduce.hpp>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

namespace cube {
namespace concepts {

/// A Buffer or a TensorView of structs.
template <class H>
concept StructData = BufferOrView<H> && Struct<typename H::value_type>;

/// What `map` takes if one of its arguments has structs. A struct of the host stands for every element.
template <class A>
concept StructMapInput = MapInput<A> || StructData<A> || cube::detail::Adapted<A>;

}  // namespace concepts

namespace ops::detail {

template <concepts::StructData Input>
struct MapValue<Input> : std::type_identity<element_t<Input>> {};
template <cube::detail::Adapted Input>
struct MapValue<Input> : std::type_identity<Input> {};

template <class Input>
using StructMapParameter =
    std::conditional_t<concepts::BufferOrView<Input>, Tensor<const map_value_t<Input>>, Var<map_value_t<Input>>>;

/// A unit takes one element.
template <class Out, class... Input>
const auto& struct_map_kernel(Bounds bounds) {
  const auto body = [](Comptime<DeviceFunction<Out(map_value_t<Input>...)>> f, Var<usize> count, Tensor<Out> out,
                       StructMapParameter<Input>... in) {
    const auto read = []<class P>(const P& input) {
      if constexpr (concepts::AnySlice<P>) {
        return input[offset_of(input, absolute_pos())];
      } else {
        return input;
      }
    };
    if_(absolute_pos() < count, [&] { out[offset_of(out, absolute_pos())] = (*f)(read(in)...); });
  };
  return kernel_of("ops_map", body, bounds);
}

template <class T>
TensorView<T> coalesced(const TensorView<T>& view) {
  return Layout::with_signs(view).coalesced().applied_to(view);
}

template <class S>
TensorView<S> contiguous_copy(const DeviceOrStream& on, const TensorView<S>& in);

template <class F, class Out, class... Input>
void run_struct_map(const DeviceOrStream& on, const char* name, const F& f, const Out& out, const Input&... in) {
  using Result = element_t<Out>;
  const TensorView<Result> to = [&] {
    const auto stored = broadcast_output(name, {shape_of_argument(in)...}, out);
    if constexpr (std::is_same_v<Result, bool>) {
      return stored.template reinterpret<bool>();
    } else {
      return stored;
    }
  }();
  if (to.size() == 0) return;
  const auto argument = [&]<class A>(const A& input) {
    if constexpr (concepts::BufferOrView<A>) {
      const auto& from = as_view(input);
      const bool is_clobbered = overlaps(from, to) && !is_in_place(from, to);
      return coalesced((is_clobbered ? contiguous_copy(on, from) : from).broadcast(to.shape()));
    } else {
      return input;
    }
  };
  const auto erased = DeviceFunction<Result(map_value_t<Input>...)>::traced("ops_map", on.target(), f);
  using Passed = std::tuple<decltype(argument(in))...>;
  const auto launch = [&]<class... A>(const A&... arguments) {
    on.launch(struct_map_kernel<Result, A...>(erased.bounds()), cover_units(to.size()), erased, to.size(),
              coalesced(to), arguments...);
  };
  std::apply(launch, Passed{argument(in)...});
}

inline constexpr auto same_value = [](const auto& x) { return x; };

template <class S>
TensorView<S> contiguous_copy(const DeviceOrStream& on, const TensorView<S>& in) {
  const TensorView<S> copy = scratch_tensor<S>(on, in.shape());
  run_struct_map(on, "copy", same_value, copy, in);
  return copy;
}

inline constexpr auto unaliased_structs = [](const DeviceOrStream& on, const auto& in, const auto& out) {
  return overlaps(in, out) || in.is_reversed() ? contiguous_copy(on, in) : in;
};

template <class First, class... Rest>
First first_of(cube::detail::List<First, Rest...>);

/// The type of a struct's first scalar.
template <class S>
struct FirstScalar : std::type_identity<S> {};
template <concepts::Struct S>
struct FirstScalar<S> : FirstScalar<decltype(detail::first_of(cube::detail::MemberTypes<S>()))> {};

template <class H>
using component_of = typename FirstScalar<element_t<H>>::type;

}  // namespace ops::detail

namespace concepts {

/// A lambda, its inputs and an output, of which at least one has structs.
template <class F, class... A>
concept StructMapArguments =
    !std::derived_from<F, DeviceOrStream> && (StructMapInput<A> && ...) && !(MapInput<A> && ...) &&
    BufferOrView<std::tuple_element_t<sizeof...(A) - 1, std::tuple<A...>>>;

/// Structs that consist of numbers of one type.
template <class H>
concept SummableStructData = StructData<H> && StructOf<typename H::value_type, ops::detail::component_of<H>> &&
    !std::same_as<ops::detail::component_of<H>, bool>;

}  // namespace concepts

namespace ops {

/// `f` gets a `Var` of each input's type, and returns a value of the output's.
template <class F, class... A>
requires concepts::StructMapArguments<F, A...>
void map(const DeviceOrStream& on, const F& f, const A&... arguments) {
  const auto all = std::tie(arguments...);
  const auto run = [&]<std::size_t... k>(std::index_sequence<k...>) {
    detail::run_struct_map(on, "map", f, std::get<sizeof...(k)>(all), std::get<k>(all)...);
  };
  run(std::make_index_sequence<sizeof...(A) - 1>());
}
template <class F, class... A>
requires concepts::StructMapArguments<F, A...>
void map(const F& f, const A&... arguments) {
  ops::map(std::get<sizeof...(A) - 1>(std::tie(arguments...)).device(), f, arguments...);
}

template <concepts::StructData In, concepts::DataLike<In> Out>
void copy(const DeviceOrStream& on, const In& in, const Out& out) {
  detail::run_struct_map(on, "copy", detail::same_value, out, in);
}
template <concepts::StructData In, concepts::DataLike<In> Out>
void copy(const In& in, const Out& out) {
  ops::copy(out.device(), in, out);
}

template <concepts::StructData Out>
void fill(const DeviceOrStream& on, const typename Out::value_type& value, const Out& out) {
  detail::run_struct_map(on, "fill", detail::same_value, out, value);
}
template <concepts::StructData Out>
void fill(const typename Out::value_type& value, const Out& out) {
  ops::fill(out.device(), value, out);
}

template <concepts::StructData Table, concepts::IntegerData Indices, concepts::DataLike<Table> Out>
void gather(const DeviceOrStream& on, const Table& table, const Indices& indices, const Out& out) {
  detail::run_gather(on, table, indices, out, detail::unaliased_structs);
}
template <concepts::StructData Table, concepts::IntegerData Indices, concepts::DataLike<Table> Out>
void gather(const Table& table, const Indices& indices, const Out& out) {
  ops::gather(out.device(), table, indices, out);
}

template <concepts::StructData In, concepts::IntegerData Indices, concepts::DataLike<In> Table>
void scatter(const DeviceOrStream& on, const In& in, const Indices& indices, const Table& table) {
  detail::run_scatter(on, in, indices, table, detail::unaliased_structs);
}
template <concepts::StructData In, concepts::IntegerData Indices, concepts::DataLike<In> Table>
void scatter(const In& in, const Indices& indices, const Table& table) {
  ops::scatter(table.device(), in, indices, table);
}

/// Sums each member on its own.
template <concepts::SummableStructData In, concepts::DataLike<In> Out>
void sum(const DeviceOrStream& on, const In& in, proxy::ReductionAxis axis, const Out& out) {
  using namespace detail;
  using T = component_of<In>;
  const ReductionCall call("sum", in, axis, out);
  if (const std::optional<u64> along = call.axis())
    return ops::sum(on, as_view(in).template components<T>(), *along, call.output().template components<T>());
  auto line = coalesced(as_view(in));
  if (line.rank() != 1) line = coalesced(contiguous_copy(on, line));
  ops::sum(on, line.template components<T>(), 0, call.output().reshape({}).template components<T>());
}
template <concepts::SummableStructData In, concepts::DataLike<In> Out>
void sum(const In& in, proxy::ReductionAxis axis, const Out& out) {
  ops::sum(out.device(), in, axis, out);
}
template <concepts::SummableStructData In, concepts::DataLike<In> Out>
void sum(const DeviceOrStream& on, const In& in, const Out& out) {
  ops::sum(on, in, proxy::ReductionAxis(), out);
}
template <concepts::SummableStructData In, concepts::DataLike<In> Out>
void sum(const In& in, const Out& out) {
  ops::sum(out.device(), in, out);
}

}  // namespace ops
}  // namespace cube
