// Makes a launch fail where it uses a value that was shuffled from an inactive unit.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/uniformity.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/passes/slots_to_ssa.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

inline bool names_its_source(const Node& node) {
  return node.op == Op::shuffle && node.get<ShuffleAttributes>().has_named_source;
}

/// Finds the values that may be undefined: the result of a shuffle in a plane that may not be full, and all that is
/// computed from one.
class TaintedValues {
 public:
  explicit TaintedValues(const Function& function)
      : function_(function), uniformity_(function), tainted_(function.value_count()) {
    find_shuffles(Function::body, detail::volume(function.signature.geometry.units) % function.plane_dim() == 0);
    is_empty_ = !has_changed_;
    while (std::exchange(has_changed_, false)) propagate(Function::body);
  }

  bool is_empty() const { return is_empty_; }
  bool contains(Value value) const { return tainted_.contains(value.id); }

  /// Whether the operand only flows into the node's results. Otherwise the node counts as using it.
  static bool only_propagates(const Node& node, std::size_t operand) {
    if (is_terminator(node) || is_loop(node.op)) return operand >= bound_count(node.op);
    if (node.op == Op::shuffle) return names_its_source(node) && operand == 1;
    return info(node.op).is_lane_wise() || moves_lanes(node.op);
  }

 private:
  void taint(Value value) { has_changed_ |= tainted_.insert(value.id); }

  void find_shuffles(RegionId region, bool is_full) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      if (names_its_source(node) && (!is_full || has_divergent_exit_)) taint(node.result());
      has_divergent_exit_ |= node.op == Op::exit && !is_full;
      const bool had_divergent_exit = has_divergent_exit_;
      for (const RegionId inner : node.regions) find_shuffles(inner, is_full && !uniformity_.is_divergent(node));
      // An exit late in one iteration comes before all of the next.
      if (is_loop(node.op) && has_divergent_exit_ != had_divergent_exit) find_shuffles(node.regions[0], false);
    }
  }

  void propagate(RegionId region) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        if (!contains(node.operands[i]) || !only_propagates(node, i)) continue;
        const Node& receiver = is_jump(node.op) ? function_.jump_target(node) : node;
        const std::size_t index = receiver.regions.empty() ? 0 : i - bound_count(node.op);
        taint(receiver.results[index]);
        if (is_loop(receiver.op)) taint(carried_arguments(function_, receiver)[index]);
      }
      for (const RegionId inner : node.regions) propagate(inner);
    }
  }

  const Function& function_;
  Uniformity uniformity_;
  IdSet tainted_;
  bool is_empty_ = true, has_changed_ = false, has_divergent_exit_ = false;
};

/// Each tainted value gets a shadow: a bool that says whether it is undefined. As on the `check` device, only its use
/// is a fault, so a kernel may shuffle first and test the source afterwards.
class ShuffleChecker final : public Rewriter {
 public:
  explicit ShuffleChecker(const Function& function)
      : Rewriter(function),
        tainted_(function),
        shadows_(function.value_count()),
        slots_(function.value_count()),
        message_(builder.intern("use of a value from a lane that is not there: it was shuffled from a unit that is "
                                "absent, has exited or is in another branch. Test the source first, or let all "
                                "units reach the shuffle")) {}

 private:
  Value shadow(Value value) { return tainted_.contains(value) ? shadows_[value.id] : bool_constant(false); }

  void rewrite(const Node& node) override {
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (tainted_.contains(node.operands[i]) && !TaintedValues::only_propagates(node, i))
        builder.report(logical_not(shadow(node.operands[i])), {.text = message_, .is_check_error = true});
    }
    if (!node.regions.empty()) return rewrite_owner(node);
    if (is_jump(node.op)) store_shadows(source.jump_target(node), node);
    copy(node);
    if (node.results.size() == 1 && tainted_.contains(node.result()))
      shadows_[node.result().id] = node.op == Op::shuffle ? shadow_of_shuffle(node) : shadow_of_result(node);
  }

  void rewrite_region(RegionId region) override {
    if (region != Function::body && is_loop(source.owner(region).op))
      load_shadows(source.owner(region), carried_arguments(source, source.owner(region)));
    Rewriter::rewrite_region(region);
  }

  /// The shadows pass into and out of regions through slots.
  void rewrite_owner(const Node& node) {
    for (const Value value : node.results) {
      if (tainted_.contains(value)) slots_[value.id] = make_slot(boolean);
    }
    if (is_loop(node.op)) store_shadows(node, node);
    copy(node);
    load_shadows(node, node.results);
  }

  /// `sender` is a jump to `owner`, or the loop itself for its initial values.
  void store_shadows(const Node& owner, const Node& sender) {
    for (u32 i = 0; i < owner.results.size(); ++i) {
      if (const Value slot = slots_[owner.results[i].id])
        store(slot, shadow(sender.operands[bound_count(sender.op) + i]));
    }
  }

  void load_shadows(const Node& owner, Values values) {
    for (u32 i = 0; i < values.size(); ++i) {
      if (const Value slot = slots_[owner.results[i].id]) shadows_[values[i].id] = load(slot);
    }
  }

  /// A result is undefined if any operand is, except the arm of a select that no lane chooses.
  Value shadow_of_result(const Node& node) {
    Value any = bool_constant(false);
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      Value own = shadow(node.operands[i]);
      if (node.op == Op::select && i > 0) {
        const Value condition = mapped(node.operands[0]);
        own = binary(Op::bit_and, own, logical_not(builder.all_lanes(i == 1 ? logical_not(condition) : condition)));
      }
      any = binary(Op::bit_or, any, own);
    }
    return any;
  }

  Value shadow_of_shuffle(const Node& node) {
    const Value mask = mapped(node.operands[0]), x = node.operands[1];
    const Value defined_units = tainted_.contains(x) ? binary(Op::ballot, mask, logical_not(shadow(x))) : mask;
    Value from = mapped(node.operands[2]);
    if (node.get<ShuffleAttributes>().kind == Shuffle::bit_xor)
      from = binary(Op::bit_xor, from, builder.unit_position());
    from = binary(Op::rem, from, builder.constant(Type::of(Scalar::u32), source.plane_dim()));
    const Value bit =
        binary(Op::bit_and, binary(Op::shr, defined_units, from), builder.constant(source.mask_type(), 1));
    return binary(Op::equal, bit, builder.zero(source.mask_type()));
  }

  TaintedValues tainted_;
  std::vector<Value> shadows_;  // by tainted value
  std::vector<Value> slots_;    // by tainted result of a branch or loop
  u32 message_;
};

inline bool may_shuffle_from_absent_unit(const Function& function) {
  return function.signature.options.bounds != Bounds::unchecked &&
         std::ranges::any_of(function.nodes(), names_its_source) && !TaintedValues(function).is_empty();
}

/// It must come before folding, which turns a `select` of bools into logic that would seem to use both arms.
inline Function check_shuffles(const Function& function) { return slots_to_ssa(ShuffleChecker(function).run()); }

}  // namespace cube::ir
