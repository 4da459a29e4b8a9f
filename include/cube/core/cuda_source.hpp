// A kernel that the user wrote in CUDA C++.
#pragma once

#include <cube/core/types.hpp>
#include <string>
#include <vector>

namespace cube {

struct CudaOptions {
  u32 shared_bytes = 0;                 ///< of dynamic shared memory, for each cube
  std::vector<std::string> flags = {};  ///< for NVRTC, one option in each
};

namespace detail {

struct CudaSource {
  std::string text;
  CudaOptions options = {};
};

}  // namespace detail
}  // namespace cube
