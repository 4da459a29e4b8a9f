// Recorder: the stream of `capture` and `precompile`, which takes note of work instead of running it.
#pragma once

#include <atomic>
#include <cube/runtime/streams/ordering.hpp>

namespace cube::detail {

class Recorder : public StreamCore {
 public:
  Recorder(DeviceCore& device, Backend& backend, StreamKind kind) : StreamCore(device, backend), kind(kind) {
    recorder = this;
  }
  virtual ~Recorder() = default;

  virtual void launch(const Call& call) = 0;
  virtual void zero(const Extent& /*extent*/) {}
  /// Notes that later work does not depend on the memory's present contents.
  virtual void discard(const Extent& /*extent*/) {}
  virtual void write(const Extent& /*to*/, const void* /*from*/) {}
  virtual void copy(const Extent& /*to*/, const Extent& /*from*/) {}
  virtual void call_native(Span<BufferAccess> /*accesses*/, FunctionRef<void(void*)> /*work*/) {}
  /// The target of `precompile(target, ...)`, and otherwise null.
  virtual const Target* named_target() const { return nullptr; }

  /// The function that gave the user this stream, for messages.
  const char* function_name() const { return kind == StreamKind::captures ? "capture" : "precompile"; }

  const StreamKind kind;
  std::atomic<bool> has_ended = false;
};

/// Null for a stream that runs its work. Throws if the stream has outlived its recording.
inline Recorder* recorder_of(const StreamCore& stream) {
  if (stream.recorder != nullptr && stream.recorder->has_ended) {
    fail<Error>({"this stream belonged to a call of ", stream.recorder->function_name(),
                 " that has returned. Use it only inside the body, and device.new_stream() elsewhere"});
  }
  return stream.recorder;
}

/// Guards an action that needs a stream that runs its work.
inline void refuse_if_recorder(const StreamCore& stream, const char* action) {
  if (const Recorder* const recorder = recorder_of(stream)) {
    fail<Error>({"the stream of ", recorder->function_name(), " runs nothing, so it cannot ", action,
                 ". Do that outside the body"});
  }
}

}  // namespace cube::detail
