// A host number of any C++ type, and whether an element type can hold it.
#pragma once

#include <bit>
#include <cstdio>
#include <cube/core/scalar.hpp>
#include <cube/support/text.hpp>
#include <string>

namespace cube::detail {

class Number {
 public:
  template <HostNumber T>
  constexpr Number(T value) : type_(scalar_of<T>()) {
    if constexpr (SmallFloat<T>) {
      bits_ = value.bits();
    } else if constexpr (std::same_as<T, f32>) {
      bits_ = std::bit_cast<u32>(value);
    } else if constexpr (std::is_floating_point_v<T>) {
      bits_ = std::bit_cast<u64>(static_cast<f64>(value));
    } else {
      bits_ = static_cast<u64>(+value);
    }
  }

  static constexpr Number from_bits(Scalar type, u64 bits) {
    Number number = bits;
    number.type_ = type;
    return number;
  }

  constexpr Scalar type() const { return type_; }
  constexpr bool is_negative_integer() const { return is_signed(type_) && static_cast<i64>(bits_) < 0; }

  /// An integer fits an integer type exactly. Any number fits a float type, rounded, unless it would become infinite.
  constexpr bool fits(Scalar target) const {
    if (target == Scalar::f32) return type_ != Scalar::f64 || !is_finite(bits_) || magnitude() < 0x1.ffffffp127;
    if (target == Scalar::f64) return true;
    if (is_small_float(target)) {
      // Rounding overflows from half an ULP above the largest finite number.
      const u32 largest = format_of(target).largest;
      const f64 limit = 1.5 * decode_small(target, largest) - 0.5 * decode_small(target, largest - 1);
      const Number wide = as<f64>();
      return !is_finite(wide.bits_) || wide.magnitude() < limit;
    }
    if (is_float(type_)) return false;
    return is_negative_integer() ? is_signed(target) && bits_ >= lowest(target) : bits_ <= highest(target);
  }

  /// The canonical bits of this number as a `target`. An integer that does not fit wraps.
  constexpr u64 bits_as(Scalar target) const {
    if (is_small_float(target) && target != type_) {
      return encode_small(target, is_float(type_) ? as<f64>() : for_rounding(bits_, is_signed(type_)));
    }
    if (target == Scalar::f32) return std::bit_cast<u32>(as<f32>());
    return target == Scalar::f64 ? std::bit_cast<u64>(as<f64>()) : canonical(target, bits_);
  }

  /// An integer with all the bits of its own type flipped.
  constexpr Number complement() const { return from_bits(type_, canonical(type_, ~bits_)); }

  /// A float gets `precision` digits, or else enough to distinguish it from every other float.
  std::string to_text(int precision = 0) const {
    if (!is_float(type_)) return is_signed(type_) ? text({static_cast<i64>(bits_)}) : text({bits_});
    if (precision == 0) precision = type_ == Scalar::f64 ? 17 : 9;
    char digits[32];
    std::snprintf(digits, sizeof digits, "%.*g", precision, as<f64>());
    return digits;
  }

 private:
  static constexpr bool is_finite(u64 bits) { return (bits >> 52 & 0x7ff) != 0x7ff; }
  constexpr f64 magnitude() const { return std::bit_cast<f64>(bits_ << 1 >> 1); }

  template <class Float>
  constexpr Float as() const {
    if (is_small_float(type_)) return static_cast<Float>(decode_small(type_, bits_));
    if (type_ == Scalar::f32) return static_cast<Float>(std::bit_cast<f32>(static_cast<u32>(bits_)));
    if (type_ == Scalar::f64) return static_cast<Float>(std::bit_cast<f64>(bits_));
    return is_signed(type_) ? static_cast<Float>(static_cast<i64>(bits_)) : static_cast<Float>(bits_);
  }

  u64 bits_ = 0;  // canonical, since converting an f32 to an f64 and back would change a signaling NaN
  Scalar type_;
};

}  // namespace cube::detail

namespace cube {

/// The name of an element type, such as "u8", for messages.
template <concepts::Storable T>
constexpr const char* element_name() {
  return name_of(detail::scalar_of<T>());
}

/// Whether a kernel accepts `number` where it wants a `T`. An integer type must hold it exactly, and takes no float.
/// A float type may round it, but not to infinity.
template <concepts::Storable T, concepts::HostNumber N>
constexpr bool fits_element(N number) {
  return detail::Number(number).fits(detail::scalar_of<T>());
}

}  // namespace cube
