// The functions of <bit>, and the other functions on integers. Each works lane by lane, on signed types too.
#pragma once

#include <cube/lang/operators.hpp>
#include <cube/lang/values/expression.hpp>

namespace cube {

// Counts of bits are u32, whatever is counted.
template <detail::DeviceValue X>
auto popcount(const X& x) {
  return detail::apply<ir::Op::popcount>(x);
}
template <detail::DeviceValue X>
auto countl_zero(const X& x) {
  return detail::apply<ir::Op::countl_zero>(x);
}
template <detail::DeviceValue X>
auto countr_zero(const X& x) {
  return detail::apply<ir::Op::countr_zero>(x);
}
template <detail::DeviceValue X>
auto countl_one(const X& x) {
  return cube::countl_zero(~x);
}
template <detail::DeviceValue X>
auto countr_one(const X& x) {
  return cube::countr_zero(~x);
}
template <detail::DeviceValue X>
auto bit_width(const X& x) {
  return bits_of(detail::form_of<X>().scalar) - cube::countl_zero(x);
}

template <detail::DeviceValue X>
auto has_single_bit(const X& x) {
  return cube::popcount(x) == 1;
}

/// The greatest power of two that is not above `x`, or zero.
template <detail::DeviceValue X>
auto bit_floor(const X& x) {
  return cube::cast<value_t<X>>(1) << (cube::bit_width(x) - 1);
}

/// The least power of two that is not below `x`, or zero if the type has none.
template <detail::DeviceValue X>
auto bit_ceil(const X& x) {
  return cube::cast<value_t<X>>(1) << cube::bit_width(detail::apply<ir::Op::max>(x, 1) - 1);
}

/// The count is taken modulo the width, so a negative one rotates the other way.
template <class X, class N>
requires detail::Operands<X, N>
auto rotl(X x, N count) { return detail::apply_count<ir::Op::rotl>(x, count); }
template <class X, class N>
requires detail::Operands<X, N>
auto rotr(X x, N count) {
  return detail::apply_count<ir::Op::rotl>(x, -detail::as_operand<detail::form_of<N>()>(count));
}

template <detail::DeviceValue X>
auto reverse_bits(const X& x) {
  return detail::apply<ir::Op::reverse_bits>(x);
}
template <detail::DeviceValue X>
auto byteswap(const X& x) {
  return detail::apply<ir::Op::byteswap>(x);
}

/// The upper half of the product of twice the width.
template <class A, class B>
requires detail::Operands<A, B>
auto mul_hi(A a, B b) { return detail::apply<ir::Op::mul_hi>(a, b); }
template <class A, class B>
requires detail::Operands<A, B>
auto saturating_add(A a, B b) { return detail::apply<ir::Op::saturating_add>(a, b); }
template <class A, class B>
requires detail::Operands<A, B>
auto saturating_sub(A a, B b) { return detail::apply<ir::Op::saturating_sub>(a, b); }

namespace detail {

/// A 32-bit integer as the i32 with the same bits.
template <Operand X>
auto as_word(X x) {
  constexpr Form form = form_of<X>();
  static_assert(is_integer(form.scalar) && bytes_of(form.scalar) == 4,
                "cube: dot4 takes 32-bit integers that hold four bytes each. Read bytes as such words through "
                "reinterpret<u32>(array)");
  return cube::cast<i32>(evaluated(x));
}

}  // namespace detail

/// `sum` plus the four products of the bytes of `a`, read as `A`, with those of `b`, read as `B`. The result is an i32,
/// and is exact unless it wraps. This is `dp4a` on a GPU, and VNNI or `vpmaddubsw` on x86.
template <detail::OneOf<i8, u8> A, detail::OneOf<i8, u8> B = A, detail::Operand X, detail::Operand Y,
          detail::Operand Sum = i32>
auto dot4(X a, Y b, Sum sum = 0) {
  using namespace detail;
  if constexpr (std::same_as<A, i8> && std::same_as<B, u8>) {
    return cube::dot4<u8, i8>(b, a, sum);
  } else {
    constexpr ir::Op op = std::same_as<A, i8>   ? ir::Op::dot4_ss
                          : std::same_as<B, i8> ? ir::Op::dot4_us
                                                : ir::Op::dot4_uu;
    return detail::apply<op>(as_word(a), as_word(b), as_word(sum));
  }
}

}  // namespace cube
