// Compound assignments, atomic additions, sums and shuffles of whole structs.
#pragma once

#include <concepts>
#include <cube/lang/atomics.hpp>
#include <cube/lang/cube_wide.hpp>
#include <cube/lang/structs/proxies.hpp>
#include <type_traits>
#include <vector>

namespace cube {
namespace detail {

template <class X>
using StructOfDevice = typename std::remove_cvref_t<X>::DetailType;

template <class X>
concept StructVariable = DeviceStruct<X> && std::same_as<std::remove_cvref_t<X>, Var<StructOfDevice<X>>>;

/// Calls `visit` with a std::type_identity of each scalar of `S`, at any depth, in the order of its parts.
template <class S, class Visit>
void for_each_scalar_type(const Visit& visit) {
  if constexpr (is_std_array<S>) {
    for (std::size_t k = 0; k < std::tuple_size_v<S>; ++k) for_each_scalar_type<typename S::value_type>(visit);
  } else if constexpr (Struct<S>) {
    [&]<class... M>(List<M...>) { (for_each_scalar_type<M>(visit), ...); }(MemberTypes<S>());
  } else {
    visit(std::type_identity<S>());
  }
}

/// The struct of `function(scalar, k)` for the `k`th scalar of `x`.
template <DeviceStruct X, class F>
Var<StructOfDevice<X>> map_scalars(const X& x, const F& function) {
  const std::vector<ir::Value> values = record::values_of(x.detail_parts);
  Var<StructOfDevice<X>> results;
  std::size_t k = 0;
  for_each_scalar_type<StructOfDevice<X>>([&]<class T>(std::type_identity<T>) {
    results.detail_parts[k].lvalue.write(recorded_as<T>(function(proxy::Value<T>(values[k]), k)));
    ++k;
  });
  return results;
}

}  // namespace detail

// A variable of a struct has `v += x` wherever `v + x` gives that struct. An element has it wherever a variable does,
// so the user may define either operator.
#define CUBE_COMPOUND(symbol, compound)                                                                     \
  template <class S, class X>                                                                               \
  requires concepts::Struct<S> && requires(const Var<S>& v, X x) {                                          \
    { v symbol x } -> std::convertible_to<Var<S>>;                                                          \
  }                                                                                                         \
  Var<S>& operator compound(Var<S>& target, X x) { return target = Var<S>(target symbol x); }               \
  template <concepts::DeviceStruct P, class X>                                                              \
  requires(!detail::StructVariable<P>) && requires(Var<detail::StructOfDevice<P>> v, X x) { v compound x; } \
  auto operator compound(P&& element, X x) {                                                                \
    Var<detail::StructOfDevice<P>> updated = element;                                                       \
    updated compound x;                                                                                     \
    return static_cast<P&&>(element) = updated;                                                             \
  }
CUBE_COMPOUND(+, +=)
CUBE_COMPOUND(-, -=)
CUBE_COMPOUND(*, *=)
CUBE_COMPOUND(/, /=)
#undef CUBE_COMPOUND

/// Adds each scalar with an atomic of its own, and returns their old values.
template <class S>
requires concepts::Struct<S> Var<S> atomic_add(proxy::Element<S>&& element, const std::type_identity_t<Var<S>>& x,
                                               Order order = Order::relaxed, Scope scope = Scope::device) {
  return detail::map_scalars(x, [&]<class T>(const proxy::Value<T>& scalar, std::size_t k) {
    return cube::atomic_add(proxy::Element<T>(element.detail_parts[k].lvalue), scalar, order, scope);
  });
}

// Each of these works on every scalar of a struct.
#define CUBE_REDUCTION(name)                                                                                \
  template <concepts::DeviceStruct X>                                                                       \
  auto name(const X& x, SourceLocation at = SourceLocation::here()) {                                       \
    return detail::map_scalars(x, [&](const auto& scalar, std::size_t) { return cube::name(scalar, at); }); \
  }
CUBE_REDUCTION(plane_sum)
CUBE_REDUCTION(plane_min)
CUBE_REDUCTION(plane_max)
CUBE_REDUCTION(cube_sum)
CUBE_REDUCTION(cube_min)
CUBE_REDUCTION(cube_max)
#undef CUBE_REDUCTION

#define CUBE_SHUFFLE(name)                                                                                 \
  template <concepts::DeviceStruct X>                                                                      \
  auto name(const X& x, proxy::Index n) {                                                                  \
    return detail::map_scalars(x, [&](const auto& scalar, std::size_t) { return cube::name(scalar, n); }); \
  }
CUBE_SHUFFLE(plane_broadcast)
CUBE_SHUFFLE(plane_shuffle)
CUBE_SHUFFLE(plane_shuffle_xor)
CUBE_SHUFFLE(plane_shuffle_up)
CUBE_SHUFFLE(plane_shuffle_down)
#undef CUBE_SHUFFLE

}  // namespace cube
