// What the matmul kernels share: their operands, which part of the product each cube has, and where its results go.
#pragma once

#include <cube/ops/matmul/common/output.hpp>
#include <cube/tiles/dot.hpp>
#include <functional>

namespace cube::ops::detail::gemm {

/// What a kernel is specialized for, apart from its output.
struct KernelConfig {
  Tiling tiling;
  OperandLayout a_layout, b_layout;
  bool is_split = false, is_long = false;

  bool operator==(const KernelConfig&) const = default;
};

/// The numbers of a Plan, as a kernel gets them.
struct Schedule {
  Var<usize> tile_rows, tile_columns, whole_tiles, split_tiles, splits, split_depth;
};

/// One item of a Plan: a tile, and a range of k.
struct WorkItem {
  Var<usize> item;
  Coordinate corner;  ///< the tile's first element
  Var<usize> begin, end;
};

template <class A, class B>
struct Product : KernelConfig {
  using Sum = tiles::sum_t<A>;

  Operand<A> a;
  Operand<B> b;
  Schedule schedule;
  Tensor<Sum> partial_sums;  ///< a tile for each item that is a part of a split tile, one below the other
  Coordinate shape;          ///< of the output
  DestinationOf<Sum> output;

  Var<usize> tile_rows() const { return tiling.can_shrink() ? schedule.tile_rows : Var<usize>(tiling.rows); }
  Var<usize> tile_columns() const { return tiling.can_shrink() ? schedule.tile_columns : Var<usize>(tiling.columns); }
  Var<usize> items() const { return schedule.whole_tiles + schedule.split_tiles * schedule.splits; }

  /// The tiles are grouped in bands of rows, and numbered down the columns of each band. So tiles that run together
  /// share rows of `a` and columns of `b` in the L2 cache.
  Coordinate corner_of(const Var<usize>& tile) const {
    const u32 band_rows = 16 / tiling.cluster;
    const auto down = (shape.row + tile_rows() - 1) / tile_rows();
    const auto across = (shape.column + tile_columns() - 1) / tile_columns();
    const auto matrix = tile / (down * across);
    const auto number = tile % (down * across);
    const auto top = number / (band_rows * across) * band_rows;
    const auto height = min(down - top, band_rows);
    const auto within = number % (band_rows * across);
    return {matrix / shape.inner, matrix % shape.inner, (top + within % height) * tile_rows(),
            within / height * tile_columns()};
  }

  /// Among the split tiles, neighbouring items have the same range of k, for the same reason.
  WorkItem work_of(const Var<usize>& item) const {
    if (!is_split) return {item, corner_of(item), 0, a.depth()};
    const auto is_whole = item < schedule.whole_tiles;
    const auto part = item - schedule.whole_tiles;
    const auto begin = select(is_whole, 0, part / schedule.split_tiles * schedule.split_depth);
    return {item, corner_of(select(is_whole, item, schedule.whole_tiles + part % schedule.split_tiles)), begin,
            select(is_whole, a.depth(), min(begin + schedule.split_depth, a.depth()))};
  }

  /// Where the tile of an item that is a part begins in `partial_sums`.
  Var<usize> partial_row(const WorkItem& work) const { return (work.item - schedule.whole_tiles) * tile_rows(); }

  /// Calls `store` with the item's destination. If k is split, that records its code twice, once for each kind of item.
  void write(const WorkItem& work, const std::function<void(const DestinationOf<Sum>&)>& store) const {
    if (!is_split) return store(output);
    const auto store_partial = [&](const Coordinate& at, const Vars<Sum>& accumulators) {
      const auto row = partial_row(work) + (at.row - work.corner.row);
      if_(is_inside(at), [&] {
        store_vector<Sum>(partial_sums, row * tile_columns() + (at.column - work.corner.column), accumulators);
      });
    };
    if_(work.item < schedule.whole_tiles, [&] { store(output); }).else_([&] { store({store_partial, false, false}); });
  }

  Var<bool> is_inside(const Coordinate& at) const { return (at.row < shape.row) & (at.column < shape.column); }
};

}  // namespace cube::ops::detail::gemm
