// `linear` of a few rows on a GPU: a reduction at the speed of memory, with the weights unpacked in registers.
//
// A cube takes one panel, which is a consecutive run of memory. Each load of 16 bytes brings a unit one word of four
// rows, so two units cover the panel's height, and all pairs of units take turns along its length.
#pragma once

#include <algorithm>
#include <cube/ops/linear/output.hpp>
#include <cube/ops/rows.hpp>
#include <cube/ops/weights/packing.hpp>

namespace cube::ops::detail {

inline constexpr u32 gpu_linear_units = 128;

/// Adds the products of one word of weights with their inputs to `sum`.
inline void add_word(const Packing& packing, const Var<u32>& word, const BlockScale& scale, const Lanes<f32>& inputs,
                     Var<f32>& sum) {
  Var<f32> dot = packing.is_quantized() ? Var<f32>() : sum;
  if (packing.has_offsets()) dot = -scale.offset * combine_lanes(inputs, addition<f32>());
  for (u32 k = 0; k < inputs.size(); ++k) dot = fma(unpack(packing, word, k), inputs[k], dot);
  sum = packing.is_quantized() ? Var<f32>(fma(dot, scale.factor, sum)) : dot;
}

/// A cube takes `height` rows of the input, whose rows are whole blocks of floats and `pitch` apart.
inline void multiply_panel(const Packing& packing, u32 height, const Var<usize>& rows, const Var<usize>& blocks,
                           const Var<usize>& pitch, const Array<const u32>& x, const Array<const u32>& words,
                           const StoreSum& store) {
  constexpr u32 width = 4, loads_in_flight = 4;
  const u32 sharing = packing.panel_rows / width, turns = cube_dim() / sharing, each = packing.columns_in_word();
  // Cubes that read the same panel run together, so all but one find it in the cache.
  const Var<usize> tiles_down = (rows + (height - 1)) / height;
  const Var<usize> panel = cube_pos() / tiles_down, top = cube_pos() % tiles_down * height;
  const PackedRow packed(packing, blocks, panel, unit_pos() % sharing, width);
  const auto vectors = reinterpret<Vector<u32, width>>(words);
  const Var<usize> count = blocks * packing.words_in_block();

  // Past the end of the row everything is read as zero, which needs no branch.
  using Words = std::vector<Vector<u32, width>>;
  Words next_values(loads_in_flight), next_scales(loads_in_flight);
  const auto fetch = [&](const Var<usize>& first) {
    for (u32 k = 0; k < loads_in_flight; ++k) {
      const Var<usize> number = first + k * turns, block = number / packing.words_in_block();
      next_values[k] = select(number < count, vectors[packed.word(number)], 0);
      if (packing.is_quantized()) next_scales[k] = select(number < count, vectors[packed.scale_word(block)], 0);
    }
  };

  Lanes<f32> sums(height * width);
  fetch(unit_pos() / sharing);
  for (auto first : range<usize>(unit_pos() / sharing, count, loads_in_flight * turns).unroll(1)) {
    // Loads that are used in the same round would be put off until their use, and wait one after another.
    const Words values = next_values, scales = next_scales;  // NOLINT(performance-unnecessary-copy-initialization)
    fetch(first + loads_in_flight * turns);
    for (u32 k = 0; k < loads_in_flight; ++k) {
      const Var<usize> number = first + k * turns, block = number / packing.words_in_block();
      for (u32 r = 0; r < height; ++r) {
        const Var<usize> start = min(top + r, rows - 1) * pitch + number * each;
        Lanes<f32> inputs;
        for (u32 done = 0; done < each; done += vector_width()) {
          for (const Var<u32>& bits : load(x, start + done, vector_width(), number < count))
            inputs.emplace_back(bit_cast<f32>(bits));
        }
        for (u32 lane = 0; lane < width; ++lane)
          add_word(packing, values[k][lane], BlockScale(packing, scales[k][lane], block), inputs,
                   sums[r * width + lane]);
      }
    }
  }

  // Then each of the first units picks one of the sums, so the epilogue is written once.
  combine_units(sums, sharing, cube_dim(), addition<f32>());
  const Var<u32> own = unit_pos() / sharing;
  Var<f32> total;
  for (u32 i = 0; i < sums.size(); ++i) total = select(own == i, sums[i], total);
  exit_if(own >= sums.size() || top + own / width >= rows);
  store(top + own / width, panel * packing.panel_rows + unit_pos() % sharing * width + own % width, total);
}

}  // namespace cube::ops::detail
