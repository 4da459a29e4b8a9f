// Numbers a trace's nodes in program order, and finds the constants that must stay constants.
#pragma once

#include <cube/ir/analysis/array_sizes.hpp>
#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/reflection.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::ir::rolling {

/// A node's *place* counts all nodes before it, also those inside others. So two stretches of code that are alike have
/// their nodes a fixed number of places apart.
class Outline {
 public:
  explicit Outline(const Function& function)
      : function(function),
        roots_(find_roots(function)),
        effects_(find_effects(function)),
        is_last_(find_last_nodes(function)),
        places_(function.node_count()),
        last_uses_(function.value_count()),
        is_static_(function.value_count()),
        is_pinned_(function.value_count()) {
    number(Function::body);
    for (u32 place = size(); place-- > 0;) {
      const Node& node = at(place);
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        const Value operand = node.operands[i];
        if (last_uses_[operand.id] == 0) last_uses_[operand.id] = place;
        is_pinned_[operand.id] |= is_static_[operand.id] != 0 && wants_constant(node, i);
      }
    }
  }

  const Function& function;

  u32 size() const { return static_cast<u32>(order_.size()); }
  const Node& at(u32 place) const { return function.node(order_[place]); }
  u32 place(NodeId id) const { return places_[id]; }
  u32 place(Value value) const { return places_[function.definition(value).id]; }
  u32 last_use(Value value) const { return last_uses_[value.id]; }

  /// What stands for `value` in the like node that is `distance` places further on.
  Value counterpart(Value value, u32 distance) const {
    const Node &own = function.definition(value), &other = at(place(own.id) + distance);
    if (const u32 k = value.id - own.results.first; k < own.results.count) return other.results[k];
    return function.region(other.regions[0]).arguments[value.id - function.region(own.regions[0]).arguments.first];
  }

  /// Whether the node would be slower, or impossible, if this operand were not known to the compiler.
  bool wants_constant(const Node& node, std::size_t operand) const {
    const OpInfo& row = info(node.op);
    if (node.results.size() == 1 && is_pinned_[node.result().id] != 0) return true;
    if (node.op == Op::div || node.op == Op::rem || node.op == Op::extract || node.op == Op::insert ||
        node.op == Op::lane_pointer) {
      return operand == 1;
    }
    if (node.op == Op::assembly || row.has(trait::tensor) || row.has(trait::convergent) || !node.regions.empty())
      return true;
    return node.op != Op::store && is_in_registers(node.operands[0]);
  }

  /// Whether a loop can hand the value to its next round, or to what follows it.
  bool can_carry(Value value) const { return function.type(value).is_value() && is_pinned_[value.id] == 0; }

  /// A jump would find the new loop in the place of its own. The units that pass a barrier by in the kernel's last
  /// branch or loop count as exited, which they would not inside a new loop.
  bool can_repeat(const Node& node) const {
    if (has_barriers_ && !node.regions.empty() && is_last_[node.id] != 0) return false;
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
      places_[id] = size();
      order_.push_back(id);
      bool is_static = info(node.op).is_lane_wise() || moves_lanes(node.op);
      for (const Value operand : node.operands)
        is_static &= function.is_constant(operand) || is_static_[operand.id] != 0;
      if (is_static) is_static_[node.result().id] = 1;
      for (const RegionId inner : node.regions) number(inner);
    }
  }

  std::vector<NodeId> roots_, order_;
  std::vector<u8> effects_, is_last_;
  bool has_barriers_ = contains(function, Op::sync_cube);
  std::vector<u32> places_, last_uses_;
  std::vector<u8> is_static_;  // by value: it is computed from constants alone
  std::vector<u8> is_pinned_;  // by value: it is static, and must stay so
};

}  // namespace cube::ir::rolling
