// The gated RMS norm of Mamba-2, and its gradients. For each row, with h = x * silu(gate):
//
//   y = h / sqrt(mean(h * h) + epsilon) * weight
//
// Past the end of a row a tile holds zeros, which add nothing to the sums.
#pragma once

#include <algorithm>
#include <bit>
#include <concepts>
#include <cube/tiles.hpp>
#include <stdexcept>

namespace cube_torch {

using namespace cube;
using namespace cube::tiles;

/// A cube takes one row, in tiles of `width`. It leaves h in the output, and scales it there while it is in the cache.
template <std::floating_point T>
const Kernel forward_kernel{
    "gated_rms_norm",
    [](Comptime<u64> width, Tensor<const T> xs, Tensor<const T> gates, Tensor<const T> weight, Var<T> epsilon,
       Tensor<T> y) {
      const auto row = cube_pos();
      Tile<T> squares(1, *width);
      for (auto left : range(0, xs.shape(1), *width)) {
        const Tile<T> gate = load(gates, {row, left}, {1, *width});
        const Tile<T> h = load(xs, {row, left}, {1, *width}) * gate / (1 + exp(-gate));
        squares += h * h;
        store(y, {row, left}, h);
      }
      const Tile<T> scale = rsqrt(row_sum(squares) / cast<T>(xs.shape(1)) + epsilon);
      for (auto left : range(0, xs.shape(1), *width))
        store(y, {row, left}, load(y, {row, left}, {1, *width}) * scale * load(weight, {left}, {1, *width}));
    },
    {.fast_math = true}};

/// A cube takes `rows` rows, each as one tile. It writes their share of the weight's gradient to its own row of
/// `d_weights`. Unlike atomics, that gives the same bits in every run.
template <std::floating_point T>
const Kernel backward_kernel{
    "gated_rms_norm_backward",
    [](Comptime<u64> width, Var<usize> rows, Tensor<const T> d_y, Tensor<const T> xs, Tensor<const T> gates,
       Tensor<const T> weight, Var<T> epsilon, Tensor<T> d_x, Tensor<T> d_gate, Tensor<T> d_weights) {
      const Var<T> columns = cast<T>(xs.shape(1));
      const Tile<T> weights = load(weight, {0}, {1, *width});
      Tile<T> d_weight(1, *width);
      for (auto row : range(cube_pos() * rows, min((cube_pos() + 1) * rows, xs.shape(0)))) {
        // The forward pass saves nothing, so this repeats it.
        const Tile<T> x = load(xs, {row, 0}, {1, *width}), gate = load(gates, {row, 0}, {1, *width});
        const Tile<T> sigmoid = 1 / (1 + exp(-gate)), h = x * gate * sigmoid;
        const Tile<T> scale = rsqrt(row_sum(h * h) / columns + epsilon), normed = h * scale;

        const Tile<T> d_out = load(d_y, {row, 0}, {1, *width}), d_normed = d_out * weights;
        const Tile<T> d_h = (d_normed - normed * (row_sum(d_normed * normed) / columns)) * scale;
        d_weight += d_out * normed;
        store(d_x, {row, 0}, d_h * gate * sigmoid);
        store(d_gate, {row, 0}, d_h * x * sigmoid * (1 + gate * (1 - sigmoid)));
      }
      store(d_weights, {cube_pos(), 0}, d_weight);
    },
    {.fast_math = true}};

/// Checks the shapes, and returns the width of a tile that holds a row. A launch would accept any shapes.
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
  // With short tiles, a processor computes while it prefetches the rest of the row.
  const u64 widest = on.target().simd_bytes() != 0 ? 128 : 4096;
  const u64 width = std::min(tile_width(x, weight, gate, y), widest);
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
