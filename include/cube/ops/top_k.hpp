// top_k: the largest elements of each row, in order, and their positions.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/elementwise.hpp>
#include <cube/ops/placement.hpp>
#include <cube/ops/selection.hpp>

namespace cube::ops {
namespace detail {

/// The k elements are sorted in shared memory, in quadratic time.
inline constexpr u64 max_top_k = 2048;
/// A row is split among cubes into parts of at least this length, and of less than twice as much.
inline constexpr u64 top_k_part = 32768;

/// The Rank that exactly `k` elements are ahead of.
template <class In>
auto rank_after(const RankedRow<In, ordered_t<In>>& row, const Var<u32>& k) {
  using Rank = typename RankedRow<In, ordered_t<In>>::Rank;
  constexpr u32 position_bits = std::bit_width(2 * top_k_part - 1), all_positions = (1U << position_bits) - 1;
  const auto [value, is_exact] = row.threshold(k);
  Rank cut{value, all_positions};
  if_(!is_exact, [&] {
    // Ties are dropped from the end of the row, until k elements are left.
    const auto left = [&](const Var<u32>& dropped) {
      return row.count_if([&](const Rank& rank) { return rank.is_ahead_of({cut.value, all_positions - dropped}); });
    };
    cut.position = all_positions - bisect<u32>(position_bits, k, left).first;
  });
  return cut;
}

/// A cube writes the k largest of one part of a row. If the row was made from the parts of a longer one, `origins` has
/// each element's position in that.
template <class In, class Value, class Index>
const auto& top_k_kernel() {
  using Row = RankedRow<In, ordered_t<In>>;
  using Rank = typename Row::Rank;
  const auto body = [](Comptime<u64> capacity, Var<u32> k, Var<usize> parts, Tensor<const In> in,
                       Array<const u64> origins, Tensor<Value> values, Tensor<Index> indices) {
    const Var<usize> row = cube_pos() / parts, part = cube_pos() % parts, length = in.shape(in.rank() - 1);
    const Var<usize> begin = part * (length / parts) + cube::min(part, length % parts);
    const Row own(in, row, begin, cast<u32>(length / parts) + cast<u32>(part < length % parts));

    const SharedMemory<typename Row::T> kept_values(*capacity);
    const SharedMemory<u32> kept_positions(*capacity), kept(1);
    if_(unit_pos() == 0, [&] { kept[0] = 0; });
    sync_cube();
    const Rank cut = rank_after(own, k);
    own.for_each([&](const Rank& rank) {
      if_(rank.is_ahead_of(cut), [&] {
        const auto slot = atomic_add(kept[0], 1);
        kept_values[slot] = rank.value;
        kept_positions[slot] = rank.position;
      });
    });
    sync_cube();

    // The slots were taken in any order. An element's place is the number of those ahead of it.
    for (auto slot : range(unit_pos(), k, cube_dim())) {
      const Rank rank{kept_values[slot], kept_positions[slot]};
      Var<u32> ahead;
      for (auto other : range(k)) ahead += cast<u32>(Rank{kept_values[other], kept_positions[other]}.is_ahead_of(rank));
      const Var<usize> position = begin + rank.position, place = part * k + ahead;
      row_element(values, row, place) = cast<Value>(own.element(rank.position));
      row_element(indices, row, place) =
          select(origins.size() == 0, cast<Index>(position), cast<Index>(origins[row * length + position]));
    }
  };
  return kernel_of("ops_top_k", body);
}

template <class In, class Value, class Index>
void run_top_k(const DeviceOrStream& on, TensorView<In> in, const TensorView<Value>& values,
               const TensorView<Index>& indices) {
  const u64 k = shape_of(values).back(), rows = count_of(shape_of(values)) / k;
  const u64 capacity = std::bit_ceil(std::max<u64>(k, 256));
  Buffer<u64> origins;
  const auto launch = [&]<class V, class I>(u64 parts, const TensorView<V>& best, const TensorView<I>& positions) {
    const Launch shape{.cubes = rows * parts, .units = units_for_row(queue_target(on), shape_of(in).back())};
    on.launch(top_k_kernel<In, V, I>(), shape, capacity, k, parts, in, origins, best, positions);
  };
  // The winners of the parts make a shorter row, in which ties are still in the order of their positions.
  for (u64 parts; (parts = shape_of(in).back() / top_k_part) > 1;) {
    const TensorView<In> best = scratch<In>(on, {rows, parts * k});
    const TensorView<u64> positions = scratch<u64>(on, {rows, parts * k});
    launch(parts, best, positions);
    in = best;
    origins = storage_of(positions);
  }
  launch(1, values, indices);
}

}  // namespace detail

/// The k largest elements of each row along the last axis, from the largest down, and their positions. k is the last
/// extent of the outputs, up to 2,048. Equal elements go by position, and a NaN comes before every number.
template <detail::NumberData In, detail::NumberData Values, detail::IntegerData Indices>
void top_k(const DeviceOrStream& on, const In& in, const Values& values, const Indices& indices) {
  using namespace detail;
  const auto from = as_view(in);
  if (from.rank() == 0) refuse("top_k", {"the input has no axes. Give it at least one, of which the last is searched"});
  const u64 length = shape_of(from).back(), rows = Layout(from).without(from.rank() - 1).count();
  Shape result = shape_of(from);
  const Shape given = shape_of(as_view(values));
  const bool has_axes = given.size() == result.size();
  const u64 k = result.back() = has_axes ? given.back() : count_of(given) / std::max<u64>(rows, 1);

  const auto best = output_view("top_k", values, result);
  const auto positions = output_view("top_k", indices, result);
  if (shape_of(best) != result || shape_of(positions) != result) {
    refuse("top_k",
           {"the input has the shape ", shape_text(from), ", the values ", shape_text(best), " and the indices ",
            shape_text(positions), ". Give both the input's shape, with k as the last extent"});
  }
  if (k > std::min(length, max_top_k)) {
    refuse("top_k", {"k is ", k, ", for rows of ", length, ". Give the outputs a last extent of at most ",
                     std::min(length, max_top_k)});
  }
  if (overlaps(best, positions)) refuse("top_k", {"the values and the indices overlap. Give each memory of its own"});
  if (rows == 0 || k == 0) return;
  number_as<element_t<Indices>>("top_k", length - 1);
  check_placement("top_k", on,
                  {{"the input", in.device()},
                   {"the output of values", values.device()},
                   {"the output of indices", indices.device()}});
  run_top_k(on, as_rows(apart_from(on, apart_from(on, from, best), positions)), as_rows(best), as_rows(positions));
}
template <detail::NumberData In, detail::NumberData Values, detail::IntegerData Indices>
void top_k(const In& in, const Values& values, const Indices& indices) {
  ops::top_k(in.device(), in, values, indices);
}

}  // namespace cube::ops
