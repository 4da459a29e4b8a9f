// Makes units leave their open-ended loops once an access of the launch has failed.
#pragma once

#include <cube/ir/rewriter.hpp>

namespace cube::ir {

class FailedLoopStopper final : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void rewrite_region(RegionId region) override {
    if (region != Function::body && source.owner(region).op == Op::loop) builder.add(Op::exit_if_failed, {});
    Rewriter::rewrite_region(region);
  }
};

inline bool has_loops_that_may_fail(const Function& function) {
  return !function.capabilities().stops_at_first_failure && contains(function, Op::report) &&
         contains(function, Op::loop);
}

/// A failed read gives zero and is reported only when the unit ends. So without this, a search for a non-zero element
/// would run off the end forever, and so would a loop that waits for the unit that failed. A counted loop ends by
/// itself.
inline Function stop_failed_loops(const Function& function) { return FailedLoopStopper(function).run(); }

}  // namespace cube::ir
