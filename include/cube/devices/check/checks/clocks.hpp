// Tracks the happens-before relation of a launch, by the rules of the PTX memory model.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/core/options.hpp>
#include <cube/devices/check/checks/vector_clock.hpp>
#include <cube/devices/check/units.hpp>
#include <map>
#include <utility>
#include <vector>

namespace cube::detail::check {

/// A launch has one logical clock, which ticks when a cube begins and when units synchronize. An access is identified
/// by its time and its unit. Since cubes run one after another, the time also identifies the cube.
///
/// A barrier for a whole cube or plane is recorded as just the time at which it opened. Only atomics, fences and
/// barriers for part of a plane need vector clocks.
class Clocks {
 public:
  Clocks(u32 cube_dim, u32 plane_dim)
      : cube_dim_(cube_dim),
        plane_shift_(std::countr_zero(plane_dim)),
        last_plane_barrier_(divide_up(cube_dim, plane_dim)) {}

  u32 plane_of(u32 unit) const { return unit >> plane_shift_; }
  u64 now() const { return now_; }
  u64 cube_start() const { return cube_start_; }
  /// All that the cube did before this time happens before all that it does from now on.
  u64 last_barrier() const { return last_barrier_; }

  /// The position of the cube that ran at `time`.
  u64 cube_at(u64 time) const {
    return static_cast<u64>(std::upper_bound(cube_starts_.begin(), cube_starts_.end(), time) - cube_starts_.begin() -
                            1);
  }

  /// Whether what `other` did at `time` happens before what `unit` does now.
  bool happens_before(u64 time, u32 other, u32 unit) const {
    if (time >= cube_start_) {
      if (other == unit || time < last_barrier_) return true;
      if (plane_of(other) == plane_of(unit) && time < last_plane_barrier_[plane_of(unit)]) return true;
    }
    return !units_.empty() && (covers(cube_clock_, time, other) || covers(units_[unit].acquired, time, other));
  }

  /// Whether it happens before what every unit of this cube does now.
  bool happens_before_cube(u64 time, u32 other) const {
    return (time >= cube_start_ && time < last_barrier_) || covers(cube_clock_, time, other);
  }

  void begin_cube() {
    cube_start_ = last_barrier_ = ++now_;
    cube_starts_.push_back(now_);
    cube_clock_ = {};
    units_.clear();
  }

  /// Units that have exited take part too, since the barrier waited for them to exit.
  void sync_cube() {
    last_barrier_ = ++now_;
    for (UnitClocks& unit : units_) cube_clock_.merge(std::exchange(unit.acquired, {}));
  }

  /// `is_whole` says that `units` are all that the plane began with. A unit that has exited does not take part.
  void sync_plane(u32 plane, Mask units, bool is_whole) {
    ++now_;
    if (is_whole) last_plane_barrier_[plane] = now_;
    if (is_whole && units_.empty()) return;
    const u32 first = plane << plane_shift_;
    VectorClock joined;
    for (const u32 u : EachUnit{units}) {
      joined.merge(clocks_of(first + u).acquired);
      if (!is_whole) joined.merge({key(first + u), now_});
    }
    for (const u32 u : EachUnit{units}) units_[first + u].acquired = joined;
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
    if (!releases(order) && (units_.empty() || units_[unit].fenced.to_cube.is_empty())) return;
    Release& released = as_seen_by_this_cube(release_sequences_[address]);
    released.merge(clocks_of(unit).fenced, scope);
    if (releases(order)) release(unit, released, scope);
  }

  /// Ends the release sequences of these bytes.
  void overwrite(const u8* address, u64 bytes) {
    if (release_sequences_.empty()) return;
    for (auto next = release_sequences_.lower_bound(address);
         next != release_sequences_.end() && next->first < address + bytes;)
      next = release_sequences_.erase(next);
  }

 private:
  /// The accesses that a release publishes, to the units of the same cube and to all units.
  struct Release {
    VectorClock to_cube, to_device;
    u64 cube_start = 0;  // identifies the cube that `to_cube` is for

    void merge(const Release& other, Scope scope) {
      to_cube.merge(other.to_cube);
      if (scope != Scope::cube) to_device.merge(other.to_device);
    }
  };

  struct UnitClocks {
    VectorClock acquired;  // since the cube's last barrier
    Release fenced;        // by its release fences, for its relaxed atomic writes to publish
    Release read_relaxed;  // by its relaxed atomic reads, for its next acquire fence
  };

  // In a vector clock, each cube has a key for each unit, then one for each plane, and one for the cube as a whole.
  static constexpr u32 first_plane_key = max_tracked_units, cube_key = 2 * max_tracked_units - 1;
  static u64 key(u64 cube, u32 member) { return cube * (cube_key + 1) + member; }
  u64 key(u32 member) const { return key(cube_starts_.size() - 1, member); }

  static bool acquires(Order order) { return order != Order::relaxed && order != Order::release; }
  static bool releases(Order order) { return order != Order::relaxed && order != Order::acquire; }

  UnitClocks& clocks_of(u32 unit) {
    if (units_.empty()) units_ = std::vector<UnitClocks>(cube_dim_);
    return units_[unit];
  }

  /// Whether `clock` is past what `other` did at `time`.
  bool covers(const VectorClock& clock, u64 time, u32 other) const {
    if (clock.is_empty()) return false;
    const u64 cube = cube_at(time);
    const auto is_past = [&](u32 member) { return time < clock.time_of(key(cube, member)); };
    return is_past(cube_key) || is_past(first_plane_key + plane_of(other)) || is_past(other);
  }

  static void acquire(UnitClocks& unit, const Release& released, Scope scope) {
    unit.acquired.merge(released.to_cube);
    if (scope != Scope::cube) unit.acquired.merge(released.to_device);
  }

  void release(u32 unit, Release& into, Scope scope) {
    const u64 plane_barrier = last_plane_barrier_[plane_of(unit)];
    VectorClock past = clocks_of(unit).acquired;
    past.merge(cube_clock_);
    past.merge({key(unit), ++now_});
    if (last_barrier_ > cube_start_) past.merge({key(cube_key), last_barrier_});
    if (plane_barrier > last_barrier_) past.merge({key(first_plane_key + plane_of(unit)), plane_barrier});
    into.merge({past, past}, scope);
  }

  /// Drops what an earlier cube released only to itself.
  Release& as_seen_by_this_cube(Release& released) const {
    if (std::exchange(released.cube_start, cube_start_) != cube_start_) released.to_cube = {};
    return released;
  }

  u32 cube_dim_;
  int plane_shift_;
  u64 now_ = 0, cube_start_ = 0, last_barrier_ = 0;
  std::vector<u64> last_plane_barrier_;  // by plane
  std::vector<u64> cube_starts_;         // by cube
  VectorClock cube_clock_;               // what the cube's units had acquired by its last barrier
  std::vector<UnitClocks> units_;        // empty until a unit of this cube needs a vector clock
  std::map<const u8*, Release> release_sequences_;
};

}  // namespace cube::detail::check
