// Finds the *skeleton* of a kernel: its barriers, and the branches and loops around them.
#pragma once

#include <algorithm>
#include <cube/ir/reflection.hpp>
#include <vector>

namespace cube::ir {

class BarrierSkeleton {
 public:
  /// What a node is or holds, at any depth. A loop does not pass its own jumps on.
  struct Contents {
    bool has_barrier = false, exits = false, breaks = false, continues = false;

    bool leaves() const { return exits || breaks || continues; }
    void operator|=(Contents more) {
      has_barrier |= more.has_barrier;
      exits |= more.exits;
      breaks |= more.breaks;
      continues |= more.continues;
    }
  };

  explicit BarrierSkeleton(const Function& function)
      : function_(function),
        nodes_(function.node_count()),
        regions_(function.region_count()),
        invariant_(function.value_count()) {
    find_contents(Function::body);
    for (const Node& node : function.nodes()) {
      if (is_hoistable(node)) invariant_.insert(node.result().id);
      if (has_fixed_trips(node)) invariant_.insert(counter_of(function, node).id);
    }
  }

  Contents of(const Node& node) const { return nodes_[node.id]; }
  Contents of(RegionId region) const { return regions_[region]; }

  /// Whether the value is the same for the whole cube, and a unit can compute it even after it has exited.
  bool is_invariant(Value value) const { return invariant_.contains(value.id); }
  bool is_hoistable(const Node& node) const {
    return is_pure(node) && node.op != Op::load && node.op != Op::unit_index && are_invariant(node.operands);
  }

  /// Whether it is a counted loop of the skeleton, all of whose iterations are run by every unit that enters it.
  bool has_fixed_trips(const Node& node) const {
    if (node.op != Op::for_) return false;
    const Contents body = of(node.regions[0]);
    return body.has_barrier && !body.exits && !body.breaks &&
           are_invariant(Span<Value>(node.operands).first(bound_count(node.op)));
  }

 private:
  bool are_invariant(Span<Value> values) const {
    return std::ranges::all_of(values,
                               [&](Value value) { return function_.is_constant(value) || is_invariant(value); });
  }

  Contents find_contents(RegionId region) {
    Contents all;
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      Contents own{is_cube_barrier(node.op), node.op == Op::exit, node.op == Op::break_, node.op == Op::continue_};
      for (const RegionId inner : node.regions) own |= find_contents(inner);
      if (is_loop(node.op)) own.breaks = own.continues = false;
      all |= nodes_[id] = own;
    }
    return regions_[region] = all;
  }

  const Function& function_;
  std::vector<Contents> nodes_, regions_;
  IdSet invariant_;
};

}  // namespace cube::ir
