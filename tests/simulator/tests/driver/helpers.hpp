// Assertions on CUresult codes, and shorthands for the driver calls that most tests need.
#pragma once

#include <cuda.h>

#include <string>

#include "../harness.hpp"

namespace test {

inline void expect(CUresult expected, CUresult result, const char* text, const char* file, int line) {
  if (result != expected)
    fail(file, line, std::string(text) + " gave " + std::to_string(result) + ", not " + std::to_string(expected));
}

#define OK(...) test::expect(CUDA_SUCCESS, __VA_ARGS__, #__VA_ARGS__, __FILE__, __LINE__)
#define FAILS(code, ...) test::expect(CUDA_ERROR_##code, __VA_ARGS__, #__VA_ARGS__, __FILE__, __LINE__)

inline CUcontext enter(CUdevice device = 0) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
  return context;
}

inline int attribute(CUdevice_attribute which) {
  int value = -1;
  OK(cuDeviceGetAttribute(&value, which, 0));
  return value;
}

inline CUfunction kernel(const std::string& source, const std::string& arch = "compute_75") {
  CUmodule module;
  CUfunction function;
  OK(cuModuleLoadData(&module, compile(source, arch).c_str()));
  OK(cuModuleGetFunction(&function, module, "k"));
  return function;
}

inline const std::string add_source = R"(extern "C" __global__ void k(int* p, int x) { p[threadIdx.x] += x; })";

inline CUresult add(CUfunction function, CUdeviceptr to, int x, CUstream stream = nullptr, unsigned threads = 1) {
  void* parameters[] = {&to, &x};
  return cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, stream, parameters, nullptr);
}

inline CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream stream;
  OK(cuStreamCreate(&stream, flags));
  return stream;
}

inline CUevent new_event(unsigned flags = 0) {
  CUevent event;
  OK(cuEventCreate(&event, flags));
  return event;
}

inline CUdeviceptr zeros(std::size_t ints = 1) {
  CUdeviceptr address;
  OK(cuMemAlloc(&address, ints * sizeof(int)));
  OK(cuMemsetD32(address, 0, ints));
  OK(cuStreamSynchronize(nullptr));
  return address;
}

inline int* pinned_int(int value) {
  void* pointer;
  OK(cuMemAllocHost(&pointer, sizeof(int)));
  return new (pointer) int(value);
}

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

// A blocking copy on the legacy stream.
inline int read_int(CUdeviceptr address) {
  int value = 0;
  OK(cuMemcpyDtoH(&value, address, sizeof value));
  return value;
}

constexpr int poison_int = static_cast<int>(0xFFFAFFFA);

}  // namespace test
