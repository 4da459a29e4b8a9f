// Tracks the happens-before relation of a launch, by the rules of the PTX memory model.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/core/options.hpp>
#include <cube/devices/check/checks/lazy_clock.hpp>
#include <cube/devices/check/units.hpp>
#include <map>
#include <memory>
#include <utility>
#include <vector>

namespace cube::detail::check {

/// Whether a relaxed arrival at another cube's barrier counts as synchronization. It does for tiles and for the
/// barriers themselves, but it publishes no ordinary writes.
enum class RelaxedArrivals : bool { ignore, count };

/// A launch has one logical clock, which ticks when a cube gets its turn and when units synchronize. An access is
/// identified by its time and its unit. Since only one cube runs at a time, the time also identifies the cube.
///
/// A barrier for a whole cube or plane is recorded as just the time at which it opened. Only atomics, fences, barriers
/// for part of a plane and those across cubes need vector clocks.
class Clocks {
 public:
  /// `merge_credit` is that of the MergeGraph, and affects only speed.
  Clocks(u32 cube_dim, u32 plane_dim, u32 cluster_dim = 1, i64 merge_credit = MergeGraph::max_credit)
      : merges_(std::make_shared<MergeGraph>(merge_credit)),
        cube_dim_(cube_dim),
        plane_shift_(std::countr_zero(plane_dim)),
        cubes_(cluster_dim) {
    for (CubeClocks& cube : cubes_) cube.last_plane_barrier.resize(divide_up(cube_dim, plane_dim));
  }

  u32 plane_of(u32 unit) const { return unit >> plane_shift_; }
  u64 now() const { return now_; }
  /// The running cube's position in its cluster.
  u32 rank() const { return rank_; }
  bool has_clusters() const { return cubes_.size() > 1; }
  u64 cluster_start() const { return cluster_start_; }
  /// Since this time, no other cube has run.
  u64 turn_start() const { return turn_start_; }
  /// All that the cube, or the cluster, did before this time happens before all that it does from now on.
  u64 last_barrier() const { return running().last_barrier; }
  u64 last_cluster_barrier() const { return last_cluster_barrier_; }

  /// The position of the cube that ran at `time`.
  u64 cube_at(u64 time) const { return std::ranges::upper_bound(turns_, time, {}, &Turn::start)[-1].cube; }
  bool is_of_this_cube(u64 time) const {
    return time >= turn_start_ || (time >= cluster_start_ && cube_at(time) == first_cube_ + rank_);
  }

  /// Whether what `other` did at `time` happens before what `unit` does now.
  bool happens_before(u64 time, u32 other, u32 unit, RelaxedArrivals relaxed = RelaxedArrivals::count,
                      Search search = Search::exact) const {
    if (is_of_this_cube(time)) {
      if (other == unit || time < running().last_barrier) return true;
      if (plane_of(other) == plane_of(unit) && time < running().last_plane_barrier[plane_of(unit)]) return true;
    }
    const auto is_acquired = [&](Search effort) {
      return (!running().units.empty() && covers(running().units[unit].acquired, time, other, relaxed, effort)) ||
             covers(running().acquired, time, other, relaxed, effort);
    };
    // Both clocks get a quick search first, since a search of the one that lacks the access can be long.
    return is_acquired(Search::quick) || (search == Search::exact && is_acquired(Search::exact));
  }

  /// Whether a quick search shows that it happens before what every unit of this cube does now.
  bool happens_before_cube(u64 time, u32 other, RelaxedArrivals relaxed) const {
    return (time < running().last_barrier && is_of_this_cube(time)) ||
           covers(running().acquired, time, other, relaxed, Search::quick);
  }

  /// The cluster's first cube, which is at this position, gets the first turn.
  void begin_cluster(u64 first_cube) {
    first_cube_ = first_cube;
    begin_turn(0);
    cluster_start_ = last_cluster_barrier_ = now_;
    for (CubeClocks& cube : cubes_) {
      cube.last_barrier = now_;
      cube.acquired = {};
      cube.units.clear();
    }
  }

  void begin_turn(u32 rank) {
    rank_ = rank;
    turn_start_ = ++now_;
    turns_.push_back({now_, first_cube_ + rank});
  }

  /// Units that have exited take part too, since the barrier waited for them to exit.
  void sync_cube() {
    running().last_barrier = ++now_;
    for (UnitClocks& unit : running().units) running().acquired.merge(std::exchange(unit.acquired, {}));
  }

  /// Each cube that takes part must just have had a `sync_cube`.
  void sync_cluster() {
    last_cluster_barrier_ = ++now_;
    History joined;
    for (u32 rank = 0; rank < cubes_.size(); ++rank) {
      joined.merge(cubes_[rank].acquired);
      joined.published.merge(clock_at_now({key(first_cube_ + rank, cube_key), now_}));
    }
    for (CubeClocks& cube : cubes_) cube.acquired = joined;
  }

  /// `is_whole` says that `units` are all that the plane began with. A unit that has exited does not take part.
  void sync_plane(u32 plane, Mask units, bool is_whole) {
    ++now_;
    if (is_whole) running().last_plane_barrier[plane] = now_;
    if (is_whole && running().units.empty()) return;
    const u32 first = plane << plane_shift_;
    History joined;
    for (const u32 u : EachUnit{units}) {
      joined.merge(clocks_of(first + u).acquired);
      if (!is_whole) joined.published.merge(clock_at_now({key(first + u), now_}));
    }
    for (const u32 u : EachUnit{units}) running().units[first + u].acquired = joined;
  }

  void fence(u32 unit, Order order, Scope scope) {
    UnitClocks& own = clocks_of(unit);
    if (acquires(order)) acquire(own, own.read_relaxed, scope);
    if (releases(order)) release(unit, own.fenced, scope);
  }

  /// What was released to `address` is acquired now, or by a later fence if the read is relaxed.
  void atomic_read(const u8* address, u32 unit, Order order, Scope scope) {
    const auto sequence = release_sequences_.find(address);
    if (sequence == release_sequences_.end()) return;
    const Release& released = as_seen_by_this_cube(sequence->second);
    UnitClocks& own = clocks_of(unit);
    acquires(order) ? acquire(own, released, scope) : own.read_relaxed.merge(released, scope);
  }

  /// It adds to the release sequence of `address`. A store, unlike a read-modify-write, calls `overwrite` first.
  void atomic_write(const u8* address, u32 unit, Order order, Scope scope) {
    if (!releases(order) && (running().units.empty() || running().units[unit].fenced.to_cube.is_empty())) return;
    Release& released = as_seen_by_this_cube(release_sequences_[address]);
    released.merge(clocks_of(unit).fenced, scope);
    if (releases(order)) release(unit, released, scope);
  }

  /// A relaxed arrival at the barrier of another cube.
  void arrive_relaxed(const u8* address, u32 unit) {
    const History past = history_of(unit);
    LazyClock& signalled = as_seen_by_this_cube(release_sequences_[address]).to_device.signalled;
    signalled.merge(past.published);
    signalled.merge(past.signalled);
  }

  /// Ends the release sequences of these bytes.
  void overwrite(const u8* address, u64 bytes) {
    if (release_sequences_.empty()) return;
    for (auto next = release_sequences_.lower_bound(address);
         next != release_sequences_.end() && next->first < address + bytes;)
      next = release_sequences_.erase(next);
  }

 private:
  /// A set of past accesses. Those that are only `signalled` have come through a relaxed arrival.
  struct History {
    LazyClock published, signalled;

    bool is_empty() const { return published.is_empty() && signalled.is_empty(); }
    void merge(const History& other) {
      published.merge(other.published);
      signalled.merge(other.signalled);
    }
  };

  /// The accesses that a release publishes, to the units of the same cube and to all units.
  struct Release {
    History to_cube, to_device;

    void merge(const Release& other, Scope scope) {
      to_cube.merge(other.to_cube);
      if (scope != Scope::cube) to_device.merge(other.to_device);
    }
  };

  /// What has been released to one address.
  struct ReleaseSequence {
    Release released;
    u64 cube = 0;                   // that `released.to_cube` is for
    std::vector<History> to_peers;  // what the other cubes of its cluster have released to themselves, by rank
  };

  struct UnitClocks {
    History acquired;      // since the cube's last barrier
    Release fenced;        // by its release fences, for its relaxed atomic writes to publish
    Release read_relaxed;  // by its relaxed atomic reads, for its next acquire fence
  };

  struct CubeClocks {
    u64 last_barrier = 0;
    std::vector<u64> last_plane_barrier;  // by plane
    History acquired;                     // by its units, up to its last barrier
    std::vector<UnitClocks> units;        // empty until one of them needs a vector clock
  };

  struct Turn {
    u64 start, cube;
  };

  // In a vector clock, each cube has a key for each unit, then one for each plane, and one for the cube as a whole.
  static constexpr u32 first_plane_key = max_tracked_units, cube_key = 2 * max_tracked_units - 1;
  static u64 key(u64 cube, u32 member) { return cube * (cube_key + 1) + member; }
  u64 key(u32 member) const { return key(first_cube_ + rank_, member); }

  static bool acquires(Order order) { return order != Order::relaxed && order != Order::release; }
  static bool releases(Order order) { return order != Order::relaxed && order != Order::acquire; }

  CubeClocks& running() { return cubes_[rank_]; }
  const CubeClocks& running() const { return cubes_[rank_]; }

  UnitClocks& clocks_of(u32 unit) {
    if (running().units.empty()) running().units = std::vector<UnitClocks>(cube_dim_);
    return running().units[unit];
  }

  /// The latest of the `times` is the present.
  LazyClock clock_at_now(const VectorClock& times) const { return {*merges_, times, now_}; }

  /// Whether `clock` is past what `other` did at `time`.
  bool covers(const LazyClock& clock, u64 time, u32 other, Search search) const {
    if (clock.is_empty()) return false;
    const u64 cube = cube_at(time);
    return clock.is_past({key(cube, cube_key), key(cube, first_plane_key + plane_of(other)), key(cube, other)}, time,
                         search);
  }

  bool covers(const History& history, u64 time, u32 other, RelaxedArrivals relaxed, Search search) const {
    return covers(history.published, time, other, search) ||
           (relaxed == RelaxedArrivals::count && covers(history.signalled, time, other, search));
  }

  static void acquire(UnitClocks& unit, const Release& released, Scope scope) {
    unit.acquired.merge(released.to_cube);
    if (scope != Scope::cube) unit.acquired.merge(released.to_device);
  }

  /// All that happens before what the unit does next.
  History history_of(u32 unit) {
    const u64 barrier = running().last_barrier, plane_barrier = running().last_plane_barrier[plane_of(unit)];
    History past = clocks_of(unit).acquired;
    past.merge(running().acquired);
    VectorClock own(key(unit), ++now_);
    if (barrier > cluster_start_) own.merge({key(cube_key), barrier});
    if (plane_barrier > barrier) own.merge({key(first_plane_key + plane_of(unit)), plane_barrier});
    past.published.merge(clock_at_now(own));
    return past;
  }

  void release(u32 unit, Release& into, Scope scope) {
    const History past = history_of(unit);
    into.merge({past, past}, scope);
  }

  /// Sets aside what another cube of this cluster released only to itself, and drops that of earlier clusters.
  Release& as_seen_by_this_cube(ReleaseSequence& sequence) const {
    const u64 previous = std::exchange(sequence.cube, first_cube_ + rank_);
    if (previous == sequence.cube) return sequence.released;
    History& to_cube = sequence.released.to_cube;
    if (previous - first_cube_ < cubes_.size()) {
      sequence.to_peers.resize(cubes_.size());
      sequence.to_peers[previous - first_cube_] = std::exchange(to_cube, sequence.to_peers[rank_]);
    } else {
      to_cube = {};
      sequence.to_peers.clear();
    }
    return sequence.released;
  }

  std::shared_ptr<MergeGraph> merges_;  // A copy shares it, as it shares the clocks' nodes.
  u32 cube_dim_;
  int plane_shift_;
  u64 now_ = 0, cluster_start_ = 0, turn_start_ = 0, last_cluster_barrier_ = 0;
  u64 first_cube_ = 0;  // of the cluster
  u32 rank_ = 0;
  std::vector<CubeClocks> cubes_;  // by rank
  std::vector<Turn> turns_;
  std::map<const u8*, ReleaseSequence> release_sequences_;
};

}  // namespace cube::detail::check
