// Launches kernels with the driver alone, as the baseline for cube's launches.
#pragma once

#include <cube/devices/cuda/driver.hpp>
#include <cube/interop.hpp>
#include <string>

namespace bench {

/// A cubin or PTX on cube's context, so that its kernels can use cube's buffers.
class RawModule {
 public:
  RawModule(const cube::Device& device, const std::string& image) : device_(device) {
    call_native(device_, [&](CUstream) {
      driver_.check(driver_.cuModuleLoadDataEx(&module_, image.c_str(), 0, nullptr, nullptr), "loading the peer");
    });
  }
  RawModule(const RawModule&) = delete;
  RawModule& operator=(const RawModule&) = delete;
  ~RawModule() { driver_.cuModuleUnload(module_); }

  /// Queues `entry` repeatedly on the device's default stream.
  template <class... A>
  void launch(const char* entry, int times, const cube::Launch& launch, const A&... arguments) const {
    call_native(device_, [&](CUstream stream) {
      CUfunction function = nullptr;
      driver_.check(driver_.cuModuleGetFunction(&function, module_, entry), "finding the peer");
      void* parameters[] = {const_cast<void*>(parameter(arguments))...};
      for (int i = 0; i < times; ++i) {
        const CUresult result = driver_.cuLaunchKernel(function, launch.cubes.x, launch.cubes.y, 1, launch.units.x,
                                                       launch.units.y, 1, 0, stream, parameters, nullptr);
        if (result != CUDA_SUCCESS) driver_.check(result, "launching the peer");
      }
    });
  }

 private:
  template <class T>
  static const void* parameter(const T& number) {
    return &number;
  }
  template <class T>
  static const void* parameter(const cube::Buffer<T>& buffer) {
    return &cube::detail::extent_of(buffer).address;
  }

  const cube::detail::cuda::Driver& driver_ = cube::detail::cuda::Driver::get();
  cube::Device device_;
  CUmodule module_ = nullptr;
};

}  // namespace bench
