// The `cuda` device: it compiles with NVRTC, launches through the driver, and reads the reports of failed launches.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cube/codegen/cuda/reports.hpp>
#include <cube/devices/cuda/memory.hpp>
#include <cube/devices/cuda/program.hpp>
#include <cube/devices/cuda/tensor_map.hpp>
#include <cube/runtime/launch/pack_info.hpp>
#include <cube/runtime/launch/plan.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <string>
#include <vector>

namespace cube::detail::cuda {

inline bool wants_cubin() { return !environment_chooses("CUBE_CUDA_IMAGE", "ptx", "cubin"); }

#if CUBE_DETAIL_HAS_CUDA

class CudaBackend final : public CudaMemory {
 public:
  explicit CudaBackend(int ordinal)
      : CudaMemory(ordinal), target_(find_target()), nvrtc_(Nvrtc::get(driver.major_version())) {
    open_alarm();
  }

  Target target() const override { return target_; }
  std::string model() const override { return context.model(); }
  u32 multiprocessors() const override { return multiprocessors_; }
  std::string description() const override {
    return text(
        {model(), " (sm_", target_.architecture(), ", driver ", driver.version(), ", NVRTC ", nvrtc_.version(), ")"});
  }

  std::shared_ptr<Program> load(ir::Function& traced) override {
    return std::make_shared<CudaProgram>(context, Build(traced, nvrtc_, wants_cubin()),
                                         traced.signature.source != nullptr);
  }

  void launch(Program& erased, const Invocation& invocation) override {
    const Context::CurrentUnderLock current(context);
    const auto& program = static_cast<const CudaProgram&>(erased);
    const ir::InfoLayout& layout = program.info_layout;
    u64 own_info[ir::max_parameter_bytes / sizeof(u64)];
    u64* const info = layout.through_pointer ? reinterpret_cast<u64*>(host_pointer(invocation.pinned_info)) : own_info;
    pack_info(layout, invocation.arguments, {invocation.log, alarm_on_device_, invocation.serial, program.id, 0}, info);
    if (layout.through_pointer) copy(invocation.stream, invocation.device_info, invocation.pinned_info, layout.bytes);

    const void* parameters[max_buffers + 1 + ir::max_tensor_maps];
    const void** next = list_parameters(invocation.arguments, program.is_foreign ? info : nullptr, parameters);
    if (layout.bytes != 0) *next++ = layout.through_pointer ? &invocation.device_info : info;
    CUtensorMap maps[ir::max_tensor_maps];
    CUtensorMap* map = maps;
    for (const ir::TileSource& source : program.tile_sources) {
      if (!source.has_map()) continue;
      encode_tensor_map(context, target_, source, invocation.arguments[source.parameter], *map);
      *next++ = map++;
    }

    const Dim3 &cubes = invocation.cubes, &units = invocation.units;
    const CUresult result = driver.cuLaunchKernel(
        program.function, static_cast<u32>(cubes.x), static_cast<u32>(cubes.y), static_cast<u32>(cubes.z),
        static_cast<u32>(units.x), static_cast<u32>(units.y), static_cast<u32>(units.z), program.dynamic_shared_bytes,
        as_stream(invocation.stream), const_cast<void**>(parameters), nullptr);
    if (result != CUDA_SUCCESS) program.check_launch(result, units);
  }

  u64 log_bytes() const override { return sizeof(ReportLog); }
  u64 log_capacity() const override { return ReportLog::capacity; }
  bool has_news() override {
    return alarm_ != nullptr && !is_forked() && __atomic_load_n(alarm_, __ATOMIC_ACQUIRE) != 0;
  }

  void take_failures(void* stream, Span<u64> logs, std::vector<Failure>& found) override {
    std::vector<ReportLog> room(1);
    ReportLog& log = room[0];
    for (const u64 address : logs) {
      copy(stream, address_of(&log), address, offsetof(ReportLog, entries));
      finish_copy(stream);
      if (log.count == 0) continue;
      copy(stream, address_of(log.entries), address + offsetof(ReportLog, entries),
           std::min<u64>(log.count, ReportLog::capacity) * sizeof(ReportLog::Entry));
      finish_copy(stream);
      zero(stream, address + offsetof(ReportLog, count), sizeof log.count);
      decode(log, found);
      finish_copy(stream);
    }
    *alarm_ = 0;
  }

  void take_last_failures(Span<u64> logs, std::vector<Failure>& found) override {
    if (!has_news()) return;
    if (survives_reset()) quietly([&] { read_after_reset(logs, found); });
    if (!found.empty()) return;
    fail<DeviceError>({"a launch on cuda:", context.ordinal,
                       " failed, and a reset of the GPU lost its report. To see it, sync before the reset"});
  }

  void shut_down() noexcept override {
    alarm_ = nullptr;
    context.close();
  }

 private:
  using ReportLog = codegen::cuda::ReportLog;

  Target find_target() const {
    const int architecture = 10 * context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                             context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (architecture < oldest_architecture) {
      fail<DeviceError>(
          {"the ", context.model(), " is sm_", architecture, ", and cube needs sm_", oldest_architecture, " or later"});
    }
    Capabilities gpu = cuda_capabilities(architecture);
    gpu.max_shared_bytes = static_cast<u32>(context.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN));
    return make_target(gpu);
  }

  /// The page is cube's own and is never unmapped, since it is read without asking whether the GPU has been reset.
  void open_alarm() {
    const auto bytes = static_cast<std::size_t>(getpagesize());
    void* const page = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (page == MAP_FAILED) fail<OutOfMemory>({"there was no room for a page of the host's memory"});
    madvise(page, bytes, MADV_DONTFORK);  // Copying on write would part it from the page that the GPU writes.
    alarm_ = new (page) u32(0);
    const Current current(context);
    context.check_room(driver.cuMemHostRegister(page, bytes, CU_MEMHOSTREGISTER_DEVICEMAP), "pinning a page");
    context.own(Context::Kind::registered, page);
    context.check(driver.cuMemHostGetDevicePointer(&alarm_on_device_, page, 0), "mapping a page");
  }

  void read_after_reset(Span<u64> logs, std::vector<Failure>& found) {
    found.clear();
    context.in_successor([&] {
      std::vector<ReportLog> room(1);
      ReportLog& log = room[0];
      for (const u64 address : logs) {
        context.check(driver.cuMemcpyAsync(address_of(&log), address, sizeof log, CU_STREAM_LEGACY), "copying");
        context.check(driver.cuStreamSynchronize(CU_STREAM_LEGACY), "waiting for the GPU");
        decode(log, found);
      }
    });
  }

  void decode(const ReportLog& log, std::vector<Failure>& found) {
    for (u64 i = 0; i < log.count && i < ReportLog::capacity; ++i) {
      const ReportLog::Entry& entry = log.entries[i];
      const std::shared_ptr<Program> known = programs.find(entry.program);
      const auto* const program = static_cast<const CudaProgram*>(known.get());
      if (program == nullptr || entry.site >= program->sites.size()) {
        fail<DeviceError>(
            {"an unchecked access has overwritten the bounds reports. To find it, run with CUBE_DEVICE=check"});
      }
      const ir::FaultSite& site = program->sites[entry.site];
      found.push_back({entry.launch, entry.launch, site.describe(program->name, entry.index, entry.size), site.kind});
    }
    if (log.count > ReportLog::capacity) {
      found.push_back({found.back().last_launch + 1, log.latest,
                       text({log.count - ReportLog::capacity,
                             " more launches of one graph failed, too many to tell apart. Capture fewer at a time"})});
    }
  }

  Target target_;
  const u32 multiprocessors_ = static_cast<u32>(context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
  const Nvrtc& nvrtc_;
  u32* alarm_ = nullptr;  // A failing launch sets it, so a sync after sound ones need not read any log.
  CUdeviceptr alarm_on_device_ = 0;
};

inline std::unique_ptr<Backend> open_backend(int ordinal) { return std::make_unique<CudaBackend>(ordinal); }
inline int gpu_count() { return Driver::get().gpu_count(); }
inline std::string describe_driver() { return text({"CUDA ", Driver::get().version(), ", ", Driver::get().path()}); }

/// The one that launches use on this machine, or without a GPU the newest.
inline const Nvrtc& usual_nvrtc() {
  int major = newest_major_version;
  try {
    major = Driver::get().major_version();
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
  }
  return Nvrtc::get(major);
}

#else

inline std::unique_ptr<Backend> open_backend(int /*ordinal*/) { fail<DeviceError>({built_without_toolkit}); }
inline int gpu_count() { fail<DeviceError>({built_without_toolkit}); }
inline std::string describe_driver() { fail<DeviceError>({built_without_toolkit}); }
inline const Nvrtc& usual_nvrtc() { return Nvrtc::get(); }

#endif

}  // namespace cube::detail::cuda
