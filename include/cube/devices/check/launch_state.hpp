// The state that all the planes of a launch share: its memory, its checks, and the cube that is running.
#pragma once

#include <array>
#include <cube/devices/check/checks/cube_lifetimes.hpp>
#include <cube/devices/check/checks/partial_barriers.hpp>
#include <cube/devices/check/checks/warpgroups.hpp>
#include <cube/devices/check/profiler.hpp>
#include <vector>

namespace cube::detail::check {

struct Settings {
  u64 step_budget = 50'000'000;  ///< how many ops the planes of one cluster may run in all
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

  /// Its first cube, which is at this position, is then the one that runs.
  void begin_cluster(u64 position) {
    first_cube = position;
    cube_position = coordinates_of(position, invocation.cubes);
    steps = 0;
    clocks.begin_cluster(position);
    memory.begin_cluster(clocks);
    lifetimes.begin_cluster();
    if (!facts.has_tensor_ops) return;
    pending_async.begin_cluster();
    barriers.begin_cluster();
    for (Warpgroups& groups : warpgroups_by_rank) groups.begin_cube();
  }

  /// Lets another cube of the cluster run.
  void switch_to(u32 rank) {
    if (rank == clocks.rank()) return;
    cube_position = coordinates_of(first_cube + rank, invocation.cubes);
    clocks.begin_turn(rank);
  }

  void end_cube() {
    lifetimes.end_cube();
    if (!facts.has_tensor_ops) return;
    barriers.end_cube();
    warpgroups().end_cube();
  }

  Warpgroups& warpgroups() { return warpgroups_by_rank[clocks.rank()]; }

  const ir::Function& function;
  const KernelFacts& facts;
  const Invocation& invocation;
  const Settings settings;
  const u32 cube_dim = static_cast<u32>(volume(function.signature.geometry.units));
  std::vector<u64> unit_positions[3];  ///< by axis and unit, up to the end of the last plane

  AddressSpace memory{function, invocation.arguments, settings.heap};
  Clocks clocks{cube_dim, function.plane_dim(), function.cluster_dim()};
  Findings findings{function, facts, invocation, memory, clocks};
  RaceChecker races{facts, memory, clocks, findings};
  PendingAsync pending_async{facts, memory, clocks, races, findings};
  PartialBarriers barriers{clocks, pending_async, findings};
  std::vector<Warpgroups> warpgroups_by_rank{function.cluster_dim(), Warpgroups(function, clocks, findings)};
  CubeLifetimes lifetimes{cube_dim, function.cluster_dim(), clocks, findings};

  u64 first_cube = 0;  ///< of the cluster
  std::array<u64, 3> cube_position = {};
  u64 steps = 0;  ///< the ops that this cluster's planes have run
};

}  // namespace cube::detail::check
