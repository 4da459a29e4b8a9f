// The passes between a finished trace and generated code, in order.
#pragma once

#include <cube/ir/finish/dead_code.hpp>
#include <cube/passes/checks/barriers.hpp>
#include <cube/passes/checks/bounds.hpp>
#include <cube/passes/checks/shuffles.hpp>
#include <cube/passes/common_subexpressions.hpp>
#include <cube/passes/constant_offsets.hpp>
#include <cube/passes/fold.hpp>
#include <cube/passes/gpu/stop_failed_loops.hpp>
#include <cube/passes/invariant_division.hpp>
#include <cube/passes/known_conditions.hpp>
#include <cube/passes/launch_info.hpp>
#include <cube/passes/narrowing/narrow_indices.hpp>
#include <cube/passes/open_loops.hpp>
#include <cube/passes/rolling/roll_if_slow.hpp>
#include <cube/passes/rolling/struct_copies.hpp>
#include <cube/passes/scalar_replacement.hpp>
#include <cube/passes/slots_to_ssa.hpp>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#ifndef CUBE_NO_CUDA
#include <cube/passes/gpu/plane_masks.hpp>

#endif

namespace cube::ir {

struct Pass {
  const char* name;
  Function (*run)(const Function&);
  bool (*is_needed)(const Function&) = nullptr;  ///< If null, the pass always runs.
};

/// These lower cube's own abstractions, and use what only cube knows. The usual optimizations are left to the target's
/// compiler.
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
#ifndef CUBE_NO_CUDA
    {"plane masks", derive_plane_masks, has_plane_mask},
#endif
};

/// Is called after each pass. Tests verify and run the function there.
using Observer = void (*)(const char* pass, const Function&);

constexpr const Pass* narrowing_pass() {
  const Pass* pass = rewriting_passes;
  while (pass->name != std::string_view("narrowing")) ++pass;
  return pass;
}

/// Runs the passes from `first` up to `end`. The first runs whether it is needed or not.
inline Function run_passes(const Function& start, const Pass* first, const Pass* end, Observer observe = nullptr) {
  Function function(start.signature);
  for (const Pass* pass = first; pass != end; ++pass) {
    if (pass != first && pass->is_needed != nullptr && !pass->is_needed(function)) continue;
    function = pass->run(pass == first ? start : function);
    if (observe != nullptr) observe(pass->name, function);
  }
  return function;
}

/// Rerolls a finished trace's unrolled loops if it would be slow to compile, and runs the passes up to `end`.
inline Function rewrite_trace(const Function& finished, const Pass* end, Observer observe = nullptr) {
  std::optional<Function> with_copy_loops;
  if (may_copy_large_struct(finished)) with_copy_loops = roll_struct_copies(finished);
  const Function& traced = with_copy_loops ? *with_copy_loops : finished;
  const std::unique_ptr<Function> rolled = roll_if_slow_to_compile(
      traced, [](const Function& trial) { return run_passes(trial, rewriting_passes, std::end(rewriting_passes)); });
  if (rolled != nullptr && observe != nullptr) observe("rolled loops", *rolled);
  return run_passes(rolled != nullptr ? *rolled : traced, rewriting_passes, end, observe);
}

/// The first part of `lower`, for a narrow geometry. A launch that does not meet the `precondition` needs the kernel
/// lowered for a wide one, and can learn that without compiling anything.
inline Function lower_until_narrow(const Function& traced, narrowing::Precondition& precondition) {
  return narrow_indices(rewrite_trace(traced, narrowing_pass()), precondition);
}

inline Function lower(const Function& traced, Observer observe = nullptr);

/// A subroutine's loops must end after a failure anywhere in the program.
inline void lower_subroutines(Function& kernel, Observer observe) {
  auto lowered = std::make_shared<std::vector<Function>>();
  for (const Function& subroutine : subroutines_of(kernel)) {
    Function copy = Rewriter(subroutine).run();
    copy.signature.may_fail_elsewhere = may_fail(kernel);
    lowered->push_back(lower(copy, observe));
  }
  kernel.signature.subroutines = std::move(lowered);
}

/// Runs all the passes on a finished trace, or the remaining ones on the result of `lower_until_narrow`.
inline Function lower(const Function& traced, Observer observe) {
  const Pass* const end = std::end(rewriting_passes);
  const bool is_narrowed = traced.index_type() == Scalar::u32;
  Function function =
      is_narrowed ? run_passes(traced, narrowing_pass() + 1, end, observe) : rewrite_trace(traced, end, observe);
  if (function.signature.subroutines != nullptr) lower_subroutines(function, observe);
  lay_out_launch_info(function, function.capabilities().max_parameter_bytes);
  if (observe != nullptr) observe("launch information", function);
  return function;
}

}  // namespace cube::ir
