// Uploads from and downloads to pageable host memory, which the caller may free as soon as the call returns.
#pragma once

#include <algorithm>
#include <cstring>
#include <cube/runtime/memory/allocation.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace cube::detail {

/// Called under the lock. `taints` are those of values that come from another device, and null for good values.
inline void queue_upload(StreamCore& stream, const Extent& to, const void* from,
                         const std::shared_ptr<TaintTransfer>& taints) {
  stream.wait_for_conflicts({to, true});
  stream.device.streams.add_work(stream);
  stream.backend.copy(stream.handle, to.address, address_of(from), to.bytes);
  stream.note_access({to, true});
  stream.device.failures.note_upload(stream, to, taints);
}

/// Waits while the host's uploads are too far ahead of the device.
inline void limit_staging(DeviceCore& device) {
  for (;;) {
    StreamPoint backlog;
    {
      const DeviceCore::Lock lock(device);
      backlog = device.deferred.staging_backlog();
    }
    if (backlog.stream == nullptr || device.is_recording()) return;
    device.wait_for(backlog);
  }
}

/// The driver does not promise that it has read pageable memory when a copy returns, so the values go through pinned
/// blocks. The host fills one while the device copies another.
inline void upload_staged(StreamCore& stream, const Extent& to, const u8* from,
                          const std::shared_ptr<TaintTransfer>& taints) {
  constexpr u64 block_bytes = u64{2} << 20;
  constexpr u64 min_counted_bytes = u64{16} << 10;  // This also limits the number of small blocks.
  DeviceCore& device = stream.device;
  for (u64 done = 0; done < to.bytes; done += block_bytes) {
    const Extent part{to.allocation, to.address + done, std::min(block_bytes, to.bytes - done)};
    limit_staging(device);
    const std::shared_ptr<void> block = retry_after_trim(device, [&] { return device.pinned.take(part.bytes); });
    std::memcpy(block.get(), from + done, part.bytes);
    const DeviceCore::Lock lock(device);
    queue_upload(stream, part, block.get(), taints);
    device.deferred.add(block, {&stream, stream.latest}, std::max(part.bytes, min_counted_bytes));
    if (part.bytes == block_bytes) stream.mark_latest();
  }
}

inline void upload_values(StreamCore& stream, const Extent& to, const void* from, bool is_new,
                          const std::shared_ptr<TaintTransfer>& taints) {
  limit_work_log(stream.device);
  {
    const DeviceCore::Lock lock(stream.device);
    if (!is_new) stream.device.refuse_while_recording("write a buffer");
    if (!stream.backend.is_gpu()) return queue_upload(stream, to, from, taints);
  }
  upload_staged(stream, to, static_cast<const u8*>(from), taints);
}

CUBE_DETAIL_API void api::write(StreamCore& stream, const Extent& to, const void* from, bool is_new) {
  Recorder* const recorder = recorder_of(stream);
  if (to.bytes == 0) return;
  check_writable(to, "write to");
  if (recorder != nullptr) return recorder->write(to, from);
  upload_values(stream, to, from, is_new, nullptr);
}

/// Blocks until the work that conflicts with an access by the host has finished.
inline void wait_before_host_access(const BufferAccess& access, const StreamCore* except = nullptr) {
  DeviceCore& device = access.extent.allocation->device;
  std::vector<StreamPoint> conflicts;
  {
    const DeviceCore::Lock lock(device);
    device.refuse_while_recording("wait");
    for (const MemoryUse& use : access.extent.allocation->uses()) {
      if (use.stream != except && use.conflicts_with(access)) conflicts.push_back({use.stream, use.serial});
    }
  }
  for (const StreamPoint point : conflicts) device.wait_for(point);
}

/// A blocking copy. It is called under the lock, which keeps other threads' work from changing the memory meanwhile.
inline void download_bytes(StreamCore& stream, void* to, u64 address, u64 bytes) {
  stream.backend.copy(stream.handle, address_of(to), address, bytes);
  stream.backend.finish_copy(stream.handle);
}

/// Copies the elements of a view to `to` in row-major order.
inline void download_strided(StreamCore& stream, u8* to, const Extent& from, u64 element_bytes, Span<u64> shape,
                             Span<i64> strides) {
  // Copying the gaps between a view's elements is quicker than a call for each element, up to about this size.
  constexpr u64 max_copied_gap = u64{64} * 1024;
  u64 count = 1, first = 0;
  bool is_row_major = true;
  for (std::size_t axis = shape.size(); axis-- > 0; count *= shape[axis]) {
    is_row_major &= shape[axis] == 1 || std::cmp_equal(strides[axis], count);
    if (strides[axis] < 0) first -= (shape[axis] - 1) * strides[axis];
  }
  if (is_row_major) return download_bytes(stream, to, from.address, from.bytes);

  std::vector<u8> with_gaps(from.bytes / count <= max_copied_gap ? from.bytes : 0);
  if (!with_gaps.empty()) download_bytes(stream, with_gaps.data(), from.address, from.bytes);
  std::vector<u64> position(shape.size());
  for (u64 done = 0, offset = first; done < count; ++done, to += element_bytes) {
    if (with_gaps.empty()) {
      download_bytes(stream, to, from.address + offset * element_bytes, element_bytes);
    } else {
      std::memcpy(to, &with_gaps[offset * element_bytes], element_bytes);
    }
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++position[axis] < shape[axis]) break;
      offset -= std::exchange(position[axis], 0) * strides[axis];
    }
  }
}

/// Waits for the work that writes the memory, downloads it, and returns the taints of exactly the values that it got.
inline std::vector<TaintedRange> download_values(void* to, const Extent& from, u64 element_bytes, Span<u64> shape,
                                                 Span<i64> strides) {
  DeviceCore& device = from.allocation->device;
  StreamCore& stream = device.default_stream();
  wait_before_host_access({from, false}, &stream);
  device.wait_for(stream);
  resolve_peer_copies(device);
  const DeviceCore::Lock lock(device);
  stream.wait_for_conflicts({from, false});
  if (from.bytes != 0) download_strided(stream, static_cast<u8*>(to), from, element_bytes, shape, strides);
  device.collect_finished();
  return device.failures.taints_within(from.address, from.end());
}

CUBE_DETAIL_API void api::read(void* to, const Extent& from, u64 element_bytes, Span<u64> shape, Span<i64> strides) {
  const std::vector<TaintedRange> taints = download_values(to, from, element_bytes, shape, strides);
  if (taints.empty() && from.bytes != 0) return;
  DeviceCore& device = from.allocation->device;
  const DeviceCore::Lock lock(device);
  if (from.bytes == 0) return device.failures.throw_for(UnthrownFailures::empty_buffer);
  device.failures.throw_for(taints);
}

CUBE_DETAIL_API void api::acquire_for_host(const Extent& pinned, bool overwrites) {
  DeviceCore& device = pinned.allocation->device;
  device.backend.check_usable();
  wait_before_host_access({pinned, true});
  if (!overwrites) return throw_if_tainted(pinned);
  limit_work_log(device);
  const DeviceCore::Lock lock(device);
  device.failures.note_overwrite(pinned);
}

CUBE_DETAIL_API void api::check_export(const Extent& extent) {
  if (extent.bytes == 0) return;
  {
    const DeviceCore::Lock lock(extent.allocation->device);
    if (extent.allocation->device.failures.is_clean()) return;
  }
  wait_before_host_access({extent, false});
  throw_if_tainted(extent);
}

}  // namespace cube::detail
