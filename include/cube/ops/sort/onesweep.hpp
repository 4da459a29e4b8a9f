// Sorts long segments on a GPU by Onesweep (Adinets and Merrill, 2022), a radix sort from the lowest byte up.
//
// One launch counts the digits of all passes. After that a pass reads and writes each record once: a cube sorts its
// tile by the digit in shared memory, and learns where each digit's keys go by a decoupled look-back.
// Without forward progress, an earlier launch publishes the counts of all tiles, so that the look-back never waits.
#pragma once

#include <algorithm>
#include <cube/ops/sort/long_segments.hpp>
#include <cube/ops/sort/records.hpp>
#include <vector>

namespace cube::ops::detail::sorting {

/// A cube has one unit for each value of a digit.
inline constexpr u32 digit_bits = 8, radix = 1 << digit_bits;

/// The planes that rank a tile's records, and the records of each of their units.
template <class K, class V>
struct OnesweepTile {
  /// Each plane takes a counter for each digit, and a unit up to 32 registers of records.
  explicit OnesweepTile(const Target& target)
      : planes(std::min(radix / target.plane_dim(), 8U)), units(planes * target.plane_dim()) {
    while ((planes + 2) * radix * sizeof(u32) + length() * (sizeof(K) + sizeof(V)) > target.max_shared_bytes() &&
           rounds > 1)
      rounds /= 2;
  }

  u32 length() const { return rounds * units; }

  u32 planes, units, rounds = sizeof(K) == 8 || sizeof(V) == 8 ? 8 : 16;
};

template <class K>
Var<u32> digit_of(const KeyOrder& order, const Var<K>& key, const Var<u32>& pass) {
  // The remainder changes no value, but spares the shift a test of its count.
  return cast<u32>(order.code(key) >> (pass % sizeof(K) * digit_bits)) % radix;
}

/// Adds up `histograms[segment][pass][digit]`. A cube takes several tiles, to need fewer atomics in global memory.
template <class K>
const auto& histogram_kernel() {
  const auto body = [](Comptime<KeyOrder> order, Comptime<u32> tile_length, Var<u32> tiles_in_cube, Var<u32> row_length,
                       Array<const u64> list, Array<const K> keys, Array<u32> histograms) {
    constexpr u32 passes = sizeof(K);
    const LongSegments segments(*tile_length, keys.size(), row_length, list);
    const Var<u32> first = cast<u32>(cube_pos()) * tiles_in_cube;
    const Var<u32> end = cube::min(first + tiles_in_cube, segments.tile_count());
    const SharedMemory<u32> counts(passes * radix);
    for (u32 pass = 0; pass < passes; ++pass) counts[pass * radix + unit_pos()] = 0;
    sync_cube();
    for (auto index : range(first, end)) {
      const Tile tile = segments.tile(index);
      for (auto i : range(tile.positions.begin + unit_pos(), tile.positions.end, radix).unroll(4)) {
        const Var<K> key = keys[i];
        for (u32 pass = 0; pass < passes; ++pass) atomic_add(counts[pass * radix + digit_of(*order, key, pass)], 1);
      }
      if_(tile.is_last() || index + 1 == end, [&] {
        sync_cube();
        for (u32 pass = 0; pass < passes; ++pass) {
          const Var<u32> bin = pass * radix + unit_pos();
          atomic_add(histograms[cast<usize>(tile.segment_index) * counts.size() + bin], counts[bin]);
          counts[bin] = 0;
        }
        sync_cube();
      });
    }
  };
  return kernel_of("ops_sort_histogram", body);
}

/// The look-back of one pass, in which each unit follows its own digit. A word of the state holds a status beside a
/// count, so no fence is needed. Each pass has higher statuses than the last, so the state is zeroed only once.
class DigitLookBack {
 public:
  static u64 state_words(u64 tiles) { return first_entry + tiles * radix; }

  DigitLookBack(const Array<u64>& state, const Var<u32>& pass)
      : state_(state), pass_(pass), has_count_(2 * pass + 1), has_end_(2 * pass + 2) {}

  /// Hands out tiles in the order in which cubes start, so a cube waits only for cubes that are already running.
  Var<u32> take_tile(bool only_counts) const {
    const SharedMemory<u32> tile(1);
    if_(unit_pos() == 0,
        [&] { tile[0] = only_counts ? Var<u32>(cube_pos_x()) : Var<u32>(cast<u32>(atomic_add(state_[pass_], 1))); });
    sync_cube();
    return tile[0];
  }

  /// How many of the tile's keys have the digit.
  void publish_count(const Var<u32>& tile, const Var<u32>& count) const { publish(tile, has_count_, count); }
  /// Where those keys end in the output. The first tile of a segment must publish only this.
  void publish_end(const Var<u32>& tile, const Var<u32>& end) const { publish(tile, has_end_, end); }

  /// Where they begin: the nearest end that is known, plus the counts since.
  Var<u32> find_begin(const Var<u32>& tile) const {
    Var<u32> begin, earlier = tile - 1;
    loop([&] {
      const Var<u64> word = atomic_load(state_[entry(earlier)]);
      const Var<u32> status = cast<u32>(word >> 32);
      if_(status >= has_count_, [&] {
        begin += cast<u32>(word);
        --earlier;
      });
      break_if(status == has_end_);
    });
    return begin;
  }

 private:
  static constexpr u32 first_entry = cache_line_bytes / sizeof(u64);  // The counters of tiles come first.

  static Var<usize> entry(const Var<u32>& tile) { return first_entry + cast<usize>(tile) * radix + unit_pos(); }
  void publish(const Var<u32>& tile, const Var<u32>& status, const Var<u32>& number) const {
    atomic_store(state_[entry(tile)], cast<u64>(status) << 32 | number);
  }

  Array<u64> state_;
  Var<u32> pass_, has_count_, has_end_;
};

/// Gives each unit of a plane the next slot for its digit, in the order of the units. A ballot for each bit finds the
/// units with the same digit, at a cost that does not depend on the keys. A `Mask` has a bit for each unit.
template <class Mask>
Var<u32> take_slot(const Slice<u32>& next_slots, const Var<u32>& digit) {
  Var<Mask> peers = ~Mask{0} >> (8 * sizeof(Mask) - plane_dim());
  for (u32 bit = 0; bit < digit_bits; ++bit) {
    const Var<bool> is_set = (digit & 1U << bit) != 0;
    const Var<Mask> set = cast<Mask>(plane_ballot(is_set));
    peers &= select(is_set, set, ~set);
  }
  const Var<u32> before = popcount(peers & ((Mask{1} << unit_pos_plane()) - 1)), first = next_slots[digit];
  sync_plane();
  if_(before == 0, [&] { next_slots[digit] = first + popcount(peers); });
  sync_plane();
  return first + before;
}

/// One pass over one tile.
template <class K, class V>
void sweep_tile(const LongSegments& segments, const Var<u32>& pass, bool only_counts,
                const Array<const u32>& histograms, const DigitLookBack& look_back, const InputRecords<K, V>& in,
                const Records<K, V>& out) {
  const OnesweepTile<K, V> shape(target());
  const u32 planes = shape.planes, rounds = shape.rounds;
  const SortConfig& config = in.config;

  const SharedMemory<u32> counters(planes * radix);
  for (u32 plane = 0; plane < planes; ++plane) counters[plane * radix + unit_pos()] = 0;
  const Var<u32> index = look_back.take_tile(only_counts);
  const Tile tile = segments.tile(index);

  // Each plane loads a contiguous part of the tile, and counts its digits. Padding gets the last digit, so it sorts to
  // the end. Only the last tile of a segment has any, and no tile looks back at that one.
  const Var<u32> plane_begin = tile.positions.begin + plane_pos() * (rounds * plane_dim());
  const Slice<u32> own_counters = counters.slice(plane_pos() * radix, (plane_pos() + 1) * radix);
  const auto position = [&](u32 round) { return Var<u32>(plane_begin + round * plane_dim() + unit_pos_plane()); };
  std::vector<Record<K, V>> records(rounds);
  for (u32 round = 0; round < rounds; ++round)
    records[round] = in.load(cube::min(position(round), tile.positions.end - 1));
  Vars<u32> digits(rounds);
  for (u32 round = 0; round < rounds; ++round) {
    digits[round] =
        select(position(round) < tile.positions.end, digit_of(config.order, records[round].key, pass), radix - 1);
    if_(unit_pos() < shape.units, [&] { atomic_add(own_counters[digits[round]], 1); });
  }
  sync_cube();

  // The counts are published before the keys are ranked, so that later tiles seldom wait for them.
  Var<u32> count, begin;
  for (u32 plane = 0; plane < planes; ++plane) count += counters[plane * radix + unit_pos()];
  if_(tile.is_first(), [&] {
    const Var<usize> histogram = cast<usize>(tile.segment_index) * sizeof(K) + pass;
    begin = tile.segment.begin + cube_exclusive_sum(histograms[histogram * radix + unit_pos()]);
    look_back.publish_end(index, begin + count);
  }).else_([&] { look_back.publish_count(index, count); });
  if (only_counts) return;

  // Each counter becomes the first slot of its plane and digit, and the tile is sorted into shared memory.
  const Var<u32> first_slot = cube_exclusive_sum(count);
  Var<u32> next_slot = first_slot;
  for (u32 plane = 0; plane < planes; ++plane) {
    const Var<u32> in_plane = counters[plane * radix + unit_pos()];
    counters[plane * radix + unit_pos()] = next_slot;
    next_slot += in_plane;
  }
  sync_cube();
  const auto sorted = Records<K, V>::shared(config, shape.length());
  if_(plane_begin < tile.positions.end, [&] {
    const auto take = plane_dim() <= 32 ? take_slot<u32> : take_slot<u64>;
    for (u32 round = 0; round < rounds; ++round) sorted.store(take(own_counters, digits[round]), records[round]);
  });

  if_(!tile.is_first(), [&] {
    begin = look_back.find_begin(index);
    look_back.publish_end(index, begin + count);
  });
  const SharedMemory<u32> slot_to_position(radix);
  slot_to_position[unit_pos()] = begin - first_slot;
  sync_cube();

  // Neighbouring slots mostly have the same digit, so these stores are coalesced.
  for (auto slot : range(unit_pos(), tile.positions.size(), radix).unroll(4)) {
    const Record<K, V> record = sorted.load(slot);
    out.store(slot_to_position[digit_of(config.order, record.key, pass)] + slot, record);
  }
}

template <class K, class V>
const auto& onesweep_kernel() {
  const auto body = [](Comptime<SortConfig> config, Comptime<bool> only_counts, Var<u32> pass, Var<u32> row_length,
                       Array<const u64> list, Array<const u32> histograms, Array<u64> state, Array<const K> keys,
                       Array<const V> values, Array<K> sorted_keys, Array<V> sorted_values) {
    const LongSegments segments(OnesweepTile<K, V>(target()).length(), keys.size(), row_length, list);
    exit_if(cube_pos() >= segments.tile_count());
    sweep_tile<K, V>(segments, pass, *only_counts, histograms, DigitLookBack(state, pass),
                     {*config, keys, values, row_length}, {*config, sorted_keys, sorted_values});
  };
  return kernel_of("ops_sort_onesweep", body);
}

/// The passes alternate between scratch memory and the output. Keys of one byte take one pass, so for them `from` must
/// not be `to`.
template <class K, class V>
void sweep_long_segments(const DeviceOrStream& on, const SortConfig& config, const Segmentation& all,
                         u32 max_short_length, RecordBuffers<K, V> from, const RecordBuffers<K, V>& to) {
  constexpr u32 passes = sizeof(K);
  const u32 tile_length = OnesweepTile<K, V>(on.target()).length();
  const LongSegments::Plan plan = LongSegments::plan(on, all, max_short_length, tile_length);
  if (plan.tiles == 0) return;

  const Buffer<u32> histograms = on.zeros<u32>(plan.segments * passes * radix);
  const u64 tiles_in_cube = std::clamp<u64>(plan.tiles / 1024, 1, 16);
  on.launch(histogram_kernel<K>(), Launch{divide_up(plan.tiles, tiles_in_cube), radix}, config.order, tile_length,
            tiles_in_cube, all.row_length, plan.list, from.keys, histograms);

  const Buffer<u64> state = on.zeros<u64>(DigitLookBack::state_words(plan.tiles));
  const RecordBuffers<K, V> scratch = passes == 1 ? to : to.scratch_like(on);
  for (u32 pass = 0; pass < passes; ++pass) {
    const RecordBuffers<K, V>& next = pass % 2 == 0 ? scratch : to;
    for (const bool only_counts : {true, false}) {
      if (only_counts && on.target().has_forward_progress()) continue;
      on.launch(onesweep_kernel<K, V>(), Launch{plan.tiles, radix}, config, only_counts, pass, all.row_length,
                plan.list, histograms, state, from.keys, from.values, next.keys, next.values);
    }
    from = next;
  }
}

}  // namespace cube::ops::detail::sorting
