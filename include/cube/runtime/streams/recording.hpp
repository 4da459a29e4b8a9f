// The time for which a thread describes work to a Recorder.
#pragma once

#include <cube/runtime/device_core.hpp>

namespace cube::detail {

/// Meanwhile the device refuses to run work for this thread, or to wait for it.
class Recording {
 public:
  explicit Recording(Recorder& recorder) : recorder_(recorder) {
    const DeviceCore::Lock lock(recorder.device);
    recorder.device.recordings.push_back({pthread_self(), &recorder});
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() {
    recorder_.is_over = true;
    if (recorder_.device.mutex.is_abandoned()) return;
    const DeviceCore::Lock lock(recorder_.device);
    std::erase_if(recorder_.device.recordings,
                  [&](const DeviceCore::Recording& r) { return r.recorder == &recorder_; });
  }

 private:
  Recorder& recorder_;
};

}  // namespace cube::detail
