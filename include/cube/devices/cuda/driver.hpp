// The CUDA Driver API.
#pragma once

#include <cube/devices/cuda/library.hpp>
#include <string>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

class Driver {
  Library library = open();

 public:
  /// Initialized, or a DeviceError that says what is missing.
  static const Driver& get() {
    static const Driver* const driver = new Driver;  // Never destroyed: buffers may outlive any static.
    return *driver;
  }

  std::string describe(CUresult result) const {
    const char *name = nullptr, *meaning = nullptr;
    if (cuGetErrorName(result, &name) != CUDA_SUCCESS || cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
      return text({"CUDA error ", static_cast<int>(result)});
    }
    return text({name, " (", meaning, ")"});
  }

  [[gnu::noinline]] void check(CUresult result, const char* doing) const {
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
      fail<OutOfMemory>({"the GPU ran out of memory while ", doing, ". Free some buffers"});
    if (result != CUDA_SUCCESS) fail<DeviceError>({"the CUDA driver failed while ", doing, ": ", describe(result)});
  }

  int major_version() const { return version_ / 1000; }
  std::string version() const { return text({major_version(), ".", version_ % 1000 / 10}); }

  CUBE_DETAIL_IMPORT(cuInit);
  CUBE_DETAIL_IMPORT(cuDriverGetVersion);
  CUBE_DETAIL_IMPORT(cuGetErrorName);
  CUBE_DETAIL_IMPORT(cuGetErrorString);
  CUBE_DETAIL_IMPORT(cuDeviceGet);
  CUBE_DETAIL_IMPORT(cuDeviceGetCount);
  CUBE_DETAIL_IMPORT(cuDeviceGetName);
  CUBE_DETAIL_IMPORT(cuDeviceGetAttribute);
  CUBE_DETAIL_IMPORT(cuDevicePrimaryCtxRetain);
  CUBE_DETAIL_IMPORT(cuDevicePrimaryCtxRelease);
  CUBE_DETAIL_IMPORT(cuCtxGetCurrent);
  CUBE_DETAIL_IMPORT(cuCtxSetCurrent);
  CUBE_DETAIL_IMPORT(cuStreamCreate);
  CUBE_DETAIL_IMPORT(cuStreamDestroy);
  CUBE_DETAIL_IMPORT(cuStreamSynchronize);
  CUBE_DETAIL_IMPORT(cuMemAlloc);
  CUBE_DETAIL_IMPORT(cuMemFree);
  CUBE_DETAIL_IMPORT(cuMemGetInfo);
  CUBE_DETAIL_IMPORT(cuMemsetD8Async);
  CUBE_DETAIL_IMPORT(cuMemcpyHtoDAsync);
  CUBE_DETAIL_IMPORT(cuMemcpyDtoHAsync);
  CUBE_DETAIL_IMPORT(cuModuleLoadDataEx);
  CUBE_DETAIL_IMPORT(cuModuleUnload);
  CUBE_DETAIL_IMPORT(cuModuleGetFunction);
  CUBE_DETAIL_IMPORT(cuFuncSetAttribute);
  CUBE_DETAIL_IMPORT(cuLaunchKernel);

 private:
  Driver() {
    check(cuDriverGetVersion(&version_), "giving its version");
    const CUresult result = cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE)
      fail<DeviceError>({"the NVIDIA driver finds no GPU. See nvidia-smi and CUDA_VISIBLE_DEVICES"});
    check(result, "starting");
    if (major_version() < 12)
      fail<DeviceError>(
          {"the NVIDIA driver supports CUDA ", version(), ", and cube needs 12.0 or later. Update the driver"});
  }

  static Library open() {
    Library found;
    found.try_open("libcuda.so.1");
    if (!found.is_open()) fail<DeviceError>({"no NVIDIA driver was found (", found.first_error(), ")"});
    return found;
  }

  int version_ = 0;
};

/// Makes a context current on this thread for a while. The program's own CUDA calls find it as they left it.
class CurrentContext {
 public:
  CurrentContext(const Driver& driver, CUcontext context) : driver_(driver) {
    driver.check(driver.cuCtxGetCurrent(&previous_), "finding the current context");
    has_switched_ = previous_ != context;
    if (has_switched_) driver.check(driver.cuCtxSetCurrent(context), "making the GPU's context current");
  }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext() {
    if (has_switched_) driver_.cuCtxSetCurrent(previous_);
  }

 private:
  const Driver& driver_;
  CUcontext previous_ = nullptr;
  bool has_switched_ = false;
};

}  // namespace cube::detail::cuda

#endif
