// The host functions that generated code imports: failure reports, printing, vector math and emulated ops.
#pragma once

#include <dlfcn.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <cube/ir/intrinsics/products.hpp>
#include <cube/runtime/fork.hpp>
#include <mutex>
#include <string>
#include <thread>

namespace cube::detail::cpu {

/// The failure of a launch, shared by its threads. The lowest cube's is kept, so that every run reports the same.
struct FirstFailure {
  static constexpr u64 no_cube = ~u64{0};

  bool has_failed() const { return cube != no_cube; }

  std::atomic<u64> cube = no_cube;
  std::mutex mutex = {};
  u64 index = 0, size = 0;
  u32 site = 0;
};

namespace imports {

inline void report(FirstFailure* failure, u64 cube, u32 site, u64 index, u64 size) {
  const std::lock_guard lock(failure->mutex);
  if (failure->cube < cube) return;
  failure->cube = cube;
  failure->site = site;
  failure->index = index;
  failure->size = size;
}

/// A cube that has long been waiting calls this to let other threads run. It returns false, and the cube gives up, if
/// some cube has failed, since that may be the one that it waits for.
inline bool pause(FirstFailure* failure) {
  std::this_thread::yield();
  return !failure->has_failed();
}

/// Lane `k` of a SIMD vector, in the canonical form that the evaluator takes.
inline u64 lane(const void* vector, Scalar type, u32 k) {
  const u32 bytes = type == Scalar::boolean ? 4 : bytes_of(type);
  u64 bits = 0;
  std::memcpy(&bits, static_cast<const u8*>(vector) + std::size_t{k} * bytes, bytes);
  return type == Scalar::boolean ? bits & 1 : canonical(type, bits);
}

inline void evaluate(int op, int from, int to, u32 lanes, u8* out, const void* a, const void* b, const void* c) {
  const auto operand = static_cast<Scalar>(from), result = static_cast<Scalar>(to);
  const Scalar second = static_cast<ir::Op>(op) == ir::Op::ldexp ? Scalar::i32 : operand;
  u64 x[max_vector_width], y[max_vector_width], z[max_vector_width], results[max_vector_width];
  for (u32 k = 0; k < lanes; ++k) {
    x[k] = lane(a, operand, k);
    y[k] = lane(b, second, k);
    z[k] = lane(c, operand, k);
  }
  ir::evaluate(static_cast<ir::Op>(op), {operand, result, lanes, results, x, y, z});
  const std::size_t bytes = result == Scalar::boolean ? 4 : bytes_of(result);
  for (u32 k = 0; k < lanes; ++k) {
    const u64 bits = result == Scalar::boolean ? 0 - results[k] : results[k];
    std::memcpy(out + k * bytes, &bits, bytes);
  }
}

/// Emulates an `mma` of 16 x 8. Each operand holds its first element for all units, then its second, and so on.
inline void multiply(int operand_type, u32* out, const void* a, const void* b, const void* c) {
  const auto type = static_cast<Scalar>(operand_type);
  const u32 depth = ir::depth_bytes / bytes_of(type);
  const auto position = [&](ir::Role role, u32 i) {
    return ir::lane_table(role, type).at(i % ir::mma_lanes, i / ir::mma_lanes);
  };
  f64 left[16 * ir::depth_bytes], right[8 * ir::depth_bytes];
  for (u32 i = 0; i < 16 * depth; ++i) {
    const ir::Position at = position(ir::Role::a, i);
    left[at.row * depth + at.column] = ir::mma_operand_value(type, lane(a, type, i));
  }
  for (u32 i = 0; i < 8 * depth; ++i) {
    const ir::Position at = position(ir::Role::b, i);
    right[at.column * depth + at.row] = ir::mma_operand_value(type, lane(b, type, i));
  }
  for (u32 i = 0; i < 16 * 8; ++i) {
    const ir::Position at = position(ir::Role::sum, i);
    out[i] = static_cast<u32>(ir::add_products(type, lane(c, ir::accumulator_type(type), i), &left[at.row * depth],
                                               &right[at.column * depth], depth));
  }
}

/// A function of glibc's libmvec, or null if the library or the function is missing.
inline void* vector_function(const char* name) {
  const std::lock_guard lock(loader_lock);
  static void* const library = dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL);
  return library != nullptr ? dlsym(library, name) : nullptr;
}

inline void* find(const std::string& name) {
  if (name == "report") return reinterpret_cast<void*>(report);
  if (name == "pause") return reinterpret_cast<void*>(pause);
  if (name == "print") return reinterpret_cast<void*>(std::printf);
  if (name == "evaluate") return reinterpret_cast<void*>(evaluate);
  if (name == "multiply") return reinterpret_cast<void*>(multiply);
  return vector_function(name.c_str());
}

}  // namespace imports
}  // namespace cube::detail::cpu
