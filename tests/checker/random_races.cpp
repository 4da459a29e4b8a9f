// The race detector against happens-before as the manual defines it, computed from the whole history.
#include <doctest/doctest.h>

#include <algorithm>
#include <bitset>
#include <cstdlib>
#include <cube/devices/check/checks/race_detector.hpp>
#include <map>
#include <numeric>
#include <random>
#include <sstream>
#include <vector>

namespace random_races {

using namespace cube;
using namespace cube::detail::check;

constexpr u32 max_accesses = 1024, units_per_cube = 3 * 64, place_count = 4;
using AccessSet = std::bitset<max_accesses>;

enum class Operation { load, store, atomic_load, atomic_store, atomic_update };

struct Access {
  Operation operation;
  u32 place, unit, site;
  Order order;
  Scope scope;
  u32 cube = 0;
  u64 time = 0;

  bool is_atomic() const { return operation != Operation::load && operation != Operation::store; }
  bool writes() const { return operation != Operation::load && operation != Operation::atomic_load; }
  bool reads_atomically() const { return operation == Operation::atomic_load || operation == Operation::atomic_update; }
  bool is_shared() const { return place == 0; }
  AccessKind kind(bool has_clusters) const {
    if (!is_atomic()) return writes() ? AccessKind::write : AccessKind::read;
    if (scope == Scope::cube && (has_clusters || !is_shared()))
      return writes() ? AccessKind::cube_atomic_write : AccessKind::cube_atomic_read;
    return writes() ? AccessKind::atomic_write : AccessKind::atomic_read;
  }
};

/// The reference: each unit holds the set of all the accesses that happen before its next one.
class Oracle {
 public:
  std::vector<Access> history;

  void begin_cluster(u32 first_cube, u32 cubes) {
    first_cube_ = cube_ = first_cube;
    cubes_.assign(cubes, std::vector<Unit>(units_per_cube));
    sequences_[0].clear();
  }

  void switch_to(u32 rank) { cube_ = first_cube_ + rank; }

  void synchronize_cluster() {
    AccessSet all;
    for (const std::vector<Unit>& cube : cubes_) {
      for (const Unit& unit : cube) all |= unit.past;
    }
    for (std::vector<Unit>& cube : cubes_) {
      for (Unit& unit : cube) unit.past = all;
    }
  }

  void synchronize(const std::vector<u32>& units) {
    AccessSet all;
    for (const u32 u : units) all |= cubes_[cube_ - first_cube_][u].past;
    for (const u32 u : units) cubes_[cube_ - first_cube_][u].past = all;
  }

  void fence(u32 u, Order order, Scope scope) {
    Unit& unit = cubes_[cube_ - first_cube_][u];
    if (acquires(order)) unit.past |= acquired(unit.seen, scope);
    if (releases(order)) unit.fences.push_back({unit.past, cube_, scope != Scope::cube});
  }

  std::vector<Access> races(const Access& now) const {
    AccessSet past = cubes_[cube_ - first_cube_][now.unit].past;
    if (now.reads_atomically() && acquires(now.order)) past |= acquired(sequences_[now.place], now.scope);
    std::vector<Access> found;
    for (std::size_t i = 0; i < history.size(); ++i) {
      const Access& old = history[i];
      if (old.place != now.place || past[i] || !(old.writes() || now.writes())) continue;
      if (old.is_shared() && old.cube < first_cube_) continue;
      const bool in_scope = old.cube == cube_ || (old.scope != Scope::cube && now.scope != Scope::cube);
      if (!(old.is_atomic() && now.is_atomic() && in_scope)) found.push_back(old);
    }
    return found;
  }

  void access(Access now) {
    Unit& unit = cubes_[cube_ - first_cube_][now.unit];
    std::vector<Release>& sequence = sequences_[now.place];
    const auto narrowed = [&](Release release) {
      release.is_device_scope &= now.scope != Scope::cube;
      return release;
    };
    now.cube = cube_;
    unit.past.set(history.size());
    history.push_back(now);
    if (now.reads_atomically()) {
      for (const Release& release : sequence) unit.seen.push_back(narrowed(release));
      if (acquires(now.order)) unit.past |= acquired(sequence, now.scope);
    }
    if (now.operation == Operation::store || now.operation == Operation::atomic_store) sequence.clear();
    if (!now.is_atomic() || !now.writes()) return;
    for (const Release& release : unit.fences) sequence.push_back(narrowed(release));
    if (releases(now.order)) sequence.push_back(narrowed({unit.past, cube_, true}));
  }

 private:
  struct Release {
    AccessSet past;
    u32 cube;
    bool is_device_scope;
  };
  struct Unit {
    AccessSet past;
    std::vector<Release> fences, seen;
  };

  static bool acquires(Order order) { return order == Order::acquire || order >= Order::acq_rel; }
  static bool releases(Order order) { return order == Order::release || order >= Order::acq_rel; }

  AccessSet acquired(const std::vector<Release>& releases, Scope scope) const {
    AccessSet all;
    for (const Release& release : releases) {
      if (release.cube == cube_ || (release.is_device_scope && scope != Scope::cube)) all |= release.past;
    }
    return all;
  }

  u32 first_cube_ = 0, cube_ = 0;
  std::vector<std::vector<Unit>> cubes_;  // of the cluster
  std::vector<Release> sequences_[place_count];
};

/// Most accesses that would race go to a copy of the detector, so that long histories stay free of races.
class Trial {
 public:
  Trial(u32 seed, u32 plane_dim) : random_(seed), plane_dim_(plane_dim) {
    for (u32 i = 0, count = 2 + below(14); i < count; ++i)
      acting_units_.push_back(below(3) * plane_dim + plane_dim - 1 - below(std::min(plane_dim, 8u)));
    for (auto& usual : usual_accesses_) {
      for (u32 i = 0, count = 1 + below(3); i < count; ++i) usual.push_back(any_access());
    }
    // The last place passes messages often enough for cubes to be ordered.
    usual_accesses_[place_count - 1] = {{Operation::atomic_update, 0, 0, 0, order(Order::acq_rel), Scope::device}};
  }

  /// What the detector got wrong, or nothing.
  std::string run() {
    const u32 cubes = 1 << below(6), barriers = below(8), plane_barriers = below(20), fences = below(20);
    const u32 turns = 1 + below(30);
    for (u32 step = 0; step < 600 && error_.empty(); ++step) {
      if (step == 0 || below(600) < cubes - 1) {
        clocks_.begin_cluster(next_cube_);
        clocks_.overwrite(memory_, 1);
        oracle_.begin_cluster(next_cube_, cluster_dim_);
        next_cube_ += cluster_dim_;
      } else if (cluster_dim_ > 1 && below(100) < turns) {
        switch_to(below(cluster_dim_));
      } else if (cluster_dim_ > 1 && below(200) < barriers) {
        sync_cluster();
      } else if (below(100) < barriers) {
        std::vector<u32> all(units_per_cube);
        std::iota(all.begin(), all.end(), 0);
        clocks_.sync_cube();
        oracle_.synchronize(all);
      } else if (synchronization_ != Synchronization::cube_barriers && below(100) < plane_barriers) {
        sync_plane();
      } else if (synchronization_ == Synchronization::release_acquire && below(100) < fences) {
        const Access like = any_access();
        clocks_.fence(like.unit, like.order, like.scope);
        oracle_.fence(like.unit, like.order, like.scope);
      } else {
        access();
      }
    }
    return error_;
  }

 private:
  u32 below(std::size_t end) { return static_cast<u32>(random_() % end); }
  Order order(Order wanted) const {
    return synchronization_ == Synchronization::release_acquire ? wanted : Order::relaxed;
  }

  Access any_access() {
    return {static_cast<Operation>(below(5)),           below(place_count),
            acting_units_[below(acting_units_.size())], below(5),
            order(static_cast<Order>(below(5))),        static_cast<Scope>(below(3))};
  }

  void switch_to(u32 rank) {
    clocks_.begin_turn(rank);
    oracle_.switch_to(rank);
  }

  void sync_cluster() {
    for (u32 rank = 0; rank < cluster_dim_; ++rank) {
      switch_to(rank);
      clocks_.sync_cube();
    }
    clocks_.sync_cluster();
    oracle_.synchronize_cluster();
  }

  void sync_plane() {
    const u32 plane = below(3);
    const Mask whole = ~Mask{0} >> (64 - plane_dim_), mask = below(2) == 0 ? whole : whole & random_();
    std::vector<u32> units;
    for (const u32 u : EachUnit{mask}) units.push_back(plane * plane_dim_ + u);
    clocks_.sync_plane(plane, mask, mask == whole);
    oracle_.synchronize(units);
  }

  void access() {
    Access now = any_access();
    if (below(10) != 0) {
      const Access& usual = usual_accesses_[now.place][below(usual_accesses_[now.place].size())];
      now.operation = usual.operation;
      now.order = usual.order;
      now.scope = usual.scope;
      if (below(4) != 0) now.site = usual.site;
    }
    if (now.operation == Operation::atomic_load && now.order == Order::release) now.order = Order::acquire;
    const std::vector<Access> races = oracle_.races(now);
    if (!races.empty() && below(100) >= racy_percent_) {
      const Clocks before = clocks_;
      RaceDetector copy = detector_;
      ShadowCell cell = cells_[now.place];
      record(copy, cell, now, races);
      clocks_ = before;
      return;
    }
    record(detector_, cells_[now.place], now, races);
    has_raced_[now.place] |= !races.empty();
    oracle_.access(now);
  }

  void record(RaceDetector& detector, ShadowCell& cell, Access& now, const std::vector<Access>& races) {
    const u8* const place = memory_ + now.place;
    if (now.operation == Operation::store || now.operation == Operation::atomic_store) clocks_.overwrite(place, 1);
    if (now.reads_atomically()) clocks_.atomic_read(place, now.unit, now.order, now.scope);
    now.time = clocks_.now();
    // In a cluster, all cubes reach the shared place.
    const bool has_clusters = cluster_dim_ > 1;
    const u64 expiry = !now.is_shared() ? 1 : has_clusters ? clocks_.last_cluster_barrier() : clocks_.last_barrier();
    detector.record(cell, {now.time, now.unit, static_cast<u64>(now.kind(has_clusters)), now.site}, expiry);
    if (now.is_atomic() && now.writes()) clocks_.atomic_write(place, now.unit, now.order, now.scope);

    const std::string which = " at access " + std::to_string(oracle_.history.size());
    if (!races.empty() && detector.races.empty() && !has_raced_[now.place]) error_ = "a missed race" + which;
    for (const AccessRecord reported : std::exchange(detector.races, {})) {
      bool is_true = false;
      for (const Access& old : races)
        is_true |= old.time == reported.time && old.unit == reported.unit && old.site == reported.site &&
                   old.kind(has_clusters) == reported.kind();
      if (!is_true) error_ = "a false alarm" + which;
    }
  }

  std::mt19937_64 random_;
  const u32 plane_dim_;
  const Synchronization synchronization_ = static_cast<Synchronization>(std::min(below(5), 2u));
  const u32 cluster_dim_ = synchronization_ == Synchronization::release_acquire ? 1 + below(2) * (1 + below(3)) : 1;
  u32 next_cube_ = 0;
  const u32 racy_percent_ = below(4) == 0 ? 30 : 0;  // the percentage of racing accesses that stay
  std::vector<u32> acting_units_;
  std::vector<Access> usual_accesses_[place_count];
  Oracle oracle_;
  // With a debt, merges are deferred: at first, or throughout.
  Clocks clocks_{units_per_cube, plane_dim_, cluster_dim_, -(i64{1} << below(24))};
  RaceDetector detector_{clocks_, synchronization_};
  u8 memory_[place_count] = {};
  ShadowCell cells_[place_count] = {};
  bool has_raced_[place_count] = {};
  std::string error_;
};

TEST_CASE("in random histories, each place's first race is found at once, and all that is found is a race") {
  u32 first = 0, count = 300;
  if (const char* const seeds = std::getenv("CUBE_TEST_SEEDS")) std::istringstream(seeds) >> first >> count;
  for (u32 seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    for (const u32 plane_dim : {4, 32, 64}) CHECK_MESSAGE(Trial(seed, plane_dim).run() == "", plane_dim);
  }
}

TEST_CASE("a vector clock merges as a map does, and leaves its copies alone") {
  std::mt19937_64 random(1);
  std::vector<u64> keys{0, ~u64{0}};
  while (keys.size() < 60) keys.push_back(random() >> random() % 64);
  std::vector<VectorClock> clocks(8);
  std::vector<std::map<u64, u64>> maps(8);
  u32 wrong = 0;
  for (u32 step = 0; step < 5000; ++step) {
    const u64 a = random() % 8, b = random() % 8, key = keys[random() % keys.size()], time = 1 + random() % 50;
    if (const u64 choice = random() % 20; choice == 0) {
      clocks[a] = {};
      maps[a] = {};
    } else if (choice < 14) {
      clocks[a].merge({key, time});
      maps[a][key] = std::max(maps[a][key], time);
    } else {
      clocks[a].merge(clocks[b]);
      for (const auto& entry : maps[b]) maps[a][entry.first] = std::max(maps[a][entry.first], entry.second);
    }
    for (const u64 each : keys) wrong += clocks[b].time_of(each) != maps[b][each];
  }
  CHECK(wrong == 0);
}

TEST_CASE("a lazy clock answers as a map does, however many of its merges are deferred") {
  constexpr u32 clock_count = 40, key_count = 300;
  for (const i64 debt : {0, 20'000, 1'000'000'000}) {
    CAPTURE(debt);
    std::mt19937_64 random(1);
    MergeGraph graph(-debt);
    std::vector<LazyClock> clocks(clock_count);
    std::vector<std::vector<u64>> maps(clock_count, std::vector<u64>(key_count));
    u32 wrong = 0;
    for (u64 now = 1; now < 3000; ++now) {
      const u64 a = random() % clock_count, b = random() % clock_count, key = random() % key_count;
      clocks[a].merge(clocks[b]);
      for (u32 k = 0; k < key_count; ++k) maps[a][k] = std::max(maps[a][k], maps[b][k]);
      clocks[a].merge({graph, {key, now}, now});
      maps[a][key] = now;

      const u64 asked = random() % key_count, time = maps[b][asked];
      wrong += clocks[b].is_past({asked}, time, random() % 4 == 0 ? Search::exact : Search::quick);
      if (time != 0 && random() % 4 == 0) wrong += !clocks[b].is_past({key_count, asked}, time - 1, Search::exact);
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("a long chain of deferred merges is searched and freed without recursion") {
  constexpr u64 length = 100'000;
  MergeGraph graph(-1'000'000'000);
  LazyClock clock;
  for (u64 now = 1; now <= length; ++now) clock.merge({graph, {now, now}, now});
  CHECK(!clock.is_past({1}, 0, Search::quick));
  CHECK(clock.is_past({length / 2}, 0, Search::exact));
}

}  // namespace random_races
