// Prepares the input of `linear` for AMX. The weights need nothing: two panels of bf16 already are a strip of `b`.
#pragma once

#include <cube/ops/common/amx.hpp>

namespace cube::ops::detail {

/// With fewer rows of input, most of a strip would be padding, and the vector units keep up with memory.
inline constexpr u32 min_amx_rows = 6;

/// Splits each f32 into a sum of bf16 terms, of which three hold all its bits, and packs them as the `a` of an
/// AmxProduct. A cube takes a row, and a unit one column of each step.
inline const auto& splitting_kernel() {
  const auto body = [](Var<u32> terms, Var<usize> steps, Tensor<const f32> x, Array<u32> packed) {
    const Var<usize> row = cube_pos(), strip = row / AmxLayout::side;
    for (auto step : range(steps)) {
      Var<f32> rest = select(row < x.shape(0), x[row * x.stride(0) + step * AmxLayout::depth + unit_pos()], 0);
      for (auto term : range(terms)) {
        const Var<u32> high = bit_cast<u32>(rest) & 0xffff0000;
        const Var<usize> line = ((strip * terms + term) * steps + step) * AmxLayout::side + row % AmxLayout::side;
        reinterpret<u16>(packed.slice(line * AmxLayout::pairs, packed.size()))[unit_pos()] = cast<u16>(high >> 16);
        // An infinity must leave a rest of 0, and subtracting it would give NaN.
        rest = select(rest == bit_cast<f32>(high), 0, rest - bit_cast<f32>(high));
      }
    }
  };
  return kernel_of("ops_split_input", body);
}

/// With no terms the result is empty. It still launches the kernel, so that a later call with more rows need not
/// compile it.
inline Buffer<u32> split_input(const DeviceOrStream& on, const TensorView<f32>& x, u32 terms) {
  const u64 rows = round_up(x.shape(0), AmxLayout::side), steps = terms != 0 ? x.shape(1) / AmxLayout::depth : 0;
  Buffer<u32> packed = on.scratch<u32>(rows * terms * steps * AmxLayout::pairs);
  on.launch(splitting_kernel(), {.cubes = terms != 0 ? rows : 1, .units = AmxLayout::depth}, terms, steps, x, packed);
  return packed;
}

}  // namespace cube::ops::detail
