// The SIMGPU_* environment variables, read once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "cuda_api.hpp"

namespace simgpu::driver {

struct InjectedFailure {
  std::string symbol;
  std::uint64_t call;  // counted from 1
  CUresult code;
};

struct Config {
  int arch, devices, driver_version;
  std::size_t memory_bytes;
  bool quiet, skip_kernels;
  std::string log_path, ptxas;
  std::vector<InjectedFailure> failures;
};

// A malformed setting ends the process: an error code could be mistaken for "no GPU here".
const Config& config();

}  // namespace simgpu::driver
