// The matmuls for a few rows on a GPU, which take as long as reading `b` does.
//
// So each element of `b` is loaded once, straight into a register, and a unit issues several loads of 16 bytes before
// it uses the first. The rows of `a` are small, and come from the cache.
#pragma once

#include <cube/ops/matmul/long_sum.hpp>
#include <vector>

namespace cube::ops::detail::gemm {

/// Told that it may use all the registers that its cubes can have, ptxas issues a step's loads together. Otherwise it
/// saves registers by waiting for two or three at a time.
inline void allow_registers(const Tiling& tiling) {
  constexpr u32 in_multiprocessor = 65536, max_in_unit = 248;
  limit_registers(std::min(in_multiprocessor / (tiling.units * tiling.resident) / 8 * 8, max_in_unit));
}

/// `b` is stored n by k. A plane has a few columns of the output, and its units share out k.
template <class A, class B>
void multiply_dot(const Product<A, B>& product) {
  const Tiling& tiling = product.tiling;
  allow_registers(tiling);
  const u32 columns = tiling.columns * plane_units / tiling.units, width = product.b.vector_width;
  const u32 rounds = tiling.stages / columns, round_depth = plane_units * width;
  const Work work = product.work_of(cube_pos());
  const Coordinate corner = work.corner.moved(0, plane_pos() * columns);
  exit_if(corner.column >= product.shape.column);

  Lanes<f32> sums(tiling.rows * columns);
  accumulate(product, work, sums, [&](const Var<usize>& begin, const Var<usize>& end) {
    for (auto start : range(begin, end, rounds * round_depth).unroll(1)) {
      const auto k_of = [&](u32 round) { return start + unit_pos_plane() * width + round * round_depth; };
      std::vector<Lanes<B>> right;
      for (u32 n = 0; n < tiling.stages; ++n)
        right.push_back(product.right.read_along_depth(corner.moved(0, n % columns), k_of(n / columns), width, end));
      for (u32 round = 0; round < rounds; ++round) {
        for (u32 i = 0; i < tiling.rows; ++i) {
          const Lanes<A> left = product.left.read_along_depth(corner.moved(i, 0), k_of(round), width, end);
          for (u32 n = 0; n < columns * width; ++n) {
            Var<f32>& sum = sums[i * columns + n % columns];
            sum = fma(cast<f32>(left[n / columns]), cast<f32>(right[round * columns + n % columns][n / columns]), sum);
          }
        }
      }
    }
  });

  // Each result goes to a unit of its own, so that the epilogue is there once.
  const auto own = unit_pos_plane();
  Var<f32> result;
  for (u32 n = 0; n < sums.size(); ++n) {
    const auto total = plane_sum(sums[n]);
    result = select(own == n, total, result);
  }
  exit_if(own >= sums.size());
  product.write(work, [&](const Destination& to) { to.store(corner.moved(own / columns, own % columns), {result}); });
}

/// `b` is stored k by n. A unit has one vector of columns, and the units that have the same one share out k.
template <class A, class B>
void multiply_axpy(const Product<A, B>& product) {
  const Tiling& tiling = product.tiling;
  allow_registers(tiling);
  const u32 width = product.b.vector_width, across = tiling.columns / width, loads = tiling.stages;
  const Work work = product.work_of(cube_pos());
  const auto column = unit_pos() % across * width;
  const Coordinate first = work.corner.moved(0, column);

  Lanes<f32> sums(tiling.rows * width);
  accumulate(product, work, sums, [&](const Var<usize>& begin, const Var<usize>& end) {
    for (auto start : range(begin, end, tiling.units / across * loads).unroll(1)) {
      const auto k = start + unit_pos() / across * loads;
      Lanes<B> right;
      for (u32 n = 0; n < loads; ++n) {
        product.right.read_vector(right, product.right.offset(first, k + n), width,
                                  (first.column < product.shape.column) & (k + n < end));
      }
      for (u32 i = 0; i < tiling.rows; ++i) {
        const Lanes<A> left = product.left.read_along_depth(first.moved(i, 0), k, loads, end);
        for (u32 n = 0; n < right.size(); ++n) {
          Var<f32>& sum = sums[i * width + n % width];
          sum = fma(cast<f32>(left[n / width]), cast<f32>(right[n]), sum);
        }
      }
    }
  });

  // The units' sums are added within each plane, and then across the planes.
  const u32 planes = tiling.units / plane_units, area = tiling.rows * tiling.columns;
  const SharedMemory<f32> of_planes(planes * area);
  for (u32 distance = across; distance < plane_units; distance *= 2) {
    for (Var<f32>& sum : sums) sum += plane_shuffle_xor(sum, distance);
  }
  if_(unit_pos_plane() < across, [&] {
    for (u32 n = 0; n < sums.size(); ++n)
      of_planes[plane_pos() * area + column + n / width * tiling.columns + n % width] = sums[n];
  });
  sync_cube();
  const auto own = unit_pos();
  exit_if(own >= area);
  Var<f32> result;
  for (u32 plane = 0; plane < planes; ++plane) result += of_planes[plane * area + own];
  product.write(work, [&](const Destination& to) {
    to.store(work.corner.moved(own / tiling.columns, own % tiling.columns), {result});
  });
}

}  // namespace cube::ops::detail::gemm
