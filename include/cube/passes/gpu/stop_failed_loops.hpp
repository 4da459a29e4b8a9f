// Makes units leave their open-ended loops once an access of the launch has failed.
#pragma once

#include <algorithm>
#include <cube/ir/rewriter.hpp>

namespace cube::ir {

/// Whether the node goes round a loop that has no counter. A loop without such a node runs only once.
inline bool repeats_open_loop(const Function& function, const Node& node) {
  return node.op == Op::continue_ && function.jump_target(node).op == Op::loop;
}

class FailedLoopStopper final : public Rewriter {
 public:
  explicit FailedLoopStopper(const Function& function) : Rewriter(function), open_loops_(function.region_count()) {
    for (const Node& node : function.nodes()) {
      if (repeats_open_loop(function, node)) open_loops_.insert(function.jump_target(node).regions[0]);
    }
  }

 private:
  void rewrite_region(RegionId region) override {
    if (open_loops_.contains(region)) builder.add(Op::exit_if_failed, {});
    Rewriter::rewrite_region(region);
  }

  IdSet open_loops_;  // their bodies
};

inline bool has_loops_that_may_fail(const Function& function) {
  return !function.capabilities().stops_at_first_failure && may_fail(function) &&
         std::ranges::any_of(function.nodes(), [&](const Node& node) { return repeats_open_loop(function, node); });
}

/// A failed read gives zero and is reported only when the unit ends. So without this, a search for a non-zero element
/// would run off the end forever, and so would a loop that waits for the unit that failed. A counted loop ends by
/// itself.
inline Function stop_failed_loops(const Function& function) { return FailedLoopStopper(function).run(); }

}  // namespace cube::ir
