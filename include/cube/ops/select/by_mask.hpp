// How one unit of `cpu` compacts 64 elements, given a bit for each.
#pragma once

#include <bit>
#include <cube/ops/select/compaction.hpp>
#include <vector>

namespace cube::ops::detail {

/// For each byte, the positions of its set bits, in 8 entries.
inline std::vector<u8> set_bit_positions() {
  std::vector<u8> table(256 * 8);
  for (u32 byte = 0; byte < 256; ++byte) {
    for (u32 rest = byte, entry = byte * 8; rest != 0; rest &= rest - 1) table[entry++] = std::countr_zero(rest);
  }
  return table;
}

/// Stages those of the window's 64 elements whose bits are set, from `rank` on. It goes in batches of 8, which leave
/// few branches to mispredict. A batch may overshoot, to where the next one overwrites it or nothing reads it.
template <class T>
void stage_by_mask(const SharedMemory<T>& window, Var<u64> mask, const StagedResults<T>& results, Var<u32> rank) {
  constexpr u32 batch = 8, max_sparse_bits = 24;
  if_(popcount(mask) <= max_sparse_bits, [&] {
    for (auto first : range(0, popcount(mask), batch)) {
      for (u32 k = 0; k < batch; ++k, mask &= mask - 1)
        results.put(rank + first + k, window[countr_zero(mask | u64{1} << 63)]);
    }
  }).else_([&] {
    // A table takes half as many instructions for each element, but it takes them for those that are dropped too.
    const ConstantArray positions(set_bit_positions());
    for (auto first : range(0, 64, batch)) {
      const Var<u32> byte = cast<u32>(mask) & 0xff;
      const Slice<const T> part = window.slice(first, first + batch);
      for (u32 k = 0; k < batch; ++k) results.put(rank + k, part[positions[byte * batch + k]]);
      rank += popcount(byte);
      mask >>= batch;
    }
  });
}

}  // namespace cube::ops::detail
