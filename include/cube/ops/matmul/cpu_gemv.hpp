// The matmuls for a few rows on `cpu`. Packing `b` would cost more than using it, so they read it where it lies, a few
// of its rows side by side.
#pragma once

#include <cube/ops/matmul/cpu_packing.hpp>
#include <cube/ops/matmul/cpu_tile.hpp>
#include <vector>

namespace cube::ops::detail::gemm {

/// `b` is stored n by k. The units share out k, so each result is a vector until the end.
template <class A, class B>
void multiply_cpu_dot(const Product<A, B>& product) {
  const Tiling& tiling = product.tiling;
  const u32 units = cube_dim(), max_results = tiling.rows * tiling.columns;
  const CpuTile tile(product, max_results);
  const Work& work = tile.work;
  const u32 height = tile.registers.rows, width = tile.registers.vectors;
  const auto rows = (tile.rows + (height - 1)) / height * height;
  // The columns that go together lie this far apart. So each continues where the last one ended, in one long run.
  const auto spacing = (tile.columns + (width - 1)) / width;

  tile.for_each_step(rows * spacing * width, [&](const Var<usize>& k, const Var<u32>& depth) {
    for (auto first : range(spacing)) {
      for (auto top : range(0, rows, height)) {
        const Coordinate corner = work.corner.moved(top, first);
        std::vector<Var<usize>> of_a, of_b;
        for (u32 i = 0; i < height; ++i) of_a.push_back(product.left.clamped_offset(corner.moved(i, 0), k));
        for (u32 j = 0; j < width; ++j) of_b.push_back(product.right.clamped_offset(corner.moved(0, j * spacing), k));
        Lanes<f32> sums(height * width);
        const auto add_vector = [&](const Var<u32>& own, const Var<bool>& is_wanted) {
          Lanes<f32> right;
          for (u32 j = 0; j < width; ++j)
            right.push_back(product.right.read(of_b[j] + own * product.right.depth_stride(), is_wanted));
          for (u32 i = 0; i < height; ++i) {
            const Var<f32> left = product.left.read(of_a[i] + own * product.left.depth_stride(), is_wanted);
            for (u32 j = 0; j < width; ++j) sums[i * width + j] += left * right[j];
          }
        };
        // The vectors of one round share the arithmetic for their addresses.
        const u32 round = (height == 1 ? 4 : 2) * units;
        const auto whole = depth / round * round;
        for (auto start : range(0, whole, round)) {
          for (u32 n = 0; n < round; n += units) add_vector(start + unit_pos() + n, true);
        }
        for (auto start : range(whole, depth, units)) add_vector(start + unit_pos(), start + unit_pos() < depth);
        tile.add(k, (first * rows + top) * width, sums);
      }
    }
  });

  // The vectors are laid end to end, row by row. Adding neighbours halves them, until each is one number.
  const SharedMemory<f32> lanes(max_results * units);
  const auto pitch = (spacing * width + (units - 1)) / units * units;
  for (auto i : range(tile.rows)) {
    for (auto j : range(width)) {
      for (auto first : range(spacing))
        lanes[(i * pitch + j * spacing + first) * units + unit_pos()] = tile.result((first * rows + i) * width + j);
    }
  }
  for (u32 left = units / 2; left != 0; left /= 2) {
    for (auto start : range(0, tile.rows * pitch * left, units)) {
      sync_cube();
      const Var<f32> sum = lane_sum(reinterpret<Vector<f32, 2>>(lanes)[start + unit_pos()]);
      sync_cube();
      lanes[start + unit_pos()] = sum;
    }
  }
  product.write(work, [&](const Destination& to) {
    for (auto i : range(tile.rows)) {
      for (auto start : range(0, pitch, units)) {
        const auto j = start + unit_pos();
        if_(j < tile.columns, [&] { to.store(work.corner.moved(i, j), {lanes[i * pitch + j]}); });
      }
    }
  });
}

/// `b` is stored k by n. Each unit has a column of each vector, and a sweep across the tile takes a few rows of `b`.
template <class A, class B>
void multiply_cpu_axpy(const Product<A, B>& product) {
  constexpr u32 sweep_depth = 8;  // More would overflow a set of the L1 cache, if the stride is a power of two.
  const Tiling& tiling = product.tiling;
  const u32 units = cube_dim();
  const CpuTile tile(product, tiling.rows * tiling.columns / units);
  const Work& work = tile.work;
  const u32 height = tile.registers.rows, width = tile.registers.vectors;
  const PackedRows left(product.left, tiling.rows, tiling.depth);
  const auto vectors = (tile.columns + (width * units - 1)) / (width * units) * width;
  const auto rows = (tile.rows + (height - 1)) / height * height;

  tile.for_each_step(rows * vectors, [&](const Var<usize>& k, const Var<u32>& depth) {
    left.pack(work.corner, rows, k, depth);
    // As above, the rows that go together lie far apart, so that each continues a long run.
    const auto spacing = (max(depth, 1) + (sweep_depth - 1)) / sweep_depth;
    for (auto start : range(spacing)) {
      for (auto first : range(0, vectors, width)) {
        const Coordinate own = work.corner.moved(0, first * units + unit_pos());
        for (auto top : range(0, rows, height)) {
          const auto sweep = [&](bool is_at_edge) {
            Lanes<f32> sums(height * width);
            for (auto n : range(start, depth, spacing)) {
              Lanes<f32> right;
              for (u32 j = 0; j < width; ++j) {
                const Coordinate at = own.moved(0, j * units);
                right.push_back(product.right.read(product.right.offset(at, k + n),
                                                   !is_at_edge || at.column < product.shape.column));
              }
              for (u32 i = 0; i < sums.size(); ++i) sums[i] += left(top + i / width, n) * right[i % width];
            }
            tile.add(k + start, first * rows + top * width, sums);
          };
          if_((first + width) * units <= tile.columns, [&] { sweep(false); }).else_([&] { sweep(true); });
        }
      }
    }
  });
  product.write(work, [&](const Destination& to) {
    for (auto i : range(tile.rows)) {
      for (auto j : range(vectors)) {
        to.store(work.corner.moved(i, j * units + unit_pos()),
                 {tile.result((j / width * rows + i) * width + j % width)});
      }
    }
  });
}

}  // namespace cube::ops::detail::gemm
