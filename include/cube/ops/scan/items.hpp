// How a cube divides a tile of consecutive elements among its units, and how they load and store their items.
//
// Each plane takes a contiguous part of the tile, in rounds of one vector for each unit. So the accesses are coalesced
// without a transpose, and a scan needs shared memory only for the planes' totals.
#pragma once

#include <algorithm>
#include <cube/ops/common/access.hpp>
#include <initializer_list>

namespace cube::ops::detail {

/// The same elements in row-major order, on as few axes as possible.
template <class T>
TensorView<T> flattened(const TensorView<T>& view) {
  return view.size() == 0 ? view.buffer().view({0}, {1}) : Layout::with_signs(view).coalesced().applied_to(view);
}

/// Whether one stride leads through all elements in row-major order, so that finding one takes no division.
template <class T>
bool is_one_run(const TensorView<T>& view) {
  return flattened(view).rank() == 1;
}

/// Refuses an argument that cannot be matched with the input, element for element in row-major order.
inline void check_same_elements(const char* name, const char* role, const Shape& in, const Shape& given) {
  if (given == in || given == Shape{element_count(in)}) return;
  refuse(name, "the input has the shape ", in, " and the ", role, " ", given, ". Give the ", role,
         " the input's shape, or one axis of as many elements");
}

struct TileShape {
  u32 width, rounds;
  bool has_tail;  ///< The data may end in a partial vector.
  u32 units = default_cube_dim;

  bool operator==(const TileShape&) const = default;

  /// The elements of a tile.
  u32 size() const { return units * rounds * width; }
};

/// Gives a unit up to `items` elements, in the widest vectors up to `widest` that suit all the flattened layouts. On
/// `cpu` the units already are the lanes of a vector, and few rounds keep the kernel quick to compile.
inline TileShape plan_tile(const Target& target, u32 items, u32 widest, std::initializer_list<Layout> layouts) {
  if (is_cpu(target)) return {1, items / 4, false};
  u32 width = std::min(widest, items);
  const auto has_vectors = [&](const Layout& layout) { return layout.has_vectors(width); };
  while (width > 1 && !std::ranges::all_of(layouts, has_vectors)) width /= 2;
  return {width, std::min(items / width, 16U), width > 1};
}

/// The elements that this unit has of one tile, out of `count` in all.
class TileItems {
 public:
  TileItems(const TileShape& shape, const Var<usize>& tile, const Var<usize>& count)
      : shape_(shape),
        count_(count),
        end_((tile + 1) * shape.size()),
        first_(tile * shape.size() + plane_pos() * (shape.rounds * round_size()) + unit_pos_plane() * shape.width) {}

  /// Records `work(items)` twice, so that a loop over tiles tests for the end of the data only in the last one.
  template <class Work>
  void with_fast_path(const Work& work) const {
    TileItems full = *this;
    full.is_full_ = true;
    full.shape_.has_tail = false;
    if_(end_ <= count_, [&] { work(full); }).else_([&] { work(*this); });
  }

  u32 size() const { return shape_.rounds * shape_.width; }
  Var<usize> position(u32 item) const { return first_ + distance_to(item); }
  Var<bool> exists(u32 item) const { return is_full_ || position(item) < count_; }

  /// Items that do not exist are zero.
  template <class T>
  Vars<T> load(const Tensor<const T>& in) const {
    Vars<T> items;
    items.reserve(size());
    for (u32 item = 0; item < size(); item += shape_.width) {
      const Var<usize> offset = offset_of(in, position(item));
      if (shape_.width == 1) {
        items.emplace_back(select(
            exists(item), [&] { return in[offset]; }, 0));
      } else {
        for (const Var<T>& value : detail::load(in, offset, shape_.width, is_whole(item))) items.push_back(value);
      }
    }
    for_each_in_tail([&](u32 item) { items[item] = in[offset_of(in, position(item))]; });
    return items;
  }

  /// The element before each of the items that `load` gave. That before the very first is zero.
  template <class T>
  Vars<T> predecessors(const Tensor<const T>& in, const Vars<T>& items) const {
    Vars<T> before;
    before.reserve(size());
    for (u32 item = 0; item < size(); item += shape_.width) {
      const Var<usize> own = position(item);
      // A unit gets the end of the vector before its own by a shuffle, unless it is the first of its plane.
      Var<bool> loads = (own != 0) & exists(item);
      Var<T> value;
      if (shape_.width > 1) {
        value = plane_shuffle_up(items[item + shape_.width - 1], 1);
        loads &= unit_pos_plane() == 0;
      }
      if_(loads, [&] { value = in[offset_of(in, own - 1)]; });
      before.push_back(value);
      for (u32 k = 1; k < shape_.width; ++k) before.push_back(items[item + k - 1]);
    }
    return before;
  }

  template <class T>
  void store(const Tensor<T>& out, const Vars<T>& items) const {
    for (u32 item = 0; item < size(); item += shape_.width) {
      const Vars<T> vector(items.begin() + item, items.begin() + item + shape_.width);
      if_(is_whole(item), [&] { detail::store(out, offset_of(out, position(item)), vector); });
    }
    for_each_in_tail([&](u32 item) { out[offset_of(out, position(item))] = items[item]; });
  }

 private:
  u32 round_size() const { return plane_dim() * shape_.width; }
  u32 distance_to(u32 item) const { return item / shape_.width * round_size() + item % shape_.width; }
  /// Whether all of the vector that starts at this item exists.
  Var<bool> is_whole(u32 item) const { return is_full_ || first_ + (distance_to(item) + shape_.width) <= count_; }

  /// At most one unit of the whole launch has the partial vector, and accesses its elements one by one.
  template <class Access>
  void for_each_in_tail(const Access& access) const {
    for (u32 item = 0; shape_.has_tail && item < size(); item += shape_.width) {
      if_(position(item) == count_ / shape_.width * shape_.width, [&] {
        for (u32 k = 0; k + 1 < shape_.width; ++k) if_(exists(item + k), [&] { access(item + k); });
      });
    }
  }

  TileShape shape_;
  Var<usize> count_, end_, first_;
  bool is_full_ = false;
};

/// Whether each item starts a run of equal keys.
template <class Key>
Vars<bool> find_heads(const TileItems& items, const Tensor<const Key>& in, const Vars<Key>& keys) {
  const Vars<Key> before = items.predecessors(in, keys);
  Vars<bool> heads;
  for (u32 k = 0; k < items.size(); ++k)
    heads.emplace_back(items.exists(k) & ((items.position(k) == 0) | (keys[k] != before[k])));
  return heads;
}

}  // namespace cube::ops::detail
