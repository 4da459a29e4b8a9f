// A blocked product on AMX, of operands that are already packed. `matmul` and `linear` share it.
//
// Both operands are cut into strips of 32 rows or columns, each laid out as ir/intrinsics/amx.hpp says. A cube takes a
// block of the output. For one slice of k, a strip of `b` stays in the L1 cache, while the strips of `a` stream past it
// from L2.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/lang/tensor_cores/amx.hpp>
#include <cube/ops/epilogue.hpp>
#include <cube/ops/matmul/long_sum.hpp>

namespace cube::ops::detail {

namespace amx = ir::amx;

/// The part of the output that each cube takes.
struct AmxBlock {
  static constexpr u32 max_side = 256, max_sums = 256 * 128;

  u32 rows, columns;

  /// The largest that leaves each of several threads a few. `terms` strips of `a` are read for each of `b`.
  static AmxBlock choose(u64 matrices, u64 rows, u64 columns, u32 terms, u32 threads) {
    const auto side_for = [](u64 extent) {
      return std::bit_ceil(static_cast<u32>(std::clamp<u64>(extent, amx::side, max_side)));
    };
    AmxBlock block{side_for(rows), side_for(columns)};
    const u64 enough = u64{4} * (threads - 1);
    while (block.sums() > max_sums ||
           (block.sums() > amx::sum_count && matrices * block.count_in(rows, columns) < enough)) {
      const bool is_tall = block.rows > amx::side && block.rows * terms > block.columns;
      (is_tall ? block.rows : block.columns) /= 2;
    }
    return block;
  }

  u32 sums() const { return rows * columns; }
  u64 count_in(u64 all_rows, u64 all_columns) const {
    return divide_up(all_rows, rows) * divide_up(all_columns, columns);
  }
};

/// One product, as a kernel sees it. k is padded with zeros to whole steps, of which there is at least one.
struct AmxProduct {
  /// `a` is the sum of `terms` matrices, and is stored [strip][term][step].
  Slice<const u32> a, b;
  /// The words in a row of `b`: 32, or 16 if a strip has one half after the other.
  u32 b_pitch;
  Var<usize> rows, columns, steps;
  Var<u32> terms, block_rows, block_columns;

  /// Neighbouring blocks share their rows of `a`. `store` may get columns past the last.
  void multiply_block(const Var<usize>& block, const StoreSum& store) const {
    const Var<usize> across = (columns + block_columns - 1) / block_columns;
    const Var<usize> top = block / across * block_rows, left = block % across * block_columns;
    const Var<u32> height = cast<u32>(min(rows - top, block_rows)),
                   width = cast<u32>(min(columns - left, block_columns));
    const Var<u32> strip_sums = (height + (amx::side - 1)) / amx::side * amx::sum_count;
    const SharedMemory<f32> sums(AmxBlock::max_sums);
    const LocalArray<f32> totals(AmxBlock::max_sums / cube_dim());
    const auto place = [&](const Var<u32>& row, const Var<u32>& column) {
      return Var<u32>(column / amx::side * strip_sums + row * amx::side + column % amx::side);
    };
    const auto own_sum = [&](const Var<u32>& i) { return sums[i * cube_dim() + unit_pos()]; };
    const Var<u32> used_totals =
        select(steps > steps_in_sum, (width + (amx::side - 1)) / amx::side * strip_sums / cube_dim(), 0);

    for (auto i : range(used_totals)) totals[i] = 0;
    for (auto step : range(0, steps, steps_in_slice)) {
      for (auto i : range(select(step != 0 && step % steps_in_sum == 0, used_totals, 0)))
        gemm::carry(own_sum(i), totals[i]);
      sync_cube();
      for (auto column : range(0, width, amx::side)) {
        for (auto row : range(0, height, amx::side))
          multiply_slices(sums.slice(place(row, column), sums.size()), top + row, left + column, step);
      }
      sync_cube();
    }
    for (auto i : range(used_totals)) own_sum(i) += totals[i];
    sync_cube();

    for (auto row : range(height)) {
      for (auto column : range(0, width, cube_dim()))
        store(top + row, left + column + unit_pos(), sums[place(row, column) + unit_pos()]);
    }
  }

 private:
  /// A slice of a strip takes 32 kB of the L1 cache's 48.
  static constexpr u32 steps_in_slice = 16;
  /// After so many the sums are carried into totals, which keeps a long k accurate.
  static constexpr u32 steps_in_sum = 512;

  void multiply_slices(const Slice<f32>& sums, const Var<usize>& row, const Var<usize>& column,
                       const Var<usize>& step) const {
    const Var<u32> count = cast<u32>(min(steps - step, steps_in_slice));
    const Var<usize> strip_words = steps * amx::step_words;
    const Var<usize> b_left = column / amx::side * strip_words + step * (amx::pairs * b_pitch);
    const Var<usize> b_right = b_left + select(b_pitch == amx::side, amx::tile_side, strip_words / 2);
    for (auto term : range(terms)) {
      const Var<usize> first = (row / amx::side * terms + term) * strip_words + step * amx::step_words;
      if_(unit_pos() == 0, [&] {
        cube::detail::amx_multiply(sums, a.slice(first, a.size()), b.slice(b_left, b.size()),
                                   b.slice(b_right, b.size()), b_pitch, count, (step != 0) | (term != 0));
      });
    }
  }
};

}  // namespace cube::ops::detail
