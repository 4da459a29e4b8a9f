// The hyperbolic functions and their inverses, in the forms that do not cancel near zero or overflow early.
#pragma once

#include <cube/codegen/spirv/emulation/exponentials.hpp>

namespace cube::codegen::spirv {

inline Term sinh(Term x) {
  const Term t = expm1(abs(x));
  return copy_sign(select(abs(x) > 20, Exponential::of(abs(x)).half(), 0.5 * (t + quick_divide(t, t + 1))), x);
}

inline Term cosh(Term x) {
  const Term half = Exponential::of(abs(x)).half();
  return unless_nan(x, half + quick_divide(x.like(0.25), min(half, 0x1p60)));
}

inline Term tanh(Term x) {
  const Term t = expm1(2 * min(abs(x), 20));
  return unless_nan(x, copy_sign(select(abs(x) < 20, min(quick_divide(t, t + 2), 1), 1), x));
}

/// `log1p(t)`, or for a large `x` its limit `log(2x)`, since `t` may have overflowed.
inline Term log1p_or_limit(Term t, Term x) {
  const Term is_large = x > 0x1p28;
  return log1p(select(is_large, x - 1, t)) + select(is_large, ln2, x.like(0));
}

inline Term asinh(Term x) {
  const Term a = abs(x);
  return copy_sign(log1p_or_limit(a + quick_divide(a * a, 1 + square_root(multiply_add(a, a, 1))), a), x);
}

inline Term acosh(Term x) {
  const Term t = x - 1;
  return select(x < 1, not_a_number, log1p_or_limit(t + square_root(t * (t + 2)), x));
}

inline Term atanh(Term x) {
  const Term a = abs(x);
  return select(a > 1, not_a_number, copy_sign(0.5 * log1p(divide(2 * a, 1 - a)), x));
}

}  // namespace cube::codegen::spirv
