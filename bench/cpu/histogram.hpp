// A tuned histogram for one core, as the peer of ops::histogram. Every element costs a load and a store of a counter,
// which limits it well below the bandwidth of memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#ifdef __x86_64__
#define BENCH_AVX2 __attribute__((target("avx2")))
#else
#define BENCH_AVX2
#endif

namespace bench {

/// Neighbouring elements go to different `copies` of the histogram, so that no increment waits for the one before.
/// `count` is a multiple of 64.
template <std::uint32_t copies, std::uint32_t max_bins>
BENCH_AVX2 void histogram_in_copies(const float* in, std::size_t count, float lower, float upper, std::uint32_t bins,
                                    std::uint32_t* counts) {
  using Floats = float __attribute__((vector_size(32)));
  using Ints = std::int32_t __attribute__((vector_size(32)));
  constexpr std::uint32_t block = 64, stride = max_bins + 16;
  const float scale = static_cast<float>(bins) / (upper - lower);
  const Ints no_bin = Ints{} + static_cast<std::int32_t>(bins), last = no_bin - 1;
  std::vector<std::uint32_t> partial(std::size_t{copies} * stride);
  // The bins of one block are computed as vectors while those of the block before are counted.
  alignas(64) std::uint32_t queues[2][block];
  std::fill_n(queues[1], block, bins);
  for (std::size_t first = 0; first <= count; first += block) {
    const float* const from = in + std::min(first, count - block);
    std::uint32_t *const fresh = queues[first / block % 2], *const old = queues[1 - first / block % 2];
#pragma GCC unroll 8
    for (std::uint32_t k = 0; k < block; k += 8) {
      Floats x;
      std::memcpy(&x, from + k, sizeof x);
      const Ints bin = __builtin_convertvector((x - lower) * scale, Ints);
      const Ints chosen = ((x >= lower) & (x < upper)) ? (bin < last ? bin : last) : no_bin;
      std::memcpy(fresh + k, &chosen, sizeof chosen);
#pragma GCC unroll 8
      for (std::uint32_t j = 0; j < 8; ++j) ++(partial.data() + std::size_t{j % copies} * stride)[old[k + j]];
    }
  }
  std::fill_n(counts, bins, 0);
  for (std::uint32_t copy = 0; copy < copies; ++copy) {
    for (std::uint32_t bin = 0; bin < bins; ++bin) counts[bin] += partial[copy * stride + bin];
  }
}

/// Up to 32,768 bins. Copies pay only while they fit in the first cache.
inline void histogram_on_host(const float* in, std::size_t count, float lower, float upper, std::uint32_t bins,
                              std::uint32_t* counts) {
  const auto run = bins <= 1024 ? histogram_in_copies<4, 1024> : histogram_in_copies<1, 32768>;
  run(in, count, lower, upper, bins, counts);
}

}  // namespace bench
