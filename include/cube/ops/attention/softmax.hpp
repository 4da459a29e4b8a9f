// The steps of an online softmax, which sees its scores block by block and rescales its sums when the maximum rises.
#pragma once

#include <cube/ops/attention/plan.hpp>
#include <limits>
#include <numbers>

namespace cube::ops::detail {

inline constexpr f32 masked_score = -std::numeric_limits<f32>::infinity();
/// The maximum before any score. It is finite, so that a masked score minus the maximum is never NaN.
inline constexpr f32 no_maximum = std::numeric_limits<f32>::lowest();

/// A visible score that has overflowed to minus infinity is clamped, so that it is not mistaken for a masked one. A NaN
/// stays.
inline Var<f32> score_if_visible(const Var<bool>& is_visible, const Var<f32>& score) {
  return select(is_visible, select(score < no_maximum, no_maximum, score), masked_score);
}

/// `max` without its handling of signed zeros, which takes several instructions on `cpu`. A NaN score is ignored.
inline Var<f32> fast_max(const Var<f32>& maximum, const Var<f32>& score) {
  return select(score > maximum, score, maximum);
}

/// 2 to a power that is not positive.
inline Var<f32> softmax_weight(const AttentionPlan& plan, const Var<f32>& power) {
  if (!plan.is_for_cpu()) {
    // A GPU's exp2 is this instruction, plus three more for subnormal results, which a weight does not need.
    Var<f32> weight;
    const auto portable = [&] { weight = exp2(power); };
    InlineAsm("ex2.approx.ftz.f32 %0, %1;").output(weight).input(power).pure().nomem().fallback(portable).emit();
    return weight;
  }
  // On `cpu`, exp2 is a call, and a slow one for minus infinity, so this is a polynomial instead. A power of -127 makes
  // an exponent field of 0, and so the weight 0. Switching to it at -100 keeps subnormal numbers, which are slow too,
  // out of the products.
  const Var<f32> x = select(power < -100, -127, power);
  // Adding this rounds to an integer, and leaves that in the low bits of the sum, with the exponent's bias added.
  constexpr f32 shifter = 0x1.8p23f + 127;
  const Var<f32> shifted = x + shifter, fraction = x - (shifted - shifter);
  Var<f32> series = 1.5353362e-4f;
  for (const f32 coefficient : {1.3398874e-3f, 9.6184374e-3f, 5.5503325e-2f, 2.4022648e-1f, 6.9314720e-1f, 1.0f})
    series = series * fraction + coefficient;
  return series * bit_cast<f32>(bit_cast<u32>(shifted) << 23);
}

/// The softmax's denominator. It is NaN for a query whose scores have all overflowed to minus infinity, since nothing
/// tells which of them is the largest.
inline Var<f32> softmax_denominator(const Var<f32>& total_weight, const Var<f32>& maximum) {
  return select((maximum == no_maximum) & (total_weight != 0), std::numeric_limits<f32>::quiet_NaN(), total_weight);
}

/// The natural logarithm of the sum of the exponentials, from a maximum and a sum in base 2.
inline Var<f32> log_sum_exp_of(const Var<f32>& maximum, const Var<f32>& total_weight) {
  return select(total_weight == 0, masked_score, (maximum + log2(total_weight)) * std::numbers::ln2_v<f32>);
}

/// A query that has seen no key gives zeros.
inline Var<f32> weighted_mean(const Var<f32>& sum, const Var<f32>& total_weight) {
  return select(total_weight == 0, 0, sum * (1 / total_weight));
}

}  // namespace cube::ops::detail
