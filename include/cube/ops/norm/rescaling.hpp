// The slow path of the norms, for a row whose plain sums overflow, underflow or cancel.
//
// It multiplies the row by a power of two, which is exact and brings the largest magnitude near 1, and it keeps the
// mean as the sum of two floats. It reads the row from memory in each of its passes, so it adds no registers to the
// fast path.
#pragma once

#include <algorithm>
#include <cmath>
#include <cube/ops/common/all_reduce.hpp>
#include <limits>
#include <utility>

namespace cube::ops::detail {

/// Whether a mean (0 for `rms_norm`) and a scale, the reciprocal of the deviation, cannot be trusted if they came from
/// plain sums. Squares that underflow matter only if the deviation is tiny, and the rounding of the mean only if the
/// mean is far larger than the deviation.
template <class Acc>
Var<bool> needs_rescaling(bool is_centered, const Var<Acc>& mean, const Var<Acc>& scale) {
  constexpr auto max_scale = static_cast<Acc>(sizeof(Acc) == 4 ? 0x1p50 : 0x1p480);
  Var<bool> is_reliable = (scale > 0) & (scale <= max_scale);
  if (is_centered) is_reliable = is_reliable & (abs(mean) * scale <= 32);
  return !is_reliable;
}

inline constexpr f64 root_gain = 0x1p60;

/// The square root of epsilon, which scales as the elements do. Multiplying it by `root_gain` makes it a normal f32 for
/// every epsilon that can affect a result.
template <class Acc>
Acc scaled_root_of(f64 epsilon) {
  return epsilon == 0 ? 0 : std::max(static_cast<Acc>(std::sqrt(epsilon) * root_gain), std::numeric_limits<Acc>::min());
}

/// An element `x` is normalized to `centered(x) * scale`.
template <class Acc>
struct RowScaling {
  Var<Acc> factor = 1, shift, correction, scale;
  static constexpr u32 size = 4;

  Var<Acc> centered(const Var<Acc>& x) const { return x * factor - shift - correction; }
};

/// A row that an aligned group of `units` reads together. The group is at most a plane, or else the whole cube.
template <class Acc, class In>
class RescaledRow {
 public:
  RescaledRow(Tensor<const In> in, const Var<usize>& row, u32 units)
      : in_(std::move(in)), start_(row_offset(in_, row)), length_(in_.shape(in_.rank() - 1)), units_(units) {}

  /// Calls `visit(column, x)` for this unit's elements.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (auto step : range((length_ + (units_ - 1)) / units_).unroll(1)) {
      const Var<usize> column = step * units_ + unit_pos() % units_;
      if_(column < length_, [&] { visit(column, element(column)); });
    }
  }

  /// Takes `scaled_root_of(epsilon)`. After it returns, the row may be overwritten.
  RowScaling<Acc> measure(bool is_centered, const Var<Acc>& root_epsilon) const {
    RowScaling<Acc> scaling;
    scaling.factor = factor_for(root_epsilon * (1 / root_gain));
    if (is_centered) {
      // Starting from an element makes a constant row come out as exactly 0.
      scaling.shift = element(0) * scaling.factor;
      scaling.shift += mean_of(scaling, false);
      scaling.correction = mean_of(scaling, false);
    }
    const Var<Acc> root = root_epsilon * scaling.factor * (1 / root_gain);
    // An epsilon that underflows must still keep a constant row from 0 / 0.
    const Var<Acc> epsilon = select(root_epsilon > 0, cube::max(root * root, Limits::min()), 0);
    scaling.scale = rsqrt(mean_of(scaling, true) + epsilon);
    if (units_ <= plane_dim()) sync_plane();
    return scaling;
  }

 private:
  using Limits = std::numeric_limits<Acc>;
  using Bits = bits_t<Acc>;

  Var<Acc> element(const Var<usize>& column) const {
    return cast<Acc>(in_[start_ + column * in_.stride(in_.rank() - 1)]);
  }

  /// The power of two that brings the largest magnitude, `other` included, nearest to 1, among those that are normal
  /// numbers.
  Var<Acc> factor_for(const Var<Acc>& other) const {
    constexpr Bits one = Bits{1} << (Limits::digits - 1), exponent_mask = (2 * Limits::max_exponent - 1) * one;
    Var<Bits> exponent = bit_cast<Bits>(other) & exponent_mask;
    for_each(
        [&](const auto&, const Var<Acc>& x) { exponent = cube::max(exponent, bit_cast<Bits>(x) & exponent_mask); });
    exponent = all_reduce(exponent, units_, maximum<Bits>());
    return bit_cast<Acc>(exponent_mask - one - clamp(exponent, one, exponent_mask - 2 * one));
  }

  /// A unit may have millions of terms, so it uses Kahan summation. Summing in f64 would halve the lanes on `cpu`.
  Var<Acc> mean_of(const RowScaling<Acc>& scaling, bool takes_squares) const {
    Var<Acc> sum, lost;
    for_each([&](const auto&, const Var<Acc>& x) {
      const Var<Acc> term = scaling.centered(x), before = sum;
      lost += takes_squares ? Var<Acc>(term * term) : term;
      sum += lost;
      lost = select(isfinite(sum), lost - (sum - before), 0);
    });
    return all_reduce(sum, units_, addition<Acc>()) / cast<Acc>(length_);
  }

  Tensor<const In> in_;
  Var<usize> start_, length_;
  u32 units_;
};

}  // namespace cube::ops::detail
