// Walks a kernel's control flow to build the range program, which bounds its integers given the numbers of a launch.
#pragma once

#include <cube/ir/reflection.hpp>
#include <cube/passes/narrowing/operand_fit.hpp>
#include <cube/passes/narrowing/value_terms.hpp>
#include <vector>

namespace cube::ir::narrowing {

/// For a function in SSA form whose geometry `is_narrow`. The conditions around a use tighten the ranges there.
class RangeAnalysis {
 public:
  explicit RangeAnalysis(const Function& function)
      : function_(function),
        values_(function, terms_),
        operands_(function.node_count(), no_id),
        incoming_(function.value_count()) {
    visit(Function::body, nullptr);
  }

  const std::vector<Term>& terms() const { return terms_.terms(); }
  /// The term of a scalar integer that is not a constant.
  TermId term_of(Value value) const { return values_.defined(value); }
  /// The union of the ranges of the 64-bit operands, for a node that has an `operand_fit`.
  TermId operands_of(const Node& node) const { return operands_[node.id]; }
  /// The size of each buffer that is reinterpreted, in elements of the new type.
  const std::vector<TermId>& reinterpreted_sizes() const { return reinterpreted_sizes_; }
  /// What is yielded to a branch's result, or carried into a loop's.
  const std::vector<Value>& incoming(Value result) const { return incoming_[result.id]; }

 private:
  /// What `visit` gathers about the loop that it is in, for each carried value.
  struct Loop {
    const Node& node;
    std::vector<TermId> next, steps;  // A step is `no_id` if the value does not just grow by it.
  };

  Scalar scalar(Value value) const { return function_.type(value).scalar; }
  bool is_index(Value value) const { return function_.type(value).is_index(); }

  TermId all_operands(const Node& node) {
    const u32 depth = info(node.op).rule == Rule::test ? 0 : ValueTerms::max_depth;
    TermId all = no_id;
    bool has_unreachable_bound = false;
    for (std::size_t i = 0; i < info(node.op).fixed_operands(); ++i) {
      const Value operand = node.operands[i];
      if (!is_64_bit_index(function_.type(operand))) continue;
      if (is_unreachable_bound(function_, node, operand)) {
        has_unreachable_bound = true;
      } else if (node.op == Op::for_ && i == 2) {  // A step has no sign, even where the counter has one.
        all = terms_.hull(
            all, terms_.apply(Op::saturating_sub, Scalar::u64, values_.term(operand, depth), terms_.number(0)));
      } else {
        all = terms_.hull(all, values_.term(operand, depth));
      }
    }
    if (!has_unreachable_bound) return all;
    // The highest u32 will replace the bound, so the other operand must lie below that.
    const TermId largest = terms_.number(Range::of(Scalar::u32).high);
    return all == no_id
               ? terms_.fixed(Range::of(Scalar::u64))
               : terms_.hull(terms_.hull(all, terms_.apply(Op::add, Scalar::u64, all, terms_.number(1))), largest);
  }

  void visit(RegionId region, Loop* loop) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      if (operand_fit(function_, node)) operands_[id] = all_operands(node);
      if (node.op == Op::reinterpret) add_reinterpreted_size(node);
      if (is_loop(node.op)) {
        visit_loop(node);
      } else if (!node.regions.empty()) {
        visit_branch(node, loop);
      } else if (node.op == Op::yield) {
        add_incoming(node.operands, function_.owner(region), true);
      } else if (is_loop_jump(node.op)) {
        add_incoming(node.operands, loop->node, node.op == Op::break_ || loop->node.op == Op::for_);
        if (node.op == Op::continue_) visit_continue(node, *loop);
      } else {
        for (const Value result : node.results) {
          if (is_index(result))
            values_.define(result,
                           node.results.size() == 1 ? values_.compute(node) : terms_.fixed(Range::of(scalar(result))));
        }
      }
    }
  }

  void add_reinterpreted_size(const Node& node) {
    const Node& root = function_.node(roots_[node.result().id]);
    if (root.op != Op::buffer) return;
    const TermId bytes = terms_.input(Op::buffer, root.get<ArgumentAttributes>(), {0, Range::of(Scalar::i64).high});
    reinterpreted_sizes_.push_back(
        terms_.apply(Op::div, Scalar::u64, bytes, terms_.number(function_.type(node.result()).bytes())));
  }

  void add_incoming(Span<Value> values, const Node& owner, bool are_results) {
    for (u32 i = 0; i < owner.results.size(); ++i) {
      const Value result = owner.results[i];
      if (!is_index(result)) continue;
      incoming_[result.id].push_back(values[i]);
      if (are_results) values_.define(result, terms_.hull(term_of(result), values_.term(values[i])));
    }
  }

  /// A result without any incoming value is used only by unreachable code, so its range is empty.
  void finish_results(const Node& owner) {
    for (const Value result : owner.results) {
      if (term_of(result) == no_id) values_.define(result, terms_.fixed({}));
    }
  }

  void visit_branch(const Node& node, Loop* loop) {
    for (const RegionId arm : node.regions) {
      const ValueTerms::Scope scope(values_);
      if (node.op == Op::if_) values_.assume(node.operands[0], arm == node.regions[0]);
      visit(arm, loop);
    }
    finish_results(node);
    if (node.op == Op::if_ && function_.yields(node.regions[0]) != function_.yields(node.regions[1]))
      values_.assume(node.operands[0], function_.yields(node.regions[0]));
  }

  void visit_loop(const Node& node) {
    const Values carried = carried_arguments(function_, node);
    const Span<Value> initial(node.operands.begin() + bound_count(node.op), carried.size());
    Loop loop{node, std::vector<TermId>(carried.size(), terms_.fixed({})),
              std::vector<TermId>(carried.size(), terms_.number(0))};
    add_incoming(initial, node, node.op == Op::for_);
    for (u32 i = 0; i < carried.size(); ++i) {
      if (is_index(carried[i]))
        values_.define(carried[i], terms_.carried(scalar(carried[i]), values_.term(initial[i])));
    }
    const ValueTerms::Scope scope(values_);
    const TermId trips = node.op == Op::for_ ? values_.bound_counter(node) : no_id;
    visit(node.regions[0], &loop);
    for (u32 i = 0; i < carried.size(); ++i) {
      if (!is_index(carried[i])) continue;
      const TermId id = term_of(carried[i]);
      // The evaluator does not count iterations, so it would widen an induction variable to its whole type.
      // It is bounded by first + step * iterations instead.
      const bool is_induction = trips != no_id && loop.steps[i] != no_id;
      const TermId next = is_induction ? terms_.apply(Op::add, scalar(carried[i]), terms()[id].a,
                                                      terms_.apply(Op::mul, Scalar::i64, loop.steps[i], trips))
                                       : loop.next[i];
      terms_.set_next(id, next);
    }
    finish_results(node);
  }

  void visit_continue(const Node& jump, Loop& loop) {
    const Values carried = carried_arguments(function_, loop.node);
    for (u32 i = 0; i < carried.size(); ++i) {
      if (!is_index(carried[i])) continue;
      loop.next[i] = terms_.hull(loop.next[i], values_.term(jump.operands[i]));
      const TermId step =
          loop.steps[i] == no_id ? no_id : difference(jump.operands[i], carried[i], 2 * ValueTerms::max_depth);
      loop.steps[i] = step == no_id ? no_id : terms_.hull(loop.steps[i], step);
    }
  }

  /// A term for `value - base`, if `value` is `base` with something added or subtracted on every path.
  TermId difference(Value value, Value base, u32 depth) {
    if (value == base) return terms_.number(0);
    if (depth == 0) return no_id;
    const Node& node = function_.definition(value);
    if (node.op == Op::add || node.op == Op::sub) {
      for (u32 side = 0; side < (node.op == Op::add ? 2 : 1); ++side) {
        const TermId inner = difference(node.operands[side], base, depth - 1);
        if (inner != no_id) return terms_.apply(node.op, Scalar::i64, inner, values_.term(node.operands[1 - side]));
      }
      return no_id;
    }
    if (node.op != Op::select && node.op != Op::if_) return no_id;
    TermId all = no_id;
    for (const Value path :
         node.op == Op::if_ ? Span<Value>(incoming(value)) : Span<Value>(node.operands.begin() + 1, 2)) {
      const TermId own = difference(path, base, depth - 1);
      if (own == no_id) return no_id;
      all = terms_.hull(all, own);
    }
    return all;
  }

  const Function& function_;
  TermBuilder terms_;
  ValueTerms values_;
  std::vector<TermId> operands_;  // by node
  std::vector<std::vector<Value>> incoming_;
  std::vector<NodeId> roots_ = find_roots(function_);
  std::vector<TermId> reinterpreted_sizes_;
};

}  // namespace cube::ir::narrowing
