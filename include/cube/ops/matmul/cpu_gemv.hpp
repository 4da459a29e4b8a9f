// The paths `cpu dot` and `cpu axpy`, for a few rows on `cpu`. Packing `b` would cost more than using it, so they read
// it in place, a few of its rows side by side.
#pragma once

#include <cube/ops/matmul/common/cpu_packing.hpp>
#include <cube/ops/matmul/common/cpu_tile.hpp>
#include <vector>

namespace cube::ops::detail::gemm {

/// `b` is stored n by k. The units divide k among themselves, so each result is a vector until the final reduction.
template <class A, class B>
void multiply_cpu_dot(const Product<A, B>& product) {
  const Tiling& tiling = product.tiling;
  const u32 units = cube_dim(), max_results = tiling.rows * tiling.columns;
  const CpuTile tile(product, max_results);
  const WorkItem& work = tile.work;
  const u32 height = tile.registers.rows, width = tile.registers.vectors;
  const auto rows = (tile.rows + (height - 1)) / height * height;
  // The columns of a register tile lie this far apart. So in the next tile each continues where it ended, and memory
  // sees a few long streams.
  const auto spacing = (tile.columns + (width - 1)) / width;

  tile.for_each_step(rows * spacing * width, [&](const Var<usize>& k, const Var<u32>& depth) {
    for (auto first : range(spacing)) {
      for (auto top : range(0, rows, height)) {
        const Coordinate corner = work.corner.moved(top, first);
        std::vector<Var<usize>> a_offsets, b_offsets;
        for (u32 i = 0; i < height; ++i) a_offsets.push_back(product.a.clamped_offset(corner.moved(i, 0), k));
        for (u32 j = 0; j < width; ++j) b_offsets.push_back(product.b.clamped_offset(corner.moved(0, j * spacing), k));
        Vars<f32> accumulators(height * width);
        const auto add_vector = [&](const Var<u32>& own, const Var<bool>& is_valid) {
          Vars<f32> b_values;
          for (u32 j = 0; j < width; ++j)
            b_values.push_back(product.b.read(b_offsets[j] + own * product.b.depth_stride(), is_valid));
          for (u32 i = 0; i < height; ++i) {
            const Var<f32> a_value = product.a.read(a_offsets[i] + own * product.a.depth_stride(), is_valid);
            for (u32 j = 0; j < width; ++j) accumulators[i * width + j] += a_value * b_values[j];
          }
        };
        // The vectors of one round share the arithmetic for their addresses.
        const u32 round = (height == 1 ? 4 : 2) * units;
        const auto whole = depth / round * round;
        for (auto start : range(0, whole, round)) {
          for (u32 n = 0; n < round; n += units) add_vector(start + unit_pos() + n, true);
        }
        for (auto start : range(whole, depth, units)) add_vector(start + unit_pos(), start + unit_pos() < depth);
        tile.add(k, (first * rows + top) * width, accumulators);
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
  for (u32 length = units / 2; length != 0; length /= 2) {
    for (auto start : range(0, tile.rows * pitch * length, units)) {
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
  const WorkItem& work = tile.work;
  const u32 height = tile.registers.rows, width = tile.registers.vectors;
  const PackedRows packed_a(product.a, tiling.rows, tiling.depth);
  const auto vectors = (tile.columns + (width * units - 1)) / (width * units) * width;
  const auto rows = (tile.rows + (height - 1)) / height * height;

  tile.for_each_step(rows * vectors, [&](const Var<usize>& k, const Var<u32>& depth) {
    packed_a.pack(work.corner, rows, k, depth);
    // As in `multiply_cpu_dot`, the rows of one sweep lie far apart, so that each continues a long stream.
    const auto spacing = (max(depth, 1) + (sweep_depth - 1)) / sweep_depth;
    for (auto start : range(spacing)) {
      for (auto first : range(0, vectors, width)) {
        const Coordinate own = work.corner.moved(0, first * units + unit_pos());
        for (auto top : range(0, rows, height)) {
          const auto sweep = [&](bool is_at_edge) {
            Vars<f32> accumulators(height * width);
            for (auto n : range(start, depth, spacing)) {
              Vars<f32> b_values;
              for (u32 j = 0; j < width; ++j) {
                const Coordinate at = own.moved(0, j * units);
                b_values.push_back(
                    product.b.read(product.b.offset(at, k + n), !is_at_edge || at.column < product.shape.column));
              }
              for (u32 i = 0; i < accumulators.size(); ++i)
                accumulators[i] += packed_a(top + i / width, n) * b_values[i % width];
            }
            tile.add(k + start, first * rows + top * width, accumulators);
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
