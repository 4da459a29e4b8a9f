// The outer loop over k of the GPU paths, which flushes their accumulators now and then (see common/kahan.hpp).
#pragma once

#include <algorithm>
#include <cube/ops/common/kahan.hpp>
#include <cube/ops/matmul/common/product.hpp>
#include <functional>
#include <vector>

namespace cube::ops::detail::gemm {

/// `add(begin, end)` must add that range of k to the accumulators, which are in registers.
template <class Accumulators>
void accumulate(const KernelConfig& config, const WorkItem& work, Accumulators& accumulators,
                const std::function<void(const Var<usize>& begin, const Var<usize>& end)>& add) {
  if (!config.is_long) return add(work.begin, work.end);
  constexpr u32 quads_in_flight = 4;
  const auto count = static_cast<u32>(accumulators.size());
  const u32 quads = divide_up(count, 4U);
  const LocalArray<Float4> totals(quads);
  for (u32 q = 0; q < quads; ++q) totals[q] = 0;
  for (auto begin : range(work.begin, work.end, config.tiling.block).unroll(1)) {
    add(begin, min(begin + config.tiling.block, work.end));
    // With many accumulators, no registers are left for the totals. The compiler would try all the same, and spill in
    // the inner loop. An index that is always 0, though it cannot prove that, keeps the totals in local memory.
    const bool has_registers = count <= (config.tiling.uses_tensor_cores() ? 64 : 16);
    const Var<usize> zero = has_registers ? Var<usize>() : Var<usize>(cube_pos() / (cube_count() + begin));
    for (u32 first = 0; first < quads; first += quads_in_flight) {
      std::vector<Float4> loaded;
      for (u32 q = first; q < std::min(first + quads_in_flight, quads); ++q) loaded.emplace_back(totals[zero + q]);
      for (u32 i = 4 * first; i < std::min(4 * (first + quads_in_flight), count); ++i)
        kahan_flush(accumulators[i], loaded[i / 4 - first][i % 4]);
      for (u32 q = 0; q < loaded.size(); ++q) totals[zero + first + q] = loaded[q];
    }
  }
  for (u32 i = 0; i < count; ++i) accumulators[i] += totals[i / 4][i % 4];
}

}  // namespace cube::ops::detail::gemm
