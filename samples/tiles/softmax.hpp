// The softmax of each row of a matrix. A cube takes one row, as a single tile.
#pragma once

#include <bit>
#include <cube/tiles.hpp>
#include <limits>

namespace lessons {

using namespace cube;
using namespace cube::tiles;

inline const Kernel softmax_kernel{
    "softmax", [](Comptime<u64> width, Tensor<const f32> in, Tensor<f32> out) {
      // Past the end of the row the tile holds minus infinity, which adds nothing to the maximum or to the sum.
      const Tile<f32> x = load(in, {cube_pos(), 0}, {1, *width}, -std::numeric_limits<f32>::infinity());
      const Tile<f32> weights = exp(x - row_max(x));
      store(out, {cube_pos(), 0}, weights * (1 / row_sum(weights)));
    }};

inline void softmax(const DeviceOrStream& on, const TensorView<f32>& in, const TensorView<f32>& out) {
  on.launch(softmax_kernel, {.cubes = in.shape()[0]}, std::bit_ceil(in.shape()[1]), in, out);
}

}  // namespace lessons
