// Decides whether a kernel's unrolled loops are rerolled, and with which strategy.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/compile_cost.hpp>
#include <cube/passes/rolling/roll_loops.hpp>
#include <memory>
#include <utility>

namespace cube::ir {

/// Estimates compile time. The time for checks grows fastest, above all in the host's compiler. Under Bounds::mask they
/// become branches.
inline u64 rolling_weight(const Function& function) {
  const CompileCost cost = CompileCost::of(function);
  const bool masks = function.signature.options.bounds == Bounds::mask;
  return cost.ops + (function.signature.is_for_cpu() ? 100 : 30) * std::max(cost.checks, masks ? cost.branches : 0);
}

/// A finished trace with its loops rerolled, or null if it compiles in a second or two as it is. Only the other
/// passes show how many checks are left, so `rewrite` runs them on each candidate. The strategies that cost more at run
/// time come later.
inline std::unique_ptr<Function> roll_if_slow_to_compile(const Function& traced, Function (*rewrite)(const Function&)) {
  constexpr u64 slow = 24'000;
  std::unique_ptr<Function> best;
  u64 weight = rolling_weight(traced);
  bool is_estimate = true;
  for (const rolling::Strategy strategy :
       {rolling::Strategy::counter, rolling::Strategy::tables, rolling::Strategy::memory}) {
    // On a CPU, what does not fit the registers is in memory anyway.
    u64 limit = strategy == rolling::Strategy::memory && !traced.signature.is_for_cpu() ? 4 * slow : slow;
    while (weight > limit) {
      const Function& before = best != nullptr ? *best : traced;
      auto rolled = std::make_unique<Function>(roll_loops(before, strategy));
      if (rolled->node_count() > before.node_count() / 10 * 9) break;
      if (std::exchange(is_estimate, false)) weight = rolling_weight(rewrite(traced));
      const u64 rolled_weight = weight > limit ? rolling_weight(rewrite(*rolled)) : weight;
      if (rolled_weight > weight / 10 * 9) break;
      best = std::move(rolled);
      weight = rolled_weight;
      limit = slow;
    }
  }
  return best;
}

}  // namespace cube::ir
