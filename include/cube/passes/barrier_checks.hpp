// Makes a launch fail at a barrier that some of a cube's live units do not reach, instead of running that barrier.
#pragma once

#include <algorithm>
#include <cube/core/seq.hpp>
#include <cube/ir/dead_code.hpp>
#include <cube/ir/effects.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/passes/cube_uniformity.hpp>
#include <cube/passes/fold.hpp>
#include <cube/passes/open_loops.hpp>
#include <cube/passes/slots_to_ssa.hpp>
#include <string>
#include <utility>

namespace cube::ir {

/// The barriers of a cube-wide operation are checked whatever the kernel's Bounds.
inline bool is_checked_barrier(const Function& function, const Node& node) {
  return node.op == Op::sync_cube &&
         (node.has_flag(flag::cube_wide) || function.signature.options.bounds != Bounds::unchecked);
}

/// Where the checked barriers lie, and the jumps that may pass them by.
class BarrierSurvey {
 public:
  /// The last of each that a branch, a loop or a region of theirs holds, or 0. A loop holds its own jumps.
  struct Holds {
    NodeId barrier = 0, break_ = 0, continue_ = 0;

    bool waits() const { return barrier != 0; }
    bool jumps() const { return break_ != 0 || continue_ != 0; }
  };

  explicit BarrierSurvey(const Function& function)
      : uniformity(function), function_(function), nodes_(function.node_count()), regions_(function.region_count()) {
    survey(Function::body);
  }

  Holds of(const Node& node) const { return nodes_[node.id]; }
  Holds of(RegionId region) const { return regions_[region]; }

  const CubeUniformity uniformity;

 private:
  static Holds merged(Holds a, Holds b) {
    return {std::max(a.barrier, b.barrier), std::max(a.break_, b.break_), std::max(a.continue_, b.continue_)};
  }

  Holds survey(RegionId region) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      const bool is_barrier = is_checked_barrier(function_, node);
      Holds own{is_barrier ? id : 0, node.op == Op::break_ ? id : 0, node.op == Op::continue_ ? id : 0};
      for (const RegionId inner : node.regions) own = merged(own, survey(inner));
      nodes_[id] = own;
      if (is_loop(node.op)) own.break_ = own.continue_ = 0;
      regions_[region] = merged(regions_[region], own);
    }
    return regions_[region];
  }

  const Function& function_;
  Seq<Holds> nodes_, regions_;
};

/// Lets the units that pass a barrier by, and have nothing left to do but end, exit at once. No barrier waits for them
/// then, and on a GPU they do not wait in a ballot for the units at the barrier.
class EarlyExitMaker final : public Rewriter {
 public:
  explicit EarlyExitMaker(const Function& function)
      : Rewriter(function), survey_(function), is_last_(find_last_nodes(function)) {}

 private:
  void rewrite(const Node& node) override {
    if (leads_to_end(node)) return static_cast<void>(builder.add(Op::exit, {}));
    const Node* const outer = std::exchange(loop_, is_loop(node.op) ? &node : loop_);
    copy(node);
    loop_ = outer;
  }

  bool leads_to_end(const Node& node) const {
    if (node.op == Op::break_) return is_last_with_barrier(*loop_) && survey_.uniformity.is_left_apart(*loop_);
    if (node.op != Op::yield || survey_.of(node.parent).waits()) return false;
    const Node& branch = source.node(source.region(node.parent).owner);
    return is_last_with_barrier(branch) && survey_.uniformity.parts_units(branch);
  }

  bool is_last_with_barrier(const Node& owner) const { return is_last_[owner.id] != 0 && survey_.of(owner).waits(); }

  BarrierSurvey survey_;
  Seq<u8> is_last_;
  const Node* loop_ = nullptr;
};

/// Before a branch that may part the units on their way to a barrier, all of them vote on whether it does. If so, they
/// are *apart* until they meet again, and a unit that comes to a barrier meanwhile fails and exits. Units that are
/// apart do not vote, so no barrier is ever run by only some of the live units.
class BarrierChecker final : public Rewriter {
 public:
  explicit BarrierChecker(const Function& function) : Rewriter(function), survey_(function), is_apart_(flag_slot()) {}

 private:
  struct Loop {
    const Node* node = nullptr;
    Value has_lost_units = {};  // a slot, if units may jump apart
    Value was_apart = {};       // before it
  };

  Value flag_slot() { return builder.value(Op::slot, boolean.pointer_in(Space::slot)); }
  Value load(Value slot) { return builder.value(Op::load, {slot}); }
  void store(Value slot, Value value) { builder.add(Op::store, {slot, value}); }
  Value either(Value a, Value b) { return builder.value(Op::bit_or, {a, b}); }

  void rewrite(const Node& node) override {
    if (is_loop(node.op)) return rewrite_loop(node);
    if (!node.regions.empty() && needs_vote(node)) return rewrite_branch(node);
    if (is_checked_barrier(source, node) && !survey_.uniformity.is_reached_together(node)) fail_if_apart(node);
    copy(node);
  }

  /// The units that went on early to a loop's next round meet the others at its top.
  void rewrite_region(RegionId region) override {
    if (loop_.has_lost_units && region == loop_.node->regions[0])
      store(is_apart_, either(loop_.was_apart, load(loop_.has_lost_units)));
    Rewriter::rewrite_region(region);
  }

  void rewrite_loop(const Node& node) {
    const bool may_part = survey_.of(node).waits() && survey_.uniformity.jumps_apart(node);
    const Loop outer = std::exchange(loop_, may_part ? Loop{&node, flag_slot(), load(is_apart_)} : Loop{&node});
    copy(node);
    if (may_part) store(is_apart_, loop_.was_apart);
    loop_ = outer;
  }

  /// Whether units that part at the branch may do different numbers of rounds.
  bool parts_for_good(const Node& branch) const {
    const BarrierSurvey::Holds own = survey_.of(branch);
    return own.break_ != 0 || (own.continue_ != 0 && survey_.of(*loop_.node).break_ > branch.id);
  }

  bool needs_vote(const Node& branch) const {
    const BarrierSurvey::Holds own = survey_.of(branch);
    const bool skips_barrier =
        own.jumps() && loop_.has_lost_units && (parts_for_good(branch) || survey_.of(*loop_.node).barrier > branch.id);
    if (!survey_.uniformity.parts_units(branch) || !(own.waits() || skips_barrier)) return false;
    u32 staying = 0;
    for (const RegionId arm : branch.regions) staying += ends_unit(arm) ? 0 : 1;
    return staying > 1;
  }

  bool is_plain(RegionId arm) const { return !survey_.of(arm).waits() && !survey_.of(arm).jumps(); }
  bool ends_unit(RegionId arm) const {
    return is_plain(arm) && source.node(source.region(arm).nodes.back()).op == Op::exit;
  }

  void rewrite_branch(const Node& node) {
    const Value was_apart = load(is_apart_);
    Node& unless = builder.add(Op::if_, {was_apart});
    builder.terminate(builder.add_region(unless), Op::yield);
    const RegionId outer = std::exchange(builder.region, builder.add_region(unless));
    store(is_apart_, vote(node));
    builder.add(Op::yield, {});
    builder.region = outer;

    if (parts_for_good(node)) store(loop_.has_lost_units, load(is_apart_));
    copy(node);
    if (!survey_.of(node).jumps()) store(is_apart_, was_apart);
  }

  /// Whether units go more than one way. The arms without a barrier or a jump count as one.
  Value vote(const Node& branch) {
    const Value never = builder.zero(boolean), subject = mapped(branch.operands[0]);
    Value one = never, several = never, takes_plain = never;
    const auto count = [&](Value takes) {
      const Value is_taken = builder.value(Op::sync_cube_any, {takes});
      several = either(several, builder.value(Op::bit_and, {one, is_taken}));
      one = either(one, is_taken);
    };
    for (const RegionId arm : branch.regions) {
      if (ends_unit(arm)) continue;
      const Value takes = takes_arm(builder, source, branch, subject, arm);
      is_plain(arm) ? static_cast<void>(takes_plain = either(takes_plain, takes)) : count(takes);
    }
    if (takes_plain != never) count(takes_plain);
    return several;
  }

  void fail_if_apart(const Node& barrier) {
    const std::string message = detail::text({"a barrier that some live units do not reach. Move the ",
                                              barrier.has_flag(flag::cube_wide) ? "cube-wide operation" : "sync_cube()",
                                              " out of the branch or loop, or let the other units exit before it"});
    Node& branch = builder.add(Op::if_, {load(is_apart_)});
    const RegionId outer = std::exchange(builder.region, builder.add_region(branch));
    builder.report(builder.zero(boolean), builder.intern(message), flag::finding);
    builder.add(Op::exit, {});
    builder.region = outer;
    builder.terminate(builder.add_region(branch), Op::yield);
  }

  BarrierSurvey survey_;
  Value is_apart_;  // a slot, which holds the same for all units that are in one place
  Loop loop_;
};

inline bool may_miss_barrier(const Function& function) {
  Seq<const Node*> nested;
  for (const Node& node : function.nodes()) {
    if (is_checked_barrier(function, node) && node.parent != Function::body) nested.push_back(&node);
  }
  if (nested.empty()) return false;
  const CubeUniformity uniformity(function);
  for (const Node* const barrier : nested) {
    if (!uniformity.is_reached_together(*barrier)) return true;
  }
  return false;
}

/// Such a barrier is undefined on a GPU, and on a processor would open for units that wait in different places.
/// Counted loops whose bounds differ among the units are opened first, so that only branches can part them.
inline Function check_barriers(const Function& function) {
  const BarrierSurvey survey(function);
  const auto has_uneven_rounds = [&](const Node& loop) {
    return survey.of(loop).waits() && survey.uniformity.parts_units(loop);
  };
  Seq<u8> stays_counted(function.node_count());
  for (const Node& node : function.nodes()) stays_counted[node.id] = node.op == Op::for_ && !has_uneven_rounds(node);
  const Function opened = LoopOpener(function, std::move(stays_counted)).run();
  const Function checked = BarrierChecker(EarlyExitMaker(opened).run()).run();
  return remove_dead_code(fold(slots_to_ssa(checked)));
}

}  // namespace cube::ir
