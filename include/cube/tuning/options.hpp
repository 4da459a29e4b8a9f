// The options of a Tuner.
#pragma once

#include <cube/core/types.hpp>

namespace cube {

struct TunerOptions {
  /// Choices that were saved under another number are not used. Raise it when a candidate changes but keeps its name.
  u32 version = 0;
  /// Whether tuning compares the candidates' results, and throws if they differ in any argument.
  bool compare = false;
  /// A float may differ from the first candidate's `x` by `absolute_tolerance + relative_tolerance * |x|`.
  f64 relative_tolerance = 0, absolute_tolerance = 0;
};

}  // namespace cube
