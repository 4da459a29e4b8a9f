// The state that all the planes of a launch share: its memory, its checks, and the cube that is running.
#pragma once

#include <array>
#include <cube/devices/check/checks/partial_barriers.hpp>
#include <cube/devices/check/checks/warpgroups.hpp>
#include <cube/devices/check/profiler.hpp>
#include <vector>

namespace cube::detail::check {

struct Settings {
  u64 step_budget = 50'000'000;  ///< how many ops the planes of one cube may run in all
  bool finds_nan = false;
  Heap* heap = nullptr;  ///< Without one, all of every buffer counts as written.
  Profiler* profiler = nullptr;
};

struct LaunchState {
  LaunchState(const ir::Function& function, const KernelFacts& facts, const Invocation& invocation,
              const Settings& settings)
      : function(function), facts(facts), invocation(invocation), settings(settings) {
    for (u32 unit = 0; unit < round_up(cube_dim, function.plane_dim()); ++unit) {
      const std::array<u64, 3> position = coordinates_of(unit, function.signature.geometry.units);
      for (u32 axis = 0; axis < 3; ++axis) unit_positions[axis].push_back(position[axis]);
    }
  }

  void begin_cube(u64 position) {
    cube_position = coordinates_of(position, invocation.cubes);
    steps = 0;
    clocks.begin_cube();
    memory.begin_cube(clocks);
    if (!facts.has_tensor_ops) return;
    pending_async.begin_cube();
    barriers.begin_cube();
    warpgroups.begin_cube();
  }

  const ir::Function& function;
  const KernelFacts& facts;
  const Invocation& invocation;
  const Settings settings;
  const u32 cube_dim = static_cast<u32>(volume(function.signature.geometry.units));
  std::vector<u64> unit_positions[3];  ///< by axis and unit, up to the end of the last plane

  AddressSpace memory{function, invocation.arguments, settings.heap};
  Clocks clocks{cube_dim, function.plane_dim()};
  Findings findings{function, facts, invocation, memory, clocks};
  RaceChecker races{facts, memory, clocks, findings};
  PendingAsync pending_async{facts, memory, clocks, races, findings};
  PartialBarriers barriers{clocks, pending_async, findings};
  Warpgroups warpgroups{function, clocks, findings};

  std::array<u64, 3> cube_position = {};
  u64 steps = 0;  ///< the ops that this cube's planes have run
};

}  // namespace cube::detail::check
