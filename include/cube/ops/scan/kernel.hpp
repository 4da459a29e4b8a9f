// The single-pass scan kernel and its launch. A cube scans one tile in registers, and adds the sum of all earlier
// tiles, which it gets from the look-back.
#pragma once

#include <algorithm>
#include <cube/ops/scan/look_back.hpp>
#include <vector>

namespace cube::ops::detail {

struct ScanConfig {
  bool is_inclusive, is_one_tile;
  bool has_tail;  ///< The data ends in a partial vector.

  bool operator==(const ScanConfig&) const = default;
};

/// The vectors that a unit holds. A large tile keeps memory busy while other cubes wait for their predecessors.
template <class Acc>
constexpr u32 scan_rounds(u32 width) {
  return static_cast<u32>(std::min<u64>(128 / sizeof(Acc) / width, 16));
}

/// Each plane takes a contiguous segment of the tile, in rounds of one vector for each unit. So the accesses are
/// coalesced without a transpose, and only the plane's total goes through shared memory.
template <class In, class Acc, class Out>
void scan_tile(const ScanConfig& config, const LookBack<Acc>* look_back, const Var<usize>& tile,
               const Var<usize>& count, const Tensor<const In>& in, const Tensor<Out>& out) {
  const int width = vector_width();
  const u32 rounds = scan_rounds<Acc>(width), round_size = plane_dim() * width, segment = rounds * round_size;
  const u32 planes = cube_dim() / plane_dim();
  const Var<usize> first = tile * (segment * planes) + plane_pos() * segment + unit_pos_plane() * width;
  const auto position = [&](u32 round, int k) { return Var<usize>(first + (round * round_size + k)); };
  const auto is_whole = [&](u32 round) { return Var<bool>(position(round, width) <= count); };
  // At most one unit of the whole launch has the partial vector, and accesses its elements one by one.
  const auto for_each_in_tail = [&](const auto& access) {
    for (u32 round = 0; config.has_tail && round < rounds; ++round) {
      if_(position(round, 0) == count / width * width, [&] {
        for (int k = 0; k + 1 < width; ++k) if_(position(round, k) < count, [&] { access(round, k); });
      });
    }
  };

  std::vector<Vars<In>> loaded;
  loaded.reserve(rounds);
  for (u32 round = 0; round < rounds; ++round)
    loaded.push_back(load(in, offset_of(in, position(round, 0)), width, is_whole(round)));
  std::vector<Vars<Acc>> sums;
  sums.reserve(rounds);
  for (const Vars<In>& values : loaded) sums.push_back(cast_each<Acc>(values));
  for_each_in_tail([&](u32 round, int k) { sums[round][k] = cast<Acc>(in[offset_of(in, position(round, k))]); });

  // Scan the plane's segment. An exclusive sum comes from shifting the inclusive one, since subtracting the element
  // from it would turn an infinity into NaN.
  Var<Acc> plane_total;
  for (Vars<Acc>& values : sums) {
    for (int k = 1; k < width; ++k) values[k] += values[k - 1];
    const auto through_unit = plane_inclusive_sum(values.back());
    const auto before_unit = plane_total + select(unit_pos_plane() == 0, 0, plane_shuffle_up(through_unit, 1));
    for (int k = width; k-- > 0;) {
      if (!config.is_inclusive) values[k] = k == 0 ? Var<Acc>() : values[k - 1];
      values[k] += before_unit;
    }
    plane_total += plane_broadcast(through_unit, plane_dim() - 1);
  }

  // Add the totals of the earlier planes and of the earlier tiles.
  const SharedMemory<Acc> totals(planes);
  if_(unit_pos_plane() == 0, [&] { totals[plane_pos()] = plane_total; });
  sync_cube();
  Var<Acc> prefix, tile_total;
  for (u32 plane = 0; plane < planes; ++plane) {
    prefix = select(plane == plane_pos(), tile_total, prefix);
    tile_total += totals[plane];
  }
  if (look_back != nullptr) prefix += look_back->sum_before(tile, tile_total);
  for (Vars<Acc>& values : sums) {
    for (Var<Acc>& value : values) value += prefix;
  }

  for (u32 round = 0; round < rounds; ++round)
    if_(is_whole(round), [&] { store(out, offset_of(out, position(round, 0)), cast_each<Out>(sums[round])); });
  for_each_in_tail([&](u32 round, int k) { out[offset_of(out, position(round, k))] = cast<Out>(sums[round][k]); });
}

template <class In, class Acc, class Out>
const auto& scan_kernel() {
  const auto body = [](Comptime<ScanConfig> config, Var<usize> count, Tensor<const In> in, Tensor<Out> out,
                       Array<u64> state) {
    if (config->is_one_tile) return scan_tile<In, Acc, Out>(*config, nullptr, 0, count, in, out);
    const LookBack<Acc> look_back(state);
    scan_tile(*config, &look_back, look_back.take_tile(cube_count()), count, in, out);
  };
  return kernel_of("ops_scan", body);
}

/// The views have the same number of elements, at least one, and overlap only in place.
template <class In, class Out>
void launch_scan(const DeviceOrStream& on, bool is_inclusive, const TensorView<In>& in, const TensorView<Out>& out) {
  // Narrow integers wrap to the same sums in 32 bits, which is what shuffles and the look-back move.
  using Sum = accumulator_t<In, Out>;
  using Acc = std::conditional_t<(sizeof(Sum) < 4), i32, Sum>;
  const Layout from = Layout(in).coalesced(), to = Layout(out).coalesced();
  u32 width = full_width<In, Out>;
  while (width > 1 && !(from.has_vectors(width) && to.has_vectors(width))) width /= 2;
  const u64 count = in.size(), tiles = divide_up(count, default_cube_dim * scan_rounds<Acc>(width) * width);
  // Each call has its own state, so calls on other streams cannot interfere, and a graph zeroes it for each replay.
  const Buffer<u64> state = tiles > 1 ? on.zeros<u64>(LookBack<Acc>::state_words(on.target(), tiles)) : Buffer<u64>();
  on.launch(scan_kernel<In, Acc, Out>(), Launch{tiles, default_cube_dim, width},
            ScanConfig{is_inclusive, tiles == 1, count % width != 0}, count, from.applied_to(in), to.applied_to(out),
            state);
}

}  // namespace cube::ops::detail
