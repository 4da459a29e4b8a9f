// Launches hand-written kernels with the driver alone.
#pragma once

#include <cube/cube.hpp>
#include <cube/devices/cuda/context.hpp>
#include <string>

namespace bench {

/// The twins on the first GPU. It shares cube's context, and so its buffers.
class Twins {
 public:
  explicit Twins(const std::string& cubin) {
    std::string log;
    context_.driver.check(context_.load_module(cubin, module_, log), "loading the twins");
  }

  /// Launches `entry` so many times, and waits for the GPU.
  template <class... A>
  void run(const char* entry, int times, const cube::Launch& launch, const A&... arguments) const {
    const cube::detail::cuda::Driver& driver = context_.driver;
    const cube::detail::cuda::CurrentContext current = context_.enter();
    CUfunction function = nullptr;
    driver.check(driver.cuModuleGetFunction(&function, module_, entry), "finding a twin");
    void* parameters[] = {const_cast<void*>(parameter(arguments))...};
    for (int i = 0; i < times; ++i) {
      driver.check(driver.cuLaunchKernel(function, launch.cubes.x, launch.cubes.y, 1, launch.units.x, launch.units.y, 1,
                                         0, context_.stream, parameters, nullptr),
                   "launching a twin");
    }
    driver.check(driver.cuStreamSynchronize(context_.stream), "waiting for a twin");
  }

 private:
  template <class T>
  static const void* parameter(const T& number) {
    return &number;
  }
  template <class T>
  static const void* parameter(const cube::Buffer<T>& buffer) {
    return &cube::detail::HostAccess::contents(buffer).extent().address;
  }

  cube::detail::cuda::Context context_{0};
  CUmodule module_ = nullptr;
};

}  // namespace bench
