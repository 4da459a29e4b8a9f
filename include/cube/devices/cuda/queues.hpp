// The part of the `cuda` device that orders work: streams, events and graphs.
#pragma once

#include <cstddef>
#include <cube/codegen/cuda/reports.hpp>
#include <cube/devices/cuda/context.hpp>
#include <cube/runtime/seam.hpp>
#include <mutex>
#include <vector>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

inline CUstream as_stream(void* stream) { return static_cast<CUstream>(stream); }
inline CUevent as_event(void* event) { return static_cast<CUevent>(event); }

class CudaQueues : public Backend {
 public:
  explicit CudaQueues(int ordinal) : context(*this, ordinal), driver(context.driver) {}

  bool is_queued() const final { return true; }

  /// A blocking one, so the driver orders it with the legacy default stream, where cudaMemcpy and most libraries work.
  void* open_stream() final { return create_stream(CU_STREAM_DEFAULT); }
  /// Capturing a blocking one would make the legacy stream unusable meanwhile.
  void* open_capture_stream() final { return create_stream(CU_STREAM_NON_BLOCKING); }
  void close_stream(void* stream) noexcept final { context.give_back(stream); }
  void sync_stream(void* stream) final { context.sync(stream); }

  void check_foreign_stream(void* stream) final {
    if (stream == CU_STREAM_PER_THREAD || (stream == nullptr && has_per_thread_streams)) {
      fail<Unsupported>({"the per-thread stream", stream == nullptr ? ", which null stands for in this program," : "",
                         " cannot be wrapped, as it is another stream in each thread. Wrap a stream that you have "
                         "created, or cudaStreamLegacy"});
    }
    if (is_captured(stream)) refuse_foreign_capture();
    const Current current(context);
    CUcontext owner = nullptr;
    context.check(driver.cuStreamGetCtx(as_stream(stream), &owner), "examining a foreign stream");
    if (owner != context.handle) {
      fail<LaunchError>({"this stream is not of the primary context of cuda:", context.ordinal,
                         ". Wrap it for the device on which it was made"});
    }
  }

  bool is_captured(void* stream) final {
    const CurrentInSameMode current(context);
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult result = driver.cuStreamIsCapturing(as_stream(stream), &status);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
    context.check(result, "asking whether a stream is captured");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  void wait_for_thread_stream(void* stream) final {
    if (is_captured(CU_STREAM_PER_THREAD)) refuse_foreign_capture();
    if (thread_event_ == nullptr) thread_event_ = open_event(false);
    record(CU_STREAM_PER_THREAD, thread_event_);
    wait(stream, thread_event_);
  }
  void make_thread_stream_wait(void* event) final { wait(CU_STREAM_PER_THREAD, event); }

  void run_foreign(FunctionRef<void()> work) final {
    const CurrentInSameMode current(context);
    work();
  }

  void check_usable() final { context.check_usable(); }

  /// Events are kept for reuse until the process ends.
  void* open_event(bool is_timed) final {
    {
      const std::lock_guard lock(mutex_);
      if (std::vector<void*>& spare = spare_events_[is_timed]; !spare.empty()) {
        void* const event = spare.back();
        spare.pop_back();
        return event;
      }
    }
    const Current current(context);
    CUevent event = nullptr;
    context.check(driver.cuEventCreate(&event, is_timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
                  "creating an event");
    return context.own(Context::Kind::event, event);
  }
  void close_event(void* event, bool is_timed) noexcept final {
    if (is_forked()) return;
    const std::lock_guard lock(mutex_);
    spare_events_[is_timed].push_back(event);
  }

  void record(void* stream, void* event) final {
    const CurrentInSameMode current(context);
    context.check(driver.cuEventRecord(as_event(event), as_stream(stream)), "recording an event");
  }
  void wait(void* stream, void* event) final {
    const CurrentInSameMode current(context);
    context.check(driver.cuStreamWaitEvent(as_stream(stream), as_event(event), 0), "ordering two streams");
  }
  void sync_event(void* event) final {
    const Current current(context);
    context.check(driver.cuEventSynchronize(as_event(event)), "waiting for the GPU");
  }
  bool is_done(void* event) final {
    const Current current(context);
    const CUresult result = driver.cuEventQuery(as_event(event));
    if (result != CUDA_ERROR_NOT_READY) context.check(result, "asking after an event");
    return result == CUDA_SUCCESS;
  }
  f64 seconds_between(void* earlier, void* later) final {
    const Current current(context);
    float milliseconds = 0;
    context.check(driver.elapsed_time(&milliseconds, as_event(earlier), as_event(later)), "reading a time");
    return 1e-3 * milliseconds;
  }

  /// Relaxed, since compiling and allocating must go on meanwhile, in this thread and in others.
  void begin_capture(void* stream) final {
    const Current current(context);
    context.check(driver.cuStreamBeginCapture(as_stream(stream), CU_STREAM_CAPTURE_MODE_RELAXED),
                  "beginning a capture");
  }

  void* end_capture(void* stream, bool is_wanted) final {
    const Current current(context);
    CUgraph graph = nullptr;
    CUgraphExec ready = nullptr;
    CUresult result = driver.cuStreamEndCapture(as_stream(stream), &graph);
    if (result == CUDA_SUCCESS && is_wanted) {
      result = driver.cuGraphInstantiateWithFlags(&ready, graph, 0);
      if (result == CUDA_ERROR_OUT_OF_MEMORY) {
        quietly([&] { trim(); });
        result = driver.cuGraphInstantiateWithFlags(&ready, graph, 0);
      }
    }
    if (graph != nullptr) quietly([&] { context.check(driver.cuGraphDestroy(graph), "destroying a captured graph"); });
    if (!is_wanted) return nullptr;
    context.check_room(result, "making a graph of a capture");
    return context.own(Context::Kind::graph, ready);
  }

  void replay(void* stream, void* graph, u64 log, u64 serial) final {
    const Current current(context);
    // The upper half stays zero for the first four billion launches.
    for (u64 half = 0; log != 0 && half <= (serial >> 32 != 0 ? 1U : 0U); ++half) {
      context.check(driver.cuMemsetD32Async(log + offsetof(codegen::cuda::ReportLog, base) + 4 * half,
                                            static_cast<u32>(serial >> (32 * half)), 1, as_stream(stream)),
                    "numbering a replay");
    }
    context.check_room(driver.cuGraphLaunch(static_cast<CUgraphExec>(graph), as_stream(stream)), "replaying a graph");
  }
  void close_graph(void* graph) noexcept final { context.give_back(graph); }

 protected:
  using Current = Context::Current;
  using CurrentInSameMode = Context::CurrentInSameMode;

  Context context;
  const Driver& driver;

 private:
  void* create_stream(unsigned flags) {
    const Current current(context);
    CUstream stream = nullptr;
    context.check_room(driver.cuStreamCreate(&stream, flags), "creating a stream");
    return context.own(Context::Kind::stream, stream);
  }

  void* thread_event_ = nullptr;  // under the device's lock
  Mutex mutex_;
  std::vector<void*> spare_events_[2];
};

}  // namespace cube::detail::cuda

#endif
