// Cuts the long segments into tiles, and numbers those of all segments in one sequence. With a cube for each tile, the
// work is balanced however the lengths vary.
#pragma once

#include <algorithm>
#include <cube/ops/sort/segments.hpp>

namespace cube::ops::detail::sorting {

struct Tile {
  Interval positions, segment;
  Var<u32> segment_index;  ///< among the long segments
  Var<u32> first_tile;     ///< of its segment

  Var<bool> is_first() const { return positions.begin == segment.begin; }
  Var<bool> is_last() const { return positions.end == segment.end; }
};

/// Rows need only arithmetic. For offsets there is a list, each word of which holds two 32-bit numbers. The first word
/// is (long segments, tiles). Each long segment then has two: (its index, its first tile) and (begin, end).
class LongSegments {
 public:
  /// The list, and upper bounds on the two counts, which size launches and scratch memory.
  struct Plan {
    u64 segments = 0, tiles = 0;
    Buffer<u64> list = {};
  };

  static Plan plan(const DeviceOrStream& on, const Segmentation& all, u32 max_short_length, u32 tile_length) {
    if (all.row_length <= max_short_length || all.count() == 0) return {};
    if (!all.has_offsets()) return {all.count(), all.count() * divide_up(all.row_length, tile_length)};
    const u64 segments = std::min(all.count(), all.keys / (max_short_length + 1));
    const Buffer<u64> list = on.zeros<u64>(1 + 2 * segments);
    on.launch(list_kernel(), cover_units(all.count()), max_short_length, tile_length, all.keys, all.offsets, list);
    return {segments, all.keys / tile_length + segments, list};
  }

  LongSegments(const Var<u32>& tile_length, const Var<usize>& keys, const Var<u32>& row_length,
               const Array<const u64>& list)
      : tile_length_(tile_length), keys_(cast<u32>(keys)), row_length_(row_length), list_(list) {}

  Var<u32> tile_count() const { return select(list_.size() != 0, low(list_[0]), keys_ / row_length_ * tiles_in_row()); }

  Tile tile(const Var<u32>& index) const {
    Tile found;
    if_(list_.size() != 0, [&] {
      const auto is_not_after = [&](const Var<u32>& entry) { return low(list_[1 + 2 * entry]) <= index; };
      found.segment_index = partition_point<u32>(1, high(list_[0]), is_not_after) - 1;
      found.first_tile = low(list_[1 + 2 * found.segment_index]);
      const Var<u64> bounds = list_[2 + 2 * found.segment_index];
      found.segment = {high(bounds), low(bounds)};
    }).else_([&] {
      found.segment_index = index / tiles_in_row();
      found.first_tile = found.segment_index * tiles_in_row();
      found.segment = {found.segment_index * row_length_, (found.segment_index + 1) * row_length_};
    });
    const Var<u32> begin = found.segment.begin + (index - found.first_tile) * tile_length_;
    found.positions = {begin, cube::min(begin + tile_length_, found.segment.end)};
    return found;
  }

  /// The tile with this cube's number. A cube that has none ends.
  Tile own_tile() const {
    exit_if(cube_pos() >= tile_count());
    return tile(cast<u32>(cube_pos()));
  }

 private:
  static Var<u64> pair(const Var<u32>& high, const Var<u32>& low) { return cast<u64>(high) << 32 | low; }
  static Var<u32> high(const Var<u64>& pair) { return cast<u32>(pair >> 32); }
  static Var<u32> low(const Var<u64>& pair) { return cast<u32>(pair); }

  /// One atomic addition claims both an entry and the tiles, so the first tiles rise from entry to entry without a
  /// scan. The order of the entries depends on timing, but no result does.
  static const Kernel<void(Var<u32>, Var<u32>, Var<u32>, Array<const u32>, Array<u64>)>& list_kernel() {
    const auto body = [](Var<u32> max_short_length, Var<u32> tile_length, Var<u32> keys, Array<const u32> offsets,
                         Array<u64> list) {
      const Segments segments(keys, keys, offsets);
      exit_if(absolute_pos() >= segments.count());
      const Interval segment = segments.positions(cast<u32>(absolute_pos()));
      exit_if(segment.size() <= max_short_length);
      const Var<u64> claimed = atomic_add(list[0], pair(1, (segment.size() + tile_length - 1) / tile_length));
      list[1 + 2 * high(claimed)] = claimed;
      list[2 + 2 * high(claimed)] = pair(segment.begin, segment.end);
    };
    return kernel_of("ops_sort_list", body);
  }

  Var<u32> tiles_in_row() const { return (row_length_ + tile_length_ - 1) / tile_length_; }

  Var<u32> tile_length_, keys_, row_length_;
  Array<const u64> list_;
};

}  // namespace cube::ops::detail::sorting
