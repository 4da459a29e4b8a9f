// Modules, functions, launches, faults, occupancy and tensor maps.
#include <cuda_occupancy.h>

#include "helpers.hpp"

using namespace test;

static CUresult launch(CUfunction function, unsigned grid_y, unsigned threads, unsigned shared, void** parameters) {
  return cuLaunchKernel(function, 1, grid_y, 1, threads, 1, 1, shared, nullptr, parameters, nullptr);
}

TEST(images, "SIMGPU_ARCH=80") {
  enter();
  CUmodule module;
  FAILS(NO_BINARY_FOR_GPU, cuModuleLoadData(&module, compile(add_source, "sm_80").data()));
  FAILS(INVALID_PTX, cuModuleLoadData(&module, compile(add_source, "compute_86").c_str()));
  FAILS(INVALID_PTX, cuModuleLoadData(&module, compile(add_source, "compute_90a").c_str()));
  FAILS(INVALID_IMAGE, cuModuleLoadData(&module, add_source.c_str()));
  FAILS(FILE_NOT_FOUND, cuModuleLoad(&module, "no such file"));

  char log[16];
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void* values[] = {log, reinterpret_cast<void*>(sizeof log)};
  FAILS(INVALID_PTX,
        cuModuleLoadDataEx(&module, ".version 8.0\n.target sm_80\n.address_size 64\n}", 2, options, values));
  CHECK(std::string(log).size() == sizeof log - 1);
}

TEST(variables_and_unloading) {
  enter();
  CUmodule module;
  CUfunction function;
  CUdeviceptr variable;
  size_t bytes;
  int* result = pinned_int(0);
  OK(cuModuleLoadData(
      &module,
      compile(R"(__device__ int v = 7; extern "C" __global__ void k(int* p, int x) { *p = v + x; })").c_str()));
  FAILS(NOT_FOUND, cuModuleGetFunction(&function, module, "other"));
  OK(cuModuleGetFunction(&function, module, "k"));
  OK(cuModuleGetGlobal(&variable, &bytes, module, "v"));
  CHECK(bytes == 4 && read_int(variable) == 7);
  FAILS(INVALID_VALUE, cuMemFree(variable));
  OK(add(function, address_of(result), 1));
  OK(cuModuleUnload(module));
  FAILS(INVALID_HANDLE, add(function, address_of(result), 1));
  OK(cuCtxSynchronize());
  CHECK(*result == 8);
}

TEST(functions_belong_to_their_context) {
  enter();
  CUfunction function = kernel(add_source);
  CUstream first_stream = new_stream();
  CUlibrary library;
  CUkernel anywhere;
  OK(cuLibraryLoadData(&library, compile(add_source).c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  OK(cuLibraryGetKernel(&anywhere, library, "k"));
  CUcontext second;
  OK(cuCtxCreate(&second, nullptr, 0, 0));
  int* value = pinned_int(0);
  FAILS(INVALID_HANDLE, add(function, address_of(value), 1));
  FAILS(INVALID_HANDLE, add(kernel(add_source), address_of(value), 1, first_stream));
  for (CUstream stream : {first_stream, CU_STREAM_LEGACY}) {
    OK(add(reinterpret_cast<CUfunction>(anywhere), address_of(value), 1, stream));
    OK(cuStreamSynchronize(stream));
  }
  CHECK(*value == 2);
  OK(cuCtxDestroy(second));
  OK(cuLibraryUnload(library));
}

TEST(launch_limits) {
  enter();
  CUfunction function = kernel(R"(extern "C" __global__ void __launch_bounds__(128) k(int* p) {
    __shared__ int s[256]; s[threadIdx.x] = 1; __syncthreads(); *p = s[0]; })");
  CUdeviceptr memory = zeros();
  void* parameters[] = {&memory};
  FAILS(INVALID_VALUE, launch(function, 0, 1, 0, parameters));
  FAILS(INVALID_VALUE, launch(function, 65536, 1, 0, parameters));
  FAILS(INVALID_VALUE, launch(function, 1, 0, 0, parameters));
  FAILS(INVALID_VALUE, launch(function, 1, 129, 0, parameters));
  FAILS(INVALID_VALUE, launch(function, 1, 1, 0, nullptr));
  OK(launch(function, 1, 1, 47 << 10, parameters));
  FAILS(INVALID_VALUE, launch(function, 1, 1, 48 << 10, parameters));
  FAILS(INVALID_VALUE, cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 227 << 10));
  OK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 226 << 10));
  OK(launch(function, 1, 1, 226 << 10, parameters));
  CHECK(read_int(memory) == 1);
}

TEST(parameters) {
  enter();
  CUfunction function = kernel(add_source);
  struct {
    CUdeviceptr to;
    int amount;
  } packed{zeros(), 1};
  size_t size = 12;
  void* extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  void* parameters[] = {&packed.to, &packed.amount};
  OK(cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra));
  packed.amount = 10;
  OK(launch(function, 1, 1, 0, parameters));
  packed.amount = 100;
  CHECK(read_int(packed.to) == 11);
  FAILS(INVALID_VALUE, cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters, extra));
  size = sizeof packed;
  FAILS(LAUNCH_OUT_OF_RESOURCES, cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, extra));

  CUmodule module;
  const auto with = [](const char* bytes) {
    return std::string(".version 8.1\n.target sm_80\n.address_size 64\n.entry k(.param .b8 p[") + bytes + "]) { ret; }";
  };
  OK(cuModuleLoadData(&module, with("32764").c_str()));
  FAILS(INVALID_PTX, cuModuleLoadData(&module, with("32765").c_str()));
}

TEST(cluster_sizes) {
  enter();
  CUfunction function = kernel(R"(extern "C" __global__ void k() {})", "compute_90");
  CUlaunchAttribute cluster{};
  cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
  const CUlaunchConfig config{16, 1, 1, 1, 1, 1, 0, nullptr, &cluster, 1};
  for (const unsigned size : {2, 3, 16}) {
    cluster.value.clusterDim = {size, 1, 1};
    CHECK(cuLaunchKernelEx(&config, function, nullptr, nullptr) ==
          (size == 2 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CLUSTER_SIZE));
  }
}

TEST(cooperative_grid_must_be_resident) {
  enter();
  CUfunction barrier = kernel(R"(extern "C" __global__ void k(int* arrived) {
    if (threadIdx.x == 0) for (atomicAdd(arrived, 1); atomicAdd(arrived, 0) < gridDim.x;) {} })");
  CUdeviceptr arrived = zeros();
  void* parameters[] = {&arrived};
  FAILS(COOPERATIVE_LAUNCH_TOO_LARGE,
        cuLaunchCooperativeKernel(barrier, 265, 1, 1, 1024, 1, 1, 0, nullptr, parameters));
  OK(cuLaunchCooperativeKernel(barrier, 4, 1, 1, 1024, 1, 1, 0, nullptr, parameters));
  CHECK(read_int(arrived) == 4);
}

TEST(faults_are_late_and_sticky) {
  enter();
  CUfunction function = kernel(add_source);
  CUdeviceptr memory = zeros(4);
  static CUresult told = CUDA_SUCCESS;
  OK(add(function, memory, 1, nullptr, 5));
  OK(cuLaunchHostFunc(
      nullptr, [](void*) { std::_Exit(1); }, nullptr));
  OK(cuStreamAddCallback(
      nullptr, [](CUstream, CUresult status, void*) { told = status; }, nullptr, 0));
  FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(nullptr));
  CHECK(told == CUDA_ERROR_ILLEGAL_ADDRESS);
  FAILS(ILLEGAL_ADDRESS, cuMemAlloc(&memory, 4));
  FAILS(ILLEGAL_ADDRESS, cuMemFree(memory));
  OK(cuDevicePrimaryCtxRelease(0));
  CUcontext context;
  FAILS(ILLEGAL_ADDRESS, cuDevicePrimaryCtxRetain(&context, 0));
}

TEST(misaligned_access) {
  enter();
  OK(add(kernel(add_source), zeros(2) + 2, 1));
  FAILS(MISALIGNED_ADDRESS, cuCtxSynchronize());
}

TEST(trap) {
  enter();
  OK(launch(kernel(R"(extern "C" __global__ void k() { __trap(); })"), 1, 1, 0, nullptr));
  FAILS(LAUNCH_FAILED, cuCtxSynchronize());
}

// Holds 100 loaded values across a barrier.
static const char* const many_registers_source = R"(extern "C" __global__ void k(volatile int* p, int) {
  int v[100];
  _Pragma("unroll") for (int i = 0; i < 100; ++i) v[i] = p[i];
  __syncthreads();
  _Pragma("unroll") for (int i = 0; i < 100; ++i) p[i] = v[99 - i]; })";

TEST(ptxas_judges_and_counts_registers, "SIMGPU_PTXAS=ptxas") {
  enter();
  CUfunction function = kernel(many_registers_source);
  int registers;
  OK(cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
  CHECK(registers > 100);
  FAILS(LAUNCH_OUT_OF_RESOURCES, add(function, zeros(100), 0, nullptr, 1024));
  CUmodule module;
  const char* too_new = R"(extern "C" __global__ void k() { asm volatile("cp.async.commit_group;"); })";
  FAILS(INVALID_PTX, cuModuleLoadData(&module, compile(too_new, "compute_75").c_str()));
}

// The toolkit's header-only calculator is the reference.
static void compare_occupancy() {
  enter();
  cudaOccDeviceProp device;
  device.computeMajor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  device.computeMinor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  device.maxThreadsPerBlock = 1024;
  device.maxThreadsPerMultiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  device.regsPerBlock = device.regsPerMultiprocessor = 65536;
  device.warpSize = 32;
  device.sharedMemPerBlock = 48 << 10;
  device.sharedMemPerMultiprocessor = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  device.sharedMemPerBlockOptin = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  device.reservedSharedMemPerBlock = attribute(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
  device.numSms = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  for (CUfunction function : {kernel(add_source), kernel(many_registers_source)}) {
    cudaOccFuncAttributes properties;
    OK(cuFuncGetAttribute(&properties.maxThreadsPerBlock, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
    OK(cuFuncGetAttribute(&properties.numRegs, CU_FUNC_ATTRIBUTE_NUM_REGS, function));
    properties.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    properties.maxDynamicSharedSizeBytes = device.sharedMemPerBlockOptin;
    OK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, device.sharedMemPerBlockOptin));
    const cudaOccDeviceState state;
    for (size_t shared = 0; shared <= device.sharedMemPerBlockOptin; shared += 997) {
      int grid, block, expected_grid, expected_block;
      OK(cuOccupancyMaxPotentialBlockSize(&grid, &block, function, nullptr, shared, 0));
      CHECK(!cudaOccMaxPotentialOccupancyBlockSize(&expected_grid, &expected_block, &device, &properties, &state,
                                                   shared));
      CHECK(grid == expected_grid && block == expected_block);
      for (int threads = 1; threads <= 1024; threads += 31) {
        cudaOccResult expected;
        CHECK(!cudaOccMaxActiveBlocksPerMultiprocessor(&expected, &device, &properties, &state, threads, shared));
        OK(cuOccupancyMaxActiveBlocksPerMultiprocessor(&block, function, threads, shared));
        CHECK(block == expected.activeBlocksPerMultiprocessor);
      }
    }
  }
}

TEST(occupancy_75, "SIMGPU_PTXAS=ptxas", "SIMGPU_ARCH=75") { compare_occupancy(); }
TEST(occupancy_80, "SIMGPU_PTXAS=ptxas", "SIMGPU_ARCH=80") { compare_occupancy(); }
TEST(occupancy_86, "SIMGPU_PTXAS=ptxas", "SIMGPU_ARCH=86") { compare_occupancy(); }
TEST(occupancy_89, "SIMGPU_PTXAS=ptxas", "SIMGPU_ARCH=89") { compare_occupancy(); }
TEST(occupancy_90, "SIMGPU_PTXAS=ptxas", "SIMGPU_ARCH=90") { compare_occupancy(); }

struct Tiling {
  CUdeviceptr base;
  cuuint64_t dims[2] = {64, 16}, stride = 256;
  cuuint32_t box[2] = {8, 4}, steps[2] = {1, 1};
  CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_NONE;
  CUtensorMapFloatOOBfill fill = CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;

  CUresult encode(CUtensorMap& map) const {
    return cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, reinterpret_cast<void*>(base), dims, &stride,
                                  box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                                  fill);
  }
};

TEST(tensor_maps) {
  enter();
  const CUdeviceptr base = zeros(64 * 16);
  CUtensorMap map;
  for (const Tiling& bad : {Tiling{.base = base + 8},
                            {.base = base, .dims = {0, 16}},
                            {.base = base, .stride = 264},
                            {.base = base, .stride = 128},
                            {.base = base, .box = {6, 4}},
                            {.base = base, .box = {8, 257}},
                            {.base = base, .steps = {1, 9}},
                            {.base = base, .box = {16, 4}, .swizzle = CU_TENSOR_MAP_SWIZZLE_32B},
                            {.base = base, .fill = CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA}})
    FAILS(INVALID_VALUE, bad.encode(map));
  OK(Tiling{.base = base}.encode(map));

  CUfunction store_tile = kernel(R"(struct alignas(64) Map { char bytes[128]; };
    extern "C" __global__ void k(const __grid_constant__ Map map) {
      __shared__ alignas(128) int tile[32];
      tile[threadIdx.x] = threadIdx.x + 1;
      asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      __syncthreads();
      if (threadIdx.x == 0)
        asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];"
                     "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                     :: "l"(&map), "r"(unsigned(__cvta_generic_to_shared(tile))), "r"(8), "r"(2) : "memory");
    })",
                                 "compute_90a");
  void* parameters[] = {&map};
  OK(launch(store_tile, 1, 32, 0, parameters));
  CHECK(read_int(base + 2 * 256 + 8 * 4) == 1 && read_int(base + 5 * 256 + 15 * 4) == 32 && read_int(base) == 0);
}
