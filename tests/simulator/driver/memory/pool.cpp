// The stream-ordered allocator. A pool only keeps statistics: it never hands out an address twice.
#include <algorithm>

#include "../streams/capture.hpp"
#include "memory.hpp"

namespace simgpu::driver {
namespace {

auto& pools = never_destroyed<HandleTable<CUmemoryPool, Pool>>();
auto& every_pool = never_destroyed<std::vector<std::shared_ptr<Pool>>>();  // allocations may outlive a pool's handle

Pool& pool_of(CUmemoryPool handle) { return *pools.at(handle, "memory pool", CUDA_ERROR_INVALID_VALUE); }

Pool& new_pool(Device& on) {
  const auto& pool = every_pool.emplace_back(std::make_shared<Pool>());
  pool->device = &on;
  pool->handle = pools.add(pool);
  return *pool;
}

Pool& default_pool(Device& on) {
  if (!on.default_pool) on.default_pool = &new_pool(on);
  return *on.default_pool;
}

Pool& current_pool(Device& on) { return on.current_pool ? *on.current_pool : default_pool(on); }

void trim(Pool& pool, std::uint64_t keep) { pool.reserved = std::max(pool.used, std::min(pool.reserved, keep)); }

void allocate_in_graph(const AllocationPtr& allocation, Stream& stream) {
  const auto owned = std::make_shared<GraphAllocation>();
  owned->memory = allocation;
  allocation->graph = owned;
  submit(stream, {.run = [owned] {
           poison(owned->memory->region);
           owned->memory->mapped = true;
         }});
  stream.capture->graph.allocations.push_back(owned);
}

CUdeviceptr allocate_async(std::size_t bytes, Pool& pool, Stream& stream) {
  forbid_implicit_dependency(stream);
  if (bytes == 0) return 0;
  const AllocationPtr allocation = allocate(MemoryKind::pooled, bytes, *pool.device, nullptr);
  allocation->mapped = false;
  if (stream.capture) {
    allocate_in_graph(allocation, stream);
  } else {
    allocation->pool = &pool;
    pool.used += bytes;
    pool.reserved = std::max(pool.reserved, pool.used);
    pool.used_high = std::max(pool.used_high, pool.used);
    pool.reserved_high = std::max(pool.reserved_high, pool.reserved);
    submit(stream, {.run = [allocation] { allocation->mapped = true; }});
  }
  return allocation->region.base;
}

// Ends the host's view of the allocation and returns the action that ends the device's.
Action release(const AllocationPtr& allocation) {
  if (const auto owned = allocation->graph.lock()) {
    REQUIRE(std::exchange(owned->unfreed, false), INVALID_VALUE, "no launch of its graph has left this allocated");
    return {.run = [owned] { owned->memory->mapped = false; }};
  }
  count_as_freed(*allocation);
  retire(*allocation);
  return {.run = [allocation] { unmap(*allocation); }};
}

void free_async(CUdeviceptr address, Stream& stream) {
  forbid_implicit_dependency(stream);
  const AllocationPtr allocation = find_allocation(address);
  REQUIRE(allocation, INVALID_VALUE, "%#llx is %s", address, describe_address(address).c_str());
  REQUIRE(address == allocation->region.base &&
              (allocation->kind == MemoryKind::pooled || allocation->kind == MemoryKind::device),
          INVALID_VALUE, "%#llx is not the start of a device allocation", address);
  if (!stream.capture) return run_eagerly(submit(stream, release(allocation)));

  const auto owned = allocation->graph.lock();
  if (std::ranges::count(stream.capture->graph.allocations, owned) == 0 || owned->freed_by_graph)
    invalidate(*stream.capture, CUDA_ERROR_INVALID_VALUE, "a capture can free only what it allocated, and only once");
  submit(stream, {.run = [owned] { owned->memory->mapped = false; }});
  owned->freed_by_graph = true;
}

std::uint64_t* statistic(Pool& pool, CUmemPool_attribute attribute) {
  switch (attribute) {
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: return &pool.release_threshold;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: return &pool.reserved;
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: return &pool.reserved_high;
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: return &pool.used;
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH: return &pool.used_high;
    default: return nullptr;
  }
}

int& reuse_policy(Pool& pool, CUmemPool_attribute attribute) {
  const unsigned index = attribute - CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES;
  REQUIRE(index < std::size(pool.reuse_policies), INVALID_VALUE, "unknown pool attribute %d", attribute);
  return pool.reuse_policies[index];
}

}  // namespace

GraphAllocation::~GraphAllocation() {
  if (unfreed) return;  // it lives on as an ordinary allocation
  count_as_freed(*memory);
  unmap(*memory);
}

void trim_pools() {
  for (const auto& pool : every_pool) trim(*pool, pool->release_threshold);
}

void free_pooled_now(const AllocationPtr& allocation) { release(allocation).run(); }

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuMemAllocAsync(CUdeviceptr* out, size_t bytes, CUstream handle) {
  return call(__func__, [&] {
    Stream& stream = resolve(handle);
    deref(out);
    *out = allocate_async(bytes, current_pool(*stream.context->device), stream);
  });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* out, size_t bytes, CUmemoryPool pool, CUstream handle) {
  return call(__func__, [&] {
    deref(out);
    *out = allocate_async(bytes, pool_of(pool), resolve(handle));
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle) {
  return call(__func__, [&] {
    Stream& stream = resolve(handle);
    if (address) free_async(address, stream);
  });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* out, CUdevice ordinal) {
  return call(__func__, [&] { deref(out) = default_pool(device(ordinal)).handle; });
}

CUresult cuDeviceGetMemPool(CUmemoryPool* out, CUdevice ordinal) {
  return call(__func__, [&] { deref(out) = current_pool(device(ordinal)).handle; });
}

CUresult cuDeviceSetMemPool(CUdevice ordinal, CUmemoryPool handle) {
  return call(__func__, [&] {
    REQUIRE(pool_of(handle).device == &device(ordinal), INVALID_VALUE, "the pool belongs to another device");
    device(ordinal).current_pool = &pool_of(handle);
  });
}

CUresult cuMemPoolCreate(CUmemoryPool* out, const CUmemPoolProps* properties) {
  return call(__func__, [&] {
    REQUIRE(deref(properties).allocType == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE, "allocType must be PINNED");
    REQUIRE(properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE && !properties->handleTypes, NOT_SUPPORTED,
            "only unshared device pools are simulated");
    deref(out) = new_pool(device(properties->location.id)).handle;
  });
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  return call(__func__, [&] {
    Pool& pool = pool_of(handle);
    REQUIRE(&pool != pool.device->default_pool, INVALID_VALUE, "a default pool cannot be destroyed");
    if (pool.device->current_pool == &pool) pool.device->current_pool = nullptr;
    pools.erase(handle);
  });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
  return call(__func__, [&] { trim(pool_of(handle), keep); });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return call(__func__, [&] {
    if (const std::uint64_t* number = statistic(pool_of(handle), attribute))
      deref(static_cast<cuuint64_t*>(value)) = *number;
    else
      deref(static_cast<int*>(value)) = reuse_policy(pool_of(handle), attribute);
  });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void* value) {
  return call(__func__, [&] {
    Pool& pool = pool_of(handle);
    std::uint64_t* number = statistic(pool, attribute);
    if (!number) {
      reuse_policy(pool, attribute) = deref(static_cast<int*>(value));
    } else if (number == &pool.release_threshold) {
      *number = deref(static_cast<cuuint64_t*>(value));
    } else {
      REQUIRE(number != &pool.used && number != &pool.reserved, INVALID_VALUE, "the attribute is read-only");
      REQUIRE(deref(static_cast<cuuint64_t*>(value)) == 0, INVALID_VALUE, "a high-water mark can only be set to 0");
      *number = number == &pool.used_high ? pool.used : pool.reserved;
    }
  });
}
