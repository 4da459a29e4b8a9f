// Reassociates the index of an access so that its constant part is added last, and can become an immediate offset.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <vector>

namespace cube::ir {

class OffsetSeparator final : public Rewriter {
 public:
  explicit OffsetSeparator(const Function& function)
      : Rewriter(function), index_terms_(function.value_count()), sums_(function.value_count()) {
    for (NodeId id = source.node_count(); id-- > 0;) {
      const Node& node = source.node(id);
      if (node.op == Op::offset) index_terms_.insert(node.operands[1].id);
      if (!is_linear(node) || !index_terms_.contains(node.result().id)) continue;
      for (const Value operand : node.operands) index_terms_.insert(operand.id);
    }
  }

 private:
  /// `rest + constant`, wrapping. Without a `rest` it is the constant alone.
  struct Sum {
    Value rest;
    u64 constant = 0;
  };

  bool is_linear(const Node& node) const {
    if (node.op == Op::add || node.op == Op::sub) return true;
    return node.op == Op::mul && (source.is_constant(node.operands[0]) || source.is_constant(node.operands[1]));
  }

  Sum sum_of(Value value) {
    if (source.is_constant(value)) return {{}, source.constant_bits(value)};
    return sums_[value.id].constant != 0 ? sums_[value.id] : Sum{mapped(value)};
  }

  void rewrite(const Node& node) override {
    if (node.op == Op::offset && sums_[node.operands[1].id].constant != 0) {
      const Sum sum = sum_of(node.operands[1]);
      copy(node, {mapped(node.operands[0]), builder.value(Op::add, {sum.rest, index_constant(sum.constant)})});
      return;
    }
    copy(node);
    if (!is_linear(node) || !index_terms_.contains(node.result().id)) return;
    const Sum a = sum_of(node.operands[0]), b = sum_of(node.operands[1]);
    const u64 constant = canonical(source.index_type(), combine_constants(node.op, a.constant, b.constant));
    if (constant != 0 && (a.rest || b.rest)) sums_[node.result().id] = {combine_rests(node.op, a, b), constant};
  }

  static u64 combine_constants(Op op, u64 a, u64 b) {
    if (op == Op::mul) return a * b;
    return op == Op::add ? a + b : a - b;
  }

  Value combine_rests(Op op, Sum a, Sum b) {
    if (op == Op::mul)
      return builder.value(op, {a.rest ? a.rest : b.rest, index_constant(a.rest ? b.constant : a.constant)});
    if (a.rest && b.rest) return builder.value(op, {a.rest, b.rest});
    if (a.rest) return a.rest;
    return op == Op::add ? b.rest : builder.value(Op::neg, {b.rest});
  }

  IdSet index_terms_;  // the values that are terms of the index of an `offset`
  std::vector<Sum> sums_;
};

/// `row + (x + 1)` becomes `(row + x) + 1`, so that neighbouring accesses share one address. The target's compiler does
/// this for C's signed indices, but must not for ours, which wrap. The pass leaves duplicates and dead code behind.
inline Function separate_constant_offsets(const Function& function) { return OffsetSeparator(function).run(); }

}  // namespace cube::ir
