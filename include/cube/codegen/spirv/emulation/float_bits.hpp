// Takes an f32 or an f64 apart, and rounds one together again. It works on the bits, so subnormals come out right even
// on a device whose arithmetic flushes them.
#pragma once

#include <cube/codegen/spirv/emulation/integers.hpp>
#include <limits>

namespace cube::codegen::spirv {

inline constexpr f64 infinity = std::numeric_limits<f64>::infinity();
inline constexpr f64 not_a_number = std::numeric_limits<f64>::quiet_NaN();

struct Ieee {
  explicit Ieee(Scalar type)
      : width(bits_of(type)), fraction_bits(width == 32 ? 23 : 52), bias(width == 32 ? 127 : 1023) {}

  u32 width, fraction_bits;
  i32 bias;
  u64 sign = u64{1} << (width - 1), hidden_bit = u64{1} << fraction_bits, infinity = sign - hidden_bit;
};

// These five take any float, the small ones too.
inline Term sign_bit(Term x) { return x.bits() & u64{1} << (bits_of(x.type()) - 1); }
inline Term magnitude(Term x) { return x.bits() & ~(u64{1} << (bits_of(x.type()) - 1)); }
inline Term has_sign(Term x) { return x.signed_bits() < 0; }
inline Term copy_sign(Term x, Term from) { return (magnitude(x) | sign_bit(from)).as(x.type()); }
/// `x`, negated if `other` has a sign.
inline Term flip_sign(Term x, Term other) { return (x.bits() ^ sign_bit(other)).as(x.type()); }

inline Term is_zero(Term x) { return magnitude(x) == 0; }
inline Term is_finite(Term x) { return magnitude(x) < Ieee(x.type()).infinity; }
/// Finite and not zero.
inline Term is_ordinary(Term x) { return magnitude(x) - 1 < Ieee(x.type()).infinity - 1; }

/// The magnitude of an ordinary float, as `fraction() * 2^exponent`. A subnormal is normalized.
struct Unpacked {
  explicit Unpacked(Term x) : Unpacked(x, Ieee(x.type())) {}

  /// From 1 up to 2.
  Term fraction() const {
    const Ieee format(type);
    return (significand + (static_cast<u64>(format.bias - 1) << format.fraction_bits)).as(type);
  }

  Scalar type;
  Term shift;        ///< that has normalized it
  Term significand;  ///< an unsigned integer, with the hidden bit
  Term exponent;     ///< an i32

 private:
  Unpacked(Term x, Ieee format)
      : type(x.type()),
        shift(max(count_leading_zeros(magnitude(x)).signed_bits() - (format.width - 1 - format.fraction_bits), 0)),
        significand((magnitude(x) << shift & (format.hidden_bit - 1)) | format.hidden_bit),
        exponent(max((magnitude(x) >> format.fraction_bits).to(Scalar::i32), 1) - shift - format.bias) {}
};

/// The nearest float to `1.fraction * 2^exponent`. The leading one of `significand` is its second highest bit, and its
/// lowest bit is sticky.
inline Term round_to_float(Scalar type, Term significand, Term exponent) {
  const Ieee format(type);
  const u32 dropped = format.width - 2 - format.fraction_bits;
  const Term field = exponent + format.bias, aligned = shift_right_sticky(significand, max(1 - field, 0));
  const Term rounded = (aligned + ((1U << (dropped - 1)) - 1) + (aligned >> dropped & 1)) >> dropped;
  // The hidden bit adds the last 1 to the exponent, and a carry from the rounding another.
  const Term bits = ((max(field, 1) - 1).to(significand.type()) << format.fraction_bits) + rounded;
  return select(field > 2 * format.bias, format.infinity, bits).as(type);
}

/// `x * 2^n`, for an i32 of up to twice the largest exponent.
inline Term scale(Term x, Term n) {
  const Ieee format(x.type());
  const auto power = [&](Term k) {
    return ((k + format.bias).to(unsigned_type(x.type())) << format.fraction_bits).as(x.type());
  };
  return x * power(n >> 1) * power(n - (n >> 1));
}

/// The same for any `n`.
inline Term load_exponent(Term x, Term n) {
  const Ieee format(x.type());
  const Unpacked parts(x);
  const Term significand = parts.significand << (format.width - 2 - format.fraction_bits);
  const Term exponent = parts.exponent + min(max(n, -4 * format.bias), 4 * format.bias);
  return select(is_ordinary(x), copy_sign(round_to_float(x.type(), significand, exponent), x), x);
}

}  // namespace cube::codegen::spirv
