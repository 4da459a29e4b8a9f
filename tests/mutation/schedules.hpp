// Runs a launch in other orders than the check device does. It asks the checker nothing: only the output counts.
#pragma once

#include <algorithm>
#include <cube/devices/check/plane.hpp>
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

/// A Plane stops only at a `sync_cube`, so each `sync_plane` becomes one that bears a mark.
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

/// Each strand, which is a unit or a plane, runs for as long as it can before the next begins. So of two accesses by
/// different strands that no barrier divides, each comes first either forwards or backwards.
class Schedule {
 public:
  Schedule(const ir::Function& function, const Invocation& invocation, bool by_units, bool backwards)
      : function_(PlaneBarrierMarker(function).run()),
        layout_(function_),
        machine_(function_, layout_, invocation, {}),
        backwards_(backwards) {
    const u64 units = volume(function.signature.geometry.units);
    for (u32 unit = 0; unit < units; unit += by_units ? 1 : function.plane_dim()) {
      const check::Mask members = by_units ? check::Mask{1} << unit % function.plane_dim() : ~check::Mask{0};
      backwards ? strands_.emplace_front(machine_, unit / function.plane_dim(), members)
                : strands_.emplace_back(machine_, unit / function.plane_dim(), members);
    }
  }

  /// Whether it came to its end, with no failed check or assertion.
  bool run() try {
    const Dim3& cubes = machine_.invocation.cubes;
    for (u64 i = 0; i < volume(cubes); ++i) {
      const u64 position = backwards_ ? volume(cubes) - 1 - i : i;
      machine_.cube[0] = position % cubes.x;
      machine_.cube[1] = position / cubes.x % cubes.y;
      machine_.cube[2] = position / cubes.x / cubes.y;
      if (!run_cube()) return false;
    }
    return true;
  } catch (const Failure&) {
    return false;
  }

 private:
  using State = check::PlaneState;

  struct Strand : check::Plane {
    Strand(check::Machine& machine, u32 plane, check::Mask members) : Plane(machine), plane(plane), members(members) {}

    void begin() {
      start(plane);
      alive = active &= members;
      state = State::running;
    }
    bool waits_for_plane() const {
      return state == State::at_barrier && barrier().location.file == +PlaneBarrierMarker::mark;
    }

    u32 plane;
    check::Mask members;
    State state = State::done;
  };

  bool run_cube() {
    machine_.clocks.begin_cube();
    machine_.memory.begin_cube(machine_.clocks);
    machine_.steps = 0;
    meetings_.clear();
    for (Strand& strand : strands_) strand.meetings = &meetings_, strand.begin();
    while (true) {
      const u64 steps = machine_.steps;
      bool any_runs = false;
      for (auto first = strands_.begin(), last = first; first != strands_.end(); first = last) {
        while (last != strands_.end() && last->plane == first->plane) ++last;
        any_runs |= run_plane(first, last);
      }
      if (any_runs && (machine_.steps > machine_.settings.step_budget || is_deadlocked(steps))) return false;
      if (any_runs) continue;
      for (Strand& strand : strands_) {
        if (strand.state == State::at_barrier) strand.state = State::running, any_runs = true;
      }
      if (!any_runs) return true;
      machine_.clocks.open_barrier();
    }
  }

  bool is_deadlocked(u64 steps_before) const {
    const auto is_held = [](const Strand& strand) { return strand.state != State::running || strand.is_stuck; };
    return machine_.layout.has_tensor_ops && machine_.steps == steps_before && std::ranges::all_of(strands_, is_held);
  }

  /// Whether it has more to do before the cube's next barrier. Of several `sync_plane`s, the earliest opens first.
  static bool run_plane(const std::deque<Strand>::iterator& first, const std::deque<Strand>::iterator& last) {
    while (true) {
      bool any_runs = false;
      ir::NodeId earliest = ir::no_id;
      for (auto strand = first; strand != last; ++strand) {
        if (strand->state == State::running) strand->state = strand->resume();
        any_runs |= strand->state == State::running || strand->state == State::endless;
        if (strand->waits_for_plane()) earliest = std::min(earliest, strand->barrier().id);
      }
      if (any_runs || earliest == ir::no_id) return any_runs;
      for (auto strand = first; strand != last; ++strand) {
        if (strand->waits_for_plane() && strand->barrier().id == earliest) strand->state = State::running;
      }
    }
  }

  const ir::Function function_;
  const check::Layout layout_;
  check::Machine machine_;
  const bool backwards_;
  std::deque<Strand> strands_;
  std::vector<check::Meeting> meetings_;
};

}  // namespace cube::detail::mutation
