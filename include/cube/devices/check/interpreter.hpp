// Runs a kernel over a whole launch. On a finished trace, this is the definition of what a kernel means.
//
// The interpreter schedules planes. The code in execution/ runs their ops on the memory in memory/, and passes each
// access and each synchronization to the classes in checks/, which report to Findings. They share a LaunchState.
#pragma once

#include <cube/devices/check/execution/plane.hpp>
#include <forward_list>
#include <vector>

namespace cube::detail::check {

/// Cubes run one after another, and the planes of a cube take turns.
class Interpreter {
 public:
  Interpreter(const ir::Function& function, const KernelFacts& facts, const Invocation& invocation,
              const Settings& settings = {})
      : launch_(function, facts, invocation, settings) {}

  /// Throws a Failure at the first failed bounds check or assertion, or at the end if there are findings.
  void run() {
    for (u64 position = 0; position < volume(launch_.invocation.cubes); ++position) {
      if (!run_cube(position)) break;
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

  /// False if the cube deadlocks or runs out of steps.
  bool run_cube(u64 position) {
    launch_.begin_cube(position);
    final_accesses_.clear();
    for (u32 index = 0; index * launch_.function.plane_dim() < launch_.cube_dim; ++index) {
      Plane& plane = take_idle_plane();
      plane.start(index);
      if (resume(plane) == PlaneStatus::out_of_steps) return false;
    }
    while (!runnable_.empty() || !at_barrier_.empty()) {
      if (runnable_.empty()) open_barrier();
      if (!resume_runnable()) return false;
    }
    if (launch_.facts.has_tensor_ops) {
      launch_.barriers.end_cube();
      launch_.warpgroups.end_cube();
    }
    return true;
  }

  PlaneStatus resume(Plane& plane) {
    const PlaneStatus status = plane.resume();
    if (status == PlaneStatus::done && plane.state.last_access != nullptr)
      final_accesses_.push_back({plane.state.last_access, plane.state.last_access_unit, plane.iterations});
    (status == PlaneStatus::done         ? idle_
     : status == PlaneStatus::at_barrier ? at_barrier_
                                         : runnable_)
        .push_back(&plane);
    return status;
  }

  /// Gives each runnable plane one turn. If none takes a step and those that remain are all blocked, it is a deadlock.
  bool resume_runnable() {
    const u64 steps_before = launch_.steps;
    std::size_t blocked = 0;
    resuming_.swap(runnable_);
    for (Plane* const plane : resuming_) {
      const PlaneStatus status = resume(*plane);
      if (status == PlaneStatus::out_of_steps) return false;
      blocked += status == PlaneStatus::blocked;
    }
    resuming_.clear();
    if (launch_.steps != steps_before || blocked == 0 || blocked != runnable_.size()) return true;
    for (const Plane* const plane : runnable_) {
      launch_.findings.misuse(plane->blocking_op(), plane->active_unit(),
                              plane->blocking_op().op == Op::set_registers
                                  ? "a deadlock: this waits for more registers than other planes give up"
                                  : "a deadlock: this wait cannot end, as every plane waits or has ended. Check the "
                                    "number of arrivals and the phase. A unit cannot wait for its own plane");
    }
    return false;
  }

  /// A barrier opens once every plane has reached one or has ended.
  void open_barrier() {
    check_barrier();
    bool any_is_true = false;
    for (Plane* const plane : at_barrier_) {
      const ir::Node& barrier = plane->barrier();
      any_is_true |=
          barrier.op == Op::sync_cube_any && plane->state.where(plane->state.row(barrier.operands[0]), 1) != 0;
    }
    for (Plane* const plane : at_barrier_) {
      if (plane->barrier().op == Op::sync_cube_any) plane->state.registers.fill(plane->barrier().result(), any_is_true);
      plane->state.last_access = nullptr;
    }
    final_accesses_.clear();
    launch_.clocks.sync_cube();
    runnable_.swap(at_barrier_);
  }

  /// All planes must wait at the same barrier in the same iteration. Any that has ended must have done so before it.
  void check_barrier() {
    const Plane& first = *at_barrier_[0];
    const ir::Node& barrier = first.barrier();
    for (const Plane* const plane : at_barrier_) {
      if (&plane->barrier() != &barrier || compare(plane->iterations, first.iterations) != 0)
        launch_.findings.divergent_barrier(barrier, first.active_unit(), plane->barrier(), plane->active_unit());
    }
    for (const FinalAccess& access : final_accesses_) {
      const int lead = compare(access.iterations, first.iterations);
      if (lead > 0 || (lead == 0 && comes_after(*access.node, barrier)))
        launch_.findings.divergent_barrier(barrier, first.active_unit(), *access.node, access.unit);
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
  std::vector<Plane*> idle_, runnable_, at_barrier_, resuming_;
  std::vector<FinalAccess> final_accesses_;
};

}  // namespace cube::detail::check
