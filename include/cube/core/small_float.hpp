// The 16- and 8-bit float formats: their host classes, and the conversions that the interpreter uses too.
#pragma once

#include <bit>
#include <cube/core/scalar_type.hpp>
#include <type_traits>

namespace cube {
namespace detail {

struct FloatFormat {
  int exponent_bits, fraction_bits;
  u32 largest;     ///< the bits of the largest finite number
  bool saturates;  ///< Overflow gives that number and not infinity, as in a GPU's conversions to the 8-bit formats.

  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr u32 sign() const { return 1U << (exponent_bits + fraction_bits); }
  constexpr u32 nan() const { return sign() - 1; }
};

constexpr FloatFormat format_of(Scalar type) {
  if (type == Scalar::f16) return {.exponent_bits = 5, .fraction_bits = 10, .largest = 0x7bff, .saturates = false};
  if (type == Scalar::bf16) return {.exponent_bits = 8, .fraction_bits = 7, .largest = 0x7f7f, .saturates = false};
  if (type == Scalar::e4m3) return {.exponent_bits = 4, .fraction_bits = 3, .largest = 0x7e, .saturates = true};
  return {.exponent_bits = 5, .fraction_bits = 2, .largest = 0x7b, .saturates = true};
}

/// Converts to f64, which is exact. e4m3 has no infinity, so the encoding after its largest number is its NaN.
constexpr f64 decode_small(Scalar type, u64 bits) {
  const FloatFormat format = format_of(type);
  const u64 magnitude = bits & format.nan(), one = u64{1} << format.fraction_bits;
  const u64 sign = (bits & format.sign()) != 0 ? u64{1} << 63 : 0;
  if (magnitude > format.largest) {
    const bool is_infinite = magnitude == format.largest + 1 && magnitude != format.nan();
    return std::bit_cast<f64>(sign | (is_infinite ? 0x7ff0000000000000 : 0x7ff8000000000000));
  }
  const u64 field = magnitude / one, significand = field == 0 ? magnitude : one + magnitude % one;
  const u64 exponent = (field == 0 ? 1 : field) + static_cast<u64>(1023 - format.bias() - format.fraction_bits);
  return std::bit_cast<f64>(sign |
                            std::bit_cast<u64>(static_cast<f64>(significand) * std::bit_cast<f64>(exponent << 52)));
}

/// Converts from f64, rounding to nearest with ties to even.
constexpr u64 encode_small(Scalar type, f64 value) {
  const FloatFormat format = format_of(type);
  const u64 bits = std::bit_cast<u64>(value), sign = bits >> 63 != 0 ? format.sign() : 0, magnitude = bits << 1 >> 1;
  if (magnitude > 0x7ff0000000000000) return format.nan();
  const int field = static_cast<int>(magnitude >> 52) - 1023 + format.bias();
  const int dropped = 52 - format.fraction_bits + (field < 1 ? 1 - field : 0);
  if (dropped > 53) return sign;
  const u64 significand = magnitude << 12 >> 12 | u64{1} << 52;
  const u64 rounded = (significand + (u64{1} << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
  // The significand's implicit bit adds back the 1 that is taken off the exponent, and a carry from rounding adds
  // another.
  const u64 result = rounded + (static_cast<u64>(field < 1 ? 0 : field - 1) << format.fraction_bits);
  return sign | (result <= format.largest ? result : format.largest + !format.saturates);
}

/// Converts an integer to an f64 that rounds to each small format as the integer itself would. The bits that an f64
/// cannot hold become one sticky bit, which avoids double rounding.
constexpr f64 for_rounding(u64 bits, bool has_sign) {
  const bool is_negative = has_sign && static_cast<i64>(bits) < 0;
  u64 magnitude = is_negative ? 0 - bits : bits;
  if (magnitude >> 53 != 0) magnitude = (magnitude & ~u64{0xfff}) | ((magnitude & 0xfff) != 0 ? 0x800 : 0);
  return is_negative ? -static_cast<f64>(magnitude) : static_cast<f64>(magnitude);
}

}  // namespace detail

namespace proxy {

/// The host class behind f16, bf16, e4m3 and e5m2. It stores, converts and compares for equality, and has no
/// arithmetic.
template <detail::Scalar format>
class SmallFloat {
  using Bits = std::conditional_t<bytes_of(format) == 2, u16, u8>;

 public:
  static constexpr detail::Scalar detail_type = format;

  SmallFloat() = default;
  template <class T>
  requires std::is_arithmetic_v<T>
  constexpr explicit SmallFloat(T value) {
    if constexpr (std::is_integral_v<T>) {
      bits_ = static_cast<Bits>(
          detail::encode_small(format, detail::for_rounding(static_cast<u64>(+value), std::is_signed_v<T>)));
    } else {
      bits_ = static_cast<Bits>(detail::encode_small(format, static_cast<f64>(value)));
    }
  }

  template <detail::Scalar other>
  constexpr explicit SmallFloat(SmallFloat<other> value) : SmallFloat(f64(value)) {}

  template <class T>
  requires std::is_arithmetic_v<T>
  constexpr explicit operator T() const { return static_cast<T>(detail::decode_small(format, bits_)); }

  static constexpr SmallFloat from_bits(Bits bits) { return std::bit_cast<SmallFloat>(bits); }
  constexpr Bits bits() const { return bits_; }

  constexpr bool operator==(const SmallFloat& other) const { return f64(*this) == f64(other); }

 private:
  Bits bits_ = 0;
};

}  // namespace proxy

using f16 = proxy::SmallFloat<detail::Scalar::f16>;
using bf16 = proxy::SmallFloat<detail::Scalar::bf16>;
using e4m3 = proxy::SmallFloat<detail::Scalar::e4m3>;
using e5m2 = proxy::SmallFloat<detail::Scalar::e5m2>;

}  // namespace cube
