// Sorts short segments on a GPU, by a merge sort in shared memory.
//
// A cube sorts all the segments of its window at once, with a unit for each key. So its units stay busy whether that is
// one segment or a thousand, and the number of rounds follows the longest of them.
#pragma once

#include <cube/ops/sort/records.hpp>
#include <cube/ops/sort/segments.hpp>
#include <vector>

namespace cube::ops::detail::sorting {

/// The longest segment that is merged, and the length of a window.
template <class K>
u32 max_merged_length(const Target& target) {
  const u32 bytes_per_key = 4 * sizeof(code_t<K>) + 8 * sizeof(u16);
  return std::min(std::bit_floor((target.max_shared_bytes() - 1024) / bytes_per_key), 1024U);
}

/// The slot of a key once its sorted run of `run` keys is merged with the neighbouring one. A binary search counts the
/// keys of the other run that come first. Equal keys do so only from the left, which keeps the sort stable.
template <class Code>
Var<u32> merged_slot(const Slice<const Code>& codes, const Var<u32>& slot, const Interval& segment,
                     const Var<u32>& run) {
  const Var<u32> offset = slot - segment.begin, in_run = offset & (run - 1);
  const Var<u32> left = segment.begin + (offset & -(2 * run)), right = cube::min(left + run, segment.end);
  const Var<bool> is_right = slot >= right;
  const Var<u32> other = select(is_right, left, right);
  const Var<u32> other_end = select(is_right, right, cube::min(right + run, segment.end));
  const Var<Code> own = codes[slot];
  const auto comes_first = [&](const Var<u32>& tried) {
    const Var<Code> code = codes[tried];
    return (code < own) | (is_right & (code == own));
  };
  return left + in_run + (partition_point(other, other_end, comes_first) - other);
}

/// Sorts the segments `own`, which fill the positions `span`.
template <class K, class V>
void merge_segments(const Segments& segments, const Interval& own, const Interval& span, const InputRecords<K, V>& in,
                    const Records<K, V>& out) {
  // The last segment of a window may begin at its last position.
  const u32 merge_capacity = 2 * max_merged_length<K>(target());
  // Only codes and the slots that they came from are merged, between the two halves of these arrays.
  const SharedMemory<code_t<K>> codes(2 * merge_capacity);
  const SharedMemory<u16> origins(2 * merge_capacity), begins(merge_capacity), ends(merge_capacity);
  const Var<u32> size = span.size();
  Var<u32> longest;
  for (auto slot : range(unit_pos(), size, cube_dim())) {
    const Interval segment = segments.positions(segments.containing(span.begin + slot, own));
    codes[slot] = in.config.order.template code<K>(in.keys[span.begin + slot]);
    origins[slot] = cast<u16>(slot);
    begins[slot] = cast<u16>(segment.begin - span.begin);
    ends[slot] = cast<u16>(segment.end - span.begin);
    longest = cube::max(longest, segment.size());
  }
  const Var<u32> rounds = bit_width(cube_max(longest) - 1);
  sync_cube();

  for (auto round : range(rounds)) {
    const Var<u32> from = round % 2 * merge_capacity, to = merge_capacity - from;
    for (auto slot : range(unit_pos(), size, cube_dim())) {
      const Var<u32> merged =
          merged_slot<code_t<K>>(codes.slice(from, from + size), slot, {begins[slot], ends[slot]}, 1U << round);
      codes[to + merged] = codes[from + slot];
      origins[to + merged] = origins[from + slot];
    }
    sync_cube();
  }

  // The cube reads all its records before it writes any, so it can work in place.
  std::vector<Record<K, V>> sorted(merge_capacity / cube_dim());
  const auto for_each_slot = [&](const auto& visit) {
    for (u32 k = 0; k < sorted.size(); ++k) {
      const Var<u32> slot = k * cube_dim() + unit_pos();
      if_(slot < size, [&] { visit(slot, sorted[k]); });
    }
  };
  for_each_slot([&](const Var<u32>& slot, Record<K, V>& record) {
    record = in.load(span.begin + origins[rounds % 2 * merge_capacity + slot]);
  });
  sync_cube();
  for_each_slot([&](const Var<u32>& slot, Record<K, V>& record) { out.store(span.begin + slot, record); });
}

template <class K, class V>
void merge_short_segments(const DeviceOrStream& on, const SortConfig& sort, const Segmentation& all,
                          const RecordBuffers<K, V>& from, const RecordBuffers<K, V>& to) {
  const auto body = [](Comptime<SortConfig> config, Var<u32> row_length, Array<const u32> offsets, Array<const K> keys,
                       Array<const V> values, Array<K> sorted_keys, Array<V> sorted_values) {
    const InputRecords<K, V> in{*config, keys, values, row_length};
    const Records<K, V> out{*config, sorted_keys, sorted_values};
    const Segments segments(keys.size(), row_length, offsets);
    const u32 length = max_merged_length<K>(target());
    const Interval window = segments.window(length), own = segments.short_ones(window, length);
    segments.copy_unsorted(window, in, out);
    const Interval span{segments.start(own.begin), segments.start(own.end)};
    exit_if(span.size() == 0);
    merge_segments(segments, own, span, in, out);
  };
  const u32 length = max_merged_length<K>(on.target());
  if (!all.needs_windows(length)) return;
  on.launch(kernel_of("ops_sort_merge", body), Launch{divide_up(all.keys, length), default_cube_dim}, sort,
            all.row_length, all.offsets, from.keys, from.values, to.keys, to.values);
}

}  // namespace cube::ops::detail::sorting
