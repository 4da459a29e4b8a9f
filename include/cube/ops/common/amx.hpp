// A blocked matrix product on AMX, of operands that are already packed. `matmul` and `linear` share it.
//
// Both operands are cut into strips of 32 rows or columns, each in the layout that `amx_multiply` takes. A cube
// computes one block of the output. For one slice of k, a strip of `b` stays in the L1 cache, while the strips of `a`
// stream past it from L2.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/common/epilogue.hpp>
#include <cube/ops/common/kahan.hpp>
#include <cube/tensor_cores.hpp>

namespace cube::ops::detail {

/// The part of the output that each cube takes.
struct AmxBlock {
  static constexpr u32 max_side = 256, max_area = 256 * 128;

  u32 rows, columns;

  /// The largest block that still gives each of several threads a few. `terms` strips of `a` are read for each strip of
  /// `b`.
  static AmxBlock choose(u64 matrices, u64 rows, u64 columns, u32 terms, u32 threads) {
    const auto side_for = [](u64 extent) {
      return std::bit_ceil(static_cast<u32>(std::clamp<u64>(extent, AmxLayout::side, max_side)));
    };
    AmxBlock block{side_for(rows), side_for(columns)};
    const u64 enough = u64{4} * (threads - 1);
    while (block.area() > max_area ||
           (block.area() > AmxLayout::accumulator_count && matrices * block.count_in(rows, columns) < enough)) {
      const bool is_tall = block.rows > AmxLayout::side && block.rows * terms > block.columns;
      (is_tall ? block.rows : block.columns) /= 2;
    }
    return block;
  }

  u32 area() const { return rows * columns; }
  u64 count_in(u64 all_rows, u64 all_columns) const {
    return divide_up(all_rows, rows) * divide_up(all_columns, columns);
  }
};

/// One product, as a kernel sees it. k is padded with zeros to whole steps, of which there is at least one.
struct AmxProduct {
  /// `a` is the sum of `terms` matrices, and is stored [strip][term][step].
  Slice<const u32> a, b;
  /// The words in a row of `b`: 32, or 16 if the two halves of a strip are stored one after the other.
  u32 b_pitch;
  Var<usize> rows, columns, steps;
  Var<u32> terms, block_rows, block_columns;

  /// Neighbouring blocks share their rows of `a`. `store` may get columns past the last.
  void multiply_block(const Var<usize>& block, const StoreSum& store) const {
    const Var<usize> across = (columns + block_columns - 1) / block_columns;
    const Var<usize> top = block / across * block_rows, left = block % across * block_columns;
    const Var<u32> height = cast<u32>(min(rows - top, block_rows)),
                   width = cast<u32>(min(columns - left, block_columns));
    const Var<u32> strip_area = (height + (AmxLayout::side - 1)) / AmxLayout::side * AmxLayout::accumulator_count;
    const SharedMemory<f32> accumulators(AmxBlock::max_area);
    const LocalArray<f32> totals(AmxBlock::max_area / cube_dim());
    const auto index = [&](const Var<u32>& row, const Var<u32>& column) {
      return Var<u32>(column / AmxLayout::side * strip_area + row * AmxLayout::side + column % AmxLayout::side);
    };
    const auto own_accumulator = [&](const Var<u32>& i) { return accumulators[i * cube_dim() + unit_pos()]; };
    const Var<u32> used_totals = select(steps > steps_between_flushes,
                                        (width + (AmxLayout::side - 1)) / AmxLayout::side * strip_area / cube_dim(), 0);

    for (auto i : range(used_totals)) totals[i] = 0;
    for (auto step : range(0, steps, steps_in_slice)) {
      for (auto i : range(select(step != 0 && step % steps_between_flushes == 0, used_totals, 0)))
        kahan_flush(own_accumulator(i), totals[i]);
      sync_cube();
      for (auto column : range(0, width, AmxLayout::side)) {
        for (auto row : range(0, height, AmxLayout::side))
          multiply_slices(accumulators.slice(index(row, column), accumulators.size()), top + row, left + column, step);
      }
      sync_cube();
    }
    for (auto i : range(used_totals)) own_accumulator(i) += totals[i];
    sync_cube();

    for (auto row : range(height)) {
      for (auto column : range(0, width, cube_dim()))
        store(top + row, left + column + unit_pos(), accumulators[index(row, column) + unit_pos()]);
    }
  }

 private:
  /// A slice of a strip takes 32 kB of the L1 cache's 48.
  static constexpr u32 steps_in_slice = 16;
  /// After this many steps the accumulators are flushed into totals, which keeps a long k accurate.
  static constexpr u32 steps_between_flushes = 512;

  void multiply_slices(const Slice<f32>& accumulators, const Var<usize>& row, const Var<usize>& column,
                       const Var<usize>& step) const {
    const Var<u32> count = cast<u32>(min(steps - step, steps_in_slice));
    const Var<usize> strip_words = steps * AmxLayout::step_words;
    const Var<usize> b_left = column / AmxLayout::side * strip_words + step * (AmxLayout::pairs * b_pitch);
    const Var<usize> b_right = b_left + select(b_pitch == AmxLayout::side, AmxLayout::tile_side, strip_words / 2);
    for (auto term : range(terms)) {
      const Var<usize> first = (row / AmxLayout::side * terms + term) * strip_words + step * AmxLayout::step_words;
      if_(unit_pos() == 0, [&] {
        amx_multiply(accumulators, a.slice(first, a.size()), b.slice(b_left, b.size()), b.slice(b_right, b.size()),
                     b_pitch, count, (step != 0) | (term != 0));
      });
    }
  }
};

}  // namespace cube::ops::detail
