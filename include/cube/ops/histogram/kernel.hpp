// The histogram kernel and its launch. A cube counts a chunk of the input in shared memory, where atomics are cheap,
// and adds its counts to the output at the end. If the bins do not fit there, it counts in the output directly.
#pragma once

#include <algorithm>
#include <cube/ops/histogram/cpu.hpp>
#include <cube/ops/scan/items.hpp>

namespace cube::ops::detail {

/// The bin of an element. A number past the last bin means that it has none. The parameters `P` are arguments of the
/// kernel, so other values of them need no new compilation.
template <class T, class... P>
using BinFunction = DeviceFunction<u32(T, P...)>;

struct HistogramConfig {
  TileShape tile;
  u32 shared_bins;  ///< no less than the number of bins, or 0 to count in the output

  bool operator==(const HistogramConfig&) const = default;
};

/// Calls `work(bin)` for each of the bins, which it spreads over the cube.
template <class Work>
void for_each_bin(const Var<u32>& bins, const Work& work) {
  for (auto first : range(0, bins, cube_dim())) if_(first + unit_pos() < bins, [&] { work(first + unit_pos()); });
}

template <class T, class Count, class... P>
const auto& histogram_kernel(Bounds bounds) {
  const auto body = [](Comptime<BinFunction<T, P...>> bin_of, Comptime<HistogramConfig> config, Var<usize> count,
                       Var<usize> tiles, Var<usize> tiles_per_cube, Var<u32> bins, Tensor<const T> in,
                       Tensor<Count> counts, Var<P>... parameters) {
    const Var<usize> first = cube_pos() * tiles_per_cube, last = cube::min(first + tiles_per_cube, tiles);
    const auto add_to_output = [&](const Var<u32>& bin, const Var<u32>& amount) {
      atomic_add(counts[offset_of(counts, bin)], cast<Count>(amount));
    };
    const auto flush = [&](const auto& own_counts) {
      sync_cube();
      for_each_bin(bins, [&](const Var<u32>& bin) {
        const Var<u32> amount = own_counts[bin];
        if_(amount != 0, [&] { add_to_output(bin, amount); });
      });
    };
    const auto for_each_element = [&](const auto& increment) {
      for (auto tile : range(first, last)) {
        TileItems(config->tile, tile, count).with_fast_path([&](const TileItems& items) {
          const Vars<T> values = items.load(in);
          Vars<u32> own_bins;
          for (u32 k = 0; k < items.size(); ++k) {
            const auto bin = [&] { return (*bin_of)(values[k], parameters...); };
            own_bins.emplace_back(select(items.exists(k), bin, bins));
          }
          for (const Var<u32>& bin : own_bins) if_(bin < bins, [&] { increment(bin); });
        });
      }
    };

    if (config->shared_bins == 0) {
      for_each_element([&](const Var<u32>& bin) { add_to_output(bin, 1); });
    } else if (is_cpu(target())) {
      const QueuedCounts queued(config->shared_bins, bins);
      queued.count(first * config->tile.size(), cube::min(last * config->tile.size(), count),
                   [&](const Var<usize>& position) { return (*bin_of)(in[offset_of(in, position)], parameters...); });
      flush(queued);
    } else {
      const SharedMemory<u32> shared(config->shared_bins);
      for_each_bin(bins, [&](const Var<u32>& bin) { shared[bin] = 0; });
      sync_cube();
      for_each_element([&](const Var<u32>& bin) { atomic_add(shared[bin], 1, Order::relaxed, Scope::cube); });
      flush(shared);
    }
  };
  return cached_kernel("ops_histogram", body, {.bounds = bounds}, bounds == Bounds::report);
}

/// Adds to `counts`. The views are flattened, not empty, and do not overlap.
template <class T, class Count, class... P>
void launch_histogram(const DeviceOrStream& on, const BinFunction<T, P...>& bin_of, const TensorView<T>& in,
                      const TensorView<Count>& counts, P... parameters) {
  const Target target = on.target();
  const u64 bins = counts.size(),
            max_shared_bins = is_cpu(target) ? 32768 : std::min(std::bit_floor(target.max_shared_bytes() / 4), 8192U);
  // Few sizes of shared memory make for few kernels.
  const u32 shared_bins = bins <= 1024 ? 1024 : bins <= max_shared_bins ? max_shared_bins : 0;
  TileShape tile = plan_tile(target, 16, full_width<T>, {Layout(in)});
  if (is_cpu(target)) tile = {1, 1, false, step_width};
  // A chunk is so large that adding its counts to the output costs little, but too small to overflow a counter.
  constexpr u64 enough_cubes = 1024;
  const u64 min_chunk = (is_cpu(target) ? 256 : 8) * std::min(bins, max_shared_bins);
  const u64 chunk = std::clamp<u64>(in.size() / enough_cubes, min_chunk, 1U << 31);
  const u64 tiles = divide_up(in.size(), tile.size()), tiles_per_cube = divide_up(chunk, tile.size());
  on.launch(histogram_kernel<T, Count, P...>(bin_of.bounds()),
            Launch{divide_up(tiles, tiles_per_cube), tile.units, tile.width}, bin_of,
            HistogramConfig{tile, shared_bins}, in.size(), tiles, tiles_per_cube, bins, in, counts, parameters...);
}

}  // namespace cube::ops::detail
