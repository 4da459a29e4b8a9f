// Runs a kernel over a whole launch. On a finished trace, this is the definition of what a kernel means.
//
// The interpreter schedules planes. The code in execution/ runs their ops on the memory in memory/, and passes each
// access and each synchronization to the classes in checks/, which report to Findings. They share a LaunchState.
#pragma once

#include <algorithm>
#include <cube/devices/check/execution/plane.hpp>
#include <forward_list>
#include <vector>

namespace cube::detail::check {

/// Clusters run one after another. The cubes of a cluster take turns, and so do the planes of a cube.
class Interpreter {
 public:
  Interpreter(const ir::Function& function, const KernelFacts& facts, const Invocation& invocation,
              const Settings& settings = {})
      : launch_(function, facts, invocation, settings), cubes_(function.cluster_dim()) {}

  /// Throws a Failure at the first failed bounds check or assertion, or at the end if there are findings.
  void run() {
    for (u64 position = 0; position < volume(launch_.invocation.cubes); position += cubes_.size()) {
      if (!run_cluster(position)) break;
    }
    launch_.findings.throw_if_any();
  }

 private:
  /// The last access of a plane that has ended since the last barrier.
  struct FinalAccess {
    const ir::Node* node;
    u32 unit;
    Iterations iterations;
  };

  struct Cube {
    std::vector<Plane*> runnable, at_barrier;
    std::vector<FinalAccess> final_accesses;
    u64 time = 0;  // at which it ran, and by which messages name it

    bool has_ended() const { return runnable.empty() && at_barrier.empty(); }
    bool waits_for_cluster() const {
      return runnable.empty() && !at_barrier.empty() && at_barrier[0]->barrier().op == Op::sync_cluster;
    }
    bool can_run() const { return !has_ended() && !waits_for_cluster(); }
  };

  enum class Turn : u8 { progressed, blocked, out_of_steps };

  /// False if the cluster deadlocks or runs out of steps.
  bool run_cluster(u64 position) {
    launch_.begin_cluster(position);
    for (u32 rank = 0; rank < cubes_.size(); ++rank) {
      if (!start(switch_to(rank))) return false;
    }
    while (!std::ranges::all_of(cubes_, &Cube::has_ended)) {
      if (std::ranges::none_of(cubes_, &Cube::can_run)) open_cluster_barrier();
      bool has_progressed = false;
      for (u32 rank = 0; rank < cubes_.size(); ++rank) {
        if (!cubes_[rank].can_run()) continue;
        const Turn turn = take_turn(switch_to(rank));
        if (turn == Turn::out_of_steps) return false;
        has_progressed |= turn == Turn::progressed;
      }
      if (has_progressed) continue;
      report_deadlock();
      return false;
    }
    return true;
  }

  Cube& switch_to(u32 rank) {
    launch_.switch_to(rank);
    return cubes_[rank];
  }

  bool start(Cube& cube) {
    cube.time = launch_.clocks.now();
    cube.final_accesses.clear();
    for (u32 index = 0; index * launch_.function.plane_dim() < launch_.cube_dim; ++index) {
      Plane& plane = take_idle_plane();
      plane.start(index);
      if (resume(cube, plane) == PlaneStatus::out_of_steps) return false;
    }
    if (cube.has_ended()) launch_.end_cube();
    return true;
  }

  PlaneStatus resume(Cube& cube, Plane& plane) {
    const PlaneStatus status = plane.resume();
    if (status == PlaneStatus::done && plane.state.last_access != nullptr)
      cube.final_accesses.push_back({plane.state.last_access, plane.state.last_access_unit, plane.iterations});
    (status == PlaneStatus::done         ? idle_
     : status == PlaneStatus::at_barrier ? cube.at_barrier
                                         : cube.runnable)
        .push_back(&plane);
    return status;
  }

  /// Resumes each runnable plane once. The cube is blocked if none takes a step and those that remain are all blocked.
  Turn take_turn(Cube& cube) {
    if (cube.runnable.empty()) {
      check_barrier(*cube.at_barrier[0], cube);
      launch_.clocks.sync_cube();
      release_planes(cube);
    }
    const u64 steps_before = launch_.steps;
    std::size_t blocked = 0;
    resuming_.swap(cube.runnable);
    for (Plane* const plane : resuming_) {
      const PlaneStatus status = resume(cube, *plane);
      if (status == PlaneStatus::out_of_steps) return Turn::out_of_steps;
      blocked += status == PlaneStatus::blocked;
    }
    resuming_.clear();
    if (cube.has_ended()) launch_.end_cube();
    const bool is_blocked = launch_.steps == steps_before && blocked != 0 && blocked == cube.runnable.size();
    return is_blocked ? Turn::blocked : Turn::progressed;
  }

  void report_deadlock() {
    for (const Cube& cube : cubes_) {
      for (const Plane* const plane : cube.runnable) {
        const ir::Node& wait = plane->blocking_op();
        launch_.findings.misuse(
            wait, plane->active_unit(),
            wait.op == Op::set_registers
                ? "a deadlock: this waits for more registers than other planes give up"
                : text({"a deadlock: this wait cannot end, as every plane waits or has ended. Check the number of "
                        "arrivals and the phase. A unit cannot wait for its own plane",
                        cubes_.size() == 1 ? "" : ", and a multicast needs a call in every cube of the cluster"}),
            cube.time);
      }
    }
  }

  /// It opens once every cube waits at one or has ended.
  void open_cluster_barrier() {
    const auto first = std::ranges::find_if(cubes_, &Cube::waits_for_cluster);
    const Plane& plane = *first->at_barrier[0];
    switch_to(static_cast<u32>(first - cubes_.begin()));
    for (const Cube& cube : cubes_) check_barrier(plane, cube);
    const bool is_relaxed = plane.barrier().get<ir::SyncAttributes>().is_relaxed;
    for (u32 rank = 0; rank < cubes_.size(); ++rank) {
      Cube& cube = switch_to(rank);
      if (!is_relaxed) launch_.clocks.sync_cube();
      release_planes(cube);
    }
    if (!is_relaxed) launch_.clocks.sync_cluster();
    launch_.lifetimes.open_cluster_barrier();
  }

  /// Lets the planes that wait at a barrier go on.
  static void release_planes(Cube& cube) {
    bool any_is_true = false;
    for (Plane* const plane : cube.at_barrier) {
      const ir::Node& barrier = plane->barrier();
      any_is_true |=
          barrier.op == Op::sync_cube_any && plane->state.where(plane->state.row(barrier.operands[0]), 1) != 0;
    }
    for (Plane* const plane : cube.at_barrier) {
      if (plane->barrier().op == Op::sync_cube_any) plane->state.registers.fill(plane->barrier().result(), any_is_true);
      plane->state.last_access = nullptr;
    }
    cube.final_accesses.clear();
    cube.runnable.swap(cube.at_barrier);
  }

  /// All the planes of `cube` must wait where `first` does, and in the same iteration. Any that has ended must have
  /// done so before that barrier. `first` is of the running cube.
  void check_barrier(const Plane& first, const Cube& cube) {
    const ir::Node& barrier = first.barrier();
    for (const Plane* const plane : cube.at_barrier) {
      if (&plane->barrier() != &barrier || compare(plane->iterations, first.iterations) != 0)
        launch_.findings.divergent_barrier(barrier, first.active_unit(), plane->barrier(), plane->active_unit(),
                                           cube.time);
    }
    for (const FinalAccess& access : cube.final_accesses) {
      const int lead = compare(access.iterations, first.iterations);
      if (lead > 0 || (lead == 0 && comes_after(*access.node, barrier)))
        launch_.findings.divergent_barrier(barrier, first.active_unit(), *access.node, access.unit, cube.time);
    }
  }

  /// Whether a unit at `node` has passed `barrier` in the same iteration, and is not just in another arm.
  bool comes_after(const ir::Node& node, const ir::Node& barrier) const {
    const ir::Function& function = launch_.function;
    const auto owner_of = [&](const ir::Node* inner) {
      return inner->parent == ir::Function::body ? nullptr : &function.node(function.region(inner->parent).owner);
    };
    for (const ir::Node* a = &node; a != nullptr; a = owner_of(a)) {
      for (const ir::Node* b = &barrier; b != nullptr; b = owner_of(b)) {
        if (a->parent == b->parent) return a->id > b->id || b == &node;
      }
    }
    return false;
  }

  /// Planes are reused, so a kernel that never waits needs the registers of only one.
  Plane& take_idle_plane() {
    if (idle_.empty()) return planes_.emplace_front(launch_);
    Plane& plane = *idle_.back();
    idle_.pop_back();
    return plane;
  }

  LaunchState launch_;
  std::forward_list<Plane> planes_;
  std::vector<Cube> cubes_;  // of the cluster
  std::vector<Plane*> idle_, resuming_;
};

}  // namespace cube::detail::check
