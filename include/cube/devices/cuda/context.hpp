// One GPU's primary context with a stream on it, and everything that has to be given back to the driver.
#pragma once

#include <atomic>
#include <cube/core/seq.hpp>
#include <cube/core/target.hpp>
#include <cube/devices/cuda/driver.hpp>
#include <mutex>
#include <string>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

/// Giving back never throws: after a fault the driver refuses every call, and during exit it may be gone.
class Context {
 public:
  explicit Context(int ordinal) : driver(Driver::get()) {
    int count = 0;
    driver.check(driver.cuDeviceGetCount(&count), "counting GPUs");
    if (ordinal >= count)
      fail<DeviceError>({"there is no GPU ", ordinal, ": the driver finds ", count, ", numbered from 0"});
    driver.check(driver.cuDeviceGet(&device_, ordinal), "finding the GPU");
    driver.check(driver.cuDevicePrimaryCtxRetain(&context_, device_), "retaining the primary context");
    try {
      const CurrentContext current = enter();
      driver.check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
    } catch (const Error&) {
      close();
      throw;
    }
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { close(); }

  [[nodiscard]] CurrentContext enter() const {
    if (is_closed_)
      fail<DeviceError>(
          {"the GPU cannot be used any more, as the process is exiting. Finish with it before main returns"});
    return {driver, context_};
  }

  int attribute(CUdevice_attribute which) const {
    int value = 0;
    driver.check(driver.cuDeviceGetAttribute(&value, which, device_), "describing the GPU");
    return value;
  }

  std::string model() const {
    char name[256] = {};
    driver.check(driver.cuDeviceGetName(name, sizeof name - 1, device_), "naming the GPU");
    return name;
  }

  u64 allocate(u64 bytes) const {
    const CurrentContext current = enter();
    CUdeviceptr address = 0;
    const CUresult result = driver.cuMemAlloc(&address, bytes);
    if (std::size_t free = 0, total = 0;
        result == CUDA_ERROR_OUT_OF_MEMORY && driver.cuMemGetInfo(&free, &total) == CUDA_SUCCESS) {
      fail<OutOfMemory>({"the GPU cannot allocate ", bytes, " bytes: ", free, " of its ", total,
                         " are free. Free some buffers, or work in parts"});
    }
    driver.check(result, "allocating");
    return address;
  }

  /// Freeing does not promise to wait for the work that uses the memory.
  void release(u64 address) const noexcept {
    quietly([&] {
      driver.cuStreamSynchronize(stream);
      driver.cuMemFree(address);
    });
  }

  /// A failure leaves the driver's words in `log`.
  CUresult load_module(const std::string& image, CUmodule& module, std::string& log) {
    const CurrentContext current = enter();
    log.assign(8192, '\0');
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void* values[] = {log.data(), reinterpret_cast<void*>(log.size())};  // NOLINT(performance-no-int-to-ptr)
    const CUresult result = driver.cuModuleLoadDataEx(&module, image.c_str(), 2, options, values);
    log.resize(log.find('\0'));
    const std::lock_guard lock(mutex_);
    if (result == CUDA_SUCCESS) modules_.push_back(module);
    return result;
  }

  void unload_module(CUmodule module) noexcept {
    const std::lock_guard lock(mutex_);
    if (modules_.remove_if([&](CUmodule known) { return known == module; }) != 0)
      quietly([&] { driver.cuModuleUnload(module); });
  }

  /// A static Kernel outlives the driver, so its modules are unloaded here and not by its destructor.
  void close() noexcept {
    const std::lock_guard lock(mutex_);
    if (is_closed_) return;
    quietly([&] {
      if (stream != nullptr) driver.cuStreamSynchronize(stream);
      for (CUmodule module : modules_) driver.cuModuleUnload(module);
      if (stream != nullptr) driver.cuStreamDestroy(stream);
    });
    modules_.clear();
    is_closed_ = true;
    driver.cuDevicePrimaryCtxRelease(device_);
  }

  const Driver& driver;
  CUstream stream = nullptr;

 private:
  template <class Calls>
  void quietly(const Calls& calls) const noexcept {
    if (is_closed_) return;
    try {
      const CurrentContext current = enter();
      calls();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a fault is sticky, so the next sync tells it
    }
  }

  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  std::atomic<bool> is_closed_ = false;
  std::mutex mutex_;
  Seq<CUmodule> modules_;
};

}  // namespace cube::detail::cuda

#endif
