// A 5- and a 7-point stencil as one would write them for a GPU, beside a device-to-device copy.
#pragma once

#include <utility>

#include "track.hpp"

namespace bench {

constexpr u32 stencil_steps = 16;
using Quad = Vector<f32, 4>;

/// Sums each element and its neighbours. With 5 points, the middle axis has none. It needs `Bounds::mask`, under which
/// the neighbours outside the box are zeros.
///
/// A unit walks along the first axis and keeps three vectors in registers, so it loads each once. The other neighbours
/// are the vectors of nearby units, which the cache has.
inline constexpr auto sum_neighbours = [](Comptime<int> points, Tensor<const Quad> x, Tensor<Quad> y) {
  const auto k = absolute_pos_x(), j = absolute_pos_y();
  const auto first = absolute_pos_z() * stencil_steps;
  Quad behind = x(first - 1, j, k), here = x(first, j, k);
  for (u32 step = 0; step < stencil_steps; ++step) {
    const auto i = first + step;
    const Quad ahead = x(i + 1, j, k);
    const Quad left{x(i, j, k - 1)[3], here[0], here[1], here[2]}, right{here[1], here[2], here[3], x(i, j, k + 1)[0]};
    Quad sum = here + behind + ahead + left + right;
    if (*points == 7) sum += x(i, j - 1, k) + x(i, j + 1, k);
    y(i, j, k) = sum;
    behind = here;
    here = ahead;
  }
};

inline Doubles neighbour_sums(const Doubles& x, const std::vector<u64>& shape) {
  Doubles sums = x;
  u64 stride = x.size();
  for (const u64 extent : shape) {
    const u64 block = std::exchange(stride, stride / extent);
    for (u64 first = 0; first < x.size(); first += block) {
      for (u64 i = first + stride; i < first + block; ++i) sums[i] += x[i - stride], sums[i - stride] += x[i];
    }
  }
  return sums;
}

inline void race_stencils(const Track& track) {
  const Kernel kernel{"sum_neighbours", sum_neighbours, {.bounds = Bounds::mask}};
  const Buffer<f32> in = track.uniform(track.count), out = track.device.empty<f32>(track.count);
  const Runner copy = track.copy(in, out);
  const auto race = [&](int points, u64 rows, u64 columns, const Dim3& units) {
    const std::vector<u64> shape{track.count / rows / columns, rows, columns};
    const Launch launch = cover_units({columns / 4, rows, shape[0] / stencil_steps}, units);
    const std::string box =
        std::to_string(shape[0]) + (rows == 1 ? "" : " by " + std::to_string(rows)) + " by " + std::to_string(columns);
    const Runner own{std::to_string(points) + "-point stencil of " + box + ", f32", copy.bytes,
                     [&] { track.device.launch(kernel, launch, points, in.view(shape), out.view(shape)); }};
    Track::check(own, out, neighbour_sums(doubles(in), shape));
    track.race(own, copy);
  };
  race(5, 1, track.columns, 256);
  race(7, track.is_timed ? 512 : 16, track.is_timed ? 512 : 128, {32, 8});
}

}  // namespace bench
