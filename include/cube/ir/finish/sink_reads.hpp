// Moves what only one arm of a `select` uses into that arm.
#pragma once

#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::ir {

/// C++ evaluates both arms of `select(c, a, b)` before the call, so their reads are recorded in front of the branch.
/// This walks backwards, so that a node is placed after all of its uses have been.
class ReadSinker final : public Rewriter {
 public:
  /// `x = select(c, a[k], x)` in a host loop would otherwise nest as deep as the loop is long.
  static constexpr u32 max_descent = 64;

  explicit ReadSinker(const Function& function)
      : Rewriter(function),
        effects_(find_effects(function)),
        places_(function.region_count()),
        uses_(function.node_count(), no_id) {
    place_nodes(Function::body);
  }

 private:
  struct Place {
    RegionId parent = no_id;
    u32 depth = 0;
    bool is_arm = false;
    u32 writes_from_here = 0;            // from the start of its owner to the end of the kernel
    std::vector<NodeId> backwards = {};  // what it will hold
  };

  void place_nodes(RegionId region) {
    const Span<NodeId> nodes = source.region(region).nodes;
    for (std::size_t i = nodes.size(); i-- > 0;) {
      const Node& node = source.node(nodes[i]);
      const RegionId home = choose_home(node);
      places_[home].backwards.push_back(node.id);
      for (const RegionId child : node.regions) {
        const bool is_arm = node.op == Op::if_ && node.get<BranchAttributes>().kind == Branch::select;
        places_[child] = {.parent = home, .depth = places_[home].depth + 1, .is_arm = is_arm};
        place_nodes(child);
      }
      writes_ += writes_memory(node);
      for (const RegionId child : node.regions) places_[child].writes_from_here = writes_;
      for (const Value operand : node.operands) {
        RegionId& uses = uses_[source.definition(operand).id];
        if (!source.is_constant(operand)) uses = uses == no_id ? home : common_ancestor(uses, home);
      }
    }
  }

  /// The deepest region that holds all the node's uses and is reached through arms alone.
  RegionId choose_home(const Node& node) const {
    const u8 effects = effects_[node.id];
    RegionId home = uses_[node.id];
    if (home == no_id || (effects & effect::pinned) != 0 || is_allocation(node) || is_loop(node.op) ||
        places_[home].depth > places_[node.parent].depth + max_descent) {
      return node.parent;
    }
    for (RegionId step = home; step != node.parent; step = places_[step].parent) {
      const bool crosses_write = (effects & effect::reads) != 0 && places_[step].writes_from_here != writes_;
      if (!places_[step].is_arm || crosses_write) home = places_[step].parent;
    }
    return home;
  }

  RegionId common_ancestor(RegionId a, RegionId b) const {
    while (a != b) {
      RegionId& deeper = places_[a].depth > places_[b].depth ? a : b;
      deeper = places_[deeper].parent;
    }
    return a;
  }

  void rewrite_region(RegionId region) override {
    const std::vector<NodeId>& backwards = places_[region].backwards;
    for (std::size_t i = backwards.size(); i-- > 0;) rewrite_nodes({backwards[i]});
  }

  std::vector<u8> effects_;
  std::vector<Place> places_;
  std::vector<RegionId> uses_;  // by node: the innermost region that holds all uses of its results
  u32 writes_ = 0;
};

/// A read moves only if no write lies between it and the end of the `select`.
inline Function sink_reads(const Function& function) { return ReadSinker(function).run(); }

}  // namespace cube::ir
