// Initialization, symbols, devices, contexts, and the SIMGPU_* settings.
#include <dlfcn.h>

#include <cstring>
#include <fstream>
#include <sstream>
#include <thread>

#include "helpers.hpp"

using namespace test;

TEST(calls_before_init) {
  int number;
  const char* text;
  FAILS(NOT_INITIALIZED, cuDeviceGetCount(&number));
  OK(cuDriverGetVersion(&number));
  CHECK(number == 13000);
  OK(cuGetErrorName(CUDA_ERROR_NOT_READY, &text));
  CHECK(text == std::string("CUDA_ERROR_NOT_READY"));
  OK(cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &text));
  CHECK(text == std::string("out of memory"));
  FAILS(INVALID_VALUE, cuGetErrorName(static_cast<CUresult>(77), &text));
  CHECK(!text);
  FAILS(INVALID_VALUE, cuInit(1));
}

TEST(no_device, "SIMGPU_DEVICES=0") {
  int count;
  FAILS(NO_DEVICE, cuInit(0));
  FAILS(NOT_INITIALIZED, cuDeviceGetCount(&count));
}

TEST(bad_settings_end_the_process) {
  for (const char* setting : {"SIMGPU_ARCH=77", "SIMGPU_DEVICES=two", "SIMGPU_FAIL=cuMemAlloc:1"}) {
    const int status = status_of_child([&] {
      close(STDERR_FILENO);
      putenv(const_cast<char*>(setting));
      cuInit(0);
    });
    CHECK(WEXITSTATUS(status) == 2);
  }
}

TEST(h100_by_default) {
  char name[64];
  CUdevice device;
  OK(cuInit(0));
  OK(cuDeviceGetName(name, sizeof name, 0));
  CHECK(name == std::string("simgpu (simulated H100)"));
  CHECK(attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) == 132);
  CHECK(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) == 227 * 1024);
  FAILS(INVALID_DEVICE, cuDeviceGet(&device, 1));
}

TEST(other_architecture, "SIMGPU_ARCH=86") {
  OK(cuInit(0));
  CHECK(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) == 6);
  CHECK(attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) == 99 * 1024);
}

TEST(symbols_by_version) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  CUdriverProcAddressQueryResult status;
  const auto find = [&](const char* name, int version, cuuint64_t flags = 0) {
    void* address;
    OK(cuGetProcAddress(name, &address, version, flags, &status));
    return address;
  };
  CHECK(find("cuMemAlloc", 12000) == dlsym(library, "cuMemAlloc_v2"));
  CHECK(find("cuMemAlloc", 3010) == dlsym(library, "cuMemAlloc"));
  CHECK(find("cuCtxSynchronize", 12090) == dlsym(library, "cuCtxSynchronize"));
  CHECK(find("cuCtxSynchronize", 13000) == dlsym(library, "cuCtxSynchronize_v2"));
  CHECK(find("cuLaunchKernel", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) ==
        dlsym(library, "cuLaunchKernel_ptsz"));
  CHECK(!find("cuMemAlloc_v2", 12000) && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
  CHECK(!find("cuMemAllocAsync", 11000) && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
  void* address;
  FAILS(INVALID_VALUE, cuGetProcAddress("cuInit", &address, 13010, 0, nullptr));

  enter();
  CUdeviceptr memory;
  FAILS(NOT_SUPPORTED, reinterpret_cast<decltype(&cuMemAlloc)>(dlsym(library, "cuMemAlloc"))(&memory, 4));
}

TEST(older_driver, "SIMGPU_DRIVER_VERSION=12040") {
  enter();
  float time;
  CUmodule module;
  FAILS(NOT_SUPPORTED, cuEventElapsedTime_v2(&time, nullptr, nullptr));
  OK(cuModuleLoadData(&module, ".version 8.4\n.target sm_80\n.address_size 64\n"));
  FAILS(UNSUPPORTED_PTX_VERSION, cuModuleLoadData(&module, ".version 8.5\n.target sm_80\n.address_size 64\n"));
}

TEST(contexts_are_per_thread) {
  CUcontext primary, created, popped;
  CUdeviceptr memory;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&primary, 0));
  FAILS(INVALID_CONTEXT, cuMemAlloc(&memory, 4));
  OK(cuCtxPushCurrent(primary));
  std::thread([&] { FAILS(INVALID_CONTEXT, cuMemAlloc(&memory, 4)); }).join();
  OK(cuCtxCreate(&created, nullptr, 0, 0));
  OK(cuCtxDestroy(created));
  FAILS(CONTEXT_IS_DESTROYED, cuCtxPushCurrent(created));
  FAILS(INVALID_CONTEXT, cuCtxDestroy(primary));
  OK(cuCtxPopCurrent(&popped));
  CHECK(popped == primary);
  FAILS(INVALID_CONTEXT, cuCtxPopCurrent(&popped));
}

TEST(last_release_takes_the_resources) {
  CUcontext context = enter();
  const CUdeviceptr memory = zeros();
  CUstream stream = new_stream();
  OK(cuDevicePrimaryCtxRelease(0));
  FAILS(CONTEXT_IS_DESTROYED, cuMemFree(memory));
  FAILS(INVALID_CONTEXT, cuDevicePrimaryCtxRelease(0));
  CHECK(enter() == context);
  FAILS(INVALID_VALUE, cuMemFree(memory));
  FAILS(INVALID_HANDLE, cuStreamSynchronize(stream));
}

TEST(fork_and_exit) {
  std::atexit([] { FAILS(DEINITIALIZED, cuCtxSynchronize()); });
  enter();
  CHECK(status_of_child([] { FAILS(NOT_INITIALIZED, cuCtxSynchronize()); }) == 0);
}

TEST(injected_failures, "SIMGPU_FAIL=cuMemAlloc_v2:3,cuCtxSynchronize:1:719") {
  enter();
  CUdeviceptr memory;
  for (int i = 1; i <= 4; ++i) CHECK(cuMemAlloc(&memory, 4) == (i == 3 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS));
  FAILS(LAUNCH_FAILED, cuCtxSynchronize());
  OK(cuCtxSynchronize());
}

TEST(skipped_kernels, "SIMGPU_SKIP_KERNELS=1") {
  enter();
  CUfunction function = kernel(add_source);
  const CUdeviceptr memory = zeros();
  OK(add(function, memory, 1));
  FAILS(INVALID_VALUE, add(function, memory, 1, nullptr, 2000));
  CHECK(read_int(memory) == 0);
}

TEST(log_file) {
  char path[] = "/tmp/simgpu-log-XXXXXX";
  close(mkstemp(path));
  setenv("SIMGPU_LOG", path, 1);
  CHECK(status_of_child([] {
          enter();
          OK(add(kernel(add_source), zeros(32), 1, nullptr, 32));
          OK(cuMemFree(zeros()));
          FAILS(INVALID_VALUE, cuMemFree(1));
        }) == 0);
  std::ostringstream log;
  log << std::ifstream(path).rdbuf();
  unlink(path);
  for (const char* expected :
       {"{\"call\":\"cuMemAlloc_v2\"}\n", R"({"kernel":"k","grid":[1,1,1],"block":[32,1,1],)",
        R"("global_store_sectors":4,)", R"({"error":"CUDA_ERROR_INVALID_VALUE","in":"cuMemFree_v2",)",
        R"({"exit":true,"leaked_allocations":1,"leaked_bytes":128,"leaked_host_allocations":0,"leaked_modules":1,)"})
    if (log.str().find(expected) == std::string::npos) FAIL(std::string("no ") + expected);
}
