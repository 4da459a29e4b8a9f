// Tools for an analysis that learns from the conditions on the path to a node, and forgets them when it leaves a
// region.
#pragma once

#include <cube/ir/function.hpp>
#include <limits>
#include <unordered_map>
#include <utility>
#include <vector>

namespace cube::ir {

/// Calls `assume(value, truth)` for `condition`, and for the operands of !, && and || whose truth follows from it. The
/// operands of a value are skipped if `assume` returns false for it. A left operand comes before the right one, since
/// it may show that the right one does not wrap.
///
/// It visits at most `budget` values, which keeps an analysis linear where many branches test one long conjunction. It
/// returns what is left of the budget.
template <class Assume>
int for_each_implied(const Function& function, Value condition, bool truth, const Assume& assume, int budget = 32) {
  if (budget == 0) return 0;
  --budget;
  const Node& node = function.definition(condition);
  const bool implies_operands = node.op == Op::bit_not || node.op == (truth ? Op::bit_and : Op::bit_or);
  if (!assume(condition, truth) || !implies_operands) return budget;
  for (const Value operand : node.operands)
    budget = for_each_implied(function, operand, node.op == Op::bit_not ? !truth : truth, assume, budget);
  return budget;
}

/// Records old values of variables, so that changes can be rolled back. The variables must not move meanwhile.
template <class T>
class UndoLog {
 public:
  /// Returns `variable`, for the caller to change.
  T& save(T& variable) {
    saved_.emplace_back(&variable, variable);
    return variable;
  }

  std::size_t mark() const { return saved_.size(); }
  void roll_back(std::size_t mark) {
    for (; saved_.size() > mark; saved_.pop_back()) *saved_.back().first = saved_.back().second;
  }

 private:
  std::vector<std::pair<T*, T>> saved_;
};

/// Known lower bounds on the differences of pairs of integers, in exact arithmetic. It draws no transitive conclusions.
class DifferenceBounds {
 public:
  /// Records that `low + gap <= high`.
  void assume(Value low, Value high, i64 gap) {
    i64& known = gaps_.try_emplace(key(low, high), std::numeric_limits<i64>::min()).first->second;
    if (gap > known) undo_.save(known) = gap;
  }

  /// Whether `low + gap <= high` is known.
  bool proves(Value low, Value high, i64 gap) const {
    if (low == high) return gap <= 0;
    const auto known = gaps_.find(key(low, high));
    return known != gaps_.end() && known->second >= gap;
  }

  std::size_t mark() const { return undo_.mark(); }
  void roll_back(std::size_t mark) { undo_.roll_back(mark); }

 private:
  static u64 key(Value low, Value high) { return u64{low.id} << 32 | high.id; }

  std::unordered_map<u64, i64> gaps_;
  UndoLog<i64> undo_;
};

}  // namespace cube::ir
