// The kernel of top_k and its launches. A cube finds the k-th largest element by bisection, collects those before it
// in shared memory, and sorts only these.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/top_k/selection.hpp>

namespace cube::ops::detail {

/// The k elements are sorted in shared memory, in quadratic time.
inline constexpr u64 max_top_k = 2048;
/// A row is split among cubes into parts of at least this length, and of less than twice as much.
inline constexpr u64 top_k_part_length = 32768;

/// A SortKey that exactly `k` elements of the row precede.
template <class Row>
auto cutoff_after(const Row& row, const Var<u32>& k) {
  using SortKey = typename Row::SortKey;
  constexpr u32 position_bits = std::bit_width(2 * top_k_part_length - 1), last_position = (1U << position_bits) - 1;
  const auto [value, is_exact] = row.threshold(k);
  SortKey cutoff{value, last_position};
  if_(!is_exact, [&] {
    // Ties are dropped from the end of the row, until k elements are left.
    const auto remaining = [&](const Var<u32>& dropped) {
      return row.count_if([&](const SortKey& key) { return key.precedes({cutoff.value, last_position - dropped}); });
    };
    cutoff.position = last_position - bisect<u32>(position_bits, k, remaining).first;
  });
  return cutoff;
}

/// A cube writes the k largest elements of one part of a row. If the row was made from the results of an earlier
/// launch, `original_positions` says where each of its elements came from.
template <class In, class Value, class Index>
const auto& top_k_kernel() {
  using Row = SelectionRow<In, total_order_t<In>>;
  using SortKey = typename Row::SortKey;
  const auto body = [](Comptime<u64> capacity, Var<u32> k, Var<usize> parts, Tensor<const In> in,
                       Array<const u64> original_positions, Tensor<Value> values, Tensor<Index> indices) {
    const Var<usize> row = cube_pos() / parts, part = cube_pos() % parts, length = in.shape(in.rank() - 1);
    const Var<usize> begin = part * (length / parts) + cube::min(part, length % parts);
    const Row own(in, row, begin, cast<u32>(length / parts) + cast<u32>(part < length % parts));

    const SharedMemory<typename Row::T> kept_values(*capacity);
    const SharedMemory<u32> kept_positions(*capacity), kept_count(1);
    if_(unit_pos() == 0, [&] { kept_count[0] = 0; });
    sync_cube();
    const SortKey cutoff = cutoff_after(own, k);
    own.for_each([&](const SortKey& key) {
      if_(key.precedes(cutoff), [&] {
        const auto slot = atomic_add(kept_count[0], 1);
        kept_values[slot] = key.value;
        kept_positions[slot] = key.position;
      });
    });
    sync_cube();

    // The slots were taken in any order. An element's rank is the number of those that precede it.
    for (auto slot : range(unit_pos(), k, cube_dim())) {
      const SortKey key{kept_values[slot], kept_positions[slot]};
      Var<u32> rank;
      for (auto other : range(k)) rank += cast<u32>(SortKey{kept_values[other], kept_positions[other]}.precedes(key));
      const Var<usize> position = begin + key.position, column = part * k + rank;
      row_element(values, row, column) = cast<Value>(own.element(key.position));
      row_element(indices, row, column) = select(original_positions.size() == 0, cast<Index>(position),
                                                 cast<Index>(original_positions[row * length + position]));
    }
  };
  return kernel_of("ops_top_k", body);
}

/// The shapes have been checked and are not empty, and nothing overlaps.
template <class In, class Value, class Index>
void launch_top_k(const DeviceOrStream& on, TensorView<In> in, const TensorView<Value>& values,
                  const TensorView<Index>& indices) {
  const u64 k = values.shape().back(), rows = values.size() / k;
  const u64 capacity = std::bit_ceil(std::max<u64>(k, 256));
  Buffer<u64> original_positions;
  const auto launch = [&]<class V, class I>(u64 parts, const TensorView<V>& best, const TensorView<I>& positions) {
    const Launch shape{.cubes = rows * parts, .units = selection_cube_dim(on.target(), in.shape().back())};
    on.launch(top_k_kernel<In, V, I>(), shape, capacity, k, parts, in, original_positions, best, positions);
  };
  // The results of the parts make a shorter row, in which ties are still in the order of their original positions.
  while (in.shape().back() >= 2 * top_k_part_length) {
    const u64 parts = in.shape().back() / top_k_part_length;
    const TensorView<In> best = scratch_tensor<In>(on, {rows, parts * k});
    const TensorView<u64> positions = scratch_tensor<u64>(on, {rows, parts * k});
    launch(parts, best, positions);
    in = best;
    original_positions = positions.buffer();
  }
  launch(1, values, indices);
}

}  // namespace cube::ops::detail
