// Stream capture: recording work into a graph, and the calls that are illegal meanwhile.
#pragma once

#include "stream.hpp"

namespace simgpu::driver {

struct GraphAllocation;

struct Node {
  Action action;
  Context* context;
  std::vector<std::size_t> after;  // indices of earlier nodes
};

struct Graph {
  std::vector<Node> nodes;
  std::vector<std::shared_ptr<GraphAllocation>> allocations;
};

struct Capture {
  std::uint64_t id = fresh_handle();
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id thread = std::this_thread::get_id();
  std::vector<Stream*> streams;  // the one that began it comes first
  bool invalidated = false;
  Graph graph;
};

// What an event holds when its record was captured.
struct CapturePoint {
  std::weak_ptr<Capture> capture;
  std::vector<std::size_t> frontier;
};

void record(Stream& stream, Action action);
CapturePoint capture_point(Stream& stream);
void join_capture(Stream& stream, const CapturePoint& point);
void abandon_capture(Stream& stream);  // the stream is being destroyed

// Each of these invalidates the captures in its way and refuses the call.
[[noreturn]] void invalidate(Capture& capture, CUresult code, const char* why);
void forbid_unsafe_call();                              // allocation, waiting: depends on the capture modes
void forbid_implicit_dependency(const Stream& stream);  // the legacy stream, while a blocking one captures
void forbid_while_capturing_in(const Context& context);

CUgraph register_graph(Graph graph);

}  // namespace simgpu::driver
