// Maps each integer of a kernel to the term that gives its range, and refines that by the conditions on the path.
#pragma once

#include <cube/ir/analysis/path_conditions.hpp>
#include <cube/ir/analysis/value_ranges.hpp>
#include <cube/ir/function.hpp>
#include <cube/passes/narrowing/term_builder.hpp>
#include <vector>

namespace cube::ir::narrowing {

/// RangeAnalysis calls it for the nodes in program order. "Here" is the node that the analysis has reached.
class ValueTerms {
 public:
  /// How many definitions deep an operand is recomputed, so that it benefits from conditions that came after it.
  static constexpr u32 max_depth = 3;

  /// Forgets the conditions that were assumed during its life.
  class Scope {
   public:
    explicit Scope(ValueTerms& values)
        : values_(values), refinements_(values.undo_.mark()), differences_(values.differences_.mark()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      values_.undo_.roll_back(refinements_);
      values_.differences_.roll_back(differences_);
    }

   private:
    ValueTerms& values_;
    std::size_t refinements_, differences_;
  };

  ValueTerms(const Function& function, TermBuilder& terms)
      : function_(function),
        terms_(terms),
        defined_(function.value_count(), no_id),
        refined_(function.value_count(), no_id) {}

  /// The term of a scalar integer that is not a constant, valid wherever that is used. It is `no_id` until it has been
  /// defined.
  TermId defined(Value value) const { return defined_[value.id]; }
  void define(Value value, TermId id) { defined_[value.id] = id; }

  /// The term of a value, refined by the conditions that hold here.
  TermId term(Value value) {
    if (function_.is_constant(value)) return terms_.number(static_cast<i64>(function_.constant_bits(value)));
    return refined_[value.id] != no_id ? refined_[value.id] : defined_[value.id];
  }

  /// The same, but computed anew from what is known here of the values that it was made from.
  TermId term(Value value, u32 depth) {
    const Node& node = function_.definition(value);
    const bool is_arithmetic = info(node.op).is_lane_wise() && node.op != Op::select;
    return depth != 0 && is_arithmetic && refined_[value.id] == no_id ? arithmetic(node, depth - 1) : term(value);
  }

  /// Makes the term for the one result of a node without regions.
  TermId compute(const Node& node) {
    if (info(node.op).rule == Rule::value) return source(node);
    // It comes from another unit, for which the conditions here need not hold.
    if (node.op == Op::shuffle && !function_.is_constant(node.operands[1])) return defined_[node.operands[1].id];
    if (!info(node.op).is_lane_wise()) return terms_.fixed(Range::of(scalar(node.result())));
    record_order(node);
    if (node.op != Op::select) return arithmetic(node, 0);
    TermId both = no_id;
    for (const bool holds : {true, false}) {
      const Scope scope(*this);
      assume(node.operands[0], holds);
      both = terms_.hull(both, term(node.operands[holds ? 1 : 2], max_depth));
    }
    return both;
  }

  /// The condition has this truth from here on.
  void assume(Value condition, bool truth) {
    for_each_implied(function_, condition, truth, [&](Value value, bool holds) {
      const Node& node = function_.definition(value);
      if (node.op == Op::less && is_index(node.operands[0])) {
        assume_ordered(node.operands[holds ? 0 : 1], node.operands[holds ? 1 : 0], holds);
      } else if (node.op == (holds ? Op::not_equal : Op::equal) && is_unsigned(scalar(node.operands[0])) &&
                 function_.is_constant(node.operands[1], 0)) {
        assume_ordered(node.operands[1], node.operands[0], 1);
      }
      return true;
    });
  }

  /// Defines the counter of a `for_`, and gives a term for the number of iterations before the present one.
  TermId bound_counter(const Node& loop) {
    const Value counter = counter_of(function_, loop);
    const Scalar type = scalar(counter);
    const TermId begin = term(loop.operands[0], max_depth), end = term(loop.operands[1], max_depth);
    const TermId below_end = terms_.make({Kind::below, {}, type, 1, terms_.fixed(Range::of(type)), end});
    defined_[counter.id] = terms_.make({Kind::above, {}, type, 0, below_end, begin});
    differences_.assume(counter, loop.operands[1], 1);
    differences_.assume(loop.operands[0], counter, 0);
    refine(loop.operands[1], Kind::above, begin, 1);
    const TermId distance =
        terms_.apply(is_signed(type) ? Op::sub : Op::saturating_sub, Scalar::u64, defined_[counter.id], begin);
    return terms_.apply(Op::div, Scalar::u64, distance, term(loop.operands[2]));
  }

 private:
  using Kind = Term::Kind;

  Scalar scalar(Value value) const { return function_.type(value).scalar; }
  bool is_index(Value value) const { return function_.type(value).is_index(); }

  TermId source(const Node& node) {
    const Signature& signature = function_.signature;
    const Scalar type = scalar(node.result());
    const Range size{0, Range::of(Scalar::i32).high};
    const auto cubes = [&] {
      const u32 axis = node.get<AxisAttributes>().axis;
      const auto max_count = static_cast<i64>(max_cube_count(function_, axis));
      return terms_.input(Op::cube_count, {.axis = axis}, {1, max_count});
    };
    switch (node.op) {
      case Op::unit_index:
        return terms_.fixed(
            {0, static_cast<i64>(detail::along(signature.geometry.units, node.get<AxisAttributes>().axis)) - 1});
      case Op::cube_index: return terms_.hull(terms_.number(0), terms_.apply(Op::sub, type, cubes(), terms_.number(1)));
      case Op::cube_count: return cubes();
      case Op::length:
      case Op::shape:
      case Op::stride: return terms_.input(node.op, node.get<ArgumentAttributes>(), size);
      case Op::scalar:
        if (signature.parameters[node.get<ArgumentAttributes>().parameter].is_usize)
          return terms_.input(node.op, node.get<ArgumentAttributes>(), size);
        // Any other 64 bits are as likely a seed as a size, and must not decide which variant runs.
        return bytes_of(type) == 8 ? terms_.fixed(Range::of(type))
                                   : terms_.input(node.op, node.get<ArgumentAttributes>(), Range::of(type));
      default: return terms_.fixed(Range::of(type));
    }
  }

  TermId arithmetic(const Node& node, u32 depth) {
    const Scalar type = scalar(node.result());
    const Value x = node.operands[0], y = node.operands.back();
    if (!is_index(x)) return terms_.fixed(Range::of(scalar(x) == Scalar::boolean ? Scalar::boolean : type));
    if (node.op == Op::sub) return subtraction(x, y, depth);
    const TermId a = term(x, depth);
    return terms_.apply(node.op, type, a, x == y ? a : term(y, depth));
  }

  /// The `d` for which `multiple` is `x / d * d`, if there is one.
  Value rounding_divisor(Value multiple, Value x) const {
    const Node& product = function_.definition(multiple);
    for (u32 side = 0; product.op == Op::mul && side < 2; ++side) {
      const Node& quotient = function_.definition(product.operands[side]);
      const Value d = product.operands[1 - side];
      if (quotient.op == Op::div && quotient.operands[0] == x && quotient.operands[1] == d) return d;
    }
    return {};
  }

  /// Intervals alone would let `n - i` wrap under `i < n`, and also a chunk's length, `min(i + k, n) - i`, and a
  /// remainder that is written as `i - i / n * n`.
  TermId subtraction(Value x, Value y, u32 depth, bool is_inside_min = false) {
    const Scalar type = scalar(x);
    const Node& minuend = function_.definition(x);
    if (minuend.op == Op::add && (minuend.operands[0] == y || minuend.operands[1] == y))
      return term(minuend.operands[minuend.operands[0] == y ? 1 : 0]);
    if (const Value d = rounding_divisor(y, x)) return terms_.apply(Op::rem, type, term(x, depth), term(d, depth));
    if (is_unsigned(type) && differences_.proves(y, x, 0)) {
      const TermId difference = terms_.apply(Op::saturating_sub, type, term(x, depth), term(y, depth));
      return terms_.make({Kind::above, {}, type, differences_.proves(y, x, 1), difference, terms_.number(0)});
    }
    const TermId plain = terms_.apply(Op::sub, type, term(x, depth), term(y, depth));
    if (minuend.op != Op::min || is_inside_min) return plain;
    const TermId left = subtraction(minuend.operands[0], y, 0, true);
    return terms_.make(
        {.kind = Kind::intersection, .a = plain, .b = terms_.hull(left, subtraction(minuend.operands[1], y, 0, true))});
  }

  /// Records how a result compares with its operands, so that a later difference, such as `n - min(i, n)`, is known not
  /// to wrap.
  void record_order(const Node& node) {
    const Value result = node.result();
    if (!is_unsigned(scalar(result))) return;
    const bool is_at_most_both = node.op == Op::min || node.op == Op::bit_and;
    if (is_at_most_both || node.op == Op::div || node.op == Op::rem || node.op == Op::shr)
      differences_.assume(result, node.operands[0], 0);
    if (is_at_most_both) differences_.assume(result, node.operands[1], 0);
    for (std::size_t i = 0; node.op == Op::max && i < 2; ++i) differences_.assume(node.operands[i], result, 0);
  }

  void refine(Value value, Kind kind, TermId limit, u8 gap) {
    if (function_.is_constant(value)) return;
    const TermId tighter = terms_.make({kind, {}, scalar(value), gap, term(value), limit});
    undo_.save(refined_[value.id]) = tighter;
  }

  /// `smaller + gap <= larger` holds from here on.
  void assume_ordered(Value smaller, Value larger, u8 gap) {
    const TermId low = term(smaller), high = term(larger);
    differences_.assume(smaller, larger, gap);
    refine(smaller, Kind::below, high, gap);
    refine(larger, Kind::above, low, gap);
    // A narrower value is compared with a size through a cast, but may be used without it.
    const Node& cast = function_.definition(smaller);
    if (cast.op != Op::cast || !is_index(cast.operands[0]) || !is_unsigned(scalar(cast.operands[0]))) return;
    if (scalar(smaller) == Scalar::u64) refine(cast.operands[0], Kind::below, high, gap);
  }

  const Function& function_;
  TermBuilder& terms_;
  std::vector<TermId> defined_, refined_;  // by value
  UndoLog<TermId> undo_;
  DifferenceBounds differences_;
};

}  // namespace cube::ir::narrowing
