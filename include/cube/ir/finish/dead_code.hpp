// Dead code elimination.
#pragma once

#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/rewriter.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

/// Marks what is live by working back from the side effects, so that a cycle of unused values is dead too.
class Liveness {
 public:
  explicit Liveness(const Function& function)
      : function_(function),
        live_nodes_(function.node_count()),
        live_values_(function.value_count()),
        first_dependent_(function.node_count(), no_id),
        next_dependent_(function.node_count(), no_id) {
    scan(Function::body);
    while (!worklist_.empty()) {
      const Value value = worklist_.back();
      worklist_.pop_back();
      mark_sources(value);
    }
  }

  bool is_live(const Node& node) const { return live_nodes_.contains(node.id); }
  bool is_live(Value value) const { return live_values_.contains(value.id); }

 private:
  void scan(RegionId region) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      for (const RegionId child : node.regions) scan(child);
      if (is_jump(node.op)) {
        add_dependent(node, function_.jump_target(node));
      } else if (const Value slot = accessed_slot(function_, node); slot && node.op == Op::store) {
        add_dependent(node, function_.definition(slot));
      } else if ((effect::own(node) & effect::pinned) != 0) {
        mark(node);
      }
    }
  }

  /// A jump is live once its target is, and a store to a slot once the slot is.
  void add_dependent(const Node& dependent, const Node& on) {
    next_dependent_[dependent.id] = std::exchange(first_dependent_[on.id], dependent.id);
    if (is_live(on)) mark(dependent);
  }

  void mark(Value value) {
    if (live_values_.insert(value.id)) worklist_.push_back(value);
  }

  /// It recurses only to the nodes around and inside `node`, so the depth is bounded by the nesting.
  void mark(const Node& node) {
    if (!live_nodes_.insert(node.id)) return;
    // The operands of a jump, and those that a loop carries, are live only if the values that they define are.
    const std::size_t needed = is_terminator(node) || is_loop(node.op) ? bound_count(node.op) : node.operands.size();
    for (std::size_t i = 0; i < needed; ++i) mark(node.operands[i]);
    if (node.parent != no_id && node.parent != Function::body) mark(function_.owner(node.parent));
    for (NodeId id = first_dependent_[node.id]; id != no_id; id = next_dependent_[id]) mark(function_.node(id));
  }

  void mark_sources(Value value) {
    const Node& node = function_.definition(value);
    mark(node);
    if (node.regions.empty()) return;
    u32 index = node.results.index_of(value);
    if (is_loop(node.op)) {
      if (node.op == Op::for_ && value == counter_of(function_, node)) return;
      if (!node.results.contains(value)) index = carried_arguments(function_, node).index_of(value);
      mark(node.results[index]);
      mark(node.operands[bound_count(node.op) + index]);
    }
    for (NodeId id = first_dependent_[node.id]; id != no_id; id = next_dependent_[id])
      mark(function_.node(id).operands[index]);
  }

  const Function& function_;
  IdSet live_nodes_, live_values_;
  std::vector<NodeId> first_dependent_, next_dependent_;  // a linked list for each node
  std::vector<Value> worklist_;
};

class DeadCodeRemover final : public Rewriter {
 public:
  explicit DeadCodeRemover(const Function& function) : Rewriter(function), liveness_(function) {}

 private:
  void rewrite(const Node& node) override {
    if (is_jump(node.op)) {
      builder.add(node.op, live_operands(node, source.jump_target(node)));
    } else if (liveness_.is_live(node)) {
      node.regions.empty() ? keep(node) : rewrite_owner(node);
    }
  }

  /// The node's fixed operands, then those that feed a live result of `owner`.
  std::vector<Value> live_operands(const Node& node, const Node& owner) {
    const std::size_t fixed = info(node.op).fixed_operands();
    std::vector<Value> operands;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (i < fixed || liveness_.is_live(owner.results[i - fixed])) operands.push_back(mapped(node.operands[i]));
    }
    return operands;
  }

  void map_live(const Node& owner, Values old, Values replacements) {
    for (u32 i = 0, kept = 0; i < old.size(); ++i) {
      if (liveness_.is_live(owner.results[i])) map(old[i], replacements[kept++]);
    }
  }

  void rewrite_owner(const Node& node) {
    std::vector<Type> types;
    for (const Value value : node.results) {
      if (liveness_.is_live(value)) types.push_back(source.type(value));
    }
    Node& replacement = builder.add(node.op, live_operands(node, node), node.attributes, types);
    map_live(node, node.results, replacement.results);
    for (const RegionId region : node.regions) {
      const RegionId new_region = add_region_like(replacement, region);
      if (node.op == Op::for_) map(counter_of(source, node), counter_of(result, replacement));
      if (is_loop(node.op)) map_live(node, carried_arguments(source, node), carried_arguments(result, replacement));
      rewrite_into(new_region, region);
    }
  }

  Liveness liveness_;
};

/// Drops unused pure nodes (reads among them), slots that are never loaded, unused results and carried values, and
/// branches and counted loops with nothing left in them.
inline Function remove_dead_code(const Function& function) { return DeadCodeRemover(function).run(); }

}  // namespace cube::ir
