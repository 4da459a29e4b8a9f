// The arithmetic, bitwise and comparison operators, and the casts.
#pragma once

#include <cube/lang/values/expression.hpp>

namespace cube {
namespace detail {

/// The result type of a shift. A host number on the left keeps its type, except that a plain `int` takes the type of
/// the count, widened to at least 32 bits.
template <class A, class B>
constexpr OperandType shift_type() {
  constexpr OperandType a = operand_type<A>(), count = operand_type<B>();
  OperandType type = a;
  if (a.is_host && (std::same_as<A, int> || !is_integer(a.scalar)) && is_integer(count.scalar) && !is_float(a.scalar)) {
    type = bytes_of(count.scalar) >= 4 ? count : OperandType{integer_type(is_signed(count.scalar), 4)};
  }
  return type.with_lanes(CheckedPromotion<true, proxy::Value<ValueOf<a.with(Scalar::u32)>>,
                                          proxy::Value<ValueOf<count.with(Scalar::u32)>>>::type.lanes);
}

/// An op whose second operand counts bits, and may have any integer type.
template <ir::Op op, class A, class B>
auto apply_count(const A& a, const B& count) {
  constexpr OperandType type = shift_type<A, B>();
  expect_domain<op, type.scalar>();
  static_assert(is_integer(operand_type<B>().scalar), "cube: a count of bits must be an integer. Write cast<u32>(n)");
  if constexpr (HostNumber<B> && (op == ir::Op::shl || op == ir::Op::shr)) {
    return make_tree<ValueOf<type>, op>(Access::operand(a), proxy::Value<u32>(record::shift_literal(count, type)));
  } else {
    return make_tree<ValueOf<type>, op>(as_operand<type>(a), as_operand<operand_type<B>()>(count));
  }
}

template <ir::Op op, class A, class B>
auto apply_binary(const A& a, const B& b) {
  if constexpr (info(op).rule == ir::Rule::shift) {
    return apply_count<op>(a, b);
  } else {
    return detail::apply<op>(a, b);
  }
}

template <ir::Op op, class A, class B>
auto apply_comparison(const A& a, const B& b) {
  constexpr OperandType type = CheckedPromotion<true, A, B>::type;
  // A host integer keeps its own type, so that `byte < 256` can be true.
  constexpr bool by_value = CheckedPromotion<true, A, B>::integers;
  constexpr OperandType left = by_value ? operand_type<A>() : type, right = by_value ? operand_type<B>() : type;
  return make_tree<ValueOf<type.with(Scalar::boolean)>, op>(as_operand<left>(a), as_operand<right>(b));
}

/// The result type of `cast<T>(x)`, where `T` is either the new type of the lanes or the whole new type.
template <class T, class X>
constexpr OperandType cast_type() {
  constexpr OperandType from = operand_type<X>(), to = declared_type<T>;
  static_assert(!from.is_vector() || !to.is_vector() || from.lanes == to.lanes,
                "cube: a cast keeps a vector's width. Name only the lanes' type: cast<f32>(v)");
  return to.is_vector() ? to : to.with_lanes(from.lanes);
}

}  // namespace detail

namespace concepts {
/// An operand that is divided by through `proxy::DivisionOperators`, and not through the general operators.
template <ir::Op op, class B>
concept IntegerDivisor = (op == ir::Op::div || op == ir::Op::rem) && DeviceInteger<B>;
}  // namespace concepts

/// Each defines the lane-wise function that has the name of an op.
#define CUBE_DETAIL_UNARY_FUNCTION(name)   \
  template <concepts::DeviceValue X>       \
  auto name(const X& x) {                  \
    return detail::apply<ir::Op::name>(x); \
  }
#define CUBE_DETAIL_BINARY_FUNCTION(name) \
  template <class A, class B>             \
  requires concepts::Operands<A, B>       \
  auto name(A a, B b) { return detail::apply<ir::Op::name>(a, b); }

/// The ten operators that have a compound form, with their ops.
// clang-format off
#define CUBE_DETAIL_BINARY_OPERATORS(X)                                     \
  X(+, +=, add) X(-, -=, sub) X(*, *=, mul) X(/, /=, div) X(%, %=, rem)     \
  X(&, &=, bit_and) X(|, |=, bit_or) X(^, ^=, bit_xor) X(<<, <<=, shl) X(>>, >>=, shr)
// clang-format on

#define CUBE_OPERATOR(symbol, compound, op)                                                                       \
  template <class A, class B>                                                                                     \
  requires(concepts::Operands<A, B> && !concepts::IntegerDivisor<ir::Op::op, B>) auto operator symbol(A a, B b) { \
    return detail::apply_binary<ir::Op::op>(a, b);                                                                \
  }
CUBE_DETAIL_BINARY_OPERATORS(CUBE_OPERATOR)
#undef CUBE_OPERATOR

#define CUBE_COMPARISON(symbol, op, left, right) \
  template <class A, class B>                    \
  requires concepts::Operands<A, B>              \
  auto operator symbol(A a, B b) { return detail::apply_comparison<ir::Op::op>(left, right); }
CUBE_COMPARISON(==, equal, a, b)
CUBE_COMPARISON(!=, not_equal, a, b)
CUBE_COMPARISON(<, less, a, b)
CUBE_COMPARISON(<=, less_equal, a, b)
CUBE_COMPARISON(>, less, b, a)
CUBE_COMPARISON(>=, less_equal, b, a)
#undef CUBE_COMPARISON

template <concepts::DeviceValue X>
auto operator+(const X& x) {
  return detail::Access::operand(x);
}

template <concepts::DeviceValue X>
auto operator-(const X& x) {
  return detail::apply<ir::Op::neg>(x);
}

template <concepts::DeviceValue X>
auto operator~(const X& x) {
  static_assert(!std::same_as<scalar_t<X>, bool>, "cube: ~ flips the bits of an integer. For a bool, write !x");
  return detail::apply<ir::Op::bit_not>(x);
}

template <concepts::DeviceValue X>
auto operator!(const X& x) {
  static_assert(std::same_as<scalar_t<X>, bool>, "cube: ! needs a bool. For a number, write x == 0");
  return detail::make_tree<value_t<X>, ir::Op::bit_not>(detail::Access::operand(x));
}

/// Converts each lane. Integers wrap; a float becomes an integer by truncation, saturating, and NaN gives 0.
template <concepts::ValueType T, concepts::Operand X>
auto cast(X x) {
  using namespace detail;
  return make_tree<ValueOf<cast_type<T, X>()>, ir::Op::cast>(as_operand<operand_type<X>()>(x));
}

/// The bits of each lane as another type of the same size.
template <concepts::ValueType T, concepts::DeviceValue X>
auto bit_cast(const X& x) {
  using namespace detail;
  constexpr OperandType from = operand_type<X>(), to = cast_type<T, X>();
  static_assert(
      bytes_of(from.scalar) == bytes_of(to.scalar) && from.scalar != Scalar::boolean && to.scalar != Scalar::boolean,
      "cube: bit_cast needs two number types of one size. To convert the value, write cast<T>(x)");
  return make_tree<ValueOf<to>, ir::Op::bit_cast>(Access::operand(x));
}

}  // namespace cube
