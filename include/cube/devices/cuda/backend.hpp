// The `cuda` device: NVRTC and the Driver API.
#pragma once

#include <cstddef>
#include <cube/codegen/cuda/reports.hpp>
#include <cube/core/seq.hpp>
#include <cube/devices/cuda/context.hpp>
#include <cube/devices/cuda/program.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/runtime/pack_info.hpp>
#include <memory>
#include <string>
#include <utility>

namespace cube::detail::cuda {

#if CUBE_DETAIL_HAS_CUDA

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int ordinal)
      : context_(ordinal),
        driver_(context_.driver),
        target_(find_target()),
        nvrtc_(Nvrtc::get(driver_.major_version())),
        log_(allocate(sizeof(ReportLog), true)) {}

  Target target() const override { return target_; }
  std::string description() const override {
    return text({context_.model(), " (sm_", target_.architecture(), ", driver ", driver_.version(), ", NVRTC ",
                 nvrtc_.version(), ")"});
  }

  u64 allocate(u64 bytes, bool zeroed) override {
    const CurrentContext current = context_.enter();
    const u64 address = context_.allocate(bytes);
    const CUresult result = zeroed ? driver_.cuMemsetD8Async(address, 0, bytes, context_.stream) : CUDA_SUCCESS;
    if (result != CUDA_SUCCESS) release(address);
    check(result, "zeroing a buffer");
    return address;
  }

  void release(u64 address) noexcept override { context_.release(address); }

  void write(u64 address, const void* from, u64 bytes) override {
    const CurrentContext current = context_.enter();
    check(driver_.cuMemcpyHtoDAsync(address, from, bytes, context_.stream), "uploading");
    synchronize();
  }

  void read(void* to, u64 address, u64 bytes) override {
    const CurrentContext current = context_.enter();
    check(driver_.cuMemcpyDtoHAsync(to, address, bytes, context_.stream), "downloading");
    synchronize();
  }

  std::shared_ptr<Program> load(ir::Function traced) override {
    const bool wants_cubin = !environment_chooses("CUBE_CUDA_IMAGE", "ptx", "cubin");
    return std::make_shared<CudaProgram>(context_, Build(traced, nvrtc_, wants_cubin));
  }

  void launch(const std::shared_ptr<Program>& erased, const Invocation& invocation) override {
    const CurrentContext current = context_.enter();
    const auto& program = static_cast<const CudaProgram&>(*erased);
    const ir::InfoLayout& layout = program.info_layout;
    const u32 position = keep_in_flight(erased);
    info_.resize(layout.bytes / sizeof(u64));
    pack_info(layout, invocation.arguments, {log_, invocation.serial, position, 0}, info_.begin());

    parameters_.clear();
    for (const Argument& argument : invocation.arguments) {
      if (argument.parameter.is_buffer()) parameters_.push_back(const_cast<u64*>(&argument.extent.address));
    }
    if (layout.through_pointer) upload_info(layout.bytes);
    if (layout.bytes != 0) parameters_.push_back(layout.through_pointer ? &uploaded_info_ : info_.begin());

    const Dim3 &cubes = invocation.cubes, &units = program.signature.geometry.units;
    const auto narrow = [](u64 checked) { return static_cast<unsigned>(checked); };
    const CUresult result = driver_.cuLaunchKernel(
        program.function, narrow(cubes.x), narrow(cubes.y), narrow(cubes.z), narrow(units.x), narrow(units.y),
        narrow(units.z), program.dynamic_shared_bytes, context_.stream, parameters_.begin(), nullptr);
    if (result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES) {
      fail<LaunchError>({program.prefix(), "a cube of ", volume(units),
                         " units needs more registers than the GPU has. Use smaller cubes"});
    }
    check(result, "launching");
  }

  Seq<Failure> wait() override {
    settle();
    return std::exchange(failures_, {});
  }

  void shut_down() noexcept override {
    for (u64* const address : {&log_, &uploaded_info_}) {
      if (*address != 0) release(std::exchange(*address, 0));
    }
    context_.close();
  }

 private:
  using ReportLog = codegen::cuda::ReportLog;

  /// A program that makes a new kernel for each launch and never syncs is made to wait after this many.
  static constexpr std::size_t max_programs_in_flight = 256;

  Target find_target() const {
    const int architecture = 10 * context_.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                             context_.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (architecture < oldest_architecture) {
      fail<DeviceError>({"the ", context_.model(), " is sm_", architecture, ", and cube needs sm_", oldest_architecture,
                         " or later"});
    }
    return make_target(true, architecture,
                       static_cast<u32>(context_.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)));
  }

  const CudaProgram& in_flight(std::size_t position) const {
    return static_cast<const CudaProgram&>(*in_flight_[position]);
  }

  /// A kernel's fault shows in whichever call comes next, so an error names the kernels that may be behind it.
  void check(CUresult result, const char* doing) const {
    if (result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY || in_flight_.empty())
      return driver_.check(result, doing);
    std::string names;
    for (std::size_t i = 0; i < in_flight_.size(); ++i) append_item(names, {quote(in_flight(i).signature.name)});
    fail<DeviceError>({"the CUDA driver failed while ", doing, ": ", driver_.describe(result),
                       ". The kernels launched since the last sync are ", names,
                       ". To find an unchecked access, run with CUBE_BOUNDS=report or CUBE_DEVICE=check"});
  }

  void synchronize() const { check(driver_.cuStreamSynchronize(context_.stream), "waiting for the GPU"); }

  /// A program must outlive its launches, and a report names it by its position here.
  u32 keep_in_flight(const std::shared_ptr<Program>& program) {
    for (std::size_t i = in_flight_.size(); i-- > 0;) {
      if (in_flight_[i] == program) return static_cast<u32>(i);
    }
    if (in_flight_.size() == max_programs_in_flight) settle();
    in_flight_.push_back(program);
    return static_cast<u32>(in_flight_.size() - 1);
  }

  /// One block serves all launches, since each copy to it waits in the stream for the launch before.
  void upload_info(u64 bytes) {
    if (bytes > uploaded_capacity_) {
      const u64 outgrown = std::exchange(uploaded_info_, context_.allocate(bytes));
      uploaded_capacity_ = bytes;
      if (outgrown != 0) release(outgrown);
    }
    // The driver has read pageable memory by the time that it returns.
    check(driver_.cuMemcpyHtoDAsync(uploaded_info_, info_.begin(), bytes, context_.stream),
          "uploading launch information");
  }

  void settle() {
    const CurrentContext current = context_.enter();
    bool may_have_failed = false;
    for (std::size_t i = 0; i < in_flight_.size(); ++i) may_have_failed |= in_flight(i).info_layout.has_report_header;
    if (may_have_failed) {
      collect_reports();
    } else {
      synchronize();
    }
    in_flight_.clear();
  }

  void collect_reports() {
    ReportLog log;
    read(&log, log_, sizeof log);
    if (log.count == 0) return;
    check(driver_.cuMemsetD8Async(log_, 0, offsetof(ReportLog, entries), context_.stream),
          "clearing the bounds reports");
    for (u64 i = 0; i < log.count && i < ReportLog::capacity; ++i) {
      const ReportLog::Entry& entry = log.entries[i];
      if (entry.program >= in_flight_.size() || entry.site >= in_flight(entry.program).sites.size()) {
        fail<DeviceError>(
            {"an unchecked access has overwritten the bounds reports. To find it, run with CUBE_DEVICE=check"});
      }
      const CudaProgram& program = in_flight(entry.program);
      const ir::FaultSite& site = program.sites[entry.site];
      failures_.push_back(
          {entry.launch, entry.launch, site.describe(program.signature.name, entry.index, entry.size), site.kind});
    }
    if (log.count > ReportLog::capacity) {
      failures_.push_back(
          {failures_.back().last_launch + 1, log.latest,
           text({log.count - ReportLog::capacity, " more launches failed, too many to tell apart. Sync more often"})});
    }
  }

  Context context_;
  const Driver& driver_;
  Target target_;
  const Nvrtc& nvrtc_;
  Seq<std::shared_ptr<Program>> in_flight_;
  Seq<Failure> failures_;
  u64 log_;
  u64 uploaded_info_ = 0, uploaded_capacity_ = 0;
  Seq<u64> info_;  // These two are reused, so that a launch allocates nothing.
  Seq<void*> parameters_;
};

inline std::unique_ptr<Backend> open_backend(int ordinal) { return std::make_unique<CudaBackend>(ordinal); }

#else

inline std::unique_ptr<Backend> open_backend(int /*ordinal*/) { fail<DeviceError>({built_without_toolkit}); }

#endif

}  // namespace cube::detail::cuda
