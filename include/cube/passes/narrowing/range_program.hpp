// A small program that computes the ranges of a kernel's integers from the numbers of one launch.
#pragma once

#include <algorithm>
#include <cube/passes/narrowing/range.hpp>
#include <cube/support/span.hpp>
#include <utility>
#include <vector>

namespace cube::ir::narrowing {

using TermId = u32;

/// One step of the program. Only the `b` of a carried value may refer to a later one.
struct Term {
  enum class Kind : u8 {
    fixed,         ///< `range`
    input,         ///< what `op` gives for parameter `a` and axis `b`, which lies in `range`; for `buffer`, its bytes
    op,            ///< `op` on `a` and `b`
    hull,          ///< the union of `a` and `b`
    intersection,  ///< of `a` and `b`
    below,         ///< `a`, where it is at least `gap` below `b`
    above,         ///< `a`, where it is at least `gap` above `b`
    carried,       ///< by a loop: first `a`, and then `b`
  };

  Kind kind = Kind::fixed;
  Op op = Op::constant;
  Scalar type = Scalar::i64;
  u8 gap = 0;
  TermId a = 0, b = 0;
  Range range = {};

  bool has_operands() const { return kind != Kind::fixed && kind != Kind::input; }
  bool operator==(const Term&) const = default;

  /// For a term that has operands.
  Range apply(Range x, Range y) const {
    if (kind == Kind::op) return range_of_op(op, type, x, y);
    if (kind == Kind::intersection) return {std::max(x.low, y.low), std::min(x.high, y.high)};
    if (kind == Kind::below) return below(type, x, y, gap);
    return kind == Kind::above ? above(type, x, y, gap) : hull(x, y);
  }
};

class RangeEvaluator {
 public:
  /// The caller has put the ranges of the inputs into `ranges`, and this fills in the others.
  RangeEvaluator(Span<Term> terms, std::vector<Range>& ranges) : terms_(terms), ranges_(ranges) {}

  /// The ranges that loops carry are found by abstract interpretation: widening, by ever larger steps, up to a fixed
  /// point, and then a few plain iterations that shrink them again.
  void run() {
    u32 round = 0;
    while (widen_all(round)) ++round;
    for (u32 k = 0; round != 0 && k < shrinking_rounds; ++k) {
      for (TermId id = 0; id < terms_.size(); ++id) compute(id);
    }
  }

 private:
  static constexpr u32 exact_rounds = 3, rounds_to_31_bits = 6, max_rounds = 12, shrinking_rounds = 2;

  void compute(TermId id) {
    const Term& term = terms_[id];
    if (term.kind == Term::Kind::fixed) ranges_[id] = term.range;
    if (term.has_operands()) ranges_[id] = term.apply(ranges_[term.a], ranges_[term.b]);
  }

  /// Returns whether another round is needed.
  bool widen_all(u32 round) {
    bool has_grown = false;
    for (TermId id = 0; id < terms_.size(); ++id) {
      const Term& term = terms_[id];
      if (term.kind != Term::Kind::carried) {
        compute(id);
        continue;
      }
      const Range first = ranges_[term.a];
      const Range grown = round == 0 ? first : widen(term.type, hull(ranges_[id], first), ranges_[term.b], round);
      has_grown |= round == 0 || grown != ranges_[id];
      ranges_[id] = grown;
    }
    return has_grown;
  }

  static Range widen(Scalar type, Range known, Range next, u32 round) {
    const Range all = Range::of(type), word = Range::of(Scalar::i32);
    if (round >= max_rounds) return all;
    if (known.contains(next)) return known;
    if (round >= rounds_to_31_bits) return all;
    Range grown = hull(hull(known, next), Range::exactly(0));
    if (round < exact_rounds) return grown;
    if (next.high > known.high) grown.high = std::max(grown.high, std::min(word.high, all.high));
    if (grown.low < 0 && next.low < known.low) grown.low = std::min(grown.low, std::max(word.low, all.low));
    return grown;
  }

  Span<Term> terms_;
  std::vector<Range>& ranges_;
};

/// The values of a term must have this fit.
struct Requirement {
  TermId term;
  Fit fit;
};

/// What a launch must satisfy for a narrowed kernel to compute what the kernel says.
struct Precondition {
  std::vector<Term> terms;
  std::vector<Requirement> requirements;

  /// Keeps only the terms that the requirements depend on.
  static Precondition of(Span<Term> all, Span<Requirement> requirements) {
    std::vector<u8> is_needed(all.size());
    std::vector<TermId> pending, renumbered(all.size());
    for (const Requirement& requirement : requirements) pending.push_back(requirement.term);
    while (!pending.empty()) {
      const TermId id = pending.back();
      pending.pop_back();
      if (std::exchange(is_needed[id], 1) == 0 && all[id].has_operands())
        detail::append_range(pending, {all[id].a, all[id].b});
    }
    Precondition kept;
    for (TermId id = 0; id < all.size(); ++id) {
      renumbered[id] = static_cast<TermId>(kept.terms.size());
      if (is_needed[id] != 0) kept.terms.push_back(all[id]);
    }
    for (Term& term : kept.terms) {
      if (!term.has_operands()) continue;
      term.a = renumbered[term.a];
      term.b = renumbered[term.b];
    }
    for (const auto [term, fit] : requirements) kept.requirements.push_back({renumbered[term], fit});
    return kept;
  }

  /// `ranges` has a place for each term, and those of the inputs are filled in.
  bool holds(std::vector<Range>& ranges) const {
    RangeEvaluator(terms, ranges).run();
    return std::ranges::all_of(requirements, [&](Requirement each) { return fits(ranges[each.term], each.fit); });
  }
};

}  // namespace cube::ir::narrowing
