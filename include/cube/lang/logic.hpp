// Conditions, and the operations that evaluate an operand only where it is needed: &&, || and select.
#pragma once

#include <cube/lang/record/control.hpp>
#include <cube/lang/values/expression.hpp>
#include <type_traits>

namespace cube {
namespace detail {

/// What an arm of `select` evaluates to: the arm itself, or the result of calling it.
template <class Arm>
struct ArmResult {
  using type = Arm;
};
template <std::invocable Arm>
struct ArmResult<Arm> {
  using type = std::remove_cvref_t<std::invoke_result_t<Arm>>;
};

template <class X>
ir::Value recorded_condition(const X& x) {
  static_assert(operand_type<X>().scalar == Scalar::boolean,
                "cube: a condition must be a bool. For a number, write x != 0");
  return recorded(x);
}

}  // namespace detail

namespace concepts {

template <class X>
concept DeviceScalar = DeviceValue<X> && !detail::operand_type<X>().is_vector();
template <class X>
concept DeviceVector = DeviceValue<X> && !DeviceScalar<X>;

/// An arm of `select`: a value, or a lambda that returns one.
template <class X>
concept SelectArm = Operand<typename detail::ArmResult<X>::type>;

}  // namespace concepts

namespace proxy {

/// The condition of a branch: a scalar bool, host or device.
class Condition {
 public:
  template <Operand X>
  Condition(X x, SourceLocation at = SourceLocation::here()) {
    static_assert(
        !operand_type<X>().is_vector(),
        "cube: a branch needs one bool, not a vector of them. Write lane_any(v) or lane_all(v), or use select");
    Trace::current(at);
    value = recorded_condition(x);
  }

  ir::Value value;
};

/// The left operand of && or ||. C++ converts to this before it evaluates the right operand, so every node that is
/// recorded after `end` belongs to the right operand.
class LeftOperand {
 public:
  template <DeviceScalar X>
  LeftOperand(const X& x, SourceLocation at = SourceLocation::here())
      : value(Condition(x, at).value), end(Trace::current().insertion_point()) {}

  ir::Value value;
  InsertionPoint end;
};

}  // namespace proxy

namespace detail {

template <ir::Op op, class B>
auto short_circuit(const proxy::LeftOperand& left, const B& right) {
  return proxy::Value<value_t<B>>(record::short_circuit(op, left.value, left.end, recorded_condition(right)));
}

/// && or || with a host operand. If that decides the result, the device operand is unused, and so its reads are
/// removed.
template <ir::Op op, class X>
auto logic_with_host(bool host, const X& device) {
  const ir::Value value = recorded_condition(device);
  const bool host_decides = host == (op == ir::Op::bit_or);
  return proxy::Value<value_t<X>>(host_decides ? record::literal(host, operand_type<X>()).value : value);
}

template <ir::Op op, class A, class B>
auto lane_logic(const A& a, const B& b) {
  static_assert(std::same_as<scalar_t<A>, bool>, "cube: && and || need bools. For a number, write x != 0");
  return detail::apply<op>(a, b);
}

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
#define CUBE_LOGIC(symbol, op)                                    \
  template <concepts::DeviceValue B>                              \
  auto operator symbol(const proxy::LeftOperand& a, const B& b) { \
    return detail::short_circuit<ir::Op::op>(a, b);               \
  }                                                               \
  template <concepts::DeviceVector A, concepts::DeviceValue B>    \
  auto operator symbol(const A& a, const B& b) {                  \
    return detail::lane_logic<ir::Op::op>(a, b);                  \
  }                                                               \
  template <concepts::HostInteger A, concepts::DeviceValue B>     \
  auto operator symbol(A a, const B& b) {                         \
    return detail::logic_with_host<ir::Op::op>(a != A{}, b);      \
  }                                                               \
  template <concepts::DeviceValue A, concepts::HostInteger B>     \
  auto operator symbol(const A& a, B b) {                         \
    return detail::logic_with_host<ir::Op::op>(b != B{}, a);      \
  }
CUBE_LOGIC(&&, bit_and)
CUBE_LOGIC(||, bit_or)
#undef CUBE_LOGIC

/// `a` where the condition holds, else `b`. With a scalar condition, the reads written in an arm happen only where it
/// is chosen, and an arm written `[&] { return ...; }` runs only there. A vector condition chooses lane by lane.
template <concepts::Operand C, concepts::SelectArm A, concepts::SelectArm B>
auto select(C condition, A a, B b, SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  static_assert(operand_type<C>().scalar == Scalar::boolean,
                "cube: a condition must be a bool. For a number, write x != 0");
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
    constexpr OperandType type = select_type<typename ArmResult<A>::type, typename ArmResult<B>::type>();
    const ir::Value tested = recorded(condition);
    const auto then = [&] { return recorded_arm<ValueOf<type>>(a); };
    const auto otherwise = [&] { return recorded_arm<ValueOf<type>>(b); };
    using Body = record::Body<ir::Value>;
    return proxy::Value<ValueOf<type>>(
        record::choose(tested, type, Body(then, std::invocable<A>), Body(otherwise, std::invocable<B>)));
  }
}

}  // namespace cube
