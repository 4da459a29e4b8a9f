// The integer ops that SPIR-V lacks, has only for 32 bits, or leaves undefined for some operands.
#pragma once

#include <cube/codegen/spirv/emulation/term.hpp>

namespace cube::codegen::spirv {

inline bool is_wide(Term x) { return bytes_of(x.type()) == 8; }
/// The zero-extended low and high 32 bits.
inline Term low_word(Term x) { return x.bits().to(Scalar::u32); }
inline Term high_word(Term x) { return (x.bits() >> 32).to(Scalar::u32); }

inline Term shift_left(Term x, Term count) { return select(count < bits_of(x.type()), x << count, 0); }
inline Term shift_right(Term x, Term count) {
  if (is_signed(x.type())) return x >> min(count, bits_of(x.type()) - 1);
  return select(count < bits_of(x.type()), x >> count, 0);
}
inline Term rotate_left(Term x, Term count) {
  const u32 mask = bits_of(x.type()) - 1;
  return (x.bits() << (count & mask) | x.bits() >> (-count & mask)).as(x.type());
}

/// The hardware never sees a divisor of 0, nor one of -1, which overflows.
inline Term divide_integers(Term a, Term b) {
  if (!is_signed(a.type())) return a / max(b, 1);
  return select(b == -1, -a, a / select((b == 0) | (b == -1), 1, b));
}
inline Term integer_remainder(Term a, Term b) {
  return is_signed(a.type()) ? a - divide_integers(a, b) * b : a % max(b, 1);
}

inline Term multiply_high(Term a, Term b) {
  const Scalar type = a.type();
  if (bytes_of(type) == 4) return a.apply(Op::mul_hi, b);
  if (!is_wide(a)) return (a.to(Scalar::u32) * b.to(Scalar::u32) >> bits_of(type)).to(type);
  const Term a0 = a.bits() & 0xffffffff, a1 = a.bits() >> 32, b0 = b.bits() & 0xffffffff, b1 = b.bits() >> 32;
  const Term middle = a1 * b0 + (a0 * b0 >> 32), other_middle = a0 * b1 + (middle & 0xffffffff);
  const Term high = (a1 * b1 + (middle >> 32) + (other_middle >> 32)).as(type);
  return is_signed(type) ? high - select(a < 0, b, 0) - select(b < 0, a, 0) : high;
}

inline Term saturating_add(Term a, Term b) {
  const Term low = a.like(lowest(a.type())), high = a.like(highest(a.type()));
  return is_signed(a.type()) ? select(b < 0, max(a, low - b), min(a, high - b)) + b : a + min(b, high - a);
}
inline Term saturating_subtract(Term a, Term b) {
  const Term low = a.like(lowest(a.type())), high = a.like(highest(a.type()));
  return is_signed(a.type()) ? select(b < 0, min(a, high + b), max(a, low + b)) - b : a - min(a, b);
}

// The counts are u32.

inline Term count_ones(Term x) {
  const Term low = low_word(x).apply(Op::popcount);
  return is_wide(x) ? low + high_word(x).apply(Op::popcount) : low;
}
inline Term count_leading_zeros(Term x) {
  const Term low = low_word(x).apply(Op::countl_zero);
  if (!is_wide(x)) return low - (32 - bits_of(x.type()));
  return select(high_word(x) == 0, low + 32, high_word(x).apply(Op::countl_zero));
}
inline Term count_trailing_zeros(Term x) {
  const Term low = low_word(x).apply(Op::countr_zero);
  if (!is_wide(x)) return min(low, bits_of(x.type()));
  return select(low == 32, high_word(x).apply(Op::countr_zero) + 32, low);
}

/// Reverses the order of the bits or bytes of any integer, given how to do that to a u32.
inline Term reverse(Term x, Term (*reverse_word)(Term)) {
  const Term low = reverse_word(low_word(x));
  if (!is_wide(x)) return (low >> (32 - bits_of(x.type()))).to(x.type());
  return (low.to(Scalar::u64) << 32 | reverse_word(high_word(x)).to(Scalar::u64)).as(x.type());
}
inline Term reverse_bits(Term x) {
  return reverse(x, [](Term word) { return word.apply(Op::reverse_bits); });
}
inline Term reverse_bytes(Term x) {
  return reverse(x, [](Term word) { return word << 24 | (word & 0xff00) << 8 | (word >> 8 & 0xff00) | word >> 24; });
}

/// Shifts an unsigned integer, and sets its lowest bit if any bit was lost. That *sticky* bit keeps rounding exact.
inline Term shift_right_sticky(Term x, Term count) {
  const Term limited = min(count, bits_of(x.type()) - 1), kept = x >> limited;
  return kept | ((kept << limited) != x).to(x.type());
}

}  // namespace cube::codegen::spirv
