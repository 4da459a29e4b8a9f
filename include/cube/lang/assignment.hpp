// Compound assignment, increment, decrement and swap, on variables, lanes and elements alike.
#pragma once

#include <cube/lang/operators.hpp>
#include <cube/lang/values/element.hpp>
#include <cube/lang/values/variable.hpp>
#include <type_traits>

namespace cube {
namespace detail {

template <class P>
concept IsVariable = std::is_base_of_v<proxy::Variable<value_t<P>>, std::remove_cvref_t<P>>;
template <class P>
concept IsElement = requires {
  std::remove_cvref_t<P>::detail_expect_writable();
};

/// What may be written, as a forwarding reference deduces it: a variable, or an element that has no name.
template <class P>
concept Assignable =
    !std::is_const_v<std::remove_reference_t<P>> && (IsVariable<P> || (IsElement<P> && !std::is_reference_v<P>));

/// Where `target` lives. If it cannot be written, the compiler says why and what to do.
template <class P>
record::Place place_to_write(const std::remove_reference_t<P>& target) {
  if constexpr (Assignable<P>) {
    if constexpr (IsElement<P>) target.detail_expect_writable();
    return Access::place(target);
  } else {
    target.detail_refuse_assignment();
    return {};
  }
}

/// Replaces what `target` holds by `op` of that and `x`. It gives the old value if asked to; otherwise a variable
/// gives itself and an element its new value.
template <ir::Op op, bool gives_old, class P, class X>
decltype(auto) update(P&& target, const X& x) {
  using V = value_t<P>;
  const record::Place place = place_to_write<P>(target);
  const ir::Value old = place.read(), now = recorded_as<V>(apply_binary<op>(proxy::Value<V>(old), x));
  place.write(now);
  if constexpr (gives_old || !std::is_reference_v<P>) {
    return proxy::Value<V>(gives_old ? old : now);
  } else {
    return target;
  }
}

}  // namespace detail

#define CUBE_COMPOUND(symbol, compound, op)                                                            \
  template <detail::DeviceValue P, detail::Operand X>                                                  \
  requires(!detail::IntegerDivisor<ir::Op::op, X>) decltype(auto) operator compound(P&& target, X x) { \
    return detail::update<ir::Op::op, false>(static_cast<P&&>(target), x);                             \
  }
CUBE_DETAIL_BINARY_OPERATORS(CUBE_COMPOUND)
#undef CUBE_COMPOUND

#define CUBE_STEP(symbol, op)                                              \
  template <detail::DeviceValue P>                                         \
  decltype(auto) operator symbol(P&& target) {                             \
    return detail::update<ir::Op::op, false>(static_cast<P&&>(target), 1); \
  }                                                                        \
  template <detail::DeviceValue P>                                         \
  decltype(auto) operator symbol(P&& target, int) {                        \
    return detail::update<ir::Op::op, true>(static_cast<P&&>(target), 1);  \
  }
CUBE_STEP(++, add)
CUBE_STEP(--, sub)
#undef CUBE_STEP

/// Exchanges two variables, lanes or elements of one type.
template <detail::DeviceValue A, detail::DeviceValue B>
void swap(A&& a, B&& b) {
  static_assert(std::same_as<value_t<A>, value_t<B>>,
                "cube: swap needs two things of one type. Assign with cast<T>(x)");
  const detail::record::Place first = detail::place_to_write<A>(a), second = detail::place_to_write<B>(b);
  const ir::Value from_first = first.read(), from_second = second.read();
  first.write(from_second);
  second.write(from_first);
}

}  // namespace cube
