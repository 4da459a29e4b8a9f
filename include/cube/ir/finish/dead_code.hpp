// Removes all that has no effect on what a kernel does.
#pragma once

#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::ir {

/// Finds what is needed by working back from the effects, so that a cycle of unused values is dead too.
class Liveness {
 public:
  explicit Liveness(const Function& function)
      : function_(function),
        live_nodes_(function.node_count()),
        live_values_(function.value_count()),
        target_(function.node_count(), no_id),
        first_dependent_(function.node_count(), no_id),
        next_dependent_(function.node_count(), no_id) {
    scan(Function::body, no_id);
    while (!pending_.empty()) {
      const Value value = pending_.back();
      pending_.pop_back();
      follow(value);
    }
  }

  bool is_live(const Node& node) const { return live_nodes_[node.id] != 0; }
  bool is_live(Value value) const { return live_values_[value.id] != 0; }

  /// The node that a yield, a break or a continue passes its operands to; else null.
  const Node* target(const Node& jump) const {
    return target_[jump.id] == no_id ? nullptr : &function_.node(target_[jump.id]);
  }

 private:
  // A jump is needed once its target is, and a store to a slot once the slot is: they are its dependents.
  void scan(RegionId region, NodeId loop) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      for (const RegionId child : node.regions) scan(child, is_loop(node.op) ? id : loop);
      if (is_terminator(node) && node.op != Op::exit) {
        target_[id] = node.op == Op::yield ? function_.region(region).owner : loop;
        depend(node, target_[id]);
      } else if (const Value slot = accessed_slot(function_, node); slot && node.op == Op::store) {
        depend(node, function_.definition(slot).id);
      } else if ((effect::own(node) & effect::pinned) != 0) {
        mark(node);
      }
    }
  }

  void depend(const Node& node, NodeId on) {
    next_dependent_[node.id] = std::exchange(first_dependent_[on], node.id);
    if (live_nodes_[on] != 0) mark(node);
  }

  void mark(Value value) {
    if (std::exchange(live_values_[value.id], 1) == 0) pending_.push_back(value);
  }

  // This recurses only from a node to those around and inside it.
  void mark(const Node& node) {
    if (std::exchange(live_nodes_[node.id], 1) != 0) return;
    const std::size_t needed = is_terminator(node) ? 0 : is_loop(node.op) ? bound_count(node.op) : node.operands.size();
    for (std::size_t i = 0; i < needed; ++i) mark(node.operands[i]);
    if (node.parent != no_id && node.parent != Function::body)
      mark(function_.node(function_.region(node.parent).owner));
    for (NodeId id = first_dependent_[node.id]; id != no_id; id = next_dependent_[id]) mark(function_.node(id));
  }

  void follow(Value value) {
    const Node& node = function_.definition(value);
    mark(node);
    if (node.regions.empty()) return;
    u32 position = value.id - node.results.first;
    if (is_loop(node.op)) {
      const Values carried = carried_arguments(function_, node);
      if (position >= node.results.size()) position = value.id - carried.first;
      if (position >= node.results.size()) return;  // the counter
      mark(node.results[position]);
      mark(node.operands[bound_count(node.op) + position]);
    }
    for (NodeId id = first_dependent_[node.id]; id != no_id; id = next_dependent_[id]) {
      mark(function_.node(id).operands[position]);
    }
  }

  const Function& function_;
  std::vector<u8> live_nodes_, live_values_;
  std::vector<NodeId> target_, first_dependent_, next_dependent_;
  std::vector<Value> pending_;
};

class DeadCodeRemover final : public Rewriter {
 public:
  explicit DeadCodeRemover(const Function& function) : Rewriter(function), liveness_(function) {}

 private:
  void rewrite(const Node& node) override {
    if (const Node* target = liveness_.target(node)) {
      builder.add(node.op, live_operands(node, 0, *target));
    } else if (liveness_.is_live(node) && node.regions.empty()) {
      copy(node);
    } else if (liveness_.is_live(node)) {
      rewrite_owner(node);
    }
  }

  /// The first `fixed` operands, then those that feed a live result of `owner`.
  std::vector<Value> live_operands(const Node& node, std::size_t fixed, const Node& owner) {
    std::vector<Value> operands;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (i < fixed || liveness_.is_live(owner.results[i - fixed])) operands.push_back(mapped(node.operands[i]));
    }
    return operands;
  }

  void map_live(const Node& owner, Values old, Values now) {
    for (u32 i = 0, kept = 0; i < old.size(); ++i) {
      if (liveness_.is_live(owner.results[i])) map(old[i], now[kept++]);
    }
  }

  void rewrite_owner(const Node& node) {
    std::vector<Type> types;
    for (u32 i = 0; i < node.results.size(); ++i) {
      if (liveness_.is_live(node.results[i])) types.push_back(source.type(node.results[i]));
    }
    Node& made =
        builder.add(node.op, live_operands(node, info(node.op).fixed_operands(), node), node.attributes, types);
    map_live(node, node.results, made.results);
    for (const RegionId region : node.regions) {
      const RegionId twin = add_twin(made, region);
      if (node.op == Op::for_) map(source.region(region).arguments[0], result.region(twin).arguments[0]);
      if (is_loop(node.op)) map_live(node, carried_arguments(source, node), carried_arguments(result, made));
      rewrite_into(twin, region);
    }
  }

  Liveness liveness_;
};

/// Drops unused pure nodes (reads among them), slots that are never loaded, unused results and carried values, and
/// branches and counted loops with nothing left in them.
inline Function remove_dead_code(const Function& function) { return DeadCodeRemover(function).run(); }

}  // namespace cube::ir
