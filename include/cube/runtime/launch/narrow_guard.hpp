// Tells, for each launch, whether a kernel's narrow variant would compute what the kernel says.
#pragma once

#include <atomic>
#include <cube/passes/narrowing/range_program.hpp>
#include <cube/runtime/launch/plan.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::detail {

class NarrowGuard {
 public:
  /// Without a precondition, it lets every launch pass.
  void expect(ir::narrowing::Precondition precondition) {
    precondition_ = std::move(precondition);
    latest_.ranges.resize(precondition_.terms.size());
    for (u32 id = 0; id < precondition_.terms.size(); ++id) {
      if (precondition_.terms[id].kind == ir::narrowing::Term::Kind::input) inputs_.push_back(id);
    }
  }

  bool admits(const Call& call, const Dim3& cubes) { return precondition_.requirements.empty() || test(call, cubes); }

 private:
  using Range = ir::narrowing::Range;

  struct Evaluation {
    std::vector<Range> ranges;
    bool is_done = false, holds = false;
  };

  /// A thread that finds another at the kept evaluation makes one of its own, and so never waits.
  bool test(const Call& call, const Dim3& cubes) {
    if (is_busy_.exchange(true, std::memory_order_acquire)) {
      Evaluation own{std::vector<Range>(precondition_.terms.size())};
      return update(own, call, cubes);
    }
    const bool holds = update(latest_, call, cubes);
    is_busy_.store(false, std::memory_order_release);
    return holds;
  }

  static u64 read(const ir::narrowing::Term& input, const Call& call, const Dim3& cubes) {
    // Only `compile` takes a launch of no cubes this far.
    if (input.op == ir::Op::cube_count) return std::max<u64>(along(cubes, input.b), 1);
    const Argument& argument = call.arguments[input.a];
    return input.op == ir::Op::buffer ? argument.extent.bytes : argument.read(input.op, input.b);
  }

  bool update(Evaluation& evaluation, const Call& call, const Dim3& cubes) const {
    for (const u32 id : inputs_) {
      const Range range = Range::exactly(static_cast<i64>(read(precondition_.terms[id], call, cubes)));
      evaluation.is_done &= std::exchange(evaluation.ranges[id], range) == range;
    }
    if (!std::exchange(evaluation.is_done, true)) evaluation.holds = precondition_.holds(evaluation.ranges);
    return evaluation.holds;
  }

  ir::narrowing::Precondition precondition_;
  std::vector<u32> inputs_;
  Evaluation latest_;
  std::atomic<bool> is_busy_ = false;
};

}  // namespace cube::detail
