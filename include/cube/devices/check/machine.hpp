// What all the planes of a launch share.
#pragma once

#include <cube/devices/check/findings.hpp>
#include <cube/devices/check/profiler.hpp>
#include <vector>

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
  const u32 units = static_cast<u32>(volume(function.signature.geometry.units));
  Clocks clocks{units, function.plane_dim()};
  RaceDetector races{clocks, layout.ordering};
  Findings findings{function, layout, invocation, memory, clocks};

  u64 cube[3] = {};  ///< the one that is running
  u64 steps = 0;     ///< that it has taken

  // For tensor ops.
  struct Fence {
    u64 number, time;
  };
  struct RegisterMoves {
    u64 count, times[2];  ///< of the last two, by the parity of their numbers
  };
  u64 access_count = 0;  ///< It numbers the proxy fences, and the accesses that need them.
  std::vector<std::vector<Fence>> proxy_fences{
      std::vector<std::vector<Fence>>(layout.has_tensor_ops ? units : 0)};  ///< by unit
  const u64 grouped_planes = round_up(divide_up(units, function.plane_dim()), 4);
  std::vector<RegisterMoves> register_moves = std::vector<RegisterMoves>(grouped_planes);  ///< by plane
  std::vector<u64> group_histories =
      std::vector<u64>(grouped_planes);  ///< by plane: a hash of what its group must do alike
  u64 free_registers = 0;
  u8 named_mailboxes[16][2] = {};
};

}  // namespace cube::detail::check
