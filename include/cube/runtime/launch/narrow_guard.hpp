// Tests, for each launch, the precondition under which a kernel's variant with 32-bit indices is correct.
#pragma once

#include <algorithm>
#include <atomic>
#include <cube/passes/narrowing/range_program.hpp>
#include <cube/runtime/launch/plan.hpp>
#include <utility>
#include <vector>

namespace cube::detail {

class NarrowGuard {
 public:
  /// Without a precondition, it admits every launch.
  void set_precondition(ir::narrowing::Precondition precondition) {
    precondition_ = std::move(precondition);
    cached_.ranges.resize(precondition_.terms.size());
    for (u32 id = 0; id < precondition_.terms.size(); ++id) {
      if (precondition_.terms[id].kind == ir::narrowing::Term::Kind::input) inputs_.push_back(id);
    }
  }

  bool admits(const Call& call, const Dim3& cubes) { return precondition_.requirements.empty() || test(call, cubes); }

 private:
  using Range = ir::narrowing::Range;

  struct Evaluation {
    std::vector<Range> ranges;
    bool is_current = false, holds = false;
  };

  /// The last evaluation is cached. A thread that finds it in use makes one of its own, and so never waits.
  bool test(const Call& call, const Dim3& cubes) {
    if (is_busy_.exchange(true, std::memory_order_acquire)) {
      Evaluation own{std::vector<Range>(precondition_.terms.size())};
      return update(own, call, cubes);
    }
    const bool holds = update(cached_, call, cubes);
    is_busy_.store(false, std::memory_order_release);
    return holds;
  }

  static u64 read(const ir::narrowing::Term& input, const Call& call, const Dim3& cubes) {
    // A launch of no cubes gets here only through `compile`.
    if (input.op == ir::Op::cube_count) return std::max<u64>(along(cubes, input.b), 1);
    const Argument& argument = call.arguments[input.a];
    return input.op == ir::Op::buffer ? argument.extent.bytes : argument.read(input.op, input.b);
  }

  /// Evaluates the precondition again only if an input has changed.
  bool update(Evaluation& evaluation, const Call& call, const Dim3& cubes) const {
    for (const u32 id : inputs_) {
      const Range range = Range::exactly(static_cast<i64>(read(precondition_.terms[id], call, cubes)));
      evaluation.is_current &= std::exchange(evaluation.ranges[id], range) == range;
    }
    if (!std::exchange(evaluation.is_current, true)) evaluation.holds = precondition_.holds(evaluation.ranges);
    return evaluation.holds;
  }

  ir::narrowing::Precondition precondition_;
  std::vector<u32> inputs_;
  Evaluation cached_;
  std::atomic<bool> is_busy_ = false;
};

}  // namespace cube::detail
