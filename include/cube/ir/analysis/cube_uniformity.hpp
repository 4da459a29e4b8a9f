// Finds the values that are the same for all the units of a cube, and the places that they all reach together.
#pragma once

#include <cube/ir/function.hpp>
#include <cube/ir/reflection.hpp>
#include <cube/support/span.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

/// For a function without slots. It assumes the best of every value, and weakens that until nothing changes.
///
/// A load from one address gives all units one value, since a write between two of their loads would be a data race.
/// So what a cube passes around through shared memory is uniform, as the result of `cube_sum` is.
class CubeUniformity {
 public:
  explicit CubeUniformity(const Function& function)
      : function_(function),
        varies_(function.value_count()),
        continued_(function.value_count()),
        facts_(function.node_count()) {
    do {
      has_changed_ = has_lost_units_ = false;
      Round none;
      visit(Function::body, none, false);
    } while (has_changed_);
  }

  /// Whether units may take different arms of a branch, or have different bounds in a counted loop.
  bool parts_units(const Node& owner) const { return has(owner, parted); }
  /// Whether some units may leave a loop before others.
  bool is_left_apart(const Node& loop) const { return has(loop, parted | breaks_apart); }
  /// Whether some units may go on to a loop's next round before others.
  bool is_continued_apart(const Node& loop) const { return has(loop, continues_apart); }
  /// Whether all the units that have not exited reach the node, or none does.
  bool is_reached_together(const Node& node) const { return !has(node, apart); }
  /// Whether, besides, no unit has exited by then.
  bool is_reached_by_all(const Node& node) const { return !has(node, apart | after_exits); }

 private:
  static constexpr u8 parted = 1, breaks_apart = 2, continues_apart = 4, loses_units = 8, apart = 16, after_exits = 32;

  /// A round of the nearest loop.
  struct Round {
    const Node* loop = nullptr;
    bool begins_apart = false;
    bool is_skipped = false;  // Some units may have gone on to the next round.
  };

  bool has(const Node& node, u8 facts) const { return (facts_[node.id] & facts) != 0; }
  void note(const Node& node, u8 fact, bool holds) {
    if (!holds || has(node, fact)) return;
    facts_[node.id] |= fact;
    has_changed_ = true;
  }

  bool varies(Value value) const { return varies_[value.id] != 0; }
  void weaken(Value value, bool to_varying) {
    if (to_varying && std::exchange(varies_[value.id], 1) == 0) has_changed_ = true;
  }

  /// `is_parted` says whether a branch between here and the round's loop parts units.
  void visit(RegionId region, Round& round, bool is_parted) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      const bool is_apart_in_round = is_parted || round.is_skipped;
      note(node, apart, round.begins_apart || is_apart_in_round);
      note(node, after_exits, has_lost_units_);
      for (std::size_t i = 0; !node.regions.empty() && i < info(node.op).fixed_operands(); ++i)
        note(node, parted, varies(node.operands[i]));
      if (is_loop(node.op)) {
        visit_loop(node);
      } else if (!node.regions.empty()) {
        for (const RegionId arm : node.regions) visit(arm, round, is_parted || parts_units(node));
      } else if (node.op == Op::yield) {
        const Node& owner = function_.node(function_.region(region).owner);
        for (u32 i = 0; i < owner.results.size(); ++i)
          weaken(owner.results[i], parts_units(owner) || varies(node.operands[i]));
      } else if (node.op == Op::break_ || node.op == Op::continue_) {
        visit_jump(node, *round.loop, is_apart_in_round);
        round.is_skipped |= node.op == Op::continue_ && is_parted;
      } else if (node.op == Op::exit) {
        has_lost_units_ |= has(node, apart);
      } else {
        for (u32 i = 0; i < node.results.size(); ++i) weaken(node.results[i], !gives_uniform(node));
      }
    }
  }

  void visit_loop(const Node& loop) {
    const Values carried = carried_arguments(function_, loop);
    for (u32 i = 0; i < carried.size(); ++i) weaken(carried[i], varies(loop.operands[bound_count(loop.op) + i]));
    if (loop.op == Op::for_)
      weaken(function_.region(loop.regions[0]).arguments[0], varies(loop.operands[0]) || varies(loop.operands[2]));
    // An exit late in one round comes before all of the next.
    has_lost_units_ |= has(loop, loses_units);
    Round round{&loop, has(loop, apart) || is_left_apart(loop)};
    visit(loop.regions[0], round, false);
    note(loop, loses_units, has_lost_units_);
    for (u32 i = 0; i < carried.size(); ++i)
      weaken(loop.results[i], is_left_apart(loop) || (loop.op == Op::for_ && varies(carried[i])));
  }

  void visit_jump(const Node& jump, const Node& loop, bool is_apart) {
    note(loop, jump.op == Op::break_ ? breaks_apart : continues_apart, is_apart);
    for (u32 i = 0; i < jump.operands.size(); ++i) {
      const Value given = jump.operands[i], carried = carried_arguments(function_, loop)[i];
      if (jump.op == Op::break_) {
        weaken(loop.results[i], varies(given));
        continue;
      }
      Value& first = continued_[carried.id];
      if (!first) first = given;
      weaken(carried, varies(given) || (has(loop, continues_apart) && given != first));
    }
  }

  bool gives_uniform(const Node& node) const {
    if (node.op == Op::shared_array || node.op == Op::sync_cube_any) return true;
    if (node.op == Op::shuffle) return !varies(node.operands[1]);
    if (!is_pure(node) || node.op == Op::assembly || node.op == Op::unit_index) return false;
    // A plane's vote on a uniform condition has one outcome, whichever of its units are there.
    if ((node.op == Op::equal || node.op == Op::not_equal) && function_.is_constant(node.operands[1], 0)) {
      const Node& votes = function_.definition(node.operands[0]);
      if (votes.op == Op::ballot) return !varies(votes.operands[1]);
    }
    for (const Value operand : node.operands) {
      if (varies(operand)) return false;
    }
    return true;
  }

  const Function& function_;
  std::vector<u8> varies_;
  std::vector<Value> continued_;  // by carried value: what the loop's first `continue_` gives it
  std::vector<u8> facts_;
  bool has_changed_ = false;
  bool has_lost_units_ = false;  // before the node that is being visited
};

}  // namespace cube::ir
