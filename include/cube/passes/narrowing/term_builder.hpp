// Appends terms to a range program, merging equal ones and folding those that no launch changes.
#pragma once

#include <cube/ir/function.hpp>
#include <cube/ir/hash_table.hpp>
#include <cube/passes/narrowing/range_program.hpp>
#include <vector>

namespace cube::ir::narrowing {

class TermBuilder {
 public:
  using Kind = Term::Kind;

  const std::vector<Term>& terms() const { return terms_; }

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
  /// The union of two ranges. `a` may be `no_id`, which stands for the empty range.
  TermId hull(TermId a, TermId b) { return a == no_id ? b : make({.kind = Kind::hull, .a = a, .b = b}); }

  /// What `op` reads from a launch. A cube_count has only an axis.
  TermId input(Op op, ArgumentAttributes read, Range range) {
    return make({.kind = Kind::input, .op = op, .a = read.parameter, .b = read.axis, .range = range});
  }

  /// A value that a loop carries. `set_next` completes it once the loop's body has its terms.
  TermId carried(Scalar type, TermId first) {
    terms_.push_back({.kind = Kind::carried, .type = type, .a = first});
    return static_cast<TermId>(terms_.size() - 1);
  }
  void set_next(TermId carried_term, TermId next) { terms_[carried_term].b = next; }

 private:
  std::vector<Term> terms_;
  HashTable known_;
};

}  // namespace cube::ir::narrowing
