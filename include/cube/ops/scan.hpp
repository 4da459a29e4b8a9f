// inclusive_sum and exclusive_sum, in one pass over the data.
#pragma once

#include <algorithm>
#include <cube/ops/elementwise.hpp>
#include <cube/ops/look_back.hpp>
#include <vector>

namespace cube::ops {
namespace detail {

struct ScanPlan {
  bool is_inclusive, is_one_tile, has_tail;

  bool operator==(const ScanPlan&) const = default;
};

/// The vectors that a unit holds. A large tile keeps memory busy while other cubes wait for their predecessors.
template <class Acc>
constexpr u32 scan_rounds(u32 width) {
  return static_cast<u32>(std::min<u64>(128 / sizeof(Acc) / width, 16));
}

/// A plane takes a stretch of the tile in rounds of one vector for each unit, so its accesses are coalesced as they
/// are, and nothing goes through shared memory but its total.
template <class In, class Acc, class Out>
void scan_tile(const ScanPlan& plan, const LookBack<Acc>* others, const Var<usize>& tile, const Var<usize>& count,
               const Tensor<const In>& in, const Tensor<Out>& out) {
  const int width = vector_width();
  const u32 rounds = scan_rounds<Acc>(width), stretch = rounds * plane_units * width;
  const u32 planes = cube_dim() / plane_units;
  const Var<usize> first = tile * (stretch * planes) + plane_pos() * stretch + unit_pos_plane() * width;
  const auto position = [&](u32 round, int k) { return Var<usize>(first + (round * plane_units * width + k)); };
  const auto is_whole = [&](u32 round) { return Var<bool>(position(round, width) <= count); };
  // One unit of the whole launch may have a vector that the end of the data cuts short.
  const auto for_tail = [&](const auto& access) {
    for (u32 round = 0; plan.has_tail && round < rounds; ++round) {
      if_(position(round, 0) == count / width * width, [&] {
        for (int k = 0; k + 1 < width; ++k) if_(position(round, k) < count, [&] { access(round, k); });
      });
    }
  };

  std::vector<Lanes<In>> loaded;
  loaded.reserve(rounds);
  for (u32 round = 0; round < rounds; ++round)
    loaded.push_back(load(in, offset_of(in, position(round, 0)), width, is_whole(round)));
  std::vector<Lanes<Acc>> sums;
  sums.reserve(rounds);
  for (const Lanes<In>& lanes : loaded) sums.push_back(converted<Acc>(lanes));
  for_tail([&](u32 round, int k) { sums[round][k] = cast<Acc>(in[offset_of(in, position(round, k))]); });

  // First the sums within the stretch. An exclusive sum is no difference, which an infinity would spoil.
  Var<Acc> in_plane;
  for (Lanes<Acc>& lanes : sums) {
    for (int k = 1; k < width; ++k) lanes[k] += lanes[k - 1];
    const auto through_unit = plane_inclusive_sum(lanes.back());
    const auto before_unit = in_plane + select(unit_pos_plane() == 0, 0, plane_shuffle_up(through_unit, 1));
    for (int k = width; k-- > 0;) {
      if (!plan.is_inclusive) lanes[k] = k == 0 ? Var<Acc>() : lanes[k - 1];
      lanes[k] += before_unit;
    }
    in_plane += plane_broadcast(through_unit, plane_units - 1);
  }

  const SharedMemory<Acc> totals(planes);
  if_(unit_pos_plane() == 0, [&] { totals[plane_pos()] = in_plane; });
  sync_cube();
  Var<Acc> before, in_tile;
  for (u32 plane = 0; plane < planes; ++plane) {
    before = select(plane == plane_pos(), in_tile, before);
    in_tile += totals[plane];
  }
  if (others != nullptr) before += others->sum_before(tile, in_tile);

  for (Lanes<Acc>& lanes : sums) {
    for (Var<Acc>& lane : lanes) lane += before;
  }
  for (u32 round = 0; round < rounds; ++round)
    if_(is_whole(round), [&] { store(out, offset_of(out, position(round, 0)), converted<Out>(sums[round])); });
  for_tail([&](u32 round, int k) { out[offset_of(out, position(round, k))] = cast<Out>(sums[round][k]); });
}

template <class In, class Acc, class Out>
const auto& scan_kernel() {
  return kernel_of("ops_scan", [](Comptime<ScanPlan> plan, Var<usize> count, Tensor<const In> in, Tensor<Out> out,
                                  Array<u64> state) {
    if (plan->is_one_tile) return scan_tile<In, Acc, Out>(*plan, nullptr, 0, count, in, out);
    const LookBack<Acc> others(state);
    scan_tile(*plan, &others, others.take_tile(cube_count()), count, in, out);
  });
}

template <class In, class Out>
void run_scan(const DeviceOrStream& on, const char* name, bool is_inclusive, const In& in, const Out& out) {
  // Narrow integers wrap to the same sums in 32 bits, which is what shuffles and the look-back move.
  using Sum = sum_t<element_t<In>, element_t<Out>>;
  using Acc = std::conditional_t<(sizeof(Sum) < 4), i32, Sum>;
  const auto given = stored(in);
  const auto to = output_view(name, out, shape_of(given));
  const u64 count = count_of(shape_of(given));
  if (shape_of(to) != shape_of(given) && shape_of(to) != Shape{count}) {
    refuse(name, {"the input has the shape ", shape_text(given), " and the output ", shape_text(to),
                  ". Give the output the input's shape, or one axis of as many elements"});
  }
  if (count == 0) return;

  const auto from = apart_or_in_place(on, given, to);
  const Layout source = Layout(from).merged(), target = Layout(to).merged();
  u32 width = full_width<element_t<In>, element_t<Out>>;
  while (width > 1 && !(source.has_vectors(width) && target.has_vectors(width))) width /= 2;
  const u64 tiles = divide_up(count, u64{cube_units} * scan_rounds<Acc>(width) * width);
  // Each call has its own state, so calls on other streams cannot meet, and a graph zeroes it for each replay.
  const Buffer<u64> state = tiles > 1 ? on.zeros<u64>(LookBack<Acc>::words_for(tiles)) : Buffer<u64>();
  on.launch(scan_kernel<stored_t<element_t<In>>, Acc, element_t<Out>>(), Launch{tiles, cube_units, width},
            ScanPlan{is_inclusive, tiles == 1, count % width != 0}, count, source.over(from), target.over(to), state);
}

}  // namespace detail

/// Each element of `out` gets the sum of the input up to and including its own place, in row-major order. The types
/// are those of `sum`.
template <detail::Data In, detail::NumberData Out>
void inclusive_sum(const DeviceOrStream& on, const In& in, const Out& out) {
  detail::run_scan(on, "inclusive_sum", true, in, out);
}
template <detail::Data In, detail::NumberData Out>
void inclusive_sum(const In& in, const Out& out) {
  ops::inclusive_sum(out.device(), in, out);
}

/// The same without its own place, so the first is zero.
template <detail::Data In, detail::NumberData Out>
void exclusive_sum(const DeviceOrStream& on, const In& in, const Out& out) {
  detail::run_scan(on, "exclusive_sum", false, in, out);
}
template <detail::Data In, detail::NumberData Out>
void exclusive_sum(const In& in, const Out& out) {
  ops::exclusive_sum(out.device(), in, out);
}

}  // namespace cube::ops
