// Makes a launch fail at a barrier that some of a cube's live units do not reach, instead of running that barrier.
#pragma once

#include <cube/ir/finish/dead_code.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/passes/checks/barrier_analysis.hpp>
#include <cube/passes/cpu/open_loops.hpp>
#include <cube/passes/fold.hpp>
#include <cube/passes/slots_to_ssa.hpp>
#include <cube/support/span.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::ir {

/// Lets the units that pass a barrier by, and have nothing left to do but end, exit at once. No barrier waits for them
/// then, and on a GPU they do not wait in a ballot for the units at the barrier.
class EarlyExitMaker final : public Rewriter {
 public:
  explicit EarlyExitMaker(const Function& function) : Rewriter(function), survey_(function) {}

 private:
  void rewrite(const Node& node) override {
    if (leads_to_end(node)) return static_cast<void>(builder.add(Op::exit, {}));
    const Node* const outer = std::exchange(loop_, is_loop(node.op) ? &node : loop_);
    copy(node);
    loop_ = outer;
  }

  bool leads_to_end(const Node& node) const {
    if (node.op == Op::break_) return is_last_with_barrier(*loop_) && survey_.uniformity.is_left_apart(*loop_);
    if (node.op != Op::yield || survey_.of(node.parent).barrier) return false;
    const Node& branch = source.node(source.region(node.parent).owner);
    return is_last_with_barrier(branch) && survey_.uniformity.parts_units(branch);
  }

  bool is_last_with_barrier(const Node& owner) const { return survey_.is_last(owner) && survey_.of(owner).checks(); }

  BarrierSurvey survey_;
  const Node* loop_ = nullptr;
};

/// Where units may part on their way to a barrier, all of them vote on whether some go elsewhere. If so, the rest are
/// *apart* until they all meet again, and a unit that comes to a barrier meanwhile fails and exits. Units that are
/// apart do not vote, so no checked barrier is ever run by only some of the live units.
///
/// A unit that jumps from inside a branch must vote too. So the branch is *gathered*: it is put into a loop that runs
/// once, and the jump only leaves that. Behind it all units vote, and then those that jumped go their way.
class BarrierChecker final : public Rewriter {
 public:
  explicit BarrierChecker(const Function& function) : Rewriter(function), survey_(function), is_apart_(slot(boolean)) {
    survey_.keep_exact_checks();
  }

 private:
  /// The nearest loop. The two facts are false if it holds no checked barrier.
  struct Loop {
    const Node* node = nullptr;
    bool breaks_apart = false, continues_apart = false;
    Value was_apart = {};  // before it
  };

  /// What is being gathered in that loop, and the slots in which a jump leaves word.
  struct Gathering {
    const Node* node = nullptr;  // the innermost branch, or the loop for a whole round
    Value has_jumped = {}, has_broken = {};
    std::vector<Value> carried = {};
  };

  Value slot(Type type) { return builder.value(Op::slot, type.pointer_in(Space::slot)); }
  Value load(Value from) { return builder.value(Op::load, {from}); }
  void store(Value to, Value value) { builder.add(Op::store, {to, value}); }
  Value op(Op which, Value a, Value b) { return builder.value(which, {a, b}); }
  Value negated(Value x) { return builder.value(Op::bit_not, {x}); }
  Value any_unit(Value condition) { return builder.value(Op::sync_cube_any, {condition}); }
  Value takes(const Node& branch, RegionId arm) {
    return takes_arm(builder, source, branch, mapped(branch.operands[0]), arm);
  }

  std::vector<Value> slots_for(Values values) {
    std::vector<Value> slots;
    for (u32 i = 0; i < values.size(); ++i) slots.push_back(slot(source.type(values[i])));
    return slots;
  }

  /// Fills the region that `owner` gets next, which ends with `terminator` unless `write` ends it.
  template <class Write>
  void fill(Node& owner, Op terminator, const Write& write) {
    const RegionId outer = std::exchange(builder.region, builder.add_region(owner));
    write();
    if (!builder.is_terminated()) builder.add(terminator, {});
    builder.region = outer;
  }

  template <class Write>
  void when(Value condition, const Write& write) {
    Node& branch = builder.add(Op::if_, {condition});
    fill(branch, Op::yield, write);
    builder.terminate(builder.add_region(branch), Op::yield);
  }

  /// `outcome` holds the vote, and gives whether it leaves this unit apart.
  template <class Outcome>
  void vote(const Outcome& outcome) {
    when(negated(load(is_apart_)), [&] { store(is_apart_, outcome()); });
  }

  void rewrite(const Node& node) override {
    if (is_loop(node.op)) return rewrite_loop(node);
    if (!node.regions.empty()) return needs_jump_vote(node) ? rewrite_jumping_branch(node) : rewrite_branch(node);
    if (gathering_.node != nullptr && (node.op == Op::break_ || node.op == Op::continue_)) return defer_jump(node);
    if (survey_.may_be_missed(node)) fail_if_apart(node);
    copy(node);
  }

  void rewrite_loop(const Node& node) {
    const bool checks = survey_.of(node).checks();
    const Loop outer = std::exchange(loop_, {&node, checks && survey_.uniformity.is_left_apart(node),
                                             checks && survey_.uniformity.is_continued_apart(node), load(is_apart_)});
    Gathering outer_gathering = std::exchange(gathering_, {});
    copy(node);
    if (checks) store(is_apart_, loop_.was_apart);
    loop_ = outer, gathering_ = std::move(outer_gathering);
  }

  /// Units that skip the rest of a round meet the others again for the next. Those that break do not, and since they
  /// may do so while others skip, a loop that has both kinds of jump gathers each round.
  void rewrite_region(RegionId region) override {
    if (!loop_.continues_apart || region != loop_.node->regions[0]) return Rewriter::rewrite_region(region);
    if (loop_.breaks_apart) return gather(*loop_.node, [&] { Rewriter::rewrite_region(region); });
    store(is_apart_, loop_.was_apart);
    Rewriter::rewrite_region(region);
  }

  /// The units in an arm with a barrier are apart if any unit takes another arm, other than to exit.
  void rewrite_branch(const Node& node) {
    u32 staying = 0;
    for (const RegionId arm : node.regions) staying += survey_.ends_units(arm) ? 0 : 1;
    if (staying < 2 || !survey_.of(node).checks() || !survey_.uniformity.parts_units(node))
      return static_cast<void>(copy(node));
    const Value was_apart = load(is_apart_);
    vote([&] {
      Value stays = builder.constant(boolean, 1), is_apart = builder.zero(boolean);
      for (const RegionId arm : node.regions) {
        if (survey_.ends_units(arm)) stays = op(Op::bit_and, stays, negated(takes(node, arm)));
      }
      for (const RegionId arm : node.regions) {
        if (!survey_.of(arm).checks()) continue;
        const Value is_here = takes(node, arm), has_others = any_unit(op(Op::bit_and, stays, negated(is_here)));
        is_apart = op(Op::bit_or, is_apart, op(Op::bit_and, is_here, has_others));
      }
      return is_apart;
    });
    copy(node);
    store(is_apart_, was_apart);
  }

  /// Whether units that jump from the branch may miss a barrier, and no later vote would be in time to tell.
  bool needs_jump_vote(const Node& branch) const {
    const BarrierSurvey::Holds own = survey_.of(branch);
    if (!own.jumps() || !survey_.uniformity.parts_units(branch)) return false;
    if (gathering_.node != nullptr) return survey_.is_followed_by_check(branch, *gathering_.node);
    return (own.break_ && loop_.breaks_apart) || survey_.is_followed_by_check(branch, *loop_.node);
  }

  /// Whether its condition alone says who jumps, as that of a `break_if` does.
  bool is_plain_jump(const Node& branch) const {
    if (survey_.of(branch).barrier || survey_.of(branch).exit) return false;
    for (const RegionId arm : branch.regions) {
      for (const NodeId id : source.region(arm).nodes) {
        const Node& node = source.node(id);
        if (!is_terminator(node) && !is_loop(node.op) && survey_.of(node).jumps()) return false;
      }
    }
    return true;
  }

  void rewrite_jumping_branch(const Node& node) {
    if (is_plain_jump(node)) {
      Value jumps = builder.zero(boolean);
      for (const RegionId arm : node.regions) {
        if (survey_.of(arm).jumps()) jumps = op(Op::bit_or, jumps, takes(node, arm));
      }
      vote([&] { return any_unit(jumps); });
      return static_cast<void>(copy(node));
    }
    const std::vector<Value> results = slots_for(node.results);
    gather(node, [&] {
      rewrite_branch(node);
      for (u32 i = 0; i < results.size(); ++i) store(results[i], mapped(node.results[i]));
    });
    for (u32 i = 0; i < results.size(); ++i) map(node.results[i], load(results[i]));
  }

  /// `write` appends what stands for `node`, or for a round if that is the loop.
  template <class Write>
  void gather(const Node& node, const Write& write) {
    const Node* const outer = std::exchange(gathering_.node, &node);
    if (outer == nullptr) gathering_ = {&node, slot(boolean), slot(boolean), slots_for(loop_.node->results)};
    const Value was_apart = load(is_apart_);
    fill(builder.add(Op::loop, {}), Op::break_, write);
    gathering_.node = outer;

    const bool is_round = &node == loop_.node;
    const Value has_jumped = load(gathering_.has_jumped), has_broken = load(gathering_.has_broken);
    store(is_apart_, was_apart);
    vote([&] { return any_unit(is_round ? has_broken : has_jumped); });
    if (outer != nullptr) return when(has_jumped, [&] { builder.add(Op::break_, {}); });
    std::vector<Value> carried;
    for (const Value held : gathering_.carried) carried.push_back(load(held));
    const auto go_on = [&] { builder.add(Op::continue_, carried); };
    if (survey_.of(node).break_) when(has_broken, [&] { builder.add(Op::break_, carried); });
    if (is_round) return go_on();
    if (survey_.of(node).continue_) when(has_jumped, go_on);
  }

  void defer_jump(const Node& jump) {
    for (std::size_t i = 0; i < jump.operands.size(); ++i) store(gathering_.carried[i], mapped(jump.operands[i]));
    store(gathering_.has_jumped, builder.constant(boolean, 1));
    store(gathering_.has_broken, builder.constant(boolean, jump.op == Op::break_));
    builder.add(Op::break_, {});
  }

  void fail_if_apart(const Node& barrier) {
    const std::string message = detail::text({"a barrier that some live units do not reach. Move the ",
                                              is_cube_wide(barrier) ? "cube-wide operation" : "sync_cube()",
                                              " out of the branch or loop, or let the other units exit before it"});
    when(load(is_apart_), [&] {
      builder.report(builder.zero(boolean), {.text = builder.intern(message), .is_finding = true});
      builder.add(Op::exit, {});
    });
  }

  BarrierSurvey survey_;
  Value is_apart_;  // a slot, which holds the same for all the units that come to one vote or barrier
  Loop loop_;
  Gathering gathering_;
};

inline bool may_miss_barrier(const Function& function) {
  std::vector<const Node*> nested;
  for (const Node& node : function.nodes()) {
    if (node.op == Op::sync_cube && node.parent != Function::body) nested.push_back(&node);
  }
  if (nested.empty()) return false;
  const BarrierSurvey survey(function);
  for (const Node* const barrier : nested) {
    if (survey.may_be_missed(*barrier)) return true;
  }
  return false;
}

/// Such a barrier is undefined on a GPU, and on a processor would open for units that wait in different places.
/// Counted loops whose bounds differ among the units are opened first, so that only branches can part them.
inline Function check_barriers(const Function& function) {
  const BarrierSurvey survey(function);
  const auto has_uneven_rounds = [&](const Node& loop) {
    return survey.of(loop).checks() && survey.uniformity.parts_units(loop);
  };
  std::vector<u8> stays_counted(function.node_count());
  for (const Node& node : function.nodes()) stays_counted[node.id] = node.op == Op::for_ && !has_uneven_rounds(node);
  const Function opened = LoopOpener(function, std::move(stays_counted)).run();
  const Function checked = BarrierChecker(EarlyExitMaker(opened).run()).run();
  return remove_dead_code(fold(slots_to_ssa(checked)));
}

}  // namespace cube::ir
