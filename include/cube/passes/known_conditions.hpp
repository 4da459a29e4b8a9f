// Replaces a condition by its value wherever the control flow around it, or the ranges of its operands, settle that.
#pragma once

#include <cube/ir/analysis/difference_bounds.hpp>
#include <cube/ir/analysis/value_ranges.hpp>
#include <cube/ir/rewriter.hpp>
#include <cube/support/span.hpp>
#include <utility>
#include <vector>

namespace cube::ir {

class ConditionPropagator final : public Rewriter {
 public:
  explicit ConditionPropagator(const Function& function)
      : Rewriter(function),
        is_reported_(function.value_count()),
        is_nonzero_(function.value_count()),
        intervals_(function.value_count()) {}

 private:
  void rewrite_region(RegionId region) override {
    const std::size_t outer_facts = assumed_.size(), outer_reports = reported_.size(), outer_bounds = narrowed_.size();
    const std::size_t outer_gaps = gaps_.mark(), outer_nonzero = nonzero_.size();
    if (region != Function::body) {
      const Node& owner = source.node(source.region(region).owner);
      if (owner.op == Op::if_) assume(owner.operands[0], region == owner.regions[0]);
      if (owner.op == Op::for_) bound_counter(owner);
    }
    Rewriter::rewrite_region(region);
    gaps_.forget_since(outer_gaps);
    for (; assumed_.size() > outer_facts; assumed_.pop_back()) map(assumed_.back().first, assumed_.back().second);
    for (; reported_.size() > outer_reports; reported_.pop_back()) is_reported_[reported_.back().id] = 0;
    for (; nonzero_.size() > outer_nonzero; nonzero_.pop_back()) is_nonzero_[nonzero_.back().id] = 0;
    for (; narrowed_.size() > outer_bounds; narrowed_.pop_back())
      intervals_[narrowed_.back().first.id] = narrowed_.back().second;
  }

  void rewrite(const Node& node) override {
    if (node.results.size() == 1 && source.type(node.result()).is_index())
      intervals_[node.result().id] = compute_interval(node);
    if (node.op == Op::less && is_below(node.operands[0], node.operands[1])) {
      map(node.result(), builder.constant(boolean, 1));
      return;
    }
    if (const Value x = compared_with_zero(node); x && is_nonzero(x)) {
      map(node.result(), builder.constant(boolean, node.op == Op::not_equal));
      return;
    }
    if (node.op == Op::report) {
      // Only a unit's first failure is told, so a second report of the same condition adds nothing.
      if (std::exchange(is_reported_[node.operands[0].id], 1) != 0) return;
      reported_.push_back(node.operands[0]);
    }
    const bool has_plain_step = node.op == Op::for_ && is_plain_step(node);
    Node& made = copy(node);
    if (has_plain_step) made.attributes.set(&LoopAttributes::has_plain_step, true);
    // What follows `if (c) exit` or `if (c) break` is reached only through the other arm.
    if (node.op == Op::if_ && yields(node.regions[0]) != yields(node.regions[1])) {
      assume(node.operands[0], yields(node.regions[0]));
    }
  }

  bool is_plain_step(const Node& loop) const {
    const Scalar type = source.type(loop.operands[1]).scalar;
    const Interval end = interval(loop.operands[1]), step = interval(loop.operands[2]);
    return step.low > 0 && end.is_natural(type) && step.high - 1 <= highest(type) - end.high;
  }

  /// `value` as another plus a constant, without wrapping; that may be itself plus zero.
  std::pair<Value, i64> split(Value value) const {
    const Node& node = source.definition(value);
    const Scalar type = source.type(value).scalar;
    if (node.op != Op::add && node.op != Op::sub) return {value, 0};
    const bool swaps = node.op == Op::add && source.is_constant(node.operands[0]);
    const Value base = node.operands[swaps ? 1 : 0], step = node.operands[swaps ? 0 : 1];
    if (!source.is_constant(step) || source.constant_bits(step) > highest(type) / 4 || !interval(base).is_natural(type))
      return {value, 0};
    const u64 distance = source.constant_bits(step);
    const bool wraps =
        node.op == Op::add ? interval(base).high > highest(type) - distance : interval(base).low < distance;
    if (wraps) return {value, 0};
    return {base, node.op == Op::add ? static_cast<i64>(distance) : -static_cast<i64>(distance)};
  }

  bool yields(RegionId arm) const { return source.node(source.region(arm).nodes.back()).op == Op::yield; }

  Interval interval(Value value) const {
    if (source.is_constant(value)) return source_interval(source, source.definition(value));
    const Interval known = intervals_[value.id];
    return known.is_natural(source.type(value).scalar) ? known : Interval::of(source.type(value).scalar);
  }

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

  /// `smaller + gap <= larger` holds from here on.
  void order(Value smaller, Value larger, u64 gap) {
    const Scalar type = source.type(smaller).scalar;
    const Interval a = interval(smaller), b = interval(larger);
    if (!source.type(smaller).is_index()) return;
    const auto [low, low_step] = split(smaller);
    const auto [high, high_step] = split(larger);
    gaps_.note(low, high, low_step - high_step + static_cast<i64>(gap));
    if (low != smaller || high != larger) gaps_.note(smaller, larger, static_cast<i64>(gap));
    if (!a.is_natural(type)) return;
    const Interval above = b.is_natural(type) ? b : Interval{0, highest(type)};
    if (a.low >= above.high + 1 - gap) return;  // It never holds, or nothing is learned.
    narrow(smaller, {a.low, std::min(a.high, above.high - gap)});
    narrow(larger, {std::max(above.low, a.low + gap), above.high});
  }

  void narrow(Value value, Interval to) { narrowed_.push_back({value, std::exchange(intervals_[value.id], to)}); }

  void bound_counter(const Node& loop) {
    const Value counter = source.region(loop.regions[0]).arguments[0];
    const Scalar type = source.type(counter).scalar;
    if (const Interval begin = interval(loop.operands[0]); begin.is_natural(type)) {
      narrow(counter, {begin.low, highest(type)});
    }
    order(counter, loop.operands[1], 1);
  }

  bool is_below(Value value, Value bound) {
    const Type type = source.type(value);
    if (!type.is_index()) return false;
    if (interval(bound).is_natural(type.scalar) && interval(value).high < interval(bound).low) return true;
    const auto [low, low_step] = split(value);
    const auto [high, high_step] = split(bound);
    return gaps_.is_at_least(value, bound, 1) || gaps_.is_at_least(low, high, low_step - high_step + 1);
  }

  /// The integer of which the node asks whether it is zero, if it does.
  Value compared_with_zero(const Node& node) const {
    if ((node.op != Op::equal && node.op != Op::not_equal) || !source.type(node.operands[0]).is_index()) return {};
    return source.is_constant(node.operands[1], 0)   ? node.operands[0]
           : source.is_constant(node.operands[0], 0) ? node.operands[1]
                                                     : Value{};
  }

  bool is_nonzero(Value value, int depth = 4) const {
    const Type type = source.type(value);
    if (source.is_constant(value)) return !source.is_constant(value, 0);
    if (is_nonzero_[value.id] != 0 || (interval(value).is_natural(type.scalar) && interval(value).low > 0)) return true;
    const Node& node = source.definition(value);
    const auto operand = [&](std::size_t i) { return is_nonzero(node.operands[i], depth - 1); };
    const auto is_positive = [&](Value x) { return interval(x).is_natural(type.scalar) && interval(x).low > 0; };
    if (depth == 0) return false;
    switch (node.op) {
      case Op::cast:
        return source.type(node.operands[0]).is_index() && source.type(node.operands[0]).bytes() <= type.bytes() &&
               operand(0);
      case Op::neg:
      case Op::abs: return operand(0);
      case Op::bit_or: return operand(0) || operand(1);
      case Op::max: return is_positive(node.operands[0]) || is_positive(node.operands[1]);
      case Op::select: return operand(1) && operand(2);
      default: return false;
    }
  }

  void assume_nonzero(Value value) {
    if (std::exchange(is_nonzero_[value.id], 1) == 0) nonzero_.push_back(value);
    const Interval known = interval(value);
    if (known.is_natural(source.type(value).scalar) && known.low == 0 && known.high > 0) narrow(value, {1, known.high});
  }

  void assume(Value condition, bool truth) {
    std::vector<std::pair<Value, bool>> pending = {{condition, truth}};
    // The bound keeps the pass linear where many branches test one long conjunction.
    for (int budget = 32; budget > 0 && !pending.empty(); --budget) {
      const auto [value, holds] = pending.back();
      pending.pop_back();
      if (result.is_constant(mapped(value))) continue;
      assumed_.push_back({value, mapped(value)});
      map(value, builder.constant(boolean, holds));
      const Node& node = source.definition(value);
      if (node.op == Op::less) order(node.operands[holds ? 0 : 1], node.operands[holds ? 1 : 0], holds ? 1 : 0);
      if (node.op == Op::less && holds && source.is_constant(node.operands[1], 0) &&
          source.type(node.operands[0]).is_index())
        assume_nonzero(node.operands[0]);
      if (const Value x = compared_with_zero(node); x && holds == (node.op == Op::not_equal)) assume_nonzero(x);
      if (node.op != Op::bit_not && node.op != (holds ? Op::bit_and : Op::bit_or)) continue;
      // The left side is taken first, since it may show that the right one does not wrap.
      for (std::size_t i = node.operands.size(); i-- > 0;)
        pending.push_back({node.operands[i], node.op == Op::bit_not ? !holds : holds});
    }
  }

  std::vector<std::pair<Value, Value>> assumed_;  // each with what it was mapped to before
  Gaps gaps_;
  std::vector<Value> reported_, nonzero_;
  std::vector<u8> is_reported_, is_nonzero_;
  std::vector<Interval> intervals_;
  std::vector<std::pair<Value, Interval>> narrowed_;  // each with what it was before
};

/// It compares conditions by identity, so it belongs after common subexpressions. Folding then removes the bounds
/// checks that a kernel's own guard, a loop's bound or the cube's size has made needless.
inline Function propagate_conditions(const Function& function) { return ConditionPropagator(function).run(); }

}  // namespace cube::ir
