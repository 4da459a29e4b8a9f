// Runs a function over a whole launch. On a finished trace, this is the definition of what a kernel means.
#pragma once

#include <cube/devices/check/plane.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <vector>

namespace cube::detail::check {

/// Cubes run one after another, and the planes of a cube take turns.
class Interpreter {
 public:
  Interpreter(const ir::Function& function, const Layout& layout, const Invocation& invocation,
              const Settings& settings = {})
      : machine_(function, layout, invocation, settings) {}

  /// Throws a Failure at the first failed check or assertion, or at the end if there are findings.
  void run() {
    const Dim3& cubes = machine_.invocation.cubes;
    bool goes_on = true;
    for (u64 position = 0; goes_on && position < volume(cubes); ++position) {
      machine_.cube[0] = position % cubes.x;
      machine_.cube[1] = position / cubes.x % cubes.y;
      machine_.cube[2] = position / cubes.x / cubes.y;
      goes_on = run_cube();
    }
    if (std::string findings = machine_.findings.all(); !findings.empty())
      throw Failure{machine_.invocation.serial, machine_.invocation.serial, std::move(findings),
                    ir::FaultKind::finding};
  }

 private:
  /// A plane that has ended since the last barrier.
  struct Ended {
    const ir::Node* last_access;
    u32 unit;
    Rounds rounds;
  };

  /// Whether it ended within its budget.
  bool run_cube() {
    machine_.clocks.begin_cube();
    machine_.memory.begin_cube(machine_.clocks);
    machine_.steps = 0;
    ended_.clear();
    const u64 planes = divide_up(volume(machine_.function.signature.geometry.units), machine_.function.plane_dim());
    for (u32 index = 0; index < planes; ++index) {
      Plane& plane = idle_plane();
      plane.meetings = &meetings_;
      plane.start(index);
      if (!give_turn(plane)) return false;
    }
    while (!running_.empty() || !at_barrier_.empty()) {
      if (running_.empty()) open_barrier();
      turns_.swap(running_.empty() ? at_barrier_ : running_);
      const u64 steps = machine_.steps;
      for (Plane* const plane : turns_) {
        if (!give_turn(*plane)) return false;
      }
      turns_.clear();
      if (machine_.steps == steps && machine_.layout.has_tensor_ops && report_deadlock()) return false;
    }
    if (machine_.layout.has_tensor_ops) end_tensor_ops();
    return true;
  }

  /// Whether all the planes that could run are stuck at tensor ops.
  [[gnu::cold]] bool report_deadlock() {
    for (const Plane* const plane : running_) {
      if (!plane->is_stuck) return false;
    }
    for (const Plane* const plane : running_) {
      machine_.findings.plain(plane->next_node(), plane->unit(),
                              plane->next_node().op == ir::Op::set_registers
                                  ? "a deadlock: this waits for more registers than other planes give up"
                                  : "a deadlock: this wait cannot end, as every plane waits or has ended. Check the "
                                    "number of arrivals and the phase. A unit cannot wait for its own plane");
    }
    return !running_.empty();
  }

  [[gnu::cold]] void end_tensor_ops() {
    for (const Meeting& meeting : meetings_) {
      for (const std::vector<Claim>& loads : meeting.loads) {
        if (!loads.empty()) machine_.findings.abandoned(*loads[0].node, loads[0].unit);
      }
    }
    meetings_.clear();
    std::vector<u64>& histories = machine_.group_histories;
    for (const ir::Node& node : machine_.function.nodes()) {
      if (node.op != ir::Op::group_mma && node.op != ir::Op::group_mma_held && node.op != ir::Op::set_registers)
        continue;
      for (u32 plane = 0; plane < histories.size(); ++plane) {
        if (histories[plane] == histories[plane / 4 * 4]) continue;
        machine_.findings.plain(node, plane * machine_.function.plane_dim(),
                                "the four planes of a group must do the same multiplies, on the same tiles, and move "
                                "their registers alike. Branch and pick tiles by unit_pos() / 128");
      }
      break;
    }
    histories.assign(histories.size(), 0);
    machine_.register_moves.assign(histories.size(), {});
    machine_.free_registers = 0;
    machine_.clocks.forget(machine_.named_mailboxes[0], sizeof machine_.named_mailboxes);
  }

  bool give_turn(Plane& plane) {
    const PlaneState state = plane.resume();
    if (state == PlaneState::done && plane.last_access != nullptr)
      ended_.push_back({plane.last_access, plane.last_unit, plane.rounds});
    (state == PlaneState::done ? idle_ : state == PlaneState::running ? running_ : at_barrier_).push_back(&plane);
    return state != PlaneState::endless;
  }

  /// It opens once every plane has reached a barrier or ended.
  void open_barrier() {
    const Plane& first = *at_barrier_[0];
    const ir::Node& barrier = first.barrier();
    bool outcome = false;
    for (Plane* const plane : at_barrier_) outcome |= plane->vote();
    for (Plane* const plane : at_barrier_) {
      plane->hear(outcome);
      if (&plane->barrier() != &barrier || compare(plane->rounds, first.rounds) != 0)
        machine_.findings.barrier(barrier, first.unit(), plane->barrier(), plane->unit());
      plane->last_access = nullptr;
    }
    for (const Ended& plane : ended_) {
      const int lead = compare(plane.rounds, first.rounds);
      if (lead > 0 || (lead == 0 && comes_after(*plane.last_access, barrier)))
        machine_.findings.barrier(barrier, first.unit(), *plane.last_access, plane.unit);
    }
    ended_.clear();
    machine_.clocks.open_barrier();
  }

  /// Whether a unit that is past `node` has passed `barrier` by in the same round, and is not just in another arm.
  [[gnu::cold]] bool comes_after(const ir::Node& node, const ir::Node& barrier) const {
    const ir::Function& function = machine_.function;
    const auto around = [&](const ir::Node* inner) {
      return inner->parent == ir::Function::body ? nullptr : &function.node(function.region(inner->parent).owner);
    };
    for (const ir::Node* a = &node; a != nullptr; a = around(a)) {
      for (const ir::Node* b = &barrier; b != nullptr; b = around(b)) {
        if (a->parent == b->parent) return a->id > b->id || b == &node;
      }
    }
    return false;
  }

  /// A kernel that never waits needs the registers of only one plane.
  Plane& idle_plane() {
    if (idle_.empty()) return *planes_.emplace_back(std::make_unique<Plane>(machine_));
    Plane& plane = *idle_.back();
    idle_.pop_back();
    return plane;
  }

  Machine machine_;
  std::vector<std::unique_ptr<Plane>> planes_;
  std::vector<Plane*> idle_, running_, at_barrier_, turns_;
  std::vector<Ended> ended_;
  std::vector<Meeting> meetings_;
};

}  // namespace cube::detail::check
