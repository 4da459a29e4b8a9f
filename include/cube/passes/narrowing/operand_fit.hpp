// What each op needs of its 64-bit operands if it is to run on their low 32 bits.
#pragma once

#include <cube/ir/function.hpp>
#include <cube/passes/narrowing/range.hpp>
#include <optional>

namespace cube::ir::narrowing {

inline bool is_64_bit_index(Type type) { return type.is_index() && type.bytes() == 8; }

/// How the operands of a node must fit for it to run on their low 32 bits. None if it never can, or always can.
inline std::optional<Fit> operand_fit(const Function& function, const Node& node) {
  if (node.operands.empty() || !is_64_bit_index(function.type(node.operands[0]))) return {};
  const bool has_sign = is_signed(function.type(node.operands[0]).scalar);
  const Fit by_value = has_sign ? Fit::sign_extended : Fit::zero_extended;
  switch (node.op) {
    case Op::less:
    case Op::equal:
    case Op::not_equal:
    case Op::min:
    case Op::max: return has_sign ? Fit::sign_extended : Fit::same_order;
    case Op::div:
    case Op::rem:
    case Op::shr:
    case Op::abs:
    case Op::for_: return by_value;
    case Op::saturating_sub: return has_sign ? std::nullopt : std::optional(Fit::same_order);
    case Op::mul_hi: return has_sign ? std::nullopt : std::optional(by_value);
    case Op::cast: return is_integer(function.type(node.result()).scalar) ? std::nullopt : std::optional(by_value);
    default: return {};
  }
}

/// Whether an operand is a bound, such as the largest size, that no number of 32 bits reaches.
inline bool is_unreachable_bound(const Function& function, const Node& node, Value operand) {
  return (node.op == Op::less || node.op == Op::min) && function.type(operand).scalar == Scalar::u64 &&
         function.is_constant(operand) && static_cast<i64>(function.constant_bits(operand)) > i64{0xffffffff};
}

}  // namespace cube::ir::narrowing
