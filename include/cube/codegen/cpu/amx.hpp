// The helper code of a kernel that uses AMX. ir/intrinsics/amx.hpp describes the layout of the operands.
#pragma once

namespace cube::codegen::cpu {

/// A thread has one tile configuration, which other libraries set too, some of them only once. So a `TileScope` loads
/// its own, with eight tiles of 16 rows of 64 bytes, and afterwards restores the previous one. If there was none, it
/// releases the tiles.
///
/// Tiles 0 to 3 hold the accumulators, 4 and 5 hold `a`, and 6 and 7 hold `b`. The CPU does not rename tile registers,
/// so a load waits for the last use of its tile, and the instruction order keeps the two as far apart as it can. `a` is
/// loaded with a non-temporal hint, which leaves `b` in the L1 cache.
inline constexpr const char* amx_definitions = R"x(#define AMX(text, ...) asm volatile(text : : __VA_ARGS__ : "memory")
alignas(64) static const struct { u8 palette, start_row, reserved[14]; u16 bytes[16]; u8 rows[16]; } own_tiles = {
    1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
struct TileScope {
  alignas(64) char before[64];
  TileScope() { AMX("sttilecfg (%0); ldtilecfg (%1)", "r"(before), "r"(&own_tiles)); }
  ~TileScope() { if (before[0] != 0) AMX("ldtilecfg (%0)", "r"(before)); else AMX("tilerelease", ); }
};
INLINE void amx_multiply(u64 b_pitch, char* sums, char* a, char* left, char* right, u32 steps, bool adds) {
  if (adds) {
    AMX("tileloadd (%0,%1), %%tmm0; tileloadd 64(%0,%1), %%tmm1;"
        "tileloadd 2048(%0,%1), %%tmm2; tileloadd 2112(%0,%1), %%tmm3", "r"(sums), "r"(128ull));
  } else {
    AMX("tilezero %%tmm0; tilezero %%tmm1; tilezero %%tmm2; tilezero %%tmm3", );
  }
  for (; steps != 0; --steps, a += 2048, left += 16 * b_pitch, right += 16 * b_pitch) {
    AMX("tileloaddt1 (%0,%1), %%tmm4; tileloadd (%2,%4), %%tmm6; tdpbf16ps %%tmm6, %%tmm4, %%tmm0;"
        "tileloadd (%3,%4), %%tmm7; tdpbf16ps %%tmm7, %%tmm4, %%tmm1;"
        "tileloaddt1 1024(%0,%1), %%tmm5; tdpbf16ps %%tmm6, %%tmm5, %%tmm2; tdpbf16ps %%tmm7, %%tmm5, %%tmm3",
        "r"(a), "r"(64ull), "r"(left), "r"(right), "r"(b_pitch));
  }
  AMX("tilestored %%tmm0, (%0,%1); tilestored %%tmm1, 64(%0,%1);"
      "tilestored %%tmm2, 2048(%0,%1); tilestored %%tmm3, 2112(%0,%1)", "r"(sums), "r"(128ull));
})x";

}  // namespace cube::codegen::cpu
