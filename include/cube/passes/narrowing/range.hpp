// Interval arithmetic on the IR's integers, with the wrapping that their types have.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ir/op.hpp>
#include <cube/ir/type.hpp>

namespace cube::ir::narrowing {

__extension__ using i128 = __int128;

/// The values that an integer can have. A `u64` is read as an `i64`, so that `i - 1` stays near `i` when it wraps.
/// An empty range belongs to code that no unit reaches.
struct Range {
  i64 low = 0, high = -1;

  static constexpr Range exactly(i64 value) { return {value, value}; }
  static constexpr Range of(Scalar type) {
    const Scalar read_as = type == Scalar::u64 ? Scalar::i64 : type;
    return {static_cast<i64>(lowest(read_as)), static_cast<i64>(highest(read_as))};
  }
  /// These bounds if `type` holds them, and otherwise, since the value may wrap, all of `type`.
  static constexpr Range wrapped(Scalar type, i128 low, i128 high) {
    const Range all = of(type);
    return low < all.low || high > all.high ? all : Range{static_cast<i64>(low), static_cast<i64>(high)};
  }

  constexpr bool is_empty() const { return low > high; }
  constexpr bool is_non_negative() const { return low >= 0; }
  /// Whether `type` orders these values as the range does. A negative `u64` is really a large one.
  constexpr bool is_ordered_in(Scalar type) const { return is_signed(type) || is_non_negative(); }
  constexpr bool contains(Range other) const { return other.is_empty() || (low <= other.low && other.high <= high); }
  constexpr i128 magnitude() const { return std::max(-i128{low}, i128{high}); }

  bool operator==(const Range&) const = default;
};

constexpr Range hull(Range a, Range b) {
  if (a.is_empty() || b.is_empty()) return a.is_empty() ? b : a;
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

/// The part of `x` for which `x + gap <= limit`.
constexpr Range below(Scalar type, Range x, Range limit, i64 gap) {
  if (!limit.is_empty() && !limit.is_ordered_in(type)) return x;
  if (limit.is_empty() || i128{limit.high} - gap < x.low) return {};
  return {is_signed(type) ? x.low : std::max<i64>(x.low, 0), std::min(x.high, limit.high - gap)};
}

/// The part of `x` for which `limit + gap <= x`.
constexpr Range above(Scalar type, Range x, Range limit, i64 gap) {
  if (limit.is_empty()) return {};
  if (!x.is_ordered_in(type) || !limit.is_ordered_in(type)) return x;
  return i128{limit.low} + gap > x.high ? Range{} : Range{std::max(x.low, limit.low + gap), x.high};
}

namespace range_of {

constexpr Range bounding(Scalar type, i128 a, i128 b, i128 c, i128 d) {
  return Range::wrapped(type, std::min({a, b, c, d}), std::max({a, b, c, d}));
}

/// A quotient by zero counts as zero.
constexpr Range quotient(Scalar type, Range a, Range b) {
  if (!a.is_ordered_in(type)) return Range::of(type);
  if (!a.is_non_negative() || (is_signed(type) && !b.is_non_negative()))
    return Range::wrapped(type, -a.magnitude(), a.magnitude());
  return b.low > 0 ? Range{a.low / b.high, a.high / b.low} : Range{0, a.high};
}

/// A remainder by zero counts as zero.
constexpr Range remainder(Scalar type, Range a, Range b) {
  if (!b.is_ordered_in(type)) return a.is_non_negative() ? Range{0, a.high} : Range::of(type);
  const i128 largest = std::max<i128>(b.magnitude() - 1, 0);
  if (a.is_non_negative()) return Range::wrapped(type, 0, std::min<i128>(a.high, largest));
  return Range::wrapped(type, is_signed(type) ? -largest : 0, largest);
}

constexpr Range shifted_left(Scalar type, Range a, Range count) {
  if (count.high >= 63) return Range::of(type);
  const i128 smallest = i128{1} << count.low, largest = i128{1} << count.high;
  return bounding(type, a.low * smallest, a.low * largest, a.high * smallest, a.high * largest);
}

constexpr Range shifted_right(Scalar type, Range a, Range count) {
  const i64 shortest = std::min<i64>(count.low, 63), longest = std::min<i64>(count.high, 63);
  if (!a.is_ordered_in(type)) return Range::wrapped(type, 0, ~u64{0} >> shortest);
  return bounding(type, a.low >> shortest, a.low >> longest, a.high >> shortest, a.high >> longest);
}

constexpr Range bitwise(Op op, Scalar type, Range a, Range b) {
  if (op == Op::bit_and && a.is_non_negative()) return {0, b.is_non_negative() ? std::min(a.high, b.high) : a.high};
  if (op == Op::bit_and && b.is_non_negative()) return {0, b.high};
  const Range both = hull(a, b);
  const i128 power = i128{1} << std::bit_width(static_cast<u64>(std::max(both.high, ~both.low)));
  return Range::wrapped(type, both.is_non_negative() ? 0 : -power, power - 1);
}

constexpr Range min_or_max(Op op, Scalar type, Range a, Range b) {
  if (!a.is_ordered_in(type) || !b.is_ordered_in(type)) {
    const bool is_bounded = op == Op::min && (a.is_non_negative() || b.is_non_negative());
    return is_bounded ? Range{0, a.is_non_negative() ? a.high : b.high} : hull(a, b);
  }
  if (op == Op::min) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  return {std::max(a.low, b.low), std::max(a.high, b.high)};
}

constexpr Range saturating_sub(Scalar type, Range a, Range b) {
  if (is_signed(type) || !a.is_non_negative()) return Range::of(type);
  return b.is_non_negative() ? Range{std::max<i64>(a.low - b.high, 0), std::max<i64>(a.high - b.low, 0)}
                             : Range{0, a.high};
}

}  // namespace range_of

/// The range of a lane-wise op whose result has `type`, from those of its first and last operands.
constexpr Range range_of_op(Op op, Scalar type, Range a, Range b) {
  if (a.is_empty() || b.is_empty()) return {};
  const i128 low = a.low, high = a.high;
  switch (op) {
    case Op::cast: return Range::wrapped(type, low, high);
    case Op::add: return Range::wrapped(type, low + b.low, high + b.high);
    case Op::sub: return Range::wrapped(type, low - b.high, high - b.low);
    case Op::neg: return Range::wrapped(type, -high, -low);
    case Op::bit_not: return Range::wrapped(type, -high - 1, -low - 1);
    case Op::abs: return is_signed(type) && !a.is_non_negative() ? Range::wrapped(type, 0, a.magnitude()) : a;
    case Op::mul: return range_of::bounding(type, low * b.low, low * b.high, high * b.low, high * b.high);
    case Op::mul_hi:
      return a.is_non_negative() && b.is_non_negative() ? Range::wrapped(type, 0, high * b.high >> bits_of(type))
                                                        : Range::of(type);
    case Op::div: return range_of::quotient(type, a, b);
    case Op::rem: return range_of::remainder(type, a, b);
    case Op::shl: return range_of::shifted_left(type, a, b);
    case Op::shr: return range_of::shifted_right(type, a, b);
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor: return range_of::bitwise(op, type, a, b);
    case Op::min:
    case Op::max: return range_of::min_or_max(op, type, a, b);
    case Op::saturating_sub: return range_of::saturating_sub(type, a, b);
    default: return info(op).rule == Rule::count ? Range{0, 64} : Range::of(type);
  }
}

/// A condition under which the low 32 bits of 64-bit values can replace them.
enum class Fit : u8 {
  zero_extended,
  sign_extended,
  /// Unsigned comparisons of the low bits give the same answers. That can hold for a range that spans zero.
  same_order,
};

constexpr bool fits(Range range, Fit fit) {
  if (fit != Fit::same_order) return Range::of(fit == Fit::zero_extended ? Scalar::u32 : Scalar::i32).contains(range);
  const Range from_zero = hull(range, Range::exactly(0));
  return i128{from_zero.high} - from_zero.low <= highest(Scalar::u32);
}

}  // namespace cube::ir::narrowing
