// Writes the program that bounds each integer of a kernel, given a launch's sizes, strides, scalars and cubes.
#pragma once

#include <cube/core/seq.hpp>
#include <cube/ir/hash_table.hpp>
#include <cube/ir/reflection.hpp>
#include <cube/passes/gaps.hpp>
#include <cube/passes/narrowing/range_program.hpp>
#include <cube/passes/value_ranges.hpp>
#include <optional>
#include <utility>

namespace cube::ir::narrowing {

inline bool is_64_bit_index(Type type) { return type.is_index() && type.bytes() == 8; }

/// How the operands of a node must fit for it to run on their low 32 bits. None if it never can, or always can.
inline std::optional<Fit> operand_fit(const Function& function, const Node& node) {
  if (node.operands.empty() || !is_64_bit_index(function.type(node.operands[0]))) return {};
  const bool has_sign = is_signed(function.type(node.operands[0]).scalar);
  const Fit by_value = has_sign ? Fit::sign_extended : Fit::zero_extended;
  switch (node.op) {
    case Op::less:
    case Op::equal:
    case Op::not_equal:
    case Op::min:
    case Op::max: return has_sign ? Fit::sign_extended : Fit::same_order;
    case Op::div:
    case Op::rem:
    case Op::shr:
    case Op::abs:
    case Op::for_: return by_value;
    case Op::saturating_sub: return has_sign ? std::nullopt : std::optional(Fit::same_order);
    case Op::mul_hi: return has_sign ? std::nullopt : std::optional(by_value);
    case Op::cast: return is_integer(function.type(node.result()).scalar) ? std::nullopt : std::optional(by_value);
    default: return {};
  }
}

/// Whether an operand is a bound, such as the largest size, that no number of 32 bits reaches.
inline bool is_distant_bound(const Function& function, const Node& node, Value operand) {
  return (node.op == Op::less || node.op == Op::min) && function.type(operand).scalar == Scalar::u64 &&
         function.is_constant(operand) && static_cast<i64>(function.constant_bits(operand)) > i64{0xffffffff};
}

/// For a function in SSA form whose geometry `is_narrow`. The conditions around a use tighten the ranges there.
class RangeAnalysis {
 public:
  explicit RangeAnalysis(const Function& function)
      : function_(function),
        defined_(function.value_count(), no_id),
        refined_(function.value_count(), no_id),
        operands_(function.node_count(), no_id),
        incoming_(function.value_count()) {
    visit(Function::body, nullptr);
  }

  const Seq<Term>& terms() const { return terms_; }
  /// Of a scalar integer that is not a constant.
  TermId term_of(Value value) const { return defined_[value.id]; }
  /// Of all the operands of a node that has an `operand_fit`.
  TermId operands_of(const Node& node) const { return operands_[node.id]; }
  /// The size of each buffer that is reinterpreted, in elements of the new type.
  const Seq<TermId>& reinterpreted_sizes() const { return reinterpreted_sizes_; }
  /// What is yielded to a branch's result, or carried into a loop's.
  const Seq<Value>& incoming(Value result) const { return incoming_[result.id]; }

 private:
  using Kind = Term::Kind;
  /// How far an operand's definition is looked into, for conditions that came after it.
  static constexpr u32 max_depth = 3;

  /// What `visit` gathers about the loop that it is in, for each carried value.
  struct Loop {
    const Node& node;
    Seq<TermId> next, steps;  // A step is `no_id` if the value does not just grow by it.
  };

  /// Forgets the conditions that were assumed during its life.
  class Scope {
   public:
    explicit Scope(RangeAnalysis& analysis)
        : analysis_(analysis), refinements_(analysis.undo_.size()), gaps_(analysis.gaps_.mark()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      for (auto& undo = analysis_.undo_; undo.size() > refinements_; undo.pop_back())
        analysis_.refined_[undo.back().first.id] = undo.back().second;
      analysis_.gaps_.forget_since(gaps_);
    }

   private:
    RangeAnalysis& analysis_;
    std::size_t refinements_, gaps_;
  };

  TermId make(Term term) {
    if (term.kind == Kind::hull && term.a == term.b) return term.a;
    if (term.has_operands() && terms_[term.a].kind == Kind::fixed && terms_[term.b].kind == Kind::fixed)
      term = {.range = term.apply(terms_[term.a].range, terms_[term.b].range)};
    const u64 kind = static_cast<u64>(term.kind) << 8 | static_cast<u64>(term.op);
    const u64 hash = mix(mix(mix(kind, u64{term.a} << 32 | term.b), term.range.low), term.range.high);
    TermId& id = known_.find(hash, [&](TermId known) { return terms_[known] == term; });
    if (id == no_id) {
      id = static_cast<TermId>(terms_.size());
      terms_.push_back(term);
    }
    return id;
  }

  TermId fixed(Range range) { return make({.range = range}); }
  TermId number(i64 value) { return fixed(Range::exactly(value)); }
  TermId apply(Op op, Scalar type, TermId a, TermId b) { return make({Kind::op, op, type, 0, a, b}); }
  TermId either(TermId a, TermId b) { return a == no_id ? b : make({.kind = Kind::hull, .a = a, .b = b}); }

  Scalar scalar(Value value) const { return function_.type(value).scalar; }
  bool is_index(Value value) const { return function_.type(value).is_index(); }

  /// Of a value, here.
  TermId term(Value value) {
    if (function_.is_constant(value)) return number(static_cast<i64>(function_.constant_bits(value)));
    return refined_[value.id] != no_id ? refined_[value.id] : defined_[value.id];
  }

  /// The same, but computed anew from what is known here of the values that it was made from.
  TermId term(Value value, u32 depth) {
    const Node& node = function_.definition(value);
    const bool is_arithmetic = info(node.op).is_lane_wise() && node.op != Op::select;
    return depth != 0 && is_arithmetic && refined_[value.id] == no_id ? arithmetic(node, depth - 1) : term(value);
  }

  TermId arithmetic(const Node& node, u32 depth) {
    const Scalar type = scalar(node.result());
    const Value x = node.operands[0], y = node.operands.back();
    if (!is_index(x)) return fixed(Range::of(scalar(x) == Scalar::boolean ? Scalar::boolean : type));
    if (node.op == Op::sub) return subtraction(x, y, depth);
    const TermId a = term(x, depth);
    return apply(node.op, type, a, x == y ? a : term(y, depth));
  }

  /// Intervals alone would let `n - i` wrap under `i < n`, and also a chunk's length, `min(i + k, n) - i`.
  TermId subtraction(Value x, Value y, u32 depth, bool is_inside_min = false) {
    const Scalar type = scalar(x);
    const Node& minuend = function_.definition(x);
    if (minuend.op == Op::add && (minuend.operands[0] == y || minuend.operands[1] == y))
      return term(minuend.operands[minuend.operands[0] == y ? 1 : 0]);
    if (is_unsigned(type) && gaps_.is_at_least(y, x, 0)) {
      const TermId difference = apply(Op::saturating_sub, type, term(x, depth), term(y, depth));
      return make({Kind::above, {}, type, gaps_.is_at_least(y, x, 1), difference, number(0)});
    }
    const TermId plain = apply(Op::sub, type, term(x, depth), term(y, depth));
    if (minuend.op != Op::min || is_inside_min) return plain;
    const TermId left = subtraction(minuend.operands[0], y, 0, true);
    return make({.kind = Kind::both, .a = plain, .b = either(left, subtraction(minuend.operands[1], y, 0, true))});
  }

  TermId input(Op op, const Attributes& attributes, Range range) {
    return make({.kind = Kind::input, .op = op, .a = attributes.index, .b = attributes.axis, .range = range});
  }

  TermId source(const Node& node) {
    const Signature& signature = function_.signature;
    const Scalar type = scalar(node.result());
    const Range size{0, Range::of(Scalar::i32).high};
    const auto cubes = [&] {
      const auto most = static_cast<i64>(most_cubes(function_, node.attributes.axis));
      return input(Op::cube_count, node.attributes, {1, most});
    };
    switch (node.op) {
      case Op::unit_index:
        return fixed({0, static_cast<i64>(detail::along(signature.geometry.units, node.attributes.axis)) - 1});
      case Op::cube_index: return either(number(0), apply(Op::sub, type, cubes(), number(1)));
      case Op::cube_count: return cubes();
      case Op::length:
      case Op::shape:
      case Op::stride: return input(node.op, node.attributes, size);
      case Op::scalar:
        if (signature.parameters[node.attributes.index].is_usize) return input(node.op, node.attributes, size);
        // Any other 64 bits are as likely a seed as a size, and must not decide which variant runs.
        return bytes_of(type) == 8 ? fixed(Range::of(type)) : input(node.op, node.attributes, Range::of(type));
      default: return fixed(Range::of(type));
    }
  }

  TermId compute(const Node& node) {
    if (info(node.op).rule == Rule::value) return source(node);
    // It comes from another unit, for which the conditions here need not hold.
    if (node.op == Op::shuffle && !function_.is_constant(node.operands[1])) return defined_[node.operands[1].id];
    if (!info(node.op).is_lane_wise()) return fixed(Range::of(scalar(node.result())));
    note_order(node);
    if (node.op != Op::select) return arithmetic(node, 0);
    TermId both = no_id;
    for (const bool holds : {true, false}) {
      const Scope scope(*this);
      assume(node.operands[0], holds);
      both = either(both, term(node.operands[holds ? 1 : 2], max_depth));
    }
    return both;
  }

  /// So that a later difference, such as `n - min(i, n)`, is known not to wrap.
  void note_order(const Node& node) {
    const Value result = node.result();
    if (!is_unsigned(scalar(result))) return;
    const bool is_at_most_both = node.op == Op::min || node.op == Op::bit_and;
    if (is_at_most_both || node.op == Op::div || node.op == Op::rem || node.op == Op::shr)
      gaps_.note(result, node.operands[0], 0);
    if (is_at_most_both) gaps_.note(result, node.operands[1], 0);
    for (std::size_t i = 0; node.op == Op::max && i < 2; ++i) gaps_.note(node.operands[i], result, 0);
  }

  TermId all_operands(const Node& node) {
    const u32 depth = info(node.op).rule == Rule::test ? 0 : max_depth;
    TermId all = no_id;
    bool has_distant_bound = false;
    for (std::size_t i = 0; i < info(node.op).fixed_operands(); ++i) {
      const Value operand = node.operands[i];
      if (!is_64_bit_index(function_.type(operand))) continue;
      if (is_distant_bound(function_, node, operand)) {
        has_distant_bound = true;
      } else if (node.op == Op::for_ && i == 2) {  // A step has no sign, even where the counter has one.
        all = either(all, apply(Op::saturating_sub, Scalar::u64, term(operand, depth), number(0)));
      } else {
        all = either(all, term(operand, depth));
      }
    }
    if (!has_distant_bound) return all;
    // The highest u32 will stand in for the bound, so the other operand must lie below that.
    const TermId largest = number(Range::of(Scalar::u32).high);
    return all == no_id ? fixed(Range::of(Scalar::u64))
                        : either(either(all, apply(Op::add, Scalar::u64, all, number(1))), largest);
  }

  void refine(Value value, Kind kind, TermId limit, u8 gap) {
    if (function_.is_constant(value)) return;
    const TermId tighter = make({kind, {}, scalar(value), gap, term(value), limit});
    undo_.push_back({value, std::exchange(refined_[value.id], tighter)});
  }

  /// `smaller + gap <= larger` holds from here on.
  void order(Value smaller, Value larger, u8 gap) {
    const TermId low = term(smaller), high = term(larger);
    gaps_.note(smaller, larger, gap);
    refine(smaller, Kind::below, high, gap);
    refine(larger, Kind::above, low, gap);
    // A narrower value is compared with a size through a cast, but may be used without it.
    const Node& cast = function_.definition(smaller);
    if (cast.op != Op::cast || !is_index(cast.operands[0]) || !is_unsigned(scalar(cast.operands[0]))) return;
    if (scalar(smaller) == Scalar::u64) refine(cast.operands[0], Kind::below, high, gap);
  }

  void assume(Value condition, bool truth) {
    Seq<std::pair<Value, bool>> pending = {{condition, truth}};
    // The bound keeps the analysis linear where many branches test one long conjunction.
    for (int budget = 32; budget > 0 && !pending.empty(); --budget) {
      const auto [value, holds] = pending.back();
      pending.pop_back();
      const Node& node = function_.definition(value);
      if (node.op == Op::bit_not || node.op == (holds ? Op::bit_and : Op::bit_or)) {
        for (std::size_t i = node.operands.size(); i-- > 0;)
          pending.push_back({node.operands[i], holds != (node.op == Op::bit_not)});
      } else if (node.op == Op::less && is_index(node.operands[0])) {
        order(node.operands[holds ? 0 : 1], node.operands[holds ? 1 : 0], holds);
      } else if (node.op == (holds ? Op::not_equal : Op::equal) && is_unsigned(scalar(node.operands[0])) &&
                 function_.is_constant(node.operands[1], 0)) {
        order(node.operands[1], node.operands[0], 1);
      }
    }
  }

  void visit(RegionId region, Loop* loop) {
    for (const NodeId id : function_.region(region).nodes) {
      const Node& node = function_.node(id);
      if (operand_fit(function_, node)) operands_[id] = all_operands(node);
      if (node.op == Op::reinterpret) note_reinterpretation(node);
      if (is_loop(node.op)) {
        visit_loop(node);
      } else if (!node.regions.empty()) {
        visit_branch(node, loop);
      } else if (node.op == Op::yield) {
        pass_on(node.operands, function_.node(function_.region(region).owner), true);
      } else if (node.op == Op::break_ || node.op == Op::continue_) {
        pass_on(node.operands, loop->node, node.op == Op::break_ || loop->node.op == Op::for_);
        if (node.op == Op::continue_) carry(node, *loop);
      } else {
        for (u32 i = 0; i < node.results.size(); ++i) {
          const Value result = node.results[i];
          if (is_index(result))
            defined_[result.id] = node.results.size() == 1 ? compute(node) : fixed(Range::of(scalar(result)));
        }
      }
    }
  }

  void note_reinterpretation(const Node& node) {
    const Node& root = function_.node(roots_[node.result().id]);
    if (root.op != Op::buffer) return;
    const TermId bytes = input(Op::buffer, root.attributes, {0, Range::of(Scalar::i64).high});
    reinterpreted_sizes_.push_back(apply(Op::div, Scalar::u64, bytes, number(function_.type(node.result()).bytes())));
  }

  void pass_on(Span<Value> values, const Node& owner, bool are_results) {
    for (u32 i = 0; i < owner.results.size(); ++i) {
      const Value result = owner.results[i];
      if (!is_index(result)) continue;
      incoming_[result.id].push_back(values[i]);
      if (are_results) defined_[result.id] = either(defined_[result.id], term(values[i]));
    }
  }

  /// A result that nothing gives is used only by code that no unit reaches.
  void finish_results(const Node& owner) {
    for (u32 i = 0; i < owner.results.size(); ++i) {
      if (TermId& result = defined_[owner.results[i].id]; result == no_id) result = fixed({});
    }
  }

  void visit_branch(const Node& node, Loop* loop) {
    const auto yields = [&](RegionId arm) {
      return function_.node(function_.region(arm).nodes.back()).op == Op::yield;
    };
    for (const RegionId arm : node.regions) {
      const Scope scope(*this);
      if (node.op == Op::if_) assume(node.operands[0], arm == node.regions[0]);
      visit(arm, loop);
    }
    finish_results(node);
    if (node.op == Op::if_ && yields(node.regions[0]) != yields(node.regions[1]))
      assume(node.operands[0], yields(node.regions[0]));
  }

  void visit_loop(const Node& node) {
    const Values carried = carried_arguments(function_, node);
    const Span<Value> initial(node.operands.begin() + bound_count(node.op), carried.size());
    Loop loop{node, Seq<TermId>(carried.size(), fixed({})), Seq<TermId>(carried.size(), number(0))};
    pass_on(initial, node, node.op == Op::for_);
    for (u32 i = 0; i < carried.size(); ++i) {
      if (!is_index(carried[i])) continue;
      const TermId first = term(initial[i]);
      defined_[carried[i].id] = static_cast<TermId>(terms_.size());
      terms_.push_back({.kind = Kind::carried, .type = scalar(carried[i]), .a = first});
    }
    const Scope scope(*this);
    const TermId trips = node.op == Op::for_ ? bound_counter(node) : no_id;
    visit(node.regions[0], &loop);
    for (u32 i = 0; i < carried.size(); ++i) {
      if (!is_index(carried[i])) continue;
      const TermId id = defined_[carried[i].id];
      // A sum would grow without end in the evaluation, which does not count iterations.
      const bool is_sum = trips != no_id && loop.steps[i] != no_id;
      const TermId next =
          is_sum ? apply(Op::add, scalar(carried[i]), terms_[id].a, apply(Op::mul, Scalar::i64, loop.steps[i], trips))
                 : loop.next[i];
      terms_[id].b = next;
    }
    finish_results(node);
  }

  /// Gives a term for the number of iterations before the present one.
  TermId bound_counter(const Node& loop) {
    const Value counter = function_.region(loop.regions[0]).arguments[0];
    const Scalar type = scalar(counter);
    const TermId begin = term(loop.operands[0], max_depth), end = term(loop.operands[1], max_depth);
    const TermId below_end = make({Kind::below, {}, type, 1, fixed(Range::of(type)), end});
    defined_[counter.id] = make({Kind::above, {}, type, 0, below_end, begin});
    gaps_.note(counter, loop.operands[1], 1);
    gaps_.note(loop.operands[0], counter, 0);
    refine(loop.operands[1], Kind::above, begin, 1);
    const TermId distance =
        apply(is_signed(type) ? Op::sub : Op::saturating_sub, Scalar::u64, defined_[counter.id], begin);
    return apply(Op::div, Scalar::u64, distance, term(loop.operands[2]));
  }

  void carry(const Node& jump, Loop& loop) {
    const Values carried = carried_arguments(function_, loop.node);
    for (u32 i = 0; i < carried.size(); ++i) {
      if (!is_index(carried[i])) continue;
      loop.next[i] = either(loop.next[i], term(jump.operands[i]));
      const TermId step = loop.steps[i] == no_id ? no_id : difference(jump.operands[i], carried[i], 2 * max_depth);
      loop.steps[i] = step == no_id ? no_id : either(loop.steps[i], step);
    }
  }

  /// A term for `value - base`, if `value` is `base` with something added or subtracted on every path.
  TermId difference(Value value, Value base, u32 depth) {
    if (value == base) return number(0);
    if (depth == 0) return no_id;
    const Node& node = function_.definition(value);
    if (node.op == Op::add || node.op == Op::sub) {
      for (u32 side = 0; side < (node.op == Op::add ? 2 : 1); ++side) {
        const TermId inner = difference(node.operands[side], base, depth - 1);
        if (inner != no_id) return apply(node.op, Scalar::i64, inner, term(node.operands[1 - side]));
      }
      return no_id;
    }
    if (node.op != Op::select && node.op != Op::if_) return no_id;
    TermId all = no_id;
    for (const Value path :
         node.op == Op::if_ ? Span<Value>(incoming(value)) : Span<Value>(node.operands.begin() + 1, 2)) {
      const TermId own = difference(path, base, depth - 1);
      if (own == no_id) return no_id;
      all = either(all, own);
    }
    return all;
  }

  const Function& function_;
  Seq<Term> terms_;
  HashTable known_;
  Seq<TermId> defined_, refined_;  // by value
  Seq<TermId> operands_;           // by node
  Seq<Seq<Value>> incoming_;
  Seq<NodeId> roots_ = find_roots(function_);
  Seq<TermId> reinterpreted_sizes_;
  Seq<std::pair<Value, TermId>> undo_;  // each refined value with what it was before
  Gaps gaps_;
};

}  // namespace cube::ir::narrowing
