// The paths `dot` and `axpy`, for a few rows on a GPU. They take as long as reading `b` does.
//
// So each element of `b` is loaded once, straight into a register, and a unit issues several loads of 16 bytes before
// it uses the first. The rows of `a` are small, and come from the cache.
#pragma once

#include <algorithm>
#include <cube/ops/matmul/common/accumulate.hpp>
#include <vector>

namespace cube::ops::detail::gemm {

/// If ptxas is told that it may use all the registers that the resident cubes can have, it issues a step's loads
/// together. Otherwise it saves registers by waiting for two or three at a time.
inline void allow_registers(const Tiling& tiling) {
  constexpr u32 in_multiprocessor = 65536, max_in_unit = 248;
  limit_registers(std::min(in_multiprocessor / (tiling.units * tiling.resident) / 8 * 8, max_in_unit));
}

/// `b` is stored n by k. A plane has a few columns of the output, and its units divide k among themselves.
template <class A, class B>
void multiply_dot(const Product<A, B>& product) {
  const Tiling& tiling = product.tiling;
  allow_registers(tiling);
  const u32 columns = tiling.columns / dot_planes, width = product.b_layout.vector_width;
  const u32 rounds = tiling.stages / columns, round_depth = plane_dim() * width;
  const WorkItem work = product.work_of(cube_pos());
  const Coordinate corner = work.corner.moved(0, plane_pos() * columns);
  exit_if(corner.column >= product.shape.column);

  Vars<f32> accumulators(tiling.rows * columns);
  accumulate(product, work, accumulators, [&](const Var<usize>& begin, const Var<usize>& end) {
    for (auto start : range(begin, end, rounds * round_depth).unroll(1)) {
      const auto k_of = [&](u32 round) { return start + unit_pos_plane() * width + round * round_depth; };
      std::vector<Vars<B>> b_values;
      for (u32 n = 0; n < tiling.stages; ++n)
        b_values.push_back(product.b.read_along_depth(corner.moved(0, n % columns), k_of(n / columns), width, end));
      for (u32 round = 0; round < rounds; ++round) {
        for (u32 i = 0; i < tiling.rows; ++i) {
          const Vars<A> a_values = product.a.read_along_depth(corner.moved(i, 0), k_of(round), width, end);
          for (u32 n = 0; n < columns * width; ++n) {
            Var<f32>& sum = accumulators[i * columns + n % columns];
            sum += cast<f32>(a_values[n / columns]) * cast<f32>(b_values[round * columns + n % columns][n / columns]);
          }
        }
      }
    }
  });

  // Each result goes to a unit of its own, so that the epilogue's code appears once for each plane's worth of results.
  for (u32 first = 0; first < accumulators.size(); first += plane_dim()) {
    const u32 count = std::min(static_cast<u32>(accumulators.size()) - first, plane_dim());
    const auto own = unit_pos_plane();
    Var<f32> result;
    for (u32 n = 0; n < count; ++n) {
      const auto total = plane_sum(accumulators[first + n]);
      result = select(own == n, total, result);
    }
    exit_if(own >= count);
    product.write(work, [&](const Destination& to) {
      to.store(corner.moved((first + own) / columns, (first + own) % columns), {result});
    });
  }
}

/// `b` is stored k by n. A unit has one vector of columns, and the units that have the same one divide k among
/// themselves.
template <class A, class B>
void multiply_axpy(const Product<A, B>& product) {
  const Tiling& tiling = product.tiling;
  allow_registers(tiling);
  const u32 width = product.b_layout.vector_width, across = tiling.columns / width, loads = tiling.stages;
  const WorkItem work = product.work_of(cube_pos());
  const auto column = unit_pos() % across * width;
  const Coordinate first = work.corner.moved(0, column);

  Vars<f32> accumulators(tiling.rows * width);
  accumulate(product, work, accumulators, [&](const Var<usize>& begin, const Var<usize>& end) {
    for (auto start : range(begin, end, tiling.units / across * loads).unroll(1)) {
      const auto k = start + unit_pos() / across * loads;
      Vars<B> b_values;
      for (u32 n = 0; n < loads; ++n) {
        product.b.read_vector(b_values, product.b.offset(first, k + n), width,
                              (first.column < product.shape.column) & (k + n < end));
      }
      for (u32 i = 0; i < tiling.rows; ++i) {
        const Vars<A> a_values = product.a.read_along_depth(first.moved(i, 0), k, loads, end);
        for (u32 n = 0; n < b_values.size(); ++n) {
          Var<f32>& sum = accumulators[i * width + n % width];
          sum += cast<f32>(a_values[n / width]) * cast<f32>(b_values[n]);
        }
      }
    }
  });

  // The accumulators are reduced by shuffles within each group, and then through shared memory. A group is a plane, or
  // as many planes as it takes to cover the tile's columns.
  const u32 group = std::max(across, plane_dim()), groups = tiling.units / group, area = tiling.rows * tiling.columns;
  const SharedMemory<f32> partials(groups * area);
  for (u32 distance = across; distance < group; distance *= 2) {
    for (Var<f32>& sum : accumulators) sum += plane_shuffle_xor(sum, distance);
  }
  if_(unit_pos() % group < across, [&] {
    for (u32 n = 0; n < accumulators.size(); ++n)
      partials[unit_pos() / group * area + column + n / width * tiling.columns + n % width] = accumulators[n];
  });
  sync_cube();
  const auto own = unit_pos();
  exit_if(own >= area);
  Var<f32> result;
  for (u32 n = 0; n < groups; ++n) result += partials[n * area + own];
  product.write(work, [&](const Destination& to) {
    to.store(work.corner.moved(own / tiling.columns, own % tiling.columns), {result});
  });
}

}  // namespace cube::ops::detail::gemm
