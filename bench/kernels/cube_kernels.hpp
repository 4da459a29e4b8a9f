// The benchmark's kernels, as a user of cube would write them. twins.cu has each in CUDA C++.
#pragma once

#include <cube/cube.hpp>
#include <limits>
#include <vector>

namespace bench {

using namespace cube;

inline constexpr auto axpy = [](Var<f32> a, Array<const Vector<f32>> x, Array<Vector<f32>> y) {
  const auto i = absolute_pos();
  if_(i < y.size(), [&] { y[i] += a * x[i]; });
};

inline constexpr auto axpy_f16 = [](Var<f16> a, Array<const Vector<f16>> x, Array<Vector<f16>> y) {
  const auto i = absolute_pos();
  if_(i < y.size(), [&] { y[i] = fma(a, x[i], y[i]); });
};

inline constexpr auto reduction = [](Array<const Vector<f32>> x, Array<f32> total) {
  Vector<f32> sum = 0;
  for (auto i : range(absolute_pos(), x.size(), cube_count() * cube_dim()).unroll(4)) sum += x[i];
  const auto all = cube_sum(lane_sum(sum));
  if_(unit_pos() == 0, [&] { atomic_add(total[0], all); });
};

inline constexpr auto softmax = [](Tensor<const Vector<f32>> x, Tensor<Vector<f32>> y) {
  const auto row = cube_pos();
  const auto columns = range(unit_pos(), x.shape(1), cube_dim()).unroll(1);
  Var<f32> top = std::numeric_limits<f32>::lowest();
  for (auto j : columns) top = max(top, lane_max(x(row, j)));
  top = cube_max(top);
  Var<f32> sum = 0;
  for (auto j : columns) sum += lane_sum(exp(x(row, j) - top));
  const auto scale = 1 / cube_sum(sum);
  for (auto j : columns) y(row, j) = exp(x(row, j) - top) * scale;
};

inline constexpr auto transpose = [](Tensor<const f32> in, Tensor<f32> out) {
  const auto tile = SharedMemory<f32>(32 * 33).view({32, 33});
  const auto x = unit_pos_x(), y = unit_pos_y();
  const auto left = cube_pos_x() * 32, top = cube_pos_y() * 32;
  for (u32 k = 0; k < 32; k += 8) {
    if_(top + y + k < in.shape(0) && left + x < in.shape(1), [&] { tile(y + k, x) = in(top + y + k, left + x); });
  }
  sync_cube();
  for (u32 k = 0; k < 32; k += 8) {
    if_(left + y + k < out.shape(0) && top + x < out.shape(1), [&] { out(left + y + k, top + x) = tile(x, y + k); });
  }
};

inline constexpr auto matmul = [](Tensor<const f32> a, Tensor<const f32> b, Tensor<f32> c) {
  const auto tile_a = SharedMemory<f32>(16 * 16).view({16, 16}), tile_b = SharedMemory<f32>(16 * 16).view({16, 16});
  const auto x = unit_pos_x(), y = unit_pos_y();
  const auto row = absolute_pos_y(), column = absolute_pos_x();
  Var<f32> sum = 0;
  for (auto start : range(0, a.shape(1), 16).unroll(1)) {
    tile_a(y, x) = select(row < a.shape(0) && start + x < a.shape(1), a(row, start + x), 0);
    tile_b(y, x) = select(start + y < b.shape(0) && column < b.shape(1), b(start + y, column), 0);
    sync_cube();
    for (u32 i = 0; i < 16; ++i) sum += tile_a(y, i) * tile_b(i, x);
    sync_cube();
  }
  if_(row < c.shape(0) && column < c.shape(1), [&] { c(row, column) = sum; });
};

inline constexpr auto histogram = [](Array<const Vector<u8>> bytes, Array<u32> bins) {
  const SharedMemory<u32> counts(256);
  counts[unit_pos()] = 0;
  sync_cube();
  for (auto i : range(absolute_pos(), bytes.size(), cube_count() * cube_dim()).unroll(1)) {
    const auto v = bytes[i];
    for (int k = 0; k < v.width(); ++k) atomic_add(counts[v[k]], 1);
  }
  sync_cube();
  atomic_add(bins[unit_pos()], counts[unit_pos()]);
};

inline constexpr auto stencil = [](Tensor<const f32> in, Tensor<f32> out) {
  const auto x = absolute_pos_x(), y = absolute_pos_y();
  if_(y > 0 && y + 1 < in.shape(0) && x > 0 && x + 1 < in.shape(1),
      [&] { out(y, x) = 0.2f * (in(y, x) + in(y, x - 1) + in(y, x + 1) + in(y - 1, x) + in(y + 1, x)); });
};

inline constexpr auto nbody = [](Array<const Vector<f32, 4>> bodies, Array<Vector<f32, 4>> pulls) {
  const SharedMemory<Vector<f32, 4>> tile(256);
  const auto i = absolute_pos();
  const auto me = select(i < bodies.size(), bodies[i], 0);
  Vector<f32, 4> pull = 0;
  for (auto start : range(0, bodies.size(), 256).unroll(1)) {
    const auto j = start + unit_pos();
    tile[unit_pos()] = select(j < bodies.size(), bodies[j], 0);
    sync_cube();
    for (auto k : range(256).unroll(8)) {
      const auto other = tile[k];
      const auto dx = other[0] - me[0], dy = other[1] - me[1], dz = other[2] - me[2];
      const auto inverse = rsqrt(dx * dx + dy * dy + dz * dz + 0.01f);
      const auto strength = other[3] * inverse * inverse * inverse;
      pull[0] += dx * strength, pull[1] += dy * strength, pull[2] += dz * strength;
    }
    sync_cube();
  }
  if_(i < pulls.size(), [&] { pulls[i] = pull; });
};

/// The compiler cannot remove its bounds checks, so it shows what they cost.
inline constexpr auto gather = [](Array<const f32> table, Array<const u32> indices, Array<f32> out) {
  const auto first = cube_pos() * 1024 + unit_pos();
  if_(first + 768 < out.size(), [&] {
    std::vector<Var<f32>> values;
    values.reserve(4);
    for (u32 k = 0; k < 4; ++k) values.emplace_back(table[indices[first + 256 * k]]);
    for (u32 k = 0; k < 4; ++k) out[first + 256 * k] = values[k];
  });
};

}  // namespace bench
