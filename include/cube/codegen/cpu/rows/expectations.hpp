// Finds the conditions whose usual outcome shows in how a kernel uses them: those of its guards and of its checks.
#pragma once

#include <algorithm>
#include <cube/codegen/expressions.hpp>
#include <cube/ir/analysis/effects.hpp>
#include <optional>
#include <vector>

namespace cube::codegen::cpu {

struct Expectation {
  bool truth = false;
  bool is_guard = false;  ///< A unit in which the condition has the other value does nothing at all.
};

class Expectations {
 public:
  explicit Expectations(const ir::Function& function) : function_(function), expected_(function.value_count()) {
    find_guards(ir::Function::body);
    for (const ir::Node& node : function.nodes()) {
      if (node.op == Op::report) expect(node.operands[0], {.truth = true});
    }
  }

  std::optional<Expectation> operator[](ir::Value condition) const { return expected_[condition.id]; }

 private:
  /// Passes the expectation on to the terms of a condition, if it decides them all. The first for each term stands.
  void expect(ir::Value condition, Expectation expected) {
    if (!visited_.insert(condition.id)) return;
    const ir::Node& node = function_.definition(condition);
    if (node.op == Op::bit_not) return expect(node.operands[0], {!expected.truth, expected.is_guard});
    if (node.op == (expected.truth ? Op::bit_and : Op::bit_or)) {
      for (const ir::Value term : node.operands) expect(term, expected);
    } else {
      expected_[condition.id] = expected;
    }
  }

  /// A guard is an `if` that comes before all effects, and has an arm from which a unit ends without any.
  void find_guards(ir::RegionId region) {
    for (const ir::NodeId id : function_.region(region).nodes) {
      const ir::Node& node = function_.node(id);
      if (!has_effect(id)) continue;
      if (node.op != Op::if_) return;
      const bool truth = is_idle(node.regions[1]);
      if (!truth && !is_idle(node.regions[0])) return;
      expect(node.operands[0], {.truth = truth, .is_guard = true});
      const ir::RegionId taken = node.regions[truth ? 0 : 1];
      if (std::ranges::any_of(function_.region(taken).nodes, [&](ir::NodeId inner) { return has_effect(inner); }))
        return find_guards(taken);
    }
  }

  bool is_idle(ir::RegionId arm) const {
    const Span<ir::NodeId> nodes = function_.region(arm).nodes;
    const bool ends_unit = !function_.yields(arm) || is_tail_[function_.owner(arm).id] != 0;  // No loop is around it.
    return ends_unit &&
           std::ranges::none_of(nodes.first(nodes.size() - 1), [&](ir::NodeId id) { return has_effect(id); });
  }

  bool has_effect(ir::NodeId id) const { return (effects_[id] & ir::effect::pinned) != 0; }

  const ir::Function& function_;
  const std::vector<u8> effects_ = ir::find_effects(function_), is_tail_ = ir::find_tail_nodes(function_);
  ir::IdSet visited_{function_.value_count()};
  std::vector<std::optional<Expectation>> expected_;  // by value
};

}  // namespace cube::codegen::cpu
