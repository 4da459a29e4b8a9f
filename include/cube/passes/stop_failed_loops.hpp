// Makes a unit leave its open-ended loops once one of its accesses has failed.
#pragma once

#include <cube/ir/rewriter.hpp>
#include <vector>

namespace cube::ir {

class FailedLoopStopper final : public Rewriter {
 public:
  explicit FailedLoopStopper(const Function& function) : Rewriter(function), needs_test_(function.region_count()) {
    find_loops(Function::body);
  }

 private:
  /// The loops that need a test are those that hold a report, or follow one.
  void find_loops(RegionId region) {
    for (const NodeId id : source.region(region).nodes) {
      const Node& node = source.node(id);
      has_seen_report_ |= node.op == Op::report;
      for (const RegionId inner : node.regions) find_loops(inner);
      if (node.op == Op::loop) needs_test_[node.regions[0]] = has_seen_report_;
    }
  }

  void rewrite_region(RegionId region) override {
    if (needs_test_[region] != 0) builder.add(Op::exit_if_failed, {});
    Rewriter::rewrite_region(region);
  }

  std::vector<u8> needs_test_;
  bool has_seen_report_ = false;
};

/// A failed read gives zero and is told only when the unit ends, so without this a search for a non-zero element
/// would run off the end for ever. A counted loop ends by itself.
inline Function stop_failed_loops(const Function& function) { return FailedLoopStopper(function).run(); }

}  // namespace cube::ir
