// Runs kernels.cl on the processor, through the first OpenCL platform that has it. Without one, it has nothing to run.
#pragma once

#include <cube/cube.hpp>
#include <fstream>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "loops.hpp"

#ifdef BENCH_OPENCL_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#endif

namespace bench {

#ifdef BENCH_OPENCL_SOURCE

/// What it makes lasts until the process ends.
class OpenCl {
 public:
  OpenCl() {
    cl_platform_id platforms[8];
    cl_uint found = 0;
    clGetPlatformIDs(8, platforms, &found);
    for (cl_uint k = 0; k < found && k < 8 && device_ == nullptr; ++k)
      clGetDeviceIDs(platforms[k], CL_DEVICE_TYPE_CPU, 1, &device_, nullptr);
    if (device_ == nullptr) return;
    context_ = clCreateContext(nullptr, 1, &device_, nullptr, nullptr, nullptr);
    queue_ = clCreateCommandQueue(context_, device_, 0, nullptr);
    std::string source;
    std::getline(std::ifstream(BENCH_OPENCL_SOURCE), source, '\0');
    const char* text = source.c_str();
    program_ = clCreateProgramWithSource(context_, 1, &text, nullptr, nullptr);
    const std::string options = cube::detail::text({"-DCOUNT=", count, " -DSIDE=", side, " -DCHUNK=", chunk,
                                                    " -DSMALL=", small, " -DMAX_ITERATIONS=", max_iterations});
    check(clBuildProgram(program_, 1, &device_, options.c_str(), nullptr, nullptr));
  }

  std::string description() const {
    if (device_ == nullptr) return "SKIPPED: it needs pocl-opencl-icd";
    char version[256] = {};
    check(clGetDeviceInfo(device_, CL_DRIVER_VERSION, sizeof version - 1, version, nullptr));
    return version;
  }

  /// Runs it once into `y`, and gives what runs it again.
  std::function<void()> prepare(const char* name, const cube::Launch& launch, std::vector<float> x,
                                std::vector<float>& y) const {
    if (device_ == nullptr) return {};
    const cl_kernel kernel = clCreateKernel(program_, name, nullptr);
    cl_mem buffers[2];
    for (cl_uint k = 0; k < 2; ++k) {
      std::vector<float>& own = k == 0 ? x : y;
      buffers[k] = clCreateBuffer(context_, CL_MEM_COPY_HOST_PTR, own.size() * sizeof(float), own.data(), nullptr);
      check(clSetKernelArg(kernel, k, sizeof(cl_mem), &buffers[k]));
    }
    const auto run = [=, this] {
      const std::size_t local[] = {launch.units.x, launch.units.y},
                        global[] = {launch.cubes.x * local[0], launch.cubes.y * local[1]};
      check(clEnqueueNDRangeKernel(queue_, kernel, 2, nullptr, global, local, 0, nullptr, nullptr));
      check(clFinish(queue_));
    };
    run();
    check(clEnqueueReadBuffer(queue_, buffers[1], CL_TRUE, 0, y.size() * sizeof(float), y.data(), 0, nullptr, nullptr));
    return run;
  }

 private:
  static void check(cl_int status) {
    if (status != CL_SUCCESS) throw std::runtime_error("OpenCL gives the error " + std::to_string(status));
  }

  cl_device_id device_ = nullptr;
  cl_context context_ = nullptr;
  cl_command_queue queue_ = nullptr;
  cl_program program_ = nullptr;
};

#else

struct OpenCl {
  static std::string description() { return "SKIPPED: it needs ocl-icd-opencl-dev and pocl-opencl-icd"; }
  static std::function<void()> prepare(const char*, const cube::Launch&, const std::vector<float>&,
                                       std::vector<float>&) {
    return {};
  }
};

#endif

}  // namespace bench
