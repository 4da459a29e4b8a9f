#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <stdexcept>
#include <string>

#include "cub_peer.hpp"

namespace bench {
namespace {

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(std::string("CUB failed: ") + cudaGetErrorString(result));
}

}  // namespace

void cub_sum(void* scratch, std::size_t& scratch_bytes, const float* in, float* out, int count, CUstream_st* stream) {
  check(cub::DeviceReduce::Sum(scratch, scratch_bytes, in, out, count, stream));
}

void cub_inclusive_sum(void* scratch, std::size_t& scratch_bytes, const float* in, float* out, int count,
                       CUstream_st* stream) {
  check(cub::DeviceScan::InclusiveSum(scratch, scratch_bytes, in, out, count, stream));
}

}  // namespace bench
