// A plane that can be suspended: it follows structured control flow with a mask of the units that are active.
#pragma once

#include <cube/devices/check/asynchronous.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::detail::check {

enum class PlaneState : u8 { running, at_barrier, done, endless };

/// Where a plane is in a loop that holds a barrier.
struct Round {
  const ir::Node* loop;
  u64 number;
};
/// For each such loop around a place, from the outside in.
using Rounds = std::vector<Round>;

/// Positive if `a` is in a later round of the loops that are around both, and negative if in an earlier one.
inline int compare(const Rounds& a, const Rounds& b) {
  for (std::size_t i = 0; i < a.size() && i < b.size() && a[i].loop == b[i].loop; ++i) {
    if (a[i].number != b[i].number) return a[i].number > b[i].number ? 1 : -1;
  }
  return 0;
}

/// The units run in step. Those that take different arms, or leave a loop at different times, rejoin after it.
class Plane : public AsyncUnit {
 public:
  using AsyncUnit::AsyncUnit;

  void start(u32 plane) {
    become_plane(plane);
    whole = alive = active;
    last_access = nullptr;
    begin_tensor_ops();
    frames_.clear();
    frames_.push_back({});
    begin_region(ir::Function::body, active);
  }

  /// Runs until all units have exited, or up to a barrier. It also yields now and then in a loop that may be waiting
  /// for another plane, and where it does wait for one.
  PlaneState resume() {
    iterations_ = 0;
    while (!frames_.empty()) {
      if (active == 0) {
        end_region();
        if (machine.steps > machine.settings.step_budget && report_longest_loop()) return PlaneState::endless;
        if (iterations_ == iterations_between_yields) return PlaneState::running;
        continue;
      }
      const ir::Node& node = function.node(*frames_.back().next++);
      ++machine.steps;
      if (machine.settings.profiler != nullptr && !is_terminator(node)) machine.settings.profiler->step(node, active);
      if (is_cube_barrier(node.op)) {
        if (active != alive) report_absent_units(node);
        note_rounds();
        return PlaneState::at_barrier;
      }
      if (!node.regions.empty()) {
        enter(node);
      } else if (is_terminator(node)) {
        terminate(node);
      } else if (info(node.op).has(ir::trait::tensor)) {
        is_stuck = !try_tensor_op(node);
        if (is_stuck) return --frames_.back().next, --machine.steps, PlaneState::running;
        if (machine.layout.waits_in_loop && last_access == &node) note_rounds();
      } else if (info(node.op).has(ir::trait::convergent)) {
        cooperate(node);
      } else {
        execute(node);
        if (machine.layout.waits_in_loop && last_access == &node) note_rounds();
      }
    }
    if (machine.layout.has_tensor_ops) abandon_flights();
    return PlaneState::done;
  }

  /// Where the plane waits, and one unit that does.
  const ir::Node& barrier() const { return function.node(frames_.back().next[-1]); }
  const ir::Node& next_node() const { return function.node(*frames_.back().next); }
  u32 unit() const { return unit_of(active); }

  /// At a `sync_cube_any`: the plane's own vote, and then the cube's.
  bool vote() { return barrier().op == Op::sync_cube_any && where(row(barrier().operands[0]), 1) != 0; }
  void hear(bool outcome) {
    if (barrier().op == Op::sync_cube_any) fill(barrier().result(), outcome);
  }

  Rounds rounds;          ///< at that barrier, or else at the last access
  bool is_stuck = false;  ///< It waits at `next_node` for another plane.

 private:
  static constexpr u32 iterations_between_yields = 64;

  /// A branch or loop that is in progress; the kernel's body has no owner.
  struct Frame {
    const ir::Node* owner = nullptr;
    const ir::NodeId* next = nullptr;
    u64 turns = 0;      // the arms that it has tried, or the rounds that it has begun
    Mask waiting = 0;   // for their arm, or for the next iteration
    Mask finished = 0;  // They go on after the owner.
  };

  void note_rounds() {
    rounds.clear();
    for (const Frame& frame : frames_) {
      if (frame.owner != nullptr && is_loop(frame.owner->op) && machine.layout.waits(frame.owner->regions[0]))
        rounds.push_back({frame.owner, frame.turns});
    }
  }

  /// To go on after a branch or loop counts as an access there, so that a barrier inside it knows of the plane.
  void note_passing(const ir::Node& owner) {
    if (active == 0 || machine.layout.of(owner).is_last) return;
    last_access = &owner, last_unit = unit();
    note_rounds();
  }

  /// Units that have nothing left to do but end count as exited.
  [[gnu::cold]] void report_absent_units(const ir::Node& barrier) {
    for (const Frame& frame : frames_) {
      if (frame.owner == nullptr) continue;
      if (const Mask absent = frame.waiting | (machine.layout.of(*frame.owner).is_last ? 0 : frame.finished))
        machine.findings.barrier(barrier, unit(), *frame.owner, unit_of(absent));
    }
  }

  /// Whether the plane is in a loop, without which it will end by itself.
  [[gnu::cold]] bool report_longest_loop() {
    // A counted loop is to blame only if no other has come round.
    const auto suspicion = [](const Frame& frame) {
      return std::pair(frame.owner->op == Op::loop && frame.turns > 1, frame.turns);
    };
    const Frame* longest = nullptr;
    for (const Frame& frame : frames_) {
      if (frame.owner != nullptr && is_loop(frame.owner->op) &&
          (longest == nullptr || suspicion(frame) > suspicion(*longest)))
        longest = &frame;
    }
    if (longest == nullptr || active == 0) return false;
    machine.findings.endless(*longest->owner, longest->turns, machine.settings.step_budget, unit());
    return true;
  }

  /// Of `all`, `units` go one way. A `select`, `&&` or `||` is no branch to a GPU.
  void profile_branch(const ir::Node& owner, Mask all, Mask units) const {
    if (machine.settings.profiler != nullptr && all != 0 && (is_loop(owner.op) || owner.results.size() == 0))
      machine.settings.profiler->branch(owner, units != 0 && units != all);
  }

  void begin_region(ir::RegionId region, Mask units) {
    frames_.back().next = function.region(region).nodes.begin();
    active = units;
  }

  void enter(const ir::Node& node) {
    frames_.push_back({.owner = &node, .waiting = active});
    for (std::size_t i = 0; i < info(node.op).fixed_operands(); ++i) expect_defined(node, node.operands[i]);
    if (machine.settings.profiler != nullptr && !is_loop(node.op)) {
      Mask some = 0;
      for (std::size_t arm = 0; some == 0; ++arm) some = taking(node, node.regions[arm]);
      profile_branch(node, active, some);
    }
    // A loop's results hold what it carries between iterations, so that all of it changes at once.
    for (u32 i = 0; is_loop(node.op) && i < node.results.size(); ++i)
      copy_all(node.results[i], node.operands[bound_count(node.op) + i]);
    if (node.op == Op::for_) start_counting(frames_.back());
    proceed();
  }

  void terminate(const ir::Node& node) {
    if (node.op == Op::exit) {
      alive &= ~active;
    } else {
      Frame* target = &frames_.back();
      while (node.op != Op::yield && !is_loop(target->owner->op)) --target;
      for (std::size_t i = 0; i < node.operands.size(); ++i) copy_active(target->owner->results[i], node.operands[i]);
      (node.op == Op::continue_ ? target->waiting : target->finished) |= active;
    }
    active = 0;
  }

  void end_region() {
    Frame& frame = frames_.back();
    if (frame.owner == nullptr) return frames_.pop_back();
    if (frame.owner->op == Op::for_) count(frame);
    iterations_ += machine.layout.may_wait(*frame.owner);
    proceed();
  }

  /// Begins the next arm or iteration that has units, or else leaves the construct.
  void proceed() {
    Frame& frame = frames_.back();
    const ir::Node& owner = *frame.owner;
    if (frame.waiting == 0) {
      active = frame.finished;
      frames_.pop_back();
      if (machine.layout.of(owner).has_barrier) note_passing(owner);
    } else if (is_loop(owner.op)) {
      ++frame.turns;
      const ir::Values carried = carried_arguments(function, owner);
      for (u32 i = 0; i < carried.size(); ++i) copy_all(carried[i], owner.results[i]);
      begin_region(owner.regions[0], std::exchange(frame.waiting, 0));
    } else {
      // Arms with a barrier go in a second round, so that units which exit in the others have done so by then.
      const std::size_t turn = frame.turns++, arms = owner.regions.size();
      const ir::RegionId arm = owner.regions[turn % arms];
      active = frame.waiting;
      const Mask units = turn < arms && machine.layout.waits(arm) ? 0 : taking(owner, arm);
      frame.waiting &= ~units;
      begin_region(arm, units);
    }
  }

  Mask taking(const ir::Node& branch, ir::RegionId arm) {
    const u64* const subject = row(branch.operands[0]);
    const bool is_first = arm == branch.regions[0];
    if (branch.op == Op::if_) return where(subject, is_first);
    Mask labelled = 0;
    for (const ir::RegionId other : is_first ? Span<ir::RegionId>(branch.regions) : Span<ir::RegionId>(&arm, 1)) {
      for (const u64 label : function.region(other).labels) labelled |= where(subject, label);
    }
    return is_first ? active & ~labelled : labelled;
  }

  u64* counter(const ir::Node& loop) { return row(function.region(loop.regions[0]).arguments[0]); }

  static void finish(Frame& frame, u32 unit) {
    frame.waiting &= ~(Mask{1} << unit);
    frame.finished |= Mask{1} << unit;
  }

  void start_counting(Frame& frame) {
    const ir::Node& loop = *frame.owner;
    const Mask stuck = where(row(loop.operands[2]), 0);
    const u64 bias = ir::evaluation::order_bias(function.type(loop.operands[0]).scalar);
    const u64 *const begin = row(loop.operands[0]), *const end = row(loop.operands[1]);
    u64* const i = counter(loop);
    for_each_unit(active, [&](u32 u) {
      i[u] = begin[u];
      if ((begin[u] ^ bias) >= (end[u] ^ bias) || (stuck >> u & 1) != 0) finish(frame, u);
    });
    profile_branch(loop, active, frame.waiting);
  }

  void count(Frame& frame) {
    const u64 *const end = row(frame.owner->operands[1]), *const step = row(frame.owner->operands[2]);
    u64* const i = counter(*frame.owner);
    const Mask all = frame.waiting;
    for_each_unit(all, [&](u32 u) {
      if (end[u] - i[u] <= step[u]) return finish(frame, u);
      i[u] += step[u];
    });
    profile_branch(*frame.owner, all, frame.waiting);
  }

  std::vector<Frame> frames_;
  u32 iterations_ = 0;
};

}  // namespace cube::detail::check
