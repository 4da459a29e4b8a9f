// Rounds floats to whole numbers. An f64 never takes the device's own instructions: Mesa's software driver leaves it
// unrounded from 2^24 on, and on most GPUs they are slower than the integer ops here.
#pragma once

#include <cube/codegen/spirv/emulation/float_bits.hpp>

namespace cube::codegen::spirv {

inline Term trunc(Term x) {
  if (!is_wide(x)) return x.apply(Op::trunc);
  const Ieee format(x.type());
  const Term exponent = (magnitude(x) >> format.fraction_bits).to(Scalar::i32) - format.bias;
  const Term fraction = x.bits().like(format.hidden_bit - 1) >> min(max(exponent, 0), format.fraction_bits);
  return select(exponent < 0, sign_bit(x), x.bits() & !fraction).as(x.type());
}

inline Term floor(Term x) {
  if (!is_wide(x)) return x.apply(Op::floor);
  const Term whole = trunc(x);
  return select(whole > x, whole - 1, whole);
}

inline Term ceil(Term x) { return is_wide(x) ? flip_sign(floor(-x), x.like(-1)) : x.apply(Op::ceil); }

/// Ties go to the even number, as they do in a sum that is too large to have a fraction.
inline Term rint(Term x) {
  if (!is_wide(x)) return x.apply(Op::rint);
  return select(abs(x) < 0x1p52, copy_sign(abs(x) + 0x1p52 - 0x1p52, x), x);
}

/// Ties go away from zero. Adding a half would round the float just below a half up to 1.
inline Term round(Term x) {
  const Term almost_half = (x.like(0.5).bits() - 1).as(x.type());
  return trunc(x + copy_sign(almost_half, x));
}

}  // namespace cube::codegen::spirv
