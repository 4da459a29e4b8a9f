// Captures a stream's work in a CUDA graph, and replays it.
#pragma once

#include <cstddef>
#include <cube/codegen/report_log.hpp>
#include <cube/devices/cuda/context.hpp>
#include <cube/devices/cuda/memory_pool.hpp>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

/// The mode is relaxed, since compiling and allocating must go on during the capture, in this thread and in others.
inline void begin_capture(const Context& context, void* stream) {
  const Context::Current current(context);
  context.check(context.driver.cuStreamBeginCapture(as_stream(stream), CU_STREAM_CAPTURE_MODE_RELAXED),
                "beginning a capture");
}

/// Returns the executable graph, or null if the capture is only to be abandoned.
inline void* end_capture(Context& context, MemoryPool& memory, void* stream, bool is_wanted) {
  const Context::Current current(context);
  CUgraph graph = nullptr;
  CUgraphExec executable = nullptr;
  CUresult result = context.driver.cuStreamEndCapture(as_stream(stream), &graph);
  if (result == CUDA_SUCCESS && is_wanted) {
    result = context.driver.cuGraphInstantiateWithFlags(&executable, graph, 0);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      context.try_cleanup([&] { memory.trim(); });
      result = context.driver.cuGraphInstantiateWithFlags(&executable, graph, 0);
    }
  }
  if (graph != nullptr)
    context.try_cleanup([&] { context.check(context.driver.cuGraphDestroy(graph), "destroying a captured graph"); });
  if (!is_wanted) return nullptr;
  context.check_allocation(result, "making a graph of a capture");
  return context.own(Context::Kind::graph, executable);
}

/// The graph's launches are numbered from 1, and report to `log` with `serial` added to that. `log` may be 0.
inline void replay(const Context& context, void* stream, void* graph, u64 log, u64 serial) {
  const Context::Current current(context);
  const auto store_word = [&](u64 offset, u64 word) {
    const u64 address = log + offsetof(codegen::ReportLog, base) + offset;
    context.check(context.driver.cuMemsetD32Async(address, static_cast<u32>(word), 1, as_stream(stream)),
                  "numbering a replay");
  };
  if (log != 0) {
    store_word(0, serial);
    // The upper half stays zero for the first four billion launches.
    if (serial >> 32 != 0) store_word(sizeof(u32), serial >> 32);
  }
  context.check_allocation(context.driver.cuGraphLaunch(static_cast<CUgraphExec>(graph), as_stream(stream)),
                           "replaying a graph");
}

}  // namespace cube::detail::cuda

#endif
