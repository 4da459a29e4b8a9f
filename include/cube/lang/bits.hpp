// The functions of <bit>, and the other functions on integers. Each works lane by lane, on signed types too.
#pragma once

#include <cube/lang/operators.hpp>
#include <cube/lang/values/expression.hpp>

namespace cube {

// A count of bits is a u32, whatever the operand's type.
CUBE_DETAIL_UNARY_FUNCTION(popcount)
CUBE_DETAIL_UNARY_FUNCTION(countl_zero)
CUBE_DETAIL_UNARY_FUNCTION(countr_zero)

template <concepts::DeviceValue X>
auto countl_one(const X& x) {
  return cube::countl_zero(~x);
}
template <concepts::DeviceValue X>
auto countr_one(const X& x) {
  return cube::countr_zero(~x);
}
template <concepts::DeviceValue X>
auto bit_width(const X& x) {
  return bits_of(detail::operand_type<X>().scalar) - cube::countl_zero(x);
}

template <concepts::DeviceValue X>
auto has_single_bit(const X& x) {
  return cube::popcount(x) == 1;
}

/// The largest power of two that is not above `x`, or zero.
template <concepts::DeviceValue X>
auto bit_floor(const X& x) {
  return cube::cast<value_t<X>>(1) << (cube::bit_width(x) - 1);
}

/// The smallest power of two that is not below `x`, or zero if the type has none.
template <concepts::DeviceValue X>
auto bit_ceil(const X& x) {
  return cube::cast<value_t<X>>(1) << cube::bit_width(detail::apply<ir::Op::max>(x, 1) - 1);
}

/// The count is taken modulo the width, so a negative one rotates the other way.
template <class X, class N>
requires concepts::Operands<X, N>
auto rotl(X x, N count) { return detail::apply_count<ir::Op::rotl>(x, count); }
template <class X, class N>
requires concepts::Operands<X, N>
auto rotr(X x, N count) {
  return detail::apply_count<ir::Op::rotl>(x, -detail::as_operand<detail::operand_type<N>()>(count));
}

CUBE_DETAIL_UNARY_FUNCTION(reverse_bits)
CUBE_DETAIL_UNARY_FUNCTION(byteswap)

/// The upper half of the full product.
CUBE_DETAIL_BINARY_FUNCTION(mul_hi)
CUBE_DETAIL_BINARY_FUNCTION(saturating_add)
CUBE_DETAIL_BINARY_FUNCTION(saturating_sub)

namespace detail {

/// A 32-bit integer as the i32 with the same bits.
template <Operand X>
auto as_word(X x) {
  constexpr OperandType type = operand_type<X>();
  static_assert(is_integer(type.scalar) && bytes_of(type.scalar) == 4,
                "cube: dot4 takes 32-bit integers that hold four bytes each. Read bytes as such words through "
                "reinterpret<u32>(array)");
  return cube::cast<i32>(evaluated(x));
}

}  // namespace detail

/// `sum` plus the four products of the bytes of `a`, read as `A`, with those of `b`, read as `B`. The result is an i32,
/// and is exact unless it wraps. This is `dp4a` on a GPU, and VNNI or `vpmaddubsw` on x86.
template <concepts::OneOf<i8, u8> A, concepts::OneOf<i8, u8> B = A, concepts::Operand X, concepts::Operand Y,
          concepts::Operand Sum = i32>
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
