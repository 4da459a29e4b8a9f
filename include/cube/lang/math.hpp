// The functions of <cmath> and <algorithm> that kernels use. Each works lane by lane.
#pragma once

#include <cube/lang/operators.hpp>
#include <cube/lang/values/expression.hpp>
#include <numbers>

namespace cube {

#define CUBE_UNARY CUBE_DETAIL_UNARY_FUNCTION
#define CUBE_BINARY CUBE_DETAIL_BINARY_FUNCTION
// clang-format off
CUBE_UNARY(abs)   CUBE_BINARY(min)   CUBE_BINARY(max)     CUBE_BINARY(copysign) CUBE_BINARY(fmod) CUBE_BINARY(remainder)
CUBE_UNARY(floor) CUBE_UNARY(ceil)   CUBE_UNARY(trunc)    CUBE_UNARY(round)     CUBE_UNARY(rint)
CUBE_UNARY(sqrt)  CUBE_UNARY(rsqrt)  CUBE_UNARY(cbrt)     CUBE_BINARY(pow)      CUBE_BINARY(hypot)
CUBE_UNARY(exp)   CUBE_UNARY(exp2)   CUBE_UNARY(expm1)
CUBE_UNARY(log)   CUBE_UNARY(log2)   CUBE_UNARY(log10)    CUBE_UNARY(log1p)
CUBE_UNARY(sin)   CUBE_UNARY(cos)    CUBE_UNARY(tan)
CUBE_UNARY(asin)  CUBE_UNARY(acos)   CUBE_UNARY(atan)     CUBE_BINARY(atan2)
CUBE_UNARY(sinh)  CUBE_UNARY(cosh)   CUBE_UNARY(tanh)
CUBE_UNARY(asinh) CUBE_UNARY(acosh)  CUBE_UNARY(atanh)
CUBE_UNARY(erf)   CUBE_UNARY(erfc)   CUBE_UNARY(tgamma)   CUBE_UNARY(lgamma)
CUBE_UNARY(isnan) CUBE_UNARY(isinf)  CUBE_UNARY(isfinite) CUBE_UNARY(signbit)
#undef CUBE_UNARY
#undef CUBE_BINARY

template <concepts::DeviceValue X>
auto fabs(const X& x) {
  return cube::abs(x);
}
// clang-format on

template <concepts::DeviceValue X>
auto nearbyint(const X& x) {
  return cube::rint(x);
}

template <class A, class B>
requires concepts::Operands<A, B>
auto fmin(A a, B b) { return detail::apply<ir::Op::min>(a, b); }

template <class A, class B>
requires concepts::Operands<A, B>
auto fmax(A a, B b) { return detail::apply<ir::Op::max>(a, b); }

/// `a * b + c`, rounded once whatever the kernel's options.
template <class A, class B, class C>
requires concepts::Operands<A, B, C>
auto fma(A a, B b, C c) { return detail::apply<ir::Op::fma>(a, b, c); }

/// `x` times two to the power of `exponent`.
template <class X, class N>
requires concepts::Operands<X, N>
auto ldexp(X x, N exponent) {
  using namespace detail;
  static_assert(operand_type<N>().is_host || widens(operand_type<N>(), {Scalar::i32}),
                "cube: the exponent of ldexp must fit an i32. Write cast<i32>(n)");
  return apply_count<ir::Op::ldexp>(x, as_operand<OperandType{Scalar::i32}>(exponent));
}

template <concepts::DeviceValue X>
auto degrees(const X& radians) {
  detail::expect_domain<ir::Op::fma, detail::operand_type<X>().scalar>();
  return radians * (180 / std::numbers::pi);
}

template <concepts::DeviceValue X>
auto radians(const X& degrees) {
  detail::expect_domain<ir::Op::fma, detail::operand_type<X>().scalar>();
  return degrees * (std::numbers::pi / 180);
}

/// `min(max(x, low), high)`, so NaN gives `low`.
template <class X, class Low, class High>
requires concepts::Operands<X, Low, High>
auto clamp(X x, Low low, High high) {
  using namespace detail;
  return detail::apply<ir::Op::min>(detail::apply<ir::Op::max>(as_operand<promoted_type<X, Low, High>>(x), low), high);
}

// Without these overloads, std::min, std::max and std::clamp would be the better match for operands of one type under
// `using namespace std`.
template <concepts::DeviceValue X>
auto min(const X& a, const X& b) {
  return detail::apply<ir::Op::min>(a, b);
}
template <concepts::DeviceValue X>
auto max(const X& a, const X& b) {
  return detail::apply<ir::Op::max>(a, b);
}
template <concepts::DeviceValue X>
auto clamp(const X& x, const X& low, const X& high) {
  return cube::clamp<X, X, X>(x, low, high);
}

/// The remainder of a division that rounds down: it has the sign of `b`, as `%` has in Python.
template <class A, class B>
requires concepts::Operands<A, B>
auto mod_floor(A a, B b, SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  Trace::current(at);
  constexpr OperandType type = promoted_type<A, B>;
  constexpr ir::Op op = is_float(type.scalar) ? ir::Op::fmod : ir::Op::rem;
  const auto divisor = evaluated(as_operand<type>(b));
  auto rest = evaluated(detail::apply<op>(a, divisor));
  if constexpr (is_unsigned(type.scalar)) {
    return rest;
  } else {
    return blend((rest != 0) & ((rest < 0) != (divisor < 0)), rest + divisor, rest);
  }
}

namespace detail {

template <ir::Op op, class X>
auto reduce_lanes(const X& x) {
  expect_domain<op, operand_type<X>().scalar>();
  return proxy::Value<scalar_t<X>>(record::reduce_lanes(op, recorded(x)));
}

template <ir::Op op, class X>
auto reduce_bool_lanes(const X& x) {
  static_assert(std::same_as<scalar_t<X>, bool>, "cube: lane_all and lane_any need bools. For numbers, write v != 0");
  return reduce_lanes<op>(x);
}

}  // namespace detail

// Each combines the lanes of a vector, from the first to the last.
#define CUBE_LANE_REDUCTION(name, reduce, op) \
  template <concepts::DeviceValue X>          \
  auto name(const X& x) {                     \
    return detail::reduce<ir::Op::op>(x);     \
  }
CUBE_LANE_REDUCTION(lane_sum, reduce_lanes, add)
CUBE_LANE_REDUCTION(lane_min, reduce_lanes, min)
CUBE_LANE_REDUCTION(lane_max, reduce_lanes, max)
CUBE_LANE_REDUCTION(lane_all, reduce_bool_lanes, bit_and)
CUBE_LANE_REDUCTION(lane_any, reduce_bool_lanes, bit_or)
#undef CUBE_LANE_REDUCTION

template <concepts::DeviceValue A, concepts::DeviceValue B>
auto dot(const A& a, const B& b) {
  return cube::lane_sum(a * b);
}

}  // namespace cube
