// Gives the times of the launches that a device gets while some code runs.
#pragma once

#include <cube/runtime/device_core.hpp>
#include <vector>

namespace cube::detail {

CUBE_DETAIL_SEAM std::vector<KernelStats> seam::measure(DeviceCore& device, FunctionRef<void()> body) {
  struct Watch {
    DeviceCore& device;
    std::vector<KernelTimer::Row> before = {};
    ~Watch() {
      if (device.mutex.is_abandoned()) return;
      const DeviceCore::Lock lock(device);
      device.timer.unwatch();
    }
  };
  const auto watch_from_now = [&] {
    const DeviceCore::Lock lock(device);
    device.refuse_while_recording("measure");
    std::vector<KernelTimer::Row> before = device.timer.rows();
    device.timer.watchers += 1;
    return Watch{device, std::move(before)};
  };

  const Watch watch = watch_from_now();
  body();
  device.wait_for_all();
  const DeviceCore::Lock lock(device);
  device.failures.throw_all();
  std::vector<KernelStats> found;
  const std::vector<KernelTimer::Row>& rows = device.timer.rows();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    KernelStats stats = rows[i].stats;
    if (i < watch.before.size()) {
      stats.launches -= watch.before[i].stats.launches;
      stats.seconds -= watch.before[i].stats.seconds;
    }
    if (stats.launches != 0) found.push_back(std::move(stats));
  }
  return found;
}

}  // namespace cube::detail
