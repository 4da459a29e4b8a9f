// The part of the `cuda` device that allocates and copies.
#pragma once

#include <cube/devices/cuda/queues.hpp>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

class CudaMemory : public CudaQueues {
 public:
  /// The pool is cube's own, so that keeping what is freed changes nothing for other users of the default one.
  explicit CudaMemory(int ordinal) : CudaQueues(ordinal) {
    if (context.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == 0) return;
    const Current current(context);
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = ordinal;
    CUmemoryPool pool = nullptr;
    const CUresult result = driver.cuMemPoolCreate(&pool, &properties);
    if (result == CUDA_ERROR_NOT_SUPPORTED) return;
    context.check(result, "creating a memory pool");
    pool_ = static_cast<CUmemoryPool>(context.own(Context::Kind::pool, pool));
    cuuint64_t keep_all = ~cuuint64_t{0};
    context.check(driver.cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all),
                  "setting up the pool");
  }

  u64 allocate(void* stream, u64 bytes, bool zeroed) final {
    const Current current(context);
    CUdeviceptr address = 0;
    const CUresult result = pool_ != nullptr ? driver.cuMemAllocFromPoolAsync(&address, bytes, pool_, as_stream(stream))
                                             : driver.cuMemAlloc(&address, bytes);
    if (result != CUDA_SUCCESS) context.check_room(result, text({"allocating ", bytes, " bytes"}).c_str());
    try {
      if (zeroed) zero(stream, address, bytes);
    } catch (const Error&) {
      quietly([&] { release(stream, address); });
      throw;
    }
    return address;
  }

  void release(void* stream, u64 address) final {
    const Current current(context);
    // Without a pool, freeing does not promise to wait for the work that uses the memory.
    if (pool_ == nullptr) context.sync(stream);
    context.check(pool_ != nullptr ? driver.cuMemFreeAsync(address, as_stream(stream)) : driver.cuMemFree(address),
                  "freeing a buffer");
  }

  /// With unified addressing, which every 64-bit Linux has, all GPUs reach it at this same address.
  u64 allocate_pinned(u64 bytes) final {
    const Current current(context);
    void* memory = nullptr;
    context.check_room(driver.cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
                       text({"pinning ", bytes, " bytes of the host's memory"}).c_str());
    context.hold();
    return address_of(memory);
  }
  void release_pinned(u64 address) noexcept final {
    context.give_back(Context::Kind::pinned, host_pointer(address));
    context.let_go();
  }

  void trim() final {
    const Current current(context);
    if (pool_ != nullptr) context.check(driver.cuMemPoolTrimTo(pool_, 0), "trimming the pool");
  }

  void describe_memory(MemoryUsage& usage) final {
    const Current current(context);
    std::size_t free = 0, total = 0;
    cuuint64_t reserved = usage.used;
    context.check(driver.cuMemGetInfo(&free, &total), "counting the free memory");
    if (pool_ != nullptr)
      context.check(driver.cuMemPoolGetAttribute(pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved),
                    "sizing the pool");
    usage.reserved = reserved, usage.free = free, usage.total = total;
  }

  void zero(void* stream, u64 address, u64 bytes) final {
    const Current current(context);
    context.check(driver.cuMemsetD8Async(address, 0, bytes, as_stream(stream)), "zeroing a buffer");
  }

  void copy(void* stream, u64 to, u64 from, u64 bytes) final {
    const Current current(context);
    context.check(driver.cuMemcpyAsync(to, from, bytes, as_stream(stream)), "copying");
  }

  void copy_between(void* stream, Backend& to_side, u64 to, Backend& from_side, u64 from, u64 bytes) final {
    const Current current(context);
    context.check(
        driver.cuMemcpyPeerAsync(to, static_cast<CudaMemory&>(to_side).context.handle, from,
                                 static_cast<CudaMemory&>(from_side).context.handle, bytes, as_stream(stream)),
        "copying between GPUs");
  }

  void finish_copy(void* stream) final {
    try {
      context.sync(stream);
    } catch (const Error&) {
      quietly([&] { context.sync(stream); });
      throw;
    }
  }

  void check_foreign_memory(u64 address, u64 bytes) final {
    const Current current(context);
    unsigned type = 0, is_managed = 0;
    int ordinal = 0;
    CUdeviceptr start = 0, on_device = 0;
    std::size_t size = 0;
    CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                    CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    void* answers[] = {&type, &is_managed, &ordinal, &start, &size, &on_device};
    context.check(driver.cuPointerGetAttributes(6, wanted, answers, address), "examining a foreign pointer");
    const std::string refusal =
        text({"cannot wrap the ", bytes, " bytes at 0x", hex_text(address, 16), " for cuda:", context.ordinal, ": "});
    if (type == CU_MEMORYTYPE_DEVICE && is_managed == 0 && ordinal != context.ordinal)
      fail<LaunchError>({refusal, "they are on cuda:", ordinal, ". Wrap them for that device"});
    if (type == 0 || (type == CU_MEMORYTYPE_HOST && on_device != address))
      fail<LaunchError>({refusal, "the GPU cannot reach that address. For the host's ordinary memory, use upload"});
    if (size != 0 && address - start + bytes > size)
      fail<BoundsError>({refusal, "their allocation ends after ", start + size - address,
                         ". The count is of elements, not of bytes"});
  }

 protected:
  /// A reset does not free what a pool has allocated.
  bool survives_reset() const { return pool_ != nullptr; }

 private:
  CUmemoryPool pool_ = nullptr;  // Some virtual GPUs have none.
};

}  // namespace cube::detail::cuda

#endif
