// Decides which barriers the generated code checks, and finds the jumps and exits that may bypass them.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/cube_uniformity.hpp>
#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/analysis/waiting_loops.hpp>
#include <vector>

namespace cube::ir {

/// The barriers of a cube-wide operation are always checked. A `sync_cube` is checked only if the kernel's Bounds ask
/// for checks, and if planes wait for each other in no other way. A check votes at a barrier of its own, which could
/// then deadlock.
class BarrierAnalysis {
 public:
  /// What a node or a region holds, at any depth. A loop holds its own jumps, but the region around it does not.
  struct Contents {
    NodeId last_checked_barrier = 0;  ///< 0 if there is none
    bool has_barrier = false, breaks = false, continues = false, exits = false;

    bool has_check() const { return last_checked_barrier != 0; }
    bool jumps() const { return breaks || continues; }

    void operator|=(Contents more) {
      last_checked_barrier = std::max(last_checked_barrier, more.last_checked_barrier);
      has_barrier |= more.has_barrier;
      breaks |= more.breaks;
      continues |= more.continues;
      exits |= more.exits;
    }
  };

  explicit BarrierAnalysis(const Function& function)
      : uniformity(function),
        function_(function),
        is_tail_(find_tail_nodes(function)),
        checked_(function.node_count()),
        nodes_(function.node_count()),
        regions_(function.region_count()) {
    const bool checks_all = function.signature.options.bounds != Bounds::unchecked && !has_other_waits(function);
    for (const Node& node : function.nodes()) {
      if (checks_all ? node.op == Op::sync_cube : is_cube_wide(node)) checked_.insert(node.id);
    }
    find_contents(Function::body);
  }

  /// Stops checking each `sync_cube` that units may bypass on their way to an exit, since a vote counts them as live.
  void drop_inexact_checks() {
    drop_inexact_checks_in(Function::body, true);
    find_contents(Function::body);
  }

  Contents of(const Node& node) const { return nodes_[node.id]; }
  Contents of(RegionId region) const { return regions_[region]; }

  /// Whether the node is a checked barrier that only some of the live units may reach.
  bool may_be_missed(const Node& node) const {
    return checked_.contains(node.id) && !uniformity.is_reached_together(node);
  }
  /// Whether nothing but the unit's exit follows the node.
  bool is_tail(const Node& node) const { return is_tail_[node.id] != 0; }
  /// Whether all the units that take an arm exit there, and none comes to a barrier first.
  bool always_exits(RegionId arm) const {
    return !of(arm).has_barrier && !of(arm).jumps() && function_.terminator(arm).op == Op::exit;
  }

  /// Whether a checked barrier lies between the end of `node` and the end of the region of `outer` that holds it.
  bool is_followed_by_check(const Node& node, const Node& outer) const {
    for (const Node* inner = &node; inner != &outer; inner = &function_.owner(inner->parent)) {
      if (of(inner->parent).last_checked_barrier > std::max(inner->id, of(*inner).last_checked_barrier)) return true;
    }
    return false;
  }

  const CubeUniformity uniformity;

 private:
  /// Whether a plane may wait for another one anywhere but at a barrier of the whole cube.
  static bool has_other_waits(const Function& function) {
    const WaitingLoops waiting_loops(function);
    return std::ranges::any_of(function.nodes(), [&](const Node& node) {
      return node.op == Op::barrier_wait || node.op == Op::named_barrier || node.op == Op::set_registers ||
             node.op == Op::sync_cluster || waiting_loops.contains(node);
    });
  }

  Contents find_contents(RegionId region) {
    Contents all;
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      Contents own{.last_checked_barrier = checked_.contains(id) ? id : 0,
                   .has_barrier = node.op == Op::sync_cube,
                   .breaks = node.op == Op::break_,
                   .continues = node.op == Op::continue_,
                   .exits = node.op == Op::exit};
      for (const RegionId inner : node.regions) own |= find_contents(inner);
      nodes_[id] = own;
      if (is_loop(node.op)) own.breaks = own.continues = false;
      all |= own;
    }
    return regions_[region] = all;
  }

  void drop_inexact_checks_in(RegionId region, bool is_exact) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      if (!is_exact && !is_cube_wide(node)) checked_.erase(id);
      for (const RegionId inner : node.regions) {
        if (of(inner).has_check()) drop_inexact_checks_in(inner, is_exact && !may_be_bypassed_to_exit(node, inner));
      }
    }
  }

  /// Whether units that take another arm, or that continue early in a loop, may or may not exit soon after.
  bool may_be_bypassed_to_exit(const Node& owner, RegionId region) const {
    if (is_loop(owner.op)) return uniformity.has_divergent_continue(owner) && (is_tail(owner) || of(owner).exits);
    return uniformity.has_varying_operands(owner) && std::ranges::any_of(owner.regions, [&](RegionId other) {
             return other != region && !always_exits(other) && (is_tail(owner) || of(other).exits);
           });
  }

  const Function& function_;
  std::vector<u8> is_tail_;  // by node
  IdSet checked_;
  std::vector<Contents> nodes_, regions_;
};

}  // namespace cube::ir
