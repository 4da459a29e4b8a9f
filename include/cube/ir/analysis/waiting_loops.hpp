// Finds the loops in which a plane may be waiting for another plane, as it does in a spin lock.
#pragma once

#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>

namespace cube::ir {

/// A loop may be waiting if it polls memory, and if something other than its counter can end it. A device that runs
/// planes in turns must let the others run from time to time in such a loop. The function may be lowered or not.
class WaitingLoops {
 public:
  explicit WaitingLoops(const Function& function) : loops_(function.node_count()) { visit(function, Function::body); }

  /// False for a node that is not a loop.
  bool contains(const Node& node) const { return loops_.contains(node.id); }

 private:
  /// What a region holds, at any depth. The jumps of an inner loop do not count.
  struct Contents {
    bool polls = false, breaks = false, continues = false, exits = false;
  };

  Contents visit(const Function& function, RegionId region) {
    Contents all;
    for (const NodeId id : function.region(region).nodes) {
      const Node& node = function.node(id);
      all.polls |= is_atomic_read(node.op) || (node.op == Op::assembly && !is_pure(node));
      all.breaks |= node.op == Op::break_;
      all.continues |= node.op == Op::continue_;
      all.exits |= node.op == Op::exit;
      for (const RegionId inner : node.regions) {
        const Contents inside = visit(function, inner);
        if (is_loop(node.op) && inside.polls && inside.continues && !runs_to_its_count(node, inside)) loops_.insert(id);
        all.polls |= inside.polls;
        all.breaks |= inside.breaks && !is_loop(node.op);
        all.continues |= inside.continues && !is_loop(node.op);
        all.exits |= inside.exits;
      }
    }
    return all;
  }

  /// The only break in a `loop` that is marked as counted is the test of its counter.
  static bool runs_to_its_count(const Node& loop, Contents body) {
    return !body.exits && (loop.op == Op::for_ ? !body.breaks : loop.get<LoopAttributes>().is_counted);
  }

  IdSet loops_;
};

}  // namespace cube::ir
