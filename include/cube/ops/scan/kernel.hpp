// The single-pass kernel that scans elements in row-major order, all together or in segments, and its launch.
#pragma once

#include <cube/ops/scan/single_pass.hpp>

namespace cube::ops::detail {

/// A scan of values that are converted to `T`.
template <class T>
struct Scan {
  ScanOperator<widened_t<T>> op;
  bool is_inclusive;
};

/// Which elements start a segment.
enum class HeadKind : u8 {
  none,
  periodic,  ///< those at multiples of a length
  keys,      ///< those whose key differs from the one before
  bits,      ///< those whose bit is set, in words of 32
};

template <class Key = u32>
struct SegmentHeads {
  HeadKind kind = HeadKind::none;
  u64 period = 1;
  TensorView<Key> data = Buffer<Key>().view({0});  ///< the keys or the bits
};

struct ScanConfig {
  TileShape tile;
  HeadKind heads;
  bool is_inclusive, is_one_tile;

  bool operator==(const ScanConfig&) const = default;
};

template <class Key>
Vars<bool> load_heads(HeadKind kind, const TileItems& items, const Var<usize>& period, const Tensor<const Key>& data) {
  if (kind == HeadKind::keys) return find_heads(items, data, items.load(data));
  Vars<bool> heads;
  const u32 width = vector_width();
  for (u32 item = 0; kind != HeadKind::none && item < items.size(); item += width) {
    // The bits of an aligned vector are all in one word.
    Var<u32> bits;
    if (kind == HeadKind::bits) if_(items.exists(item), [&] { bits = cast<u32>(data[items.position(item) / 32]); });
    for (u32 k = item; k < item + width; ++k) {
      const Var<usize> position = items.position(k);
      if (kind == HeadKind::bits) heads.emplace_back((bits >> cast<u32>(position) % 32 & 1) != 0);
      if (kind == HeadKind::periodic) heads.emplace_back(position % period == 0);
    }
  }
  return heads;
}

template <class In, class T, class Out, class Key>
const auto& scan_kernel(Bounds bounds) {
  using Acc = widened_t<T>;
  const auto body = [](Comptime<ScanOperator<Acc>> op, Comptime<ScanConfig> config, Var<usize> count, Var<usize> period,
                       Tensor<const Key> head_data, Tensor<const In> in, Tensor<Out> out, Array<u64> state) {
    const Monoid<Acc> monoid(*op, config->heads != HeadKind::none);
    const SinglePassScan<Acc> pass(monoid, state, config->is_one_tile);
    const TileItems items(config->tile, pass.tile(), count);
    const Vars<In> values = items.load(in);
    const Vars<bool> heads = load_heads(config->heads, items, period, head_data);
    auto partials = as_partials<T>(monoid, items, values, heads);
    pass.scan(partials, config->tile.width, config->is_inclusive);

    Vars<Out> results;
    for (u32 k = 0; k < items.size(); ++k) {
      // What precedes a head belongs to another segment.
      if (!config->is_inclusive && !heads.empty()) partials[k].value = monoid.value_if(!heads[k], partials[k].value);
      results.emplace_back(cast<Out>(partials[k].value));
    }
    items.store(out, results);
  };
  return kernel_of("ops_scan", body, bounds);
}

/// The views have the same number of elements, at least one, and overlap only in place.
template <class T, class In, class Out, class Key = u32>
void launch_scan(const DeviceOrStream& on, const Scan<T>& scan, const TensorView<In>& in, const TensorView<Out>& out,
                 const SegmentHeads<Key>& heads = {}) {
  using Acc = widened_t<T>;
  const TensorView<In> from = flattened(in);
  const TensorView<Out> to = flattened(out);
  const bool is_segmented = heads.kind != HeadKind::none, has_keys = heads.kind == HeadKind::keys;
  // A large tile keeps memory busy while other cubes wait for their predecessors. Heads take registers too.
  const u32 items = is_segmented ? 16 : 128 / sizeof(Acc);
  TileShape tile = plan_tile(on.target(), items, has_keys ? full_width<In, Out, Key> : full_width<In, Out>,
                             {Layout(from), Layout(to), has_keys ? Layout(heads.data) : Layout(to)});
  const u64 count = in.size(), tiles = divide_up(count, tile.size());
  tile.has_tail = count % tile.width != 0;
  const auto& kernel = scan_kernel<In, T, Out, Key>(bounds_of(scan.op));
  const Launch shape{tiles, tile.units, tile.width};
  const ScanConfig config{tile, heads.kind, scan.is_inclusive, tiles == 1};
  if (tiles == 1)
    return on.launch(kernel, shape, scan.op, config, count, heads.period, heads.data, from, to, Buffer<u64>());
  launch_with_look_back(on, kernel, shape, scan.op, config, count, heads.period, heads.data, from, to,
                        on.zeros<u64>(LookBack<Acc>::state_words(on.target(), tiles, is_segmented)));
}

}  // namespace cube::ops::detail
