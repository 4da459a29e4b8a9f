// What the matmul kernels for `cpu` share: a tile's accumulators, and the loop along k.
//
// A cube's units are the lanes of one or two vectors. Their elements of a local array lie side by side, so each element
// is one such vector, and a shared element that all units read is a broadcast scalar.
#pragma once

#include <cube/ops/common/kahan.hpp>
#include <cube/ops/matmul/common/product.hpp>
#include <functional>

namespace cube::ops::detail::gemm {

/// One item of work, with accumulators in local memory.
template <class A, class B>
class CpuTile {
 public:
  CpuTile(const Product<A, B>& product, u32 max_accumulators)
      : registers(product.tiling, target()),
        work(product.work_of(cube_pos())),
        // If the tiling has one row, making that a constant saves the kernels a loop.
        rows(product.tiling.rows == 1
                 ? Var<u32>(1)
                 : Var<u32>(cast<u32>(min(product.shape.row - work.corner.row, product.tile_rows())))),
        columns(cast<u32>(min(product.shape.column - work.corner.column, product.tile_columns()))),
        tiling_(product.tiling),
        is_long_(work.end - work.begin > tiling_.block),
        accumulators_(max_accumulators),
        totals_(max_accumulators) {}

  const RegisterTile registers;
  const WorkItem work;
  const Var<u32> rows, columns;  ///< of the tile, as far as they lie in the output

  /// Calls `step(k, depth)` for each step along k, and at least once. The first step must write the first `used`
  /// accumulators.
  void for_each_step(const Var<u32>& used, const std::function<void(const Var<usize>&, const Var<u32>&)>& step) const {
    for (auto i : range(select(is_long_, used, 0))) totals_[i] = 0;
    for (auto k : range(work.begin, max(work.end, work.begin + 1), tiling_.depth)) {
      for (auto i : range(select(k != work.begin && (k - work.begin) % tiling_.block == 0, used, 0)))
        kahan_flush(accumulators_[i], totals_[i]);
      step(k, cast<u32>(min(work.end - k, tiling_.depth)));
    }
  }

  /// Adds to consecutive accumulators, or sets them if `k` is the item's first.
  void add(const Var<usize>& k, const Var<u32>& first, const Vars<f32>& values) const {
    if_(k == work.begin, [&] {
      for (u32 i = 0; i < values.size(); ++i) accumulators_[first + i] = values[i];
    }).else_([&] {
      for (u32 i = 0; i < values.size(); ++i) accumulators_[first + i] += values[i];
    });
  }

  Var<f32> result(const Var<u32>& i) const { return accumulators_[i] + select(is_long_, totals_[i], 0); }

 private:
  const Tiling& tiling_;
  Var<bool> is_long_;
  LocalArray<f32> accumulators_, totals_;
};

}  // namespace cube::ops::detail::gemm
