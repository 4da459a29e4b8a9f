// The functions behind Stream and Event: opening a stream, recording an event, and waiting for either.
#pragma once

#include <cube/runtime/failures/waits.hpp>
#include <cube/runtime/memory/out_of_memory.hpp>
#include <memory>

namespace cube::detail {

class EventCore {
 public:
  explicit EventCore(StreamCore& stream) : stream(stream), handle(stream.backend.open_event(true)) {}
  EventCore(const EventCore&) = delete;
  EventCore& operator=(const EventCore&) = delete;
  ~EventCore() { stream.backend.close_event(handle, true); }

  /// It throws no launch's failure, and leaves those to a later call.
  void wait() const {
    {
      const DeviceCore::Lock lock(stream.device);
      stream.device.refuse_while_recording("wait");
    }
    stream.backend.sync_event(handle);
    stream.device.after_wait({&stream, serial});
  }

  StreamCore& stream;
  void* const handle;
  const u64 stream_id = stream.id;
  u64 serial = 0;
};

/// The stream is closed when its last handle is destroyed.
inline StreamHandle open_stream(DeviceCore& device, bool is_foreign = false, void* foreign_handle = nullptr) {
  StreamCore* const opened = retry_after_trim(device, [&] {
    const DeviceCore::Lock lock(device);
    return &device.streams.open(is_foreign, foreign_handle);
  });
  return {opened, [](StreamCore* stream) {
            if (stream->device.mutex.is_abandoned()) return;
            const DeviceCore::Lock lock(stream->device);
            stream->device.streams.close(*stream);
          }};
}

CUBE_DETAIL_API StreamCore& api::default_stream(DeviceCore& device) { return device.default_stream(); }
CUBE_DETAIL_API StreamHandle api::new_stream(DeviceCore& device) { return open_stream(device); }
CUBE_DETAIL_API DeviceCore& api::device_of(const StreamCore& stream) { return stream.device; }
CUBE_DETAIL_API StreamKind api::kind_of(const StreamCore& stream) {
  const Recorder* const recorder = recorder_of(stream);
  return recorder != nullptr ? recorder->kind : StreamKind::runs;
}
CUBE_DETAIL_API const Target* api::named_target_of(const StreamCore& stream) {
  const Recorder* const recorder = recorder_of(stream);
  return recorder != nullptr ? recorder->named_target() : nullptr;
}

CUBE_DETAIL_API void api::wait_for_all(DeviceCore& device) { device.wait_for_all(); }

CUBE_DETAIL_API void api::sync(DeviceCore& device) {
  device.wait_for_all();
  throw_failures(device, UnthrownFailures::whole_device);
}

CUBE_DETAIL_API void api::sync(StreamCore& stream) {
  refuse_if_recorder(stream, "be waited for");
  stream.device.wait_for(stream);
  throw_failures(stream.device, stream.id);
}

CUBE_DETAIL_API void api::sync(const EventCore& event) {
  event.wait();
  throw_failures(event.stream.device, event.stream_id, event.serial);
}

CUBE_DETAIL_API std::shared_ptr<const EventCore> api::record(StreamCore& stream) {
  refuse_if_recorder(stream, "record an event");
  const auto event = std::make_shared<EventCore>(stream);
  const DeviceCore::Lock lock(stream.device);
  stream.device.streams.add_work(stream);
  stream.backend.record(stream.handle, event->handle);
  event->serial = stream.latest;
  return event;
}

CUBE_DETAIL_API void api::wait(StreamCore& stream, const EventCore& event) {
  refuse_if_recorder(stream, "wait for an event");
  DeviceCore& device = stream.device;
  const bool is_same_device = &event.stream.device == &device;
  if (!is_same_device && !event.stream.backend.is_gpu()) return;
  if (!is_same_device && !(stream.backend.has_peer_copies() && event.stream.backend.has_peer_copies()))
    return event.wait();
  limit_work_log(device);
  const DeviceCore::Lock lock(device);
  stream.refuse_if_captured();
  stream.backend.wait(stream.handle, event.handle);
  if (is_same_device) stream.note_wait(event.stream, event.serial);
  device.streams.add_work(stream);
  if (is_same_device) device.failures.note_wait(stream, event.stream_id, event.serial);
}

CUBE_DETAIL_API bool api::is_done(const EventCore& event) { return event.stream.backend.is_done(event.handle); }

CUBE_DETAIL_API f64 api::seconds_between(const EventCore& earlier, const EventCore& later) {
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
