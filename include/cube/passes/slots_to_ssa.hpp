// Promotes variables to SSA values (mem2reg): they become results of branches and loop-carried values.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

/// For each branch and loop, the slots from outside it that it stores to.
class StoredSlots {
 public:
  explicit StoredSlots(const Function& function)
      : function_(function),
        slots_(function.region_count()),
        last_store_time_(function.value_count()),
        entry_time_(function.region_count()) {
    visit(Function::body);
  }

  Span<Value> in(const Node& owner) const { return slots_[owner.regions[0]]; }

 private:
  void visit(RegionId region) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      const u32 now = ++clock_;
      for (const RegionId inner : node.regions) {
        entry_time_[inner] = now;
        visit(inner);
      }
      const Value slot = accessed_slot(function_, node);
      if (!slot || node.op != Op::store) continue;
      // An owner that was entered before the slot's previous store has the slot already, as do all around it.
      const u32 previous = std::exchange(last_store_time_[slot.id], now);
      for (RegionId outer = region; outer != function_.scope(slot) && entry_time_[outer] > previous;) {
        const Node& owner = function_.owner(outer);
        slots_[owner.regions[0]].push_back(slot);
        outer = owner.parent;
      }
    }
  }

  const Function& function_;
  std::vector<std::vector<Value>> slots_;  // by the owner's first region
  std::vector<u32> last_store_time_, entry_time_;
  u32 clock_ = 0;
};

class SlotPromoter final : public Rewriter {
 public:
  explicit SlotPromoter(const Function& function)
      : Rewriter(function), stored_(function), current_(function.value_count()) {}

 private:
  void rewrite(const Node& node) override {
    const Value slot = accessed_slot(source, node);
    if (node.op == Op::slot) {
      current_[node.result().id] = builder.zero(source.type(node.result()).element());
    } else if (slot && node.op == Op::store) {
      current_[slot.id] = mapped(node.operands[1]);
    } else if (slot) {
      map(node.result(), current_[slot.id]);
    } else if (!node.regions.empty()) {
      rewrite_owner(node);
    } else if (is_jump(node.op)) {
      std::vector<Value>& operands = mapped_operands(node);
      append_current(operands, stored_.in(source.jump_target(node)));
      copy(node, operands);
    } else {
      copy(node);
    }
  }

  /// The node gets one more result for each slot that it stores to, and a loop one more carried value.
  void rewrite_owner(const Node& node) {
    const Span<Value> slots = stored_.in(node);
    std::vector<Type> types = types_of(source, node.results);
    for (const Value slot : slots) types.push_back(source.type(slot).element());
    std::vector<Value> before;
    append_current(before, slots);

    std::vector<Value>& operands = mapped_operands(node);
    if (is_loop(node.op)) detail::append_range(operands, before);
    Node& replacement = builder.add(node.op, operands, node.attributes, types);
    for (const RegionId region : node.regions) {
      const RegionId new_region = add_region_like(replacement, region);
      const Values arguments = result.region(new_region).arguments;
      map(source.region(region).arguments, arguments);
      is_loop(node.op) ? assign_last(slots, arguments) : assign_last(slots, before);
      rewrite_into(new_region, region);
    }
    map(node.results, replacement.results);
    assign_last(slots, replacement.results);
  }

  void append_current(std::vector<Value>& values, Span<Value> slots) const {
    for (const Value slot : slots) values.push_back(current_[slot.id]);
  }

  /// Assigns the last `slots.size()` of `values` to the slots.
  template <class List>
  void assign_last(Span<Value> slots, const List& values) {
    for (std::size_t i = 0; i < slots.size(); ++i) current_[slots[i].id] = values[values.size() - slots.size() + i];
  }

  const StoredSlots stored_;
  std::vector<Value> current_;  // by slot: the value that it holds where the builder is
};

/// Afterwards there are no slots.
inline Function slots_to_ssa(const Function& function) { return SlotPromoter(function).run(); }

}  // namespace cube::ir
