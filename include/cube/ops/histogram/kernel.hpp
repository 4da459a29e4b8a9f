// The histogram kernel and its launch. A cube counts a chunk of the input in shared memory, where atomics are cheap,
// and adds its counts to the output at the end. If the bins do not fit there, it counts in the output directly.
#pragma once

#include <algorithm>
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

/// On `cpu`, an increment must wait for the one before it if that hit the same counter. So neighbouring elements go to
/// different copies of the histogram, if those fit in the first cache.
inline u32 histogram_copies(const Target& target, u32 shared_bins) {
  return is_cpu(target) && shared_bins <= 1024 ? 4 : 1;
}

/// One cube's counts.
template <class Count>
class CubeHistogram {
 public:
  CubeHistogram(const HistogramConfig& config, const Tensor<Count>& counts, const Var<u32>& bins)
      : config_(config), counts_(counts), bins_(bins) {
    if (config.shared_bins == 0) return;
    for_each_bin([&](const Var<u32>& bin) {
      for (u32 copy = 0; copy < copies_; ++copy) shared_[copy * stride_ + bin] = 0;
    });
    // On `cpu` the counter after the last bin takes the elements that have none.
    if_(unit_pos() < copies_, [&] { shared_[unit_pos() * stride_ + bins_] = 0; });
    sync_cube();
  }

  /// Counts each unit's bins. The whole cube must get here.
  void add(const Vars<u32>& bins) const {
    if (config_.shared_bins != 0 && is_cpu(target())) return add_in_sequence(bins);
    for (const Var<u32>& bin : bins) {
      if_(bin < bins_, [&] {
        if (config_.shared_bins == 0) {
          atomic_add(counts_[offset_of(counts_, bin)], 1);
        } else {
          atomic_add(shared_[bin], 1, Order::relaxed, Scope::cube);
        }
      });
    }
  }

  void flush() const {
    if (config_.shared_bins == 0) return;
    sync_cube();
    for_each_bin([&](const Var<u32>& bin) {
      Var<u32> count;
      for (u32 copy = 0; copy < copies_; ++copy) count += shared_[copy * stride_ + bin];
      if_(count != 0, [&] { atomic_add(counts_[offset_of(counts_, bin)], cast<Count>(count)); });
    });
  }

 private:
  template <class Work>
  void for_each_bin(const Work& work) const {
    for (auto first : range(0, bins_, cube_dim())) if_(first + unit_pos() < bins_, [&] { work(first + unit_pos()); });
  }

  /// The bins were computed as vectors, but a processor increments one counter at a time. One unit does that, without
  /// a branch.
  void add_in_sequence(const Vars<u32>& bins) const {
    const u32 count = bins.size() * cube_dim();
    const SharedMemory<u32> queue(count);
    for (u32 k = 0; k < bins.size(); ++k) queue[k * cube_dim() + unit_pos()] = cube::min(bins[k], bins_);
    sync_plane();
    if_(unit_pos() == 0, [&] {
      constexpr u32 unrolled = 8;
      for (auto first : range(0, count, unrolled)) {
        Vars<u32> batch;
        for (u32 k = 0; k < unrolled; ++k) batch.emplace_back(queue[first + k]);
        for (u32 k = 0; k < unrolled; ++k) shared_.slice(k % copies_ * stride_, shared_.size())[batch[k]] += 1;
      }
    });
    sync_plane();
  }

  HistogramConfig config_;
  Tensor<Count> counts_;
  Var<u32> bins_;
  u32 copies_ = histogram_copies(target(), config_.shared_bins);
  u32 stride_ = config_.shared_bins + 16;  ///< from one copy to the next
  SharedMemory<u32> shared_{copies_ * stride_};
};

template <class T, class Count, class... P>
const auto& histogram_kernel(Bounds bounds) {
  const auto body = [](Comptime<BinFunction<T, P...>> bin_of, Comptime<HistogramConfig> config, Var<usize> count,
                       Var<usize> tiles, Var<usize> tiles_per_cube, Var<u32> bins, Tensor<const T> in,
                       Tensor<Count> counts, Var<P>... parameters) {
    const CubeHistogram<Count> histogram(*config, counts, bins);
    const Var<usize> first = cube_pos() * tiles_per_cube;
    for (auto tile : range(first, cube::min(first + tiles_per_cube, tiles))) {
      TileItems(config->tile, tile, count).with_fast_path([&](const TileItems& items) {
        const Vars<T> values = items.load(in);
        Vars<u32> own_bins;
        for (u32 k = 0; k < items.size(); ++k) {
          const auto bin = [&] { return (*bin_of)(values[k], parameters...); };
          own_bins.emplace_back(select(items.exists(k), bin, bins));
        }
        histogram.add(own_bins);
      });
    }
    histogram.flush();
  };
  return cached_kernel("ops_histogram", body, {.bounds = bounds}, bounds == Bounds::report);
}

/// Adds to `counts`. The views are flattened, not empty, and do not overlap.
template <class T, class Count, class... P>
void launch_histogram(const DeviceOrStream& on, const BinFunction<T, P...>& bin_of, const TensorView<T>& in,
                      const TensorView<Count>& counts, P... parameters) {
  const Target target = on.target();
  const u64 bins = counts.size(), max_shared_bins = is_cpu(target) ? 32768 : 8192;
  // Few sizes of shared memory make for few kernels.
  const u32 shared_bins = bins <= 1024 ? 1024 : bins <= max_shared_bins ? max_shared_bins : 0;
  TileShape tile = plan_tile(target, 16, full_width<T>, {Layout(in)});
  if (is_cpu(target)) tile = {1, 2, false, target.plane_dim()};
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
