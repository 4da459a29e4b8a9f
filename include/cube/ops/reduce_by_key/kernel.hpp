// The kernel of reduce_by_key, and its launch. It is an exclusive segmented scan: what precedes the head of a run is
// the result of the run before, and the number of earlier heads is the run's place in the outputs.
#pragma once

#include <cube/ops/select/compaction.hpp>

namespace cube::ops::detail {

template <class Key, class In, class T, class Out, class Count>
const auto& reduce_by_key_kernel(Bounds bounds) {
  using Acc = widened_t<T>;
  const auto body = [](Comptime<ScanOperator<Acc>> op, Comptime<TileShape> tile, Var<usize> count,
                       Tensor<const Key> keys, Tensor<const In> values, Tensor<Key> run_keys, Tensor<Out> results,
                       Tensor<Count> run_count, Array<u64> state) {
    const Monoid<Acc> monoid(*op, true);
    const SinglePassScan<Acc> pass(monoid, state);
    const TileItems items(*tile, pass.tile(), count);
    const Vars<Key> own_keys = items.load(keys);
    const Vars<In> own_values = items.load(values);
    const Vars<bool> heads = find_heads(items, keys, own_keys);
    auto prefixes = as_partials<T>(monoid, items, own_values, heads);
    const auto totals = pass.scan(prefixes, tile->width, false);

    const StagedResults<Key> staged_keys(tile->size());
    const StagedResults<Out> staged_results(tile->size());
    // The very first head has no run before it.
    const Var<u32> skipped = cast<u32>((pass.tile() == 0) & (count != 0));
    for (u32 k = 0; k < items.size(); ++k) {
      if_(heads[k], [&] {
        const Var<u32> rank = prefixes[k].heads - totals.before.heads;
        staged_keys.put(rank, own_keys[k]);
        if_(rank >= skipped, [&] { staged_results.put(rank - skipped, cast<Out>(prefixes[k].value)); });
      });
    }
    staged_keys.flush(totals.own.heads, run_keys, totals.before.heads);
    staged_results.flush(totals.own.heads - skipped, results, saturating_sub(totals.before.heads, 1));

    // No head follows the last run.
    if_(pass.is_finisher(), [&] {
      const Partial<Acc> last = monoid(totals.before, totals.own);
      run_count[0] = cast<Count>(last.heads);
      if_(last.heads != 0 && last.heads <= capacity_of(results),
          [&] { results[offset_of(results, last.heads - 1)] = cast<Out>(last.value); });
      check_capacity(run_keys, last.heads);
      check_capacity(results, last.heads);
    });
  };
  return cached_kernel("ops_reduce_by_key", body, {.bounds = bounds}, bounds == Bounds::report);
}

/// The views are flattened, and no output overlaps another view. The values are converted to `T`.
template <class T, class Key, class In, class Out, class Count>
void launch_reduce_by_key(const DeviceOrStream& on, const ScanOperator<widened_t<T>>& op, const TensorView<Key>& keys,
                          const TensorView<In>& values, const TensorView<Key>& run_keys, const TensorView<Out>& results,
                          const TensorView<Count>& count) {
  const TileShape tile = plan_tile(on.target(), 8, full_width<Key, In>, {Layout(keys), Layout(values)});
  // An empty input has one tile, which stores the count.
  const u64 tiles = std::max<u64>(divide_up(keys.size(), tile.size()), 1);
  launch_with_look_back(on, reduce_by_key_kernel<Key, In, T, Out, Count>(bounds_of(op)),
                        Launch{tiles, tile.units, tile.width}, op, tile, keys.size(), keys, values, run_keys, results,
                        count,
                        start_counting(on, LookBack<widened_t<T>>::state_words(on.target(), tiles, true), count));
}

}  // namespace cube::ops::detail
