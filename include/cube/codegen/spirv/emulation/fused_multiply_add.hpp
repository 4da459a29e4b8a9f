// `a * b + c` with one rounding, for a device whose instruction rounds twice, as Vulkan allows.
#pragma once

#include <cube/codegen/spirv/emulation/float_bits.hpp>
#include <cube/codegen/spirv/emulation/pairs.hpp>

namespace cube::codegen::spirv {

/// The sum, truncated, and with its lowest bit set if it is inexact. Rounding that to a narrower type gives what a
/// single rounding would.
inline Term add_rounding_to_odd(Term a, Term b) {
  const auto [sum, error] = exact_sum(a, b);
  const Term truncated = sum.bits() - (sign_bit(sum) != sign_bit(error)).to(sum.bits().type());
  return select(is_finite(sum) & (error != 0), (truncated | 1).as(sum.type()), sum);
}

/// An unsigned integer of 128 bits.
struct Wide {
  Term high, low;

  Term is_zero() const { return (high | low) == 0; }
  Term leading_zeros() const { return select(high == 0, count_leading_zeros(low) + 64, count_leading_zeros(high)); }

  Wide operator+(Wide other) const {
    const Term sum = low + other.low;
    return {high + other.high + (sum < low).to(Scalar::u64), sum};
  }
  Wide negated_if(Term negates) const {
    return {select(negates, (!high) + (low == 0).to(Scalar::u64), high), select(negates, -low, low)};
  }
  /// The counts are u32 below 128. A difference that wraps shifts everything out.
  Wide operator<<(Term count) const {
    return {shift_left(high, count) | shift_right(low, 64 - count) | shift_left(low, count - 64),
            shift_left(low, count)};
  }
  Wide shifted_right_sticky(Term count) const {
    const Wide kept{shift_right(high, count),
                    shift_right(low, count) | shift_left(high, 64 - count) | shift_right(high, count - 64)};
    const Wide back = kept << count;
    return {kept.high, kept.low | ((back.high != high) | (back.low != low)).to(Scalar::u64)};
  }
};

/// For an ordinary `a` and `b`, and a finite `c`. Both terms get their unit in bit 124, and the smaller is shifted.
inline Term fused_in_integers(Term a, Term b, Term c) {
  const Ieee format(a.type());
  const Unpacked x(a), y(b), z(c);
  const auto at_bit = [&](u32 bit, Term significand) {
    return significand.to(Scalar::u64) << (bit - format.fraction_bits);
  };
  const Term left = at_bit(62, x.significand), right = at_bit(62, y.significand);
  const Wide product{multiply_high(left, right), left * right};
  const Wide addend{select(is_zero(c), 0, at_bit(60, z.significand)), left.like(0)};
  const Term product_exponent = x.exponent + y.exponent;
  const Term addend_exponent = select(is_zero(c), product_exponent, z.exponent);
  const Term exponent = max(product_exponent, addend_exponent);
  const auto aligned = [&](Wide term, Term own) { return term.shifted_right_sticky(min(exponent - own, 127).bits()); };

  const Wide signed_sum = aligned(product, product_exponent).negated_if(has_sign(a) != has_sign(b)) +
                          aligned(addend, addend_exponent).negated_if(has_sign(c));
  const Term is_negative = has_sign(signed_sum.high);
  const Wide sum = signed_sum.negated_if(is_negative);
  const Term zeros = sum.leading_zeros();
  const Wide normal = sum << (zeros - 1);
  const Term top = shift_right_sticky(normal.high | (normal.low != 0).to(Scalar::u64), zeros.like(64 - format.width));
  const Term rounded = round_to_float(a.type(), top.to(unsigned_type(a.type())), exponent + 3 - zeros.signed_bits());
  return select(sum.is_zero(), 0,
                (rounded.bits() | select(is_negative, format.sign, rounded.bits().like(0))).as(a.type()));
}

inline Term fused_multiply_add(Term a, Term b, Term c) {
  const detail::Capabilities& device = a.capabilities();
  if (device.fma_types.contains(a.type())) return multiply_add(a, b, c);
  if (!is_wide(a) && device.types.contains(Scalar::f64))
    return add_rounding_to_odd(a.to(Scalar::f64) * b.to(Scalar::f64), c.to(Scalar::f64)).to(Scalar::f32);
  const Term has_product = is_ordinary(a) & is_ordinary(b);
  return select(has_product, select(is_finite(c), fused_in_integers(a, b, c), c), a * b + c);
}

}  // namespace cube::codegen::spirv
