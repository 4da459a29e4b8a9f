// The 16- and 8-bit float formats by their definitions, sharing nothing with cube's conversions.
#pragma once

#include <algorithm>
#include <cmath>
#include <cube/core/scalar_type.hpp>

namespace testing::reference {

class SmallFormat {
 public:
  explicit SmallFormat(cube::detail::Scalar type) {
    using cube::detail::Scalar;
    fraction_bits_ = type == Scalar::f16 ? 10 : type == Scalar::bf16 ? 7 : type == Scalar::e4m3 ? 3 : 2;
    least_exponent_ = type == Scalar::bf16 ? -126 : type == Scalar::e4m3 ? -6 : -14;
    sign_ = cube::u64{1} << (bits_of(type) - 1);
    has_infinity_ = type != Scalar::e4m3;
    saturates_ = bytes_of(type) == 1;
  }

  cube::u64 sign() const { return sign_; }
  cube::u64 nan() const { return sign_ - 1; }
  cube::u64 least_normal() const { return cube::u64{1} << fraction_bits_; }
  cube::u64 largest() const { return nan() - (has_infinity_ ? least_normal() : 1); }

  double decode(cube::u64 bits) const {
    const cube::u64 rest = bits & nan();
    const int binade = std::max(static_cast<int>(rest >> fraction_bits_) - 1, 0);
    double size =
        std::ldexp(static_cast<double>(rest - binade * least_normal()), least_exponent_ + binade - fraction_bits_);
    if (rest > largest()) size = has_infinity_ && rest == largest() + 1 ? INFINITY : NAN;
    return (bits & sign_) != 0 ? -size : size;
  }

  /// A long double holds every value of every element type.
  cube::u64 encode(long double value) const {
    if (std::isnan(value)) return nan();
    const long double size = std::min(std::abs(value), 0x1p200L);
    const int exponent = std::max(std::ilogb(size), least_exponent_);
    const auto steps = static_cast<cube::u64>(std::rint(std::ldexp(size, fraction_bits_ - exponent)));
    return (std::signbit(value) ? sign_ : 0) |
           std::min(steps + (exponent - least_exponent_) * least_normal(), largest() + !saturates_);
  }

  /// The product is exact in a double. What the sum loses there matters only in a tie, which a nudge decides.
  cube::u64 fma(cube::u64 a, cube::u64 b, cube::u64 c) const {
    const double product = decode(a) * decode(b), addend = decode(c), sum = product + addend;
    const double lost = std::abs(product) > std::abs(addend) ? addend - (sum - product) : product - (sum - addend);
    const long double wide = sum;
    return encode(std::isfinite(sum) && lost != 0 ? std::nextafter(wide, lost * HUGE_VALL) : wide);
  }

 private:
  int fraction_bits_, least_exponent_;
  cube::u64 sign_;
  bool has_infinity_, saturates_;
};

}  // namespace testing::reference
