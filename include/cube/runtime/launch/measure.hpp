// Device::measure: the times of the launches that a device gets while some code runs.
#pragma once

#include <cube/runtime/device_core.hpp>
#include <cube/support/scope_exit.hpp>
#include <vector>

namespace cube::detail {

CUBE_DETAIL_API std::vector<KernelStats> api::measure(DeviceCore& device, FunctionRef<void()> body) {
  std::vector<KernelTimer::Row> before;
  {
    const DeviceCore::Lock lock(device);
    device.refuse_while_recording("measure");
    before = device.timer.rows();
    device.timer.add_user();
  }
  const ScopeExit stop_timing([&] {
    if (device.mutex.is_abandoned()) return;
    const DeviceCore::Lock lock(device);
    device.timer.remove_user();
  });

  body();
  device.wait_for_all();
  const DeviceCore::Lock lock(device);
  device.failures.throw_all();
  std::vector<KernelStats> measured;
  const std::vector<KernelTimer::Row>& rows = device.timer.rows();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    KernelStats stats = rows[i].stats;
    if (i < before.size()) {
      stats.launches -= before[i].stats.launches;
      stats.seconds -= before[i].stats.seconds;
    }
    if (stats.launches != 0) measured.push_back(std::move(stats));
  }
  return measured;
}

}  // namespace cube::detail
