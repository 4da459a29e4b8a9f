// Steps one plane through structured control flow, with a mask of its active units. It can be suspended and resumed.
#pragma once

#include <algorithm>
#include <cube/devices/check/execution/execute.hpp>
#include <cube/devices/check/execution/tensor_ops.hpp>
#include <utility>
#include <vector>

namespace cube::detail::check {

/// Why a plane has stopped running. A `blocked` one waits at a tensor op for another plane.
enum class PlaneStatus : u8 { yielded, blocked, at_barrier, done, out_of_steps };

struct Iteration {
  const ir::Node* loop;
  u64 number;
};
/// The current iteration of each enclosing loop that contains a barrier, from the outside in.
using Iterations = std::vector<Iteration>;

/// Positive if `a` is in a later iteration of the loops that enclose both, and negative if in an earlier one.
inline int compare(const Iterations& a, const Iterations& b) {
  for (std::size_t i = 0; i < a.size() && i < b.size() && a[i].loop == b[i].loop; ++i) {
    if (a[i].number != b[i].number) return a[i].number > b[i].number ? 1 : -1;
  }
  return 0;
}

/// The units run in lockstep. Those that take different arms, or leave a loop at different times, reconverge after it.
class Plane {
 public:
  explicit Plane(LaunchState& launch) : state(launch), launch_(launch), function_(launch.function) {}

  /// Begins the kernel as the plane at this position in the cube.
  void start(u32 position) {
    state.first_unit = position * state.plane_dim;
    state.present = state.alive = ir::first_units(std::min(launch_.cube_dim - state.first_unit, state.plane_dim));
    state.last_access = nullptr;
    state.awaited_phase = 0;
    state.registers.define_all();
    frames_.clear();
    frames_.push_back({});
    begin_region(ir::Function::body, state.present);
  }

  /// Runs until all units have exited or the plane must wait. It also yields now and then in a loop that may spin.
  PlaneStatus resume() {
    spins_ = 0;
    while (!frames_.empty()) {
      if (state.active == 0) {
        end_region();
        if (launch_.steps > launch_.settings.step_budget && report_endless_loop()) return PlaneStatus::out_of_steps;
        if (spins_ == spins_between_yields) return PlaneStatus::yielded;
        continue;
      }
      const ir::Node& node = function_.node(*frames_.back().next++);
      ++launch_.steps;
      if (profiler() != nullptr && !is_terminator(node)) profiler()->count_step(node, state.active);
      if (is_cube_barrier(node.op)) {
        if (state.active != state.alive) report_absent_units(node);
        save_iterations();
        return PlaneStatus::at_barrier;
      }
      if (!node.regions.empty()) {
        enter(node);
      } else if (is_terminator(node)) {
        terminate(node);
      } else if (!try_op(node)) {
        --frames_.back().next;
        --launch_.steps;
        return PlaneStatus::blocked;
      }
    }
    if (launch_.facts.has_tensor_ops) abandon_queues(state);
    return PlaneStatus::done;
  }

  /// The op at which the plane waits, if it is `at_barrier` or `blocked` respectively.
  const ir::Node& barrier() const { return function_.node(frames_.back().next[-1]); }
  const ir::Node& blocking_op() const { return function_.node(*frames_.back().next); }
  u32 active_unit() const { return state.unit_of(state.active); }

  PlaneState state;
  Iterations iterations;  ///< at the barrier where it waits, or else at its last access

 private:
  static constexpr u32 spins_between_yields = 64;

  /// A branch or loop that is in progress. The frame of the kernel's body has no owner.
  struct Frame {
    const ir::Node* owner = nullptr;
    const ir::NodeId* next = nullptr;
    u64 regions_begun = 0;  // arms or iterations
    Mask waiting = 0;       // for their arm, or for the next iteration
    Mask finished = 0;      // They continue after the owner.

    bool is_loop() const { return owner != nullptr && ir::is_loop(owner->op); }
    void finish(Mask units) {
      waiting &= ~units;
      finished |= units;
    }
  };

  Profiler* profiler() const { return launch_.settings.profiler; }

  bool try_op(const ir::Node& node) {
    if (!info(node.op).has(ir::trait::tensor)) {
      execute(state, node);
    } else if (!try_tensor_op(state, node)) {
      return false;
    }
    if (launch_.facts.has_barrier_in_loop && state.last_access == &node) save_iterations();
    return true;
  }

  void save_iterations() {
    iterations.clear();
    for (const Frame& frame : frames_) {
      if (frame.is_loop() && launch_.facts.of(*frame.owner).has_barrier)
        iterations.push_back({frame.owner, frame.regions_begun});
    }
  }

  /// Units that have nothing left to do but end count as exited.
  [[gnu::cold]] void report_absent_units(const ir::Node& barrier) {
    for (const Frame& frame : frames_) {
      if (frame.owner == nullptr) continue;
      if (const Mask absent = frame.waiting | (launch_.facts.of(*frame.owner).is_tail ? 0 : frame.finished))
        launch_.findings.divergent_barrier(barrier, active_unit(), *frame.owner, state.unit_of(absent));
    }
  }

  /// False if the plane is in no loop, and so will end by itself.
  [[gnu::cold]] bool report_endless_loop() {
    // The loop with the most iterations is blamed, but a counted one only if no other has repeated.
    const auto rank = [](const Frame& frame) {
      return std::pair(frame.owner->op == Op::loop && frame.regions_begun > 1, frame.regions_begun);
    };
    const Frame* blamed = nullptr;
    for (const Frame& frame : frames_) {
      if (frame.is_loop() && (blamed == nullptr || rank(frame) > rank(*blamed))) blamed = &frame;
    }
    if (blamed == nullptr || state.active == 0) return false;
    launch_.findings.endless_loop(*blamed->owner, blamed->regions_begun, launch_.settings.step_budget, active_unit());
    return true;
  }

  /// Of `all`, the units `taken` go one way. A `select`, `&&` or `||`, which has results, is no branch on a GPU.
  void profile_branch(const ir::Node& owner, Mask all, Mask taken) const {
    if (profiler() != nullptr && all != 0 && (is_loop(owner.op) || owner.results.size() == 0))
      profiler()->count_branch(owner, taken != 0 && taken != all);
  }

  void begin_region(ir::RegionId region, Mask units) {
    frames_.back().next = function_.region(region).nodes.begin();
    state.active = units;
  }

  void enter(const ir::Node& node) {
    frames_.push_back({.owner = &node, .waiting = state.active});
    for (std::size_t i = 0; i < info(node.op).fixed_operands(); ++i) state.expect_defined(node, node.operands[i]);
    if (is_loop(node.op)) {
      // A loop's results hold the carried values between iterations, so that all of them change at once.
      for (u32 i = 0; i < node.results.size(); ++i)
        state.registers.copy(node.results[i], node.operands[bound_count(node.op) + i]);
      if (node.op == Op::for_) start_counter(frames_.back());
    } else if (profiler() != nullptr) {
      Mask taken = 0;
      for (std::size_t arm = 0; taken == 0; ++arm) taken = units_taking(node, node.regions[arm]);
      profile_branch(node, state.active, taken);
    }
    begin_next_region();
  }

  void terminate(const ir::Node& node) {
    const Mask units = std::exchange(state.active, 0);
    if (node.op == Op::exit) {
      state.alive &= ~units;
      return;
    }
    Frame* target = &frames_.back();
    while (node.op != Op::yield && !target->is_loop()) --target;
    for (std::size_t i = 0; i < node.operands.size(); ++i)
      state.registers.copy(target->owner->results[i], node.operands[i], units);
    (node.op == Op::continue_ ? target->waiting : target->finished) |= units;
  }

  void end_region() {
    Frame& frame = frames_.back();
    if (frame.owner == nullptr) return frames_.pop_back();
    if (frame.owner->op == Op::for_) advance_counter(frame);
    spins_ += launch_.facts.must_yield_in(*frame.owner);
    begin_next_region();
  }

  /// Begins the next arm or iteration, or leaves the construct if no unit is waiting for one.
  void begin_next_region() {
    Frame& frame = frames_.back();
    const ir::Node& owner = *frame.owner;
    if (frame.waiting == 0) return leave();
    const std::size_t count = frame.regions_begun++, arms = owner.regions.size();
    if (is_loop(owner.op)) {
      const ir::Values carried = carried_arguments(function_, owner);
      for (u32 i = 0; i < carried.size(); ++i) state.registers.copy(carried[i], owner.results[i]);
      return begin_region(owner.regions[0], std::exchange(frame.waiting, 0));
    }
    // Arms with a barrier run in a second pass, so that the units which exit in other arms have done so by then.
    const ir::RegionId arm = owner.regions[count % arms];
    state.active = frame.waiting;
    const Mask units = count < arms && launch_.facts.has_barrier(arm) ? 0 : units_taking(owner, arm);
    frame.waiting &= ~units;
    begin_region(arm, units);
  }

  /// Going on after a construct that contains a barrier counts as an access there. If other planes then wait at that
  /// barrier, the access shows that this plane has skipped it.
  void leave() {
    const ir::Node& owner = *frames_.back().owner;
    state.active = frames_.back().finished;
    frames_.pop_back();
    if (state.active == 0 || !launch_.facts.of(owner).has_barrier || launch_.facts.of(owner).is_tail) return;
    state.set_last_access(owner, active_unit());
    save_iterations();
  }

  /// The first arm is the `then` of an `if`, or the default of a switch.
  Mask units_taking(const ir::Node& branch, ir::RegionId arm) {
    const u64* const subject = state.row(branch.operands[0]);
    const bool is_first = arm == branch.regions[0];
    if (branch.op == Op::if_) return state.where(subject, is_first);
    Mask labelled = 0;
    for (const ir::RegionId other : is_first ? Span<ir::RegionId>(branch.regions) : Span<ir::RegionId>(&arm, 1)) {
      for (const u64 label : function_.region(other).labels) labelled |= state.where(subject, label);
    }
    return is_first ? state.active & ~labelled : labelled;
  }

  u64* counter_of(const ir::Node& loop) { return state.row(function_.region(loop.regions[0]).arguments[0]); }

  /// A unit whose step is 0 runs no iteration.
  void start_counter(Frame& frame) {
    const ir::Node& loop = *frame.owner;
    const u64 bias = ir::evaluation::order_bias(state.type(loop.operands[0]).scalar);
    const u64 *const begin = state.row(loop.operands[0]), *const end = state.row(loop.operands[1]);
    u64* const counter = counter_of(loop);
    frame.finish(state.where(state.row(loop.operands[2]), 0));
    for (const u32 u : EachUnit{state.active}) {
      counter[u] = begin[u];
      if ((begin[u] ^ bias) >= (end[u] ^ bias)) frame.finish(only_unit(u));
    }
    profile_branch(loop, state.active, frame.waiting);
  }

  /// It compares the distance to the end with the step, so the counter never overflows.
  void advance_counter(Frame& frame) {
    const u64 *const end = state.row(frame.owner->operands[1]), *const step = state.row(frame.owner->operands[2]);
    u64* const counter = counter_of(*frame.owner);
    const Mask all = frame.waiting;
    for (const u32 u : EachUnit{all}) {
      if (end[u] - counter[u] > step[u]) {
        counter[u] += step[u];
      } else {
        frame.finish(only_unit(u));
      }
    }
    profile_branch(*frame.owner, all, frame.waiting);
  }

  LaunchState& launch_;
  const ir::Function& function_;
  std::vector<Frame> frames_;
  u32 spins_ = 0;
};

}  // namespace cube::detail::check
