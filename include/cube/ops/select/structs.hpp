// The kernel of select and partition for structs on a GPU. A struct may be too large to stage a tile of them in shared
// memory, and neighbouring results are neighbours in the output anyway. So each unit copies its own.
#pragma once

#include <cube/ops/select/selection.hpp>

namespace cube::ops::detail {

inline constexpr TileShape struct_select_tile{.width = 1, .rounds = 4, .has_tail = false};

template <class Tested, class T, class Count>
const auto& select_structs_kernel(Bounds bounds) {
  const auto body = [](Comptime<KeepTest<Tested>> test, Comptime<Selection> selection, Comptime<bool> keeps_rest,
                       Var<usize> count, Tensor<const Tested> tested, Tensor<const T> in, Tensor<T> kept,
                       Tensor<T> rest, Tensor<Count> kept_count, Array<u64> state) {
    const SinglePassScan<u32> pass(Monoid<u32>(), state);
    const TileItems items(struct_select_tile, pass.tile(), count);
    Vars<bool> flags;
    std::vector<Partial<u32>> ranks;
    for (u32 k = 0; k < items.size(); ++k) {
      flags.push_back(is_kept_at(*test, *selection, tested, items.position(k), items.exists(k)));
      ranks.push_back({cast<u32>(flags[k])});
    }
    const auto totals = pass.scan(ranks, 1, false);

    for (u32 k = 0; k < items.size(); ++k) {
      const auto put = [&](const Tensor<T>& list, const Var<usize>& place) {
        if_(place < capacity_of(list), [&] { list[offset_of(list, place)] = in[offset_of(in, items.position(k))]; });
      };
      if_(flags[k], [&] { put(kept, ranks[k].value); });
      if (*keeps_rest) if_(items.exists(k) & !flags[k], [&] { put(rest, items.position(k) - ranks[k].value); });
    }
    if_(pass.is_finisher(),
        [&] { finish_selection(totals.before.value + totals.own.value, count, *keeps_rest, kept, rest, kept_count); });
  };
  return cached_kernel("ops_select", body, {.bounds = bounds}, bounds == Bounds::report);
}

}  // namespace cube::ops::detail
