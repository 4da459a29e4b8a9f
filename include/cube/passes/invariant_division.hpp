// Turns a division by a number that is fixed for the launch into a multiplication.
#pragma once

#include <algorithm>
#include <cube/ir/rewriter.hpp>

namespace cube::ir {

/// The read of a scalar, length, shape or stride that an integer `div` or `rem` divides by, through one conversion at
/// most. Null for any other node.
inline const Node* invariant_divisor(const Function& function, const Node& node) {
  if ((node.op != Op::div && node.op != Op::rem) || !is_integer(function.type(node.result()).scalar)) return nullptr;
  const Node* definition = &function.definition(node.operands[1]);
  for (const Op step : {Op::splat, Op::cast}) {
    if (definition->op == step) definition = &function.definition(definition->operands[0]);
  }
  const bool is_read = is_launch_info(definition->op) && definition->op != Op::reciprocal;
  return is_read && function.type(definition->result()).is_index() ? definition : nullptr;
}

class DivisionReplacer final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void rewrite(const Node& node) override {
    const Node* const read = invariant_divisor(source, node);
    if (read == nullptr) return keep(node);
    const Value x = mapped(node.operands[0]), d = mapped(node.operands[1]);
    const Type type = result.type(x);
    Value quotient;
    if (is_signed(type.scalar)) {
      const Value magnitude = builder.cast(builder.value(Op::abs, {x}), unsigned_type(type.scalar));
      const Value unsigned_quotient = builder.cast(divide(magnitude, *read, type.scalar), type.scalar);
      const Value is_negative = binary(Op::less, binary(Op::bit_xor, x, d), builder.zero(type));
      quotient =
          builder.value(Op::select, {is_negative, builder.value(Op::neg, {unsigned_quotient}), unsigned_quotient});
    } else {
      quotient = builder.cast(divide(x, *read, type.scalar), type.scalar);
    }
    map(node.result(), node.op == Op::div ? quotient : binary(Op::sub, x, binary(Op::mul, quotient, d)));
  }

  /// Divides the unsigned `x` by the magnitude of the divisor, which is the value of `read` as a `divisor_type`.
  Value divide(Value x, const Node& read, Scalar divisor_type) {
    const bool is_wide = bytes_of(divisor_type) == 8;
    const u32 width = result.type(x).width;
    const auto part = [&](Reciprocal which, Scalar type) {
      const ReciprocalAttributes attributes{
          .argument = read.get<ArgumentAttributes>(), .source = read.op, .type = divisor_type, .part = which};
      return builder.broadcast(builder.value(Op::reciprocal, Type::of(type), {}, attributes), width);
    };
    x = builder.cast(x, Scalar::u64);
    const Value factor = builder.cast(part(Reciprocal::factor, is_wide ? Scalar::u64 : Scalar::u32), Scalar::u64);
    const Value addend = part(Reciprocal::addend, Scalar::u64),
                low = binary(Op::add, binary(Op::mul, x, factor), addend);
    const Value high =
        is_wide
            ? binary(Op::add, binary(Op::mul_hi, x, factor), builder.cast(binary(Op::less, low, addend), Scalar::u64))
            : builder.cast(binary(Op::shr, low, builder.constant(Type::of(Scalar::u32, width), 32)), Scalar::u32);
    return binary(Op::shr, high, part(Reciprocal::shift, Scalar::u32));
  }
};

inline bool has_invariant_division(const Function& function) {
  return std::ranges::any_of(function.nodes(),
                             [&](const Node& node) { return invariant_divisor(function, node) != nullptr; });
}

/// A GPU has no instruction that divides integers. The host computes a reciprocal for each launch, and with that a
/// 32-bit quotient takes two instructions. The pass must come after those that learn from a quotient's range.
inline Function replace_invariant_division(const Function& function) { return DivisionReplacer(function).run(); }

}  // namespace cube::ir
