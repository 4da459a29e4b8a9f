// Divergence analysis within a cube: finds the nodes that all its units reach together.
#pragma once

#include <algorithm>
#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>
#include <vector>

namespace cube::ir {

/// For a function without slots. It starts from the optimistic answer, and weakens that to a fixed point.
///
/// A load from one address gives all units one value, since a write between two of their loads would be a data race.
/// So a value that a cube broadcasts through shared memory, such as the result of `cube_sum`, is uniform.
class CubeUniformity {
 public:
  explicit CubeUniformity(const Function& function)
      : function_(function),
        varying_(function.value_count()),
        first_continued_(function.value_count()),
        flags_(function.node_count()) {
    do {
      has_changed_ = false;
      has_divergent_exit_ = false;
      Iteration outside_loops;
      visit(Function::body, outside_loops, false);
    } while (has_changed_);
  }

  /// Whether the value may differ between the units of a cube.
  bool varies(Value value) const { return varying_.contains(value.id); }
  /// Whether units may take different arms of a branch, or have different bounds in a counted loop.
  bool has_varying_operands(const Node& owner) const { return has(owner, varying_operands); }
  /// Whether some units may leave a loop before others.
  bool has_divergent_end(const Node& loop) const { return has(loop, varying_operands | divergent_break); }
  /// Whether some units may go on to a loop's next iteration before others.
  bool has_divergent_continue(const Node& loop) const { return has(loop, divergent_continue); }
  /// Whether either all the units that have not exited reach the node, or none does.
  bool is_reached_together(const Node& node) const { return !has(node, under_divergence); }
  /// Whether the same holds, and no unit has exited by then.
  bool is_reached_by_all(const Node& node) const { return !has(node, under_divergence | after_divergent_exit); }

 private:
  enum Flag : u8 {
    varying_operands = 1,
    divergent_break = 2,
    divergent_continue = 4,
    divergent_exit = 8,  // of a loop: one lies in it or before it
    under_divergence = 16,
    after_divergent_exit = 32,
  };

  /// The state of an iteration of the innermost loop.
  struct Iteration {
    bool starts_diverged = false;
    bool is_after_divergent_continue = false;
  };

  bool has(const Node& node, u8 flags) const { return (flags_[node.id] & flags) != 0; }
  void set_if(bool condition, const Node& node, Flag flag) {
    if (!condition || has(node, flag)) return;
    flags_[node.id] |= flag;
    has_changed_ = true;
  }

  void vary_if(bool condition, Value value) { has_changed_ |= condition && varying_.insert(value.id); }

  /// `has_diverged` says whether a divergent branch lies between the region and the innermost loop around it.
  void visit(RegionId region, Iteration& iteration, bool has_diverged) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      const bool has_diverged_in_iteration = has_diverged || iteration.is_after_divergent_continue;
      set_if(iteration.starts_diverged || has_diverged_in_iteration, node, under_divergence);
      set_if(has_divergent_exit_, node, after_divergent_exit);
      for (std::size_t i = 0; !node.regions.empty() && i < info(node.op).fixed_operands(); ++i)
        set_if(varies(node.operands[i]), node, varying_operands);
      if (is_loop(node.op)) {
        visit_loop(node);
      } else if (!node.regions.empty()) {
        for (const RegionId arm : node.regions) visit(arm, iteration, has_diverged || has_varying_operands(node));
      } else if (node.op == Op::yield) {
        const Node& branch = function_.owner(region);
        for (u32 i = 0; i < branch.results.size(); ++i)
          vary_if(has_varying_operands(branch) || varies(node.operands[i]), branch.results[i]);
      } else if (is_loop_jump(node.op)) {
        visit_loop_jump(node, has_diverged_in_iteration);
        iteration.is_after_divergent_continue |= node.op == Op::continue_ && has_diverged;
      } else if (node.op == Op::exit) {
        has_divergent_exit_ |= has(node, under_divergence);
      } else {
        for (const Value result : node.results) vary_if(!is_result_uniform(node), result);
      }
    }
  }

  void visit_loop(const Node& loop) {
    const Values carried = carried_arguments(function_, loop);
    for (u32 i = 0; i < carried.size(); ++i) vary_if(varies(loop.operands[bound_count(loop.op) + i]), carried[i]);
    if (loop.op == Op::for_) vary_if(varies(loop.operands[0]) || varies(loop.operands[2]), counter_of(function_, loop));
    // An exit late in one iteration comes before all of the next.
    has_divergent_exit_ |= has(loop, divergent_exit);
    Iteration iteration{.starts_diverged = has(loop, under_divergence) || has_divergent_end(loop)};
    visit(loop.regions[0], iteration, false);
    set_if(has_divergent_exit_, loop, divergent_exit);
    for (u32 i = 0; i < carried.size(); ++i)
      vary_if(has_divergent_end(loop) || (loop.op == Op::for_ && varies(carried[i])), loop.results[i]);
  }

  void visit_loop_jump(const Node& jump, bool has_diverged) {
    const Node& loop = function_.jump_target(jump);
    set_if(has_diverged, loop, jump.op == Op::break_ ? divergent_break : divergent_continue);
    for (u32 i = 0; i < jump.operands.size(); ++i) {
      const Value passed = jump.operands[i], carried = carried_arguments(function_, loop)[i];
      if (jump.op == Op::break_) {
        vary_if(varies(passed), loop.results[i]);
        continue;
      }
      Value& first = first_continued_[carried.id];
      if (!first) first = passed;
      vary_if(varies(passed) || (has_divergent_continue(loop) && passed != first), carried);
    }
  }

  bool is_result_uniform(const Node& node) const {
    if (node.op == Op::shared_array || node.op == Op::sync_cube_any || node.op == Op::tile_scalar) return true;
    if (node.op == Op::shuffle) return !varies(node.operands[1]);
    if (!is_pure(node) || is_opaque(node) || node.op == Op::unit_index) return false;
    // Whether a ballot on a uniform condition is zero does not depend on which units of the plane are active.
    if ((node.op == Op::equal || node.op == Op::not_equal) && function_.is_constant(node.operands[1], 0)) {
      const Node& votes = function_.definition(node.operands[0]);
      if (votes.op == Op::ballot) return !varies(votes.operands[1]);
    }
    return std::ranges::none_of(node.operands, [&](Value operand) { return varies(operand); });
  }

  const Function& function_;
  IdSet varying_;
  std::vector<Value> first_continued_;  // by carried value: what the loop's first `continue_` passes to it
  std::vector<u8> flags_;               // by node
  bool has_changed_ = false;
  bool has_divergent_exit_ = false;  // before the node that is being visited
};

}  // namespace cube::ir
