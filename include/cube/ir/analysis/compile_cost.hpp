// How much work a function is for a target's compiler.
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
      const bool is_guard = node.op == Op::guard || node.op == Op::guard_nonzero;
      cost.checks += node.op == Op::report || (is_guard && mode_of(function, node) != Bounds::unchecked);
      cost.branches += !node.regions.empty();
    }
    return cost;
  }

  /// A check, with the branch that it may have, takes a compiler about as long as ten other ops.
  u64 weight() const { return ops + 10 * std::max(checks, branches); }
};

}  // namespace cube::ir
