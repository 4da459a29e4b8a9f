// Turns a division by a number that is fixed for the launch into a multiplication.
#pragma once

#include <cube/ir/intrinsics/reciprocal.hpp>
#include <cube/ir/rewriter.hpp>

namespace cube::ir {

/// The read of a scalar, length, shape or stride that an integer `div` or `rem` divides by, through one conversion at
/// most. Null for any other node.
inline const Node* invariant_divisor(const Function& function, const Node& node) {
  if ((node.op != Op::div && node.op != Op::rem) || !is_integer(function.type(node.result()).scalar)) return nullptr;
  const Node* made = &function.definition(node.operands[1]);
  for (const Op step : {Op::splat, Op::cast}) {
    if (made->op == step) made = &function.definition(made->operands[0]);
  }
  const bool is_read = is_launch_info(made->op) && made->op != Op::reciprocal;
  return is_read && function.type(made->result()).is_index() ? made : nullptr;
}

class DivisionReplacer final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void rewrite(const Node& node) override {
    const Node* const read = invariant_divisor(source, node);
    if (read == nullptr) return static_cast<void>(copy(node));
    const Value x = mapped(node.operands[0]), d = mapped(node.operands[1]);
    const Type type = result.type(x);
    Value quotient;
    if (is_signed(type.scalar)) {
      const Value magnitude = builder.cast(builder.value(Op::abs, {x}), unsigned_type(type.scalar));
      const Value size = builder.cast(divide(magnitude, *read, type.scalar), type.scalar);
      const Value is_negative = op(Op::less, op(Op::bit_xor, x, d), builder.zero(type));
      quotient = builder.value(Op::select, {is_negative, builder.value(Op::neg, {size}), size});
    } else {
      quotient = builder.cast(divide(x, *read, type.scalar), type.scalar);
    }
    map(node.result(), node.op == Op::div ? quotient : op(Op::sub, x, op(Op::mul, quotient, d)));
  }

  Value op(Op which, Value a, Value b) { return builder.value(which, {a, b}); }

  /// An unsigned `x` over the magnitude of what `read` gives as a `divisor_type`.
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
    const Value addend = part(Reciprocal::addend, Scalar::u64), low = op(Op::add, op(Op::mul, x, factor), addend);
    const Value high =
        is_wide ? op(Op::add, op(Op::mul_hi, x, factor), builder.cast(op(Op::less, low, addend), Scalar::u64))
                : builder.cast(op(Op::shr, low, builder.constant(Type::of(Scalar::u32, width), 32)), Scalar::u32);
    return op(Op::shr, high, part(Reciprocal::shift, Scalar::u32));
  }
};

inline bool has_invariant_division(const Function& function) {
  for (const Node& node : function.nodes()) {
    if (invariant_divisor(function, node) != nullptr) return true;
  }
  return false;
}

/// A GPU has no instruction that divides integers. The host works out a reciprocal for each launch, and with that a
/// quotient of 32 bits takes two. It belongs after the passes that learn from a quotient's range.
inline Function replace_invariant_division(const Function& function) { return DivisionReplacer(function).run(); }

}  // namespace cube::ir
