// The kernel of select, partition and unique on `cpu`. Its first pass over a tile tests the elements, and keeps a bit
// for each. The second packs the chosen elements of each vector with one shuffle, and stores the vector whole.
#pragma once

#include <bit>
#include <cube/ops/scan/cpu_pipeline.hpp>
#include <cube/ops/select/selection.hpp>
#include <vector>

namespace cube::ops::detail {

/// The elements of a step. Several vectors share the cost of the loop, and one word of mask.
inline constexpr u32 select_step = 32;

/// The elements of a tile, which must stay in the second cache from one pass to the next.
template <class T>
inline constexpr u32 cpu_select_tile = round_up(divide_up(65536U, sizeof(T)), select_step);

/// For each mask of a vector's elements, the positions of its set bits, followed by zeros.
inline std::vector<u32> set_bit_positions() {
  std::vector<u32> table(step_width << step_width);
  for (u32 mask = 0; mask < 1 << step_width; ++mask) {
    u32 entry = mask * step_width;
    for (u32 rest = mask; rest != 0; rest &= rest - 1) table[entry++] = std::countr_zero(rest);
  }
  return table;
}

/// Appends a tile's results to its part of a list.
template <class T>
class ListWriter {
 public:
  explicit ListWriter(const Tensor<T>& list) : list_(list) {}

  void start_part(const Var<usize>& first, const Var<usize>& count) {
    next_ = first;
    end_ = cube::min(first + count, capacity_of(list_));
  }

  /// Appends the elements of a step whose bits are set. `packed(k, bits)` has the chosen ones of the vector at `k` in
  /// its first units. The other units store too, where the next vector overwrites them, since a partial store is slow.
  /// Only the end of the part needs one: what follows it belongs to another cube, or must keep its values.
  template <class Packed>
  void append(const Var<u32>& mask, const Packed& packed) {
    const auto append_vector = [&](const Var<u32>& k, bool has_room) {
      const Var<u32> bits = (mask >> k) % (1 << step_width);
      const Var<T> value = packed(k, bits);
      Var<u32> room = step_width;
      if (!has_room) room = cast<u32>(end_ - cube::min(next_, end_));
      if_(unit_pos() < room, [&] { list_[offset_of(list_, next_ + unit_pos())] = value; });
      sync_plane();
      next_ += popcount(bits);
    };
    if_(next_ + select_step <= end_, [&] {
      for (u32 k = 0; k < select_step; k += step_width) append_vector(k, true);
    }).else_([&] {
      for (auto k : range(0, bit_width(mask), step_width)) append_vector(k, false);
    });
  }

 private:
  Tensor<T> list_;
  Var<usize> next_, end_;
};

template <class Tested, class T, class Count>
const auto& cpu_select_kernel(Bounds bounds) {
  const auto body = [](Comptime<KeepTest<Tested>> test, Comptime<Selection> selection, Comptime<bool> keeps_rest,
                       Var<usize> count, Tensor<const Tested> tested, Tensor<const T> in, Tensor<T> kept,
                       Tensor<T> rest, Tensor<Count> kept_count, Array<u64> state) {
    const TilePipeline pipeline(state, 1, count, cpu_select_tile<T>);
    const SharedMemory<u32> masks(cpu_select_tile<T> / select_step);
    const ConstantArray positions(set_bit_positions());
    ListWriter<T> kept_writer(kept), rest_writer(rest);
    Var<u32> kept_in_tile;

    const auto find = [&](const TilePipeline::Step& step) {
      Var<u32> mask;
      for (u32 k = 0; k < select_step; k += step_width) {
        const Var<bool> flag =
            is_kept_at(*test, *selection, tested, step.first + unit_pos() + k, unit_pos() + k < step.length);
        mask |= cast<u32>(plane_ballot(flag)) << k;
      }
      if_(unit_pos() == 0, [&] { masks[step.in_tile / select_step] = mask; });
      kept_in_tile += popcount(mask);
    };
    const auto relay = [&](const TilePipeline::Tile& tile) {
      const Slice<u32> carry = pipeline.carries<u32>();
      const Var<u32> before = carry[0], total = before + kept_in_tile;
      kept_writer.start_part(before, kept_in_tile);
      rest_writer.start_part(tile.first - before, tile.length - kept_in_tile);
      kept_in_tile = 0;
      sync_plane();
      if_(unit_pos() == 0, [&] {
        carry[0] = total;
        if_(tile.first + tile.length == count,
            [&] { finish_selection(total, count, *keeps_rest, kept, rest, kept_count); });
      });
    };
    const auto pack = [&](const TilePipeline::Step& step) {
      const Var<u32> mask = masks[step.in_tile / select_step];
      const auto packed = [&](const Var<u32>& k, const Var<u32>& bits) {
        const auto load = [&](const Var<u32>& index) {
          Var<T> value;
          if_(index + k < step.length, [&] { value = in[offset_of(in, step.first + index + k)]; });
          return value;
        };
        const Var<u32> source = positions[bits * step_width + unit_pos()];
        // A struct cannot be shuffled, so each unit loads the one that it is to store.
        if constexpr (concepts::Struct<T>) {
          return load(source);
        } else {
          return Var<T>(plane_shuffle(load(unit_pos()), source));
        }
      };
      kept_writer.append(mask, packed);
      // Elements past the end count among the others, but come too late to get a place.
      if (*keeps_rest) rest_writer.append(~mask, packed);
    };
    pipeline.run(select_step, find, relay, pack);
  };
  return cached_kernel("ops_select", body, {.bounds = bounds}, bounds == Bounds::report);
}

/// As `launch_select`.
template <class Tested, class T, class Count>
void launch_cpu_select(const DeviceOrStream& on, Selection selection, const KeepTest<Tested>& test,
                       const TensorView<Tested>& tested, const TensorView<T>& in, const TensorView<T>& kept,
                       const std::optional<TensorView<T>>& rest, const TensorView<Count>& count) {
  on.launch(cpu_select_kernel<Tested, T, Count>(test.bounds()),
            TilePipeline::launch(on, 1, in.size(), cpu_select_tile<T>), test, selection, rest.has_value(), in.size(),
            tested, in, kept, rest.value_or(as_view(Buffer<T>())), count,
            start_counting(on, TilePipeline::state_words(1), count));
}

}  // namespace cube::ops::detail
