// Allocation, copies, fills and the stream-ordered allocator.
#include <numeric>

#include "helpers.hpp"

using namespace test;

TEST(fresh_memory, "SIMGPU_MEMORY_MB=4") {
  enter();
  CUdeviceptr a, b;
  size_t free, total;
  FAILS(INVALID_VALUE, cuMemAlloc(&a, 0));
  FAILS(OUT_OF_MEMORY, cuMemAlloc(&a, SIZE_MAX));
  OK(cuMemAlloc(&a, 3 << 20));
  CHECK(a % 256 == 0 && read_int(a) == poison_int);
  OK(cuMemGetInfo(&free, &total));
  CHECK(free == 1 << 20 && total == 4 << 20);
  FAILS(OUT_OF_MEMORY, cuMemAlloc(&b, 2 << 20));
  FAILS(INVALID_VALUE, cuMemFree(a + 4));
  OK(cuMemsetD8(a, 0, 1));
  OK(cuMemFree(a));
  FAILS(INVALID_VALUE, cuMemFree(a));
  OK(cuMemAlloc(&b, 3 << 20));
  CHECK(b != a);
}

TEST(copies_are_checked) {
  enter();
  const CUdeviceptr memory = zeros(4);
  int host[8] = {};
  FAILS(INVALID_VALUE, cuMemcpyHtoD(memory, host, 17));
  FAILS(INVALID_VALUE, cuMemcpyHtoD(memory + 16, host, 1));
  FAILS(INVALID_VALUE, cuMemcpyHtoD(address_of(host), host + 4, 4));
  FAILS(INVALID_VALUE, cuMemcpyDtoH(reinterpret_cast<void*>(memory), memory + 8, 4));
  FAILS(INVALID_VALUE, cuMemcpyDtoH(pinned_int(0), memory, 8));
  FAILS(INVALID_VALUE, cuMemcpyDtoD(memory + 4, memory, 8));
  FAILS(INVALID_VALUE, cuMemsetD32(memory + 2, 0, 1));
  FAILS(INVALID_VALUE, cuMemsetD32(memory, 0, 16));
  OK(cuMemcpyHtoD(0, nullptr, 0));
  OK(cuMemsetD16(memory + 2, 0x1234, 3));
  OK(cuMemcpyDtoD(memory + 8, memory, 8));
  OK(cuMemcpy(address_of(host), memory, 16));
  CHECK(host[2] == 0x12340000 && host[3] == 0x12341234);
}

TEST(rectangles) {
  enter();
  CUdeviceptr memory;
  size_t pitch;
  OK(cuMemAllocPitch(&memory, &pitch, 16, 3, 4));
  OK(cuMemsetD2D32(memory, pitch, 7, 4, 3));
  int host[3][4];
  std::iota(&host[0][0], &host[0][0] + 12, 0);
  CUDA_MEMCPY2D copy{};
  copy.srcMemoryType = CU_MEMORYTYPE_HOST;
  copy.srcHost = host;
  copy.srcPitch = 16;
  copy.srcXInBytes = 8;
  copy.dstMemoryType = CU_MEMORYTYPE_DEVICE;
  copy.dstDevice = memory;
  copy.dstPitch = pitch;
  copy.dstY = 1;
  copy.WidthInBytes = 8;
  copy.Height = 2;
  OK(cuMemcpy2D(&copy));
  CHECK(read_int(memory) == 7 && read_int(memory + pitch) == 2 && read_int(memory + 2 * pitch + 4) == 7);
  CHECK(read_int(memory + 2 * pitch) == 6 && read_int(memory + 16) == poison_int);
  copy.dstY = 2;
  FAILS(INVALID_VALUE, cuMemcpy2D(&copy));
  copy.dstY = 0;
  copy.WidthInBytes = 12;
  FAILS(INVALID_VALUE, cuMemcpy2D(&copy));
}

TEST(pinned_source_is_read_late_and_pageable_at_once) {
  enter();
  const CUdeviceptr memory = zeros(2);
  int pageable = 1, *pinned = pinned_int(1);
  OK(cuMemcpyHtoDAsync(memory, &pageable, 4, nullptr));
  OK(cuMemcpyHtoDAsync(memory + 4, pinned, 4, nullptr));
  pageable = *pinned = 2;
  CHECK(read_int(memory) == 1 && read_int(memory + 4) == 2);
}

TEST(blocking_upload_and_memset_may_still_be_in_flight) {
  enter();
  const CUdeviceptr memory = zeros();
  CUstream stream = new_stream();
  int value = 5, seen = -1;
  for (const bool upload : {true, false}) {
    const int before = read_int(memory);
    OK(upload ? cuMemcpyHtoD(memory, &value, 4) : cuMemsetD32(memory, 6, 1));
    OK(cuMemcpyDtoHAsync(&seen, memory, 4, stream));
    OK(cuStreamSynchronize(stream));
    CHECK(seen == before && read_int(memory) != before);
  }
}

TEST(free_waits_for_earlier_work_without_running_it) {
  enter();
  CUfunction function = kernel(add_source);
  const CUdeviceptr memory = zeros();
  int* result = pinned_int(0);
  OK(add(function, memory, 3));
  OK(cuMemcpyDtoHAsync(result, memory, 4, nullptr));
  OK(cuMemFree(memory));
  CHECK(*result == 0);
  OK(cuCtxSynchronize());
  CHECK(*result == 3);
  OK(add(function, memory, 1));
  FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}

TEST(mapped_and_registered_memory) {
  enter();
  CUfunction function = kernel(add_source);
  static int host[4];
  CUdeviceptr mapped;
  OK(cuMemHostRegister(host, 8, CU_MEMHOSTREGISTER_DEVICEMAP));
  FAILS(HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister(host + 1, 8, 0));
  FAILS(INVALID_VALUE, cuMemcpyHtoD(zeros(4), host, 16));
  OK(cuMemHostGetDevicePointer(&mapped, host, 0));
  OK(add(function, mapped, 4));
  FAILS(INVALID_VALUE, cuMemFreeHost(host));
  OK(cuMemHostUnregister(host));
  CHECK(host[0] == 4);
  FAILS(HOST_MEMORY_NOT_REGISTERED, cuMemHostUnregister(host));
  OK(add(function, mapped, 4));
  FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}

TEST(freed_pinned_memory_is_unmapped) {
  enter();
  volatile int* pinned = pinned_int(0);
  OK(cuMemFreeHost(const_cast<int*>(pinned)));
  CHECK(status_of_child([&] { *pinned = 1; }) != 0);
}

TEST(pointer_attributes) {
  CUcontext context = enter();
  const CUdeviceptr memory = zeros(4);
  unsigned type = 9;
  CUcontext owner;
  OK(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, memory + 8));
  CHECK(owner == context);
  OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(pinned_int(0))));
  CHECK(type == CU_MEMORYTYPE_HOST);
  FAILS(INVALID_VALUE, cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(&type)));
  CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  void* out = &type;
  OK(cuPointerGetAttributes(1, &which, &out, address_of(&type)));
  CHECK(type == 0);
}

TEST(stream_ordered_memory, "SIMGPU_MEMORY_MB=4") {
  enter();
  CUfunction function = kernel(add_source);
  CUstream stream = new_stream();
  int* result = pinned_int(0);
  for (int i = 0; i < 4; ++i) {
    CUdeviceptr memory;
    OK(cuMemAllocAsync(&memory, 3 << 20, stream));
    OK(cuMemsetD32Async(memory, i, 1, stream));
    OK(add(function, memory, 10, stream));
    OK(cuMemcpyDtoHAsync(result, memory, 4, stream));
    OK(cuMemFreeAsync(memory, stream));
    FAILS(INVALID_VALUE, cuMemFreeAsync(memory, stream));
  }
  OK(cuStreamSynchronize(stream));
  CHECK(*result == 13);
  CUmemoryPool pool;
  cuuint64_t high, reserved;
  OK(cuDeviceGetDefaultMemPool(&pool, 0));
  OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &high));
  OK(cuMemPoolGetAttribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved));
  CHECK(high == 3 << 20 && reserved == 0);
  FAILS(INVALID_VALUE, cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_USED_MEM_HIGH, &high));
}

TEST(use_before_the_allocation_in_stream_order) {
  enter();
  CUdeviceptr memory;
  CUstream other = new_stream();
  OK(cuMemAllocAsync(&memory, 4, new_stream()));
  OK(cuMemsetD32Async(memory, 0, 1, other));
  FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(other));
}

TEST(free_on_a_stream_that_did_not_wait_for_the_user) {
  enter();
  CUdeviceptr memory;
  CUstream owner = new_stream(), user = new_stream();
  OK(cuMemAllocAsync(&memory, 4, owner));
  OK(cuStreamSynchronize(owner));
  OK(add(kernel(add_source), memory, 1, user));
  OK(cuMemFreeAsync(memory, owner));
  FAILS(ILLEGAL_ADDRESS, cuStreamSynchronize(user));
}

TEST(peers, "SIMGPU_DEVICES=2") {
  CUcontext first = enter(0);
  const CUdeviceptr a = zeros();
  OK(cuMemsetD32(a, 8, 1));
  CUcontext second = enter(1);
  const CUdeviceptr b = zeros();
  FAILS(INVALID_VALUE, cuMemcpyPeer(b, first, a, second, 4));
  OK(cuMemcpyPeer(b, second, a, first, 4));
  CHECK(read_int(b) == 8);
  CUfunction function = kernel(add_source);
  OK(cuCtxEnablePeerAccess(first, 0));
  OK(add(function, a, 1));
  CHECK(read_int(a) == 9);
  OK(cuCtxDisablePeerAccess(first));
  OK(add(function, a, 1));
  FAILS(ILLEGAL_ADDRESS, cuCtxSynchronize());
}
