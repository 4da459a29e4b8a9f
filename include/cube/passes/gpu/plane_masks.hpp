// Computes the active mask of each plane operation from the structured control flow.
//
// A GPU cannot tell: __activemask() gives the units that happen to run together, not those that reach the same point.
// So the kernel keeps track itself, with a ballot wherever units may diverge or some may have exited. Where the
// uniformity analysis rules out both, the mask stays what it was, which in a cube of whole planes is a constant.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/analysis/uniformity.hpp>
#include <cube/ir/finish/dead_code.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/passes/common_subexpressions.hpp>
#include <cube/passes/fold.hpp>
#include <cube/passes/slots_to_ssa.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

class MaskDeriver final : public Rewriter {
 public:
  explicit MaskDeriver(const Function& function)
      : Rewriter(function), uniformity_(function), effects_(find_effects(function)), contents_(function.node_count()) {
    find_contents(Function::body);
    mask_ = initial_mask();
  }

 private:
  /// What a node is or holds, at any depth.
  struct Contents {
    bool uses_mask = false;
    bool exits = false;
    bool exits_divergently = false;  // Only some of the units that enter the node may exit.

    void operator|=(Contents more) {
      uses_mask |= more.uses_mask;
      exits |= more.exits;
      exits_divergently |= more.exits_divergently;
    }
  };

  /// The slots of a loop whose units may break or continue at different times. Every jump goes to the loop's head,
  /// where the units vote on which of them run another iteration.
  struct VotingLoop {
    std::vector<Value> carried;
    Value is_running, has_jumped;
    bool defers_jumps = false;  // The builder is in a block of `rewrite_with_deferred_jumps`.
  };

  Contents find_contents(RegionId region) {
    Contents all;
    for (const NodeId id : source.region(region).nodes) {
      const Node& node = source.node(id);
      Contents& own = contents_[id];
      own = {.uses_mask = node.op == Op::plane_mask,
             .exits = node.op == Op::exit || node.op == Op::exit_if_failed,
             .exits_divergently = node.op == Op::exit_if_failed};
      for (const RegionId inner : node.regions) own |= find_contents(inner);
      own.exits_divergently |= own.exits && !node.regions.empty() && uniformity_.is_divergent(node);
      if (own.uses_mask && (node.op == Op::plane_mask || is_loop(node.op)))
        last_mask_use_ = std::max(last_mask_use_, last_node_in(node));
      all |= own;
    }
    return all;
  }

  NodeId last_node_in(const Node& node) const {
    return node.regions.empty() ? node.id : source.terminator(node.regions.back()).id;
  }
  bool jumps(NodeId id) const { return (effects_[id] & effect::jumps) != 0; }
  bool uses_mask(RegionId region) const {
    return std::ranges::any_of(source.region(region).nodes, [&](NodeId id) { return contents_[id].uses_mask; });
  }

  Value ballot(Value mask, Value condition) { return builder.value(Op::ballot, {mask, condition}); }

  /// Only the last plane of a cube can be partial.
  Value initial_mask() {
    const u64 units = detail::volume(source.signature.geometry.units);
    const auto in_last_plane = static_cast<u32>(units % source.plane_dim());
    const Value full = builder.constant(source.mask_type(), source.full_mask());
    if (in_last_plane == 0) return full;
    const Value partial = builder.constant(source.mask_type(), first_units(in_last_plane));
    if (units == in_last_plane) return partial;
    const Value position = builder.unit_position();
    const Value is_full = binary(Op::less, position, builder.constant(result.type(position), units - in_last_plane));
    return builder.value(Op::select, {is_full, full, partial});
  }

  void rewrite(const Node& node) override {
    const Contents contents = contents_[node.id];
    const bool leaves_voting_loop = jumps(node.id) && loop_ != nullptr;
    if (node.op == Op::plane_mask) return map(node.result(), mask_);
    if (leaves_voting_loop && node.regions.empty()) return rewrite_jump(node);

    if (is_loop(node.op)) {
      rewrite_loop(node);
    } else if (node.regions.empty()) {
      copy(node);
    } else if (mask_ && leaves_voting_loop && !is_conditional_jump(node)) {
      return rewrite_with_deferred_jumps(node);
    } else {
      rewrite_branch(node);
    }
    // Units that have exited are not waited for, and do not vote.
    if (mask_ && contents.exits_divergently && last_node_in(node) < last_mask_use_)
      mask_ = ballot(mask_, bool_constant(true));
  }

  /// Whether it is an `if` whose condition alone says which units go on after it: each arm either never jumps, or never
  /// reaches its end.
  bool is_conditional_jump(const Node& branch) const {
    const auto may_jump_or_yield = [&](RegionId arm) {
      return source.yields(arm) && std::ranges::any_of(source.region(arm).nodes, [&](NodeId id) { return jumps(id); });
    };
    return branch.op == Op::if_ && std::ranges::none_of(branch.regions, may_jump_or_yield);
  }

  /// An arm gets a mask only if something uses it: the arm itself, or what follows if the other arm jumps.
  void rewrite_branch(const Node& node) {
    const Value before = mask_;
    const bool diverges = uniformity_.is_divergent(node);
    const bool loses_units = before && diverges && node.op == Op::if_ && jumps(node.id) && loop_ != nullptr &&
                             source.yields(node.regions[0]) != source.yields(node.regions[1]);
    std::vector<Value> arm_masks;
    Value after = before;
    for (const RegionId arm : node.regions) {
      const bool remains = loses_units && source.yields(arm);
      Value mask;
      if (uses_mask(arm) || remains) mask = diverges ? ballot(before, takes_arm(node, arm)) : before;
      if (remains) after = mask;
      arm_masks.push_back(uses_mask(arm) ? mask : Value{});
    }
    Node& replacement = rebuild(builder, source, node, mapped_operands(node));
    map(node.results, replacement.results);
    for (std::size_t i = 0; i < arm_masks.size(); ++i) {
      mask_ = arm_masks[i];
      rewrite_into(add_region_like(replacement, node.regions[i]), node.regions[i]);
    }
    mask_ = after;
  }

  /// A unit that jumps from deep inside a branch must still take part in the ballot after it. So the branch goes into
  /// a block, and a jump only leaves that. Behind the block all units vote, and then those that jumped complete the
  /// jump.
  void rewrite_with_deferred_jumps(const Node& branch) {
    const Value before = mask_;
    const std::vector<Value> results = make_slots(branch.results);
    const bool is_nested = std::exchange(loop_->defers_jumps, true);
    add_block([&] {
      rewrite_branch(branch);
      for (u32 i = 0; i < results.size(); ++i) store(results[i], mapped(branch.results[i]));
    });
    loop_->defers_jumps = is_nested;

    const Value stays = logical_not(load(loop_->has_jumped));
    mask_ = ballot(before, stays);
    jump_unless(stays, is_nested ? Op::break_ : Op::continue_);
    for (u32 i = 0; i < results.size(); ++i) map(branch.results[i], load(results[i]));
  }

  void jump_unless(Value condition, Op jump) {
    add_if(logical_not(condition), [&] { builder.add(jump, {}); });
  }

  void rewrite_jump(const Node& jump) {
    for (std::size_t i = 0; i < jump.operands.size(); ++i) store(loop_->carried[i], mapped(jump.operands[i]));
    if (jump.op == Op::break_) store(loop_->is_running, bool_constant(false));
    store(loop_->has_jumped, bool_constant(true));
    builder.add(loop_->defers_jumps ? Op::break_ : Op::continue_, {});
  }

  void rewrite_loop(const Node& node) {
    const Contents contents = contents_[node.id];
    const bool votes = contents.uses_mask && (uniformity_.is_divergent(node) || contents.exits_divergently);
    VotingLoop loop;
    VotingLoop* const outer = std::exchange(loop_, votes ? &loop : nullptr);
    const Value before = std::exchange(mask_, contents.uses_mask ? mask_ : Value{});
    votes ? rewrite_voting_loop(node) : keep(node);
    mask_ = before;
    loop_ = outer;
  }

  Value slot_holding(Value value) {
    const Value slot = make_slot(result.type(value));
    store(slot, value);
    return slot;
  }

  void rewrite_voting_loop(const Node& node) {
    const std::vector<Value> operands = mapped_operands(node);
    for (std::size_t i = bound_count(node.op); i < operands.size(); ++i)
      loop_->carried.push_back(slot_holding(operands[i]));
    const bool is_counted = node.op == Op::for_;
    const Value counter = is_counted ? slot_holding(operands[0]) : Value{}, mask = slot_holding(mask_);
    Value runs = bool_constant(true);
    if (is_counted) {
      const Value begin = operands[0], end = operands[1], step = operands[2];
      const Value has_range = binary(Op::less, begin, end);
      runs = binary(Op::bit_and, has_range, binary(Op::not_equal, step, builder.zero(result.type(step))));
    }
    loop_->is_running = slot_holding(runs);

    Node& loop = builder.add(Op::loop, {}, LoopAttributes{.unroll = node.get<LoopAttributes>().unroll});
    builder.inside(builder.add_region(loop), [&] {
      loop_->has_jumped = make_slot(boolean);
      const Value is_running = load(loop_->is_running);
      mask_ = ballot(load(mask), is_running);
      store(mask, mask_);
      jump_unless(is_running, Op::break_);
      if (is_counted) map(counter_of(source, node), advance(counter, operands[1], operands[2]));
      for (u32 i = 0; i < node.results.size(); ++i) map(carried_arguments(source, node)[i], load(loop_->carried[i]));
      rewrite_region(node.regions[0]);
    });
    for (u32 i = 0; i < node.results.size(); ++i) map(node.results[i], load(loop_->carried[i]));
  }

  /// Steps the counter in a slot, notes whether another iteration follows, and returns the counter's old value.
  Value advance(Value counter, Value end, Value step) {
    const Value i = load(counter);
    const Scalar type = result.type(i).scalar, step_type = unsigned_type(type);
    const Value remaining = builder.value(Op::sub, {builder.cast(end, step_type), builder.cast(i, step_type)});
    store(loop_->is_running, binary(Op::less, step, remaining));
    store(counter, binary(Op::add, i, builder.cast(step, type)));
    return i;
  }

  Uniformity uniformity_;
  std::vector<u8> effects_;
  std::vector<Contents> contents_;  // by node
  NodeId last_mask_use_ = 0;        // Nothing uses the mask once control has passed this node.
  Value mask_;                      // where the builder is, unless nothing uses it there
  VotingLoop* loop_ = nullptr;      // the innermost loop, if it votes
};

inline bool has_plane_mask(const Function& function) {
  return !function.capabilities().runs_in_lockstep && contains(function, Op::plane_mask);
}

/// Afterwards there is no plane_mask, and where a plane is known to be full only the code for that case is left.
inline Function derive_plane_masks(const Function& function) {
  return remove_dead_code(merge_common_subexpressions(fold(slots_to_ssa(MaskDeriver(function).run()))));
}

}  // namespace cube::ir
