// Sinks the nodes that only one arm of a `select` uses into that arm.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/finish/scope_tree.hpp>
#include <cube/ir/rewriter.hpp>
#include <vector>

namespace cube::ir {

/// C++ evaluates both arms of `select(c, a, b)` before the call, so their reads are recorded in front of the branch.
/// This walks backwards, so that a node is placed after all of its uses have been.
class ReadSinker final : public Rewriter {
 public:
  /// `x = select(c, a[k], x)` in a host loop would otherwise nest as deep as the loop is long. So a chain of
  /// selects is cut at this depth, unless only half as many remain: short nests and reads always get their guards.
  static constexpr u32 max_descent = 64;

  explicit ReadSinker(const Function& function)
      : Rewriter(function),
        effects_(find_effects(function)),
        scopes_(function.region_count()),
        uses_(function.node_count(), no_id),
        inputs_(function.node_count()) {
    find_inputs(Function::body);
    place_nodes(Function::body);
  }

 private:
  /// A region, at the place where its owner ends up.
  struct Scope {
    RegionId parent = no_id;
    u32 depth = 0;
    bool is_select_arm = false;
    u32 writes_from_here = 0;                 // from the start of its owner to the end of the kernel
    std::vector<NodeId> reversed_nodes = {};  // what it will hold, last node first
  };

  /// What a value is computed from.
  struct Inputs {
    u32 last_read = 0;  // the value of `stretch_` there, or 0 for none
    u32 selects = 0;    // the longest chain

    void add(const Inputs& other) { *this = {std::max(last_read, other.last_read), std::max(selects, other.selects)}; }
  };

  static bool is_select(const Node& node) {
    return node.op == Op::if_ && node.get<BranchAttributes>().kind == Branch::select;
  }

  /// A select whose arms may get a read counts as one. Else it could sink past a write, and leave the read unguarded.
  Inputs find_inputs(RegionId region) {
    Inputs all;
    for (const NodeId id : source.region(region).nodes) {
      const Node& node = source.node(id);
      Inputs inputs;
      for (const RegionId child : node.regions) inputs.add(find_inputs(child));
      if (is_select(node)) {
        ++inputs.selects;
        if (inputs.last_read == stretch_) effects_[id] |= effect::reads;
      }
      for (const Value operand : node.operands) inputs.add(inputs_[source.definition(operand).id]);
      if (reads_memory(node)) inputs.last_read = stretch_;
      stretch_ += writes_memory(node);
      all.add(inputs_[id] = inputs);
    }
    return all;
  }

  void place_nodes(RegionId region) {
    const Span<NodeId> nodes = source.region(region).nodes;
    for (std::size_t i = nodes.size(); i-- > 0;) {
      const Node& node = source.node(nodes[i]);
      const RegionId target = choose_region(node);
      scopes_[target].reversed_nodes.push_back(node.id);
      for (const RegionId child : node.regions) {
        scopes_[child] = {.parent = target, .depth = scopes_[target].depth + 1, .is_select_arm = is_select(node)};
        place_nodes(child);
      }
      writes_ += writes_memory(node);
      for (const RegionId child : node.regions) scopes_[child].writes_from_here = writes_;
      for (const Value operand : node.operands) {
        RegionId& uses = uses_[source.definition(operand).id];
        if (!source.is_constant(operand)) uses = common_ancestor(scopes_, uses, target);
      }
    }
  }

  /// The deepest region that holds all the node's uses and is reached through arms alone.
  RegionId choose_region(const Node& node) const {
    const u8 effects = effects_[node.id];
    RegionId target = uses_[node.id];
    if (target == no_id || (effects & effect::pinned) != 0 || is_allocation(node) || is_loop(node.op))
      return node.parent;
    const bool heads_long_chain = is_select(node) && inputs_[node.id].selects > max_descent / 2;
    if (heads_long_chain && scopes_[target].depth > scopes_[node.parent].depth + max_descent) return node.parent;
    for (RegionId step = target; step != node.parent; step = scopes_[step].parent) {
      const bool crosses_write = (effects & effect::reads) != 0 && scopes_[step].writes_from_here != writes_;
      if (!scopes_[step].is_select_arm || crosses_write) target = scopes_[step].parent;
    }
    return target;
  }

  void rewrite_region(RegionId region) override {
    const std::vector<NodeId>& reversed_nodes = scopes_[region].reversed_nodes;
    for (std::size_t i = reversed_nodes.size(); i-- > 0;) rewrite_nodes({reversed_nodes[i]});
  }

  std::vector<u8> effects_;
  std::vector<Scope> scopes_;
  std::vector<RegionId> uses_;  // by node: the innermost region that holds all uses of its results
  std::vector<Inputs> inputs_;  // by node
  u32 stretch_ = 1;             // counts the stretches of code between writes
  u32 writes_ = 0;              // from the node that is being placed to the end of the kernel
};

/// A read moves only if no write lies between it and the end of the `select`.
inline Function sink_reads(const Function& function) { return ReadSinker(function).run(); }

}  // namespace cube::ir
