// Chooses what a kernel's steady state may assume: how its edge tests, clamps and checks turn out far from the edges.
//
// A *row* is the units of a launch that differ only in `absolute_pos_x()`, which is their *position* in it. An
// assumption compares a value that rises with the position to one that is constant in the row, so it holds in an
// interval. One about a condition that is constant in the row holds in all of it or nowhere.
#pragma once

#include <algorithm>
#include <cube/codegen/cpu/rows/expectations.hpp>
#include <optional>
#include <vector>

namespace cube::codegen::cpu {

/// What a value depends on.
enum class Variation : u8 {
  launch,    ///< only the launch's numbers, and perhaps the position
  row,       ///< also the position along y or z
  arbitrary  ///< anything else, such as memory or a loop's counter
};

/// A value as a part that is constant in a row, plus multiples of the cube's and the unit's index along x.
struct RowFormula {
  Variation variation = Variation::arbitrary;
  u32 per_cube = 0, per_unit = 0;
  bool is_assumed = false;  ///< It is only valid where the assumptions hold.

  bool is_known() const { return variation != Variation::arbitrary; }
  bool is_constant() const { return is_known() && per_cube == 0 && per_unit == 0; }
};

/// That `left op right` has the expected value. Without `right`, `left` is a bool that is constant in the row.
struct Assumption {
  Expectation expected;
  Variation variation;
  ir::Value left, right = {};
  Op op = Op::less;
};

class Assumptions {
 public:
  explicit Assumptions(const ir::Function& function)
      : function_(function),
        formulas_(function.value_count()),
        truths_(function.value_count()),
        chosen_(function.value_count()) {
    for (const ir::Node& node : function.nodes()) {
      if (node.results.size() != 1) continue;
      const ir::Type type = function.type(node.result());
      if (!type.is_index() && type != ir::boolean) continue;
      formulas_[node.result().id] = formula_of(node);
      type == ir::boolean ? visit_condition(node) : visit_choice(node);
    }
  }

  const std::vector<Assumption>& all() const { return all_; }
  const RowFormula& formula(ir::Value value) const { return formulas_[value.id]; }
  /// The value that a condition has in the steady state, if it is known.
  std::optional<bool> truth(ir::Value condition) const { return truths_[condition.id]; }
  /// The operand that a `min`, a `max` or a `select` gives in the steady state, or no value.
  ir::Value chosen(ir::Value result) const { return chosen_[result.id]; }

  /// Whether a value is the position plus something that is constant in the row.
  bool follows_position(ir::Value value) const {
    const RowFormula& own = formula(value);
    return own.is_known() && own.per_unit == 1 && own.per_cube == function_.signature.geometry.units.x;
  }

 private:
  /// A position that is compared with a constant up to this one is taken to be tested for the lower edge.
  static constexpr i64 max_halo = 16;

  /// Only ops that cannot fail have a formula, since it is evaluated whether or not a unit reaches them.
  RowFormula formula_of(const ir::Node& node) const {
    if (node.op == Op::constant || node.op == Op::info || node.op == Op::cube_count) return {Variation::launch};
    if (node.op == Op::cube_index || node.op == Op::unit_index) {
      if (node.get<ir::AxisAttributes>().axis != 0) return {Variation::row};
      return node.op == Op::cube_index ? RowFormula{Variation::launch, 1, 0} : RowFormula{Variation::launch, 0, 1};
    }
    if (!info(node.op).is_lane_wise() || info(node.op).has(ir::trait::partial)) return {};
    RowFormula result = combine(node.operands);
    if (std::ranges::all_of(node.operands, [&](ir::Value x) { return formula(x).is_constant(); })) return result;

    // Sums wrap around alike in all types of 32 bits, so conversions among those change nothing.
    const ir::Value x = node.operands[0], y = node.operands.back();
    if (!result.is_known() || function_.type(node.result()).bytes() != 4) return {};
    const auto add = [&](ir::Value term, u64 factor) {
      result.per_cube += formula(term).per_cube * static_cast<u32>(factor);
      result.per_unit += formula(term).per_unit * static_cast<u32>(factor);
    };
    if (node.op == Op::add || node.op == Op::sub) {
      add(x, 1);
      add(y, node.op == Op::add ? 1 : ~u64{0});
    } else if (node.op == Op::mul && (function_.is_constant(x) || function_.is_constant(y))) {
      function_.is_constant(x) ? add(y, function_.constant_bits(x)) : add(x, function_.constant_bits(y));
    } else if (node.op == Op::cast || node.op == Op::bit_cast) {
      add(x, 1);
    } else {
      return {};
    }
    return result;
  }

  /// The formula of a function of these values, without its multiples.
  RowFormula combine(Span<ir::Value> values) const {
    RowFormula result{Variation::launch};
    for (const ir::Value value : values) {
      result.variation = std::max(result.variation, formula(value).variation);
      result.is_assumed |= formula(value).is_assumed;
    }
    return result;
  }

  bool is_edge_test(ir::Value left, ir::Value right) const {
    return (follows_position(left) && formula(right).is_constant()) ||
           (follows_position(right) && formula(left).is_constant());
  }

  void visit_condition(const ir::Node& node) {
    const ir::Value condition = node.result();
    if (node.op == Op::constant) return;
    std::optional<Expectation> expected = expectations_[condition];
    if (expected && formula(condition).is_constant()) {
      assume(*expected, {condition});
    } else if ((node.op == Op::less || node.op == Op::equal || node.op == Op::not_equal) &&
               is_edge_test(node.operands[0], node.operands[1])) {
      if (!expected) expected = {.truth = guess(node)};
      assume(*expected, node.operands, node.op);
    } else {
      return combine_truths(node);
    }
    truths_[condition.id] = expected->truth;
  }

  /// The outcome of an edge test far from the edges. A wrong guess only leaves more units to the general code.
  bool guess(const ir::Node& test) const {
    if (test.op != Op::less) return test.op == Op::not_equal;
    const bool is_upper_bound = follows_position(test.operands[0]);
    const ir::Value bound = test.operands[is_upper_bound ? 1 : 0];
    const bool is_lower_edge =
        function_.is_constant(bound) && static_cast<i64>(function_.constant_bits(bound)) <= max_halo;
    return is_upper_bound != is_lower_edge;
  }

  void combine_truths(const ir::Node& node) {
    if (node.op != Op::bit_not && node.op != Op::bit_and && node.op != Op::bit_or) return;
    const std::optional<bool> a = truth(node.operands[0]), b = truth(node.operands.back());
    if (a && b) truths_[node.result().id] = node.op == Op::bit_not ? !*a : node.op == Op::bit_and ? *a && *b : *a || *b;
  }

  /// An index that is clamped or wrapped at the edges follows the position between them.
  void visit_choice(const ir::Node& node) {
    ir::Value& chosen = chosen_[node.result().id];
    if (node.op == Op::select) {
      if (const std::optional<bool> known = truth(node.operands[0])) chosen = node.operands[*known ? 1 : 2];
    } else if ((node.op == Op::min || node.op == Op::max) && is_edge_test(node.operands[0], node.operands[1])) {
      const bool is_first = follows_position(node.operands[0]);
      chosen = node.operands[is_first ? 0 : 1];
      const ir::Value bound = node.operands[is_first ? 1 : 0];
      assume({.truth = false}, {node.op == Op::min ? bound : chosen, node.op == Op::min ? chosen : bound});
    }
    if (!chosen) return;
    formulas_[node.result().id] = formula(chosen);
    formulas_[node.result().id].is_assumed = true;
  }

  void assume(Expectation expected, Span<ir::Value> operands, Op op = Op::less) {
    const RowFormula of_operands = combine(operands);
    expected.is_guard &= !of_operands.is_assumed;
    all_.push_back({expected, of_operands.variation, operands[0], operands.size() > 1 ? operands[1] : ir::Value{}, op});
  }

  const ir::Function& function_;
  const Expectations expectations_{function_};
  std::vector<RowFormula> formulas_;  // by value, like the next two
  std::vector<std::optional<bool>> truths_;
  std::vector<ir::Value> chosen_;
  std::vector<Assumption> all_;
};

}  // namespace cube::codegen::cpu
