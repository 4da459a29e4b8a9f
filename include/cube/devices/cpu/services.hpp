// What generated code calls in the host: reports, printing, vector math, and the ops that it has no code for.
#pragma once

#include <dlfcn.h>
#include <sched.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <cube/ir/intrinsics/products.hpp>
#include <cube/runtime/fork.hpp>
#include <mutex>
#include <string>

namespace cube::detail::cpu {

/// What the threads of a launch know of its failure. That of the lowest cube is kept, so that each run tells the same.
struct Verdict {
  static constexpr u64 no_cube = ~u64{0};

  bool has_failed() const { return cube != no_cube; }

  std::atomic<u64> cube = no_cube;
  std::mutex mutex = {};
  u64 index = 0, size = 0;
  u32 site = 0;
};

namespace services {

inline void report(Verdict* verdict, u64 cube, u32 site, u64 index, u64 size) {
  const std::lock_guard lock(verdict->mutex);
  if (verdict->cube < cube) return;
  verdict->cube = cube, verdict->site = site, verdict->index = index, verdict->size = size;
}

/// A cube that has long been waiting lets others run. It gives up if the one that it waits for may have failed.
inline bool pause(Verdict* verdict) {
  sched_yield();
  return !verdict->has_failed();
}

inline u64 lane(const void* vector, Scalar type, u32 k) {
  const u32 bytes = type == Scalar::boolean ? 4 : bytes_of(type);
  u64 bits = 0;
  std::memcpy(&bits, static_cast<const u8*>(vector) + std::size_t{k} * bytes, bytes);
  return type == Scalar::boolean ? bits & 1 : canonical(type, bits);
}

inline void evaluate(int op, int from, int to, u32 lanes, u8* out, const void* a, const void* b, const void* c) {
  const auto operand = static_cast<Scalar>(from), result = static_cast<Scalar>(to);
  const Scalar second = static_cast<ir::Op>(op) == ir::Op::ldexp ? Scalar::i32 : operand;
  u64 rows[4][max_vector_width];
  for (u32 k = 0; k < lanes; ++k)
    rows[0][k] = lane(a, operand, k), rows[1][k] = lane(b, second, k), rows[2][k] = lane(c, operand, k);
  ir::evaluate(static_cast<ir::Op>(op), {operand, result, lanes, rows[3], rows[0], rows[1], rows[2]});
  const std::size_t bytes = result == Scalar::boolean ? 4 : bytes_of(result);
  for (u32 k = 0; k < lanes; ++k) {
    const u64 bits = result == Scalar::boolean ? 0 - rows[3][k] : rows[3][k];
    std::memcpy(out + k * bytes, &bits, bytes);
  }
}

/// An `mma`. Each operand holds its first element for all 32 units, then its second, and so on.
inline void multiply(int factor, u32* out, const void* a, const void* b, const void* sum) {
  const auto type = static_cast<Scalar>(factor);
  const u32 depth = ir::depth_bytes / bytes_of(type);
  f64 left[16 * ir::depth_bytes], right[8 * ir::depth_bytes];
  for (u32 i = 0; i < 16 * depth; ++i) {
    const ir::Position at = ir::lane_table(ir::Role::a, type).at(i % plane_units, i / plane_units);
    left[at.row * depth + at.column] = ir::factor_value(type, lane(a, type, i));
  }
  for (u32 i = 0; i < 8 * depth; ++i) {
    const ir::Position at = ir::lane_table(ir::Role::b, type).at(i % plane_units, i / plane_units);
    right[at.column * depth + at.row] = ir::factor_value(type, lane(b, type, i));
  }
  for (u32 i = 0; i < 16 * 8; ++i) {
    const ir::Position at = ir::lane_table(ir::Role::sum, type).at(i % plane_units, i / plane_units);
    out[i] = static_cast<u32>(ir::add_products(type, lane(sum, ir::sum_type(type), i), &left[at.row * depth],
                                               &right[at.column * depth], depth));
  }
}

/// Null if glibc's libmvec is not there, or lacks it.
inline void* vector_function(const char* name) {
  const std::lock_guard lock(loader_lock);
  static void* const library = dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

inline void* find(const std::string& name) {
  return name == "report"     ? reinterpret_cast<void*>(report)
         : name == "pause"    ? reinterpret_cast<void*>(pause)
         : name == "print"    ? reinterpret_cast<void*>(std::printf)
         : name == "evaluate" ? reinterpret_cast<void*>(evaluate)
         : name == "multiply" ? reinterpret_cast<void*>(multiply)
                              : vector_function(name.c_str());
}

}  // namespace services
}  // namespace cube::detail::cpu
