// Turns random bits into uniform and normal floats. That takes only exactly rounded steps, and no product is followed
// by a sum that it could be fused with, so all devices give the same bits.
#pragma once

#include <bit>
#include <cube/lang/assignment.hpp>
#include <cube/lang/logic.hpp>
#include <cube/lang/math.hpp>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

namespace cube::detail {

/// `Real` is f32 or f64, and a word is as large.
template <class Real>
struct Variates {
  using Word = std::conditional_t<sizeof(Real) == sizeof(u32), u32, u64>;
  static constexpr int bits = 8 * sizeof(Real), digits = std::numeric_limits<Real>::digits;

  /// Uniform in [0, 1).
  static Var<Real> uniform(const Var<Word>& word) { return cast<Real>(word >> (bits - digits)) * two_to_minus(digits); }

  /// Two independent normal variates, by the Box-Muller transform.
  static std::pair<Var<Real>, Var<Real>> normal(const Var<Word>& for_radius, const Var<Word>& for_angle) {
    const auto radius = sqrt(-2 * logarithm((cast<Real>(for_radius) + 0.5) * two_to_minus(bits)));
    // The angle is a whole number of quarter turns, and at most an eighth more or less.
    const auto quarters = (for_angle + (Word{1} << (bits - 3))) >> (bits - 2);
    const Var<Real> rest = cast<Real>(cast<std::make_signed_t<Word>>(for_angle << 2)) * (half_pi * two_to_minus(bits));
    const Var<Real> cosine = taylor(rest * rest, 0), sine = rest * taylor(rest * rest, 1);
    const Var<bool> is_odd = (quarters & 1) != 0;
    const Var<Real> signed_radius = select(quarters >= 2, -radius, radius);
    return {signed_radius * select(is_odd, -sine, cosine), signed_radius * select(is_odd, cosine, sine)};
  }

 private:
  static constexpr f64 half_pi = std::numbers::pi / 2, root_of_half = std::numbers::sqrt2 / 2;

  static constexpr f64 two_to_minus(int power) { return power == 0 ? 1 : two_to_minus(power - 1) / 2; }

  /// The Taylor series of cos(x) if `first` is 0, or of sin(x) / x if it is 1. It takes the square of x.
  static Var<Real> taylor(const Var<Real>& square, int first) {
    Var<Real> sum;
    for (int term = bits == 32 ? 4 : 8; term >= 0; --term) {
      f64 factorial = 1;
      for (int k = 2; k <= 2 * term + first; ++k) factorial *= k;
      sum = fma(sum, square, (term % 2 == 0 ? 1 : -1) / factorial);
    }
    return sum;
  }

  /// The logarithm of a normal number up to 1. With x = m * 2^e and m near 1, log m = 2 atanh((m - 1) / (m + 1)).
  static Var<Real> logarithm(const Var<Real>& x) {
    using Signed = std::make_signed_t<Word>;
    const auto exponent =
        (bit_cast<Signed>(x) - std::bit_cast<Signed>(static_cast<Real>(root_of_half))) >> (digits - 1);
    const auto m = bit_cast<Real>(bit_cast<Signed>(x) - (exponent << (digits - 1)));
    const Var<Real> s = (m - 1) / (m + 1);
    Var<Real> sum;
    for (int term = bits == 32 ? 4 : 10; term >= 0; --term) sum = fma(sum, s * s, 2.0 / (2 * term + 1));
    return fma(cast<Real>(exponent), std::numbers::ln2, s * sum);
  }
};

}  // namespace cube::detail
