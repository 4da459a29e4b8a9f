// Proves that a launch stores to every element of an argument, from the formulas of its stores and its sizes.
//
// An index must be a sum of counters (the unit's and the cube's positions, and the rounds of loops) times factors. Any
// element is then reached by writing its position in the mixed radix of those factors, if each digit is in range and
// the conditions hold for all such digits. Counters that are not in the index stay 0.
#pragma once

#include <algorithm>
#include <cube/core/launch.hpp>
#include <cube/ir/evaluate.hpp>
#include <cube/ir/store_formulas.hpp>

namespace cube::detail {

class CoverageProof {
 public:
  /// `numbers` has the launch's cubes along x, y and z, and then the value of each term that is launch information.
  CoverageProof(const ir::StoreFormulas& formulas, const Dim3& units, Span<u64> numbers) : formulas_(formulas) {
    for (u32 axis = 0; axis < 3; ++axis) extents_[axis] = along(units, axis), extents_[3 + axis] = numbers[axis];
    const u64* next = numbers.begin() + 3;
    for (const Term& term : formulas.terms) values_.push_back(is_launch_info(term.op) ? Sum{true, *next++} : sum(term));
  }

  bool fills(u32 parameter, u64 bytes) {
    // The first elements may each have a store of their own.
    for (u64 done = 0;; ++done) {
      bool has_next = false;
      for (const Store& store : formulas_.stores) {
        if (store.parameter != parameter || bytes % store.element_bytes != 0) continue;
        if (!values_[store.index].is_known || values_[store.index].base != done) continue;
        if (reaches(store, bytes / store.element_bytes - done)) return true;
        has_next = has_next || reaches(store, 1);
      }
      if (!has_next) return false;
    }
  }

 private:
  using Op = ir::Op;
  using Term = ir::StoreFormulas::Term;
  using Store = ir::StoreFormulas::Store;

  static constexpr u32 max_counters = 12;

  /// `base` plus each counter times its factor. Only one without factors can be negative.
  struct Sum {
    bool is_known = false;
    u64 base = 0;
    u64 factors[max_counters] = {};

    bool is_uniform() const {
      return is_known && std::all_of(factors, factors + max_counters, [](u64 factor) { return factor == 0; });
    }
    bool is_natural() const { return is_known && base >> 63 == 0; }
  };

  struct Digit {
    u32 counter;
    u64 factor;
    u64 limit = 0;  ///< above what this digit and the lower ones add up to
  };

  Sum sum(const Term& term) {
    if (term.op == Op::constant) return {true, term.attributes.number};
    if (term.op == Op::cube_count) return {true, extents_[3 + term.attributes.axis]};
    if (term.op == Op::unit_index) return stepped({true}, term.attributes.axis, 1);
    if (term.op == Op::cube_index) return stepped({true}, 3 + term.attributes.axis, 1);
    if (term.op == Op::guard) return {};

    const auto operand = [&](int i) { return values_[term.operands[term.operands[i] != ir::no_id ? i : 0]]; };
    const Sum a = operand(0), b = operand(1), c = operand(2);
    if (term.op == Op::guard_nonzero) return b.is_uniform() && b.base != 0 ? a : Sum();
    if (term.op != Op::for_ && a.is_uniform() && b.is_uniform() && c.is_uniform()) {
      Sum result{true};
      ir::evaluate(term.op,
                   {formulas_.terms[term.operands[0]].type, term.type, 1, &result.base, &a.base, &b.base, &c.base});
      return result;
    }
    if (!a.is_natural() || !b.is_natural() || !c.is_natural() || !is_integer(term.type)) return {};
    if (term.op == Op::for_) {
      if (!b.is_uniform() || !c.is_uniform() || c.base == 0 || counters_ == max_counters) return {};
      extents_[counters_] = divide_up(b.base, c.base);
      return stepped(a, counters_++, c.base);
    }
    if (term.op == Op::cast) return combined(term.type, a, 1, {});
    if (term.op == Op::add) return combined(term.type, a, 1, b);
    if (term.op == Op::mul && a.is_uniform()) return combined(term.type, b, a.base, {});
    if (term.op == Op::mul && b.is_uniform()) return combined(term.type, a, b.base, {});
    return {};
  }

  Sum stepped(Sum from, u32 counter, u64 step) const {
    from.factors[counter] = extents_[counter] > 1 ? step : 0;
    return from;
  }

  /// `a * times + b`, unless that can wrap.
  Sum combined(Scalar type, const Sum& a, u64 times, const Sum& b) const {
    Sum result{true, saturating_sum(saturating_product(a.base, times), b.base)};
    u64 greatest = result.base;
    for (u32 k = 0; k < counters_; ++k) {
      result.factors[k] = saturating_sum(saturating_product(a.factors[k], times), b.factors[k]);
      greatest = saturating_sum(greatest, saturating_product(result.factors[k], extents_[k] - 1));
    }
    return greatest <= highest(type) && greatest >> 63 == 0 ? result : Sum();
  }

  /// Whether the store gets to each of `count` elements from its base on.
  bool reaches(const Store& store, u64 count) {
    digits_.clear();
    for (u32 k = 0; k < counters_; ++k) {
      const u64 factor = values_[store.index].factors[k];
      if (factor == 0 || factor >= count || is_excluded(store, k)) continue;
      const Digit* const place =
          std::find_if(digits_.begin(), digits_.end(), [&](const Digit& digit) { return digit.factor > factor; });
      digits_.replace(static_cast<std::size_t>(place - digits_.begin()), 0, {{k, factor}});
    }
    if (count > 1 && (digits_.empty() || digits_[0].factor != 1)) return false;
    for (std::size_t i = 0; i < digits_.size(); ++i) {
      Digit& digit = digits_[i];
      digit.limit = i + 1 < digits_.size() ? digits_[i + 1].factor : count;
      if ((digit.limit - 1) / digit.factor >= extents_[digit.counter]) return false;
    }
    return std::all_of(store.conditions.begin(), store.conditions.end(),
                       [&](const ir::StoreFormulas::Condition& each) { return is_always(each.term, each.holds); });
  }

  /// Whether the counter must be 0 for a guard to hold, as in a launch with more cubes along an axis than it needs.
  bool is_excluded(const Store& store, u32 counter) const {
    return std::any_of(store.conditions.begin(), store.conditions.end(), [&](const ir::StoreFormulas::Condition& each) {
      const Term& term = formulas_.terms[each.term];
      return term.op == Op::guard && values_[term.operands[0]].factors[counter] >= values_[term.operands[1]].base;
    });
  }

  /// A bound on the sum. Neighbouring digits that count in it as they do in the index share their limit.
  u64 greatest(const Sum& sum) const {
    u64 total = sum.base;
    for (std::size_t first = 0, last = 0; first < digits_.size(); first = ++last) {
      const Digit& low = digits_[first];
      const u64 weight = sum.factors[low.counter];
      const auto keeps_step = [&](const Digit& digit) {
        return digit.factor % low.factor == 0 &&
               sum.factors[digit.counter] == saturating_product(weight, digit.factor / low.factor);
      };
      while (last + 1 < digits_.size() && keeps_step(digits_[last + 1])) ++last;
      total = saturating_sum(total, saturating_product(weight, (digits_[last].limit - 1) / low.factor));
    }
    return total;
  }

  bool is_below(u32 a, u32 b, bool or_equal) const {
    if (!values_[a].is_natural() || !values_[b].is_natural()) return false;
    return greatest(values_[a]) < values_[b].base + (or_equal ? 1 : 0);
  }

  /// Whether a bool has this value for all the digits.
  bool is_always(u32 id, bool wanted) {
    if (values_[id].is_uniform()) return (values_[id].base != 0) == wanted;
    if (steps_left_ == 0) return false;
    --steps_left_;
    const Term& term = formulas_.terms[id];
    const u32 a = term.operands[0], b = term.operands[1], c = term.operands[2];
    switch (term.op) {
      case Op::guard: return wanted && is_below(a, b, false);
      case Op::less: return wanted ? is_below(a, b, false) : is_below(b, a, true);
      case Op::less_equal: return wanted ? is_below(a, b, true) : is_below(b, a, false);
      case Op::equal:
      case Op::not_equal: return wanted == (term.op == Op::equal) && is_below(a, b, true) && is_below(b, a, true);
      case Op::bit_not: return is_always(a, !wanted);
      case Op::bit_and:
      case Op::bit_or:
        return wanted == (term.op == Op::bit_and) ? is_always(a, wanted) && is_always(b, wanted)
                                                  : is_always(a, wanted) || is_always(b, wanted);
      case Op::select:
        return (is_always(a, true) && is_always(b, wanted)) || (is_always(a, false) && is_always(c, wanted));
      default: return false;
    }
  }

  const ir::StoreFormulas& formulas_;
  u64 extents_[max_counters] = {};  // of the units, the cubes, and then the loops
  u32 counters_ = 6;
  Seq<Sum> values_;           // by term
  Seq<Digit> digits_;         // by rising factor
  u32 steps_left_ = 1 << 16;  // Conditions share terms, so following them all could take exponential time.
};

}  // namespace cube::detail
