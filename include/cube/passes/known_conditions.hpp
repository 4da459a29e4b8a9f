// Replaces a condition by a constant wherever the branches around it, or the ranges of its operands, decide it.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/path_conditions.hpp>
#include <cube/ir/analysis/value_ranges.hpp>
#include <cube/ir/rewriter.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

class ConditionPropagator final : public Rewriter {
 public:
  explicit ConditionPropagator(const Function& function) : Rewriter(function), facts_(function.value_count()) {}

 private:
  /// What is known about a value at the node that is being rewritten.
  struct Facts {
    Interval interval;
    bool is_nonzero = false;
    bool is_reported = false;  // It is the condition of an earlier report.
  };

  /// `base + offset`, without wrapping.
  struct Sum {
    Value base;
    i64 offset = 0;
  };

  /// What is learned in a region holds only until its end.
  void rewrite_region(RegionId region) override {
    const std::size_t outer_facts = undo_.mark(), outer_differences = differences_.mark();
    const std::size_t outer_assumed = assumed_.size();
    if (region != Function::body) {
      const Node& owner = source.owner(region);
      if (owner.op == Op::if_) assume(owner.operands[0], region == owner.regions[0]);
      if (owner.op == Op::for_) bound_counter(owner);
    }
    Rewriter::rewrite_region(region);
    undo_.roll_back(outer_facts);
    differences_.roll_back(outer_differences);
    for (; assumed_.size() > outer_assumed; assumed_.pop_back()) map(assumed_.back().first, assumed_.back().second);
  }

  void rewrite(const Node& node) override {
    if (node.results.size() == 1 && source.type(node.result()).is_index())
      facts_[node.result().id].interval = compute_interval(node);
    if (node.op == Op::less && is_less(node.operands[0], node.operands[1]))
      return map(node.result(), bool_constant(true));
    if (const Value x = compared_with_zero(node); x && is_nonzero(x))
      return map(node.result(), bool_constant(node.op == Op::not_equal));
    // Only a unit's first failure is reported, so a second report of the same condition adds nothing.
    if (node.op == Op::report && std::exchange(learn(node.operands[0]).is_reported, true)) return;

    const bool has_plain_step = node.op == Op::for_ && is_plain_step(node);
    Node& replacement = copy(node);
    if (has_plain_step) replacement.attributes.set(&LoopAttributes::has_plain_step, true);
    // What follows `if (c) exit` or `if (c) break` is reached only through the other arm.
    if (node.op == Op::if_ && source.yields(node.regions[0]) != source.yields(node.regions[1]))
      assume(node.operands[0], source.yields(node.regions[0]));
  }

  // Learning from conditions.

  Facts& learn(Value value) { return undo_.save(facts_[value.id]); }

  void assume(Value condition, bool truth) {
    for_each_implied(source, condition, truth, [&](Value value, bool holds) {
      if (result.is_constant(mapped(value))) return false;
      assumed_.emplace_back(value, mapped(value));
      map(value, bool_constant(holds));
      const Node& node = source.definition(value);
      if (node.op == Op::less && source.type(node.operands[0]).is_index()) {
        const Value a = node.operands[0], b = node.operands[1];
        holds ? assume_ordered(a, b, 1) : assume_ordered(b, a, 0);
        if (holds && source.is_constant(b, 0)) assume_nonzero(a);
      }
      if (const Value x = compared_with_zero(node); x && holds == (node.op == Op::not_equal)) assume_nonzero(x);
      return true;
    });
  }

  /// Learns that `smaller + gap <= larger`.
  void assume_ordered(Value smaller, Value larger, u64 gap) {
    const Scalar type = source.type(smaller).scalar;
    const Interval a = interval(smaller), b = interval(larger);
    const Sum low = as_sum(smaller), high = as_sum(larger);
    differences_.assume(low.base, high.base, low.offset - high.offset + static_cast<i64>(gap));
    differences_.assume(smaller, larger, static_cast<i64>(gap));
    if (!a.is_non_negative(type)) return;
    const Interval above = b.is_non_negative(type) ? b : Interval{0, highest(type)};
    if (a.low >= above.high + 1 - gap) return;  // It never holds, or nothing is learned.
    learn(smaller).interval = {a.low, std::min(a.high, above.high - gap)};
    learn(larger).interval = {std::max(above.low, a.low + gap), above.high};
  }

  void assume_nonzero(Value value) {
    const Interval known = interval(value);
    Facts& facts = learn(value);
    facts.is_nonzero = true;
    if (is_non_negative(value) && known.low == 0 && known.high > 0) facts.interval = {1, known.high};
  }

  void bound_counter(const Node& loop) {
    const Value counter = counter_of(source, loop), begin = loop.operands[0];
    if (is_non_negative(begin)) learn(counter).interval = {interval(begin).low, highest(source.type(counter).scalar)};
    assume_ordered(counter, loop.operands[1], 1);
  }

  // Queries.

  Interval interval(Value value) const {
    if (source.is_constant(value)) return source_interval(source, source.definition(value));
    const Scalar type = source.type(value).scalar;
    const Interval known = facts_[value.id].interval;
    return known.is_non_negative(type) ? known : Interval::of(type);
  }
  bool is_non_negative(Value value) const { return interval(value).is_non_negative(source.type(value).scalar); }
  bool is_positive(Value value) const { return is_non_negative(value) && interval(value).low > 0; }

  Interval compute_interval(const Node& node) const {
    const Scalar type = source.type(node.result()).scalar;
    if (info(node.op).rule == Rule::value) return source_interval(source, node);
    if (!info(node.op).is_lane_wise()) return Interval::of(type);
    const Value x = node.operands[node.op == Op::select ? 1 : 0];
    if (!source.type(x).is_index()) return Interval::of(type);
    const Interval a = interval(x), b = interval(node.operands.back());
    if (node.op == Op::select) return {std::min(a.low, b.low), std::max(a.high, b.high)};
    return op_interval(node.op, source.type(x).scalar, type, a, b);
  }

  /// Splits off a constant that is added or subtracted, if that cannot wrap.
  Sum as_sum(Value value) const {
    const Node& node = source.definition(value);
    const Scalar type = source.type(value).scalar;
    if (node.op != Op::add && node.op != Op::sub) return {value};
    const bool swaps = node.op == Op::add && source.is_constant(node.operands[0]);
    const Value base = node.operands[swaps ? 1 : 0], step = node.operands[swaps ? 0 : 1];
    if (!source.is_constant(step) || source.constant_bits(step) > highest(type) / 4 || !is_non_negative(base))
      return {value};
    const u64 distance = source.constant_bits(step);
    const bool wraps =
        node.op == Op::add ? interval(base).high > highest(type) - distance : interval(base).low < distance;
    if (wraps) return {value};
    return {base, node.op == Op::add ? static_cast<i64>(distance) : -static_cast<i64>(distance)};
  }

  bool is_less(Value a, Value b) const {
    if (!source.type(a).is_index()) return false;
    if (is_non_negative(b) && interval(a).high < interval(b).low) return true;
    const Sum low = as_sum(a), high = as_sum(b);
    return differences_.proves(a, b, 1) || differences_.proves(low.base, high.base, low.offset - high.offset + 1);
  }

  bool is_plain_step(const Node& loop) const {
    const Value end = loop.operands[1];
    const Interval step = interval(loop.operands[2]);
    return step.low > 0 && is_non_negative(end) &&
           step.high - 1 <= highest(source.type(end).scalar) - interval(end).high;
  }

  /// The integer `x`, if the node is `x == 0` or `x != 0`.
  Value compared_with_zero(const Node& node) const {
    if ((node.op != Op::equal && node.op != Op::not_equal) || !source.type(node.operands[0]).is_index()) return {};
    if (source.is_constant(node.operands[1], 0)) return node.operands[0];
    return source.is_constant(node.operands[0], 0) ? node.operands[1] : Value{};
  }

  bool is_nonzero(Value value, int depth = 4) const {
    if (source.is_constant(value)) return !source.is_constant(value, 0);
    if (facts_[value.id].is_nonzero || is_positive(value)) return true;
    if (depth == 0) return false;
    const Node& node = source.definition(value);
    const auto operand = [&](std::size_t i) { return is_nonzero(node.operands[i], depth - 1); };
    switch (node.op) {
      case Op::cast: {
        const Type from = source.type(node.operands[0]);
        return from.is_index() && from.bytes() <= source.type(value).bytes() && operand(0);
      }
      case Op::neg:
      case Op::abs: return operand(0);
      case Op::bit_or: return operand(0) || operand(1);
      case Op::max: return is_positive(node.operands[0]) || is_positive(node.operands[1]);
      case Op::select: return operand(1) && operand(2);
      default: return false;
    }
  }

  std::vector<Facts> facts_;  // by value
  UndoLog<Facts> undo_;
  DifferenceBounds differences_;
  std::vector<std::pair<Value, Value>>
      assumed_;  // the conditions that are mapped to constants, with their old mappings
};

/// It compares conditions by identity, so it must come after common subexpressions. Folding then removes the bounds
/// checks that a kernel's own guard, a loop's bound or the cube's size has made needless.
inline Function propagate_conditions(const Function& function) { return ConditionPropagator(function).run(); }

}  // namespace cube::ir
