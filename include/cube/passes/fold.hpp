// Folds constants and identities, removes branches on constants, and turns tiny branches into selects.
#pragma once

#include <algorithm>
#include <cube/ir/rewriter.hpp>
#include <cube/passes/simplify.hpp>
#include <vector>

namespace cube::ir {

class Folder final : public Rewriter {
 public:
  explicit Folder(const Function& function) : Rewriter(function), simplifier_(builder) {}

 private:
  /// An arm of at most this many cheap ops is executed speculatively.
  static constexpr std::size_t max_flattened_ops = 4;

  void rewrite(const Node& node) override {
    if (node.op == Op::if_ || node.op == Op::switch_) return rewrite_branch(node);
    const std::vector<Value>& operands = mapped_operands(node);
    if (node.op == Op::report && result.is_constant(operands[0], 1)) return;
    if (is_unit_stride(node)) return map(node.result(), index_constant(1));
    const bool is_arithmetic = info(node.op).has(trait::pure) && node.results.size() == 1;
    const Value simpler = is_arithmetic ? simplifier_.simplify(node.op, operands, source.type(node.result())) : Value{};
    if (simpler) return map(node.result(), simpler);
    copy(node, operands);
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
      const std::vector<Value> results = inline_arm(taken_region(node, result.constant_bits(subject)));
      for (std::size_t i = 0; i < results.size(); ++i) map(node.results[i], results[i]);
    } else if (node.op == Op::if_ && is_cheap(node.regions[0]) && is_cheap(node.regions[1])) {
      const std::vector<Value> then = inline_arm(node.regions[0]), otherwise = inline_arm(node.regions[1]);
      builder.location = node.location;
      for (std::size_t i = 0; i < then.size(); ++i) {
        const Type type = result.type(then[i]);
        map(node.results[i],
            simplifier_.make(Op::select, {builder.broadcast(subject, type.width), then[i], otherwise[i]}, type));
      }
    } else {
      forward_common_results(node, copy(node));
    }
  }

  RegionId taken_region(const Node& node, u64 subject) const {
    if (node.op == Op::if_) return node.regions[subject != 0 ? 0 : 1];
    for (const RegionId region : node.regions) {
      if (std::ranges::count(source.region(region).labels, subject) != 0) return region;
    }
    return node.regions[0];
  }

  bool is_cheap(RegionId region) const {
    std::size_t cost = 0;
    for (const NodeId id : source.region(region).nodes) {
      const Op op = source.node(id).op;
      const OpInfo& row = info(op);
      if (op == Op::yield || (row.rule == Rule::value && row.has(trait::pure))) continue;
      const bool is_cheap_op = row.has(trait::exact) && !row.has(trait::partial) && row.domain != Domain::real;
      if (!is_cheap_op || ++cost > max_flattened_ops) return false;
    }
    return true;
  }

  /// If every arm that yields gives a result the same value from outside the branch, the result is that value.
  void forward_common_results(const Node& node, const Node& replacement) {
    for (u32 i = 0; i < replacement.results.size(); ++i) {
      Value common;
      bool is_common = true;
      for (const RegionId arm : replacement.regions) {
        const Node& last = result.terminator(arm);
        if (last.op != Op::yield) continue;
        is_common = is_common && result.scope(last.operands[i]) != arm && (!common || common == last.operands[i]);
        common = last.operands[i];
      }
      if (is_common && common) map(node.results[i], common);
    }
  }

  Simplifier simplifier_;
};

/// Only exactly rounded ops are computed, by the evaluator that the `check` device runs.
inline Function fold(const Function& function) { return Folder(function).run(); }

}  // namespace cube::ir
