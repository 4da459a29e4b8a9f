// The plan for `cpu`, whose cubes have one unit. One thread sorts a short segment. A long one takes two launches: the
// first partitions each tile into buckets, and the second collects each bucket from all tiles and sorts it. So main
// memory sees only two sequential passes, and all scattered stores go to the cache.
#pragma once

#include <algorithm>
#include <cube/ops/sort/long_segments.hpp>
#include <cube/ops/sort/serial.hpp>

namespace cube::ops::detail::sorting {

inline constexpr u32 cpu_window_length = 4096, max_serial_length = 1 << 16;
inline constexpr u32 partition_bits = 10, partition_buckets = 1 << partition_bits;

/// Divides the range of a sample of a segment's keys evenly into buckets. Keys outside it go to the first and the last.
/// Unlike the top digit, that also spreads small numbers, and unlike the exact range it takes no pass over the keys.
template <class K>
class Partition {
 public:
  Partition(const KeyOrder& order, const Array<const K>& keys, const Interval& segment) {
    // Multiples of the golden ratio cover the segment evenly, without falling in step with periodic keys.
    constexpr u32 samples = 256, golden_ratio = 0x9e3779b9;
    for (auto k : range(samples))
      sample_.include(order.code<K>(keys[segment.begin + mul_hi(k * golden_ratio, segment.size())]));
    shift_ = cube::max(sample_.bits(), partition_bits) - partition_bits;
  }

  Var<u32> operator()(const Var<code_t<K>>& code) const {
    return cast<u32>(cube::min((cube::max(code, sample_.min) - sample_.min) >> shift_, partition_buckets - 1));
  }

 private:
  CodeRange<K> sample_;
  Var<u32> shift_;
};

/// Where each bucket begins in a tile or a segment, counted from its first key, and then where the last one ends.
inline constexpr u32 bucket_bounds = partition_buckets + 1;

template <class T>
Slice<T> bounds_of(const Array<T>& table, const Var<usize>& row) {
  return table.slice(row * bucket_bounds, (row + 1) * bucket_bounds);
}

/// Orders the records of a tile by bucket. The bounds in a segment are the sums of those in its tiles.
template <class K, class V>
const auto& partition_kernel() {
  const auto body = [](Comptime<SortConfig> config, Var<u32> tile_length, Var<u32> row_length, Array<const u64> list,
                       Array<const K> keys, Array<const V> values, Array<K> tile_keys, Array<V> tile_values,
                       Array<u32> tile_bounds, Array<u32> segment_bounds) {
    const InputRecords<K, V> in{*config, keys, values, row_length};
    const Records<K, V> out{*config, tile_keys, tile_values};
    const Tile tile = LongSegments(tile_length, keys.size(), row_length, list).own_tile();
    const Partition<K> bucket_of(config->order, keys, tile.segment);
    const SharedMemory<u32> next(bucket_bounds);
    for (auto bucket : range(bucket_bounds)) next[bucket] = 0;
    for (auto i : range(tile.positions.begin, tile.positions.end)) {
      ++next[bucket_of(config->order.code<K>(keys[i]))];
      out.store(i, {});  // This brings the tile into the cache in order, before the scattered stores.
    }
    sizes_to_starts(next, bucket_bounds, tile.positions.begin);
    for (auto bucket : range(bucket_bounds)) {
      const Var<u32> bound = next[bucket] - tile.positions.begin;
      bounds_of(tile_bounds, cube_pos())[bucket] = bound;
      atomic_add(bounds_of(segment_bounds, tile.segment_index)[bucket], bound);
    }
    distribute(tile.positions, in, out, next, bucket_of);
  };
  return kernel_of("ops_sort_partition", body);
}

/// Sorts the buckets that begin in a tile of the output. So the cubes get equal work even if most buckets are empty.
template <class K, class V>
const auto& sort_buckets_kernel() {
  const auto body = [](Comptime<SortConfig> config, Var<u32> tile_length, Var<u32> row_length, Array<const u64> list,
                       Array<const u32> tile_bounds, Array<const u32> segment_bounds, Array<K> tile_keys,
                       Array<V> tile_values, Array<K> spare_keys, Array<V> spare_values, Array<K> sorted_keys,
                       Array<V> sorted_values) {
    const Records<K, V> tiles{*config, tile_keys, tile_values}, spare{*config, spare_keys, spare_values};
    const Records<K, V> out{*config, sorted_keys, sorted_values};
    const Tile own = LongSegments(tile_length, sorted_keys.size(), row_length, list).own_tile();
    const auto start = [&](const Var<u32>& bucket) {
      return Var<u32>(own.segment.begin + bounds_of(segment_bounds, own.segment_index)[bucket]);
    };
    const auto first_from = [&](const Var<u32>& position) {
      return partition_point<u32>(0, partition_buckets, [&](const Var<u32>& tried) { return start(tried) < position; });
    };
    for (auto bucket : range(first_from(own.positions.begin), first_from(own.positions.end))) {
      SerialSort<K, V> serial(out, start(bucket));
      Var<u32> tile = own.first_tile;
      for (auto begin : range(own.segment.begin, own.segment.end, tile_length)) {
        const Slice<const u32> bounds = bounds_of(tile_bounds, tile++);
        serial.append(tiles, {begin + bounds[bucket], begin + bounds[bucket + 1]});
      }
      serial.sort(spare);
    }
  };
  return kernel_of("ops_sort_buckets", body);
}

/// Sorts the short segments that begin in a window.
template <class K, class V>
const auto& sort_window_kernel() {
  const auto body = [](Comptime<SortConfig> config, Var<u32> row_length, Array<const u32> offsets, Array<const K> keys,
                       Array<const V> values, Array<K> spare_keys, Array<V> spare_values, Array<K> sorted_keys,
                       Array<V> sorted_values) {
    const InputRecords<K, V> in{*config, keys, values, row_length};
    const Records<K, V> spare{*config, spare_keys, spare_values}, out{*config, sorted_keys, sorted_values};
    const Segments segments(keys.size(), row_length, offsets);
    const Interval window = segments.window(cpu_window_length), own = segments.short_ones(window, max_serial_length);
    segments.copy_unsorted(window, in, out);
    for (auto segment : range(own.begin, own.end)) {
      const Interval positions = segments.positions(segment);
      SerialSort<K, V> serial(out, positions.begin);
      serial.append(in, positions);
      serial.sort(spare);
    }
  };
  return kernel_of("ops_sort_serial", body);
}

/// The kernels above read their output, so a failure that an earlier launch left there would stay. This one only writes
/// to it, and so replaces the failure unless the input has one too.
template <class K, class V>
const auto& replace_failure_kernel() {
  const auto body = [](Array<const K> keys, Array<const V> values, Array<K> sorted_keys, Array<V> sorted_values) {
    sorted_keys[0] = keys[0];
    if_(sorted_values.size() != 0, [&] { sorted_values[0] = select(values.size() != 0, values[0], 0); });
  };
  return kernel_of("ops_sort_begin", body);
}

template <class K, class V>
void sort_on_cpu(const DeviceOrStream& on, const SortConfig& config, const Segmentation& all,
                 const RecordBuffers<K, V>& from, const RecordBuffers<K, V>& to) {
  const RecordBuffers<K, V> spare = to.scratch_like(on);
  on.launch(replace_failure_kernel<K, V>(), Launch{}, from.keys, from.values, to.keys, to.values);
  if (all.needs_windows(max_serial_length)) {
    on.launch(sort_window_kernel<K, V>(), Launch{divide_up(all.keys, cpu_window_length)}, config, all.row_length,
              all.offsets, from.keys, from.values, spare.keys, spare.values, to.keys, to.values);
  }

  // Larger tiles hold longer runs of each bucket, which are faster to collect. But each thread should have some.
  const auto tile_length =
      static_cast<u32>(std::clamp<u64>(all.keys / (4 * on.device().multiprocessors()), 1 << 15, 1 << 18));
  const LongSegments::Plan plan = LongSegments::plan(on, all, max_serial_length, tile_length);
  if (plan.tiles == 0) return;
  const RecordBuffers<K, V> tiles = to.scratch_like(on);
  const Buffer<u32> tile_bounds = on.scratch<u32>(plan.tiles * bucket_bounds);
  const Buffer<u32> segment_bounds = on.zeros<u32>(plan.segments * bucket_bounds);
  on.launch(partition_kernel<K, V>(), Launch{plan.tiles}, config, tile_length, all.row_length, plan.list, from.keys,
            from.values, tiles.keys, tiles.values, tile_bounds, segment_bounds);
  on.launch(sort_buckets_kernel<K, V>(), Launch{plan.tiles}, config, tile_length, all.row_length, plan.list,
            tile_bounds, segment_bounds, tiles.keys, tiles.values, spare.keys, spare.values, to.keys, to.values);
}

}  // namespace cube::ops::detail::sorting
