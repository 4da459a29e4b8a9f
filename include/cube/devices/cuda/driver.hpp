// Loads the CUDA Driver API at run time, and initializes it.
#pragma once

#include <cube/devices/cuda/library.hpp>
#include <cube/runtime/fork.hpp>
#include <mutex>
#include <string>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

class Driver {
  Library library = open();
  CUBE_DETAIL_IMPORT(cuDriverGetVersion);
  CUBE_DETAIL_IMPORT(cuGetErrorName);
  CUBE_DETAIL_IMPORT(cuGetErrorString);
  const int version_ = supported_version();  // before the other functions are looked up, since an old driver lacks some
  const u32 generation_ = Forks::generation();

 public:
  /// The initialized driver. If there is none, a DeviceError says what is missing.
  static const Driver& get() {
    static ForeignLock starting;
    if (starting.is_abandoned()) fail<DeviceError>({gpu_after_fork_message});
    const std::lock_guard lock(starting);
    static const Driver* const driver = new Driver;  // Never destroyed: buffers may outlive any static.
    driver->check_not_forked();
    return *driver;
  }

  /// In a forked child the driver's own locks may be held by threads that are gone, so nothing may call it there.
  [[gnu::always_inline]] void check_not_forked() const {
    if (generation_ != Forks::generation()) fail<DeviceError>({gpu_after_fork_message});
  }

  std::string describe(CUresult result) const {
    const char *name = nullptr, *meaning = nullptr;
    if (cuGetErrorName(result, &name) != CUDA_SUCCESS || cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
      return text({"CUDA error ", static_cast<int>(result)});
    }
    return text({name, " (", meaning, ")"});
  }

  void check(CUresult result, const char* doing) const {
    if (result != CUDA_SUCCESS) fail<DeviceError>({"the CUDA driver failed while ", doing, ": ", describe(result)});
  }

  int gpu_count() const {
    int count = 0;
    check(cuDeviceGetCount(&count), "counting GPUs");
    return count;
  }

  std::string path() const { return library.real_path("cuInit"); }
  int version_number() const { return version_; }
  int major_version() const { return version_ / 1000; }
  std::string version() const { return text({major_version(), ".", version_ % 1000 / 10}); }

  CUBE_DETAIL_IMPORT(cuInit);
  CUBE_DETAIL_IMPORT(cuDeviceGet);
  CUBE_DETAIL_IMPORT(cuDeviceGetCount);
  CUBE_DETAIL_IMPORT(cuDeviceGetName);
  CUBE_DETAIL_IMPORT(cuDeviceGetAttribute);
  CUBE_DETAIL_IMPORT(cuDevicePrimaryCtxRetain);
  CUBE_DETAIL_IMPORT(cuDevicePrimaryCtxRelease);
  CUBE_DETAIL_IMPORT(cuDevicePrimaryCtxGetState);
  CUBE_DETAIL_IMPORT(cuCtxGetId);
  CUBE_DETAIL_IMPORT(cuCtxGetCurrent);
  CUBE_DETAIL_IMPORT(cuCtxSetCurrent);
  CUBE_DETAIL_IMPORT(cuStreamCreate);
  CUBE_DETAIL_IMPORT(cuStreamDestroy);
  CUBE_DETAIL_IMPORT(cuStreamSynchronize);
  CUBE_DETAIL_IMPORT(cuStreamWaitEvent);
  CUBE_DETAIL_IMPORT(cuStreamGetCtx);
  CUBE_DETAIL_IMPORT(cuEventCreate);
  CUBE_DETAIL_IMPORT(cuEventDestroy);
  CUBE_DETAIL_IMPORT(cuEventRecord);
  CUBE_DETAIL_IMPORT(cuEventQuery);
  CUBE_DETAIL_IMPORT(cuEventSynchronize);
  CUBE_DETAIL_IMPORT(cuMemAlloc);
  CUBE_DETAIL_IMPORT(cuMemFree);
  CUBE_DETAIL_IMPORT(cuMemPoolCreate);
  CUBE_DETAIL_IMPORT(cuMemPoolDestroy);
  CUBE_DETAIL_IMPORT(cuMemPoolGetAttribute);
  CUBE_DETAIL_IMPORT(cuMemPoolSetAttribute);
  CUBE_DETAIL_IMPORT(cuMemPoolTrimTo);
  CUBE_DETAIL_IMPORT(cuMemAllocFromPoolAsync);
  CUBE_DETAIL_IMPORT(cuMemFreeAsync);
  CUBE_DETAIL_IMPORT(cuMemHostAlloc);
  CUBE_DETAIL_IMPORT(cuMemFreeHost);
  CUBE_DETAIL_IMPORT(cuMemHostRegister);
  CUBE_DETAIL_IMPORT(cuMemHostUnregister);
  CUBE_DETAIL_IMPORT(cuMemHostGetDevicePointer);
  CUBE_DETAIL_IMPORT(cuMemGetInfo);
  CUBE_DETAIL_IMPORT(cuPointerGetAttributes);
  CUBE_DETAIL_IMPORT(cuMemsetD8Async);
  CUBE_DETAIL_IMPORT(cuMemsetD32Async);
  CUBE_DETAIL_IMPORT(cuMemcpyAsync);
  CUBE_DETAIL_IMPORT(cuMemcpyPeerAsync);
  CUBE_DETAIL_IMPORT(cuModuleLoadDataEx);
  CUBE_DETAIL_IMPORT(cuModuleUnload);
  CUBE_DETAIL_IMPORT(cuModuleGetFunction);
  CUBE_DETAIL_IMPORT(cuFuncGetAttribute);
  CUBE_DETAIL_IMPORT(cuFuncSetAttribute);
  CUBE_DETAIL_IMPORT(cuOccupancyMaxActiveBlocksPerMultiprocessor);
  CUBE_DETAIL_IMPORT(cuTensorMapEncodeTiled);
  CUBE_DETAIL_IMPORT(cuLaunchKernel);
  CUBE_DETAIL_IMPORT(cuStreamBeginCapture);
  CUBE_DETAIL_IMPORT(cuStreamEndCapture);
  CUBE_DETAIL_IMPORT(cuStreamIsCapturing);
  CUBE_DETAIL_IMPORT(cuThreadExchangeStreamCaptureMode);
  CUBE_DETAIL_IMPORT(cuGraphInstantiateWithFlags);
  CUBE_DETAIL_IMPORT(cuGraphDestroy);
  CUBE_DETAIL_IMPORT(cuGraphLaunch);
  CUBE_DETAIL_IMPORT(cuGraphExecDestroy);
  /// Looked up by its plain name, since cuda.h maps that to a version that only drivers from 12.8 on have.
  decltype(&::cuEventElapsedTime) elapsed_time =
      reinterpret_cast<decltype(elapsed_time)>(library.find("cuEventElapsedTime"));

 private:
  Driver() {
    const CUresult result = cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE)
      fail<DeviceError>({"the NVIDIA driver finds no GPU. See nvidia-smi and CUDA_VISIBLE_DEVICES"});
    if (result == CUDA_ERROR_NOT_INITIALIZED)
      fail<DeviceError>({"the CUDA driver does not start: ", describe(result), ". Note that ", gpu_after_fork_message});
    check(result, "starting");
  }

  static Library open() {
    Library found;
    found.try_open("libcuda.so.1");
    if (!found.is_open())
      fail<DeviceError>(
          {"no NVIDIA driver was found (", found.first_error(), "). Install it; in a container, pass the GPU in"});
    return found;
  }

  int supported_version() const {
    int version = 0;
    check(cuDriverGetVersion(&version), "giving its version");
    if (version < 12000) {
      fail<DeviceError>({"the NVIDIA driver supports CUDA ", version / 1000, ".", version % 1000 / 10,
                         ", and cube needs 12.0 or later. Update the driver"});
    }
    return version;
  }
};

}  // namespace cube::detail::cuda

#endif
