// How the cubes of a single-pass scan learn the sum of all tiles before their own.
//
// This is a decoupled look-back on two levels. Each tile publishes its total. Tiles form teams of 32, whose last
// publishes the team's total, and later the sum through the team. So one plane sees 1,024 tiles back with two loads
// for each unit, which is more than a GPU has in flight.
//
// The sum through a team is defined as that through the one before plus its total. A cube that starts from an earlier
// team repeats just those additions, so floats come out the same whatever the timing.
#pragma once

#include <cube/ops/lanes.hpp>

namespace cube::ops::detail {

/// `T` has 32 or 64 bits. Each word of the state holds a status beside 32 of them, so no fence is needed.
template <class T>
class LookBack {
 public:
  /// The state starts as so many zeros: a counter, and an entry for each tile and for each team.
  static u64 words_for(u64 tiles) { return first_entry + (tiles + divide_up(tiles, team)) * words; }

  explicit LookBack(const Array<u64>& state) : state_(state) {}

  /// Tiles go to cubes in the order in which those start, so a cube waits only for cubes that run.
  Var<usize> take_tile(const Var<usize>& tiles) const {
    const SharedMemory<u32> tile(1);
    if_(unit_pos() == 0, [&] { tile[0] = cast<u32>(atomic_add(state_[0], 1)); });
    sync_cube();
    // The bound changes nothing, but proves that positions in the tile need only 32 bits.
    return min(tile[0], tiles - 1);
  }

  /// Every unit of the cube must get here.
  Var<T> sum_before(const Var<usize>& tile, const Var<T>& total) const {
    const SharedMemory<T> found(1);
    if_(plane_pos() == 0, [&] {
      const Var<T> sum = look_back(tile, total);
      if_(unit_pos() == 0, [&] { found[0] = sum; });
    });
    sync_cube();
    return found[0];
  }

 private:
  using Bits = std::conditional_t<sizeof(T) == 4, u32, u64>;
  static constexpr u32 words = sizeof(T) / 4, team = plane_units;
  static constexpr u32 first_entry = 16;  // The counter has a line of the cache to itself.
  enum Status : u32 { nothing_yet, own_total, sum_through };

  struct Entry {
    Var<u32> status;
    Var<T> value;
  };

  Var<T> look_back(const Var<usize>& tile, const Var<T>& total) const {
    const auto lane = unit_pos_plane();
    const auto place = tile % team;
    const Var<usize> team_entry = cube_count() + tile / team;
    const Var<bool> speaks_for_team = (lane == 0) & (place == team - 1);
    if_(lane == 0, [&] { publish(tile, own_total, total); });

    // Each unit watches one earlier tile of the team and one of the 32 teams before. Before the first there is zero.
    Entry mate{select(lane < place, u32{nothing_yet}, u32{own_total}), 0}, earlier{u32{sum_through}, 0};
    const auto watch_team = [&] { if_(tile / team + lane >= team, [&] { earlier = read(team_entry + lane - team); }); };
    watch_team();
    loop([&] {
      if_(mate.status == nothing_yet, [&] { mate = read(tile - place + lane); });
      break_if(plane_all(mate.status != nothing_yet));
    });
    const auto in_team = plane_sum(mate.value);
    const Var<T> team_total = in_team + total;
    if_(speaks_for_team, [&] { publish(team_entry, own_total, team_total); });

    // The nearest sum will do, once all teams after it have a total.
    Var<u32> nearest;
    loop([&] {
      const auto sums = cast<u32>(plane_ballot(earlier.status == sum_through));
      const auto gaps = cast<u32>(plane_ballot(earlier.status == nothing_yet));
      nearest = bit_width(sums) - 1;
      break_if(sums > gaps);
      watch_team();
    });
    Var<T> before_team = plane_broadcast(earlier.value, nearest);
    for (auto next : range(nearest + 1, team)) before_team += plane_broadcast(earlier.value, next);
    if_(speaks_for_team, [&] { publish(team_entry, sum_through, before_team + team_total); });
    return before_team + in_team;
  }

  void publish(const Var<usize>& entry, Status status, const Var<T>& value) const {
    for (u32 k = 0; k < words; ++k) {
      const auto half = cast<u32>(bit_cast<Bits>(value) >> 32 * k);
      atomic_store(state_[first_entry + entry * words + k], u64{status} << 32 | cast<u64>(half));
    }
  }

  /// Halves of different statuses are of different values, and count as nothing.
  Entry read(const Var<usize>& entry) const {
    Var<u32> status;
    Var<Bits> bits;
    for (u32 k = 0; k < words; ++k) {
      const auto word = atomic_load(state_[first_entry + entry * words + k]);
      const auto own = cast<u32>(word >> 32);
      status = k == 0 ? Var<u32>(own) : Var<u32>(select(own == status, own, u32{nothing_yet}));
      bits |= cast<Bits>(cast<u32>(word)) << 32 * k;
    }
    return {status, bit_cast<T>(bits)};
  }

  Array<u64> state_;
};

}  // namespace cube::ops::detail
