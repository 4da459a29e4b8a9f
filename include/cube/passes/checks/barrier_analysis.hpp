// Finds the barriers that generated code checks, and the jumps and exits that may pass them by.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/cube_uniformity.hpp>
#include <cube/ir/analysis/effects.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::ir {

/// The barriers of a cube-wide operation are always checked. A `sync_cube` is checked if the kernel's Bounds ask for
/// checks, and if no vote can keep a plane from what another one is waiting for.
class BarrierSurvey {
 public:
  /// What a node or a region holds. A loop holds its own jumps, and the region around it does not.
  struct Holds {
    NodeId last_checked = 0;  ///< barrier, or 0
    bool barrier = false, break_ = false, continue_ = false, exit = false;
    bool poll = false;  ///< an op with which a loop may wait for another plane

    bool checks() const { return last_checked != 0; }
    bool jumps() const { return break_ || continue_; }
  };

  explicit BarrierSurvey(const Function& function)
      : uniformity(function),
        function_(function),
        is_last_(find_last_nodes(function)),
        is_checked_(function.node_count()),
        nodes_(function.node_count()),
        regions_(function.region_count()) {
    for (const Node& node : function.nodes()) is_checked_[node.id] = node.op == Op::sync_cube;
    survey(Function::body);
    if (function.signature.options.bounds == Bounds::unchecked || has_other_waits_) drop_checks(false);
  }

  /// Stops checking each `sync_cube` that units may pass by on their way to an exit, since a vote counts them as live.
  void keep_exact_checks() { drop_checks(true); }

  Holds of(const Node& node) const { return nodes_[node.id]; }
  Holds of(RegionId region) const { return regions_[region]; }

  /// Whether the node is a checked barrier that only some of the live units may reach.
  bool may_be_missed(const Node& node) const {
    return is_checked_[node.id] != 0 && !uniformity.is_reached_together(node);
  }
  /// Whether a unit that is past the node does nothing more but end.
  bool is_last(const Node& node) const { return is_last_[node.id] != 0; }
  /// Whether all the units that take an arm exit there, and none comes to a barrier first.
  bool ends_units(RegionId arm) const {
    return !of(arm).barrier && !of(arm).jumps() && function_.node(function_.region(arm).nodes.back()).op == Op::exit;
  }

  /// Whether a checked barrier lies between the end of `node` and the end of the region of `outer` that holds it.
  bool is_followed_by_check(const Node& node, const Node& outer) const {
    for (const Node* step = &node; step != &outer; step = &function_.node(function_.region(step->parent).owner)) {
      if (of(step->parent).last_checked > std::max(step->id, of(*step).last_checked)) return true;
    }
    return false;
  }

  const CubeUniformity uniformity;

 private:
  static Holds merged(Holds a, Holds b) {
    return {std::max(a.last_checked, b.last_checked),
            a.barrier || b.barrier,
            a.break_ || b.break_,
            a.continue_ || b.continue_,
            a.exit || b.exit,
            a.poll || b.poll};
  }

  /// Whether a plane may wait at the node for another plane. A loop's counter may only limit such a wait.
  static bool is_other_wait(const Node& node, Holds own) {
    if (!is_loop(node.op))
      return node.op == Op::barrier_wait || node.op == Op::named_barrier || node.op == Op::set_registers;
    const bool breaks_early = own.break_ && !(node.op == Op::loop && node.get<LoopAttributes>().is_counted);
    return own.poll && (breaks_early || own.exit);
  }

  Holds survey(RegionId region) {
    Holds all;
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      Holds own{is_checked_[id] != 0 ? id : 0, node.op == Op::sync_cube,
                node.op == Op::break_,         node.op == Op::continue_,
                node.op == Op::exit,           is_atomic_read(node.op) || (node.op == Op::assembly && !is_pure(node))};
      for (const RegionId inner : node.regions) own = merged(own, survey(inner));
      nodes_[id] = own;
      has_other_waits_ |= is_other_wait(node, own);
      if (is_loop(node.op)) own.break_ = own.continue_ = false;
      all = merged(all, own);
    }
    return regions_[region] = all;
  }

  void drop_checks(bool keeps_exact) {
    drop_checks_in(Function::body, keeps_exact);
    survey(Function::body);
  }

  void drop_checks_in(RegionId region, bool keeps) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      if (!keeps && !is_cube_wide(node)) is_checked_[id] = 0;
      for (const RegionId inner : node.regions) {
        if (of(inner).checks()) drop_checks_in(inner, keeps && !may_be_passed_to_exit(node, inner));
      }
    }
  }

  /// Whether units that take another arm, or skip ahead in a loop, may or may not have work left after that.
  bool may_be_passed_to_exit(const Node& owner, RegionId region) const {
    if (is_loop(owner.op)) return uniformity.is_continued_apart(owner) && (is_last(owner) || of(owner).exit);
    for (const RegionId other : owner.regions) {
      if (other != region && !ends_units(other) && (is_last(owner) || of(other).exit))
        return uniformity.parts_units(owner);
    }
    return false;
  }

  const Function& function_;
  std::vector<u8> is_last_, is_checked_;  // by node
  std::vector<Holds> nodes_, regions_;
  bool has_other_waits_ = false;
};

}  // namespace cube::ir
