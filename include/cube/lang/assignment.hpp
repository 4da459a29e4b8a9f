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

/// A variable, or an element that is an rvalue. `P` is the type that a forwarding reference deduces.
template <class P>
concept Assignable =
    !std::is_const_v<std::remove_reference_t<P>> && (IsVariable<P> || (IsElement<P> && !std::is_reference_v<P>));

/// The LValue behind `target`. If it cannot be written, a static_assert says why and what to do.
template <class P>
record::LValue writable_lvalue(const std::remove_reference_t<P>& target) {
  if constexpr (Assignable<P>) {
    if constexpr (IsElement<P>) target.detail_expect_writable();
    return Access::lvalue(target);
  } else {
    target.detail_refuse_assignment();
    return {};
  }
}

/// Records `target = op(target, x)`. With `returns_old` it returns the old value. Otherwise it returns a variable by
/// reference, or the new value of an element.
template <ir::Op op, bool returns_old, class P, class X>
decltype(auto) update(P&& target, const X& x) {
  using V = value_t<P>;
  const record::LValue lvalue = writable_lvalue<P>(target);
  const ir::Value old = lvalue.read();
  const ir::Value updated = recorded_as<V>(apply_binary<op>(proxy::Value<V>(old), x));
  lvalue.write(updated);
  if constexpr (returns_old || !std::is_reference_v<P>) {
    return proxy::Value<V>(returns_old ? old : updated);
  } else {
    return target;
  }
}

}  // namespace detail

#define CUBE_COMPOUND(symbol, compound, op)                                                              \
  template <concepts::DeviceValue P, concepts::Operand X>                                                \
  requires(!concepts::IntegerDivisor<ir::Op::op, X>) decltype(auto) operator compound(P&& target, X x) { \
    return detail::update<ir::Op::op, false>(static_cast<P&&>(target), x);                               \
  }
CUBE_DETAIL_BINARY_OPERATORS(CUBE_COMPOUND)
#undef CUBE_COMPOUND

#define CUBE_STEP(symbol, op)                                              \
  template <concepts::DeviceValue P>                                       \
  decltype(auto) operator symbol(P&& target) {                             \
    return detail::update<ir::Op::op, false>(static_cast<P&&>(target), 1); \
  }                                                                        \
  template <concepts::DeviceValue P>                                       \
  decltype(auto) operator symbol(P&& target, int) {                        \
    return detail::update<ir::Op::op, true>(static_cast<P&&>(target), 1);  \
  }
CUBE_STEP(++, add)
CUBE_STEP(--, sub)
#undef CUBE_STEP

/// Exchanges two variables, lanes or elements of one type.
template <concepts::DeviceValue A, concepts::DeviceValue B>
void swap(A&& a, B&& b) {
  static_assert(std::same_as<value_t<A>, value_t<B>>,
                "cube: swap needs two things of one type. Assign with cast<T>(x)");
  const detail::record::LValue first = detail::writable_lvalue<A>(a), second = detail::writable_lvalue<B>(b);
  const ir::Value from_first = first.read(), from_second = second.read();
  first.write(from_second);
  second.write(from_first);
}

}  // namespace cube
