// Records the accesses to one location, and finds the pairs that conflict and that happens-before does not order.
#pragma once

#include <algorithm>
#include <cube/devices/check/checks/clocks.hpp>
#include <iterator>
#include <utility>
#include <vector>

namespace cube::detail::check {

/// A `cube_atomic` is an atomic of Scope::cube on memory that other cubes can reach. To those it is a plain access.
enum class AccessKind : u8 { read, write, atomic_read, atomic_write, cube_atomic_read, cube_atomic_write };

constexpr bool is_write(AccessKind kind) { return static_cast<u32>(kind) % 2 != 0; }
constexpr bool is_atomic(AccessKind kind) { return kind >= AccessKind::atomic_read; }

struct AccessRecord {
  static constexpr u32 site_bits = 14;

  u64 time : 37;  ///< 0 in a free slot
  u64 unit : unit_bits;
  u64 kind_code : 3;
  u64 site : site_bits;

  AccessKind kind() const { return static_cast<AccessKind>(kind_code); }
};

/// The shadow memory of one location. All zeros is a valid, empty cell.
struct ShadowCell {
  AccessRecord slots[3];
};

/// The finest means by which a kernel can order one unit after another. Each includes those before it.
enum class Synchronization : u8 { cube_barriers, plane_barriers, release_acquire };

/// A record is dropped only if every later access that races with it must also race with a record that is kept.
class RaceDetector {
 public:
  RaceDetector(const Clocks& clocks, Synchronization synchronization)
      : clocks_(clocks), synchronization_(synchronization) {}

  /// The earlier accesses that raced with those given to `record`. The caller empties the list.
  std::vector<AccessRecord> races;
  /// The caller sets it for the memory that it is about to record.
  RelaxedArrivals relaxed_arrivals = RelaxedArrivals::ignore;

  /// Records from before the time `expiry` can race with nothing that is still to come.
  void record(ShadowCell& cell, AccessRecord now, u64 expiry) {
    if (cell.slots[0].kind_code == overflowed) return record_in_overflow(cell, now, expiry);
    AccessRecord *free = nullptr, *replaceable = nullptr;
    Representatives similar;
    for (AccessRecord& old : cell.slots) {
      if (old.time >= expiry) {
        const bool is_similar = old.site == now.site && old.kind_code == now.kind_code;
        const bool conflicts = conflict(old, now);
        if (!happens_before(old, now, conflicts ? Search::exact : Search::quick)) {
          if (conflicts) races.push_back(old);
          if (is_similar) add(similar, old);
          continue;
        }
        if (!supersedes(now, old)) continue;
        // A record from another line stays while there is room, so that races with that line are reported too.
        replaceable = &old;
        if (!is_similar) continue;
      }
      old = {};
      free = &old;
    }
    if (similar.suffice) return;
    if (free == nullptr && replaceable == nullptr) return overflow(cell, now);
    *(free != nullptr ? free : replaceable) = now;
  }

 private:
  /// The `kind_code` in the first slot of a cell that has overflowed. That slot's `time` is an index in `overflows_`.
  static constexpr u32 overflowed = 7;
  static constexpr u32 kind_count = 6, atomic_kind_count = 4;

  /// Records of one kind, in the order of their times.
  struct RecordList {
    std::vector<AccessRecord> records;
    std::ptrdiff_t size_after_pruning = 0;
    std::ptrdiff_t ordered_prefix = 0;  // This many records happen before all that this cube does from now on.
  };

  /// The records of a location that needs more than a cell's slots.
  struct Overflow {
    /// The last four lists hold atomics of other cubes that an atomic of the same kind in this cube is ordered after.
    /// They can still race with this cube's atomics, and are dropped when its cluster ends.
    RecordList by_kind[kind_count + atomic_kind_count];
    u64 turn_start = 0;  // of the cube that accessed it last
  };

  /// Unordered records of one kind. They `suffice` to stand for any more of that kind once only a `sync_cube` can order
  /// a unit after all of them, since that barrier orders it after the others too.
  struct Representatives {
    const AccessRecord* first = nullptr;
    bool suffice = false;
  };

  void add(Representatives& set, const AccessRecord& record) const {
    if (set.first == nullptr) set.first = &record;
    if (synchronization_ == Synchronization::release_acquire) return;
    const bool is_apart = synchronization_ == Synchronization::cube_barriers
                              ? set.first->unit != record.unit
                              : clocks_.plane_of(set.first->unit) != clocks_.plane_of(record.unit);
    set.suffice |= is_apart || is_from_other_cube(record);
  }

  /// Only a conflict needs an exact answer. Elsewhere, a wrong no just keeps a record that could have been dropped.
  bool happens_before(AccessRecord old, AccessRecord now, Search search) const {
    return clocks_.happens_before(old.time, old.unit, now.unit, relaxed_arrivals, search);
  }
  bool is_from_other_cube(AccessRecord old) const { return !clocks_.is_of_this_cube(old.time); }
  /// Unlike an atomic of this cube, such an atomic may conflict with this cube's atomics, if either has Scope::cube.
  bool is_atomic_from_other_cube(AccessRecord old) const { return is_atomic(old.kind()) && is_from_other_cube(old); }

  /// Whether all that conflicts with `old` also conflicts with `now`.
  bool supersedes(AccessRecord now, AccessRecord old) const {
    return now.kind() == AccessKind::write || (old.kind_code == now.kind_code && !is_atomic_from_other_cube(old));
  }

  static bool kinds_conflict(AccessKind a, AccessKind b, bool across_cubes) {
    const auto is_in_scope = [=](AccessKind kind) {
      return is_atomic(kind) && (kind < AccessKind::cube_atomic_read || !across_cubes);
    };
    return (is_write(a) || is_write(b)) && !(is_in_scope(a) && is_in_scope(b));
  }
  bool conflict(AccessRecord old, AccessRecord now) const {
    return kinds_conflict(old.kind(), now.kind(), is_from_other_cube(old));
  }

  [[gnu::cold]] void overflow(ShadowCell& cell, AccessRecord now) {
    if (unused_overflows_.empty()) {
      unused_overflows_.push_back(overflows_.size());
      overflows_.emplace_back();
    }
    const u64 index = unused_overflows_.back();
    unused_overflows_.pop_back();
    for (const int i : {0, 1, 0}) {  // a sorting network
      if (cell.slots[i].time > cell.slots[i + 1].time) std::swap(cell.slots[i], cell.slots[i + 1]);
    }
    for (const AccessRecord record : {cell.slots[0], cell.slots[1], cell.slots[2], now})
      overflows_[index].by_kind[record.kind_code].records.push_back(record);
    cell = {{{.time = index, .unit = 0, .kind_code = overflowed, .site = 0}}};
  }

  /// An access searches only the kinds that it may conflict with, so a million atomics on one counter take linear time.
  void record_in_overflow(ShadowCell& cell, AccessRecord now, u64 expiry) {
    Overflow& lists = overflows_[cell.slots[0].time];
    const bool is_new_cluster = lists.turn_start < clocks_.cluster_start();
    const bool is_new_turn = std::exchange(lists.turn_start, clocks_.turn_start()) != clocks_.turn_start();
    for (u32 kind = 0; kind < kind_count + atomic_kind_count; ++kind) {
      RecordList& list = lists.by_kind[kind];
      if (list.records.empty()) continue;
      if (is_new_turn) list.ordered_prefix = 0;
      const bool has_expired = list.records.back().time < expiry || (is_new_cluster && kind >= kind_count);
      if (!has_expired && kinds_conflict(list.records[0].kind(), now.kind(), true)) find_races(list, now, expiry);
      // A plain write supersedes every record: each happens before it, or has just been reported.
      if (!has_expired && now.kind() != AccessKind::write) continue;
      list.records.clear();
      list.size_after_pruning = list.ordered_prefix = 0;
    }
    if (now.kind() == AccessKind::write) {
      unused_overflows_.push_back(cell.slots[0].time);
      cell = {{now}};
      return;
    }
    RecordList& own = lists.by_kind[now.kind_code];
    if (std::ssize(own.records) >= 2 * own.size_after_pruning + 8) prune(lists, now, expiry);
    own.records.push_back(now);
  }

  /// Of the records that race with `now`, one from each site is reported and kept. So a list with races stays short.
  void find_races(RecordList& list, AccessRecord now, u64 expiry) {
    std::vector<AccessRecord>& records = list.records;
    const std::ptrdiff_t earlier_races = std::ssize(races);
    std::ptrdiff_t next = list.ordered_prefix, kept = next;
    for (; next < std::ssize(records); ++next) {
      const AccessRecord old = records[next];
      // Without clusters, the records that do not conflict are this cube's, and come last.
      const bool conflicts = conflict(old, now);
      if (!conflicts && !clocks_.has_clusters()) break;
      if (kept == list.ordered_prefix &&
          (old.time < expiry || clocks_.happens_before_cube(old.time, old.unit, relaxed_arrivals))) {
        ++list.ordered_prefix;
      } else if (conflicts && !happens_before(old, now, Search::exact)) {
        const auto has_same_site = [&](AccessRecord race) { return race.site == old.site; };
        if (std::any_of(races.begin() + earlier_races, races.end(), has_same_site)) continue;
        races.push_back(old);
      }
      records[kept++] = old;
    }
    records.erase(records.begin() + kept, records.begin() + next);
  }

  /// Drops the records of `now`'s kind that have expired, or that `now` or another record stands for.
  void prune(Overflow& lists, AccessRecord now, u64 expiry) const {
    RecordList& list = lists.by_kind[now.kind_code];
    u64 latest_of_unit[max_tracked_units] = {};
    for (const AccessRecord old : list.records) {
      if (!is_from_other_cube(old)) latest_of_unit[old.unit] = old.time;
    }
    Representatives representatives;
    std::ptrdiff_t kept = 0;
    for (const AccessRecord old : list.records) {
      if (old.time < expiry) continue;
      if (happens_before(old, now, Search::quick)) {
        if (is_atomic_from_other_cube(old)) lists.by_kind[now.kind_code + atomic_kind_count].records.push_back(old);
        continue;
      }
      if (!is_from_other_cube(old)) {
        if (old.time != latest_of_unit[old.unit]) continue;
        latest_of_unit[old.unit] = 0;
      }
      list.records[kept] = old;
      add(representatives, list.records[kept++]);
      if (representatives.suffice) break;
    }
    list.records.erase(list.records.begin() + kept, list.records.end());
    list.size_after_pruning = kept;
    list.ordered_prefix = 0;
  }

  const Clocks& clocks_;
  Synchronization synchronization_;
  std::vector<Overflow> overflows_;
  std::vector<u64> unused_overflows_;
};

}  // namespace cube::detail::check
