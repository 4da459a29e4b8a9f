// Decides whether a kernel's host loops are rolled up again, and by which means.
#pragma once

#include <algorithm>
#include <cube/ir/analysis/compile_cost.hpp>
#include <cube/passes/rolling/roll_loops.hpp>
#include <memory>
#include <utility>

namespace cube::ir {

/// Checks take the time that grows fastest, above all on a processor. Under Bounds::mask they become branches.
inline u64 rolling_weight(const Function& function) {
  const CompileCost cost = CompileCost::of(function);
  const bool masks = function.signature.options.bounds == Bounds::mask;
  return cost.ops +
         (function.signature.is_for_processor() ? 100 : 30) * std::max(cost.checks, masks ? cost.branches : 0);
}

/// A finished trace with its host loops rolled up, or null if it compiles in a second or two as it is. Only the other
/// passes show how many checks are left, so `rewrite` runs them on each candidate. The means that cost more at run time
/// come later.
inline std::unique_ptr<Function> roll_if_slow_to_compile(const Function& traced, Function (*rewrite)(const Function&)) {
  constexpr u64 slow = 24'000;
  std::unique_ptr<Function> best;
  u64 weight = rolling_weight(traced);
  bool is_estimate = true;
  for (const rolling::Means means : {rolling::Means::counter, rolling::Means::tables, rolling::Means::memory}) {
    // On a processor, what does not fit the registers is in memory anyway.
    u64 bearable = means == rolling::Means::memory && !traced.signature.is_for_processor() ? 4 * slow : slow;
    while (weight > bearable) {
      const Function& before = best != nullptr ? *best : traced;
      auto rolled = std::make_unique<Function>(roll_loops(before, means));
      if (rolled->node_count() > before.node_count() / 10 * 9) break;
      if (std::exchange(is_estimate, false)) weight = rolling_weight(rewrite(traced));
      const u64 now = weight > bearable ? rolling_weight(rewrite(*rolled)) : weight;
      if (now > weight / 10 * 9) break;
      best = std::move(rolled), weight = now, bearable = slow;
    }
  }
  return best;
}

}  // namespace cube::ir
