// The passes between a finished trace and generated code, in order.
#pragma once

#include <cube/ir/compile_cost.hpp>
#include <cube/ir/dead_code.hpp>
#include <cube/passes/barrier_checks.hpp>
#include <cube/passes/bounds_checks.hpp>
#include <cube/passes/common_subexpressions.hpp>
#include <cube/passes/constant_offsets.hpp>
#include <cube/passes/fold.hpp>
#include <cube/passes/invariant_division.hpp>
#include <cube/passes/known_conditions.hpp>
#include <cube/passes/launch_info.hpp>
#include <cube/passes/narrow_indices.hpp>
#include <cube/passes/open_loops.hpp>
#include <cube/passes/plane_masks.hpp>
#include <cube/passes/roll_loops.hpp>
#include <cube/passes/scalar_replacement.hpp>
#include <cube/passes/shuffle_checks.hpp>
#include <cube/passes/slots_to_ssa.hpp>
#include <cube/passes/stop_failed_loops.hpp>
#include <memory>

namespace cube::ir {

struct Pass {
  const char* name;
  Function (*run)(const Function&);
  bool (*is_needed)(const Function&) = nullptr;  ///< Without one, it always is.
};

/// These do what the target's compiler cannot know to do. The rest is left to it.
inline constexpr Pass rewriting_passes[] = {
    {"bounds checks", insert_bounds_checks},
    {"scalar replacement", replace_aggregates},
    {"slots to SSA", slots_to_ssa},
    {"shuffle checks", check_shuffles, may_shuffle_from_absent_unit},
    {"folding", fold},
    {"common subexpressions", merge_common_subexpressions},
    {"narrowing", narrow_indices, can_narrow_indices},
    {"common subexpressions after narrowing", merge_common_subexpressions, can_narrow_indices},
    {"known conditions", propagate_conditions},
    {"folding again", fold},
    {"invariant division", replace_invariant_division, has_invariant_division},
    {"constant offsets", separate_constant_offsets},
    {"common subexpressions again", merge_common_subexpressions},
    {"open loops", open_counted_loops, wants_open_loops},
    {"dead code", remove_dead_code},
    {"barrier checks", check_barriers, may_miss_barrier},
    {"failed loops", stop_failed_loops, has_loops_that_may_fail},
    {"plane masks", derive_plane_masks, has_plane_mask},
};

/// Is shown the function after each pass. Tests verify and run it there.
using Observer = void (*)(const char* pass, const Function&);

/// The first of them must always be needed.
inline Function run_passes(const Function& start, const Pass* first, const Pass* end, Observer observe = nullptr) {
  Function function(start.signature);
  for (const Pass* pass = first; pass != end; ++pass) {
    if (pass != first && pass->is_needed != nullptr && !pass->is_needed(function)) continue;
    function = pass->run(pass == first ? start : function);
    if (observe != nullptr) observe(pass->name, function);
  }
  return function;
}

inline const Pass* narrowing_pass() {
  const Pass* pass = rewriting_passes;
  while (pass->name != std::string_view("narrowing")) ++pass;
  return pass;
}

/// A finished trace with its host loops rolled up, or null if it compiles in a second or two as it is. Only the passes
/// show how many checks are left, so they are tried on each candidate. The means that cost more at run time come later.
inline std::unique_ptr<Function> roll_if_slow_to_compile(const Function& traced) {
  constexpr u64 slow = 24'000;
  // Checks take the time that grows fastest, above all on a processor. Under Bounds::mask they become branches.
  const auto weigh = [](const Function& function) {
    const CompileCost cost = CompileCost::of(function);
    const bool masks = function.signature.options.bounds == Bounds::mask;
    return cost.ops +
           (function.signature.is_for_processor() ? 100 : 30) * std::max(cost.checks, masks ? cost.branches : 0);
  };
  const auto weight_when_lowered = [&](const Function& function) {
    return weigh(run_passes(function, rewriting_passes, std::end(rewriting_passes)));
  };
  std::unique_ptr<Function> best;
  u64 weight = weigh(traced);
  bool is_estimate = true;
  for (const rolling::Means means : {rolling::Means::counter, rolling::Means::tables, rolling::Means::memory}) {
    // On a processor, what does not fit the registers is in memory anyway.
    u64 bearable = means == rolling::Means::memory && !traced.signature.is_for_processor() ? 4 * slow : slow;
    while (weight > bearable) {
      const Function& before = best != nullptr ? *best : traced;
      auto rolled = std::make_unique<Function>(roll_loops(before, means));
      if (rolled->node_count() > before.node_count() / 10 * 9) break;
      if (std::exchange(is_estimate, false)) weight = weight_when_lowered(traced);
      const u64 now = weight > bearable ? weight_when_lowered(*rolled) : weight;
      if (now > weight / 10 * 9) break;
      best = std::move(rolled), weight = now, bearable = slow;
    }
  }
  return best;
}

/// The first part of `lower`, for a narrow geometry. A launch that does not meet the `precondition` needs the kernel
/// lowered for a wide one, and can learn that without compiling anything.
inline Function lower_until_narrow(const Function& traced, narrowing::Precondition& precondition) {
  const std::unique_ptr<Function> rolled = roll_if_slow_to_compile(traced);
  return narrow_indices(run_passes(rolled != nullptr ? *rolled : traced, rewriting_passes, narrowing_pass()),
                        precondition);
}

/// It takes a finished trace, or goes on from `lower_until_narrow`.
inline Function lower(const Function& traced, Observer observe = nullptr) {
  const Pass* const first = traced.index_type() == Scalar::u32 ? narrowing_pass() + 1 : rewriting_passes;
  const std::unique_ptr<Function> rolled = first == rewriting_passes ? roll_if_slow_to_compile(traced) : nullptr;
  if (rolled != nullptr && observe != nullptr) observe("rolled loops", *rolled);
  Function function = run_passes(rolled != nullptr ? *rolled : traced, first, std::end(rewriting_passes), observe);
  lay_out_launch_info(function);
  if (observe != nullptr) observe("launch information", function);
  return function;
}

}  // namespace cube::ir
