// The waits that failure tracking needs: before a call throws, and to keep its logs bounded.
//
// These take the device's lock themselves.
#pragma once

#include <algorithm>
#include <cube/runtime/device_core.hpp>
#include <utility>
#include <vector>

namespace cube::detail {

/// Finds out whether copies from other GPUs carried a failure, which only the sending device can tell. It waits only if
/// a device involved knows of a failure, or if `must_empty_log`.
inline void resolve_peer_copies(DeviceCore& device, bool must_empty_log = false) {
  std::vector<DeviceCore*> devices{&device};
  bool must_wait = must_empty_log;
  for (std::size_t i = 0; i < devices.size(); ++i) {
    const DeviceCore::Lock lock(*devices[i]);
    if (i == 0 && device.failures.senders().empty()) return;
    devices[i]->collect_finished();
    must_wait |= devices[i]->failures.has_any();
    for (DeviceCore* const sender : devices[i]->failures.senders()) {
      if (std::find(devices.begin(), devices.end(), sender) == devices.end()) devices.push_back(sender);
    }
  }
  if (!must_wait) return;
  for (DeviceCore* const each : devices) each->wait_for_own_work();
  // Data can be copied back and forth, so this iterates to a fixed point.
  for (bool has_progressed = true; has_progressed;) {
    has_progressed = false;
    for (DeviceCore* const each : devices) {
      const DeviceCore::Lock lock(*each);
      const u64 before = each->failures.applied_steps();
      each->collect_finished();
      has_progressed |= each->failures.applied_steps() != before;
    }
  }
}

/// Called after a wait for the stream's work up to `serial`.
inline void throw_failures(DeviceCore& device, u64 stream_id, u64 serial = ~u64{0}) {
  resolve_peer_copies(device);
  const DeviceCore::Lock lock(device);
  device.failures.throw_for(stream_id, serial);
}

/// Called after a wait for the work that writes this memory.
inline void throw_if_tainted(const Extent& extent) {
  DeviceCore& device = extent.allocation->device;
  resolve_peer_copies(device);
  const DeviceCore::Lock lock(device);
  device.collect_finished();
  device.failures.throw_for(device.failures.taints_within(extent.address, extent.end()));
}

/// Called before more work is queued. It makes a program that never waits do so after tens of thousands of launches.
inline void limit_work_log(DeviceCore& device) {
  if (!device.failures.is_log_full() || device.is_recording()) return;
  device.wait_for_own_work();
  resolve_peer_copies(device, true);
}

/// Called when a window's launches could fill half of a report log. It starts a new window and waits for the previous
/// one. The log therefore has room for every launch that fails, and the device is never left without work.
inline void limit_reports(ReportWindow& window, StreamCore& stream) {
  StreamPoint start;
  {
    const DeviceCore::Lock lock(stream.device);
    stream.mark_latest();
    start = std::exchange(window, {0, {&stream, stream.latest}}).start;
  }
  if (start.stream != nullptr) stream.device.wait_for(start);
}

}  // namespace cube::detail
