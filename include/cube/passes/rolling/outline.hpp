// Prepares loop rerolling: numbers a trace's nodes in program order, and finds the constants that must stay constants.
#pragma once

#include <cube/ir/analysis/array_sizes.hpp>
#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/reflection.hpp>
#include <vector>

namespace cube::ir::rolling {

/// A node's *position* is its index in a preorder walk. So the corresponding nodes of two similar runs of code are a
/// fixed distance apart.
class Outline {
 public:
  explicit Outline(const Function& function)
      : function(function),
        roots_(find_roots(function)),
        effects_(find_effects(function)),
        is_tail_(find_tail_nodes(function)),
        positions_(function.node_count()),
        last_uses_(function.value_count()),
        compile_time_(function.value_count()),
        must_stay_constant_(function.value_count()) {
    number(Function::body);
    for (u32 position = size(); position-- > 0;) {
      const Node& node = at(position);
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        const Value operand = node.operands[i];
        if (last_uses_[operand.id] == 0) last_uses_[operand.id] = position;
        if (compile_time_.contains(operand.id) && wants_constant(node, i)) must_stay_constant_.insert(operand.id);
      }
    }
  }

  const Function& function;

  u32 size() const { return static_cast<u32>(order_.size()); }
  const Node& at(u32 position) const { return function.node(order_[position]); }
  u32 position(NodeId id) const { return positions_[id]; }
  u32 position(Value value) const { return positions_[function.definition(value).id]; }
  u32 last_use(Value value) const { return last_uses_[value.id]; }

  /// The value that corresponds to `value` in the node `distance` positions further on.
  Value counterpart(Value value, u32 distance) const {
    const Node &own = function.definition(value), &other = at(position(own.id) + distance);
    if (own.results.contains(value)) return other.results[own.results.index_of(value)];
    return function.region(other.regions[0]).arguments[function.region(own.regions[0]).arguments.index_of(value)];
  }

  /// Whether the node would be slower, or impossible, if this operand were not known to the compiler.
  bool wants_constant(const Node& node, std::size_t operand) const {
    const OpInfo& row = info(node.op);
    if (node.results.size() == 1 && must_stay_constant_.contains(node.result().id)) return true;
    if (node.op == Op::div || node.op == Op::rem || node.op == Op::extract || node.op == Op::insert ||
        node.op == Op::lane_pointer) {
      return operand == 1;
    }
    if (is_opaque(node) || row.has(trait::tensor) || row.has(trait::convergent) || !node.regions.empty()) return true;
    return node.op != Op::store && is_in_registers(node.operands[0]);
  }

  /// Whether a loop can pass the value to its next iteration, or to what follows it.
  bool can_carry(Value value) const {
    return function.type(value).is_value() && !must_stay_constant_.contains(value.id);
  }

  /// Whether the node can move into a new loop. A jump would target that loop instead of its own. The units that bypass
  /// a barrier in the kernel's last branch or loop count as exited, which they would not inside a new loop.
  bool can_repeat(const Node& node) const {
    if (has_barriers_ && !node.regions.empty() && is_tail_[node.id] != 0) return false;
    return (effects_[node.id] & effect::jumps) == 0 && node.op != Op::shared_array && !is_terminator(node);
  }

 private:
  /// An array that is indexed by constants alone needs no memory, if the registers can hold it.
  bool is_in_registers(Value pointer) const {
    constexpr u64 register_bytes = 1024;
    return function.type(pointer).space == Space::local &&
           array_bytes(function, function.node(roots_[pointer.id])) <= register_bytes;
  }

  void number(RegionId region) {
    for (const NodeId id : function.region(region).nodes) {
      const Node& node = function.node(id);
      positions_[id] = size();
      order_.push_back(id);
      bool is_compile_time = info(node.op).is_lane_wise() || moves_lanes(node.op);
      for (const Value operand : node.operands)
        is_compile_time &= function.is_constant(operand) || compile_time_.contains(operand.id);
      if (is_compile_time) compile_time_.insert(node.result().id);
      for (const RegionId inner : node.regions) number(inner);
    }
  }

  std::vector<NodeId> roots_, order_;
  std::vector<u8> effects_, is_tail_;
  bool has_barriers_ = contains(function, Op::sync_cube) || contains(function, Op::sync_cluster);
  std::vector<u32> positions_, last_uses_;
  IdSet compile_time_;        // the values that are computed from constants alone
  IdSet must_stay_constant_;  // those of them that some use needs at compile time
};

}  // namespace cube::ir::rolling
