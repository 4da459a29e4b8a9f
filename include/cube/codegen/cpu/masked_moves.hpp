// Defines the functions that load and store one vector under a mask. AVX2 can do so for lanes of 4 and 8 bytes, and
// AVX-512 for all.
#pragma once

#include <cube/codegen/cpu/prelude.hpp>
#include <cube/ir/type.hpp>
#include <string>

namespace cube::codegen::cpu {

inline std::string masked_instruction(const Prelude& prelude, Scalar type) {
  if (prelude.has_avx512) return text({"vmovdqu", bits_of(type)});
  return bytes_of(type) == 4 ? "vmaskmovps" : "vmaskmovpd";
}

/// The assembly operand for the bitmask `m`. AVX2 reads the top bit of each lane of a vector.
inline std::string mask_operand(const Prelude& prelude, Scalar type) {
  if (prelude.has_avx512) return "\"Yk\"(u16(m))";
  const std::string vector = text({"u", bits_of(type), "v"});
  return text({"\"x\"(SPLAT(", vector, ", m) << (", bits_of(type) - 1, " - IOTA(", vector, ")))"});
}

inline std::string masked_load(Prelude& prelude, Scalar type) {
  const std::string vector = vector_type(type), name = "load_" + vector;
  return prelude.define(
      name,
      {"INLINE ", vector, " ", name, "(char* p, u32 m) { ", vector, " r; asm(\"", masked_instruction(prelude, type),
       prelude.has_avx512 ? " %1, %0%{%2%}%{z%}" : " %1, %2, %0", "\" : \"=", prelude.vector_constraint(),
       "\"(r) : \"m\"(*(char(*)[sizeof r])p), ", mask_operand(prelude, type), "); return r; }"});
}

enum class MaskedStore : u8 {
  plain,
  out_of_line,
  at_edge,  ///< The active lanes are likely to be consecutive, and most of the vector.
};

/// On AMD's CPUs, AVX2's masked store takes dozens of cycles even if the mask is full or empty. So those masks bypass
/// it, and at an edge a run of lanes is stored as two halves that overlap.
inline std::string masked_store(Prelude& prelude, Scalar type, MaskedStore kind) {
  constexpr const char* halves = R"(const u32 size = sizeof x[0], half = sizeof x / 2;
  const u32 begin = __builtin_ctz(m) * size, end = (32 - __builtin_clz(m)) * size;
  if (LIKELY(end - begin == __builtin_popcount(m) * size && end - begin >= half))
    __builtin_memcpy(p + begin, (char*)&x + begin, half), __builtin_memcpy(p + end - half, (char*)&x + end - half, half);
  else )";
  const std::string vector = vector_type(type);
  const u64 all_lanes = ir::first_units(prelude.lanes);
  std::string shortcuts;
  if (!prelude.has_avx512) {
    shortcuts =
        kind == MaskedStore::at_edge
            ? text({"m &= ", all_lanes, "; if (m == 0) return; ", halves})
            : text({"m &= ", all_lanes, "; if (m == ", all_lanes, ") AT(", vector, ", p) = x; else if (m != 0) "});
  }
  constexpr const char* prefixes[] = {"store_", "store_noinline_", "store_at_edge_"};
  const std::string name = prefixes[static_cast<int>(kind)] + vector;
  return prelude.define(
      name, {kind == MaskedStore::out_of_line ? "NOINLINE void " : "INLINE void ", name, "(char* p, u32 m, ", vector,
             " x) { ", shortcuts, "asm(\"", masked_instruction(prelude, type),
             prelude.has_avx512 ? " %1, %0%{%2%}" : " %1, %2, %0", "\" : \"+m\"(*(char(*)[sizeof x])p) : \"",
             prelude.vector_constraint(), "\"(x), ", mask_operand(prelude, type), "); }"});
}

}  // namespace cube::codegen::cpu
