// The limits of each simulated GPU, and the cuDevice* entry points that report them.
#include "device.hpp"

#include <cstdio>
#include <cstring>
#include <vector>

namespace simgpu::driver {
namespace {

constexpr Model models[] = {
    {75, "T4", 40, 1024, 16, 64 << 10, 0, 4 << 20, 1590000, 5001000, 256},
    {80, "A100", 108, 2048, 32, 164 << 10, 1024, 40 << 20, 1410000, 1593000, 5120},
    {86, "A10", 72, 1536, 16, 100 << 10, 1024, 6 << 20, 1695000, 6251000, 384},
    {89, "L4", 58, 1536, 24, 100 << 10, 1024, 48 << 20, 2040000, 6251000, 192},
    {90, "H100", 132, 2048, 32, 228 << 10, 1024, 50 << 20, 1980000, 2619000, 5120},
};

// Whatever simgpu lacks (textures, virtual memory management, IPC, ...) reads as 0.
int attribute_value(CUdevice_attribute attribute, CUdevice ordinal) {
  const Model& m = model();
  const std::pair<CUdevice_attribute, int> values[] = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, m.arch / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, m.arch % 10},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, m.sms},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, threads_per_warp},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, max_threads_per_block},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, max_block[0]},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, max_block[1]},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, max_block[2]},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, max_grid[0]},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, max_grid[1]},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, max_grid[2]},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, m.threads_per_sm},
      {CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR, m.blocks_per_sm},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, registers_per_sm},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, registers_per_sm},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, default_shared_bytes},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, m.opt_in_shared()},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, m.shared_per_sm},
      {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, m.reserved_shared_per_block},
      {CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY, 65536},
      {CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, m.l2_bytes},
      {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, m.clock_khz},
      {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, m.memory_clock_khz},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, m.bus_bits},
      {CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO, m.arch % 10 == 0 ? 2
                                                                  : m.arch == 75   ? 32
                                                                                   : 64},
      {CU_DEVICE_ATTRIBUTE_MAX_PITCH, max_pitch},
      {CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT, 512},
      {CU_DEVICE_ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT, 32},
      {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, ordinal + 1},
      {CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT, 3},
      {CU_DEVICE_ATTRIBUTE_GPU_OVERLAP, 1},
      {CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS, 1},
      {CU_DEVICE_ATTRIBUTE_ECC_ENABLED, 1},
      {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
      {CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, 1},
      {CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, 1},
      {CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, 1},
      {CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS, 1},
      {CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, config().driver_version >= 11020},
      {CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_GLOBAL_L1_CACHE_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_LOCAL_L1_CACHE_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED, 1},
      {CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, 1},
      {CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, m.arch >= 90},
      {CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED, m.arch >= 90},
      {CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT, m.arch >= 90 ? 4 : 1},
  };
  for (const auto& [known, value] : values)
    if (known == attribute) return value;
  REQUIRE(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, INVALID_VALUE, "unknown attribute %d", attribute);
  return 0;
}

void write_truncated(char* buffer, int capacity, const std::string& text) {
  REQUIRE(buffer && capacity > 0, INVALID_VALUE, "the buffer is null or empty");
  std::snprintf(buffer, capacity, "%s", text.c_str());
}

}  // namespace

const Model* find_model(int arch) {
  for (const Model& candidate : models)
    if (candidate.arch == arch) return &candidate;
  return nullptr;
}

const Model& model() {
  static const Model& chosen = *find_model(config().arch);
  return chosen;
}

Device& device(CUdevice ordinal) {
  static auto& devices = never_destroyed<std::vector<Device>>();
  while (std::ssize(devices) < config().devices) devices.push_back({.ordinal = static_cast<CUdevice>(devices.size())});
  REQUIRE(ordinal >= 0 && ordinal < config().devices, INVALID_DEVICE, "there is no device %d", ordinal);
  return devices[ordinal];
}

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuDeviceGetCount(int* count) {
  return call(__func__, [&] { deref(count) = config().devices; });
}

CUresult cuDeviceGet(CUdevice* out, int ordinal) {
  return call(__func__, [&] { deref(out) = device(ordinal).ordinal; });
}

CUresult cuDeviceGetName(char* name, int capacity, CUdevice ordinal) {
  return call(__func__, [&] {
    device(ordinal);
    write_truncated(name, capacity, format("simgpu (simulated %s)", model().name));
  });
}

CUresult cuDeviceGetPCIBusId(char* id, int capacity, CUdevice ordinal) {
  return call(__func__, [&] { write_truncated(id, capacity, format("0000:%02X:00.0", device(ordinal).ordinal + 1)); });
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice ordinal) {
  return call(__func__, [&] {
    const std::string text = format("simgpu-sm%d-%04d", model().arch, device(ordinal).ordinal);
    std::memcpy(deref(uuid).bytes, text.data(), sizeof uuid->bytes);
  });
}

CUresult cuDeviceTotalMem_v2(size_t* bytes, CUdevice ordinal) {
  return call(__func__, [&] {
    device(ordinal);
    deref(bytes) = config().memory_bytes;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice ordinal) {
  return call(__func__, [&] { deref(value) = attribute_value(attribute, device(ordinal).ordinal); });
}

CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice ordinal) {
  return call(__func__, [&] {
    device(ordinal);
    deref(major) = model().arch / 10;
    deref(minor) = model().arch % 10;
  });
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice ordinal, CUdevice peer) {
  return call(__func__, [&] { deref(can) = &device(ordinal) != &device(peer); });
}
