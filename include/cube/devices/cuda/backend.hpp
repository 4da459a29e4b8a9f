// The `cuda` device: implements Backend with the CUDA Driver API.
#pragma once

#include <cube/core/cuda_capabilities.hpp>
#include <cube/devices/cuda/build.hpp>
#include <cube/devices/cuda/context.hpp>
#include <cube/devices/cuda/event_pool.hpp>
#include <cube/devices/cuda/failure_reader.hpp>
#include <cube/devices/cuda/foreign_objects.hpp>
#include <cube/devices/cuda/graphs.hpp>
#include <cube/devices/cuda/memory_pool.hpp>
#include <cube/devices/cuda/nvrtc.hpp>
#include <cube/devices/cuda/program.hpp>
#include <cube/devices/cuda/tensor_map.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/launch/pack_info.hpp>
#include <cube/runtime/launch/plan.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <string>
#include <vector>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int ordinal) : context_(*this, ordinal) {}

  Target target() const override { return target_; }
  std::string model() const override { return context_.model(); }
  u32 multiprocessors() const override { return multiprocessors_; }
  std::string description() const override {
    return text(
        {model(), " (sm_", target_.architecture(), ", driver ", driver_.version(), ", NVRTC ", nvrtc_.version(), ")"});
  }
  bool is_gpu() const override { return true; }
  bool has_peer_copies() const override { return true; }

  // Kernels

  std::shared_ptr<Program> load(ir::Function& traced) override {
    return std::make_shared<CudaProgram>(context_, Build(traced, nvrtc_, wants_cubin()),
                                         traced.signature.source != nullptr);
  }

  void launch(Program& erased, const Invocation& invocation) override {
    const Context::CurrentUnderLock current(context_);
    const auto& program = static_cast<const CudaProgram&>(erased);
    const ir::InfoLayout& layout = program.info_layout;
    u64 info_on_stack[cuda_parameter_bytes / sizeof(u64)];
    u64* const info =
        layout.through_pointer ? reinterpret_cast<u64*>(host_pointer(invocation.pinned_info)) : info_on_stack;
    pack_info(layout, invocation.arguments,
              {invocation.log, failures_.flag_on_device(), invocation.serial, program.id, 0}, info);
    if (layout.through_pointer) copy(invocation.stream, invocation.device_info, invocation.pinned_info, layout.bytes);

    const void* parameters[max_buffers_in(cuda_parameter_bytes) + 1 + ir::max_tensor_maps];
    const void** next = list_parameters(invocation.arguments, program.is_foreign ? info : nullptr, parameters);
    if (layout.bytes != 0) *next++ = layout.through_pointer ? &invocation.device_info : info;
    CUtensorMap maps[ir::max_tensor_maps];
    CUtensorMap* map = maps;
    for (const ir::TileSource& source : program.tile_sources) {
      if (!source.has_map()) continue;
      encode_tensor_map(context_, target_, source, invocation.arguments[source.parameter], *map);
      *next++ = map++;
    }

    const Dim3 &cubes = invocation.cubes, &units = invocation.units;
    const CUresult result = driver_.cuLaunchKernel(
        program.function, static_cast<u32>(cubes.x), static_cast<u32>(cubes.y), static_cast<u32>(cubes.z),
        static_cast<u32>(units.x), static_cast<u32>(units.y), static_cast<u32>(units.z), program.dynamic_shared_bytes,
        as_stream(invocation.stream), const_cast<void**>(parameters), nullptr);
    if (result != CUDA_SUCCESS) program.check_launch(result, units);
  }

  // Streams and events

  /// A blocking stream, which the driver orders with the legacy default stream that most libraries use.
  void* open_stream() override { return create_stream(CU_STREAM_DEFAULT); }
  /// Capturing a blocking stream would make the legacy stream unusable during the capture.
  void* open_capture_stream() override { return create_stream(CU_STREAM_NON_BLOCKING); }
  void close_stream(void* stream) noexcept override { context_.dispose(stream); }
  void sync_stream(void* stream) override { context_.sync(stream); }

  void* open_event(bool is_timed) override { return events_.take(is_timed); }
  void close_event(void* event, bool is_timed) noexcept override {
    if (!is_forked()) events_.put_back(event, is_timed);
  }
  void record(void* stream, void* event) override {
    const CurrentInSameMode current(context_);
    context_.check(driver_.cuEventRecord(as_event(event), as_stream(stream)), "recording an event");
  }
  void wait(void* stream, void* event) override {
    const CurrentInSameMode current(context_);
    context_.check(driver_.cuStreamWaitEvent(as_stream(stream), as_event(event), 0), "ordering two streams");
  }
  void sync_event(void* event) override {
    const Current current(context_);
    context_.check(driver_.cuEventSynchronize(as_event(event)), "waiting for the GPU");
  }
  bool is_done(void* event) override {
    const Current current(context_);
    const CUresult result = driver_.cuEventQuery(as_event(event));
    if (result != CUDA_ERROR_NOT_READY) context_.check(result, "querying an event");
    return result == CUDA_SUCCESS;
  }
  f64 seconds_between(void* earlier, void* later) override {
    const Current current(context_);
    float milliseconds = 0;
    context_.check(driver_.elapsed_time(&milliseconds, as_event(earlier), as_event(later)), "reading a time");
    return 1e-3 * milliseconds;
  }

  // Graphs

  void begin_capture(void* stream) override { cuda::begin_capture(context_, stream); }
  void* end_capture(void* stream, bool is_wanted) override {
    return cuda::end_capture(context_, memory_, stream, is_wanted);
  }
  void replay(void* stream, void* graph, u64 log, u64 serial) override {
    cuda::replay(context_, stream, graph, log, serial);
  }
  void close_graph(void* graph) noexcept override { context_.dispose(graph); }

  // Memory

  u64 allocate(void* stream, u64 bytes, bool zeroed) override {
    const u64 address = memory_.allocate(stream, bytes);
    try {
      if (zeroed) zero(stream, address, bytes);
    } catch (const Error&) {
      try_cleanup([&] { release(stream, address); });
      throw;
    }
    return address;
  }
  void release(void* stream, u64 address) override { memory_.release(stream, address); }
  void trim() override { memory_.trim(); }
  void describe_memory(MemoryUsage& usage) override { memory_.describe(usage); }

  /// With unified addressing, which every 64-bit Linux has, all GPUs reach it at this same address.
  u64 allocate_pinned(u64 bytes) override {
    const Current current(context_);
    void* memory = nullptr;
    context_.check_allocation(
        driver_.cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
        text({"pinning ", bytes, " bytes of the host's memory"}).c_str());
    context_.add_user();
    return address_of(memory);
  }
  void release_pinned(u64 address) noexcept override {
    context_.dispose(Context::Kind::pinned, host_pointer(address));
    context_.remove_user();
  }

  void zero(void* stream, u64 address, u64 bytes) override {
    const Current current(context_);
    context_.check(driver_.cuMemsetD8Async(address, 0, bytes, as_stream(stream)), "zeroing a buffer");
  }

  void copy(void* stream, u64 to, u64 from, u64 bytes) override {
    const Current current(context_);
    context_.check(driver_.cuMemcpyAsync(to, from, bytes, as_stream(stream)), "copying");
  }

  void copy_between(void* stream, Backend& to_side, u64 to, Backend& from_side, u64 from, u64 bytes) override {
    const Current current(context_);
    context_.check(
        driver_.cuMemcpyPeerAsync(to, static_cast<CudaBackend&>(to_side).context_.handle, from,
                                  static_cast<CudaBackend&>(from_side).context_.handle, bytes, as_stream(stream)),
        "copying between GPUs");
  }

  void finish_copy(void* stream) override {
    try {
      context_.sync(stream);
    } catch (const Error&) {
      try_cleanup([&] { context_.sync(stream); });
      throw;
    }
  }

  // Working alongside other CUDA code

  void check_foreign_memory(u64 address, u64 bytes) override { cuda::check_foreign_memory(context_, address, bytes); }
  void check_foreign_stream(void* stream) override { cuda::check_foreign_stream(context_, stream); }
  bool is_captured(void* stream) override { return cuda::is_captured(context_, stream); }

  void wait_for_thread_stream(void* stream) override {
    if (is_captured(CU_STREAM_PER_THREAD)) refuse_foreign_capture();
    if (thread_event_ == nullptr) thread_event_ = open_event(false);
    record(CU_STREAM_PER_THREAD, thread_event_);
    wait(stream, thread_event_);
  }
  void make_thread_stream_wait(void* event) override { wait(CU_STREAM_PER_THREAD, event); }

  void run_foreign(FunctionRef<void()> work) override {
    const CurrentInSameMode current(context_);
    work();
  }

  void check_usable() override { context_.check_usable(); }

  // Failures

  u64 report_log_bytes() const override { return sizeof(ReportLog); }
  u64 report_log_capacity() const override { return ReportLog::capacity; }
  bool has_pending_failures() override { return failures_.has_failures(); }
  void take_failures(void* stream, Span<u64> logs, std::vector<Failure>& found) override {
    failures_.take(stream, logs, found);
  }

  void take_last_failures(Span<u64> logs, std::vector<Failure>& found) override {
    if (!has_pending_failures()) return;
    if (memory_.survives_reset()) try_cleanup([&] { failures_.read_after_reset(logs, found); });
    if (!found.empty()) return;
    fail<DeviceError>({"a launch on cuda:", context_.ordinal,
                       " failed, and a reset of the GPU lost its report. To see it, sync before the reset"});
  }

  void shut_down() noexcept override {
    failures_.shut_down();
    context_.close();
  }

 private:
  using Current = Context::Current;
  using CurrentInSameMode = Context::CurrentInSameMode;

  Target find_target() const {
    const int architecture = 10 * context_.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                             context_.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (architecture < oldest_architecture) {
      fail<DeviceError>({"the ", context_.model(), " is sm_", architecture, ", and cube needs sm_", oldest_architecture,
                         " or later"});
    }
    Capabilities gpu = cuda_capabilities(architecture);
    gpu.max_shared_bytes = static_cast<u32>(context_.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
    return make_target(gpu);
  }

  void* create_stream(unsigned flags) {
    const Current current(context_);
    CUstream stream = nullptr;
    context_.check_allocation(driver_.cuStreamCreate(&stream, flags), "creating a stream");
    return context_.own(Context::Kind::stream, stream);
  }

  Context context_;
  const Driver& driver_ = context_.driver;
  EventPool events_{context_};
  MemoryPool memory_{context_};
  const Target target_ = find_target();
  const u32 multiprocessors_ = static_cast<u32>(context_.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  const Nvrtc& nvrtc_ = Nvrtc::get(driver_.major_version());
  FailureReader failures_{*this, context_};
  void* thread_event_ = nullptr;  // guarded by the device's lock
};

}  // namespace cube::detail::cuda

#endif
