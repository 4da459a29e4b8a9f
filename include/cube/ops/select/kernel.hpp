// The kernel of select, partition and unique on a GPU, and their launch. An element's place in the output is the number
// of kept elements before it, which is a scan.
#pragma once

#include <cube/ops/select/cpu.hpp>
#include <cube/ops/select/structs.hpp>

namespace cube::ops::detail {

template <class Tested, class T, class Count>
const auto& select_kernel(Bounds bounds) {
  const auto body = [](Comptime<KeepTest<Tested>> test, Comptime<Selection> selection, Comptime<bool> keeps_rest,
                       Comptime<TileShape> tile, Var<usize> count, Tensor<const Tested> tested, Tensor<const T> in,
                       Tensor<T> kept, Tensor<T> rest, Tensor<Count> kept_count, Array<u64> state) {
    const SinglePassScan<u32> pass(Monoid<u32>(), state);
    const TileItems items(*tile, pass.tile(), count);
    const Vars<T> values = items.load(in);
    const Vars<Tested> own = *selection == Selection::by_flag ? items.load(tested) : cast_each<Tested>(values);
    const Vars<Tested> earlier = *selection == Selection::by_neighbour ? items.predecessors(tested, own) : own;
    Vars<bool> flags;
    std::vector<Partial<u32>> ranks;
    for (u32 k = 0; k < items.size(); ++k) {
      flags.push_back(is_kept(*test, *selection, items.position(k), items.exists(k), earlier[k], own[k]));
      ranks.push_back({cast<u32>(flags[k])});
    }
    const auto totals = pass.scan(ranks, tile->width, false);

    const u32 size = tile->size();
    const Var<usize> start = pass.tile() * size;
    const Var<u32> kept_before = totals.before.value, kept_here = totals.own.value;
    const StagedResults<T> staged_kept(size), staged_rest(*keeps_rest ? size : 1);
    for (u32 k = 0; k < items.size(); ++k) {
      const Var<u32> rank = ranks[k].value - kept_before, index = cast<u32>(items.position(k) - start);
      if_(flags[k], [&] { staged_kept.put(rank, values[k]); });
      // Items past the end land behind all the others, where nothing reads them.
      if (*keeps_rest) if_(!flags[k], [&] { staged_rest.put(index - rank, values[k]); });
    }
    staged_kept.flush(kept_here, kept, kept_before);
    if (*keeps_rest)
      staged_rest.flush(cast<u32>(cube::min(count - start, size)) - kept_here, rest, start - kept_before);
    if_(pass.is_finisher(),
        [&] { finish_selection(kept_before + kept_here, count, *keeps_rest, kept, rest, kept_count); });
  };
  return cached_kernel("ops_select", body, {.bounds = bounds}, bounds == Bounds::report);
}

/// The views are flattened, and no output overlaps another view.
template <class Tested, class T, class Count>
void launch_select(const DeviceOrStream& on, Selection selection, const KeepTest<Tested>& test,
                   const TensorView<Tested>& tested, const TensorView<T>& in, const TensorView<T>& kept,
                   const std::optional<TensorView<T>>& rest, const TensorView<Count>& count) {
  const Target target = on.target();
  if (is_cpu(target)) return launch_cpu_select(on, selection, test, tested, in, kept, rest, count);
  const auto launch = [&](const auto& kernel, const TileShape& tile, const auto&... shape) {
    // An empty input has one tile, which stores the count.
    const u64 tiles = std::max<u64>(divide_up(in.size(), tile.size()), 1);
    launch_with_look_back(on, kernel, Launch{tiles, tile.units, tile.width}, test, selection, rest.has_value(),
                          shape..., in.size(), tested, in, kept, rest.value_or(as_view(Buffer<T>())), count,
                          start_counting(on, LookBack<u32>::state_words(target, tiles), count));
  };
  if constexpr (concepts::Struct<T>) {
    launch(select_structs_kernel<Tested, T, Count>(test.bounds()), struct_select_tile);
  } else {
    // The staged results must leave some shared memory to the scan.
    const u32 item_bytes = default_cube_dim * sizeof(T) * (rest ? 2 : 1);
    const u32 items = std::min(sizeof(T) == 8 ? 8U : 16U, std::bit_floor((target.max_shared_bytes() - 1) / item_bytes));
    const TileShape tile = plan_tile(target, items, full_width<Tested, T>, {Layout(tested), Layout(in)});
    launch(select_kernel<Tested, T, Count>(test.bounds()), tile, tile);
  }
}

}  // namespace cube::ops::detail
