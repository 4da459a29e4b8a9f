// Interval arithmetic at compile time, precise enough to prove that an index is in range.
//
// Narrowing has its own, in passes/narrowing/range.hpp, which follows negative numbers and runs for each launch.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ir/function.hpp>

namespace cube::ir {

/// All the values that an integer can have, in canonical form and ordered as unsigned. For a signed type, it
/// therefore holds either all values or no negative ones.
struct Interval {
  u64 low = 0, high = ~u64{0};

  static Interval of(Scalar type) { return is_signed(type) ? Interval{} : Interval{0, highest(type)}; }
  /// Bounds that were computed with saturation, or all values of the type if it cannot hold them.
  static Interval within(Scalar type, u64 low, u64 high) {
    return high <= highest(type) && high != ~u64{0} ? Interval{low, high} : of(type);
  }

  bool is_non_negative(Scalar type) const { return high <= highest(type); }
};

inline u64 max_cube_count(const Function& function, u32 axis) {
  const Geometry& geometry = function.signature.geometry;
  return std::min(detail::along(function.capabilities().max_cubes, axis),
                  geometry.largest_size() / detail::volume(geometry.units));
}

/// The interval of a node without operands.
inline Interval source_interval(const Function& function, const Node& node) {
  const Scalar type = function.type(node.result()).scalar;
  switch (node.op) {
    case Op::constant: {
      const u64 bits = node.get<ConstantAttributes>().bits;
      return Interval::within(type, bits, bits);
    }
    case Op::unit_index:
      return {0, detail::along(function.signature.geometry.units, node.get<AxisAttributes>().axis) - 1};
    case Op::cube_index: return {0, max_cube_count(function, node.get<AxisAttributes>().axis) - 1};
    case Op::cube_count: return {1, max_cube_count(function, node.get<AxisAttributes>().axis)};
    case Op::length:
    case Op::shape:
    case Op::stride: return {0, function.signature.geometry.largest_size()};
    default: return Interval::of(type);
  }
}

/// The interval of a lane-wise op on integers, from those of its first and last operands.
inline Interval op_interval(Op op, Scalar operand_type, Scalar type, Interval a, Interval b) {
  const bool a_is_non_negative = a.is_non_negative(operand_type), b_is_non_negative = b.is_non_negative(operand_type);
  if (op == Op::bit_and && (a_is_non_negative || b_is_non_negative)) return {0, std::min(a.high, b.high)};
  if (info(op).rule == Rule::count) return {0, bits_of(operand_type)};
  if (!a_is_non_negative || !b_is_non_negative) return Interval::of(type);
  const auto shifted = [](u64 x, u64 count) { return count < 64 ? x >> count : 0; };
  switch (op) {
    case Op::cast: return Interval::within(type, a.low, a.high);
    case Op::add: return Interval::within(type, a.low + b.low, detail::saturating_sum(a.high, b.high));
    case Op::mul: return Interval::within(type, a.low * b.low, detail::saturating_product(a.high, b.high));
    case Op::sub: return a.low >= b.high ? Interval{a.low - b.high, a.high - b.low} : Interval::of(type);
    case Op::div: return b.low > 0 ? Interval{a.low / b.high, a.high / b.low} : Interval::of(type);
    case Op::rem: return b.low > 0 ? Interval{0, std::min(a.high, b.high - 1)} : Interval::of(type);
    case Op::min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::bit_or:
    case Op::bit_xor: return {0, shifted(~u64{0}, std::countl_zero(a.high | b.high))};
    case Op::shr: return {shifted(a.low, b.high), shifted(a.high, b.low)};
    case Op::shl:
      return b.high < 64 ? Interval::within(type, a.low << b.low, detail::saturating_product(a.high, u64{1} << b.high))
                         : Interval::of(type);
    default: return Interval::of(type);
  }
}

}  // namespace cube::ir
