// Decides which 64-bit integers are computed in 32 bits, and what a launch must satisfy for that.
#pragma once

#include <cube/ir/finish/dead_code.hpp>
#include <cube/passes/narrowing/range_analysis.hpp>
#include <cube/support/span.hpp>
#include <optional>
#include <vector>

namespace cube::ir::narrowing {

inline bool is_integer_cast(const Function& function, const Node& node) {
  return node.op == Op::cast && function.type(node.operands[0]).is_index();
}

/// Whether the low 32 bits of a node's 64-bit results follow from the low 32 bits of its operands.
inline bool keeps_low_bits(const Function& function, const Node& node) {
  switch (node.op) {
    case Op::add:
    case Op::sub:
    case Op::mul:
    case Op::neg:
    case Op::shl:
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
    case Op::bit_not:
    case Op::select:
    case Op::shuffle:
    case Op::if_:
    case Op::for_:
    case Op::loop:
    case Op::yield:
    case Op::continue_:
    case Op::break_:
    case Op::length:
    case Op::shape:
    case Op::stride: return true;
    case Op::scalar: return function.signature.parameters[node.get<ArgumentAttributes>().parameter].is_usize;
    case Op::cast: return !is_float(function.type(node.operands[0]).scalar) && !operand_fit(function, node);
    // An access that is carried out lies in its array, whose size has 31 bits.
    case Op::offset:
    case Op::lane_pointer: return true;
    default: return false;
  }
}

/// Every value starts out as its low 32 bits, which is all that sums, products and addresses need. An op that looks at
/// the high bits requires that its operands fit. If no ordinary launch could meet that, as when they are hashed or
/// come from memory, that op and what feeds it keep their 64 bits, and the rest of the kernel is still narrowed.
class Widths {
 public:
  explicit Widths(const Function& function)
      : function_(function),
        ranges_(function),
        liveness_(function),
        wide_results_(function.value_count()),
        wide_nodes_(function.node_count()),
        extension_(function.value_count()) {
    for (const Node& node : function.nodes()) {
      const std::optional<Fit> fit = operand_fit(function, node);
      if (fit ? !is_likely(ranges_.operands_of(node), *fit) : !keeps_low_bits(function, node)) widen(node);
      // Only the shuffled value may be narrowed. The mask of a plane of 64 units is a 64-bit integer too.
      if (node.op == Op::shuffle && liveness_.is_live(node)) worklist_.push_back(node.operands[0]);
    }
    while (!worklist_.empty()) {
      const Value value = worklist_.back();
      worklist_.pop_back();
      provide_high_bits(value);
    }
  }

  /// Whether the node takes all 64 bits of its operands. For a loop, that means its bounds.
  bool is_wide(const Node& node) const { return wide_nodes_.contains(node.id); }
  /// Whether a result of a branch or a loop has 64 bits.
  bool is_wide(Value result) const { return wide_results_.contains(result.id); }
  /// Whether a narrowed value is sign-extended for a wide node that uses it, and not zero-extended.
  bool is_sign_extended(Value value) const { return extension_[value.id] == Fit::sign_extended; }

  Precondition precondition() const {
    std::vector<Requirement> requirements;
    std::vector<u8> required(ranges_.terms().size());
    const auto require = [&](TermId term, Fit fit) {
      const auto bit = static_cast<u8>(1 << static_cast<int>(fit));
      if (!is_certain(term, fit) && (required[term] & bit) == 0) requirements.push_back({term, fit});
      required[term] |= bit;
    };
    for (const Node& node : function_.nodes()) {
      const std::optional<Fit> fit = operand_fit(function_, node);
      if (fit && liveness_.is_live(node) && !is_wide(node)) require(ranges_.operands_of(node), *fit);
    }
    for (const TermId size : ranges_.reinterpreted_sizes()) require(size, Fit::sign_extended);
    for (u32 id = 0; id < function_.value_count(); ++id) {
      if (extension_[id] && !is_computed_wide({id})) require(ranges_.term_of({id}), *extension_[id]);
    }
    return Precondition::of(ranges_.terms(), requirements);
  }

 private:
  /// The ranges in an example launch whose sizes, strides and scalars are all `number`. It has more units than that, as
  /// a launch that rounds up does. Without a number, they are the ranges over all launches.
  std::vector<Range> evaluate(std::optional<i64> number) const {
    std::vector<Range> ranges;
    for (const Term& term : ranges_.terms()) {
      const i64 own = number.value_or(0) * (term.op == Op::cube_count ? 2 : 1);
      ranges.push_back(number ? Range::exactly(std::min(own, term.range.high)) : term.range);
    }
    RangeEvaluator(ranges_.terms(), ranges).run();
    return ranges;
  }

  bool is_certain(TermId term, Fit fit) const { return fits(in_any_launch_[term], fit); }
  /// Whether a requirement is worth having: a launch of medium size meets it, or a tiny one has room to grow.
  bool is_likely(TermId term, Fit fit) const {
    const Range tiny = in_tiny_launch_[term];
    return is_certain(term, fit) || fits(in_medium_launch_[term], fit) ||
           (fits(tiny, fit) && tiny.magnitude() < 1 << 24);
  }

  /// For a loop-carried argument, the loop's result, which has the same width. Any other value is returned as it is.
  Value result_for(Value value) const {
    const Node& node = function_.definition(value);
    const u32 position = is_loop(node.op) ? carried_arguments(function_, node).index_of(value) : no_id;
    return position < node.results.size() ? node.results[position] : value;
  }

  bool is_result_of_regions(Value value) const {
    const Node& node = function_.definition(value);
    return !node.regions.empty() && node.results.contains(value);
  }

  bool is_computed_wide(Value value) const {
    const Value result = result_for(value);
    return is_result_of_regions(result) ? is_wide(result) : is_wide(function_.definition(value));
  }

  void widen(const Node& node) {
    if (!wide_nodes_.insert(node.id) || !liveness_.is_live(node)) return;
    detail::append_range(worklist_,
                         {node.operands.begin(), node.op == Op::for_ ? bound_count(node.op) : node.operands.size()});
  }

  void provide_high_bits(Value value) {
    if (!is_64_bit_index(function_.type(value)) || function_.is_constant(value)) return;
    if (extension_[value.id] || is_computed_wide(value)) return;
    if (const Node& node = function_.definition(value); is_integer_cast(function_, node))
      return worklist_.push_back(node.operands[0]);
    // Where either would do, the sign allows for launches in which a difference is negative.
    const TermId term = ranges_.term_of(value);
    if (!is_certain(term, Fit::zero_extended) && is_likely(term, Fit::sign_extended)) {
      extension_[value.id] = Fit::sign_extended;
    } else if (is_likely(term, Fit::zero_extended)) {
      extension_[value.id] = Fit::zero_extended;
    } else if (const Value result = result_for(value); is_result_of_regions(result)) {
      wide_results_.insert(result.id);
      detail::append_range(worklist_, ranges_.incoming(result));
    } else {
      widen(function_.definition(value));
    }
  }

  const Function& function_;
  RangeAnalysis ranges_;
  Liveness liveness_;
  std::vector<Range> in_any_launch_ = evaluate({}), in_tiny_launch_ = evaluate(8), in_medium_launch_ = evaluate(1024);
  IdSet wide_results_, wide_nodes_;
  std::vector<std::optional<Fit>> extension_;
  std::vector<Value> worklist_;  // values of which all 64 bits are needed
};

}  // namespace cube::ir::narrowing
