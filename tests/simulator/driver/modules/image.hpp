// What the driver checks about a module image before the executor sees it.
#pragma once

#include <functional>
#include <map>

#include "../core/api.hpp"

namespace simgpu::driver {

struct Image {
  std::string ptx;
  int ptx_version = 0;                   // 8.5 is 85
  int target = 0;                        // sm_90a is 90
  std::map<std::string, int> registers;  // by kernel; filled only with SIMGPU_PTXAS
};

// Refuses machine code, and PTX that is too new for the driver or the device.
std::shared_ptr<const Image> inspect(const void* data);
std::string read_file(const char* path);

// Checks the CUjit_option list and fills in its outputs, the error log among them, around a load.
void with_jit_options(unsigned count, const CUjit_option* options, void** values, const std::function<void()>& load);

}  // namespace simgpu::driver
