// CUB's sum and scan of floats, for code that nvcc does not compile.
#pragma once

#include <cstddef>

struct CUstream_st;

namespace bench {

/// As in CUB, a call with a null `scratch` only sets `scratch_bytes`. A failure throws std::runtime_error.
using CubFunction = void(void* scratch, std::size_t& scratch_bytes, const float* in, float* out, int count,
                         CUstream_st* stream);

CubFunction cub_sum, cub_inclusive_sum;

}  // namespace bench
