// Checks a divisor only in the lanes where a lane-wise `select` chooses the quotient.
#pragma once

#include <cube/ir/finish/scope_tree.hpp>
#include <cube/ir/rewriter.hpp>
#include <vector>

namespace cube::ir {

/// A select with a vector condition is not a branch, so nothing can move into its arms. Instead, a guarded division
/// that only one arm uses is deferred to just before the select, where the condition is available. Its guard then gets
/// a divisor of 1 in the lanes that do not choose the arm.
class DivisionSinker final : public Rewriter {
 public:
  /// `x = select(c, x / d, y)` in a host loop would otherwise nest as deep as the loop is long.
  static constexpr u32 max_depth = 64;

  explicit DivisionSinker(const Function& function)
      : Rewriter(function), arm_of_(function.node_count(), no_id), first_arm_(function.node_count(), outside) {
    std::vector<u8> depends_on_division(source.node_count());
    for (const Node& node : source.nodes()) {
      if (!info(node.op).is_lane_wise() && node.op != Op::guard_nonzero) continue;
      depends_on_division[node.id] = node.op == Op::guard_nonzero;
      for (const Value operand : node.operands)
        depends_on_division[node.id] |= depends_on_division[source.definition(operand).id];
    }
    // Backwards, a node comes after all of its uses.
    for (NodeId id = source.node_count(); id-- > 0;) {
      if (arm_of_[id] == no_id || depends_on_division[id] == 0) arm_of_[id] = outside;
      place_operands(source.node(id));
    }
  }

 private:
  static constexpr u32 outside = 0;

  struct Arm {
    u32 parent = outside, depth = 0;
    Value condition = {};
    bool truth = false;  // of the condition, where the arm is chosen
    std::vector<NodeId> deferred = {};
  };

  void place_operands(const Node& node) {
    const u32 own_arm = arm_of_[node.id];
    // The right side of a lane-wise && or || is an arm too.
    const bool is_logic =
        (node.op == Op::bit_and || node.op == Op::bit_or) && source.type(node.result()).scalar == Scalar::boolean;
    const bool has_arms = (node.op == Op::select || is_logic) && arms_[own_arm].depth < max_depth;
    if (has_arms) {
      first_arm_[node.id] = static_cast<u32>(arms_.size());
      for (const bool truth : {node.op != Op::bit_or, false})
        arms_.push_back({own_arm, arms_[own_arm].depth + 1, node.operands[0], truth});
    }
    for (u32 i = 0; i < node.operands.size(); ++i) {
      const Node& definition = source.definition(node.operands[i]);
      const u32 use = definition.parent != node.parent ? outside
                      : has_arms && i > 0              ? first_arm_[node.id] + i - 1
                                                       : own_arm;
      arm_of_[definition.id] = common_ancestor(arms_, arm_of_[definition.id], use);
    }
  }

  void rewrite(const Node& node) override {
    if (arm_of_[node.id] == outside) return append(node);
    arms_[arm_of_[node.id]].deferred.push_back(node.id);
  }

  void append(const Node& node) {
    for (u32 k = 0; k < 2 && first_arm_[node.id] != outside; ++k) {
      for (const NodeId id : arms_[first_arm_[node.id] + k].deferred) append(source.node(id));
    }
    builder.location = node.location;
    if (node.op != Op::guard_nonzero) return keep(node);
    Value divisor = mapped(node.operands[1]);
    const Type type = result.type(divisor);
    for (u32 id = arm_of_[node.id]; id != outside; id = arms_[id].parent) {
      const Value one = builder.constant(type, 1), condition = mapped(arms_[id].condition);
      divisor =
          builder.value(Op::select, {condition, arms_[id].truth ? divisor : one, arms_[id].truth ? one : divisor});
    }
    copy(node, {mapped(node.operands[0]), divisor});
  }

  std::vector<Arm> arms_ = {Arm{}};
  std::vector<u32> arm_of_;     // by node: the innermost arm that holds all uses of its result
  std::vector<u32> first_arm_;  // by select; the second follows it
};

/// So `select(d != 0, a / d, 0)` is as safe on vectors as on scalars.
inline Function sink_divisions(const Function& function) { return DivisionSinker(function).run(); }

}  // namespace cube::ir
