// A matrix product. A cube computes one tile of the output, in steps along k.
#pragma once

#include <cube/tiles.hpp>

namespace lessons {

using namespace cube;
using namespace cube::tiles;

struct MatmulTiling {
  u32 rows = 128, columns = 128, depth = 64;
  u32 stages = 3;
  u32 units = 1;  // This leaves the number to cube.
};

template <class T>
const Kernel matmul_kernel{"matmul",
                           [](Comptime<MatmulTiling> tiling, Tensor<const T> a, Tensor<const T> b, Tensor<T> out) {
                             const auto [rows, columns, depth, stages, units] = *tiling;
                             // Cubes that run together cover a patch that is 8 tiles high, so that they find each
                             // other's operands in L2.
                             const auto top = (cube_pos_y() * 8 + cube_pos_x() % 8) * rows;
                             const auto left = cube_pos_x() / 8 * columns;
                             exit_if(top >= out.shape(0));

                             Tile<sum_t<T>> sum(rows, columns);
                             for (auto k : range(0, a.shape(1), depth).stages(stages))
                               sum += dot(load(a, {top, k}, {rows, depth}), load(b, {k, left}, {depth, columns}));
                             store(out, {top, left}, cast<T>(sum));
                           }};

inline Launch matmul_launch(u64 m, u64 n, const MatmulTiling& tiling) {
  const Dim3 patches = cover_units({n, m}, {tiling.columns, 8 * tiling.rows}).cubes;
  return {.cubes = {8 * patches.x, patches.y}, .units = tiling.units};
}

template <class T>
void matmul(const DeviceOrStream& on, const TensorView<T>& a, const TensorView<T>& b, const TensorView<T>& out,
            const MatmulTiling& tiling = {}) {
  on.launch(matmul_kernel<T>, matmul_launch(out.shape()[0], out.shape()[1], tiling), tiling, a, b, out);
}

}  // namespace lessons
