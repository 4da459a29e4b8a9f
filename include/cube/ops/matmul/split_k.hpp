// The second launch of a matmul whose k is split: it adds each tile's partial sums in order, and applies the epilogue.
#pragma once

#include <cube/ops/common/kahan.hpp>
#include <cube/ops/matmul/common/product.hpp>

namespace cube::ops::detail::gemm {

inline constexpr u32 split_k_cube_dim = 128;

/// The columns that a unit adds.
constexpr u32 split_k_width(const Tiling& tiling) { return tiling.rows < 64 || tiling.is_for_cpu() ? 1 : 4; }

/// Consecutive cubes have the same elements of different tiles.
template <class A, class B>
void add_partial_sums(const Product<A, B>& product) {
  using Sum = typename Product<A, B>::Sum;
  constexpr u32 loads_in_flight = 16;
  const Schedule& schedule = product.schedule;
  const u32 width = split_k_width(product.tiling);
  const auto area = product.tile_rows() * product.tile_columns();
  const auto tile = cube_pos() % schedule.split_tiles;
  const auto element = (cube_pos() / schedule.split_tiles * split_k_cube_dim + unit_pos()) * width;
  const Coordinate at =
      product.corner_of(schedule.whole_tiles + tile)
          .moved(cast<u32>(element / product.tile_columns()), cast<u32>(element % product.tile_columns()));
  exit_if(element >= area || !product.is_inside(at));

  Vars<Sum> accumulators(width), totals(width);
  for (auto split : range(schedule.splits).unroll(loads_in_flight / width)) {
    const auto offset = (split * schedule.split_tiles + tile) * area + element;
    if (width == 1) {
      accumulators[0] += product.partial_sums[offset];
    } else {
      const auto part = reinterpret<Vector<Sum, 4>>(product.partial_sums)[offset / 4];
      for (u32 i = 0; i < width; ++i) accumulators[i] += part[i];
    }
    if constexpr (!std::integral<Sum>) {
      for (u32 i = 0; i < width; ++i) kahan_flush<Sum>(accumulators[i], totals[i]);
    }
  }
  product.output.store(at, std::integral<Sum> ? accumulators : totals);
}

}  // namespace cube::ops::detail::gemm
