// The slow path of the norms, for a row whose plain sums overflow, underflow or cancel.
//
// It multiplies the row by a power of two, which is exact and brings the largest magnitude near 1, and it keeps the
// mean as the sum of two floats. It reads the row from memory in each of its passes, so it adds no registers to the
// fast path.
#pragma once

#include <algorithm>
#include <cmath>
#include <cube/ops/rows.hpp>
#include <limits>
#include <utility>

namespace cube::ops::detail {

/// Whether a mean (0 for `rms_norm`) and a reciprocal deviation that came from plain sums cannot be trusted. Squares
/// that underflow matter only to a deviation that is tiny, and the mean's rounding only if the mean dwarfs it.
template <class Acc>
Var<bool> needs_rescaling(bool is_centered, const Var<Acc>& mean, const Var<Acc>& scale) {
  constexpr auto max_scale = static_cast<Acc>(sizeof(Acc) == 4 ? 0x1p50 : 0x1p480);
  Var<bool> is_sound = (scale > 0) & (scale <= max_scale);
  if (is_centered) is_sound = is_sound & (abs(mean) * scale <= 32);
  return !is_sound;
}

inline constexpr f64 root_gain = 0x1p60;

/// The square root of epsilon scales as the elements do. Times `root_gain`, it is a normal f32 wherever it matters.
template <class Acc>
Acc raised_root(f64 epsilon) {
  return epsilon == 0 ? 0 : std::max(static_cast<Acc>(std::sqrt(epsilon) * root_gain), std::numeric_limits<Acc>::min());
}

/// An element `x` is normalized to `centered(x) * scale`.
template <class Acc>
struct RowScaling {
  Var<Acc> factor = 1, shift, correction, scale;
  static constexpr u32 size = 4;

  Var<Acc> centered(const Var<Acc>& x) const { return x * factor - shift - correction; }
};

/// A row that an aligned group of `units` reads together. That is at most a plane, or else the whole cube.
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

  /// It takes the `raised_root` of epsilon. Afterwards the row may be overwritten.
  RowScaling<Acc> measure(bool is_centered, const Var<Acc>& root_epsilon) const {
    RowScaling<Acc> found;
    found.factor = factor_for(root_epsilon * (1 / root_gain));
    if (is_centered) {
      // Starting from an element makes a constant row exactly 0.
      found.shift = element(0) * found.factor;
      found.shift += mean_of(found, false);
      found.correction = mean_of(found, false);
    }
    const Var<Acc> root = root_epsilon * found.factor * (1 / root_gain);
    // An epsilon that underflows must still keep a constant row from 0 / 0.
    const Var<Acc> epsilon = select(root_epsilon > 0, cube::max(root * root, Limits::min()), 0);
    found.scale = rsqrt(mean_of(found, true) + epsilon);
    if (units_ <= plane_units) sync_plane();
    return found;
  }

 private:
  using Limits = std::numeric_limits<Acc>;
  using Bits = std::conditional_t<sizeof(Acc) == 4, u32, u64>;

  Var<Acc> element(const Var<usize>& column) const {
    return cast<Acc>(in_[start_ + column * in_.stride(in_.rank() - 1)]);
  }

  /// The power of two that brings the largest magnitude, `other` included, nearest to 1 and is itself a normal number.
  Var<Acc> factor_for(const Var<Acc>& other) const {
    constexpr Bits step = Bits{1} << (Limits::digits - 1), all = (2 * Limits::max_exponent - 1) * step;
    Var<Bits> exponent = bit_cast<Bits>(other) & all;
    for_each([&](const auto&, const Var<Acc>& x) { exponent = cube::max(exponent, bit_cast<Bits>(x) & all); });
    exponent = combine_group(exponent, units_, maximum<Bits>());
    return bit_cast<Acc>(all - step - clamp(exponent, step, all - 2 * step));
  }

  /// A unit may have millions of terms, so it compensates as Kahan does. An f64 would halve a processor's lanes.
  Var<Acc> mean_of(const RowScaling<Acc>& scaling, bool takes_squares) const {
    Var<Acc> sum, lost;
    for_each([&](const auto&, const Var<Acc>& x) {
      const Var<Acc> term = scaling.centered(x), before = sum;
      lost += takes_squares ? Var<Acc>(term * term) : term;
      sum += lost;
      lost = select(isfinite(sum), lost - (sum - before), 0);
    });
    return combine_group(sum, units_, addition<Acc>()) / cast<Acc>(length_);
  }

  Tensor<const In> in_;
  Var<usize> start_, length_;
  u32 units_;
};

}  // namespace cube::ops::detail
