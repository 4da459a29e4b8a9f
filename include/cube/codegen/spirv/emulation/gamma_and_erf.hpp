// The error and gamma functions, none of which Vulkan has.
#pragma once

#include <cube/codegen/spirv/emulation/exponentials.hpp>
#include <cube/codegen/spirv/emulation/trigonometry.hpp>

namespace cube::codegen::spirv {

/// For `a >= 0`. After Shepherd and Laframboise: `(1 + 2a) exp(a^2) erfc(a)` is smooth in `(a - 4) / (a + 4)`.
inline Term erfc_of_magnitude(Term x) {
  const Term a = min(abs(x), 28);
  const Term smooth = approximate(quick_divide(a - 4, a + 4), {-1, 0.75, 10, 22}, [](Real t) {
    const Real y = 4 * (1 + t) / (1 - t), rounded = static_cast<f32>(y);  // Its square is exact.
    return (1 + 2 * y) * std::exp(rounded * rounded) * std::exp((y - rounded) * (y + rounded)) * std::erfc(y);
  });
  const Exponential gaussian = Exponential::of(exact_product(a, -a));
  const Term factor = quick_divide(smooth, multiply_add(a, 2, 1));
  return scale(multiply_add(factor, gaussian.excess, factor), gaussian.exponent);
}

inline Term erfc(Term x) {
  const Term tail = erfc_of_magnitude(x);
  return unless_nan(x, select(is_zero(x), 1, select(x < 0, 2 - tail, tail)));
}

inline Term erf(Term x) {
  const auto by_tail = [&] { return copy_sign(1 - erfc_of_magnitude(x), x); };
  const auto by_series = [&] {
    return x * approximate(x * x, {0, 1, 6, 12}, [](Real z) { return std::erf(std::sqrt(z)) / std::sqrt(z); });
  };
  return either(abs(x) >= 1, x.type(), by_tail, by_series);
}

/// From here on, the gamma functions use Stirling's series.
inline constexpr f64 stirling_threshold = 10;

inline Pair stirling_log_gamma(Term x) {
  const Term inverse = quick_divide(x.like(1), min(x, 0x1p60));
  const Term series = inverse * horner(inverse * inverse, {1.0L / 12, -1.0L / 360, 1.0L / 1260, -1.0L / 1680,
                                                           1.0L / 1188, -691.0L / 360360, 1.0L / 156});
  return exact_sum(x, x.like(-0.5)) * (LogArgument::of(x).precise_log() + pair_of(x.like(-1))) +
         (pair_of(x, (std::log(2 * pi) - 1) / 2) + pair_of(series));
}

/// Between -1/2 and the threshold, the recurrence leads to a neighbourhood of 2:
/// `gamma(x) = exp(log_near_two) * above / below`.
struct GammaByRecurrence {
  Term log_near_two, above, below;

  static GammaByRecurrence of(Term x) {
    const Term whole = rint(min(x, stirling_threshold)), t = x - whole;
    const Term series = approximate(t, {-0.5, 0.52, 9, 19}, [](Real s) { return std::lgamma(2 + s) / s; });
    const Term above = count_down(whole.to(Scalar::i32) - 2, 1, x.like(1),
                                  [&](Term product, Term k) { return product * (x - k.to(x.type())); });
    return {t * series, above, select(whole > 1, 1, select(whole == 1, x, x * (x + 1)))};
  }
};

/// For the reflection `gamma(x) * gamma(-x) = -pi / (x sin(pi x))`, this is the divisor.
inline Term reflection_divisor(Term x) {
  const Term halves = rint(2 * x), quadrant = halves - 4 * floor(0.25 * halves);
  return x * Angle{(x - 0.5 * halves) * pi, quadrant.to(Scalar::u32)}.sine();
}

inline Term tgamma(Term x) {
  // Past this bound every result overflows, or underflows.
  const Term is_reflected = x < -0.5, a = select(is_reflected, min(-x, is_wide(x) ? 200 : 48), min(x, 200));
  const Term is_small = a < stirling_threshold;
  const GammaByRecurrence small = GammaByRecurrence::of(a);
  const Pair large = stirling_log_gamma(a);
  const Exponential e =
      Exponential::of({select(is_small, small.log_near_two, large.high), select(is_small, 0, large.low)});
  const Term above = (e.excess + 1) * select(is_small, small.above, 1), below = select(is_small, small.below, 1);
  const Term quotient =
      divide(select(is_reflected, -pi * below, above), select(is_reflected, reflection_divisor(x) * above, below));
  const Term value = scale(quotient, select(is_reflected, -e.exponent, e.exponent));
  return select(is_nan(x) | (is_reflected & (rint(x) == x)), not_a_number, value);
}

inline Term lgamma(Term x) {
  const Term is_reflected = x < -0.5, a = select(is_reflected, -x, x);
  const GammaByRecurrence small = GammaByRecurrence::of(a);
  const Term by_recurrence = small.log_near_two + select(a > 2, 1, a.like(-1)) * log(abs(small.above * small.below));
  // For a huge number the pairs would overflow, and the first term is all that counts.
  const Term by_stirling = select(a < 0x1p60, stirling_log_gamma(a).high, a * (log(a) - 1));
  const Term direct = select(a < stirling_threshold, by_recurrence, by_stirling);
  const Term reflected = select(rint(x) == x, infinity, std::log(pi) - log(abs(reflection_divisor(x))) - direct);
  return select(is_reflected, reflected, direct);
}

}  // namespace cube::codegen::spirv
