// The simulated GPUs. All devices of a process are the same model.
#pragma once

#include "api.hpp"

namespace simgpu::driver {

constexpr unsigned threads_per_warp = 32;
constexpr unsigned max_threads_per_block = 1024;
constexpr unsigned max_block[3] = {1024, 1024, 64};
constexpr unsigned max_grid[3] = {2147483647, 65535, 65535};
constexpr unsigned registers_per_sm = 65536;
constexpr unsigned default_shared_bytes = 48 * 1024;
constexpr unsigned max_pitch = 2147483647;
constexpr unsigned max_parameter_bytes = 32764;
constexpr int greatest_priority = -5;

struct Model {
  int arch;
  const char* name;
  int sms, threads_per_sm, blocks_per_sm;
  int shared_per_sm, reserved_shared_per_block;
  int l2_bytes, clock_khz, memory_clock_khz, bus_bits;

  int opt_in_shared() const { return shared_per_sm - reserved_shared_per_block; }
};

const Model* find_model(int arch);
const Model& model();

struct Context;
struct Pool;

struct Device {
  CUdevice ordinal;
  Context* primary = nullptr;
  Pool *default_pool = nullptr, *current_pool = nullptr;
  std::size_t used_bytes = 0;
  std::size_t draining_bytes = 0;  // freed by the client, but still within reach of queued work
  CUresult fatal = CUDA_SUCCESS;   // a fault that no new context recovers from
};

Device& device(CUdevice ordinal);

}  // namespace simgpu::driver
