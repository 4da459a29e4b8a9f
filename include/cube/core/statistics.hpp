// Statistics of a device's memory and of its kernels.
#pragma once

#include <cube/core/launch.hpp>
#include <cube/core/types.hpp>
#include <string>

namespace cube {

/// All in bytes.
struct MemoryUsage {
  u64 used = 0;      ///< by the buffers that cube has allocated and that are alive
  u64 peak = 0;      ///< the highest value of `used` so far
  u64 reserved = 0;  ///< the device memory that cube holds: `used`, and the free blocks of its pool
  u64 pinned = 0;    ///< page-locked host memory, in use or pooled
  u64 free = 0;      ///< on the whole device, which other programs may share
  u64 total = 0;
};

/// One specialization of a kernel. A figure that the device cannot give is -1.
struct KernelStats {
  std::string name;
  std::string file;
  int line = 0;
  Dim3 units;

  u64 launches = 0;
  f64 seconds = 0;  ///< of all these launches, on the device

  int registers = -1;      ///< of each unit
  int spilled_bytes = -1;  ///< that each unit stores for lack of registers
  int local_bytes = -1;    ///< of each unit: spills, and arrays that did not fit into registers
  int shared_bytes = -1;   ///< of each cube
  f64 occupancy = -1;      ///< the share of a multiprocessor's units that can be resident at once
};

}  // namespace cube
