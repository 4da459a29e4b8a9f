// Works out, from the structured control flow, which units of a plane are at each plane operation.
//
// A GPU does not say: __activemask() gives the units that happen to run together, not those that reach the same point.
// So the kernel keeps track itself, with a ballot wherever units may part or some may have left. Where the uniformity
// analysis shows that neither can happen, the mask stays what it was, which in a cube of whole planes is a constant.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/effects.hpp>
#include <cube/ir/analysis/uniformity.hpp>
#include <cube/ir/finish/dead_code.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/passes/common_subexpressions.hpp>
#include <cube/passes/fold.hpp>
#include <cube/passes/slots_to_ssa.hpp>
#include <cube/support/span.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

class MaskDeriver final : public Rewriter {
 public:
  explicit MaskDeriver(const Function& function)
      : Rewriter(function), uniformity_(function), effects_(find_effects(function)), facts_(function.node_count()) {
    survey(Function::body);
    mask_ = initial_mask();
  }

 private:
  struct Facts {
    bool asks = false;   // It holds a plane_mask.
    bool exits = false;  // It holds an exit,
    bool thins = false;  // which only some of the units that enter it may take.
  };

  /// A loop whose units may leave it or skip ahead at different times. All of them come back to its head, where
  /// they vote on who goes on. What it carries is kept in slots.
  struct VotingLoop {
    std::vector<Value> carried;
    Value goes_on, has_jumped;
    bool is_gathering = false;  // A jump only leaves the branch that is being gathered.
  };

  Facts survey(RegionId region) {
    Facts all;
    for (const NodeId id : source.region(region).nodes) {
      const Node& node = source.node(id);
      Facts own{.asks = node.op == Op::plane_mask,
                .exits = node.op == Op::exit || node.op == Op::exit_if_failed,
                .thins = node.op == Op::exit_if_failed};
      for (const RegionId inner : node.regions) merge(own, survey(inner));
      own.thins |= own.exits && !node.regions.empty() && uniformity_.parts_units(node);
      if (own.asks && (node.op == Op::plane_mask || is_loop(node.op))) {
        horizon_ = std::max(horizon_, is_loop(node.op) ? source.region(node.regions[0]).nodes.back() : id);
      }
      merge(all, facts_[id] = own);
    }
    return all;
  }

  static void merge(Facts& into, Facts more) {
    into = {into.asks || more.asks, into.exits || more.exits, into.thins || more.thins};
  }

  Value number(u64 bits) { return builder.constant(source.mask_type(), bits); }
  Value truth(bool holds) { return builder.constant(boolean, holds); }
  Value ballot(Value mask, Value condition) { return builder.value(Op::ballot, {mask, condition}); }
  Value slot(Type type) { return builder.value(Op::slot, type.pointer_in(Space::slot)); }
  Value load(Value from) { return builder.value(Op::load, {from}); }
  void store(Value to, Value value) { builder.add(Op::store, {to, value}); }

  Value initial_mask() {
    const Dim3& units = source.signature.geometry.units;
    const u64 count = detail::volume(units), in_last = count % source.plane_dim();
    if (in_last == 0) return number(source.full_mask());
    const Value partial = number(first_units(in_last));
    if (count == in_last) return partial;
    const Value position = builder.unit_position();
    return builder.value(Op::select,
                         {builder.value(Op::less, {position, builder.constant(result.type(position), count - in_last)}),
                          number(source.full_mask()), partial});
  }

  void rewrite(const Node& node) override {
    const Facts facts = facts_[node.id];
    const bool jumps = (effects_[node.id] & effect::jumps) != 0 && loop_ != nullptr;
    const Value before = mask_;
    if (node.op == Op::plane_mask) return map(node.result(), mask_);
    if (jumps && node.regions.empty()) return jump(node);

    if (is_loop(node.op)) {
      rewrite_loop(node, facts.asks && (uniformity_.parts_units(node) || facts.thins));
      mask_ = before;
    } else if (node.regions.empty()) {
      copy(node);
    } else if (before && jumps && !is_plain_guard(node)) {
      return gather(node);
    } else {
      rewrite_branch(node);
    }
    // Units that have exited are not waited for, and do not vote.
    if (mask_ && facts.thins && is_asked_after(node)) mask_ = ballot(mask_, truth(true));
  }

  bool is_asked_after(const Node& node) const {
    const NodeId last = node.regions.empty() ? node.id : source.region(node.regions.back()).nodes.back();
    return last < horizon_;
  }

  bool yields(RegionId arm) const { return source.node(source.region(arm).nodes.back()).op == Op::yield; }

  /// An `if` whose own condition says who goes on after it: each arm either never jumps, or never reaches its end.
  bool is_plain_guard(const Node& branch) const {
    for (const RegionId arm : branch.regions) {
      for (const NodeId id : source.region(arm).nodes) {
        if (yields(arm) && (effects_[id] & effect::jumps) != 0) return false;
      }
    }
    return branch.op == Op::if_;
  }

  bool asks(RegionId region) const {
    for (const NodeId id : source.region(region).nodes) {
      if (facts_[id].asks) return true;
    }
    return false;
  }

  Value takes(const Node& branch, RegionId arm) {
    return takes_arm(builder, source, branch, mapped(branch.operands[0]), arm);
  }

  /// Where nothing asks for the mask there is none, and nothing is added.
  void rewrite_branch(const Node& node) {
    const Value before = mask_;
    const bool parts = uniformity_.parts_units(node);
    const bool sheds = before && parts && node.op == Op::if_ && (effects_[node.id] & effect::jumps) != 0 &&
                       loop_ != nullptr && yields(node.regions[0]) != yields(node.regions[1]);
    std::vector<Value> masks;
    Value after = before;
    for (const RegionId arm : node.regions) {
      const bool remains = sheds && yields(arm);
      masks.push_back(!asks(arm) && !remains ? Value{} : parts ? ballot(before, takes(node, arm)) : before);
      if (remains) after = masks.back();
    }
    Node& made = rebuild(builder, source, node, mapped_operands(node));
    map(node.results, made.results);
    for (std::size_t i = 0; i < masks.size(); ++i) {
      mask_ = asks(node.regions[i]) ? masks[i] : Value{};
      rewrite_into(add_twin(made, node.regions[i]), node.regions[i]);
    }
    mask_ = after;
  }

  /// A unit that jumps from deep inside a branch must still tell the others so. The branch is put into a loop that
  /// runs once, and a jump breaks that; behind it all units vote, and then those that jumped go their way.
  void gather(const Node& node) {
    const Value before = mask_;
    std::vector<Value> results;
    for (u32 i = 0; i < node.results.size(); ++i) results.push_back(slot(source.type(node.results[i])));
    const RegionId outer = std::exchange(builder.region, builder.add_region(builder.add(Op::loop, {})));
    const bool was_gathering = std::exchange(loop_->is_gathering, true);
    rewrite_branch(node);
    for (u32 i = 0; i < node.results.size(); ++i) store(results[i], mapped(node.results[i]));
    builder.add(Op::break_, {});
    loop_->is_gathering = was_gathering;
    builder.region = outer;

    const Value stays = builder.value(Op::bit_not, {load(loop_->has_jumped)});
    mask_ = ballot(before, stays);
    unless(stays, was_gathering ? Op::break_ : Op::continue_);
    for (u32 i = 0; i < node.results.size(); ++i) map(node.results[i], load(results[i]));
  }

  void unless(Value condition, Op terminator) {
    Node& branch = builder.add(Op::if_, {builder.value(Op::bit_not, {condition})});
    builder.terminate(builder.add_region(branch), terminator);
    builder.terminate(builder.add_region(branch), Op::yield);
  }

  void jump(const Node& node) {
    for (std::size_t i = 0; i < node.operands.size(); ++i) store(loop_->carried[i], mapped(node.operands[i]));
    if (node.op == Op::break_) store(loop_->goes_on, truth(false));
    store(loop_->has_jumped, truth(true));
    builder.add(loop_->is_gathering ? Op::break_ : Op::continue_, {});
  }

  void rewrite_loop(const Node& node, bool votes) {
    VotingLoop loop;
    VotingLoop* const outer = std::exchange(loop_, votes ? &loop : nullptr);
    if (!facts_[node.id].asks) mask_ = {};
    votes ? rewrite_voting_loop(node) : static_cast<void>(copy(node));
    loop_ = outer;
  }

  void rewrite_voting_loop(const Node& node) {
    const std::vector<Value> x = mapped_operands(node);
    const auto initialized = [&](Value value) {
      const Value made = slot(result.type(value));
      store(made, value);
      return made;
    };
    for (std::size_t i = bound_count(node.op); i < x.size(); ++i) loop_->carried.push_back(initialized(x[i]));
    const bool is_counted = node.op == Op::for_;
    const Value counter = is_counted ? initialized(x[0]) : Value{}, mask = initialized(mask_);
    loop_->goes_on = initialized(
        !is_counted
            ? truth(true)
            : builder.value(Op::bit_and, {builder.value(Op::less, {x[0], x[1]}),
                                          builder.value(Op::not_equal, {x[2], builder.zero(result.type(x[2]))})}));

    const RegionId outer = std::exchange(
        builder.region,
        builder.add_region(builder.add(Op::loop, {}, LoopAttributes{.unroll = node.get<LoopAttributes>().unroll})));
    loop_->has_jumped = slot(boolean);
    store(mask, mask_ = ballot(load(mask), load(loop_->goes_on)));
    unless(load(loop_->goes_on), Op::break_);
    if (is_counted) {
      const Value i = load(counter);
      const Scalar type = result.type(i).scalar, natural = unsigned_type(type);
      const Value left = builder.value(Op::sub, {builder.cast(x[1], natural), builder.cast(i, natural)});
      store(loop_->goes_on, builder.value(Op::less, {x[2], left}));
      store(counter, builder.value(Op::add, {i, builder.cast(x[2], type)}));
      map(source.region(node.regions[0]).arguments[0], i);
    }
    for (u32 i = 0; i < node.results.size(); ++i) map(carried_arguments(source, node)[i], load(loop_->carried[i]));
    rewrite_region(node.regions[0]);
    builder.region = outer;
    for (u32 i = 0; i < node.results.size(); ++i) map(node.results[i], load(loop_->carried[i]));
  }

  Uniformity uniformity_;
  std::vector<u8> effects_;
  std::vector<Facts> facts_;
  NodeId horizon_ = 0;  // Nothing asks for the mask once control has passed this node.
  Value mask_;          // of the units that are where the builder is
  VotingLoop* loop_ = nullptr;
};

inline bool has_plane_mask(const Function& function) {
  return !function.signature.is_for_processor() && contains(function, Op::plane_mask);
}

/// Afterwards there is no plane_mask, and where a plane is known to be full only the code for that case is left.
inline Function derive_plane_masks(const Function& function) {
  return remove_dead_code(merge_common_subexpressions(fold(slots_to_ssa(MaskDeriver(function).run()))));
}

}  // namespace cube::ir
