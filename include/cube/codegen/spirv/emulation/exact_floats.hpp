// The float ops that cube rounds exactly and Vulkan need not: division, roots, remainders, and the orders of zeros.
#pragma once

#include <cmath>
#include <cube/codegen/spirv/emulation/rounding.hpp>

namespace cube::codegen::spirv {

/// Vulkan promises an f64 only the precision of an f32, so its estimates take this many of Newton's steps.
inline int newton_steps(Term x) { return is_wide(x) ? 2 : 0; }

/// The hardware's estimate, of the significand with one more bit, is off by a few units. So its residual fits an
/// integer although the products wrap, and that corrects it.
inline Term divide_by_correction(Term a, Term b) {
  const Scalar type = a.type();
  const Ieee format(type);
  const Unpacked x(a), y(b);
  const Term is_smaller = x.significand < y.significand;
  Term inverse = 1 / y.fraction();
  for (int step = 0; step < newton_steps(a); ++step) inverse = inverse + inverse * (1 - y.fraction() * inverse);

  const Term unit = a.like(2 * format.hidden_bit), divisor = y.significand.signed_bits();
  const Term dividend = x.significand.signed_bits() << is_smaller << (format.fraction_bits + 1);
  Term quotient = (x.fraction() * select(is_smaller, 2 * unit, unit) * inverse).to(divisor.type());
  quotient =
      quotient + rint((dividend - quotient * divisor).to(type) * inverse * (1.0 / static_cast<f64>(format.hidden_bit)))
                     .to(divisor.type());
  const Term residual = dividend - quotient * divisor;
  const Term significand = (quotient - (residual < 0).to(divisor.type())) << (format.width - 3 - format.fraction_bits) |
                           (residual != 0).to(divisor.type());
  const Term ordinary = round_to_float(type, significand.bits(), x.exponent - y.exponent - is_smaller.to(Scalar::i32));

  const Term is_undefined = is_nan(a) | is_nan(b) | (magnitude(a) == magnitude(b));
  const Term special = select(is_undefined, not_a_number, select(magnitude(a) > magnitude(b), infinity, a.like(0)));
  return flip_sign(flip_sign(select(is_ordinary(a) & is_ordinary(b), ordinary, special), a), b);
}

inline Term divide(Term a, Term b) {
  return a.capabilities().spirv.exact_division.contains(a.type()) ? a / b : divide_by_correction(a, b);
}

/// By the same method.
inline Term square_root(Term a) {
  const Scalar type = a.type();
  if (a.capabilities().spirv.exact_sqrt.contains(type)) return a.apply(Op::sqrt);
  const Ieee format(type);
  const Unpacked x(a);
  const Term is_odd = x.exponent & 1, fraction = select(is_odd != 0, 2 * x.fraction(), x.fraction());
  Term inverse = fraction.apply(Op::rsqrt);
  for (int step = 0; step < newton_steps(a); ++step) inverse = inverse * (1.5 - 0.5 * fraction * inverse * inverse);

  const Term square = x.significand.signed_bits() << is_odd << (format.fraction_bits + 2);
  const Scalar integer = square.type();
  Term root = (fraction * inverse * (2 * format.hidden_bit)).to(integer);
  root =
      root + rint((square - root * root).to(type) * inverse * (0.25 / static_cast<f64>(format.hidden_bit))).to(integer);
  const Term residual = square - root * root;
  const Term significand =
      (root - (residual < 0).to(integer)) << (format.width - 3 - format.fraction_bits) | (residual != 0).to(integer);
  const Term positive = select(is_ordinary(a), round_to_float(type, significand.bits(), x.exponent >> 1), a);
  return select(has_sign(a) & !is_zero(a), not_a_number, positive);
}

/// Within 2.5 ULP, for a divisor below 2^126.
inline Term quick_divide(Term a, Term b) { return is_wide(a) ? divide(a, b) : a / b; }

/// `|a|` modulo `|b| * 2^doublings`, by long division.
inline Term magnitude_modulo(Term a, Term b, int doublings) {
  const Ieee format(a.type());
  const Unpacked x(a), y(b);
  const Term exponent = y.exponent + doublings, steps = x.exponent - exponent;
  const u32 spare_bits = format.width - format.fraction_bits - 1;
  const Term rest = count_down(steps, spare_bits, x.significand % y.significand,
                               [&](Term sofar, Term left) { return (sofar << min(left, spare_bits)) % y.significand; });
  const Term reduced = load_exponent(rest.to(a.type()), exponent - format.fraction_bits);
  const Term unsigned_a = magnitude(a).as(a.type());
  return select(is_nan(b) | is_zero(b) | !is_finite(a), not_a_number,
                select((steps < 0) | is_zero(a) | is_infinite(b), unsigned_a, reduced));
}

inline Term truncated_remainder(Term a, Term b) { return copy_sign(magnitude_modulo(a, b, 0), a); }

/// Modulo twice the divisor, the quotient is 0, 1 or 2, and its parity is the true one's.
inline Term nearest_remainder(Term a, Term b) {
  const Term divisor = abs(b), rest = magnitude_modulo(a, b, 1), once = rest - divisor;
  // Halving a tiny divisor would round, and doubling a huge remainder would overflow.
  const Term factor = select(divisor < 1, 2, a.like(1)), half = 0.5 * factor * divisor;
  return flip_sign(select(rest * factor > half, select(once * factor >= half, once - divisor, once), rest), a);
}

/// The hardware ignores a NaN as cube does, but may take either of two zeros.
inline Term float_min_or_max(Op op, Term a, Term b) {
  const Term of_zeros = (op == Op::min ? a.bits() | b.bits() : a.bits() & b.bits()).as(a.type());
  return select((magnitude(a) | magnitude(b)) == 0, of_zeros, a.apply(op, b));
}

/// The same with a zero: `x` wins if it has the right sign, and is not NaN.
inline Term min_or_max_with_zero(Op op, Term x, Term zero) {
  const Ieee format(x.type());
  return select((x.bits() ^ (op == Op::min ? format.sign : 0)) <= format.infinity, x, zero);
}

/// Truncates and saturates, and gives 0 for NaN.
inline Term float_to_integer(Term x, Scalar to) {
  const f64 limit = std::ldexp(1.0, static_cast<int>(bits_of(to)) - is_signed(to));
  const Term in_range = select(x < limit, max(x, is_signed(to) ? -limit : 0), 0);
  const Term converted = in_range.to(detail::integer_type(is_signed(to), std::max(bytes_of(to), 4U))).to(to);
  return select(x >= limit, highest(to), converted);
}

}  // namespace cube::codegen::spirv
