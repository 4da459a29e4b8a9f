// Makes a launch fail at a barrier that some of a cube's live units do not reach, instead of running that barrier.
#pragma once

#include <algorithm>
#include <cube/ir/finish/dead_code.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/passes/checks/barrier_analysis.hpp>
#include <cube/passes/fold.hpp>
#include <cube/passes/open_loops.hpp>
#include <cube/passes/slots_to_ssa.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::ir {

/// Makes the units that bypass a barrier exit at once, if they have nothing left to do. No barrier waits for them then,
/// and on a GPU they do not wait in a ballot for the units at the barrier.
class EarlyExitInserter final : public Rewriter {
 public:
  explicit EarlyExitInserter(const Function& function) : Rewriter(function), barriers_(function) {}

 private:
  void rewrite(const Node& node) override {
    if (!can_exit_instead(node)) return keep(node);
    builder.add(Op::exit, {});
  }

  bool can_exit_instead(const Node& jump) const {
    if (jump.op != Op::break_ && jump.op != Op::yield) return false;
    const Node& target = source.jump_target(jump);
    if (!barriers_.is_tail(target) || !barriers_.of(target).has_check()) return false;
    if (jump.op == Op::break_) return barriers_.uniformity.has_divergent_end(target);
    return !barriers_.of(jump.parent).has_barrier && barriers_.uniformity.has_varying_operands(target);
  }

  BarrierAnalysis barriers_;
};

/// Where units may diverge on their way to a barrier, all of them vote on whether some go elsewhere. If so, the rest
/// count as *diverged* until they all reconverge, and a unit that comes to a barrier meanwhile fails and exits.
/// Diverged units do not vote, so no checked barrier is ever run by only some of the live units.
///
/// A unit that jumps from inside a branch must vote too. So its jump is *deferred*: the branch goes into a block, and
/// the jump only leaves that. Behind the block all units vote, and then those that jumped complete the jump.
class BarrierChecker final : public Rewriter {
 public:
  explicit BarrierChecker(const Function& function)
      : Rewriter(function), barriers_(function), is_diverged_(make_slot(boolean)) {
    barriers_.drop_inexact_checks();
  }

 private:
  /// The innermost loop. The two flags are false if it holds no checked barrier.
  struct Loop {
    const Node* node = nullptr;
    bool has_divergent_end = false, has_divergent_continue = false;
    Value was_diverged = {};  // before the loop
  };

  /// The innermost block in that loop that defers jumps, and the slots in which a jump is recorded.
  struct Block {
    const Node* node = nullptr;  // the branch that it holds, or the loop if it holds a whole iteration
    Value has_jumped = {}, has_broken = {};
    std::vector<Value> carried = {};
  };

  Value any_unit(Value condition) { return builder.value(Op::sync_cube_any, {condition}); }

  /// `diverges` appends the vote, and returns whether it leaves this unit diverged.
  template <class Diverges>
  void vote(const Diverges& diverges) {
    add_if(logical_not(load(is_diverged_)), [&] { store(is_diverged_, diverges()); });
  }

  void rewrite(const Node& node) override {
    if (is_loop(node.op)) return rewrite_loop(node);
    if (!node.regions.empty()) return needs_jump_vote(node) ? rewrite_jumping_branch(node) : rewrite_branch(node);
    if (block_.node != nullptr && is_loop_jump(node.op)) return defer_jump(node);
    if (barriers_.may_be_missed(node)) fail_if_diverged(node);
    copy(node);
  }

  void rewrite_loop(const Node& node) {
    const bool has_check = barriers_.of(node).has_check();
    const Loop outer_loop =
        std::exchange(loop_, {.node = &node,
                              .has_divergent_end = has_check && barriers_.uniformity.has_divergent_end(node),
                              .has_divergent_continue = has_check && barriers_.uniformity.has_divergent_continue(node),
                              .was_diverged = load(is_diverged_)});
    Block outer_block = std::exchange(block_, {});
    copy(node);
    if (has_check) store(is_diverged_, loop_.was_diverged);
    loop_ = outer_loop;
    block_ = std::move(outer_block);
  }

  /// Units that continue early reconverge with the others for the next iteration. Those that break do not, and they may
  /// do so while others have continued. So a loop with both kinds of jump defers them to the end of each iteration.
  void rewrite_region(RegionId region) override {
    if (!loop_.has_divergent_continue || region != loop_.node->regions[0]) return Rewriter::rewrite_region(region);
    if (loop_.has_divergent_end) return with_deferred_jumps(*loop_.node, [&] { Rewriter::rewrite_region(region); });
    store(is_diverged_, loop_.was_diverged);
    Rewriter::rewrite_region(region);
  }

  /// The units in an arm with a barrier have diverged if any unit takes another arm, other than to exit.
  void rewrite_branch(const Node& node) {
    const auto live_arms =
        std::ranges::count_if(node.regions, [&](RegionId arm) { return !barriers_.always_exits(arm); });
    if (live_arms < 2 || !barriers_.of(node).has_check() || !barriers_.uniformity.has_varying_operands(node))
      return keep(node);
    const Value was_diverged = load(is_diverged_);
    vote([&] {
      Value stays_live = bool_constant(true), diverges = bool_constant(false);
      for (const RegionId arm : node.regions) {
        if (barriers_.always_exits(arm))
          stays_live = binary(Op::bit_and, stays_live, logical_not(takes_arm(node, arm)));
      }
      for (const RegionId arm : node.regions) {
        if (!barriers_.of(arm).has_check()) continue;
        const Value is_here = takes_arm(node, arm);
        const Value is_any_elsewhere = any_unit(binary(Op::bit_and, stays_live, logical_not(is_here)));
        diverges = binary(Op::bit_or, diverges, binary(Op::bit_and, is_here, is_any_elsewhere));
      }
      return diverges;
    });
    copy(node);
    store(is_diverged_, was_diverged);
  }

  /// Whether units that jump from the branch may miss a barrier before the next vote.
  bool needs_jump_vote(const Node& branch) const {
    const BarrierAnalysis::Contents contents = barriers_.of(branch);
    if (!contents.jumps() || !barriers_.uniformity.has_varying_operands(branch)) return false;
    if (block_.node != nullptr) return barriers_.is_followed_by_check(branch, *block_.node);
    return (contents.breaks && loop_.has_divergent_end) || barriers_.is_followed_by_check(branch, *loop_.node);
  }

  /// Whether the branch's condition alone says which units jump, as that of a `break_if` does.
  bool is_conditional_jump(const Node& branch) const {
    if (barriers_.of(branch).has_barrier || barriers_.of(branch).exits) return false;
    for (const RegionId arm : branch.regions) {
      for (const NodeId id : source.region(arm).nodes) {
        const Node& node = source.node(id);
        if (!is_terminator(node) && !is_loop(node.op) && barriers_.of(node).jumps()) return false;
      }
    }
    return true;
  }

  void rewrite_jumping_branch(const Node& node) {
    if (is_conditional_jump(node)) {
      Value jumps = bool_constant(false);
      for (const RegionId arm : node.regions) {
        if (barriers_.of(arm).jumps()) jumps = binary(Op::bit_or, jumps, takes_arm(node, arm));
      }
      vote([&] { return any_unit(jumps); });
      return keep(node);
    }
    const std::vector<Value> results = make_slots(node.results);
    with_deferred_jumps(node, [&] {
      rewrite_branch(node);
      for (u32 i = 0; i < results.size(); ++i) store(results[i], mapped(node.results[i]));
    });
    for (u32 i = 0; i < results.size(); ++i) map(node.results[i], load(results[i]));
  }

  /// `write` appends the replacement of `node`, or of one iteration if that is the loop.
  template <class Write>
  void with_deferred_jumps(const Node& node, const Write& write) {
    const Node* const outer = std::exchange(block_.node, &node);
    if (outer == nullptr) block_ = {&node, make_slot(boolean), make_slot(boolean), make_slots(loop_.node->results)};
    const Value was_diverged = load(is_diverged_);
    add_block(write);
    block_.node = outer;

    const bool is_iteration = &node == loop_.node;
    const Value has_jumped = load(block_.has_jumped), has_broken = load(block_.has_broken);
    store(is_diverged_, was_diverged);
    vote([&] { return any_unit(is_iteration ? has_broken : has_jumped); });
    if (outer != nullptr) return add_if(has_jumped, [&] { builder.add(Op::break_, {}); });
    std::vector<Value> carried;
    for (const Value slot : block_.carried) carried.push_back(load(slot));
    const auto add_continue = [&] { builder.add(Op::continue_, carried); };
    if (barriers_.of(node).breaks) add_if(has_broken, [&] { builder.add(Op::break_, carried); });
    if (is_iteration) return add_continue();
    if (barriers_.of(node).continues) add_if(has_jumped, add_continue);
  }

  void defer_jump(const Node& jump) {
    for (std::size_t i = 0; i < jump.operands.size(); ++i) store(block_.carried[i], mapped(jump.operands[i]));
    store(block_.has_jumped, bool_constant(true));
    store(block_.has_broken, bool_constant(jump.op == Op::break_));
    builder.add(Op::break_, {});
  }

  void fail_if_diverged(const Node& barrier) {
    const std::string message = detail::text({"a barrier that some live units do not reach. Move the ",
                                              is_cube_wide(barrier) ? "cube-wide operation" : "sync_cube()",
                                              " out of the branch or loop, or let the other units exit before it"});
    add_if(load(is_diverged_), [&] {
      builder.report(bool_constant(false), {.text = builder.intern(message), .is_check_error = true});
      builder.add(Op::exit, {});
    });
  }

  BarrierAnalysis barriers_;
  Value is_diverged_;  // a slot, which holds the same for all the units that come to one vote or barrier
  Loop loop_;
  Block block_;
};

inline bool may_miss_barrier(const Function& function) {
  const auto is_nested_barrier = [](const Node& node) {
    return node.op == Op::sync_cube && node.parent != Function::body;
  };
  if (std::ranges::none_of(function.nodes(), is_nested_barrier)) return false;
  const BarrierAnalysis barriers(function);
  return std::ranges::any_of(function.nodes(), [&](const Node& node) { return barriers.may_be_missed(node); });
}

/// A barrier that only some live units reach is undefined on a GPU. On `cpu`, it would release units that wait at
/// different barriers. Counted loops whose bounds vary are opened first, so that units diverge only at branches.
inline Function check_barriers(const Function& function) {
  const BarrierAnalysis barriers(function);
  const auto has_varying_bounds = [&](const Node& loop) {
    return barriers.of(loop).has_check() && barriers.uniformity.has_varying_operands(loop);
  };
  const Function opened = LoopOpener(function, has_varying_bounds).run();
  const Function checked = BarrierChecker(EarlyExitInserter(opened).run()).run();
  return remove_dead_code(fold(slots_to_ssa(checked)));
}

}  // namespace cube::ir
