// Makes a launch fail where it uses a value that was shuffled from a unit that is not there.
#pragma once

#include <cube/ir/analysis/uniformity.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/passes/slots_to_ssa.hpp>
#include <cube/support/span.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

inline bool names_its_source(const Node& node) {
  return node.op == Op::shuffle && node.get<ShuffleAttributes>().has_named_source;
}

/// Finds the values that may come from an absent unit: those of a shuffle in a plane that may not be full, and all
/// that is computed from them.
class SuspectValues {
 public:
  explicit SuspectValues(const Function& function)
      : function_(function), uniformity_(function), is_suspect_(function.value_count()) {
    find_shuffles(Function::body, detail::volume(function.signature.geometry.units) % function.plane_dim() == 0);
    has_any_ = has_changed_;
    while (std::exchange(has_changed_, false)) spread(Function::body, nullptr);
  }

  bool is_empty() const { return !has_any_; }
  bool contains(Value value) const { return is_suspect_[value.id] != 0; }

  /// Whether the node hands this operand on to its results, and does nothing else that depends on it.
  bool passes_on(const Node& node, std::size_t operand) const {
    if (is_terminator(node) || is_loop(node.op)) return operand >= bound_count(node.op);
    if (node.op == Op::shuffle) return names_its_source(node) && operand == 1;
    return info(node.op).is_lane_wise() || node.op == Op::splat || node.op == Op::compose || node.op == Op::extract ||
           node.op == Op::insert;
  }

 private:
  void add(Value value, bool is_suspect = true) {
    if (is_suspect && std::exchange(is_suspect_[value.id], 1) == 0) has_changed_ = true;
  }

  void find_shuffles(RegionId region, bool is_full) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      if (names_its_source(node)) add(node.result(), !is_full || has_lost_units_);
      has_lost_units_ |= node.op == Op::exit && !is_full;
      const bool had_lost_units = has_lost_units_;
      for (const RegionId inner : node.regions) find_shuffles(inner, is_full && !uniformity_.parts_units(node));
      // An exit late in one round comes before all of the next.
      if (is_loop(node.op) && has_lost_units_ != had_lost_units) find_shuffles(node.regions[0], false);
    }
  }

  void spread(RegionId region, const Node* loop) {
    const auto carry = [&](const Node& owner, std::size_t position, Value value) {
      add(owner.results[position], contains(value));
      if (is_loop(owner.op)) add(carried_arguments(function_, owner)[position], contains(value));
    };
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      for (std::size_t i = 0; i < node.operands.size(); ++i) {
        if (!passes_on(node, i)) continue;
        if (is_terminator(node)) {
          carry(node.op == Op::yield ? function_.node(function_.region(region).owner) : *loop, i, node.operands[i]);
        } else {
          carry(node, is_loop(node.op) ? i - bound_count(node.op) : 0, node.operands[i]);
        }
      }
      for (const RegionId inner : node.regions) spread(inner, is_loop(node.op) ? &node : loop);
    }
  }

  const Function& function_;
  Uniformity uniformity_;
  std::vector<u8> is_suspect_;
  bool has_any_ = false, has_changed_ = false, has_lost_units_ = false;
};

/// Each suspect value gets a bool beside it that says whether it is undefined. As on the `check` device, only its use
/// is a fault, so a kernel may shuffle first and test the source afterwards.
class ShuffleChecker final : public Rewriter {
 public:
  explicit ShuffleChecker(const Function& function)
      : Rewriter(function),
        suspects_(function),
        undefined_(function.value_count()),
        slots_(function.value_count()),
        message_(builder.intern("use of a value from a lane that is not there: it was shuffled from a unit that is "
                                "absent, has exited or is in another branch. Test the source first, or let all "
                                "units reach the shuffle")) {}

 private:
  Value op(Op which, Value a, Value b) { return builder.value(which, {a, b}); }
  Value negated(Value x) { return builder.value(Op::bit_not, {x}); }
  Value undefined(Value value) { return suspects_.contains(value) ? undefined_[value.id] : builder.zero(boolean); }

  void rewrite(const Node& node) override {
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      if (suspects_.contains(node.operands[i]) && !suspects_.passes_on(node, i))
        builder.report(negated(undefined(node.operands[i])), {.text = message_, .is_finding = true});
    }
    if (!node.regions.empty()) return rewrite_owner(node);
    if (node.op == Op::yield) hand_over(source.node(source.region(node.parent).owner), node);
    if (node.op == Op::break_ || node.op == Op::continue_) hand_over(*loop_, node);
    copy(node);
    if (node.results.size() == 1 && suspects_.contains(node.result())) undefined_[node.result().id] = derive(node);
  }

  void rewrite_region(RegionId region) override {
    if (loop_ != nullptr && region == loop_->regions[0]) take_over(*loop_, carried_arguments(source, *loop_));
    Rewriter::rewrite_region(region);
  }

  /// The bools pass into and out of regions through slots.
  void rewrite_owner(const Node& node) {
    for (u32 i = 0; i < node.results.size(); ++i) {
      if (suspects_.contains(node.results[i]))
        slots_[node.results[i].id] = builder.value(Op::slot, boolean.pointer_in(Space::slot));
    }
    if (is_loop(node.op)) hand_over(node, node);
    const Node* const outer = std::exchange(loop_, is_loop(node.op) ? &node : loop_);
    copy(node);
    loop_ = outer;
    take_over(node, node.results);
  }

  void hand_over(const Node& owner, const Node& giver) {
    for (u32 i = 0; i < owner.results.size(); ++i) {
      if (const Value slot = slots_[owner.results[i].id])
        builder.add(Op::store, {slot, undefined(giver.operands[bound_count(giver.op) + i])});
    }
  }

  void take_over(const Node& owner, Values values) {
    for (u32 i = 0; i < values.size(); ++i) {
      if (const Value slot = slots_[owner.results[i].id]) undefined_[values[i].id] = builder.value(Op::load, {slot});
    }
  }

  Value derive(const Node& node) {
    if (node.op == Op::shuffle) return derive_shuffled(node);
    Value any = builder.zero(boolean);
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      Value own = undefined(node.operands[i]);
      if (node.op == Op::select && i > 0) {
        const Value condition = mapped(node.operands[0]);
        own = op(Op::bit_and, own, negated(builder.all_lanes(i == 1 ? negated(condition) : condition)));
      }
      any = op(Op::bit_or, any, own);
    }
    return any;
  }

  Value derive_shuffled(const Node& node) {
    const auto number = [&](u64 bits) { return builder.constant(source.mask_type(), bits); };
    const Value mask = mapped(node.operands[0]), x = node.operands[1];
    const Value sound = suspects_.contains(x) ? op(Op::ballot, mask, negated(undefined(x))) : mask;
    Value from = mapped(node.operands[2]);
    if (node.get<ShuffleAttributes>().kind == Shuffle::bit_xor) from = op(Op::bit_xor, from, builder.unit_position());
    const Value plane_dim = builder.constant(Type::of(Scalar::u32), source.plane_dim());
    const Value bit = op(Op::shr, sound, op(Op::rem, from, plane_dim));
    return op(Op::equal, op(Op::bit_and, bit, number(1)), number(0));
  }

  SuspectValues suspects_;
  std::vector<Value> undefined_;  // by suspect value
  std::vector<Value> slots_;      // by suspect result of a branch or loop
  u32 message_;
  const Node* loop_ = nullptr;
};

inline bool may_shuffle_from_absent_unit(const Function& function) {
  if (function.signature.options.bounds == Bounds::unchecked) return false;
  for (const Node& node : function.nodes()) {
    if (names_its_source(node)) return !SuspectValues(function).is_empty();
  }
  return false;
}

/// It belongs before folding, which turns a `select` of bools into logic that would seem to use both arms.
inline Function check_shuffles(const Function& function) { return slots_to_ssa(ShuffleChecker(function).run()); }

}  // namespace cube::ir
