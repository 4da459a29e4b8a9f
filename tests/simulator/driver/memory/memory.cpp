// The entry points that allocate, free and pin memory, and that report the attributes of a pointer.
#include "memory.hpp"

#include "../streams/capture.hpp"

namespace simgpu::driver {
namespace {

Context& context_for_memory_call() {
  Context& context = current_context();
  forbid_unsafe_call();
  return context;
}

AllocationPtr allocate_here(MemoryKind kind, std::size_t bytes) {
  Context& context = context_for_memory_call();
  return allocate(kind, bytes, *context.device, &context);
}

void allocate_pinned(void** out, std::size_t bytes, unsigned flags) {
  deref(out);
  REQUIRE(flags < 8, INVALID_VALUE, "bad flags %#x", flags);
  const AllocationPtr allocation = allocate_here(MemoryKind::pinned, bytes);
  allocation->flags = flags;
  *out = allocation->region.host;
}

// A real free may or may not wait for the device. So earlier work keeps the memory, but is not made to run.
void free_behind_queued_work(const AllocationPtr& allocation) {
  count_as_freed(*allocation);
  retire(*allocation);
  run_eagerly(
      schedule(*allocation->context, {.run = [allocation] { unmap(*allocation); }}, last_operations_of_all_streams()));
}

AllocationPtr host_allocation(const void* pointer) {
  current_context();
  AllocationPtr allocation = find_allocation(reinterpret_cast<std::uint64_t>(pointer));
  REQUIRE(allocation && allocation->on_host(), INVALID_VALUE, "%p is not pinned host memory", pointer);
  return allocation;
}

template <class T>
void store(void* out, T value) {
  deref(static_cast<T*>(out)) = value;
}

// A null allocation gives the attribute's zero value.
void pointer_attribute(void* out, CUpointer_attribute attribute, CUdeviceptr address, const Allocation* a) {
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: return store<CUcontext>(out, a && a->context ? a->context->handle : nullptr);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return store<unsigned>(out, !a ? 0 : a->on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return store<CUdeviceptr>(out, a ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
      return store<void*>(out, a && !is_device_address(address) ? reinterpret_cast<void*>(address) : nullptr);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: return store<unsigned>(out, a && a->sync_memops);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: return store<unsigned long long>(out, a ? a->id : 0);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: return store<unsigned>(out, a && a->kind == MemoryKind::managed);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return store<int>(out, a ? a->device->ordinal : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return store<CUdeviceptr>(out, a ? a->region.base : 0);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return store<std::size_t>(out, a ? a->region.size : 0);
    case CU_POINTER_ATTRIBUTE_MAPPED: return store<unsigned>(out, a != nullptr);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return store<CUmemoryPool>(out, a && a->pool ? a->pool->handle : nullptr);
    default: refuse(CUDA_ERROR_INVALID_VALUE, "pointer attribute %d is unknown or not simulated", attribute);
  }
}

AllocationPtr known_pointer(CUdeviceptr address) {
  AllocationPtr allocation = find_allocation(address);
  REQUIRE(allocation, INVALID_VALUE, "%#llx is %s", address, describe_address(address).c_str());
  return allocation;
}

}  // namespace
}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuMemGetInfo_v2(size_t* free, size_t* total) {
  return call(__func__, [&] {
    set_optional(free, config().memory_bytes - current_context().device->used_bytes);
    set_optional(total, config().memory_bytes);
  });
}

CUresult cuMemAlloc_v2(CUdeviceptr* out, size_t bytes) {
  return call(__func__, [&] {
    deref(out);
    *out = allocate_here(MemoryKind::device, bytes)->region.base;
  });
}

CUresult cuMemAllocPitch_v2(CUdeviceptr* out, size_t* pitch, size_t width, size_t height, unsigned element) {
  return call(__func__, [&] {
    deref(out);
    REQUIRE(element == 4 || element == 8 || element == 16, INVALID_VALUE, "the element size must be 4, 8 or 16");
    REQUIRE(width <= max_pitch && height <= UINT32_MAX, OUT_OF_MEMORY, "%zu x %zu bytes is too much", width, height);
    deref(pitch) = round_up(width, 512);
    *out = allocate_here(MemoryKind::device, *pitch * height)->region.base;
  });
}

CUresult cuMemAllocManaged(CUdeviceptr* out, size_t bytes, unsigned flags) {
  return call(__func__, [&] {
    deref(out);
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST, INVALID_VALUE, "bad flags %#x", flags);
    *out = allocate_here(MemoryKind::managed, bytes)->region.base;
  });
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return call(__func__, [&] {
    context_for_memory_call();
    const AllocationPtr allocation = known_pointer(address);
    REQUIRE(address == allocation->region.base, INVALID_VALUE, "%#llx is not the start of its allocation", address);
    REQUIRE(!allocation->on_host() && allocation->kind != MemoryKind::variable, INVALID_VALUE,
            "%#llx is host memory or a module's variable", address);
    if (allocation->kind == MemoryKind::pooled)
      free_pooled_now(allocation);
    else
      free_behind_queued_work(allocation);
  });
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
  return call(__func__, [&] {
    current_context();
    const AllocationPtr allocation = find_allocation(address);
    REQUIRE(allocation, NOT_FOUND, "%#llx is %s", address, describe_address(address).c_str());
    set_optional(base, allocation->region.base);
    set_optional(size, allocation->region.size);
  });
}

CUresult cuMemAllocHost_v2(void** out, size_t bytes) {
  return call(__func__, [&] { allocate_pinned(out, bytes, CU_MEMHOSTALLOC_DEVICEMAP); });
}

CUresult cuMemHostAlloc(void** out, size_t bytes, unsigned flags) {
  return call(__func__, [&] { allocate_pinned(out, bytes, flags); });
}

CUresult cuMemFreeHost(void* pointer) {
  return call(__func__, [&] {
    context_for_memory_call();
    const AllocationPtr allocation = host_allocation(pointer);
    REQUIRE(allocation->kind == MemoryKind::pinned && allocation->region.host == pointer, INVALID_VALUE,
            "%p did not come from cuMemAllocHost or cuMemHostAlloc", pointer);
    free_behind_queued_work(allocation);
  });
}

CUresult cuMemHostRegister_v2(void* pointer, size_t bytes, unsigned flags) {
  return call(__func__, [&] {
    Context& context = context_for_memory_call();
    const auto address = reinterpret_cast<std::uint64_t>(pointer);
    REQUIRE(pointer && !is_device_address(address) && address + bytes > address && flags < 16, INVALID_VALUE,
            "needs a host pointer, a size above 0 and known flags");
    REQUIRE(flags < CU_MEMHOSTREGISTER_IOMEMORY, NOT_SUPPORTED, "I/O and read-only memory are not simulated");
    REQUIRE(!find_allocation(address, bytes), HOST_MEMORY_ALREADY_REGISTERED, "the range overlaps pinned memory");
    register_host_memory(pointer, bytes, context)->flags = flags;
  });
}

CUresult cuMemHostUnregister(void* pointer) {
  return call(__func__, [&] {
    context_for_memory_call();
    const AllocationPtr allocation = find_allocation(reinterpret_cast<std::uint64_t>(pointer));
    REQUIRE(allocation && allocation->kind == MemoryKind::registered && allocation->region.host == pointer,
            HOST_MEMORY_NOT_REGISTERED, "%p was not passed to cuMemHostRegister", pointer);
    count_as_freed(*allocation);
    retire(*allocation);
    finish_all(*allocation->context);  // the client may free the memory as soon as this returns
    unmap(*allocation);
  });
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr* out, void* pointer, unsigned flags) {
  return call(__func__, [&] {
    static_assert(CU_MEMHOSTALLOC_DEVICEMAP == CU_MEMHOSTREGISTER_DEVICEMAP);
    REQUIRE(host_allocation(pointer)->flags & CU_MEMHOSTALLOC_DEVICEMAP, INVALID_VALUE,
            "%p was pinned without the DEVICEMAP flag", pointer);
    REQUIRE(flags == 0, INVALID_VALUE, "the flags must be 0");
    deref(out) = reinterpret_cast<CUdeviceptr>(pointer);
  });
}

CUresult cuMemHostGetFlags(unsigned* flags, void* pointer) {
  return call(__func__, [&] { deref(flags) = host_allocation(pointer)->flags; });
}

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  return call(__func__, [&] {
    const AllocationPtr allocation = known_pointer(address);
    REQUIRE(attribute != CU_POINTER_ATTRIBUTE_HOST_POINTER || !is_device_address(address), INVALID_VALUE,
            "device memory has no host pointer");
    REQUIRE(attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER || accessible(*allocation, current_context()),
            INVALID_VALUE, "kernels of the current context cannot reach %#llx", address);
    pointer_attribute(out, attribute, address, allocation.get());
  });
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** out, CUdeviceptr address) {
  return call(__func__, [&] {
    REQUIRE(count > 0 && attributes && out, INVALID_VALUE, "no attributes were asked for");
    const AllocationPtr allocation = find_allocation(address);
    for (unsigned i = 0; i < count; ++i) pointer_attribute(out[i], attributes[i], address, allocation.get());
  });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  return call(__func__, [&] {
    REQUIRE(attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, INVALID_VALUE, "only SYNC_MEMOPS can be set");
    known_pointer(address)->sync_memops = deref(static_cast<const unsigned*>(value));
  });
}
