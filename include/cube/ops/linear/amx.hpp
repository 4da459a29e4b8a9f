// Prepares the input of `linear` for AMX. Two panels of bf16 weights already are a strip of its `b`.
#pragma once

#include <cube/ops/amx.hpp>

namespace cube::ops::detail {

/// With fewer rows of input, most of a strip would be padding, and the vector units keep up with memory.
inline constexpr u32 min_amx_rows = 6;

/// Splits each f32 into bf16 terms, of which three hold all its bits, and packs them as the `a` of an AmxProduct. A
/// cube takes a row, and a unit one column of each step.
inline const auto& splitting_kernel() {
  const auto body = [](Var<u32> terms, Var<usize> steps, Tensor<const f32> x, Array<u32> packed) {
    const Var<usize> row = cube_pos(), strip = row / amx::side;
    for (auto step : range(steps)) {
      Var<f32> rest = select(row < x.shape(0), x[row * x.stride(0) + step * amx::depth + unit_pos()], 0);
      for (auto term : range(terms)) {
        const Var<u32> high = bit_cast<u32>(rest) & 0xffff0000;
        const Var<usize> line = ((strip * terms + term) * steps + step) * amx::side + row % amx::side;
        reinterpret<u16>(packed.slice(line * amx::pairs, packed.size()))[unit_pos()] = cast<u16>(high >> 16);
        // An infinity leaves nothing, and not a NaN.
        rest = select(rest == bit_cast<f32>(high), 0, rest - bit_cast<f32>(high));
      }
    }
  };
  return kernel_of("ops_split_input", body);
}

/// Without terms it gives nothing, but still launches the kernel, so that more rows will not have to compile it.
inline Buffer<u32> split_input(const DeviceOrStream& on, const TensorView<f32>& x, u32 terms) {
  const u64 rows = cube::detail::round_up(x.shape(0), amx::side), steps = terms != 0 ? x.shape(1) / amx::depth : 0;
  Buffer<u32> packed = scratch_buffer<u32>(on, rows * terms * steps * amx::pairs);
  on.launch(splitting_kernel(), {.cubes = terms != 0 ? rows : 1, .units = amx::depth}, terms, steps, x, packed);
  return packed;
}

}  // namespace cube::ops::detail
