// How a group of units shares a row, and how its units combine what they have found.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/lanes.hpp>
#include <vector>

namespace cube::ops::detail {

template <class T>
using Operator = Function<T, T, T>;

template <class T>
Operator<T> addition() {
  return Operator<T>::fixed([](const Var<T>& a, const Var<T>& b) { return a + b; });
}
template <class T>
Operator<T> minimum() {
  return Operator<T>::fixed([](const Var<T>& a, const Var<T>& b) { return cube::min(a, b); });
}
template <class T>
Operator<T> maximum() {
  return Operator<T>::fixed([](const Var<T>& a, const Var<T>& b) { return cube::max(a, b); });
}

/// Pairwise, which rounds less than a chain and waits less. The number of lanes is a power of two.
template <class T>
Var<T> combine_lanes(Lanes<T> lanes, const Operator<T>& combine) {
  for (std::size_t half = lanes.size() / 2; half > 0; half /= 2) {
    for (std::size_t k = 0; k < half; ++k) lanes[k] = combine(lanes[k], lanes[k + half]);
  }
  return lanes[0];
}

/// Combines each of the values among the units that lie `step` apart within an aligned group of `group`, and gives all
/// of those the result. Both are powers of two. Every unit of the cube must get here.
template <class T>
void combine_units(Lanes<T>& values, u32 step, u32 group, const Operator<T>& combine) {
  for (u32 distance = step; distance < std::min<u64>(group, plane_units); distance *= 2) {
    for (Var<T>& value : values) value = combine(value, plane_shuffle_xor(value, distance));
  }
  const auto partners = static_cast<u32>(group / std::max<u64>(step, plane_units));
  if (partners <= 1) return;

  const auto distinct = static_cast<u32>(std::min<u64>(step, plane_units));  // values that a plane still has
  const u32 slots = cube_dim() / plane_units * distinct;
  const SharedMemory<T> shared(values.size() * slots);
  const Var<u32> slot = plane_pos() * distinct + unit_pos_plane() % distinct;
  if_(unit_pos_plane() < distinct, [&] {
    for (u32 k = 0; k < values.size(); ++k) shared[k * slots + slot] = values[k];
  });
  sync_cube();
  const Var<u32> first = slot & ~((partners - 1) * step);
  for (u32 k = 0; k < values.size(); ++k) {
    Lanes<T> theirs;
    for (u32 partner = 0; partner < partners; ++partner)
      theirs.emplace_back(shared[k * slots + partner * step + first]);
    values[k] = combine_lanes(std::move(theirs), combine);
  }
}

template <class T>
Var<T> combine_group(const Var<T>& value, u32 group, const Operator<T>& combine) {
  Lanes<T> one(1, value);
  combine_units(one, 1, group, combine);
  return one[0];
}

/// The part of a row that falls to this unit's group. A row is aligned vectors. If it is *ragged*, it also has a head
/// up to the start of a sector and a tail of less than a vector, which go to the first part and to the last.
class RowPart {
 public:
  /// The row's first element lies `skew` past the start of a sector. A group without a row gives a `length` of 0.
  RowPart(u32 group, bool is_ragged, const Var<usize>& skew, const Var<usize>& length, const Var<usize>& part,
          const Var<usize>& parts, const Var<usize>& vectors_in_part)
      : group_(group), is_ragged_(is_ragged), lane_(unit_pos() % group) {
    const u32 sector = vectors_in_sector * width_;
    if (is_ragged) start_ = cube::min((sector - skew % sector) % sector, length);
    const auto vectors = (length - start_) / width_;
    begin_ = cube::min(part * vectors_in_part, vectors);
    end_ = cube::min(begin_ + vectors_in_part, vectors);
    if (!is_ragged) return;
    head_ = select(part == 0, start_, 0);
    tail_ = select(part + 1 == parts, (length - start_) % width_, 0);
  }

  /// The unit takes every `group`th vector from this one, up to `end()`.
  Var<usize> first() const { return begin_ + lane_; }
  Var<usize> end() const { return end_; }
  /// The elements of the whole group.
  Var<usize> count() const { return (end_ - begin_) * width_ + head_ + tail_; }

  std::vector<Piece> vectors(const Var<usize>& from, u32 count) const {
    std::vector<Piece> pieces;
    for (u32 k = 0; k < count; ++k)
      pieces.push_back({start_ + from * width_ + k * group_ * width_, width_, from + k * group_ < end_});
    return pieces;
  }
  /// None or one. The group must have a unit for each element of a sector.
  std::vector<Piece> head() const { return is_ragged_ ? std::vector{Piece{lane_, 1, lane_ < head_}} : none(); }
  std::vector<Piece> tail() const {
    return is_ragged_ ? std::vector{Piece{start_ + end_ * width_ + lane_, 1, lane_ < tail_}} : none();
  }
  /// Both as one, which saves registers. The group must have a unit for each of their elements.
  std::vector<Piece> head_and_tail() const {
    if (!is_ragged_) return none();
    const auto position = select(lane_ < head_, lane_, start_ + end_ * width_ + lane_ - head_);
    return {Piece{position, 1, lane_ < head_ + tail_}};
  }

 private:
  static std::vector<Piece> none() { return {}; }

  u32 group_;
  bool is_ragged_;
  int width_ = vector_width();
  Var<u32> lane_;
  Var<usize> start_, begin_, end_, head_, tail_;
};

/// Below so many vectors, a ragged row is better read as scalars.
inline constexpr u64 shortest_ragged_row = 16;

/// How many units, up to a cube's, share a row so that each has about `each` vectors. They read whole lines of the
/// cache together, and are enough for `single` elements that go one by one. `widest` lanes fill an access.
inline u32 group_for(u64 vectors, u32 width, u32 widest, u64 each, u64 single) {
  const u64 in_line = std::min<u64>(128 / access_bytes * widest / width, plane_units);
  const u64 wanted = std::max<u64>(divide_up(vectors, each), std::max<u64>(std::min<u64>(vectors, in_line), single));
  return static_cast<u32>(std::min<u64>(std::bit_ceil(wanted), cube_units));
}

}  // namespace cube::ops::detail
