// Brings the constants of an element's position to the outside, where an instruction can hold them.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::ir {

class OffsetSeparator final : public Rewriter {
 public:
  explicit OffsetSeparator(const Function& function)
      : Rewriter(function), is_position_(function.value_count()), sums_(function.value_count()) {
    for (NodeId id = source.node_count(); id-- > 0;) {
      const Node& node = source.node(id);
      if (node.op == Op::offset) is_position_[node.operands[1].id] = 1;
      if (!is_linear(node) || is_position_[node.result().id] == 0) continue;
      for (const Value operand : node.operands) is_position_[operand.id] = 1;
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
      copy(node, {mapped(node.operands[0]), builder.value(Op::add, {sum.rest, number(sum.constant)})});
      return;
    }
    copy(node);
    if (!is_linear(node) || is_position_[node.result().id] == 0) return;
    const Sum a = sum_of(node.operands[0]), b = sum_of(node.operands[1]);
    const u64 constant = canonical(source.index_type(), node.op == Op::add   ? a.constant + b.constant
                                                        : node.op == Op::sub ? a.constant - b.constant
                                                                             : a.constant * b.constant);
    if (constant != 0 && (a.rest || b.rest)) sums_[node.result().id] = {combine(node.op, a, b), constant};
  }

  Value number(u64 bits) { return builder.constant(builder.index_type(), bits); }

  Value combine(Op op, Sum a, Sum b) {
    if (op == Op::mul) return builder.value(op, {a.rest ? a.rest : b.rest, number(a.rest ? b.constant : a.constant)});
    if (a.rest && b.rest) return builder.value(op, {a.rest, b.rest});
    return a.rest ? a.rest : op == Op::add ? b.rest : builder.value(Op::neg, {b.rest});
  }

  std::vector<u8> is_position_;  // by value: it is a term of the position that an `offset` is given
  std::vector<Sum> sums_;
};

/// `row + (x + 1)` becomes `(row + x) + 1`, so that neighbouring accesses share one address. The target's compiler does
/// this for C's signed indices, but may not for ours, which wrap. It leaves twins and dead code behind.
inline Function separate_constant_offsets(const Function& function) { return OffsetSeparator(function).run(); }

}  // namespace cube::ir
