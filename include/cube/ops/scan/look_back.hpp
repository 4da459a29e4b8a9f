// Decoupled look-back: how each cube of a single-pass scan gets the result of all tiles before its own.
//
// It has two levels. Each tile publishes its total, the *aggregate*. Tiles form groups as large as a plane, and the
// last tile of a group publishes the group's aggregate, and later its *inclusive prefix*. So with two loads for each
// unit, a plane of 32 sees 1,024 tiles back, which is more than a GPU has in flight.
//
// A group's inclusive prefix is defined as that of the group before it, combined with its own aggregate. A cube that
// starts from an earlier group repeats exactly those steps, so floats come out the same whatever the timing.
//
// A target without forward progress must not wait for another cube. There the kernel is launched twice. In the first
// launch each cube publishes its aggregate and exits, and the last to do so turns them all into prefixes.
#pragma once

#include <cube/ops/scan/monoid.hpp>
#include <utility>

namespace cube::ops::detail {

/// Launches a kernel that uses a look-back, as many times as the target needs.
template <class... Arguments>
void launch_with_look_back(const DeviceOrStream& on, const Arguments&... arguments) {
  if (!on.target().has_forward_progress()) on.launch(arguments...);
  on.launch(arguments...);
}

/// `T` has 32 or 64 bits. Each word of the state holds a status beside 32 bits of a Partial, so no fence is needed.
template <class T>
class LookBack {
 public:
  /// The size of the state, which must start as zeros: two counters, and an entry for each tile and for each group.
  /// Each call of an op has its own, so calls on other streams cannot interfere, and a graph zeroes it for each replay.
  static u64 state_words(const Target& target, u64 tiles, bool is_segmented = false) {
    return first_entry + (tiles + divide_up(tiles, target.plane_dim())) * (value_words + is_segmented);
  }

  explicit LookBack(const Array<u64>& state, Monoid<T> monoid = Monoid<T>())
      : state_(state), monoid_(std::move(monoid)) {}

  /// Hands out tiles in the order in which cubes start, so a cube waits only for cubes that are already running.
  Var<usize> take_tile(const Var<usize>& tiles) {
    const SharedMemory<u32> tile(1);
    if_(unit_pos() == 0, [&] { tile[0] = cast<u32>(atomic_add(state_[0], 1)); });
    sync_cube();
    Var<usize> ticket = tile[0];
    if (!target().has_forward_progress()) {
      is_first_launch_ = ticket < tiles;
      ticket -= select(is_first_launch_, 0, tiles);
    }
    // The bound changes no value, but proves to the range analysis that positions need only 32 bits.
    return cube::min(ticket, tiles - 1);
  }

  /// Publishes this tile's total, and gives the result of all tiles before it. Every unit of the cube must get here.
  Partial<T> prefix_of(const Var<usize>& tile, const Partial<T>& total) const {
    const SharedPartials<T> prefix(monoid_, 1);
    const bool may_wait = target().has_forward_progress();
    if (!may_wait) if_(is_first_launch_, [&] { end_first_launch(tile, total); });
    if_(plane_pos() == 0, [&] {
      const Partial<T> found = !may_wait           ? read(tile).partial
                               : plane_dim() <= 32 ? look_back<u32>(tile, total)
                                                   : look_back<u64>(tile, total);
      if_(unit_pos() == 0, [&] { prefix.write(0, found); });
    });
    sync_cube();
    return prefix.read(0);
  }

 private:
  static constexpr u32 value_words = sizeof(T) / 4;
  static constexpr u32 first_entry = cache_line_bytes / sizeof(u64);  // The counters have a cache line to themselves.
  enum Status : u32 { pending, aggregate, inclusive_prefix };

  struct Entry {
    Var<u32> status;
    Partial<T> partial;
  };

  /// One plane runs this. A `Mask` has a bit for each of its units.
  template <class Mask>
  Partial<T> look_back(const Var<usize>& tile, const Partial<T>& total) const {
    const u32 group_size = plane_dim();
    const auto lane = unit_pos_plane();
    const auto index_in_group = tile % group_size;
    const Var<usize> group_entry = cube_count() + tile / group_size;
    const Var<bool> publishes_group = (lane == 0) & (index_in_group == group_size - 1);
    if_(lane == 0, [&] { publish(tile, aggregate, total); });

    // Each unit polls one earlier tile of this group, and one earlier group. Those that do not exist are the identity.
    Entry earlier_tile{select(lane < index_in_group, u32{pending}, u32{aggregate}), monoid_.identity()};
    Entry earlier_group{u32{inclusive_prefix}, monoid_.identity()};
    const auto poll_group = [&] {
      if_(tile / group_size + lane >= group_size, [&] { earlier_group = read(group_entry + lane - group_size); });
    };
    poll_group();
    loop([&] {
      if_(earlier_tile.status == pending, [&] { earlier_tile = read(tile - index_in_group + lane); });
      break_if(plane_all(earlier_tile.status != pending));
    });
    const Partial<T> in_group = monoid_.plane_total(earlier_tile.partial), group_total = monoid_(in_group, total);
    if_(publishes_group, [&] { publish(group_entry, aggregate, group_total); });

    // Wait until some group has its prefix and all groups after it have their aggregates. Later groups are the higher
    // bits of a ballot, so comparing the two masks tests that.
    Var<u32> nearest;
    loop([&] {
      const auto with_prefix = cast<Mask>(plane_ballot(earlier_group.status == inclusive_prefix));
      const auto still_pending = cast<Mask>(plane_ballot(earlier_group.status == pending));
      nearest = cast<u32>(bit_width(with_prefix)) - 1;
      break_if(with_prefix > still_pending);
      poll_group();
    });
    Partial<T> before_group = monoid_.of_unit(earlier_group.partial, nearest);
    for (auto next : range(nearest + 1, group_size))
      before_group = monoid_(before_group, monoid_.of_unit(earlier_group.partial, next));
    if_(publishes_group, [&] { publish(group_entry, inclusive_prefix, monoid_(before_group, group_total)); });
    return monoid_(before_group, in_group);
  }

  void end_first_launch(const Var<usize>& tile, const Partial<T>& total) const {
    const auto lane = unit_pos_plane();
    Var<u64> arrived;
    if_(unit_pos() == 0, [&] {
      publish(tile, aggregate, total);
      arrived = atomic_add(state_[1], 1, Order::acq_rel) + 1;
    });
    if_(plane_any(arrived == cube_count()), [&] {
      sync_plane();
      Partial<T> before = monoid_.identity();
      for (auto first : range(0, cube_count(), plane_dim())) {
        const Var<bool> exists = first + lane < cube_count();
        Partial<T> own = monoid_.identity();
        if_(exists, [&] { own = read(first + lane).partial; });
        const Partial<T> through = monoid_.plane_inclusive_scan(own),
                         prefix = monoid_(before, monoid_.shifted_up(through));
        if_(exists, [&] { publish(first + lane, aggregate, prefix); });
        before = monoid_(before, monoid_.of_last_unit(through));
      }
    });
    exit_();
  }

  u32 words_in_entry() const { return value_words + monoid_.is_segmented(); }

  void publish(const Var<usize>& entry, Status status, const Partial<T>& partial) const {
    for (u32 k = 0; k < words_in_entry(); ++k) {
      Var<u32> payload = partial.heads;
      if (k < value_words) payload = cast<u32>(bit_cast<bits_t<T>>(partial.value) >> 32 * k);
      atomic_store(state_[first_entry + entry * words_in_entry() + k], u64{status} << 32 | cast<u64>(payload));
    }
  }

  /// Words with different statuses belong to different results, so such an entry counts as pending.
  Entry read(const Var<usize>& entry) const {
    Var<u32> status, heads;
    Var<bits_t<T>> bits;
    for (u32 k = 0; k < words_in_entry(); ++k) {
      const auto word = atomic_load(state_[first_entry + entry * words_in_entry() + k]);
      const auto own = cast<u32>(word >> 32);
      status = k == 0 ? Var<u32>(own) : Var<u32>(select(own == status, own, u32{pending}));
      if (k < value_words) {
        bits |= cast<bits_t<T>>(cast<u32>(word)) << 32 * k;
      } else {
        heads = cast<u32>(word);
      }
    }
    return {status, {bit_cast<T>(bits), heads}};
  }

  Array<u64> state_;
  Monoid<T> monoid_;
  Var<bool> is_first_launch_;
};

}  // namespace cube::ops::detail
