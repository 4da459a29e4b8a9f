// CUB's algorithms, for code that nvcc does not compile. Each has one set of types, since CUB is slow to compile.
#pragma once

#include <cstddef>

struct CUstream_st;

namespace bench {

/// As in CUB, a call with a null `scratch` only sets `scratch_bytes`.
struct CubCall {
  void* scratch;
  std::size_t scratch_bytes;
  int count;  ///< of the input's elements
  CUstream_st* stream;
};

/// cub_select keeps the elements below this.
constexpr unsigned selection_limit = 1U << 31;
/// cub_histogram has this many equal bins from 0 to 1.
constexpr int histogram_bins = 256;

// A failure throws std::runtime_error. The symbols are weak, so in a build without nvcc their addresses are null.
[[gnu::weak]] void cub_sum(CubCall& call, const float* in, float* out);
[[gnu::weak]] void cub_inclusive_sum(CubCall& call, const float* in, float* out);
[[gnu::weak]] void cub_inclusive_sum_by_key(CubCall& call, const unsigned* keys, const float* in, float* out);
[[gnu::weak]] void cub_sort_keys(CubCall& call, const unsigned* keys, unsigned* out);
[[gnu::weak]] void cub_sort_pairs(CubCall& call, const unsigned* keys, const unsigned* values, unsigned* sorted_keys,
                                  unsigned* sorted_values);
[[gnu::weak]] void cub_select(CubCall& call, const unsigned* in, unsigned* out, unsigned* selected);
[[gnu::weak]] void cub_histogram(CubCall& call, const float* in, unsigned* counts);

}  // namespace bench
