// The stream and host function entry points, and the implicit ordering of the legacy stream.
#include "stream.hpp"

#include <algorithm>

#include "../core/log.hpp"
#include "../memory/memory.hpp"
#include "capture.hpp"

namespace simgpu::driver {
namespace {

auto& streams = never_destroyed<HandleTable<CUstream, Stream>>();

std::shared_ptr<Stream> new_stream(Context& context) {
  auto stream = std::make_shared<Stream>();
  stream->context = &context;
  return stream;
}

bool idle(const Stream& stream) { return !stream.last || stream.last->done(); }

Stream& legacy_stream(Context& context) {
  if (!context.legacy_stream) context.legacy_stream = new_stream(context);
  return *context.legacy_stream;
}

Stream& per_thread_stream(Context& context) {
  auto& stream = context.per_thread_streams[std::this_thread::get_id()];
  if (!stream) stream = context.streams.emplace_back(new_stream(context));
  return *stream;
}

void create_stream(CUstream* out, unsigned flags, int priority) {
  Context& context = current_context();
  deref(out);
  REQUIRE(flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE, "bad stream flags %#x", flags);
  std::erase_if(context.streams, [](const auto& stream) { return stream->destroyed && idle(*stream); });
  const auto& stream = context.streams.emplace_back(new_stream(context));
  stream->flags = flags;
  stream->priority = std::clamp(priority, greatest_priority, 0);
  ++outstanding.streams;
  *out = streams.add(stream);
}

// What a wait or a query on the stream refers to. For the legacy stream that includes every blocking stream.
OperationPtr completion(Stream& stream) {
  if (stream.capture) invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is capturing");
  forbid_implicit_dependency(stream);
  forbid_unsafe_call();
  if (stream.legacy())
    for (const auto& other : stream.context->streams)
      if (other->blocking() && !idle(*other) && (idle(stream) || other->last->time > stream.last->time))
        return submit(stream, {});
  return stream.last;
}

}  // namespace

Stream& resolve(CUstream handle) {
  if (!handle) handle = in_per_thread_variant ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
  if (handle == CU_STREAM_LEGACY) return legacy_stream(current_context());
  if (handle == CU_STREAM_PER_THREAD) return per_thread_stream(current_context());
  Stream& stream = *streams.at(handle, "stream");
  stream.context->healthy();
  return stream;
}

OperationPtr submit(Stream& stream, Action action, std::vector<OperationPtr> after) {
  if (stream.capture) {
    record(stream, std::move(action));
    return nullptr;
  }
  forbid_implicit_dependency(stream);
  Context& context = *stream.context;
  after.push_back(stream.last);
  if (stream.legacy()) {
    for (const auto& other : context.streams)
      if (other->blocking()) after.push_back(other->last);
  } else if (stream.blocking()) {
    after.push_back(legacy_stream(context).last);
  }
  return stream.last = schedule(context, std::move(action), std::move(after));
}

void wait_for(OperationPtr operation, Context& context) {
  finish(std::move(operation));
  context.healthy();
}

void synchronize(Stream& stream) { wait_for(completion(stream), *stream.context); }

void reclaim_streams(Context& context) {
  for (const auto& stream : context.streams) abandon_capture(*stream);
  streams.erase_if([&](const Stream& stream) { return stream.context == &context; });
  context.streams.clear();
  context.per_thread_streams.clear();
  context.legacy_stream = nullptr;
}

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuStreamCreate(CUstream* out, unsigned flags) {
  return call(__func__, [&] { create_stream(out, flags, 0); });
}

CUresult cuStreamCreateWithPriority(CUstream* out, unsigned flags, int priority) {
  return call(__func__, [&] { create_stream(out, flags, priority); });
}

CUresult cuStreamDestroy_v2(CUstream handle) {
  return call(__func__, [&] {
    Stream& stream = *streams.at(handle, "stream of the client's own");
    stream.context->healthy();
    abandon_capture(stream);
    stream.destroyed = true;
    streams.erase(handle);
    --outstanding.streams;
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return call(__func__, [&] {
    synchronize(resolve(handle));
    trim_pools();
  });
}

CUresult cuStreamQuery(CUstream handle) {
  return call(__func__, [&] {
    Stream& stream = resolve(handle);
    Context& context = *stream.context;
    const bool done = poll(completion(stream));
    context.healthy();
    return done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuStreamGetFlags(CUstream handle, unsigned* flags) {
  return call(__func__, [&] { deref(flags) = resolve(handle).flags; });
}

CUresult cuStreamGetPriority(CUstream handle, int* priority) {
  return call(__func__, [&] { deref(priority) = resolve(handle).priority; });
}

CUresult cuStreamGetId(CUstream handle, unsigned long long* id) {
  return call(__func__, [&] { deref(id) = resolve(handle).id; });
}

CUresult cuStreamGetDevice(CUstream handle, CUdevice* out) {
  return call(__func__, [&] { deref(out) = resolve(handle).context->device->ordinal; });
}

CUresult cuStreamGetCtx(CUstream handle, CUcontext* out) {
  return call(__func__, [&] { deref(out) = resolve(handle).context->handle; });
}

CUresult cuStreamGetCtx_v2(CUstream handle, CUcontext* out, CUgreenCtx* green) {
  return call(__func__, [&] {
    set_optional(out, resolve(handle).context->handle);
    set_optional(green, nullptr);
  });
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void* data) {
  return call(__func__, [&] {
    REQUIRE(function, INVALID_VALUE, "the host function is null");
    submit(resolve(handle), {Action::Kind::host_function, [function, data] { function(data); }});
  });
}

CUresult cuStreamAddCallback(CUstream handle, CUstreamCallback callback, void* data, unsigned flags) {
  return call(__func__, [&] {
    Stream& stream = resolve(handle);
    REQUIRE(callback && flags == 0, INVALID_VALUE, "the callback is null or the flags are not 0");
    if (stream.capture)
      invalidate(*stream.capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "only cuLaunchHostFunc can be captured");
    submit(stream, {Action::Kind::callback, [=] { callback(handle, status_for_callback, data); }});
  });
}
