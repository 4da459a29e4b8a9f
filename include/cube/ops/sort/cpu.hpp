// The plan for `cpu`. Many short rows take sorting networks, and one thread sorts any other short segment. A long one
// is sampled, and then takes two launches: the first partitions each tile into buckets, and the second collects each
// bucket from all tiles and sorts it. So main memory sees only two sequential passes, and all scattered stores go to
// the cache.
#pragma once

#include <algorithm>
#include <cube/ops/sort/long_segments.hpp>
#include <cube/ops/sort/network.hpp>
#include <cube/ops/sort/partition.hpp>
#include <cube/ops/sort/serial.hpp>
#include <vector>

namespace cube::ops::detail::sorting {

inline constexpr u32 cpu_window_length = 4096, max_serial_length = 1 << 16, max_tile_length = 1 << 18;

/// Where each bucket begins in a tile or a segment, counted from its first key, and then where the last one ends.
inline constexpr u32 bucket_bounds = partition_buckets + 1;

template <class T>
Slice<T> bounds_of(const Array<T>& table, const Var<usize>& row) {
  return table.slice(row * bucket_bounds, (row + 1) * bucket_bounds);
}

/// The cube of each segment's first tile works out its partition.
template <class K>
const auto& sample_kernel() {
  const auto body = [](Comptime<KeyOrder> order, Var<u32> tile_length, Var<u32> row_length, Array<const u64> list,
                       Array<const K> keys, Array<u32> partitions) {
    const Tile tile = LongSegments(tile_length, keys.size(), row_length, list).own_tile();
    exit_if(!tile.is_first());
    Partition<K, u32>(*order, partitions, tile.segment_index).estimate(keys, tile.segment);
  };
  return kernel_of("ops_sort_sample", body);
}

/// Hands the buckets of a tile's keys, which all units get as vectors, to one unit that works in scalars. For each
/// chunk of positions it calls `bucket_at(position, slot)` in all units, and then `visit(chunk, buckets)` in the first.
/// A slot is an index that a unit can use to keep something about that position.
template <class BucketAt, class Visit>
void for_each_chunk(const Interval& positions, const BucketAt& bucket_at, const Visit& visit) {
  constexpr u32 chunk_length = 256;
  const SharedMemory<u32> buckets(chunk_length);
  Var<u32> slot;
  for (auto begin : range(positions.begin, positions.end, chunk_length)) {
    const Var<u32> count = cube::min(positions.end - begin, chunk_length);
    for (auto first : range(0, count, cube_dim())) {
      const auto k = first + unit_pos();
      if_(k < count, [&] { buckets[k] = bucket_at(begin + k, slot); });
      ++slot;
    }
    sync_cube();
    if_(unit_pos() == 0, [&] { visit(Interval{begin, begin + count}, buckets); });
    sync_cube();
  }
}

/// Orders the records of a tile by bucket. The bounds in a segment are the sums of those in its tiles.
template <class K, class V>
const auto& partition_kernel() {
  const auto body = [](Comptime<SortConfig> config, Var<u32> tile_length, Var<u32> row_length, Array<const u64> list,
                       Array<const u32> partitions, Array<const K> keys, Array<const V> values, Array<K> tile_keys,
                       Array<V> tile_values, Array<u32> tile_bounds, Array<u32> segment_bounds) {
    const InputRecords<K, V> in{*config, keys, values, row_length};
    const Records<K, V> out{*config, tile_keys, tile_values};
    const Tile tile = LongSegments(tile_length, keys.size(), row_length, list).own_tile();
    const Partition<K, const u32> partition(config->order, partitions, tile.segment_index);
    const auto bucket_of = partition.buckets();
    const LocalArray<u16> own_buckets(max_tile_length / cube_dim());
    const auto compute = [&](const Var<u32>& i, const Var<u32>& slot) {
      out.store(i, {});  // This brings the tile into the cache in order, before the scattered stores.
      const Var<u32> bucket = bucket_of(config->order.code<K>(keys[i]));
      own_buckets[slot] = cast<u16>(bucket);
      return bucket;
    };
    const auto recall = [&](const Var<u32>&, const Var<u32>& slot) { return cast<u32>(own_buckets[slot]); };

    const SharedMemory<u32> next(bucket_bounds);
    if_(unit_pos() == 0, [&] {
      for (auto bucket : range(bucket_bounds)) next[bucket] = 0;
    });
    for_each_chunk(tile.positions, compute, [&](const Interval& chunk, const Slice<u32>& buckets) {
      for_each_batch({0, chunk.size()}, [&](const Var<u32>& first, u32 count) {
        for (u32 k = 0; k < count; ++k) ++next[buckets[first + k]];
      });
    });
    if_(unit_pos() == 0, [&] {
      sizes_to_starts(next, bucket_bounds, tile.positions.begin);
      for (auto bucket : range(bucket_bounds)) {
        const Var<u32> bound = next[bucket] - tile.positions.begin;
        bounds_of(tile_bounds, cube_pos())[bucket] = bound;
        atomic_add(bounds_of(segment_bounds, tile.segment_index)[bucket], bound);
      }
    });
    for_each_chunk(tile.positions, recall, [&](const Interval& chunk, const Slice<u32>& buckets) {
      // A batch claims all its places first, so that no load of a counter waits behind a store that misses the cache.
      for_each_batch({0, chunk.size()}, [&](const Var<u32>& first, u32 count) {
        std::vector<Var<u32>> places;
        for (u32 k = 0; k < count; ++k) places.emplace_back(next[buckets[first + k]]++);
        for (u32 k = 0; k < count; ++k) out.store(places[k], in.load(chunk.begin + first + k));
      });
    });
  };
  return kernel_of("ops_sort_partition", body);
}

/// Sorts the buckets that begin in a tile of the output. So the cubes get equal work even if most buckets are empty.
template <class K, class V>
const auto& sort_buckets_kernel() {
  const auto body = [](Comptime<SortConfig> config, Var<u32> tile_length, Var<u32> row_length, Array<const u64> list,
                       Array<const u32> partitions, Array<const u32> tile_bounds, Array<const u32> segment_bounds,
                       Array<K> tile_keys, Array<V> tile_values, Array<K> spare_keys, Array<V> spare_values,
                       Array<K> sorted_keys, Array<V> sorted_values) {
    const Records<K, V> tiles{*config, tile_keys, tile_values}, spare{*config, spare_keys, spare_values};
    const Records<K, V> out{*config, sorted_keys, sorted_values};
    const Tile own = LongSegments(tile_length, sorted_keys.size(), row_length, list).own_tile();
    const Partition<K, const u32> partition(config->order, partitions, own.segment_index);
    // The floats of a bucket are all tied, or have one sign. So they can be sorted by their bits, like integers,
    // in reverse if they come before the zeros.
    const bool is_float = config->order.is_float();
    const auto bucket_of = partition.buckets();
    const Var<u32> zeros = bucket_of(KeyOrder::zero_code<K>), nans = bucket_of(KeyOrder::nan_code<K>);
    const auto start = [&](const Var<u32>& bucket) {
      return Var<u32>(own.segment.begin + bounds_of(segment_bounds, own.segment_index)[bucket]);
    };
    const auto first_from = [&](const Var<u32>& position) {
      return partition_point<u32>(0, partition_buckets, [&](const Var<u32>& tried) { return start(tried) < position; });
    };
    for (auto bucket : range(first_from(own.positions.begin), first_from(own.positions.end))) {
      SerialSort<K, V> serial(is_float ? KeyOrder{} : config->order, out, start(bucket));
      Var<u32> tile = own.first_tile;
      for (auto begin : range(own.segment.begin, own.segment.end, tile_length)) {
        const Slice<const u32> bounds = bounds_of(tile_bounds, tile++);
        serial.append(tiles, {begin + bounds[bucket], begin + bounds[bucket + 1]});
      }
      continue_if(is_float && (bucket == zeros || bucket == nans));
      serial.sort(spare, is_float && bucket < zeros);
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
      SerialSort<K, V> serial(config->order, out, positions.begin);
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
  if (!all.has_offsets() && try_networks(on, config, all.count(), all.row_length, from, to)) return;
  const RecordBuffers<K, V> spare = to.scratch_like(on);
  on.launch(replace_failure_kernel<K, V>(), Launch{}, from.keys, from.values, to.keys, to.values);
  if (all.needs_windows(max_serial_length)) {
    on.launch(sort_window_kernel<K, V>(), Launch{divide_up(all.keys, cpu_window_length)}, config, all.row_length,
              all.offsets, from.keys, from.values, spare.keys, spare.values, to.keys, to.values);
  }

  // Larger tiles hold longer runs of each bucket, which are faster to collect. But each thread should have some.
  const auto tile_length =
      static_cast<u32>(std::clamp<u64>(all.keys / (4 * on.device().multiprocessors()), 1 << 15, max_tile_length));
  const LongSegments::Plan plan = LongSegments::plan(on, all, max_serial_length, tile_length);
  if (plan.tiles == 0) return;
  const RecordBuffers<K, V> tiles = to.scratch_like(on);
  const Buffer<u32> tile_bounds = on.scratch<u32>(plan.tiles * bucket_bounds);
  const Buffer<u32> segment_bounds = on.zeros<u32>(plan.segments * bucket_bounds);
  const Buffer<u32> partitions = on.scratch<u32>(plan.segments * Partition<K, u32>::table_size);
  on.launch(sample_kernel<K>(), Launch{plan.tiles}, config.order, tile_length, all.row_length, plan.list, from.keys,
            partitions);
  const u32 lanes = std::max(simd_lanes_of(on.target()), 4U);
  on.launch(partition_kernel<K, V>(), Launch{plan.tiles, lanes}, config, tile_length, all.row_length, plan.list,
            partitions, from.keys, from.values, tiles.keys, tiles.values, tile_bounds, segment_bounds);
  // Beside vector code, g++ reloads the four pointers of pairs for each record, which costs more than vectors save.
  on.launch(sort_buckets_kernel<K, V>(), Launch{plan.tiles, config.has_values ? 1 : lanes}, config, tile_length,
            all.row_length, plan.list, partitions, tile_bounds, segment_bounds, tiles.keys, tiles.values, spare.keys,
            spare.values, to.keys, to.values);
}

}  // namespace cube::ops::detail::sorting
