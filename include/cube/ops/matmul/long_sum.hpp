// Keeps a sum over a long k accurate.
//
// An f32 accumulator loses more of each term as it grows, and from 2^24 on it ignores a 1. The tensor cores truncate,
// so their errors do not even cancel. A kernel therefore accumulates one block of k at a time, and then carries the
// result into a total. What the total cannot hold stays in the accumulator, as in Kahan's summation. So the error is
// that of one block, however many there are.
#pragma once

#include <cube/ops/matmul/product.hpp>
#include <functional>
#include <utility>
#include <vector>

namespace cube::ops::detail::gemm {

/// Moves as much of `sum` into `total` as fits. Each is a variable or an element.
template <class Sum, class Total>
void carry(Sum&& sum, Total&& total) {
  const Var<f32> part = sum, before = total, after = before + part;
  std::forward<Total>(total) = after;
  std::forward<Sum>(sum) = select(isfinite(after), part - (after - before), 0);
}

/// For accumulators in a GPU's registers. `add(begin, end)` adds that range of k to `sums`.
template <class Sums>
void accumulate(const KernelForm& form, const Work& work, Sums& sums,
                const std::function<void(const Var<usize>& begin, const Var<usize>& end)>& add) {
  if (!form.is_long) return add(work.begin, work.end);
  constexpr u32 quads_in_flight = 4;
  const auto count = static_cast<u32>(sums.size());
  const auto quads = static_cast<u32>(divide_up(count, 4));
  const LocalArray<Vector<f32, 4>> totals(quads);
  for (u32 q = 0; q < quads; ++q) totals[q] = 0;
  for (auto begin : range(work.begin, work.end, form.tiling.block).unroll(1)) {
    add(begin, min(begin + form.tiling.block, work.end));
    // With many accumulators, no registers are left for the totals. A compiler would try all the same, and spill in the
    // inner loop. An index that it cannot foresee, though it is always 0, keeps them in local memory.
    const bool has_registers = count <= (form.tiling.uses_tensor_cores() ? 64 : 16);
    const Var<usize> zero = has_registers ? Var<usize>() : Var<usize>(cube_pos() / (cube_count() + begin));
    for (u32 first = 0; first < quads; first += quads_in_flight) {
      std::vector<Vector<f32, 4>> held;
      for (u32 q = first; q < std::min(first + quads_in_flight, quads); ++q) held.emplace_back(totals[zero + q]);
      for (u32 i = 4 * first; i < std::min(4 * (first + quads_in_flight), count); ++i)
        carry(sums[i], held[i / 4 - first][i % 4]);
      for (u32 q = 0; q < held.size(); ++q) totals[zero + first + q] = held[q];
    }
  }
  for (u32 i = 0; i < count; ++i) sums[i] += totals[i / 4][i % 4];
}

}  // namespace cube::ops::detail::gemm
