// Runs a launch under other schedules than the check device uses. Findings are ignored: only the output counts.
#pragma once

#include <algorithm>
#include <cube/devices/check/execution/plane.hpp>
#include <cube/ir/rewriter.hpp>
#include <deque>
#include <vector>

namespace cube::detail::mutation {

using ir::Op;

/// Whether units pass values within their plane, or wait as one at `Barriers`, for which they have to run in step.
inline bool needs_whole_planes(const ir::Function& function) {
  for (const ir::Node& node : function.nodes()) {
    const bool only_waits = node.op == Op::sync_cube || node.op == Op::sync_plane || node.op == Op::plane_mask;
    if ((info(node.op).has(ir::trait::convergent) && !only_waits) || node.op == Op::barrier_wait) return true;
  }
  return false;
}

/// A Plane stops only at a `sync_cube`, so each `sync_plane` is replaced by a marked `sync_cube`.
class PlaneBarrierMarker final : public ir::Rewriter {
 public:
  using Rewriter::Rewriter;
  static constexpr char mark[] = "sync_plane";  // takes the place of the file in the barrier's location

 private:
  void rewrite(const ir::Node& node) override {
    if (node.op != Op::sync_plane) return static_cast<void>(copy(node));
    builder.add(Op::sync_cube, {}).location.file = mark;
  }
};

/// Each fiber, which is a unit or a plane, runs for as long as it can before the next begins. So of two accesses by
/// different fibers that no barrier divides, each comes first either forwards or backwards.
class Schedule {
 public:
  Schedule(const ir::Function& function, const Invocation& invocation, bool by_units, bool backwards)
      : function_(PlaneBarrierMarker(function).run()),
        facts_(function_),
        launch_(function_, facts_, invocation, {}),
        backwards_(backwards) {
    const u64 units = volume(function.signature.geometry.units);
    for (u32 unit = 0; unit < units; unit += by_units ? 1 : function.plane_dim()) {
      const check::Mask members = by_units ? check::only_unit(unit % function.plane_dim()) : ~check::Mask{0};
      backwards ? fibers_.emplace_front(launch_, unit / function.plane_dim(), members)
                : fibers_.emplace_back(launch_, unit / function.plane_dim(), members);
    }
  }

  /// Whether it finished, with no failed check or assertion.
  bool run() try {
    const Dim3& cubes = launch_.invocation.cubes;
    for (u64 i = 0; i < volume(cubes); ++i) {
      if (!run_cube(backwards_ ? volume(cubes) - 1 - i : i)) return false;
    }
    return true;
  } catch (const Failure&) {
    return false;
  }

 private:
  using Status = check::PlaneStatus;

  /// A plane of which only the `members` run.
  struct Fiber {
    Fiber(check::LaunchState& launch, u32 position, check::Mask members)
        : plane(launch), position(position), members(members) {}

    void start() {
      plane.start(position);
      plane.state.active &= members;
      plane.state.alive &= members;
      status = Status::yielded;
    }
    bool is_runnable() const { return status != Status::at_barrier && status != Status::done; }
    bool waits_for_plane() const {
      return status == Status::at_barrier && plane.barrier().location.file == +PlaneBarrierMarker::mark;
    }

    check::Plane plane;
    u32 position;
    check::Mask members;
    Status status = Status::done;
  };

  bool run_cube(u64 position) {
    launch_.begin_cluster(position);
    for (Fiber& fiber : fibers_) fiber.start();
    while (true) {
      const u64 steps = launch_.steps;
      bool any_runs = false;
      for (auto first = fibers_.begin(), last = first; first != fibers_.end(); first = last) {
        while (last != fibers_.end() && last->position == first->position) ++last;
        any_runs |= run_plane(first, last);
      }
      if (any_runs && (launch_.steps > launch_.settings.step_budget || is_deadlocked(steps))) return false;
      if (any_runs) continue;
      if (std::ranges::count(fibers_, Status::at_barrier, &Fiber::status) == 0) return true;
      for (Fiber& fiber : fibers_) {
        if (fiber.status == Status::at_barrier) fiber.status = Status::yielded;
      }
      launch_.clocks.sync_cube();
    }
  }

  bool is_deadlocked(u64 steps_before) const {
    return launch_.steps == steps_before && std::ranges::count(fibers_, Status::yielded, &Fiber::status) == 0;
  }

  /// Whether it has more to do before the cube's next barrier. Of several `sync_plane`s, the earliest opens first.
  static bool run_plane(const std::deque<Fiber>::iterator& first, const std::deque<Fiber>::iterator& last) {
    while (true) {
      bool any_runs = false;
      ir::NodeId earliest = ir::no_id;
      for (auto fiber = first; fiber != last; ++fiber) {
        if (fiber->is_runnable()) fiber->status = fiber->plane.resume();
        any_runs |= fiber->is_runnable();
        if (fiber->waits_for_plane()) earliest = std::min(earliest, fiber->plane.barrier().id);
      }
      if (any_runs || earliest == ir::no_id) return any_runs;
      for (auto fiber = first; fiber != last; ++fiber) {
        if (fiber->waits_for_plane() && fiber->plane.barrier().id == earliest) fiber->status = Status::yielded;
      }
    }
  }

  const ir::Function function_;
  const check::KernelFacts facts_;
  check::LaunchState launch_;
  const bool backwards_;
  std::deque<Fiber> fibers_;
};

}  // namespace cube::detail::mutation
