// Opens streams, waits for them, and marks points in them with events.
#pragma once

#include <cube/runtime/failures/checks.hpp>
#include <memory>

namespace cube::detail {

class EventCore {
 public:
  explicit EventCore(StreamCore& stream) : stream(stream), handle(stream.backend.open_event(true)) {}
  EventCore(const EventCore&) = delete;
  EventCore& operator=(const EventCore&) = delete;
  ~EventCore() { stream.backend.close_event(handle, true); }

  /// Failures stay for a call that may throw them.
  void wait() const {
    DeviceCore& device = stream.device;
    {
      const DeviceCore::Lock lock(device);
      device.refuse_while_recording("wait");
    }
    device.backend.sync_event(handle);
    const DeviceCore::Lock lock(device);
    stream.note_finished(serial);
    device.settle();
  }

  StreamCore& stream;
  void* const handle;
  const u64 stream_id = stream.id;
  u64 serial = 0;
};

inline StreamHandle open_stream(DeviceCore& device, void* foreign_handle, bool is_foreign) {
  StreamCore& opened = *with_room(device, [&] {
    const DeviceCore::Lock lock(device);
    return &device.open_stream(foreign_handle, is_foreign);
  });
  return {&opened, [](StreamCore* stream) {
            if (stream->device.mutex.is_abandoned()) return;
            const DeviceCore::Lock lock(stream->device);
            stream->device.close_stream(*stream);
          }};
}

CUBE_DETAIL_SEAM StreamCore& seam::default_stream(DeviceCore& device) { return device.default_stream(); }
CUBE_DETAIL_SEAM StreamHandle seam::new_stream(DeviceCore& device) { return open_stream(device, nullptr, false); }
CUBE_DETAIL_SEAM DeviceCore& seam::device_of(const StreamCore& stream) { return stream.device; }
CUBE_DETAIL_SEAM StreamKind seam::kind_of(const StreamCore& stream) {
  const Recorder* const recorder = recorder_of(stream);
  return recorder != nullptr ? recorder->kind : StreamKind::runs;
}

CUBE_DETAIL_SEAM void seam::sync(DeviceCore& device) {
  device.wait_for_all();
  throw_failures(device, FailureNotices::whole_device);
}

CUBE_DETAIL_SEAM void seam::wait_for_all(DeviceCore& device) { device.wait_for_all(); }

CUBE_DETAIL_SEAM void seam::sync(StreamCore& stream) {
  refuse_recorder(stream, "be waited for");
  stream.device.wait_for(stream);
  throw_failures(stream.device, stream.id);
}

CUBE_DETAIL_SEAM std::shared_ptr<const EventCore> seam::record(StreamCore& stream) {
  refuse_recorder(stream, "record an event");
  const auto event = std::make_shared<EventCore>(stream);
  const DeviceCore::Lock lock(stream.device);
  stream.device.advance(stream);
  stream.backend.record(stream.handle, event->handle);
  event->serial = stream.latest;
  return event;
}

CUBE_DETAIL_SEAM void seam::wait(StreamCore& stream, const EventCore& event) {
  refuse_recorder(stream, "wait for an event");
  const bool is_same_device = &event.stream.device == &stream.device;
  if (!is_same_device && !event.stream.backend.is_queued()) return;
  if (!is_same_device && !stream.backend.is_queued()) return event.wait();
  limit_work_log(stream.device);
  const DeviceCore::Lock lock(stream.device);
  stream.refuse_capture();
  stream.backend.wait(stream.handle, event.handle);
  if (is_same_device) stream.note_followed(event.stream, event.serial);
  stream.device.advance(stream);
  if (is_same_device) stream.device.failures.note_wait(stream, event.stream_id, event.serial);
}

CUBE_DETAIL_SEAM void seam::sync(const EventCore& event) {
  event.wait();
  throw_failures(event.stream.device, event.stream_id, event.serial);
}

CUBE_DETAIL_SEAM bool seam::is_done(const EventCore& event) { return event.stream.backend.is_done(event.handle); }

CUBE_DETAIL_SEAM f64 seam::seconds_between(const EventCore& earlier, const EventCore& later) {
  if (&earlier.stream.device != &later.stream.device) {
    fail<Error>({"an event of ", later.stream.device.name, " cannot be timed against one of ",
                 earlier.stream.device.name, ", as each device has its own clock. Record both on one device"});
  }
  earlier.wait();
  sync(later);
  throw_failures(earlier.stream.device, earlier.stream_id, earlier.serial);
  return later.stream.backend.seconds_between(earlier.handle, later.handle);
}

}  // namespace cube::detail
