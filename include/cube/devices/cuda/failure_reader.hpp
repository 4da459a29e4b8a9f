// Reads the reports that failed launches have left in the GPU's memory.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cube/devices/cuda/context.hpp>
#include <cube/devices/report_reader.hpp>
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
    read_report_logs(backend_, stream, logs, found);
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
        decode_report_log(backend_, *log, found);
      }
    });
  }

  void shut_down() noexcept { flag_ = nullptr; }

 private:
  Backend& backend_;
  Context& context_;
  u32* flag_ = nullptr;
  CUdeviceptr flag_on_device_ = 0;
};

}  // namespace cube::detail::cuda

#endif
