// Computes 64-bit indices in 32 bits, wherever a launch's numbers prove that the result is the same.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <cube/passes/narrowing/widths.hpp>
#include <cube/passes/simplify.hpp>
#include <vector>

namespace cube::ir {

class IndexNarrower final : public Rewriter {
 public:
  explicit IndexNarrower(const Function& function) : Rewriter(function), widths(function), simplifier_(builder) {
    result.signature.index_type = Scalar::u32;
  }

  const narrowing::Widths widths;

 private:
  static Type halved(Type type) {
    return narrowing::is_64_bit_index(type) ? type.with(detail::integer_type(is_signed(type.scalar), 4)) : type;
  }

  Value low_bits(Value old) { return builder.cast(mapped(old), halved(source.type(old)).scalar); }

  /// The value in the width that it is computed in. If that is 32 bits, the type is signed if it must be sign-extended.
  /// It looks through casts, so that later passes still see a launch's number in a divisor.
  Value exact(Value old) {
    while (narrowing::is_64_bit_index(source.type(old)) && narrowing::is_integer_cast(source, source.definition(old)))
      old = source.definition(old).operands[0];
    const Value replacement = mapped(old);
    if (result.type(replacement) == source.type(old)) return replacement;
    return builder.cast(replacement, widths.is_sign_extended(old) ? Scalar::i32 : Scalar::u32);
  }

  Value all_bits(Value old) { return builder.cast(exact(old), source.type(old).scalar); }
  Value operand(Value old, bool is_wide) {
    if (!narrowing::is_64_bit_index(source.type(old))) return mapped(old);
    return is_wide ? all_bits(old) : low_bits(old);
  }

  void rewrite(const Node& node) override {
    if (!node.regions.empty()) return rewrite_owner(node);
    if (is_terminator(node)) return rewrite_jump(node);
    if (node.op == Op::report) return rewrite_report(node);
    const bool is_wide = widths.is_wide(node);
    std::vector<Value> operands;
    for (const Value old : node.operands) {
      const bool is_lane = (node.op == Op::extract || node.op == Op::insert) && operands.size() == 1;
      const bool is_mask = node.op == Op::shuffle && operands.empty();
      if (is_lane) {
        operands.push_back(exact(old));
      } else if (!is_wide && narrowing::is_unreachable_bound(source, node, old)) {
        operands.push_back(max_u32());
      } else {
        operands.push_back(operand(old, is_wide || is_mask));
      }
    }
    if (!is_wide) return map(node.result(), narrowed(node, operands));
    copy(node, operands);
  }

  Value max_u32() { return index_constant(highest(Scalar::u32)); }

  Value narrowed(const Node& node, Span<Value> operands) {
    const Type type = halved(source.type(node.result()));
    if (node.op == Op::cast) return builder.cast(operands[0], type.scalar);
    if (node.op == Op::mul_hi) return builder.zero(type);
    const Value simpler = info(node.op).is_lane_wise() ? simplifier_.simplify(node.op, operands, type) : Value{};
    return simpler ? simpler : builder.value(node.op, type, operands, node.attributes);
  }

  /// A report's index and size only go into its message. The size is clamped to 32 bits, since no memory of a narrow
  /// launch is larger.
  void rewrite_report(const Node& node) {
    const auto shortest = [&](Value old) {
      const bool is_small = source.is_constant(old) && source.constant_bits(old) <= highest(Scalar::u32) &&
                            narrowing::is_64_bit_index(source.type(old));
      const Value replacement = is_small ? builder.cast(mapped(old), Scalar::u32) : exact(old);
      return result.type(replacement).bytes() == 8 ? all_bits(old) : replacement;
    };
    const Value index = shortest(node.operands[1]);
    Value size = shortest(node.operands[2]);
    if (result.type(size).bytes() == 8) size = builder.value(Op::min, {size, builder.cast(max_u32(), Scalar::u64)});
    Node& report = copy(node, {mapped(node.operands[0]), index, builder.cast(size, Scalar::u32)});
    if (source.type(node.operands[1]).scalar == Scalar::u64)
      report.attributes.set(&CheckAttributes::is_index_narrowed, true);
  }

  void rewrite_jump(const Node& jump) {
    std::vector<Value> operands;
    for (u32 i = 0; i < jump.operands.size(); ++i)
      operands.push_back(operand(jump.operands[i], widths.is_wide(source.jump_target(jump).results[i])));
    builder.add(jump.op, operands);
  }

  void rewrite_owner(const Node& node) {
    const std::size_t fixed = info(node.op).fixed_operands();
    std::vector<Value> operands;
    std::vector<Type> types;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const bool is_wide = i < fixed ? widths.is_wide(node) : widths.is_wide(node.results[i - fixed]);
      operands.push_back(operand(node.operands[i], is_wide));
    }
    for (const Value value : node.results)
      types.push_back(widths.is_wide(value) ? source.type(value) : halved(source.type(value)));
    replace(node, builder.add(node.op, operands, node.attributes, types));
  }

  Simplifier simplifier_;
};

inline bool can_narrow_indices(const Function& function) { return function.signature.geometry.is_narrow; }

/// Afterwards the function's index type is `u32`. It is right only for launches that meet the `precondition`.
inline Function narrow_indices(const Function& function, narrowing::Precondition& precondition) {
  IndexNarrower narrower(function);
  precondition = narrower.widths.precondition();
  return narrower.run();
}

inline Function narrow_indices(const Function& function) { return IndexNarrower(function).run(); }

}  // namespace cube::ir
