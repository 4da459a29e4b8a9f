// Replaces a condition by its value wherever the control flow around it has settled that.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

class ConditionPropagator final : public Rewriter {
 public:
  explicit ConditionPropagator(const Function& function) : Rewriter(function), is_reported_(function.value_count()) {}

 private:
  void rewrite_region(RegionId region) override {
    const std::size_t outer_facts = assumed_.size(), outer_reports = reported_.size();
    if (region != Function::body) {
      const Node& owner = source.node(source.region(region).owner);
      if (owner.op == Op::if_) assume(owner.operands[0], region == owner.regions[0]);
    }
    Rewriter::rewrite_region(region);
    for (; assumed_.size() > outer_facts; assumed_.pop_back()) map(assumed_.back().first, assumed_.back().second);
    for (; reported_.size() > outer_reports; reported_.pop_back()) is_reported_[reported_.back().id] = 0;
  }

  void rewrite(const Node& node) override {
    if (node.op == Op::less && is_counter_below(node.operands[0], node.operands[1])) {
      map(node.result(), builder.constant(boolean, 1));
      return;
    }
    if (node.op == Op::report) {
      // Only a unit's first failure is told, so a second report of the same condition adds nothing.
      if (std::exchange(is_reported_[node.operands[0].id], 1) != 0) return;
      reported_.push_back(node.operands[0]);
    }
    copy(node);
    // What follows `if (c) exit` or `if (c) break` is reached only through the other arm.
    if (node.op == Op::if_ && yields(node.regions[0]) != yields(node.regions[1])) {
      assume(node.operands[0], yields(node.regions[0]));
    }
  }

  bool yields(RegionId arm) const { return source.node(source.region(arm).nodes.back()).op == Op::yield; }

  bool is_counter_below(Value value, Value bound) const {
    const Node& loop = source.definition(value);
    return loop.op == Op::for_ && value == source.region(loop.regions[0]).arguments[0] && bound == loop.operands[1];
  }

  void assume(Value condition, bool truth) {
    std::vector<std::pair<Value, bool>> pending = {{condition, truth}};
    // The bound keeps the pass linear where many branches test one long conjunction.
    for (int budget = 32; budget > 0 && !pending.empty(); --budget) {
      const auto [value, holds] = pending.back();
      pending.pop_back();
      if (result.is_constant(mapped(value))) continue;
      assumed_.emplace_back(value, mapped(value));
      map(value, builder.constant(boolean, holds));
      const Node& node = source.definition(value);
      if (node.op != Op::bit_not && node.op != (holds ? Op::bit_and : Op::bit_or)) continue;
      for (const Value operand : node.operands) pending.emplace_back(operand, node.op == Op::bit_not ? !holds : holds);
    }
  }

  std::vector<std::pair<Value, Value>> assumed_;  // each with what it was mapped to before
  std::vector<Value> reported_;
  std::vector<u8> is_reported_;
};

/// It compares conditions by identity, so it belongs after common subexpressions. Folding then removes the bounds
/// checks that a kernel's own guard or loop bound has made needless.
inline Function propagate_conditions(const Function& function) { return ConditionPropagator(function).run(); }

}  // namespace cube::ir
