// Runs a function over a whole launch. On a finished trace, this is the definition of what a kernel means.
#pragma once

#include <cube/devices/check/plane.hpp>
#include <cube/runtime/backend.hpp>
#include <deque>
#include <vector>

namespace cube::detail::check {

/// Cubes run one after another, and the planes of a cube take turns.
class Interpreter {
 public:
  Interpreter(const ir::Function& function, const Layout& layout, const Invocation& invocation)
      : machine_{function, layout, invocation, Memory(function, invocation.arguments)} {}

  /// Throws a Failure at the first fault.
  void run() {
    const Dim3& cubes = machine_.invocation.cubes;
    u64* const at = machine_.cube;
    for (at[2] = 0; at[2] < cubes.z; ++at[2]) {
      for (at[1] = 0; at[1] < cubes.y; ++at[1]) {
        for (at[0] = 0; at[0] < cubes.x; ++at[0]) run_cube();
      }
    }
  }

 private:
  void run_cube() {
    machine_.memory.begin_cube();
    const u64 planes = divide_up(volume(machine_.function.signature.geometry.units), plane_units);
    for (u32 index = 0; index < planes; ++index) {
      Plane& plane = idle_plane();
      plane.start(index);
      give_turn(plane);
    }
    while (!running_.empty() || !at_barrier_.empty()) {
      // The barrier opens once every plane has reached it or ended.
      turns_.swap(running_.empty() ? at_barrier_ : running_);
      for (Plane* const plane : turns_) give_turn(*plane);
      turns_.clear();
    }
  }

  void give_turn(Plane& plane) {
    const PlaneState state = plane.resume();
    (state == PlaneState::done ? idle_ : state == PlaneState::running ? running_ : at_barrier_).push_back(&plane);
  }

  /// A kernel that never waits needs the registers of only one plane.
  Plane& idle_plane() {
    if (idle_.empty()) return planes_.emplace_back(machine_);
    Plane& plane = *idle_.back();
    idle_.pop_back();
    return plane;
  }

  Machine machine_;
  std::deque<Plane> planes_;
  std::vector<Plane*> idle_, running_, at_barrier_, turns_;
};

}  // namespace cube::detail::check
