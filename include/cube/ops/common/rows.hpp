// How a group of units divides a row among itself, for the reductions and the norms.
//
// A row is read as aligned vectors. A *ragged* row does not start or end on a vector, so it also has a head of scalars
// up to the next sector, and a tail of less than a vector.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/common/all_reduce.hpp>
#include <vector>

namespace cube::ops::detail {

/// The part of a row that this unit's group reads. The head belongs to the first part, and the tail to the last.
class RowPart {
 public:
  /// The row starts `misalignment` elements past a sector. A group that has no row passes a `length` of 0.
  RowPart(u32 group, bool is_ragged, const Var<usize>& misalignment, const Var<usize>& length, const Var<usize>& part,
          const Var<usize>& parts, const Var<usize>& vectors_in_part)
      : group_(group), is_ragged_(is_ragged), member_(unit_pos() % group) {
    const u32 sector = vectors_in_sector * width_;
    if (is_ragged) start_ = cube::min((sector - misalignment % sector) % sector, length);
    const auto vectors = (length - start_) / width_;
    begin_ = cube::min(part * vectors_in_part, vectors);
    end_ = cube::min(begin_ + vectors_in_part, vectors);
    if (!is_ragged) return;
    head_ = select(part == 0, start_, 0);
    tail_ = select(part + 1 == parts, (length - start_) % width_, 0);
  }

  /// The unit takes every `group`th vector from `first()` up to `end()`.
  Var<usize> first() const { return begin_ + member_; }
  Var<usize> end() const { return end_; }
  /// The number of elements that the whole group has.
  Var<usize> count() const { return (end_ - begin_) * width_ + head_ + tail_; }

  /// The unit's next `count` vectors, starting at vector number `from`.
  std::vector<Chunk> vectors(const Var<usize>& from, u32 count) const {
    std::vector<Chunk> chunks;
    for (u32 k = 0; k < count; ++k)
      chunks.push_back({start_ + from * width_ + k * group_ * width_, width_, from + k * group_ < end_});
    return chunks;
  }

  /// The unit's scalar of the head or the tail, if the row is ragged. The group must be at least as large as a sector.
  std::vector<Chunk> head() const {
    if (!is_ragged_) return {};
    return {Chunk{member_, 1, member_ < head_}};
  }
  std::vector<Chunk> tail() const {
    if (!is_ragged_) return {};
    return {Chunk{start_ + end_ * width_ + member_, 1, member_ < tail_}};
  }
  /// One scalar of either, which saves registers. The group must have a unit for each element of both.
  std::vector<Chunk> head_or_tail() const {
    if (!is_ragged_) return {};
    const auto position = select(member_ < head_, member_, start_ + end_ * width_ + member_ - head_);
    return {Chunk{position, 1, member_ < head_ + tail_}};
  }

 private:
  u32 group_;
  bool is_ragged_;
  int width_ = vector_width();
  Var<u32> member_;  ///< the unit's position in its group
  Var<usize> start_, begin_, end_, head_, tail_;
};

/// A misaligned row of fewer vectors than this is better read as scalars.
inline constexpr u64 min_ragged_vectors = 16;

/// How many units, up to a cube, share a row of `vectors` so that each gets about `vectors_per_unit`. They are enough
/// to read whole cache lines together, and at least `min_units`. A width of `widest` fills an access.
inline u32 row_group_size(const Target& target, u64 vectors, u32 width, u32 widest, u64 vectors_per_unit,
                          u64 min_units) {
  const u64 in_line = std::min(cache_line_bytes / access_bytes * widest / width, target.plane_dim());
  const u64 wanted = std::max({divide_up(vectors, vectors_per_unit), std::min(vectors, in_line), min_units});
  return static_cast<u32>(std::min<u64>(std::bit_ceil(wanted), default_cube_dim));
}

}  // namespace cube::ops::detail
