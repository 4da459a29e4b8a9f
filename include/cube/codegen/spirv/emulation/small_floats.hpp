// Converts the 16- and 8-bit floats, which SPIR-V code holds as plain bits, and computes with as f32.
#pragma once

#include <cube/codegen/spirv/emulation/fused_multiply_add.hpp>
#include <cube/core/small_float.hpp>

namespace cube::codegen::spirv {

/// Any other type is left as it is.
inline Term widen_small_float(Term x) {
  const Scalar type = x.type();
  if (!is_small_float(type)) return x;
  if (type == Scalar::bf16) return (low_word(x) << 16).as(Scalar::f32);
  if (type == Scalar::f16 && x.capabilities().spirv.computes_f16) return x.to(Scalar::f32);
  const detail::FloatFormat format = detail::format_of(type);
  const Term bits = low_word(x) & format.nan();
  const Term normal = ((bits << (23 - format.fraction_bits)) + ((127 - format.bias()) << 23)).as(Scalar::f32);
  const Term subnormal = bits.to(Scalar::f32) * detail::decode_small(type, 1);
  const Term special =
      select(bits == format.largest + 1, detail::decode_small(type, format.largest + 1), normal.like(not_a_number));
  const Term value =
      select(bits > format.largest, special, select(bits < 1U << format.fraction_bits, subnormal, normal));
  return (value.bits() | low_word(sign_bit(x)) << (32 - bits_of(type))).as(Scalar::f32);
}

/// An f32 that rounds to the small type as `x` itself would: where it is inexact, it is rounded to odd.
inline Term f32_for_rounding(Term x, Scalar small) {
  if (x.type() == Scalar::f64) {
    const Term nearest = x.to(Scalar::f32), back = nearest.to(Scalar::f64);
    return ((nearest.bits() - (abs(back) > abs(x)).to(Scalar::u32)) | (back != x).to(Scalar::u32)).as(Scalar::f32);
  }
  // An integer that an f32 cannot hold overflows all small types but bf16.
  if (!is_integer(x.type()) || bytes_of(x.type()) < 4 || small != Scalar::bf16) return x.to(Scalar::f32);
  const Term bits = (is_signed(x.type()) ? abs(x) : x).bits();
  const Term lost = max((bits_of(x.type()) - 24) - count_leading_zeros(bits).signed_bits(), 0);
  const Term value = (shift_right_sticky(bits, lost) << lost).to(Scalar::f32);
  return select(x < 0, -value, value);
}

/// Rounds a number of any type but the small ones to nearest even.
inline Term round_to_small_float(Term number, Scalar type) {
  const Term x = f32_for_rounding(number, type);
  if (type == Scalar::f16 && x.capabilities().spirv.computes_f16) return x.to(type);
  const detail::FloatFormat format = detail::format_of(type);
  const u32 dropped = 23 - format.fraction_bits;
  const auto rounded = [&](Term bits) {
    return (bits + ((1U << (dropped - 1)) - 1) + (bits >> dropped & 1)) >> dropped;
  };
  Term bits = rounded(x.bits());
  if (type != Scalar::bf16) {
    const Term normal = rounded(magnitude(x)) - ((127 - format.bias()) << format.fraction_bits);
    // In this sum the last place is the smallest subnormal, so the addition does the rounding.
    const Term base = x.like(detail::decode_small(type, 1) * 0x1p23), subnormal = (abs(x) + base).bits() - base.bits();
    const Term is_subnormal = abs(x) < detail::decode_small(type, u64{1} << format.fraction_bits);
    bits = select(is_subnormal, subnormal, min(normal, format.largest + !format.saturates)) |
           sign_bit(x) >> (32 - bits_of(type));
  }
  return select(is_nan(x), format.nan(), bits).to(unsigned_type(type)).as(type);
}

/// The product is exact in the wider type. One of bf16 may leave the range of an f32.
inline Term fused_multiply_add_small(Term a, Term b, Term c) {
  const bool uses_f64 = a.type() == Scalar::bf16 && a.capabilities().types.contains(Scalar::f64);
  const auto wide = [&](Term x) { return widen_small_float(x).to(uses_f64 ? Scalar::f64 : Scalar::f32); };
  return round_to_small_float(add_rounding_to_odd(wide(a) * wide(b), wide(c)), a.type());
}

}  // namespace cube::codegen::spirv
