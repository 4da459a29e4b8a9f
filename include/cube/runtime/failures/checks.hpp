// The waits that the tracking of failures needs: before a call throws them, and to keep what is remembered bounded.
//
// None of these is called under a device's lock.
#pragma once

#include <algorithm>
#include <cube/runtime/device_core.hpp>
#include <vector>

namespace cube::detail {

/// Whether a copy from another GPU carried a failure is for that GPU to say. Unless one of those in question knows of a
/// failure, or `must_empty_log`, this waits for nothing.
inline void consult_senders(DeviceCore& device, bool must_empty_log = false) {
  std::vector<DeviceCore*> devices{&device};
  bool must_wait = must_empty_log;
  for (std::size_t i = 0; i < devices.size(); ++i) {
    const DeviceCore::Lock lock(*devices[i]);
    if (i == 0 && device.failures.senders().empty()) return;
    devices[i]->settle();
    must_wait |= devices[i]->failures.has_any();
    for (DeviceCore* const sender : devices[i]->failures.senders()) {
      if (std::find(devices.begin(), devices.end(), sender) == devices.end()) devices.push_back(sender);
    }
  }
  if (!must_wait) return;
  for (DeviceCore* const each : devices) each->wait_for_own_work();
  // Data can go to and fro, so each may need several turns.
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (DeviceCore* const each : devices) {
      const DeviceCore::Lock lock(*each);
      const u64 before = each->failures.progress();
      each->settle();
      has_moved |= each->failures.progress() != before;
    }
  }
}

/// After a wait for the stream's work up to `serial`.
inline void throw_failures(DeviceCore& device, u64 stream_id, u64 serial = ~u64{0}) {
  consult_senders(device);
  const DeviceCore::Lock lock(device);
  device.failures.throw_for(stream_id, serial);
}

/// After a wait for the work that writes this memory.
inline void throw_if_tainted(const Extent& extent) {
  DeviceCore& device = extent.allocation->device;
  consult_senders(device);
  const DeviceCore::Lock lock(device);
  device.settle();
  device.failures.throw_for(device.failures.within(extent.address, extent.end()));
}

/// Before more work is queued. A program that never waits is made to, after tens of thousands of launches.
inline void limit_work_log(DeviceCore& device) {
  if (!device.failures.is_long() || device.is_recording()) return;
  device.wait_for_own_work();
  consult_senders(device, true);
}

/// Once a log's launches have filled half of it, waits for those before them. So it has room for every launch that
/// fails, and the device is never left without work.
inline void limit_reports(ReportWindow& window, StreamCore& stream) {
  ReportWindow before;
  {
    const DeviceCore::Lock lock(stream.device);
    stream.mark_after(stream.latest);
    before = std::exchange(window, {0, &stream, stream.latest});
  }
  if (before.stream != nullptr) stream.device.wait_for(*before.stream, before.serial);
}

}  // namespace cube::detail
