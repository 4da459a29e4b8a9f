// `linear` of a few rows on a GPU, which is bound by memory. The weights are unpacked in registers.
//
// A cube takes one panel, which is contiguous in memory. Each load of 16 bytes brings a unit one word of four rows, so
// two units cover the panel's height, and all pairs of units take turns along its length.
#pragma once

#include <cube/ops/common/all_reduce.hpp>
#include <cube/ops/common/epilogue.hpp>
#include <cube/ops/weights/packing.hpp>

namespace cube::ops::detail {

inline constexpr u32 gpu_linear_cube_dim = 128;

/// Adds the products of one word of weights with their inputs to `accumulator`.
inline void add_word(const Packing& packing, const Var<u32>& word, const BlockScale& scale, const Vars<f32>& inputs,
                     Var<f32>& accumulator) {
  Var<f32> dot = packing.is_quantized() ? Var<f32>() : accumulator;
  if (packing.has_offsets()) dot = -scale.offset * tree_reduce(inputs, addition<f32>());
  for (u32 k = 0; k < inputs.size(); ++k) dot += unpack(packing, word, k) * inputs[k];
  accumulator = packing.is_quantized() ? Var<f32>(dot * scale.factor + accumulator) : dot;
}

/// A cube takes `height` rows of the input. Those consist of whole blocks of floats, and are `pitch` apart.
inline void linear_on_gpu(const Packing& packing, u32 height, const Var<usize>& rows, const Var<usize>& blocks,
                          const Var<usize>& pitch, const Array<const u32>& x, const Array<const u32>& words,
                          const StoreSum& store) {
  constexpr u32 width = 4, loads_in_flight = 4;
  const u32 units_down = packing.panel_rows / width, units_along = cube_dim() / units_down,
            columns_in_word = packing.columns_in_word();
  // Cubes that read the same panel run together, so all but one find it in the cache.
  const Var<usize> tiles_down = (rows + (height - 1)) / height;
  const Var<usize> panel = cube_pos() / tiles_down, top = cube_pos() % tiles_down * height;
  const PackedRow packed(packing, blocks, panel, unit_pos() % units_down, width);
  const auto vectors = reinterpret<Vector<u32, width>>(words);
  const Var<usize> count = blocks * packing.words_in_block();

  // Past the end of the row everything is read as zero, which needs no branch.
  using Words = std::vector<Vector<u32, width>>;
  Words next_values(loads_in_flight), next_scales(loads_in_flight);
  const auto fetch = [&](const Var<usize>& first) {
    for (u32 k = 0; k < loads_in_flight; ++k) {
      const Var<usize> number = first + k * units_along, block = number / packing.words_in_block();
      next_values[k] = select(number < count, vectors[packed.word(number)], 0);
      if (packing.is_quantized()) next_scales[k] = select(number < count, vectors[packed.scale_word(block)], 0);
    }
  };

  Vars<f32> accumulators(height * width);
  fetch(unit_pos() / units_down);
  for (auto first : range<usize>(unit_pos() / units_down, count, loads_in_flight * units_along).unroll(1)) {
    // Each round loads for the next. The compiler would sink loads for the same round down to their uses, where they
    // would wait one after another.
    const Words values = next_values, scales = next_scales;  // NOLINT(performance-unnecessary-copy-initialization)
    fetch(first + loads_in_flight * units_along);
    for (u32 k = 0; k < loads_in_flight; ++k) {
      const Var<usize> number = first + k * units_along, block = number / packing.words_in_block();
      for (u32 r = 0; r < height; ++r) {
        const Var<usize> start = min(top + r, rows - 1) * pitch + number * columns_in_word;
        Vars<f32> inputs;
        for (u32 done = 0; done < columns_in_word; done += vector_width()) {
          for (const Var<u32>& bits : load(x, start + done, vector_width(), number < count))
            inputs.emplace_back(bit_cast<f32>(bits));
        }
        for (u32 lane = 0; lane < width; ++lane)
          add_word(packing, values[k][lane], BlockScale(packing, scales[k][lane], block), inputs,
                   accumulators[r * width + lane]);
      }
    }
  }

  // After the reduction, each of the first units picks one result, so that the epilogue's code appears only once.
  all_reduce_each(accumulators, units_down, cube_dim(), addition<f32>());
  const Var<u32> own = unit_pos() / units_down;
  Var<f32> total;
  for (u32 i = 0; i < accumulators.size(); ++i) total = select(own == i, accumulators[i], total);
  exit_if(own >= accumulators.size() || top + own / width >= rows);
  store(top + own / width, panel * packing.panel_rows + unit_pos() % units_down * width + own % width, total);
}

}  // namespace cube::ops::detail
