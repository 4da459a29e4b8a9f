// Conditions, and the operations that evaluate an operand only where it is needed: &&, || and select.
#pragma once

#include <cube/lang/record/control.hpp>
#include <cube/lang/values/expression.hpp>
#include <type_traits>

namespace cube {
namespace detail {

template <class X>
concept DeviceScalar = DeviceValue<X> && !form_of<X>().is_vector();
template <class X>
concept DeviceVector = DeviceValue<X> && form_of<X>()
.is_vector();

template <class X>
ir::Value recorded_truth(const X& x) {
  static_assert(form_of<X>().scalar == Scalar::boolean, "cube: a condition must be a bool. For a number, write x != 0");
  return recorded(x);
}

namespace proxy {

/// The condition of a branch: a scalar bool, host or device.
class Condition {
 public:
  template <Operand X>
  Condition(X x, SourceLocation at = SourceLocation::here()) {
    static_assert(
        !form_of<X>().is_vector(),
        "cube: a branch needs one bool, not a vector of them. Write lane_any(v) or lane_all(v), or use select");
    Trace::current(at);
    value = recorded_truth(x);
  }

  ir::Value value;
};

/// The left side of && or ||. C++ converts to this before it evaluates the right side, so all that is recorded after
/// the mark belongs to that.
class LeftSide {
 public:
  template <DeviceScalar X>
  LeftSide(const X& x, SourceLocation at = SourceLocation::here())
      : value(Condition(x, at).value), end(Trace::current().mark()) {}

  ir::Value value;
  Mark end;
};

}  // namespace proxy

template <ir::Op op, class B>
auto short_circuit(const proxy::LeftSide& left, const B& right) {
  return proxy::Value<value_t<B>>(record::short_circuit(op, left.value, left.end, recorded_truth(right)));
}

/// Where a host operand settles the result, the device operand is left unused, and so its reads are dropped.
template <ir::Op op, class X>
auto settle(bool host, const X& device) {
  const ir::Value value = recorded_truth(device);
  const bool settles = host == (op == ir::Op::bit_or);
  return proxy::Value<value_t<X>>(settles ? record::literal(host, form_of<X>()).value : value);
}

template <ir::Op op, class A, class B>
auto lane_logic(const A& a, const B& b) {
  static_assert(std::same_as<scalar_t<A>, bool>, "cube: && and || need bools. For a number, write x != 0");
  return detail::apply<op>(a, b);
}

template <class Arm>
struct ArmResult {
  using type = Arm;
};
template <std::invocable Arm>
struct ArmResult<Arm> {
  using type = std::remove_cvref_t<std::invoke_result_t<Arm>>;
};

/// A value, or a lambda that gives one.
template <class X>
concept Arm = Operand<typename ArmResult<X>::type>;

template <class V, class X>
ir::Value recorded_arm(const X& arm) {
  if constexpr (Operand<X>) {
    return recorded_as<V>(arm);
  } else {
    return recorded_as<V>(arm());
  }
}

}  // namespace detail

// A host operand on either side needs an overload that matches exactly, or the built-in operator would compete.
#define CUBE_LOGIC(symbol, op)                                         \
  template <detail::DeviceValue B>                                     \
  auto operator symbol(const detail::proxy::LeftSide& a, const B& b) { \
    return detail::short_circuit<ir::Op::op>(a, b);                    \
  }                                                                    \
  template <detail::DeviceVector A, detail::DeviceValue B>             \
  auto operator symbol(const A& a, const B& b) {                       \
    return detail::lane_logic<ir::Op::op>(a, b);                       \
  }                                                                    \
  template <detail::HostInteger A, detail::DeviceValue B>              \
  auto operator symbol(A a, const B& b) {                              \
    return detail::settle<ir::Op::op>(a != A{}, b);                    \
  }                                                                    \
  template <detail::DeviceValue A, detail::HostInteger B>              \
  auto operator symbol(const A& a, B b) {                              \
    return detail::settle<ir::Op::op>(b != B{}, a);                    \
  }
CUBE_LOGIC(&&, bit_and)
CUBE_LOGIC(||, bit_or)
#undef CUBE_LOGIC

/// `a` where the condition holds, else `b`. With a scalar condition, the reads written in an arm happen only where it
/// is chosen, and an arm written `[&] { return ...; }` runs only there. A vector condition chooses lane by lane.
template <detail::Operand C, detail::Arm A, detail::Arm B>
auto select(C condition, A a, B b, SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  static_assert(form_of<C>().scalar == Scalar::boolean, "cube: a condition must be a bool. For a number, write x != 0");
  Trace::current(at);
  if constexpr (DeviceVector<C>) {
    static_assert(Operand<A> && Operand<B>,
                  "cube: with a vector condition both arms are computed. Pass values, not lambdas");
    if constexpr (Operand<A> && Operand<B>) {
      return blend(condition, a, b);
    } else {
      return evaluated(condition);
    }
  } else {
    constexpr Form form = arms_form<typename ArmResult<A>::type, typename ArmResult<B>::type>();
    const ir::Value chooser = recorded(condition);
    const auto then = [&] { return recorded_arm<ValueOf<form>>(a); };
    const auto otherwise = [&] { return recorded_arm<ValueOf<form>>(b); };
    using Body = record::Body<ir::Value>;
    return proxy::Value<ValueOf<form>>(
        record::choose(chooser, form, Body(&then, std::invocable<A>), Body(&otherwise, std::invocable<B>)));
  }
}

}  // namespace cube
