// What all the planes of a launch share.
#pragma once

#include <cube/devices/check/findings.hpp>
#include <cube/devices/check/profiler.hpp>

namespace cube::detail::check {

struct Settings {
  /// How many ops the planes of one cube may run in all.
  u64 step_budget = 50'000'000;
  bool finds_nan = false;
  Heap* heap = nullptr;
  Profiler* profiler = nullptr;
};

struct Machine {
  Machine(const ir::Function& function, const Layout& layout, const Invocation& invocation, const Settings& settings)
      : function(function), layout(layout), invocation(invocation), settings(settings) {}

  const ir::Function& function;
  const Layout& layout;
  const Invocation& invocation;
  const Settings settings;

  Memory memory{function, layout, invocation.arguments, settings.heap};
  Clocks clocks{static_cast<u32>(volume(function.signature.geometry.units))};
  RaceDetector races{clocks, layout.ordering};
  Findings findings{function, layout, invocation, memory, clocks};

  u64 cube[3] = {};  ///< the one that is running
  u64 steps = 0;     ///< that it has taken
};

}  // namespace cube::detail::check
