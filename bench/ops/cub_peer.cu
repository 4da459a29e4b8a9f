#include <cub/device/device_histogram.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>
#include <stdexcept>
#include <string>

#include "cub_peer.hpp"

namespace bench {
namespace {

constexpr int key_bits = 32;

struct IsSelected {
  __host__ __device__ bool operator()(unsigned x) const { return x < selection_limit; }
};

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(std::string("CUB failed: ") + cudaGetErrorString(result));
}

}  // namespace

void cub_sum(CubCall& call, const float* in, float* out) {
  check(cub::DeviceReduce::Sum(call.scratch, call.scratch_bytes, in, out, call.count, call.stream));
}

void cub_inclusive_sum(CubCall& call, const float* in, float* out) {
  check(cub::DeviceScan::InclusiveSum(call.scratch, call.scratch_bytes, in, out, call.count, call.stream));
}

void cub_inclusive_sum_by_key(CubCall& call, const unsigned* keys, const float* in, float* out) {
  check(cub::DeviceScan::InclusiveSumByKey(call.scratch, call.scratch_bytes, keys, in, out, call.count,
                                           cuda::std::equal_to<>(), call.stream));
}

void cub_sort_keys(CubCall& call, const unsigned* keys, unsigned* out) {
  check(cub::DeviceRadixSort::SortKeys(call.scratch, call.scratch_bytes, keys, out, call.count, 0, key_bits,
                                       call.stream));
}

void cub_sort_pairs(CubCall& call, const unsigned* keys, const unsigned* values, unsigned* sorted_keys,
                    unsigned* sorted_values) {
  check(cub::DeviceRadixSort::SortPairs(call.scratch, call.scratch_bytes, keys, sorted_keys, values, sorted_values,
                                        call.count, 0, key_bits, call.stream));
}

void cub_select(CubCall& call, const unsigned* in, unsigned* out, unsigned* selected) {
  check(cub::DeviceSelect::If(call.scratch, call.scratch_bytes, in, out, selected, call.count, IsSelected(),
                              call.stream));
}

void cub_histogram(CubCall& call, const float* in, unsigned* counts) {
  constexpr int edges = histogram_bins + 1;
  check(cub::DeviceHistogram::HistogramEven(call.scratch, call.scratch_bytes, in, counts, edges, 0.0f, 1.0f, call.count,
                                            call.stream));
}

}  // namespace bench
