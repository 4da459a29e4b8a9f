// The gated RMS norm of Mamba-2, and its gradients. For each row, with h = x * silu(gate):
//
//   y = h / sqrt(mean(h * h) + epsilon) * weight
//
// A row is one tile, so each element is read once and nothing in between goes to memory.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cube/tiles.hpp>
#include <stdexcept>

namespace cube_torch {

using namespace cube;
using namespace cube::tiles;

/// What both passes compute from one row. Past its end the tiles hold zeros, which add nothing to the sums.
template <std::floating_point T>
struct Row {
  Row(Tensor<const T> xs, Tensor<const T> gates, Var<usize> row, u64 width, Var<T> epsilon)
      : x(load(xs, {row, 0}, {1, width})),
        gate(load(gates, {row, 0}, {1, width})),
        sigmoid(1 / (1 + exp(-gate))),
        gated(x * gate * sigmoid),
        scale(rsqrt(row_sum(gated * gated) / cast<T>(xs.shape(1)) + epsilon)) {}

  const Tile<T> x, gate, sigmoid, gated, scale;
};

template <std::floating_point T>
const Kernel forward_kernel{"gated_rms_norm",
                            [](Comptime<u64> width, Tensor<const T> x, Tensor<const T> gate, Tensor<const T> weight,
                               Var<T> epsilon, Tensor<T> y) {
                              const Row<T> row(x, gate, cube_pos(), *width, epsilon);
                              store(y, {cube_pos(), 0}, row.gated * row.scale * load(weight, {0}, {1, *width}));
                            },
                            {.fast_math = true}};

/// A cube takes `rows` rows, and writes their share of the weight's gradient to its own row of `d_weights`. Unlike
/// atomics, that gives the same bits in every run.
template <std::floating_point T>
const Kernel backward_kernel{
    "gated_rms_norm_backward",
    [](Comptime<u64> width, Var<usize> rows, Tensor<const T> d_y, Tensor<const T> x, Tensor<const T> gate,
       Tensor<const T> weight, Var<T> epsilon, Tensor<T> d_x, Tensor<T> d_gate, Tensor<T> d_weights) {
      const Tile<T> weights = load(weight, {0}, {1, *width});
      Tile<T> d_weight(1, *width);
      for (auto i : range(cube_pos() * rows, min((cube_pos() + 1) * rows, x.shape(0)))) {
        // Computing the forward pass again costs less than reading what it could have saved.
        const Row<T> row(x, gate, i, *width, epsilon);
        const Tile<T> normed = row.gated * row.scale, d_out = load(d_y, {i, 0}, {1, *width});
        d_weight += d_out * normed;

        const Tile<T> d_normed = d_out * weights;
        const Tile<T> d_gated = (d_normed - normed * (row_sum(d_normed * normed) / cast<T>(x.shape(1)))) * row.scale;
        store(d_x, {i, 0}, d_gated * row.gate * row.sigmoid);
        store(d_gate, {i, 0}, d_gated * row.x * row.sigmoid * (1 + row.gate * (1 - row.sigmoid)));
      }
      store(d_weights, {cube_pos(), 0}, d_weight);
    },
    {.fast_math = true}};

/// Checks the shapes, and returns the width of a tile. A window may reach past its tensor, so no launch would object.
template <std::floating_point T>
u64 tile_width(const TensorView<T>& x, const TensorView<T>& weight, const std::same_as<TensorView<T>> auto&... like_x) {
  if (x.rank() != 2 || ((like_x.shape() != x.shape()) || ...))
    throw std::invalid_argument("gated_rms_norm: all tensors but the weight must be matrices of one shape");
  if (weight.rank() != 1 || weight.shape(0) != x.shape(1))
    throw std::invalid_argument("gated_rms_norm: the weight must be a vector with one element for each column");
  return std::bit_ceil(x.shape(1));
}

template <std::floating_point T>
void forward(const Stream& on, const TensorView<T>& x, const TensorView<T>& gate, const TensorView<T>& weight,
             f64 epsilon, const TensorView<T>& y) {
  const u64 width = tile_width(x, weight, gate, y);
  on.launch(forward_kernel<T>, {.cubes = x.shape(0)}, width, x, gate, weight, epsilon, y);
}

/// Returns a matrix whose rows add up to the weight's gradient.
template <std::floating_point T>
TensorView<T> backward(const Stream& on, const TensorView<T>& d_y, const TensorView<T>& x, const TensorView<T>& gate,
                       const TensorView<T>& weight, f64 epsilon, const TensorView<T>& d_x,
                       const TensorView<T>& d_gate) {
  const u64 width = tile_width(x, weight, gate, d_y, d_x, d_gate);
  const u64 cubes = std::clamp<u64>(x.shape(0), 1, 4 * on.device().multiprocessors());
  const u64 rows = (x.shape(0) + cubes - 1) / cubes;
  const TensorView<T> d_weights = on.empty<T>(cubes * x.shape(1)).view({cubes, x.shape(1)});
  on.launch(backward_kernel<T>, {.cubes = cubes}, width, rows, d_y, x, gate, weight, epsilon, d_x, d_gate, d_weights);
  return d_weights;
}

}  // namespace cube_torch
