// Reads the reports that failed launches have left in the GPU's memory.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cube/codegen/cuda/reports.hpp>
#include <cube/devices/cuda/context.hpp>
#include <cube/devices/cuda/program.hpp>
#include <cube/runtime/backend.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <vector>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

/// A failing launch appends to a log on the GPU, and sets a flag in the host's memory. So a wait after launches that
/// all succeeded reads only that flag.
class FailureReader {
 public:
  using ReportLog = codegen::cuda::ReportLog;

  /// The flag has a page of its own that is never unmapped, since it is read without asking whether the GPU was reset.
  FailureReader(Backend& backend, Context& context) : backend_(backend), context_(context) {
    const auto bytes = static_cast<std::size_t>(getpagesize());
    void* const page = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (page == MAP_FAILED) fail<OutOfMemory>({"there was no room for a page of the host's memory"});
    madvise(page, bytes,
            MADV_DONTFORK);  // After a copy on write, the GPU would write to another page than the host reads.
    flag_ = new (page) u32(0);
    const Context::Current current(context);
    context.check_allocation(context.driver.cuMemHostRegister(page, bytes, CU_MEMHOSTREGISTER_DEVICEMAP),
                             "pinning a page");
    context.own(Context::Kind::registered, page);
    context.check(context.driver.cuMemHostGetDevicePointer(&flag_on_device_, page, 0), "mapping a page");
  }

  u64 flag_on_device() const { return flag_on_device_; }
  bool has_failures() const {
    return flag_ != nullptr && !backend_.is_forked() && __atomic_load_n(flag_, __ATOMIC_ACQUIRE) != 0;
  }

  /// Adds the entries of the logs to `found`, and empties the logs. All streams must be idle.
  void take(void* stream, Span<u64> logs, std::vector<Failure>& found) {
    const auto log = std::make_unique<ReportLog>();
    for (const u64 address : logs) {
      backend_.copy(stream, address_of(log.get()), address, offsetof(ReportLog, entries));
      backend_.finish_copy(stream);
      if (log->count == 0) continue;
      backend_.copy(stream, address_of(log->entries), address + offsetof(ReportLog, entries),
                    std::min<u64>(log->count, ReportLog::capacity) * sizeof(ReportLog::Entry));
      backend_.finish_copy(stream);
      backend_.zero(stream, address + offsetof(ReportLog, count), sizeof log->count);
      decode(*log, found);
      backend_.finish_copy(stream);
    }
    *flag_ = 0;
  }

  /// Replaces `found` by the entries of logs whose memory has survived a reset of the GPU.
  void read_after_reset(Span<u64> logs, std::vector<Failure>& found) {
    found.clear();
    context_.run_after_reset([&] {
      const Driver& driver = context_.driver;
      const auto log = std::make_unique<ReportLog>();
      for (const u64 address : logs) {
        context_.check(driver.cuMemcpyAsync(address_of(log.get()), address, sizeof *log, CU_STREAM_LEGACY), "copying");
        context_.check(driver.cuStreamSynchronize(CU_STREAM_LEGACY), "waiting for the GPU");
        decode(*log, found);
      }
    });
  }

  void shut_down() noexcept { flag_ = nullptr; }

 private:
  void decode(const ReportLog& log, std::vector<Failure>& found) {
    for (u64 i = 0; i < log.count && i < ReportLog::capacity; ++i) {
      const ReportLog::Entry& entry = log.entries[i];
      const std::shared_ptr<Program> known = backend_.programs.find(entry.program);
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

  Backend& backend_;
  Context& context_;
  u32* flag_ = nullptr;
  CUdeviceptr flag_on_device_ = 0;
};

}  // namespace cube::detail::cuda

#endif
