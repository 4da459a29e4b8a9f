// Proves that a launch stores to every element of an argument, from the formulas of its stores and its sizes.
//
// An index must be an affine function of *counters*: the unit's and the cube's positions, and the iterations of loops.
// Its factors form a mixed radix, in which any element's position can be written. The element is reached if each digit
// is in its counter's range and the store's conditions hold for all such digits. Counters that are not in the index are
// taken to be 0. A *series* of stores whose constant terms are evenly spaced, as in an unrolled loop or for a struct's
// members, counts as one store with a further digit.
#pragma once

#include <algorithm>
#include <cube/core/launch.hpp>
#include <cube/ir/analysis/store_formulas.hpp>
#include <cube/ir/evaluate.hpp>
#include <vector>

namespace cube::detail {

class CoverageProof {
 public:
  /// `numbers` has the launch's cubes along x, y and z, and then the value of each term that is launch information.
  CoverageProof(const ir::StoreFormulas& formulas, const Dim3& units, Span<u64> numbers) : formulas_(formulas) {
    for (u32 axis = 0; axis < 3; ++axis) {
      extents_[axis] = along(units, axis);
      extents_[3 + axis] = numbers[axis];
    }
    const u64* next = numbers.begin() + 3;
    for (const Term& term : formulas.terms)
      values_.push_back(is_launch_info(term.op) ? Affine{true, *next++} : evaluate(term));
  }

  /// Whether the launch stores to all `bytes` of this argument.
  bool fills(u32 parameter, u64 bytes) {
    for (u32 size = 1; bytes % size == 0 && size <= max_element_bytes; size *= 2) {
      stores_.clear();
      for (const Store& store : formulas_.stores) {
        if (store.parameter == parameter && store.element_bytes == size && may_happen(store)) stores_.push_back(&store);
      }
      if (stores_reach(bytes / size)) return true;
    }
    return false;
  }

 private:
  using Op = ir::Op;
  using Term = ir::StoreFormulas::Term;
  using Store = ir::StoreFormulas::Store;
  using Condition = ir::StoreFormulas::Condition;

  static constexpr u32 max_counters = 12, no_counter = ir::no_id;
  static constexpr u32 max_element_bytes = max_vector_width * sizeof(u64);

  /// `base` plus each counter times its factor. It can be negative only if all factors are 0.
  struct Affine {
    bool is_known = false;
    u64 base = 0;
    u64 factors[max_counters] = {};

    bool is_uniform() const {
      return is_known && std::all_of(factors, factors + max_counters, [](u64 factor) { return factor == 0; });
    }
    bool is_non_negative() const { return is_known && base >> 63 == 0; }
  };

  struct Digit {
    u32 counter;  ///< `no_counter` for the digit that picks a store of a series
    u64 factor;
    u64 limit = 0;  ///< an exclusive bound on what this digit and the lower ones add up to
  };

  Affine evaluate(const Term& term) {
    if (term.op == Op::constant) return {true, term.attributes.get<ir::ConstantAttributes>().bits};
    if (term.op == Op::cube_count) return {true, extents_[3 + term.attributes.get<ir::AxisAttributes>().axis]};
    if (term.op == Op::unit_index) return with_counter({true}, term.attributes.get<ir::AxisAttributes>().axis, 1);
    if (term.op == Op::cube_index) return with_counter({true}, 3 + term.attributes.get<ir::AxisAttributes>().axis, 1);
    if (term.op == Op::guard) return {};

    const auto operand = [&](int i) { return values_[term.operands[term.operands[i] != ir::no_id ? i : 0]]; };
    const Affine a = operand(0), b = operand(1), c = operand(2);
    if (term.op == Op::guard_nonzero) return b.is_uniform() && b.base != 0 ? a : Affine();
    if (term.op != Op::for_ && a.is_uniform() && b.is_uniform() && c.is_uniform()) {
      Affine result{true};
      ir::evaluate(term.op,
                   {formulas_.terms[term.operands[0]].type, term.type, 1, &result.base, &a.base, &b.base, &c.base});
      return result;
    }
    if (!a.is_non_negative() || !b.is_non_negative() || !c.is_non_negative() || !is_integer(term.type)) return {};
    if (term.op == Op::for_) {
      if (!b.is_uniform() || !c.is_uniform() || c.base == 0 || counters_ == max_counters) return {};
      extents_[counters_] = divide_up(b.base, c.base);
      return with_counter(a, counters_++, c.base);
    }
    if (term.op == Op::cast) return multiply_add(term.type, a, 1, {});
    if (term.op == Op::add) return multiply_add(term.type, a, 1, b);
    if (term.op == Op::mul && a.is_uniform()) return multiply_add(term.type, b, a.base, {});
    if (term.op == Op::mul && b.is_uniform()) return multiply_add(term.type, a, b.base, {});
    return {};
  }

  Affine with_counter(Affine from, u32 counter, u64 step) const {
    from.factors[counter] = extents_[counter] > 1 ? step : 0;
    return from;
  }

  /// `a * times + b`, or unknown if that can overflow.
  Affine multiply_add(Scalar type, const Affine& a, u64 times, const Affine& b) const {
    Affine result{true, saturating_sum(saturating_product(a.base, times), b.base)};
    u64 max_value = result.base;
    for (u32 k = 0; k < counters_; ++k) {
      result.factors[k] = saturating_sum(saturating_product(a.factors[k], times), b.factors[k]);
      max_value = saturating_sum(max_value, saturating_product(result.factors[k], extents_[k] - 1));
    }
    return max_value <= highest(type) && max_value >> 63 == 0 ? result : Affine();
  }

  /// False for a store in a branch that the launch's arguments rule out. Such a store could only break up a series.
  bool may_happen(const Store& store) const {
    return values_[store.index].is_non_negative() &&
           std::none_of(store.conditions.begin(), store.conditions.end(), [&](const Condition& each) {
             return values_[each.term].is_uniform() && (values_[each.term].base != 0) != each.holds;
           });
  }

  bool stores_reach(u64 count) {
    // The first elements may each have a store of their own.
    for (u64 done = 0;; ++done) {
      bool has_next = false;
      for (const Store* const store : stores_) {
        if (base_of(*store) != done) continue;
        if (reaches({store}, count - done) || reaches(series_from(*store), count - done)) return true;
        has_next = has_next || reaches({store}, 1);
      }
      if (!has_next) return false;
    }
  }

  /// `first`, and the stores with the same factors whose bases are evenly spaced after its own.
  std::vector<const Store*> series_from(const Store& first) const {
    std::vector<const Store*> series{&first};
    const u64* const factors = values_[first.index].factors;
    for (u64 step = 0;;) {
      const u64 base = base_of(*series.back());
      const Store* next = nullptr;
      for (const Store* const other : stores_) {
        const Affine& index = values_[other->index];
        if (index.base <= base || !std::equal(factors, factors + max_counters, index.factors)) continue;
        if (step != 0 ? index.base - base == step : next == nullptr || index.base < base_of(*next)) next = other;
      }
      if (next == nullptr) return series;
      step = base_of(*series.emplace_back(next)) - base;
    }
  }

  u64 base_of(const Store& store) const { return values_[store.index].base; }

  /// Whether the series stores to each of `count` elements from its base on.
  bool reaches(const std::vector<const Store*>& series, u64 count) {
    const Store& first = *series[0];
    std::vector<Digit> radix;
    const auto insert = [&](u32 counter, u64 factor) {
      if (factor == 0 || factor >= count) return;
      const auto place =
          std::find_if(radix.begin(), radix.end(), [&](const Digit& digit) { return digit.factor > factor; });
      radix.insert(place, {counter, factor});
    };
    for (u32 k = 0; k < counters_; ++k) {
      if (!is_excluded(first, k)) insert(k, values_[first.index].factors[k]);
    }
    const u64 step = series.size() > 1 ? base_of(*series[1]) - base_of(first) : 0;
    insert(no_counter, step);
    if (count > 1 && (radix.empty() || radix[0].factor != 1)) return false;

    u64 needed_stores = 1;
    for (std::size_t i = 0; i < radix.size(); ++i) {
      Digit& digit = radix[i];
      digit.limit = i + 1 < radix.size() ? radix[i + 1].factor : count;
      const u64 needed = (digit.limit - 1) / digit.factor + 1;
      if (needed > (digit.counter == no_counter ? series.size() : extents_[digit.counter])) return false;
      if (digit.counter == no_counter) needed_stores = needed;
    }
    for (u64 k = 0; k < needed_stores; ++k) {
      digits_.clear();
      for (const Digit& digit : radix) {
        if (digit.counter != no_counter)
          digits_.push_back({digit.counter, digit.factor, std::min(digit.limit, count - k * step)});
      }
      for (const Condition& each : series[k]->conditions) {
        if (!is_always(each.term, each.holds)) return false;
      }
    }
    return true;
  }

  /// Whether the counter must be 0 for a guard to hold, as in a launch with more cubes along an axis than it needs.
  bool is_excluded(const Store& store, u32 counter) const {
    return std::any_of(store.conditions.begin(), store.conditions.end(), [&](const Condition& each) {
      const Term& term = formulas_.terms[each.term];
      return term.op == Op::guard && values_[term.operands[0]].factors[counter] >= values_[term.operands[1]].base;
    });
  }

  /// An upper bound on the value. Adjacent digits whose factors in it are proportional to those in the index share one
  /// limit, which makes the bound tighter.
  u64 upper_bound(const Affine& value) const {
    u64 total = value.base;
    for (std::size_t first = 0, last = 0; first < digits_.size(); first = ++last) {
      const Digit& low = digits_[first];
      const u64 weight = value.factors[low.counter];
      const auto is_proportional = [&](const Digit& digit) {
        return digit.factor % low.factor == 0 &&
               value.factors[digit.counter] == saturating_product(weight, digit.factor / low.factor);
      };
      while (last + 1 < digits_.size() && is_proportional(digits_[last + 1])) ++last;
      total = saturating_sum(total, saturating_product(weight, (digits_[last].limit - 1) / low.factor));
    }
    return total;
  }

  bool is_below(u32 a, u32 b, bool or_equal) const {
    if (!values_[a].is_non_negative() || !values_[b].is_non_negative()) return false;
    return upper_bound(values_[a]) < values_[b].base + (or_equal ? 1 : 0);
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
  std::vector<Affine> values_;        // by term
  std::vector<const Store*> stores_;  // of one size, to the argument in question
  std::vector<Digit> digits_;         // by rising factor
  u32 steps_left_ = 1 << 16;          // Conditions share terms, so following them all could take exponential time.
};

}  // namespace cube::detail
