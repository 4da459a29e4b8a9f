// The plan for `cpu`, whose cubes have one unit. A short segment is sorted by one thread. A long one is first
// partitioned by all threads into buckets that fit in the cache, so its records cross main memory twice and not once
// for each digit.
#pragma once

#include <cube/ops/sort/long_segments.hpp>
#include <cube/ops/sort/serial.hpp>

namespace cube::ops::detail::sorting {

inline constexpr u32 cpu_window_length = 4096;
/// A longer segment than one tile is partitioned.
inline constexpr u32 cpu_tile_length = 1 << 16;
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
    shift_ = cube::min(cube::max(sample_.bits(), partition_bits), 8 * sizeof(code_t<K>)) - partition_bits;
  }

  Var<u32> operator()(const Var<code_t<K>>& code) const {
    return cast<u32>(cube::min((cube::max(code, sample_.min) - sample_.min) >> shift_, partition_buckets - 1));
  }

 private:
  CodeRange<K> sample_;
  Var<u32> shift_;
};

/// A tile's row in the table that has a number for each tile and bucket.
template <class T>
Slice<T> buckets_of(const Array<T>& table, const Var<usize>& tile) {
  return table.slice(tile * partition_buckets, (tile + 1) * partition_buckets);
}

/// Counts the keys of a tile that go to each bucket.
template <class K>
const auto& bucket_sizes_kernel() {
  const auto body = [](Comptime<KeyOrder> order, Var<u32> row_length, Array<const u64> list, Array<const K> keys,
                       Array<u32> table) {
    const Tile tile = LongSegments(cpu_tile_length, keys.size(), row_length, list).own_tile();
    const Partition<K> bucket_of(*order, keys, tile.segment);
    const Slice<u32> sizes = buckets_of(table, cube_pos());
    for (auto i : range(tile.positions.begin, tile.positions.end)) ++sizes[bucket_of(order->code<K>(keys[i]))];
  };
  return kernel_of("ops_sort_bucket_sizes", body);
}

/// Turns those counts into the positions where the keys go. The cube of a segment's first tile does so for all of them.
inline const auto& bucket_starts_kernel() {
  const auto body = [](Var<usize> keys, Var<u32> row_length, Array<const u64> list, Array<u32> table) {
    const Tile tile = LongSegments(cpu_tile_length, keys, row_length, list).own_tile();
    exit_if(!tile.is_first());
    const Var<u32> end = tile.first_tile + (tile.segment.size() + cpu_tile_length - 1) / cpu_tile_length;
    const SharedMemory<u32> next(partition_buckets);
    for (auto bucket : range(partition_buckets)) next[bucket] = 0;
    for (auto index : range(tile.first_tile, end)) {
      for (auto bucket : range(partition_buckets)) next[bucket] += buckets_of(table, index)[bucket];
    }
    sizes_to_starts(next, partition_buckets, tile.segment.begin);
    for (auto index : range(tile.first_tile, end)) {
      const Slice<u32> row = buckets_of(table, index);
      for (auto bucket : range(partition_buckets)) {
        const Var<u32> size = row[bucket];
        row[bucket] = next[bucket];
        next[bucket] += size;
      }
    }
  };
  return kernel_of("ops_sort_bucket_starts", body);
}

/// Moves the records of a tile to their buckets.
template <class K, class V>
const auto& partition_kernel() {
  const auto body = [](Comptime<SortConfig> config, Var<u32> row_length, Array<const u64> list, Array<const u32> table,
                       Array<const K> keys, Array<const V> values, Array<K> bucket_keys, Array<V> bucket_values) {
    const Tile tile = LongSegments(cpu_tile_length, keys.size(), row_length, list).own_tile();
    const SharedMemory<u32> next(partition_buckets);
    for (auto bucket : range(partition_buckets)) next[bucket] = buckets_of(table, cube_pos())[bucket];
    distribute(tile.positions, InputRecords<K, V>{*config, keys, values, row_length},
               Records<K, V>{*config, bucket_keys, bucket_values}, next,
               Partition<K>(config->order, keys, tile.segment));
  };
  return kernel_of("ops_sort_partition", body);
}

/// Sorts the buckets that begin in a tile.
template <class K, class V>
const auto& sort_buckets_kernel() {
  const auto body = [](Comptime<SortConfig> config, Var<u32> row_length, Array<const u64> list, Array<const u32> table,
                       Array<K> bucket_keys, Array<V> bucket_values, Array<K> sorted_keys, Array<V> sorted_values) {
    const Tile tile = LongSegments(cpu_tile_length, sorted_keys.size(), row_length, list).own_tile();
    const Records<K, V> buckets{*config, bucket_keys, bucket_values}, out{*config, sorted_keys, sorted_values};
    const Slice<const u32> starts = buckets_of(table, tile.first_tile);
    for (auto index : range(partition_buckets)) {
      const Interval bucket{starts[index], select(index + 1 < partition_buckets, starts[index + 1], tile.segment.end)};
      if_(bucket.begin >= tile.positions.begin && bucket.begin < tile.positions.end,
          [&] { sort_serially(bucket, buckets, buckets, out); });
    }
  };
  return kernel_of("ops_sort_buckets", body);
}

/// Sorts the short segments that begin in a window.
template <class K, class V>
const auto& sort_window_kernel() {
  const auto body = [](Comptime<SortConfig> config, Var<u32> row_length, Array<const u32> offsets, Array<const K> keys,
                       Array<const V> values, Array<K> scratch_keys, Array<V> scratch_values, Array<K> sorted_keys,
                       Array<V> sorted_values) {
    const InputRecords<K, V> in{*config, keys, values, row_length};
    const Records<K, V> scratch{*config, scratch_keys, scratch_values}, out{*config, sorted_keys, sorted_values};
    const Segments segments(keys.size(), row_length, offsets);
    const Interval window = segments.window(cpu_window_length), own = segments.short_ones(window, cpu_tile_length);
    segments.copy_unsorted(window, in, out);
    for (auto segment : range(own.begin, own.end)) sort_serially(segments.positions(segment), in, scratch, out);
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
  const RecordBuffers<K, V> scratch = to.scratch_like(on);
  on.launch(replace_failure_kernel<K, V>(), Launch{}, from.keys, from.values, to.keys, to.values);
  if (all.needs_windows(cpu_tile_length)) {
    on.launch(sort_window_kernel<K, V>(), Launch{divide_up(all.keys, cpu_window_length)}, config, all.row_length,
              all.offsets, from.keys, from.values, scratch.keys, scratch.values, to.keys, to.values);
  }

  const LongSegments::Plan plan = LongSegments::plan(on, all, cpu_tile_length, cpu_tile_length);
  if (plan.tiles == 0) return;
  const Launch tiles{plan.tiles};
  const Buffer<u32> table = on.zeros<u32>(plan.tiles * partition_buckets);
  on.launch(bucket_sizes_kernel<K>(), tiles, config.order, all.row_length, plan.list, from.keys, table);
  on.launch(bucket_starts_kernel(), tiles, all.keys, all.row_length, plan.list, table);
  on.launch(partition_kernel<K, V>(), tiles, config, all.row_length, plan.list, table, from.keys, from.values,
            scratch.keys, scratch.values);
  on.launch(sort_buckets_kernel<K, V>(), tiles, config, all.row_length, plan.list, table, scratch.keys, scratch.values,
            to.keys, to.values);
}

}  // namespace cube::ops::detail::sorting
