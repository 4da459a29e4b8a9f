// The jobs of the cpu benchmark, as one would write them for a GPU. kernels.cl has the same kernels.
#pragma once

#include "../kernels/cube_kernels.hpp"
#include "loops.hpp"

namespace bench::cpu {

inline constexpr auto axpy = [](Array<const Vector<f32>> x, Array<Vector<f32>> y) { bench::axpy(0.5f, x, y); };

inline constexpr auto gelu = [](Array<const Vector<f32>> x, Array<Vector<f32>> y) {
  const auto i = absolute_pos();
  if_(i < y.size(), [&] {
    const auto v = x[i];
    y[i] = 0.5 * v * (1 + erf(v * 0.70710678));
  });
};

inline constexpr auto reduction = [](Array<const Vector<f32>> x, Array<f32> y) {
  const u32 vectors = chunk / vector_width();
  Vector<f32> sum = 0;
  for (auto i : range(unit_pos(), vectors, cube_dim())) sum += x[cube_pos() * vectors + i];
  const auto all = cube_sum(lane_sum(sum));
  if_(unit_pos() == 0, [&] { y[cube_pos()] = all; });
};

inline constexpr auto softmax = bench::softmax;
inline constexpr auto stencil = bench::stencil;

inline constexpr auto mandelbrot = [](Tensor<const f32>, Tensor<f32> y) {
  const auto a = cast<f32>(absolute_pos_x()) * (3.0f / small) - 2;
  const auto b = cast<f32>(absolute_pos_y()) * (3.0f / small) - 1.5;
  Var<f32> re, im;
  Var<u32> n;
  while_([&] { return n < max_iterations && re * re + im * im <= 4; },
         [&] {
           const auto next = re * re - im * im + a;
           im = 2 * re * im + b;
           re = next;
           ++n;
         });
  y(absolute_pos_y(), absolute_pos_x()) = cast<f32>(n);
};

inline constexpr auto matmul = [](Tensor<const f32> x, Tensor<f32> y) { bench::matmul(x, x, y); };

}  // namespace bench::cpu
