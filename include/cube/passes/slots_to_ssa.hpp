// Turns variables into results of branches and values that loops carry.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <cube/support/span.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

class SlotPromoter final : public Rewriter {
 public:
  explicit SlotPromoter(const Function& function)
      : Rewriter(function), changed_in_(function.region_count()), held_(function.value_count()) {
    std::vector<u32> last_store(function.value_count()), entered(function.region_count());
    u32 clock = 0;
    find_changes(Function::body, clock, last_store, entered);
  }

 private:
  /// The slots from outside that a branch or loop stores to.
  std::vector<Value>& changed_in(const Node& owner) { return changed_in_[owner.regions[0]]; }

  void find_changes(RegionId region, u32& clock, std::vector<u32>& last_store, std::vector<u32>& entered) {
    for (const NodeId id : source.region(region).nodes) {
      const Node& node = source.node(id);
      const u32 now = ++clock;
      for (const RegionId inner : node.regions) {
        entered[inner] = now;
        find_changes(inner, clock, last_store, entered);
      }
      const Value slot = accessed_slot(source, node);
      if (!slot || node.op != Op::store) continue;
      // An owner that was entered before the slot's previous store knows of the slot, as do all around it.
      const u32 previous = std::exchange(last_store[slot.id], now);
      for (RegionId step = region; step != source.scope(slot) && entered[step] > previous;) {
        const Node& owner = source.node(source.region(step).owner);
        changed_in(owner).push_back(slot);
        step = owner.parent;
      }
    }
  }

  void rewrite(const Node& node) override {
    const Value slot = accessed_slot(source, node);
    if (node.op == Op::slot) {
      held_[node.result().id] = builder.zero(source.type(node.result()).element());
    } else if (slot && node.op == Op::store) {
      held_[slot.id] = mapped(node.operands[1]);
    } else if (slot) {
      map(node.result(), held_[slot.id]);
    } else if (!node.regions.empty()) {
      rewrite_owner(node);
    } else if (is_terminator(node) && node.op != Op::exit) {
      const Node& target = node.op == Op::yield ? source.node(source.region(node.parent).owner) : *loop_;
      copy(node, with_held(mapped_operands(node), changed_in(target)));
    } else {
      copy(node);
    }
  }

  std::vector<Value>& with_held(std::vector<Value>& values, Span<Value> slots) const {
    for (const Value slot : slots) values.push_back(held_[slot.id]);
    return values;
  }

  /// The slots now hold the last so many of `values`.
  void hold(Span<Value> slots, Values values) {
    for (std::size_t i = 0; i < slots.size(); ++i) held_[slots[i].id] = values[values.size() - slots.size() + i];
  }

  void rewrite_owner(const Node& node) {
    const Span<Value> slots = changed_in(node);
    std::vector<Type> types;
    append_types(types, source, node.results);
    for (const Value slot : slots) types.push_back(source.type(slot).element());
    std::vector<Value> before;
    with_held(before, slots);

    const Node* const outer_loop = loop_;
    if (is_loop(node.op)) loop_ = &node;
    Node& made = builder.add(node.op, with_held(mapped_operands(node), is_loop(node.op) ? slots : Span<Value>()),
                             node.attributes, types);
    for (const RegionId region : node.regions) {
      const RegionId twin = add_twin(made, region);
      map(source.region(region).arguments, result.region(twin).arguments);
      for (std::size_t i = 0; i < slots.size(); ++i) held_[slots[i].id] = before[i];
      if (is_loop(node.op)) hold(slots, result.region(twin).arguments);
      rewrite_into(twin, region);
    }
    loop_ = outer_loop;
    map(node.results, made.results);
    hold(slots, made.results);
  }

  std::vector<std::vector<Value>> changed_in_;
  std::vector<Value> held_;
  const Node* loop_ = nullptr;
};

/// Afterwards there are no slots.
inline Function slots_to_ssa(const Function& function) { return SlotPromoter(function).run(); }

}  // namespace cube::ir
