// Remembers the accesses to each piece of memory, and finds the pairs that nothing orders.
#pragma once

#include <cube/devices/check/clocks.hpp>
#include <cube/support/span.hpp>
#include <vector>

namespace cube::detail::check {

/// A `near` atomic is one of Scope::cube on a buffer, which to other cubes is a plain access.
enum class Touch : u8 { read, write, atomic_read, atomic_write, near_read, near_write };
inline constexpr u32 touch_count = 6;

constexpr bool is_write(Touch touch) { return static_cast<u32>(touch) % 2 != 0; }

struct Visit {
  static constexpr u32 max_sites = 1 << 14;

  u64 time : 37;  ///< 0 in a free slot
  u64 unit : 10;
  u64 kind : 3;
  u64 site : 14;

  Touch touch() const { return static_cast<Touch>(kind); }
};

/// The shadow of as many bytes as the kernel's narrowest access to that memory, so no access covers a part of one.
/// All zeros is a valid one.
struct Cell {
  Visit slots[3];
};

/// What a kernel has that can order one unit after another, apart from `sync_cube`.
enum class Ordering : u8 { none, planes, atomics };

/// An access is forgotten only if any later one that races with it must also race with one that is kept.
class RaceDetector {
 public:
  RaceDetector(const Clocks& clocks, Ordering ordering) : clocks_(clocks), ordering_(ordering) {}

  /// The earlier accesses that raced with those given to `visit`, for the caller to take.
  std::vector<Visit> rivals;

  /// Accesses from before `horizon` happen before all to come.
  void visit(Cell& cell, Visit now, u64 horizon) {
    if (cell.slots[0].kind == crowded) return visit_crowd(cell, now, horizon);
    Visit *free = nullptr, *covered = nullptr;
    Witnesses witnesses;
    for (Visit& old : cell.slots) {
      if (old.time >= horizon) {
        const bool is_ordered = is_before(old, now), is_alike = old.site == now.site && old.kind == now.kind;
        if (!is_ordered && conflict(old, now)) note(old);
        if (!is_ordered && is_alike) add(witnesses, old);
        const bool is_covered = is_ordered && (now.touch() == Touch::write || (old.kind == now.kind && !is_far(old)));
        if (is_covered) covered = &old;
        if (!is_covered || !is_alike) continue;
      }
      old = {};
      free = &old;
    }
    if (witnesses.suffice) return;
    if (free == nullptr && covered == nullptr) return spill(cell, now);
    *(free != nullptr ? free : covered) = now;
  }

 private:
  /// The `kind` in the first slot of a cell whose accesses are in the crowd that its `time` gives.
  static constexpr u32 crowded = 7;
  static constexpr u32 atomic_kinds = 4;

  /// Accesses of one kind, in the order of their times.
  struct List {
    std::vector<Visit> visits;
    std::size_t size_after_thinning = 0;
    std::size_t settled = 0;  // So many of the first happen before all that this cube does from now on.
  };

  struct Crowd {
    /// The last four hold atomics of earlier cubes, which their like in this cube replace once it is over.
    List by_kind[touch_count + atomic_kinds];
    u64 cube = 0;  // when the last to visit began
  };

  /// Accesses of one kind that are not ordered among themselves. They suffice once no unit can be ordered after all of
  /// them except by a `sync_cube`, which orders it after any more of them too.
  struct Witnesses {
    const Visit* first = nullptr;
    bool suffice = false;
  };

  void add(Witnesses& witnesses, const Visit& more) const {
    const auto group_of = [&](u32 unit) { return ordering_ == Ordering::none ? unit : clocks_.plane_of(unit); };
    const bool is_apart = witnesses.first != nullptr && group_of(witnesses.first->unit) != group_of(more.unit);
    witnesses.suffice |= ordering_ != Ordering::atomics && (is_apart || more.time < clocks_.cube_began());
    if (witnesses.first == nullptr) witnesses.first = &more;
  }

  bool is_before(Visit old, Visit now) const { return clocks_.is_before(old.time, old.unit, now.unit); }

  /// Whether it is an atomic of an earlier cube. Unlike one of this cube, it may conflict with other atomics here.
  bool is_far(Visit old) const { return old.touch() > Touch::write && old.time < clocks_.cube_began(); }

  static bool may_conflict(Touch a, Touch b, bool across_cubes) {
    const auto is_atomic = [=](Touch touch) {
      return touch > Touch::write && (touch < Touch::near_read || !across_cubes);
    };
    return (is_write(a) || is_write(b)) && !(is_atomic(a) && is_atomic(b));
  }
  bool conflict(Visit old, Visit now) const {
    return may_conflict(old.touch(), now.touch(), old.time < clocks_.cube_began());
  }

  void note(Visit rival) { rivals.push_back(rival); }

  [[gnu::cold]] void spill(Cell& cell, Visit now) {
    if (spare_.empty()) {
      spare_.push_back(crowds_.size());
      crowds_.push_back({});
    }
    Crowd& crowd = crowds_[spare_.back()];
    Visit* const slots = cell.slots;
    for (const int i : {0, 1, 0}) {
      if (slots[i].time > slots[i + 1].time) std::swap(slots[i], slots[i + 1]);
    }
    for (const Visit old : {slots[0], slots[1], slots[2], now}) crowd.by_kind[old.kind].visits.push_back(old);
    cell = {};
    cell.slots[0].time = spare_.back();
    cell.slots[0].kind = crowded;
    spare_.pop_back();
  }

  /// An access looks only at the kinds that it may conflict with, so a million atomics on one counter stay linear.
  void visit_crowd(Cell& cell, Visit now, u64 horizon) {
    Crowd& crowd = crowds_[cell.slots[0].time];
    const bool is_new_cube = std::exchange(crowd.cube, clocks_.cube_began()) != clocks_.cube_began();
    for (u32 kind = 0; kind < touch_count + atomic_kinds; ++kind) {
      List& list = crowd.by_kind[kind];
      if (list.visits.empty()) continue;
      if (is_new_cube) list.settled = 0;
      const bool is_over = list.visits.back().time < horizon || (is_new_cube && kind >= touch_count);
      if (!is_over && may_conflict(list.visits[0].touch(), now.touch(), true)) search(list, now, horizon);
      // Each of those happens before a plain write, or has now been reported.
      if (is_over || now.touch() == Touch::write) list.visits.clear(), list.size_after_thinning = list.settled = 0;
    }
    if (now.touch() == Touch::write) {
      spare_.push_back(cell.slots[0].time);
      cell = {{now}};
      return;
    }
    List& alike = crowd.by_kind[now.kind];
    if (alike.visits.size() >= 2 * alike.size_after_thinning + 8) thin(crowd, now, horizon);
    alike.visits.push_back(now);
  }

  /// Notes the rivals of `now`. One from each line is enough, now and later, so a list with races stays short.
  void search(List& list, Visit now, u64 horizon) {
    std::vector<Visit>& visits = list.visits;
    const std::size_t first_rival = rivals.size();
    std::size_t next = list.settled, kept = next;
    for (; next < visits.size() && conflict(visits[next], now); ++next) {
      const Visit old = visits[next];
      if (kept == list.settled && (old.time < horizon || clocks_.is_before_cube(old.time, old.unit))) {
        ++list.settled;
      } else if (!is_before(old, now)) {
        std::size_t known = first_rival;
        while (known < rivals.size() && rivals[known].site != old.site) ++known;
        if (known < rivals.size()) continue;
        note(old);
      }
      visits[kept++] = old;
    }
    visits.erase(visits.begin() + kept, visits.begin() + next);
  }

  void thin(Crowd& crowd, Visit now, u64 horizon) const {
    List& list = crowd.by_kind[now.kind];
    std::vector<Visit>& alike = list.visits;
    u64 latest[max_tracked_units] = {};
    for (const Visit old : alike) latest[old.unit] = old.time;
    Witnesses witnesses;
    std::size_t kept = 0;
    for (const Visit old : alike) {
      if (old.time < horizon) continue;
      if (is_before(old, now)) {
        if (is_far(old)) crowd.by_kind[now.kind + atomic_kinds].visits.push_back(old);
        continue;
      }
      if (old.time >= clocks_.cube_began()) {
        if (old.time != latest[old.unit]) continue;
        latest[old.unit] = 0;
      }
      add(witnesses, alike[kept++] = old);
      if (witnesses.suffice) break;
    }
    alike.resize(kept);
    list.size_after_thinning = kept, list.settled = 0;
  }

  const Clocks& clocks_;
  Ordering ordering_;
  std::vector<Crowd> crowds_;
  std::vector<u64> spare_;
};

}  // namespace cube::detail::check
