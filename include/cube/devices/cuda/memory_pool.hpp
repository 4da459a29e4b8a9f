// Allocates a GPU's memory in stream order.
#pragma once

#include <cstddef>
#include <cube/core/statistics.hpp>
#include <cube/devices/cuda/context.hpp>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

/// The pool is cube's own, so that keeping freed memory in it changes nothing for other users of the default pool.
/// Some virtual GPUs have no pools, and there this falls back on cuMemAlloc.
class MemoryPool {
 public:
  explicit MemoryPool(Context& context) : context_(context), driver_(context.driver) {
    if (context_.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == 0) return;
    const Context::Current current(context_);
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = context_.ordinal;
    CUmemoryPool pool = nullptr;
    const CUresult result = driver_.cuMemPoolCreate(&pool, &properties);
    if (result == CUDA_ERROR_NOT_SUPPORTED) return;
    context_.check(result, "creating a memory pool");
    pool_ = static_cast<CUmemoryPool>(context_.own(Context::Kind::pool, pool));
    cuuint64_t keep_all = ~cuuint64_t{0};
    context_.check(driver_.cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all),
                   "setting up the pool");
  }

  u64 allocate(void* stream, u64 bytes) {
    const Context::Current current(context_);
    CUdeviceptr address = 0;
    const CUresult result = pool_ != nullptr
                                ? driver_.cuMemAllocFromPoolAsync(&address, bytes, pool_, as_stream(stream))
                                : driver_.cuMemAlloc(&address, bytes);
    if (result != CUDA_SUCCESS) context_.check_allocation(result, text({"allocating ", bytes, " bytes"}).c_str());
    return address;
  }

  void release(void* stream, u64 address) {
    const Context::Current current(context_);
    // Without a pool, cuMemFree does not promise to wait for the work that uses the memory.
    if (pool_ == nullptr) context_.sync(stream);
    context_.check(pool_ != nullptr ? driver_.cuMemFreeAsync(address, as_stream(stream)) : driver_.cuMemFree(address),
                   "freeing a buffer");
  }

  void trim() {
    const Context::Current current(context_);
    if (pool_ != nullptr) context_.check(driver_.cuMemPoolTrimTo(pool_, 0), "trimming the pool");
  }

  void describe(MemoryUsage& usage) {
    const Context::Current current(context_);
    std::size_t free = 0, total = 0;
    cuuint64_t reserved = usage.used;
    context_.check(driver_.cuMemGetInfo(&free, &total), "counting the free memory");
    if (pool_ != nullptr)
      context_.check(driver_.cuMemPoolGetAttribute(pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved),
                     "sizing the pool");
    usage.reserved = reserved;
    usage.free = free;
    usage.total = total;
  }

  /// cudaDeviceReset does not free what a pool has allocated.
  bool survives_reset() const { return pool_ != nullptr; }

 private:
  Context& context_;
  const Driver& driver_;
  CUmemoryPool pool_ = nullptr;
};

}  // namespace cube::detail::cuda

#endif
