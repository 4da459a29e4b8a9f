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

  // For tensor ops.
  u64 store_count = 0;
  Seq<u64> proxy_fences{Seq<u64>(layout.has_tensor_ops ? max_cube_units : 0)};  ///< by unit: the count at its last
  u64 group_histories[max_cube_units / plane_units] = {};  ///< by plane: a hash of what its group must do alike
  u64 free_registers = 0;
  u8 named_mailboxes[16][2] = {};
};

}  // namespace cube::detail::check
