// The stream capture entry points, and the rules that invalidate a capture.
#include "capture.hpp"

#include <algorithm>

namespace simgpu::driver {
namespace {

auto& captures = never_destroyed<std::vector<std::shared_ptr<Capture>>>();
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void check_mode(CUstreamCaptureMode mode) {
  REQUIRE(static_cast<unsigned>(mode) <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE, "bad capture mode %d", mode);
}

Capture& valid(Capture& capture) {
  REQUIRE(!capture.invalidated, STREAM_CAPTURE_INVALIDATED, "an earlier call invalidated the capture");
  return capture;
}

template <class Predicate>
void invalidate_if(Predicate affected, CUresult code, const char* why) {
  bool any = false;
  for (const auto& capture : captures)
    if (affected(*capture)) any = capture->invalidated = true;
  if (any) refuse(code, "%s; the capture is now invalid", why);
}

bool blocks_legacy_stream(const Capture& capture, const Context* context) {
  return std::ranges::any_of(capture.streams, [&](Stream* s) { return s->context == context && s->blocking(); });
}

// `capture` must not be one of the streams' own pointers, which this clears.
void end_capture(const std::shared_ptr<Capture>& capture) {
  for (Stream* stream : capture->streams) {
    stream->capture = nullptr;
    stream->frontier.clear();
  }
  std::erase(captures, capture);
}

// Whether the origin stream's frontier depends on every node.
bool all_joined(const Capture& capture) {
  const auto& nodes = capture.graph.nodes;
  std::vector<bool> reached(nodes.size());
  for (const std::size_t index : capture.streams.front()->frontier) reached[index] = true;
  for (std::size_t i = nodes.size(); i-- > 0;) {
    if (!reached[i]) return false;
    for (const std::size_t earlier : nodes[i].after) reached[earlier] = true;
  }
  return true;
}

void get_capture_info(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, bool wants_nodes) {
  const Stream& stream = resolve(handle);
  if (stream.legacy())
    for (const auto& capture : captures)
      REQUIRE(!blocks_legacy_stream(*capture, stream.context), STREAM_CAPTURE_IMPLICIT,
              "the legacy stream is unusable while a blocking stream captures");
  REQUIRE(!stream.capture || !wants_nodes, NOT_SUPPORTED, "simgpu does not expose a graph under construction");
  deref(status) = !stream.capture               ? CU_STREAM_CAPTURE_STATUS_NONE
                  : stream.capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (stream.capture) set_optional(id, stream.capture->id);
}

}  // namespace

void record(Stream& stream, Action action) {
  auto& nodes = valid(*stream.capture).graph.nodes;
  nodes.push_back({std::move(action), stream.context, stream.frontier});
  stream.frontier = {nodes.size() - 1};
}

CapturePoint capture_point(Stream& stream) {
  valid(*stream.capture);
  return {stream.capture, stream.frontier};
}

void join_capture(Stream& stream, const CapturePoint& point) {
  const auto capture = point.capture.lock();
  REQUIRE(capture, CAPTURED_EVENT, "the event was last recorded in a capture that has ended");
  valid(*capture);
  if (stream.legacy()) invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot capture");
  if (!stream.capture) {
    stream.capture = capture;
    capture->streams.push_back(&stream);
  } else if (stream.capture != capture) {
    stream.capture->invalidated = true;
    invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "the stream and the event are in different captures");
  }
  for (const std::size_t index : point.frontier)
    if (std::ranges::count(stream.frontier, index) == 0) stream.frontier.push_back(index);
}

void abandon_capture(Stream& stream) {
  const auto capture = std::exchange(stream.capture, nullptr);
  if (!capture) return;
  if (capture->streams.front() == &stream) return end_capture(capture);
  std::erase(capture->streams, &stream);
}

void invalidate(Capture& capture, CUresult code, const char* why) {
  capture.invalidated = true;
  refuse(code, "%s; the capture is now invalid", why);
}

void forbid_unsafe_call() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  const auto affected = [](const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
  };
  invalidate_if(affected, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this call is unsafe while a stream captures");
}

void forbid_implicit_dependency(const Stream& stream) {
  if (captures.empty() || !stream.legacy()) return;
  invalidate_if([&](const Capture& capture) { return blocks_legacy_stream(capture, stream.context); },
                CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would wait for a blocking stream that captures");
}

void forbid_while_capturing_in(const Context& context) {
  const auto affected = [&](const Capture& capture) {
    return std::ranges::any_of(capture.streams, [&](Stream* stream) { return stream->context == &context; });
  };
  invalidate_if(affected, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a stream of this context is capturing");
}

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuStreamBeginCapture_v2(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    Stream& stream = resolve(handle);
    check_mode(mode);
    REQUIRE(!stream.legacy(), STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot capture");
    REQUIRE(!stream.capture, ILLEGAL_STATE, "the stream is already capturing");
    stream.capture = captures.emplace_back(std::make_shared<Capture>());
    stream.capture->mode = mode;
    stream.capture->streams = {&stream};
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* out) {
  return call(__func__, [&] {
    Stream& stream = resolve(handle);
    deref(out) = nullptr;
    const auto capture = stream.capture;
    REQUIRE(capture, ILLEGAL_STATE, "the stream is not capturing");
    if (capture->streams.front() != &stream)
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "another stream began this capture");
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != std::this_thread::get_id())
      invalidate(*capture, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began this capture");
    const bool joined = all_joined(*capture);
    end_capture(capture);
    valid(*capture);
    REQUIRE(joined, STREAM_CAPTURE_UNJOINED, "work forked to another stream was never joined back");
    *out = register_graph(std::move(capture->graph));
  });
}

CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
  return call(__func__, [&] { get_capture_info(handle, status, nullptr, false); });
}

CUresult cuStreamGetCaptureInfo_v2(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                   const CUgraphNode** nodes, size_t* count) {
  return call(__func__, [&] { get_capture_info(handle, status, id, graph || nodes || count); });
}

CUresult cuStreamGetCaptureInfo_v3(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id, CUgraph* graph,
                                   const CUgraphNode** nodes, const CUgraphEdgeData** edges, size_t* count) {
  return call(__func__, [&] { get_capture_info(handle, status, id, graph || nodes || edges || count); });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(__func__, [&] {
    check_mode(deref(mode));
    std::swap(*mode, thread_mode);
  });
}
