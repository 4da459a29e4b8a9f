// Writes the loop that runs a stencil row by row, through all the cubes along x that a thread has taken.
//
// The inner loop is the steady state. Its rows' addresses are loop invariants, and it sweeps memory as a plain loop
// does.
#pragma once

#include <cube/codegen/cpu/context.hpp>
#include <cube/codegen/cpu/rows/limits.hpp>
#include <cube/codegen/cpu/rows/steady_state.hpp>
#include <cube/codegen/cpu/scheduler.hpp>
#include <string>

namespace cube::codegen::cpu {

namespace scheduler {

/// `first` is the first unit of the row in its cube, and `x` the position of the gang's first unit.
inline constexpr const char* steady_head = R"((char* const* __restrict buffers, const char* __restrict info,
    const u32* __restrict cubes, void* launch, u64 first_cube, u32 cube_y, u32 cube_z, u32 first, u64 x, u32 m) {
  const u32 cube_x = x / cube_width, unit_x = x % cube_width;
  const u64 cube = first_cube + cube_x;
)";

/// Runs the live part of a row, and returns the position of the gang that failed, or `no_failure`.
///
/// The general code runs whole gangs, so the steady part gives up those that it shares with it. Where a guard ends the
/// steady part instead, the gang at that edge runs under a mask.
inline constexpr const char* row_function = R"(
const u64 no_failure = ~0ull;
INLINE u64 run_row(char* const* __restrict buffers, const char* __restrict info, const u32* __restrict cubes,
                   Frame& f, void* launch, u64 first_cube, u32 y, u32 z, u32 first, Interval live, Interval steady) {
  enum { at_barrier, waiting, done, failed };
#define RUN_GENERAL(end) \
  for (; x < end; x += general_units) \
    if (gang(buffers, info, cubes, nullptr, f, launch, first_cube + x / cube_width, x / cube_width, y, z, \
             first + x % cube_width) == failed) return x
#define RUN_STEADY(version, m) \
  if (version(buffers, info, cubes, launch, first_cube, y, z, first, x, m) == failed) return x
#define UNITS_BELOW(end) ((1ull << (end - x < steady_units ? end - x : steady_units)) - 1)
  steady.intersect(live.begin, live.end);
  if (steady.begin != live.begin) steady.begin = (steady.begin + general_units - 1) / general_units * general_units;
  if (steady.end != live.end) steady.end = steady.end / general_units * general_units;
  u64 x = live.begin / general_units * general_units;
  if (LIKELY(steady.begin < steady.end)) {
    if (steady.begin != live.begin) RUN_GENERAL(steady.begin);
    x = steady.begin / steady_units * steady_units;
    if (x != steady.begin) {
      RUN_STEADY(edge_gang, UNITS_BELOW(steady.end) - UNITS_BELOW(steady.begin));
      x += steady_units;
    }
    for (const u64 end = steady.end / steady_units * steady_units; x < end; x += steady_units)
      RUN_STEADY(steady_gang, (1ull << steady_units) - 1);
    if (x < steady.end) RUN_STEADY(edge_gang, UNITS_BELOW(steady.end));
    if (steady.end == live.end) return no_failure;
  }
  RUN_GENERAL(live.end);
  return no_failure;
}

)";

/// The steady state ends at position 2^30, so that the origins of its indices fit in 32 bits with their sign.
///
/// A failure must be reported for the lowest cube that has one, so the remaining rows still run in the cubes before it.
inline constexpr const char* each_row = R"(  const u64 width = u64(cubes[0]) * cube_width;
  Limits of_launch{width, {0, width}, {0, 1 << 30}};
  limit_launch(of_launch, info, cubes, 0, 0, 0);
  bool has_failed = false;
  u32 y = begin / cubes[0] % cubes[1], z = begin / cubes[0] / cubes[1];
  for (u64 first_cube = begin - begin % cubes[0]; first_cube < end; first_cube += cubes[0]) {
    for (u32 first = 0; first < gangs * gang_units; first += cube_width) {
      Limits row = of_launch;
      row.live.intersect((begin > first_cube ? begin - first_cube : 0) * cube_width,
                         (end - first_cube < cubes[0] ? end - first_cube : cubes[0]) * cube_width);
      limit_row(row, info, cubes, y, z, first);
      if (row.live.begin >= row.live.end) continue;
      const u64 x = run_row(buffers, info, cubes, frames[0], launch, first_cube, y, z, first, row.live, row.steady);
      if (!LIKELY(x == no_failure)) has_failed = true, end = first_cube + x / cube_width;
    }
    if (++y == cubes[1]) y = 0, ++z;
  }
  return !has_failed;
}
)";

}  // namespace scheduler

/// Notes in `ctx` the origins of the indices that follow the position, and returns their definitions. With those, an
/// address is a pointer that is constant in the row plus the position. The C++ compiler cannot find that form itself,
/// because an index of 32 bits might wrap.
inline std::string hoist_indices(Context& ctx) {
  const Assumptions formulas(ctx.function);
  OriginWriter origins(ctx.function, formulas, ctx.prelude);
  for (const ir::Node& node : ctx.function.nodes()) {
    if (node.op != Op::offset) continue;
    const ir::Value index = ctx.gang.split_constant(node.operands[1]).first;
    if (formulas.follows_position(index) && !formulas.formula(index).is_assumed)
      ctx.origins[index.id] = origins.of(index);
  }
  return origins.definitions();
}

/// Wraps the statements of a version of the steady state.
inline std::string steady_function(const char* name, const std::string& statements) {
  return text({"INLINE int ", name, scheduler::steady_head, statements, "done:\n  return ",
               status_literal(GangStatus::done), ";\n}\n\n"});
}

/// All that follows the general function `gang`. `versions` defines `steady_gang` and `edge_gang`.
inline std::string row_entry_points(Context& ctx, const ThreadMemory& memory, const SteadyState& steady,
                                    const std::string& versions) {
  const auto limit = [&](const char* name, Variation variation) {
    return limit_function(name, variation, ctx.function, steady.assumptions, ctx.prelude);
  };
  return text({"const u32 cube_width = ", ctx.function.signature.geometry.units.x, ", general_units = ", ctx.gang.units,
               ", steady_units = ", steady.gang.units, ";\n", versions, limits_definitions,
               limit("limit_launch", Variation::launch), limit("limit_row", Variation::row), scheduler::row_function,
               entry_head(ctx, memory), scheduler::each_row});
}

}  // namespace cube::codegen::cpu
