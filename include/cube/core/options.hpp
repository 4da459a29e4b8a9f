// The options that a kernel is compiled with.
#pragma once

#include <cube/core/types.hpp>

namespace cube {

/// What an access out of range does. It means the same on every device.
enum class Bounds : u8 {
  report,     ///< It touches nothing, and the next `sync` or `download` throws a BoundsError.
  mask,       ///< It reads zero, or writes nothing.
  unchecked,  ///< Anything. The `check` device finds it.
};

struct KernelOptions {
  Bounds bounds = Bounds::report;
  bool fast_math = false;  ///< Use the target's approximations of f32 division, roots and transcendental functions.
  bool fuse = true;        ///< Let `a * b + c` be rounded once.
};

}  // namespace cube
