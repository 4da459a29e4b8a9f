// Finds where two traces of one lambda diverge, even if bodies were skipped or repeated in the second.
#pragma once

#include <algorithm>
#include <cube/lang/record/trace.hpp>
#include <vector>

namespace cube::detail {

/// A trace that has not been finished.
struct RawTrace {
  ir::Function function;
  BodyLog bodies;
};

class TraceComparison {
 public:
  /// `real` ran each body once. `other` may end early.
  TraceComparison(const RawTrace& real, const RawTrace& other)
      : a_(real.function), b_(other.function), counterparts_(other.function.value_count()) {
    const std::vector<Step> ours = steps_of(real), theirs = steps_of(other);
    std::vector<std::size_t> body_starts;
    std::size_t i = 0;
    for (std::size_t j = 0; j < theirs.size() && !differs; ++i, ++j) {
      const Kind kind = theirs[j].kind;
      if (i < ours.size() && ours[i].node != nullptr && ours[i].node->location.line != 0) at = ours[i].node->location;
      const Kind real_kind = kind == Kind::skip ? Kind::begin : kind == Kind::repeat ? Kind::end : kind;
      if (i == ours.size() || (ours[i].node == nullptr) != (theirs[j].node == nullptr) || ours[i].kind != real_kind) {
        differs = true;
      } else if (ours[i].node != nullptr) {
        differs = !match(*ours[i].node, *theirs[j].node);
      } else if (kind == Kind::skip) {
        i = end_of_body(ours, i);
        j = end_of_body(theirs, j);
      } else if (kind == Kind::begin) {
        body_starts.push_back(i);
      } else if (kind == Kind::repeat) {
        i = body_starts.back();
      } else {
        body_starts.pop_back();
      }
    }
  }

  bool differs = false;
  SourceLocation at;  ///< of the first op that differs, or else of the last that was compared

 private:
  using Kind = BodyLog::Kind;

  /// A node, or if that is null an event of the BodyLog.
  struct Step {
    const ir::Node* node;
    Kind kind;
  };

  /// Constants are left out, since each is made where it is first needed.
  static std::vector<Step> steps_of(const RawTrace& trace) {
    std::vector<Step> steps;
    auto event = trace.bodies.events.begin();
    for (const ir::Node& node : trace.function.nodes()) {
      for (; event != trace.bodies.events.end() && event->position == node.id; ++event)
        steps.push_back({nullptr, event->kind});
      if (node.op != ir::Op::constant) steps.push_back({&node, {}});
    }
    return steps;
  }

  static std::size_t end_of_body(const std::vector<Step>& steps, std::size_t i) {
    for (u32 depth = 1; depth != 0 && ++i < steps.size();) {
      if (steps[i].node == nullptr) depth = steps[i].kind == Kind::end ? depth - 1 : depth + 1;
    }
    return std::min(i, steps.size() - 1);
  }

  bool match(const ir::Node& a, const ir::Node& b) {
    if (a.op != b.op || !have_same_attributes(a, b) || a.operands.size() != b.operands.size() ||
        a.results.size() != b.results.size()) {
      return false;
    }
    for (std::size_t k = 0; k < a.operands.size(); ++k) {
      const ir::Value x = a.operands[k], y = b.operands[k];
      const bool is_same = a_.is_constant(x) ? b_.is_constant(y, a_.constant_bits(x)) && a_.type(x) == b_.type(y)
                                             : counterparts_[y.id] == x;
      if (!is_same) return false;
    }
    for (u32 k = 0; k < a.results.size(); ++k) {
      if (a_.type(a.results[k]) != b_.type(b.results[k])) return false;
      counterparts_[b.results[k].id] = a.results[k];
    }
    for (std::size_t k = 0; k < a.regions.size() && k < b.regions.size(); ++k) {
      const ir::Region &x = a_.region(a.regions[k]), &y = b_.region(b.regions[k]);
      if (x.labels != y.labels) return false;
      for (u32 n = 0; n < x.arguments.size(); ++n) counterparts_[y.arguments[n].id] = x.arguments[n];
    }
    return true;
  }

  /// Texts and tile sources are numbered in the order of their first use, which a skipped body changes.
  bool have_same_attributes(const ir::Node& a, const ir::Node& b) const {
    if (a.attributes.family() == ir::Family::tile_copy) return true;  // The source follows from the operands.
    ir::Attributes renumbered = b.attributes;
    if (const auto in_a = a.attributes.text(), in_b = b.attributes.text(); in_a && in_b) {
      if (a_.texts[*in_a] != b_.texts[*in_b]) return false;
      renumbered.set_text(*in_a);
    }
    return a.attributes == renumbered;
  }

  const ir::Function &a_, &b_;
  std::vector<ir::Value> counterparts_;  // maps the values of `b_` to those of `a_`
};

}  // namespace cube::detail
