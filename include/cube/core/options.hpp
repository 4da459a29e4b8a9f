// The options of kernels, of atomics and of accesses.
#pragma once

#include <cube/core/types.hpp>

namespace cube {

/// What an access out of range does. It means the same on every device.
enum class Bounds : u8 {
  report,     ///< It touches nothing, and the next `sync` or `download` throws a BoundsError.
  mask,       ///< It reads zero, or writes nothing.
  unchecked,  ///< The behaviour is undefined. The `check` device reports it.
};

/// What an atomic orders besides itself, as std::memory_order does.
enum class Order : u8 { relaxed, acquire, release, acq_rel, seq_cst };

/// Among which units an atomic is atomic and a fence orders.
enum class Scope : u8 { cube, device, system };

/// How the caches should treat the accesses to a buffer.
enum class Cache : u8 {
  normal,
  streaming,  ///< The data is used once, so it is the first to be evicted.
  skip_l1,    ///< It is kept only in the cache that all cubes share.
};

struct KernelOptions {
  Bounds bounds = Bounds::report;
  bool fast_math = false;   ///< Use the target's approximations of f32 division, roots and transcendental functions.
  bool fuse = true;         ///< Let `a * b + c` be rounded once.
  bool wide_usize = false;  ///< Never narrow `usize`: every launch runs the variant that large data needs.
  /// Promise that the lambda records the same code whenever its arguments select the same specialization.
  bool trace_once = false;
  /// Promise that each launch, alone or with the next ones, stores to every element of each argument that it writes.
  /// Those then stop reporting an earlier launch's failure, even where cube cannot prove that they were overwritten.
  bool fills_outputs = false;
};

}  // namespace cube
