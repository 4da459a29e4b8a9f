// Exponentials, logarithms, powers and roots. Vulkan's own are too loose for f32, and do not exist for f64.
#pragma once

#include <cube/codegen/spirv/emulation/exact_floats.hpp>
#include <cube/codegen/spirv/emulation/pairs.hpp>
#include <cube/codegen/spirv/emulation/polynomials.hpp>

namespace cube::codegen::spirv {

inline constexpr Real ln2 = std::numbers::ln2_v<Real>;

/// The number `(1 + excess) * 2^exponent`.
struct Exponential {
  Term excess, exponent;

  /// From `e^r * 2^k`, for a whole `k` and `|r| <= ln 2 / 2`.
  static Exponential of_reduced(Term r, Term k) {
    const Term tail = approximate(r, {-0.35, 0.36, 4, 10}, [](Real x) { return (std::expm1(x) - x) / (x * x); });
    return {multiply_add(r * r, tail, r), k.to(Scalar::i32)};
  }

  /// `e^x`, by Cody and Waite's reduction: the leading part of ln 2 is so short that its multiples are exact.
  static Exponential of(Term x) { return of({x, x.like(-0.0)}); }
  static Exponential of(Pair x) {
    const Real leading = is_wide(x.high) ? 0x1.62e42fefa2p-1L : 0x1.62e4p-1L;
    const Term high = limited(x.high), k = rint(high * (1 / ln2));
    const Term r = multiply_add(k, leading - ln2, multiply_add(k, -leading, high));
    return of_reduced(r + select(high == x.high, x.low, 0), k);
  }

  /// Clamps an exponent of e or of 2 to a bound past which every use overflows. It turns NaN into a number.
  static Term limited(Term x) {
    const f64 limit = 1.25 * Ieee(x.type()).bias;
    return min(max(x, -limit), limit);
  }

  Term value() const { return scale(excess + 1, exponent); }
  Term half() const { return scale(excess + 1, exponent - 1); }
};

inline Term unless_nan(Term x, Term result) { return select(is_nan(x), x, result); }

inline Term exp(Term x) { return unless_nan(x, Exponential::of(x).value()); }

inline Term exp2(Term x) {
  const Term limited = Exponential::limited(x), k = rint(limited);
  return unless_nan(x, Exponential::of_reduced((limited - k) * ln2, k).value());
}

inline Term expm1(Term x) {
  const Exponential e = Exponential::of(x);
  const Term power = scale(x.like(1), e.exponent);
  return select(is_nan(x) | is_zero(x), x, select(x > 40, e.value(), multiply_add(power, e.excess, power - 1)));
}

/// A positive number as `(1 + excess) * 2^exponent`, with `1 + excess` between the roots of 1/2 and of 2.
struct LogArgument {
  Term excess, exponent;

  static LogArgument of(Term x) {
    const Unpacked parts(x);
    const Term is_large = parts.fraction() > std::numbers::sqrt2;
    return {select(is_large, 0.5 * parts.fraction(), parts.fraction()) - 1,
            (parts.exponent + is_large.to(Scalar::i32)).to(x.type())};
  }

  /// With `s = f / (2 + f)`, `log(1 + f)` is `2 atanh s`, whose series begins `2s + 2s^3 / 3`. This is the rest over
  /// `s^5`.
  static Term tail(Term s_squared) {
    return approximate(s_squared, {0, 0.0295, 2, 7}, [](Real z) {
      Real sum = 0;
      for (int k = 31; k >= 5; k -= 2) sum = sum * z + Real{2} / k;
      return sum;
    });
  }

  /// `2s` is `f - sf`, which keeps the error of the division out of the leading term.
  Term log_of_fraction() const {
    const Term s = quick_divide(excess, excess + 2), z = s * s;
    return multiply_add(s, multiply_add(z, multiply_add(z, tail(z), 2.0L / 3), -excess), excess);
  }

  /// The whole logarithm, with about twelve more bits.
  Pair precise_log() const {
    const Pair divisor = exact_sum(excess, excess.like(2));
    const Term first = quick_divide(excess, divisor.high);
    const Pair back = pair_of(first) * divisor;
    const Pair s{first, quick_divide(excess - back.high - back.low, divisor.high)}, z = s * s;
    const Pair series = pair_of(first.like(2)) + z * (pair_of(first, 2.0L / 3) + pair_of(z.high * tail(z.high)));
    return pair_of(exponent) * pair_of(first, ln2) + s * series;
  }
};

/// To the base whose natural logarithm is given.
inline Term logarithm(Term x, Real log_of_base) {
  const LogArgument parts = LogArgument::of(x);
  const Term ordinary = multiply_add(parts.exponent, ln2 / log_of_base, parts.log_of_fraction() * (1 / log_of_base));
  return select(is_zero(x), -infinity, select(has_sign(x), not_a_number, select(is_finite(x), ordinary, x)));
}

inline Term log(Term x) { return logarithm(x, 1); }

/// The second term restores what rounding `1 + x` has lost.
inline Term log1p(Term x) {
  const Term sum = x + 1, lost = select((sum > 0) & (sum < 0x1p60), quick_divide(x - (sum - 1), sum), 0);
  return select(sum == 1, x, log(sum) + lost);
}

inline Term pow(Term x, Term y) {
  const Term base = abs(x), is_whole = rint(y) == y, is_odd = is_whole & (rint(0.5 * y) != 0.5 * y);
  // Any larger exponent overflows just the same, and its product with the logarithm would too.
  const Term limited = min(max(y, -0x1p70), 0x1p70);
  const Term ordinary = Exponential::of(pair_of(limited) * LogArgument::of(x).precise_log()).value();
  const Term extreme = select((base > 1) == (y > 0), infinity, x.like(0));
  const Term value = select(is_ordinary(x), ordinary, extreme);
  const Term is_undefined = is_nan(x) | is_nan(y) | (has_sign(x) & is_ordinary(x) & !is_whole);
  return select((x == 1) | is_zero(y), 1,
                select(is_undefined, not_a_number, select(is_odd, copy_sign(value, x), value)));
}

inline Term cube_root(Term x) {
  const Unpacked parts(x);
  const Term third = ((parts.exponent + 3000).bits() / 3).signed_bits() - 1000;
  const Term reduced = scale(parts.fraction(), parts.exponent - 3 * third);
  Term root = approximate(reduced, {1, 8, 5, 5}, [](Real m) { return std::cbrt(m); });
  for (int step = 0; step < (is_wide(x) ? 3 : 2); ++step)
    root = multiply_add(quick_divide(reduced, root * root) - root, 1.0L / 3, root);
  return select(is_ordinary(x), copy_sign(scale(root, third), x), x);
}

inline Term hypot(Term a, Term b) {
  const Term exponent = Unpacked(max(abs(a), abs(b))).exponent, x = scale(a, -exponent), y = scale(b, -exponent);
  return select(is_infinite(a) | is_infinite(b), infinity, scale(square_root(multiply_add(x, x, y * y)), exponent));
}

}  // namespace cube::codegen::spirv
