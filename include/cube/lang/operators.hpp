// The arithmetic, bitwise and comparison operators, and the casts.
#pragma once

#include <cube/lang/values/expression.hpp>

namespace cube {
namespace detail {

/// A host number left of a shift keeps its type; a plain `int` takes the count's, widened to 32 bits.
template <class A, class B>
constexpr Form shifted_form() {
  constexpr Form a = form_of<A>(), count = form_of<B>();
  Form form = a;
  if (a.is_host && (std::same_as<A, int> || !is_integer(a.scalar)) && is_integer(count.scalar) && !is_float(a.scalar)) {
    form = bytes_of(count.scalar) >= 4 ? count : Form{integer_type(is_signed(count.scalar), 4)};
  }
  return form.with_lanes(
      Common<true, proxy::Value<ValueOf<a.with(Scalar::u32)>>, proxy::Value<ValueOf<count.with(Scalar::u32)>>>::form
          .lanes);
}

/// An op whose second operand counts bits, and may have any integer type.
template <ir::Op op, class A, class B>
auto apply_count(const A& a, const B& count) {
  constexpr Form form = shifted_form<A, B>();
  expect_domain<op, form.scalar>();
  static_assert(is_integer(form_of<B>().scalar), "cube: a count of bits must be an integer. Write cast<u32>(n)");
  if constexpr (HostNumber<B> && (op == ir::Op::shl || op == ir::Op::shr)) {
    return make_tree<ValueOf<form>, op>(Access::operand(a), proxy::Value<u32>(record::shift_literal(count, form)));
  } else {
    return make_tree<ValueOf<form>, op>(as_operand<form>(a), as_operand<form_of<B>()>(count));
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
  constexpr Form form = Common<true, A, B>::form;
  // A host integer keeps its own type, so that `byte < 256` can be true.
  constexpr bool by_value = Common<true, A, B>::integers;
  return make_tree<ValueOf<form.with(Scalar::boolean)>, op>(as_operand < by_value ? form_of<A>() : form > (a),
                                                            as_operand < by_value ? form_of<B>() : form > (b));
}

/// `proxy::Divides` has the operators for these.
template <ir::Op op, class B>
concept IntegerDivisor = (op == ir::Op::div || op == ir::Op::rem) && DeviceInteger<B>;

/// The result of a cast to `T`, which names either the lanes' new type or the whole new type.
template <class T, class X>
constexpr Form cast_form() {
  constexpr Form from = form_of<X>(), to = form_of_value<T>;
  static_assert(!from.is_vector() || !to.is_vector() || from.lanes == to.lanes,
                "cube: a cast keeps a vector's width. Name only the lanes' type: cast<f32>(v)");
  return to.is_vector() ? to : to.with_lanes(from.lanes);
}

}  // namespace detail

/// The ten operators that have a compound form, with their ops.
// clang-format off
#define CUBE_DETAIL_BINARY_OPERATORS(X)                                     \
  X(+, +=, add) X(-, -=, sub) X(*, *=, mul) X(/, /=, div) X(%, %=, rem)     \
  X(&, &=, bit_and) X(|, |=, bit_or) X(^, ^=, bit_xor) X(<<, <<=, shl) X(>>, >>=, shr)
// clang-format on

#define CUBE_OPERATOR(symbol, compound, op)                                                                   \
  template <class A, class B>                                                                                 \
  requires(detail::Operands<A, B> && !detail::IntegerDivisor<ir::Op::op, B>) auto operator symbol(A a, B b) { \
    return detail::apply_binary<ir::Op::op>(a, b);                                                            \
  }
CUBE_DETAIL_BINARY_OPERATORS(CUBE_OPERATOR)
#undef CUBE_OPERATOR

#define CUBE_COMPARISON(symbol, op, left, right) \
  template <class A, class B>                    \
  requires detail::Operands<A, B>                \
  auto operator symbol(A a, B b) { return detail::apply_comparison<ir::Op::op>(left, right); }
CUBE_COMPARISON(==, equal, a, b)
CUBE_COMPARISON(!=, not_equal, a, b)
CUBE_COMPARISON(<, less, a, b)
CUBE_COMPARISON(<=, less_equal, a, b)
CUBE_COMPARISON(>, less, b, a)
CUBE_COMPARISON(>=, less_equal, b, a)
#undef CUBE_COMPARISON

template <detail::DeviceValue X>
auto operator+(const X& x) {
  return detail::Access::operand(x);
}

template <detail::DeviceValue X>
auto operator-(const X& x) {
  return detail::apply<ir::Op::neg>(x);
}

template <detail::DeviceValue X>
auto operator~(const X& x) {
  static_assert(!std::same_as<scalar_t<X>, bool>, "cube: ~ flips the bits of an integer. For a bool, write !x");
  return detail::apply<ir::Op::bit_not>(x);
}

template <detail::DeviceValue X>
auto operator!(const X& x) {
  static_assert(std::same_as<scalar_t<X>, bool>, "cube: ! needs a bool. For a number, write x == 0");
  return detail::make_tree<value_t<X>, ir::Op::bit_not>(detail::Access::operand(x));
}

/// Converts each lane. Integers wrap; a float becomes an integer by truncation, saturating, and NaN gives 0.
template <detail::ValueType T, detail::Operand X>
auto cast(X x) {
  using namespace detail;
  return make_tree<ValueOf<cast_form<T, X>()>, ir::Op::cast>(as_operand<form_of<X>()>(x));
}

/// The bits of each lane as another type of the same size.
template <detail::ValueType T, detail::DeviceValue X>
auto bit_cast(const X& x) {
  using namespace detail;
  constexpr Form from = form_of<X>(), to = cast_form<T, X>();
  static_assert(
      bytes_of(from.scalar) == bytes_of(to.scalar) && from.scalar != Scalar::boolean && to.scalar != Scalar::boolean,
      "cube: bit_cast needs two number types of one size. To convert the value, write cast<T>(x)");
  return make_tree<ValueOf<to>, ir::Op::bit_cast>(Access::operand(x));
}

}  // namespace cube
