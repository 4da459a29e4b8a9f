// Validates the pointers and streams that other CUDA code hands to cube.
#pragma once

#include <cstddef>
#include <cube/devices/cuda/context.hpp>
#include <cube/runtime/api.hpp>
#include <string>

#if CUBE_DETAIL_HAS_CUDA

namespace cube::detail::cuda {

/// Whether other code has begun a capture that keeps the stream from running work.
inline bool is_captured(const Context& context, void* stream) {
  const Context::CurrentInSameMode current(context);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = context.driver.cuStreamIsCapturing(as_stream(stream), &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
  context.check(result, "asking whether a stream is captured");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/// Throws unless cube can queue work on the stream.
inline void check_foreign_stream(const Context& context, void* stream) {
  if (stream == CU_STREAM_PER_THREAD || (stream == nullptr && has_per_thread_streams)) {
    fail<Unsupported>({"the per-thread stream", stream == nullptr ? ", which null stands for in this program," : "",
                       " cannot be wrapped, as it is another stream in each thread. Wrap a stream that you have "
                       "created, or cudaStreamLegacy"});
  }
  if (is_captured(context, stream)) refuse_foreign_capture();
  const Context::Current current(context);
  CUcontext owner = nullptr;
  context.check(context.driver.cuStreamGetCtx(as_stream(stream), &owner), "examining a foreign stream");
  if (owner != context.handle) {
    fail<LaunchError>({"this stream is not of the primary context of cuda:", context.ordinal,
                       ". Wrap it for the device on which it was made"});
  }
}

/// Throws unless this GPU can reach all of the bytes.
inline void check_foreign_memory(const Context& context, u64 address, u64 bytes) {
  const Context::Current current(context);
  unsigned type = 0, is_managed = 0;
  int ordinal = 0;
  CUdeviceptr start = 0, on_device = 0;
  std::size_t size = 0;
  CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                  CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                  CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
  void* answers[] = {&type, &is_managed, &ordinal, &start, &size, &on_device};
  context.check(context.driver.cuPointerGetAttributes(6, wanted, answers, address), "examining a foreign pointer");
  const std::string prefix =
      text({"cannot wrap the ", bytes, " bytes at 0x", hex_text(address, 16), " for cuda:", context.ordinal, ": "});
  if (type == CU_MEMORYTYPE_DEVICE && is_managed == 0 && ordinal != context.ordinal)
    fail<LaunchError>({prefix, "they are on cuda:", ordinal, ". Wrap them for that device"});
  if (type == 0 || (type == CU_MEMORYTYPE_HOST && on_device != address))
    fail<LaunchError>({prefix, "the GPU cannot reach that address. For the host's ordinary memory, use upload"});
  if (size != 0 && address - start + bytes > size)
    fail<BoundsError>(
        {prefix, "their allocation ends after ", start + size - address, ". The count is of elements, not of bytes"});
}

}  // namespace cube::detail::cuda

#endif
