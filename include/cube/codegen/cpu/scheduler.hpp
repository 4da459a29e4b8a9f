// Writes the code around a kernel's body: the coroutine of one gang, and the loop that schedules a cube's gangs.
#pragma once

#include <cube/codegen/cpu/context.hpp>
#include <cube/ir/analysis/array_sizes.hpp>
#include <string>

namespace cube::codegen::cpu {

/// The offsets of what a thread's memory holds after the cube's shared arrays. Each is a multiple of 128, since clang
/// aligns a vector to its size, which may be that of two AVX-512 registers.
struct ThreadMemory {
  explicit ThreadMemory(const ir::Function& function)
      : has_votes(contains(function, Op::sync_cube_any)),
        named_barriers(detail::round_up(shared_bytes(function), 128)),
        votes(named_barriers + 128),
        frames(votes + (has_votes ? 128 : 0)) {}

  bool has_votes;
  u64 named_barriers, votes, frames;
};

namespace scheduler {

inline constexpr const char* gang_head =
    R"(int gang(char* const* __restrict buffers, const char* __restrict info, const u32* __restrict cubes,
                char* __restrict shared, Frame& __restrict f, void* launch, u64 cube, u32 cube_x, u32 cube_y,
                u32 cube_z, u32 first) {
)";

/// If checks fail by `longjmp`, the body is a function of its own, since compilers hardly optimize one with a `setjmp`.
inline constexpr const char* longjmp_gang_head = R"(
NOINLINE int body(char* const* __restrict buffers, const char* __restrict info, const u32* __restrict cubes,
               char* __restrict shared, Frame& __restrict f, void* launch, u64 cube, u32 cube_x, u32 cube_y,
               u32 cube_z, u32 first, Escape* escape) {
)";

inline constexpr const char* setjmp_wrapper = R"(
NOINLINE int gang(char* const* buffers, const char* info, const u32* cubes, char* shared, Frame& f, void* launch, u64 cube,
               u32 x, u32 y, u32 z, u32 first) {
  enum { at_barrier, waiting, done, failed };
  Escape escape;
  escape.launch = launch, escape.cube = cube;
  if (_setjmp(escape.jump) != 0) return failed;
  return body(buffers, info, cubes, shared, f, launch, cube, x, y, z, first, &escape);
}
)";

inline constexpr const char* run_head = R"(
extern "C" bool run(char* const* __restrict buffers, const char* __restrict info, const u32* __restrict cubes,
                    u64 begin, u64 end, char* memory, void* launch) {
  enum { at_barrier, waiting, done, failed };
)";

inline constexpr const char* each_cube =
    R"(  u32 x = begin % cubes[0], y = begin / cubes[0] % cubes[1], z = begin / cubes[0] / cubes[1];
  for (u64 cube = begin; cube < end; ++cube) {
)";

inline constexpr const char* sequential = R"(    for (u32 g = 0; g < gangs; ++g) {
      if (gang(buffers, info, cubes, memory, frames[0], launch, cube, x, y, z, g * gang_units) == failed) return false;
    }
)";

/// A barrier opens after a round in which no gang was waiting for anything else. If a loop that waits for another cube
/// contains barriers, its gangs may never suspend as `waiting`, so such a kernel also pauses by the round count.
inline constexpr const char* round_robin =
    R"(    for (u32 g = 0; g < gangs; ++g) frames[g].resume = frames[g].status = 0;
    for (u32 left = gangs, waits = 0, rounds = 0; left != 0;) {
      const bool is_open = waits == 0;
      bool is_waiting = false;
      for (u32 g = 0; g < gangs; ++g) {
        u32 status = frames[g].status;
        if (status == done || (status == at_barrier && !is_open)) continue;
        frames[g].status = status = gang(buffers, info, cubes, memory, frames[g], launch, cube, x, y, z, g * gang_units);
        if (status == failed) return false;
        left -= status == done, is_waiting |= status == waiting;
      }
      waits = is_waiting ? waits + 1 : 0;
      if ((waits % 64 == 63 || (has_waiting_loop && ++rounds % 1024 == 0)) && !pause(launch)) return false;
    }
)";

inline constexpr const char* run_tail = R"(    if (++x == cubes[0] && (x = 0, ++y == cubes[1])) y = 0, ++z;
  }
  return true;
}
)";

}  // namespace scheduler

/// Wraps the statements that `ctx` has collected in the function of a gang, preceded by the type of its frame. One
/// that `is_rare` stays out of line, so that it takes no registers from the loop around it.
inline std::string gang_function(const Context& ctx, const std::string& initial_mask, bool uses_longjmp, bool is_rare) {
  std::string code =
      text({"\nstruct Frame {\n  alignas(64) u32 resume;\n  u32 m, status;\n", ctx.values.frame, "};\n"});
  code +=
      uses_longjmp ? scheduler::longjmp_gang_head : text({is_rare ? "\nNOINLINE " : "\nINLINE ", scheduler::gang_head});
  append(code, {"  u32 m = ", initial_mask, ", rounds = 0;\n"});
  if (ctx.resume_points != 0) {
    code += "  switch (f.resume) {";
    for (u32 point = 1; point <= ctx.resume_points; ++point)
      append(code, {" case ", point, ": goto resume", point, ";"});
    code += " }\n";
  }
  append(code, {ctx.out.str(), "done:\n  return ", status_literal(GangStatus::done), ";\n}\n"});
  if (uses_longjmp) code += scheduler::setjmp_wrapper;
  return code;
}

/// The exported function `memory_bytes`, and the start of `run`. Gangs that never suspend share a frame.
inline std::string entry_head(const Context& ctx, const ThreadMemory& memory) {
  const u64 gangs = detail::divide_up(detail::volume(ctx.function.signature.geometry.units), ctx.gang.units);
  const bool suspends = ctx.resume_points != 0;
  std::string code = text({"extern \"C\" u64 memory_bytes() { return ", memory.frames, " + ", suspends ? gangs : 1,
                           " * sizeof(Frame); }\n", scheduler::run_head});
  append(code, {"  const u32 gangs = ", gangs, ", gang_units = ", ctx.gang.units, ";\n"});
  append(code, {"  Frame* const frames = (Frame*)(memory + ", memory.frames, ");\n"});
  return code;
}

/// The exported functions, for a kernel that runs cube by cube. Gangs that never suspend run one after another.
inline std::string entry_points(Context& ctx, const ThreadMemory& memory) {
  const bool suspends = ctx.resume_points != 0;
  std::string code = entry_head(ctx, memory);
  if (suspends) {
    append(code, {"  const bool has_waiting_loop = ", ctx.has_spin_loop ? "true" : "false", ";\n"});
    append(code, {"  const auto pause = ", ctx.prelude.import("pause", "bool", "void*"), ";\n"});
  }
  if (contains(ctx.function, Op::amx_multiply)) code += "  TileScope tiles;\n";
  code += scheduler::each_cube;
  if (contains(ctx.function, Op::named_barrier))
    append(code, {"    __builtin_memset(memory + ", memory.named_barriers, ", 0, 128);\n"});
  if (memory.has_votes && suspends) {
    append(code, {"    __builtin_memset(memory + ", memory.votes, ", 0, 16);\n",
                  "    for (u32 g = 0; g < gangs; ++g) frames[g].votes = 0;\n"});
  }
  return text({code, suspends ? scheduler::round_robin : scheduler::sequential, scheduler::run_tail});
}

}  // namespace cube::codegen::cpu
