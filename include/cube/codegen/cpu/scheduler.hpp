// The fixed text around a kernel for a processor, which runs the gangs of each cube.
#pragma once

#include <cube/core/types.hpp>

namespace cube::codegen::cpu {

/// Why a gang's function returns. `scheduler::head` has the same list.
enum class Turn : u8 { at_barrier, waiting, done, failed };

namespace scheduler {

inline constexpr const char* gang_head = R"(
INLINE int gang(char* const* __restrict buffers, const char* __restrict info, const u32* __restrict cubes,
                char* __restrict shared, Frame& __restrict f, void* launch, u64 cube, u32 cube_x, u32 cube_y,
                u32 cube_z, u32 first) {
)";

/// For a gang whose checks are calls. It stays apart from the `setjmp`, which would keep it from being optimized.
inline constexpr const char* escaping_gang_head = R"(
APART int body(char* const* __restrict buffers, const char* __restrict info, const u32* __restrict cubes,
               char* __restrict shared, Frame& __restrict f, void* launch, u64 cube, u32 cube_x, u32 cube_y,
               u32 cube_z, u32 first, Escape* escape) {
)";

inline constexpr const char* escape = R"(
APART int gang(char* const* buffers, const char* info, const u32* cubes, char* shared, Frame& f, void* launch, u64 cube,
               u32 x, u32 y, u32 z, u32 first) {
  enum { at_barrier, waiting, done, failed };
  Escape escape;
  escape.launch = launch, escape.cube = cube;
  if (_setjmp(escape.jump) != 0) return failed;
  return body(buffers, info, cubes, shared, f, launch, cube, x, y, z, first, &escape);
}
)";

inline constexpr const char* head = R"(
extern "C" bool run(char* const* __restrict buffers, const char* __restrict info, const u32* __restrict cubes,
                    u64 begin, u64 end, char* memory, void* launch) {
  enum { at_barrier, waiting, done, failed };
)";

inline constexpr const char* each_cube =
    R"(  u32 x = begin % cubes[0], y = begin / cubes[0] % cubes[1], z = begin / cubes[0] / cubes[1];
  for (u64 cube = begin; cube < end; ++cube) {
)";

inline constexpr const char* one_by_one = R"(    for (u32 g = 0; g < gangs; ++g) {
      if (gang(buffers, info, cubes, memory, frames[0], launch, cube, x, y, z, g * gang_units) == failed) return false;
    }
)";

/// A barrier opens after a round in which no gang was waiting for something else. A loop that waits for another cube
/// may have barriers too, and then its gangs never end a turn as waiting.
inline constexpr const char* in_turns = R"(    for (u32 g = 0; g < gangs; ++g) frames[g].resume = frames[g].turn = 0;
    for (u32 left = gangs, waits = 0, rounds = 0; left != 0;) {
      const bool is_open = waits == 0;
      bool is_waiting = false;
      for (u32 g = 0; g < gangs; ++g) {
        u32 turn = frames[g].turn;
        if (turn == done || (turn == at_barrier && !is_open)) continue;
        frames[g].turn = turn = gang(buffers, info, cubes, memory, frames[g], launch, cube, x, y, z, g * gang_units);
        if (turn == failed) return false;
        left -= turn == done, is_waiting |= turn == waiting;
      }
      waits = is_waiting ? waits + 1 : 0;
      if ((waits % 64 == 63 || (has_waiting_loop && ++rounds % 1024 == 0)) && !pause(launch)) return false;
    }
)";

inline constexpr const char* tail = R"(    if (++x == cubes[0] && (x = 0, ++y == cubes[1])) y = 0, ++z;
  }
  return true;
}
)";

}  // namespace scheduler
}  // namespace cube::codegen::cpu
