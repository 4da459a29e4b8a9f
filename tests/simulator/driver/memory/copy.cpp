// The cuMemcpy and cuMemset entry points.
#include "memory.hpp"
#include "transfer.hpp"

using namespace simgpu::driver;

namespace {

Operand on_host(const void* pointer) { return {reinterpret_cast<std::uint64_t>(pointer), Space::host}; }
Operand on_device(CUdeviceptr address) { return {address, Space::device}; }
Operand on_either(CUdeviceptr address) { return {address, Space::either}; }

Operand on_peer(CUdeviceptr address, CUcontext handle) {
  const Context& context = live_context(handle);
  const AllocationPtr allocation = find_allocation(address);
  REQUIRE(!allocation || (allocation->context ? allocation->context == &context : allocation->device == context.device),
          INVALID_VALUE, "%#llx does not belong to the context given with it", address);
  return on_device(address);
}

Operand rectangle(CUmemorytype type, const void* pointer, CUdeviceptr address, size_t x, size_t y, size_t pitch,
                  Extent extent) {
  REQUIRE(type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED, INVALID_VALUE,
          "memory type %d is invalid, or an array, which is not simulated", type);
  REQUIRE(pitch <= max_pitch && (pitch >= x + extent.width || (pitch == 0 && extent.height <= 1)), INVALID_VALUE,
          "the pitch %zu is too large, or less than the offset %zu plus the width %zu", pitch, x, extent.width);
  const Operand base = type == CU_MEMORYTYPE_HOST     ? on_host(pointer)
                       : type == CU_MEMORYTYPE_DEVICE ? on_device(address)
                                                      : on_either(address);
  return {base.address + y * pitch + x, base.space, pitch};
}

void copy_2d(const CUDA_MEMCPY2D& c, Queue queue) {
  const Extent extent{c.WidthInBytes, c.Height};
  copy(rectangle(c.dstMemoryType, c.dstHost, c.dstDevice, c.dstXInBytes, c.dstY, c.dstPitch, extent),
       rectangle(c.srcMemoryType, c.srcHost, c.srcDevice, c.srcXInBytes, c.srcY, c.srcPitch, extent), extent, queue);
}

template <class Value>
void fill_elements(CUdeviceptr to, size_t pitch, Value value, size_t count, size_t rows, Queue queue) {
  REQUIRE(count <= SIZE_MAX / sizeof value, INVALID_VALUE, "the element count overflows");
  fill({to, Space::device, pitch}, value, sizeof value, {count * sizeof value, rows}, queue);
}

}  // namespace

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return call(__func__, [&] { copy(on_either(to), on_either(from), {bytes}, blocking_call); });
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call(__func__, [&] { copy(on_either(to), on_either(from), {bytes}, stream); });
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, size_t bytes) {
  return call(__func__, [&] { copy(on_device(to), on_host(from), {bytes}, blocking_call); });
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return call(__func__, [&] { copy(on_device(to), on_host(from), {bytes}, stream); });
}

CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, size_t bytes) {
  return call(__func__, [&] { copy(on_host(to), on_device(from), {bytes}, blocking_call); });
}

CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call(__func__, [&] { copy(on_host(to), on_device(from), {bytes}, stream); });
}

CUresult cuMemcpyDtoD_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return call(__func__, [&] { copy(on_device(to), on_device(from), {bytes}, blocking_call); });
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return call(__func__, [&] { copy(on_device(to), on_device(from), {bytes}, stream); });
}

CUresult cuMemcpyPeer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t bytes) {
  return call(__func__, [&] {
    // Unlike the Async form, this one is ordered against all work in the contexts involved.
    const Operand destination = on_peer(to, to_context), source = on_peer(from, from_context);
    Context& context = current_context();
    for (Context* involved : {&live_context(from_context), &live_context(to_context), &context}) finish_all(*involved);
    copy(destination, source, {bytes}, blocking_call);
    finish_all(context);
  });
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t bytes,
                           CUstream stream) {
  return call(__func__, [&] { copy(on_peer(to, to_context), on_peer(from, from_context), {bytes}, stream); });
}

CUresult cuMemcpy2D_v2(const CUDA_MEMCPY2D* request) {
  return call(__func__, [&] { copy_2d(deref(request), blocking_call); });
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D* request, CUstream stream) {
  return call(__func__, [&] { copy_2d(deref(request), stream); });
}

CUresult cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D* request) {
  return call(__func__, [&] { copy_2d(deref(request), blocking_call); });
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t count) {
  return call(__func__, [&] { fill_elements(to, 0, value, count, 1, blocking_call); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return call(__func__, [&] { fill_elements(to, 0, value, count, 1, stream); });
}

CUresult cuMemsetD16_v2(CUdeviceptr to, unsigned short value, size_t count) {
  return call(__func__, [&] { fill_elements(to, 0, value, count, 1, blocking_call); });
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) {
  return call(__func__, [&] { fill_elements(to, 0, value, count, 1, stream); });
}

CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
  return call(__func__, [&] { fill_elements(to, 0, value, count, 1, blocking_call); });
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return call(__func__, [&] { fill_elements(to, 0, value, count, 1, stream); });
}

CUresult cuMemsetD2D8_v2(CUdeviceptr to, size_t pitch, unsigned char value, size_t count, size_t rows) {
  return call(__func__, [&] { fill_elements(to, pitch, value, count, rows, blocking_call); });
}

CUresult cuMemsetD2D8Async(CUdeviceptr to, size_t pitch, unsigned char value, size_t count, size_t rows,
                           CUstream stream) {
  return call(__func__, [&] { fill_elements(to, pitch, value, count, rows, stream); });
}

CUresult cuMemsetD2D16_v2(CUdeviceptr to, size_t pitch, unsigned short value, size_t count, size_t rows) {
  return call(__func__, [&] { fill_elements(to, pitch, value, count, rows, blocking_call); });
}

CUresult cuMemsetD2D16Async(CUdeviceptr to, size_t pitch, unsigned short value, size_t count, size_t rows,
                            CUstream stream) {
  return call(__func__, [&] { fill_elements(to, pitch, value, count, rows, stream); });
}

CUresult cuMemsetD2D32_v2(CUdeviceptr to, size_t pitch, unsigned value, size_t count, size_t rows) {
  return call(__func__, [&] { fill_elements(to, pitch, value, count, rows, blocking_call); });
}

CUresult cuMemsetD2D32Async(CUdeviceptr to, size_t pitch, unsigned value, size_t count, size_t rows, CUstream stream) {
  return call(__func__, [&] { fill_elements(to, pitch, value, count, rows, stream); });
}
