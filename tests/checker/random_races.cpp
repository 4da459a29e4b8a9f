// The race detector against happens-before as the manual defines it, worked out from the whole history.
#include <doctest/doctest.h>

#include <algorithm>
#include <bitset>
#include <cstdlib>
#include <cube/devices/check/races.hpp>
#include <map>
#include <random>
#include <sstream>
#include <vector>

namespace random_races {

using namespace cube;
using namespace cube::detail::check;

constexpr u32 max_accesses = 1024, units_per_cube = 96, place_count = 4;
using Past = std::bitset<max_accesses>;

enum class Act { load, store, atomic_load, atomic_store, atomic_update };

struct Access {
  Act act;
  u32 place, unit, site;
  Order order;
  Scope scope;
  u32 cube = 0;
  u64 time = 0;

  bool is_atomic() const { return act != Act::load && act != Act::store; }
  bool writes() const { return act != Act::load && act != Act::atomic_load; }
  bool reads_atomically() const { return act == Act::atomic_load || act == Act::atomic_update; }
  bool is_shared() const { return place == 0; }
  Touch touch() const {
    if (!is_atomic()) return writes() ? Touch::write : Touch::read;
    if (scope == Scope::cube && !is_shared()) return writes() ? Touch::near_write : Touch::near_read;
    return writes() ? Touch::atomic_write : Touch::atomic_read;
  }
};

/// Each unit has the set of all accesses that happen before its next.
class Oracle {
 public:
  std::vector<Access> history;

  void begin_cube() {
    ++cube_;
    units_.assign(units_per_cube, {});
    sequences_[0].clear();
  }

  void meet(const std::vector<u32>& units) {
    Past all;
    for (const u32 u : units) all |= units_[u].past;
    for (const u32 u : units) units_[u].past = all;
  }

  void fence(u32 u, Order order, Scope scope) {
    Unit& unit = units_[u];
    if (acquires(order)) unit.past |= acquired(unit.seen, scope);
    if (releases(order)) unit.fences.push_back({unit.past, cube_, scope != Scope::cube});
  }

  std::vector<Access> rivals(const Access& now) const {
    Past past = units_[now.unit].past;
    if (now.reads_atomically() && acquires(now.order)) past |= acquired(sequences_[now.place], now.scope);
    std::vector<Access> found;
    for (std::size_t i = 0; i < history.size(); ++i) {
      const Access& old = history[i];
      if (old.place != now.place || past[i] || !(old.writes() || now.writes())) continue;
      if (old.is_shared() && old.cube != cube_) continue;
      const bool in_scope = old.cube == cube_ || (old.scope != Scope::cube && now.scope != Scope::cube);
      if (!(old.is_atomic() && now.is_atomic() && in_scope)) found.push_back(old);
    }
    return found;
  }

  void access(Access now) {
    Unit& unit = units_[now.unit];
    std::vector<Release>& sequence = sequences_[now.place];
    const auto narrowed = [&](Release release) {
      release.is_wide &= now.scope != Scope::cube;
      return release;
    };
    now.cube = cube_;
    unit.past.set(history.size());
    history.push_back(now);
    if (now.reads_atomically()) {
      for (const Release& release : sequence) unit.seen.push_back(narrowed(release));
      if (acquires(now.order)) unit.past |= acquired(sequence, now.scope);
    }
    if (now.act == Act::store || now.act == Act::atomic_store) sequence.clear();
    if (!now.is_atomic() || !now.writes()) return;
    for (const Release& release : unit.fences) sequence.push_back(narrowed(release));
    if (releases(now.order)) sequence.push_back(narrowed({unit.past, cube_, true}));
  }

 private:
  struct Release {
    Past past;
    u32 cube;
    bool is_wide;
  };
  struct Unit {
    Past past;
    std::vector<Release> fences, seen;
  };

  static bool acquires(Order order) { return order == Order::acquire || order >= Order::acq_rel; }
  static bool releases(Order order) { return order == Order::release || order >= Order::acq_rel; }

  Past acquired(const std::vector<Release>& releases, Scope scope) const {
    Past all;
    for (const Release& release : releases) {
      if (release.cube == cube_ || (release.is_wide && scope != Scope::cube)) all |= release.past;
    }
    return all;
  }

  u32 cube_ = 0;
  std::vector<Unit> units_;
  std::vector<Release> sequences_[place_count];
};

/// Most accesses that would race go to a copy of the detector, so that long histories stay free of races.
class Trial {
 public:
  explicit Trial(u32 seed) : random_(seed) {
    for (u32 i = 0, count = 2 + below(14); i < count; ++i) cast_.push_back(below(3) * 32 + below(8));
    for (auto& habits : habits_) {
      for (u32 i = 0, count = 1 + below(3); i < count; ++i) habits.push_back(any_access());
    }
    // The last place passes messages often enough for cubes to be ordered.
    habits_[place_count - 1] = {{Act::atomic_update, 0, 0, 0, order(Order::acq_rel), Scope::device}};
  }

  /// What the detector got wrong, or nothing.
  std::string run() {
    const u32 cubes = 1 << below(6), barriers = below(8), plane_barriers = below(20), fences = below(20);
    for (u32 step = 0; step < 600 && error_.empty(); ++step) {
      if (step == 0 || below(600) < cubes - 1) {
        clocks_.begin_cube(), clocks_.forget(memory_, 1), oracle_.begin_cube();
      } else if (below(100) < barriers) {
        std::vector<u32> all;
        for (u32 u = 0; u < units_per_cube; ++u) all.push_back(u);
        clocks_.open_barrier(), oracle_.meet(all);
      } else if (ordering_ != Ordering::none && below(100) < plane_barriers) {
        sync_plane();
      } else if (ordering_ == Ordering::atomics && below(100) < fences) {
        const Access like = any_access();
        clocks_.fence(like.unit, like.order, like.scope), oracle_.fence(like.unit, like.order, like.scope);
      } else {
        access();
      }
    }
    return error_;
  }

 private:
  u32 below(std::size_t end) { return static_cast<u32>(random_() % end); }
  Order order(Order wanted) const { return ordering_ == Ordering::atomics ? wanted : Order::relaxed; }

  Access any_access() {
    return {static_cast<Act>(below(5)),          below(place_count),          cast_[below(cast_.size())], below(5),
            order(static_cast<Order>(below(5))), static_cast<Scope>(below(3))};
  }

  void sync_plane() {
    const u32 plane = below(3);
    const Mask mask = below(2) == 0 ? ~u32{0} : static_cast<u32>(random_());
    std::vector<u32> units;
    for_each_unit(mask, [&](u32 u) { units.push_back(plane * 32 + u); });
    clocks_.sync_plane(plane, mask, units.size() == 32), oracle_.meet(units);
  }

  void access() {
    Access now = any_access();
    if (below(10) != 0) {
      const Access& habit = habits_[now.place][below(habits_[now.place].size())];
      now.act = habit.act, now.order = habit.order, now.scope = habit.scope;
      if (below(4) != 0) now.site = habit.site;
    }
    if (now.act == Act::atomic_load && now.order == Order::release) now.order = Order::acquire;
    const std::vector<Access> rivals = oracle_.rivals(now);
    if (!rivals.empty() && below(100) >= racy_) {
      const Clocks before = clocks_;
      RaceDetector copy = detector_;
      Cell cell = cells_[now.place];
      visit(copy, cell, now, rivals);
      clocks_ = before;
      return;
    }
    visit(detector_, cells_[now.place], now, rivals);
    has_raced_[now.place] |= !rivals.empty();
    oracle_.access(now);
  }

  void visit(RaceDetector& detector, Cell& cell, Access& now, const std::vector<Access>& rivals) {
    const u8* const place = memory_ + now.place;
    if (now.act == Act::store || now.act == Act::atomic_store) clocks_.overwrite(place, 1);
    if (now.reads_atomically()) clocks_.read(place, now.unit, now.order, now.scope);
    now.time = clocks_.now();
    detector.visit(cell, {now.time, now.unit, static_cast<u64>(now.touch()), now.site},
                   now.is_shared() ? clocks_.barrier_opened() : 1);
    if (now.is_atomic() && now.writes()) clocks_.write(place, now.unit, now.order, now.scope);

    const std::string which = " at access " + std::to_string(oracle_.history.size());
    if (!rivals.empty() && detector.rivals.empty() && !has_raced_[now.place]) error_ = "a missed race" + which;
    for (const Visit told : std::exchange(detector.rivals, {})) {
      bool is_true = false;
      for (const Access& old : rivals)
        is_true |=
            old.time == told.time && old.unit == told.unit && old.site == told.site && old.touch() == told.touch();
      if (!is_true) error_ = "a false alarm" + which;
    }
  }

  std::mt19937 random_;
  const Ordering ordering_ = static_cast<Ordering>(std::min(below(5), 2u));
  const u32 racy_ = below(4) == 0 ? 30 : 0;  // the percentage of racing accesses that stay
  std::vector<u32> cast_;
  std::vector<Access> habits_[place_count];
  Oracle oracle_;
  Clocks clocks_{units_per_cube, 32};
  RaceDetector detector_{clocks_, ordering_};
  u8 memory_[place_count] = {};
  Cell cells_[place_count] = {};
  bool has_raced_[place_count] = {};
  std::string error_;
};

TEST_CASE("in random histories, each place's first race is found at once, and all that is found is a race") {
  u32 first = 0, count = 300;
  if (const char* const seeds = std::getenv("CUBE_TEST_SEEDS")) std::istringstream(seeds) >> first >> count;
  for (u32 seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    CHECK(Trial(seed).run() == "");
  }
}

TEST_CASE("Knowledge merges as maps do, and leaves its copies alone") {
  std::mt19937_64 random(1);
  std::vector<u64> keys{0, ~u64{0}};
  while (keys.size() < 60) keys.push_back(random() >> random() % 64);
  std::vector<Knowledge> tries(8);
  std::vector<std::map<u64, u64>> maps(8);
  u32 wrong = 0;
  for (u32 step = 0; step < 5000; ++step) {
    const u64 a = random() % 8, b = random() % 8, key = keys[random() % keys.size()], time = 1 + random() % 50;
    if (const u64 choice = random() % 20; choice == 0) {
      tries[a] = {}, maps[a] = {};
    } else if (choice < 14) {
      tries[a].learn({key, time}), maps[a][key] = std::max(maps[a][key], time);
    } else {
      tries[a].learn(tries[b]);
      for (const auto& entry : maps[b]) maps[a][entry.first] = std::max(maps[a][entry.first], entry.second);
    }
    for (const u64 each : keys) wrong += tries[b].time_of(each) != maps[b][each];
  }
  CHECK(wrong == 0);
}

}  // namespace random_races
