// The event entry points. An event stands for the work that its stream held when it was last recorded.
#include <optional>

#include "../core/log.hpp"
#include "../memory/memory.hpp"
#include "capture.hpp"
#include "stream.hpp"

namespace simgpu::driver {
namespace {

struct Event {
  Context* context = nullptr;
  unsigned flags = 0;
  OperationPtr marker;                   // null before the first record
  std::optional<CapturePoint> captured;  // set instead if the last record was captured
};

auto& events = never_destroyed<HandleTable<CUevent, Event>>();

Event& event_of(CUevent handle) {
  Event& event = *events.at(handle, "event");
  event.context->healthy();
  return event;
}

// For the calls that observe an event from the host.
Event& uncaptured(CUevent handle) {
  Event& event = event_of(handle);
  if (!event.captured) return event;
  const char* why = "the event was last recorded in a capture";
  if (const auto capture = event.captured->capture.lock()) invalidate(*capture, CUDA_ERROR_CAPTURED_EVENT, why);
  refuse(CUDA_ERROR_CAPTURED_EVENT, "%s", why);
}

// Flag 1 is "external" for both records and waits.
void check_flags(unsigned flags, const Stream& stream) {
  REQUIRE(flags == 0 || (flags == 1 && stream.capture), INVALID_VALUE, "flags %#x are not valid here", flags);
  REQUIRE(flags == 0, NOT_SUPPORTED, "simgpu has no external event nodes");
}

void record_event(CUevent handle, CUstream stream_handle, unsigned flags) {
  Stream& stream = resolve(stream_handle);
  Event& event = event_of(handle);
  REQUIRE(event.context == stream.context, INVALID_HANDLE, "the event and the stream belong to different contexts");
  check_flags(flags, stream);
  if (stream.capture) {
    event.captured = capture_point(stream);
    event.marker = nullptr;
  } else {
    event.marker = submit(stream, {});
    event.captured.reset();
  }
}

float elapsed_milliseconds(CUevent start_handle, CUevent end_handle) {
  const Event &start = uncaptured(start_handle), &end = uncaptured(end_handle);
  REQUIRE(start.marker && end.marker, INVALID_HANDLE, "an event was never recorded");
  REQUIRE(!((start.flags | end.flags) & CU_EVENT_DISABLE_TIMING), INVALID_HANDLE, "an event has timing disabled");
  REQUIRE(start.context == end.context, INVALID_HANDLE, "the events belong to different contexts");
  REQUIRE(start.marker->done() && end.marker->done(), NOT_READY, "nothing has waited for one of the events yet");
  return std::chrono::duration<float, std::milli>(end.marker->finished - start.marker->finished).count();
}

}  // namespace

void reclaim_events(Context& context) {
  events.erase_if([&](const Event& event) { return event.context == &context; });
}

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuEventCreate(CUevent* out, unsigned flags) {
  return call(__func__, [&] {
    const auto event = std::make_shared<Event>();
    event->context = &current_context();
    event->flags = flags;
    deref(out);
    REQUIRE(flags < 8 && (!(flags & CU_EVENT_INTERPROCESS) || (flags & CU_EVENT_DISABLE_TIMING)), INVALID_VALUE,
            "bad event flags %#x", flags);
    ++outstanding.events;
    *out = events.add(event);
  });
}

CUresult cuEventDestroy_v2(CUevent handle) {
  return call(__func__, [&] {
    event_of(handle);
    events.erase(handle);
    --outstanding.events;
  });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return call(__func__, [&] { record_event(handle, stream, 0); });
}

CUresult cuEventRecordWithFlags(CUevent handle, CUstream stream, unsigned flags) {
  return call(__func__, [&] { record_event(handle, stream, flags); });
}

CUresult cuEventQuery(CUevent handle) {
  return call(__func__, [&] {
    const Event event = uncaptured(handle);
    forbid_unsafe_call();
    const bool done = poll(event.marker);
    event.context->healthy();
    return done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return call(__func__, [&] {
    const Event& event = uncaptured(handle);
    forbid_unsafe_call();
    wait_for(event.marker, *event.context);
    trim_pools();
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call(__func__, [&] { deref(milliseconds) = elapsed_milliseconds(start, end); });
}

CUresult cuEventElapsedTime_v2(float* milliseconds, CUevent start, CUevent end) {
  return call(__func__, [&] { deref(milliseconds) = elapsed_milliseconds(start, end); });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent handle, unsigned flags) {
  return call(__func__, [&] {
    Stream& stream = resolve(stream_handle);
    const Event& event = event_of(handle);
    check_flags(flags, stream);
    if (event.captured) return join_capture(stream, *event.captured);
    if (!event.marker) return;
    if (stream.capture)
      invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "the event was recorded outside the capture");
    submit(stream, {}, {event.marker});
  });
}
