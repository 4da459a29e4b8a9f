// `linear` on `cpu`. A cube's units are the lanes of one vector, and each has one row of weights in each of four
// panels.
//
// All units need the same element of the input, so that is a broadcast scalar, and their weights are one vector load.
// With many rows of input, register tiles of a few rows keep the multipliers busy. A single row is bound by memory
// instead, and goes through all four panels at once, since a core prefetches four streams faster than one.
#pragma once

#include <cube/ops/common/epilogue.hpp>
#include <cube/ops/linear/quantize_input.hpp>
#include <vector>

namespace cube::ops::detail {

/// The rows of input that one cube takes: a multiple of the height of every tile.
inline constexpr u32 rows_in_cpu_cube = 192;

class CpuLinear {
 public:
  /// `x` holds the bits of floats, in rows that are `pitch` apart. For quantized weights it holds QuantizedRows.
  CpuLinear(const Packing& packing, const Var<usize>& blocks, const Var<usize>& pitch, const Array<const u32>& x,
            const Array<const u32>& words)
      : packing_(packing), blocks_(blocks), pitch_(pitch), x_(x), words_(words) {}

  /// Without `has_tiles` it takes the rows one by one, which needs much less code.
  void run(const Var<usize>& all_rows, const Var<usize>& cubes_across, const StoreSum& store, bool has_tiles = true) {
    across_ = cube_pos() % cubes_across;
    cubes_across_ = cubes_across;
    top_ = cube_pos() / cubes_across * rows_in_cpu_cube;
    const Var<u32> rows = cast<u32>(min(all_rows - top_, rows_in_cpu_cube));
    for (auto i : range(rows * panels_together)) totals_[i] = 0;

    // A slice of the panels stays in the L1 cache for all rows. Summing slice by slice also has less rounding error.
    const Tile tile = largest_tile();
    const u32 slice_blocks = packing_.is_quantized() ? 32 : float_slice_blocks;
    const Var<u32> tiled_rows = select(has_tiles, rows - rows % tile.rows, 0);
    for (auto begin : range(0, blocks_, slice_blocks)) {
      const Var<usize> end = min(begin + slice_blocks, blocks_);
      if (has_tiles) {
        for (auto panel : range(0, select(tiled_rows == 0, 0, panels_together), tile.panels)) {
          if (is_unpacked_ahead(tile)) unpack_slice(tile, panel, begin, end);
          for (auto row : range(0, tiled_rows, tile.rows)) multiply(tile, row, panel, begin, end);
        }
      }
      for (auto row : range(tiled_rows, rows)) multiply({1, panels_together}, row, 0, begin, end);
    }

    for (auto i : range(rows * panels_together))
      store(top_ + i / panels_together, panel_at(i % panels_together) * cube_dim() + unit_pos(), totals_[i]);
  }

 private:
  struct Tile {
    u32 rows, panels;
  };

  static constexpr u32 float_slice_blocks = 8;

  /// As many accumulators as the registers hold. Without VNNI, an accumulator for `q8` takes two.
  Tile largest_tile() const {
    if (target().simd_bytes() == 64) return {packing_.is_quantized() ? 6U : 12U, 2};
    if (packing_.format == WeightFormat::q8) return {4, 1};
    if (packing_.format == WeightFormat::q4) return {4, 2};
    return {6, 2};
  }

  /// A cube's panels lie a quarter of the matrix apart, so that the next cube continues each of its four streams.
  Var<usize> panel_at(const Var<u32>& k) const { return across_ + k * cubes_across_; }

  std::vector<PackedRow> panels_of(Tile tile, const Var<u32>& first) const {
    std::vector<PackedRow> panels;
    for (u32 p = 0; p < tile.panels; ++p) panels.emplace_back(packing_, blocks_, panel_at(first + p), unit_pos());
    return panels;
  }

  /// 16-bit weights that many tiles use are converted only once, into `unpacked_`.
  bool is_unpacked_ahead(Tile tile) const { return tile.rows > 1 && packing_.bits() == 16; }

  void unpack_slice(Tile tile, const Var<u32>& panel, const Var<usize>& begin, const Var<usize>& end) const {
    const std::vector<PackedRow> panels = panels_of(tile, panel);
    const u32 columns_in_word = packing_.columns_in_word(), count = columns_in_word * tile.panels;
    for (auto number : range((end - begin) * packing_.words_in_block())) {
      for (u32 i = 0; i < count; ++i) {
        const auto word = words_[panels[i % tile.panels].word(begin * packing_.words_in_block() + number)];
        unpacked_[number * count + i] = unpack(packing_, word, i / tile.panels);
      }
    }
  }

  /// Adds the products of the blocks from `begin` up to `end` to the totals of a tile.
  void multiply(Tile tile, const Var<u32>& row, const Var<u32>& panel, const Var<usize>& begin,
                const Var<usize>& end) const {
    const std::vector<PackedRow> panels = panels_of(tile, panel);
    Vars<f32> accumulators(tile.rows * tile.panels);
    if (packing_.is_quantized()) {
      for (auto block : range(begin, end)) add_integers(panels, top_ + row, block, accumulators);
    } else {
      add_floats(tile, panels, top_ + row, begin, end, accumulators);
    }
    for (u32 i = 0; i < accumulators.size(); ++i)
      totals_[row * panels_together + panel + (i / tile.panels * panels_together + i % tile.panels)] += accumulators[i];
  }

  void add_floats(Tile tile, const std::vector<PackedRow>& panels, const Var<usize>& row, const Var<usize>& begin,
                  const Var<usize>& end, Vars<f32>& accumulators) const {
    const u32 unrolled = 4, columns_in_word = packing_.columns_in_word();
    const Var<usize> first = begin * block_columns;
    for (auto step : range((end - begin) * (block_columns / unrolled))) {
      for (u32 k = 0; k < unrolled; ++k) {
        Vars<f32> weights;
        for (u32 p = 0; p < tile.panels; ++p) {
          const auto offset =
              panels[p].word(first / columns_in_word + step * (unrolled / columns_in_word), k / columns_in_word);
          weights.push_back(is_unpacked_ahead(tile)
                                ? Var<f32>(unpacked_[step * (unrolled * tile.panels) + (k * tile.panels + p)])
                                : unpack(packing_, words_[offset], k % columns_in_word));
        }
        for (u32 i = 0; i < accumulators.size(); ++i) {
          const auto input = x_[(row + i / tile.panels) * pitch_ + first + step * unrolled + k];
          accumulators[i] += bit_cast<f32>(input) * weights[i % tile.panels];
        }
      }
    }
  }

  /// A block's products are added as integers, which are then scaled once.
  void add_integers(const std::vector<PackedRow>& panels, const Var<usize>& row, const Var<usize>& block,
                    Vars<f32>& accumulators) const {
    const auto count = static_cast<u32>(panels.size());
    std::vector<QuantizedRow> rows;
    for (u32 r = 0; r < accumulators.size() / count; ++r) rows.emplace_back(blocks_, row + r);
    Vars<i32> dots(accumulators.size());
    const u32 quads_in_word = packing_.columns_in_word() / 4;
    for (u32 quad = 0; quad < QuantizedRow::byte_words; ++quad) {
      Vars<u32> weights;
      for (const PackedRow& panel : panels) {
        const Var<u32> word = words_[panel.word(block * packing_.words_in_block(), quad / quads_in_word)];
        weights.push_back(quads_in_word == 1 ? word : Var(word >> quad % 2 * 4 & 0x0f0f0f0f));
      }
      for (u32 i = 0; i < accumulators.size(); ++i) {
        const auto inputs = x_[rows[i / count].bytes(block * QuantizedRow::byte_words, quad)];
        dots[i] = dot4<u8, i8>(weights[i % count], inputs, dots[i]);
      }
    }
    for (u32 i = 0; i < accumulators.size(); ++i) {
      const BlockScale scale(packing_, words_[panels[i % count].scale_word(block)], block);
      const QuantizedRow& input = rows[i / count];
      const auto zero_point_term = (scale.offset + packing_.zero_point()) * bit_cast<f32>(x_[input.sum(block)]);
      accumulators[i] += (cast<f32>(dots[i]) - zero_point_term) * scale.factor * bit_cast<f32>(x_[input.scale(block)]);
    }
  }

  const Packing& packing_;
  const Var<usize> blocks_, pitch_;
  const Array<const u32> x_, words_;
  const LocalArray<f32> totals_{rows_in_cpu_cube * panels_together};
  const LocalArray<f32> unpacked_{float_slice_blocks * block_columns * largest_tile().panels};
  Var<usize> across_, cubes_across_, top_;
};

}  // namespace cube::ops::detail
