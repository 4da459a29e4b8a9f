// Estimates how long the target's compiler takes for a function.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/fault_sites.hpp>

namespace cube::ir {

struct CompileCost {
  u64 ops = 0, checks = 0, branches = 0;

  /// Of a finished trace, or of what the passes have made of one.
  static CompileCost of(const Function& function) {
    CompileCost cost;
    for (const Node& node : function.nodes()) {
      cost.ops += node.op != Op::constant;
      cost.checks += node.op == Op::report || (is_guard(node.op) && bounds_mode(function, node) != Bounds::unchecked);
      cost.branches += !node.regions.empty();
    }
    return cost;
  }

  /// A check, with the branch that it may have, takes a compiler about as long as ten other ops.
  u64 weight() const { return ops + 10 * std::max(checks, branches); }
};

}  // namespace cube::ir
