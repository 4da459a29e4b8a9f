// The passes between a finished trace and generated code, in order.
#pragma once

#include <cube/ir/dead_code.hpp>
#include <cube/passes/bounds_checks.hpp>
#include <cube/passes/common_subexpressions.hpp>
#include <cube/passes/constant_offsets.hpp>
#include <cube/passes/fold.hpp>
#include <cube/passes/invariant_division.hpp>
#include <cube/passes/known_conditions.hpp>
#include <cube/passes/launch_info.hpp>
#include <cube/passes/open_loops.hpp>
#include <cube/passes/plane_masks.hpp>
#include <cube/passes/scalar_replacement.hpp>
#include <cube/passes/slots_to_ssa.hpp>
#include <cube/passes/stop_failed_loops.hpp>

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
    {"folding", fold},
    {"common subexpressions", merge_common_subexpressions},
    {"known conditions", propagate_conditions},
    {"folding again", fold},
    {"invariant division", replace_invariant_division, has_invariant_division},
    {"constant offsets", separate_constant_offsets},
    {"common subexpressions again", merge_common_subexpressions},
    {"open loops", open_counted_loops, wants_open_loops},
    {"dead code", remove_dead_code},
    {"failed loops", stop_failed_loops, has_loops_that_may_fail},
    {"plane masks", derive_plane_masks, has_plane_mask},
};

/// Is shown the function after each pass. Tests verify and run it there.
using Observer = void (*)(const char* pass, const Function&);

inline Function lower(const Function& traced, Observer observe = nullptr) {
  Function function(traced.signature);
  for (const Pass& pass : rewriting_passes) {
    if (pass.is_needed != nullptr && !pass.is_needed(function)) continue;
    function = pass.run(&pass == rewriting_passes ? traced : function);
    if (observe != nullptr) observe(pass.name, function);
  }
  lay_out_launch_info(function);
  if (observe != nullptr) observe("launch information", function);
  return function;
}

}  // namespace cube::ir
