// Reductions inside a kernel: over a unit's own values, and over a group of units.
#pragma once

#include <algorithm>
#include <cube/ops/common/access.hpp>
#include <utility>

namespace cube::ops::detail {

template <class T>
using BinaryOp = DeviceFunction<T(T, T)>;

template <class T>
BinaryOp<T> addition() {
  return BinaryOp<T>::stateless([](const Var<T>& a, const Var<T>& b) { return a + b; }, Bounds::unchecked);
}
template <class T>
BinaryOp<T> minimum() {
  return BinaryOp<T>::stateless([](const Var<T>& a, const Var<T>& b) { return cube::min(a, b); }, Bounds::unchecked);
}
template <class T>
BinaryOp<T> maximum() {
  return BinaryOp<T>::stateless([](const Var<T>& a, const Var<T>& b) { return cube::max(a, b); }, Bounds::unchecked);
}

/// Combines a power of two of values pairwise. A tree has less rounding error and less latency than a chain.
template <class T>
Var<T> tree_reduce(Vars<T> values, const BinaryOp<T>& combine) {
  for (std::size_t half = values.size() / 2; half > 0; half /= 2) {
    for (std::size_t k = 0; k < half; ++k) values[k] = combine(values[k], values[k + half]);
  }
  return values[0];
}

/// Reduces each of the values over the units that lie `step` apart within an aligned group of `group` units, and gives
/// all of those the result. Both are powers of two. Every unit of the cube must get here.
template <class T>
void all_reduce_each(Vars<T>& values, u32 step, u32 group, const BinaryOp<T>& combine) {
  // Within a plane, a butterfly of shuffles does it.
  for (u32 distance = step; distance < std::min(group, plane_dim()); distance *= 2) {
    for (Var<T>& value : values) value = combine(value, plane_shuffle_xor(value, distance));
  }
  const u32 partners = group / std::max(step, plane_dim());
  if (partners <= 1) return;

  // Across planes, each writes its distinct results to shared memory, and every unit reads those of its partners.
  const u32 distinct = std::min(step, plane_dim()), slots = cube_dim() / plane_dim() * distinct;
  const SharedMemory<T> shared(values.size() * slots);
  const Var<u32> slot = plane_pos() * distinct + unit_pos_plane() % distinct;
  if_(unit_pos_plane() < distinct, [&] {
    for (u32 k = 0; k < values.size(); ++k) shared[k * slots + slot] = values[k];
  });
  sync_cube();
  const Var<u32> first = slot & ~((partners - 1) * step);
  for (u32 k = 0; k < values.size(); ++k) {
    Vars<T> partials;
    for (u32 partner = 0; partner < partners; ++partner)
      partials.emplace_back(shared[k * slots + partner * step + first]);
    values[k] = tree_reduce(std::move(partials), combine);
  }
}

/// The same for one value, over all units of the group.
template <class T>
Var<T> all_reduce(const Var<T>& value, u32 group, const BinaryOp<T>& combine) {
  Vars<T> one(1, value);
  all_reduce_each(one, 1, group, combine);
  return one[0];
}

}  // namespace cube::ops::detail
