// Finds accesses to the shared memory of a cube of the cluster that may not have started, or may have exited.
#pragma once

#include <cube/devices/check/checks/clocks.hpp>
#include <cube/devices/check/findings.hpp>
#include <vector>

namespace cube::detail::check {

/// All cubes have started once a barrier of the cluster has opened. A cube lives for as long as any of its units does.
class CubeLifetimes {
 public:
  CubeLifetimes(u32 cube_dim, u32 cluster_dim, const Clocks& clocks, Findings& findings)
      : cube_dim_(cube_dim), clocks_(clocks), findings_(findings), cubes_(cluster_dim) {}

  void begin_cluster() {
    have_started_ = false;
    for (Cube& cube : cubes_) cube = {};
  }

  void open_cluster_barrier() { have_started_ = true; }

  /// A unit of the running cube accesses the cube at `rank`.
  void access(const ir::Node& node, u32 unit, u32 rank) {
    if (rank == clocks_.rank()) return;
    Cube& cube = cubes_[rank];
    if (!have_started_ || cube.has_ended) return findings_.absent_cube(node, unit, clocks_.now(), rank, have_started_);
    cube.visits.resize(cubes_.size() * cube_dim_);
    cube.visits[clocks_.rank() * cube_dim_ + unit] = {&node, clocks_.now()};
  }

  /// Each access to the running cube must happen before the exit of one of its units.
  void end_cube() {
    Cube& cube = cubes_[clocks_.rank()];
    cube.has_ended = true;
    for (u32 i = 0; i < cube.visits.size(); ++i) {
      const auto [node, time] = cube.visits[i];
      bool is_ordered = node == nullptr;
      for (u32 unit = 0; unit < cube_dim_ && !is_ordered; ++unit)
        is_ordered = clocks_.happens_before(time, i % cube_dim_, unit);
      if (!is_ordered) findings_.absent_cube(*node, i % cube_dim_, time, clocks_.rank(), true);
    }
  }

 private:
  struct Visit {
    const ir::Node* node = nullptr;
    u64 time = 0;
  };

  struct Cube {
    bool has_ended = false;
    std::vector<Visit> visits;  // the latest access by each unit of the cluster; empty if there has been none
  };

  u32 cube_dim_;
  const Clocks& clocks_;
  Findings& findings_;
  std::vector<Cube> cubes_;  // by rank
  bool have_started_ = false;
};

}  // namespace cube::detail::check
