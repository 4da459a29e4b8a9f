// Reports a device's use of memory, trims its pools, and retries work that has run out of memory.
#pragma once

#include <cube/runtime/device_core.hpp>

namespace cube::detail {

CUBE_DETAIL_API MemoryUsage api::memory_usage(DeviceCore& device) {
  const DeviceCore::Lock lock(device);
  MemoryUsage usage{device.used_bytes, device.peak_bytes, device.used_bytes, device.pinned.held_bytes()};
  device.backend.describe_memory(usage);
  return usage;
}

CUBE_DETAIL_API void api::trim(DeviceCore& device) {
  if (!device.is_recording()) device.wait_for_all();
  device.pinned.trim();
  device.backend.trim();
}

[[noreturn]] inline void fail_out_of_memory(DeviceCore& device, const OutOfMemory& error) {
  const MemoryUsage usage = api::memory_usage(device);
  fail<OutOfMemory>({device.name, " is out of memory: ", error.what(), ". Of its ", usage.total, " bytes, ", usage.free,
                     " are free, and this program's buffers take ", usage.used,
                     ". Work in smaller parts, or free some buffers"});
}

/// Calls `work`. If that runs out of memory, trims the device's pools and calls it once more.
template <class Work>
auto retry_after_trim(DeviceCore& device, const Work& work) {
  for (bool has_trimmed = false;; has_trimmed = true) {
    try {
      return work();
    } catch (const OutOfMemory& error) {
      if (has_trimmed) fail_out_of_memory(device, error);
      api::trim(device);
    }
  }
}

}  // namespace cube::detail
