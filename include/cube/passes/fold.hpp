// Folds constants, identities, and branches that need not be branches.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <cube/passes/simplify.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::ir {

class Folder final : public Rewriter {
 public:
  explicit Folder(const Function& function) : Rewriter(function), simplifier_(builder) {}

 private:
  /// An arm of up to so many cheap ops is computed whether it is chosen or not.
  static constexpr std::size_t max_flattened_ops = 4;

  void rewrite(const Node& node) override {
    if (node.op == Op::if_ || node.op == Op::switch_) {
      rewrite_branch(node);
      return;
    }
    const std::vector<Value>& operands = mapped_operands(node);
    if (node.op == Op::report && result.is_constant(operands[0], 1)) return;
    if (is_unit_stride(node)) return map(node.result(), builder.constant(builder.index_type(), 1));
    const bool is_arithmetic = info(node.op).has(trait::pure) && node.results.size() == 1;
    if (const Value simpler =
            is_arithmetic ? simplifier_.simplify(node.op, operands, source.type(node.result())) : Value{}) {
      map(node.result(), simpler);
    } else {
      copy(node, operands);
    }
  }

  bool is_unit_stride(const Node& node) const {
    if (node.op != Op::stride) return false;
    const auto [parameter, axis] = node.get<ArgumentAttributes>();
    const Parameter& tensor = source.signature.parameters[parameter];
    return tensor.is_last_stride_one && axis + 1 == tensor.rank;
  }

  void rewrite_branch(const Node& node) {
    const Value subject = mapped(node.operands[0]);
    if (result.is_constant(subject)) {
      const std::vector<Value> results = splice(taken_region(node, result.constant_bits(subject)));
      for (std::size_t i = 0; i < results.size(); ++i) map(node.results[i], results[i]);
    } else if (node.op == Op::if_ && is_cheap(node.regions[0]) && is_cheap(node.regions[1])) {
      const std::vector<Value> then = splice(node.regions[0]), otherwise = splice(node.regions[1]);
      builder.location = node.location;
      for (std::size_t i = 0; i < then.size(); ++i) {
        const Type type = result.type(then[i]);
        map(node.results[i],
            simplifier_.make(Op::select, {builder.broadcast(subject, type.width), then[i], otherwise[i]}, type));
      }
    } else {
      forward_agreed_results(node, copy(node));
    }
  }

  RegionId taken_region(const Node& node, u64 subject) const {
    if (node.op == Op::if_) return node.regions[subject != 0 ? 0 : 1];
    for (const RegionId region : node.regions) {
      for (const u64 label : source.region(region).labels) {
        if (label == subject) return region;
      }
    }
    return node.regions[0];
  }

  bool is_cheap(RegionId region) const {
    const Span<NodeId> nodes = source.region(region).nodes;
    std::size_t cost = 0;
    for (const NodeId id : nodes) {
      const Op op = source.node(id).op;
      const OpInfo& row = info(op);
      if (op == Op::yield || (row.rule == Rule::value && row.has(trait::pure))) continue;
      const bool is_cheap_op = row.has(trait::exact) && !row.has(trait::partial) && row.domain != Domain::real;
      if (!is_cheap_op || ++cost > max_flattened_ops) return false;
    }
    return true;
  }

  /// Rewrites an arm in the place of its branch, and gives what it yields. If it jumps instead, nothing follows it.
  std::vector<Value> splice(RegionId arm) {
    const Span<NodeId> nodes = source.region(arm).nodes;
    const Node& last = source.node(nodes.back());
    rewrite_nodes({nodes.begin(), nodes.size() - (last.op == Op::yield ? 1 : 0)});
    return builder.is_terminated() ? std::vector<Value>() : mapped_operands(last);
  }

  /// A result for which all arms that yield give one value from outside is that value.
  void forward_agreed_results(const Node& node, const Node& made) {
    for (u32 i = 0; i < made.results.size(); ++i) {
      Value agreed;
      bool agree = true;
      for (const RegionId arm : made.regions) {
        const Node& last = result.node(result.region(arm).nodes.back());
        if (last.op != Op::yield) continue;
        agree = agree && result.scope(last.operands[i]) != arm && (!agreed || agreed == last.operands[i]);
        agreed = last.operands[i];
      }
      if (agree && agreed) map(node.results[i], agreed);
    }
  }

  Simplifier simplifier_;
};

/// Only exactly rounded ops are computed, by the evaluator that the `check` device runs.
inline Function fold(const Function& function) { return Folder(function).run(); }

}  // namespace cube::ir
