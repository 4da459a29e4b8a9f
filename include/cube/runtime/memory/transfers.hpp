// Moves values between a device and the host's ordinary memory, which the caller may drop as soon as the call returns.
#pragma once

#include <cstring>
#include <cube/runtime/memory/allocation.hpp>
#include <vector>

namespace cube::detail {

/// Under the lock. `taints` are those of values that come from another device, and null for good ones.
inline void queue_write(StreamCore& stream, const Extent& to, const void* from,
                        const std::shared_ptr<Transfer>& taints) {
  stream.follow({to, true});
  stream.device.advance(stream);
  stream.backend.copy(stream.handle, to.address, address_of(from), to.bytes);
  stream.note({to, true});
  stream.device.failures.note_arrival(stream, to, taints);
}

/// The driver does not promise that it has read ordinary memory when a copy returns, so the values go through pinned
/// blocks. The host fills one while the device drains another.
inline void write_staged(StreamCore& stream, const Extent& to, const u8* from,
                         const std::shared_ptr<Transfer>& taints) {
  constexpr u64 block_bytes = u64{2} << 20, least_weight = u64{16} << 10;
  DeviceCore& device = stream.device;
  for (u64 done = 0; done < to.bytes; done += block_bytes) {
    const Extent part{to.allocation, to.address + done, std::min(block_bytes, to.bytes - done)};
    device.limit_staging();
    const std::shared_ptr<const void> block = with_room(device, [&] { return device.pinned.take(part.bytes); });
    std::memcpy(const_cast<void*>(block.get()), from + done, part.bytes);
    const DeviceCore::Lock lock(device);
    queue_write(stream, part, block.get(), taints);
    device.retire(block, stream, stream.latest, std::max(part.bytes, least_weight));
    if (part.bytes == block_bytes) stream.mark_after(stream.latest);
  }
}

inline void write_values(StreamCore& stream, const Extent& to, const void* from, bool is_new,
                         const std::shared_ptr<Transfer>& taints) {
  limit_work_log(stream.device);
  {
    const DeviceCore::Lock lock(stream.device);
    if (!is_new) stream.device.refuse_while_recording("write a buffer");
    if (!stream.backend.is_queued()) return queue_write(stream, to, from, taints);
  }
  write_staged(stream, to, static_cast<const u8*>(from), taints);
}

CUBE_DETAIL_SEAM void seam::write(StreamCore& stream, const Extent& to, const void* from, bool is_new) {
  Recorder* const recorder = recorder_of(stream);
  if (to.bytes == 0) return;
  recorder != nullptr ? recorder->write(to, from) : write_values(stream, to, from, is_new, nullptr);
}

/// Waits for the work that writes this memory, or with `touch.writes` for all that uses it.
inline void wait_for_users(const BufferAccess& touch, const StreamCore* except = nullptr) {
  DeviceCore& device = touch.extent.allocation->device;
  std::vector<Use> uses;
  {
    const DeviceCore::Lock lock(device);
    device.refuse_while_recording("wait");
    for (const Use& use : touch.extent.allocation->uses()) {
      if (use.stream != except && use.conflicts_with(touch)) uses.push_back(use);
    }
  }
  for (const Use& use : uses) device.wait_for(*use.stream, use.serial);
}

/// Under the lock, which keeps other threads' work from changing the memory meanwhile.
inline void read_now(StreamCore& stream, void* to, u64 address, u64 bytes) {
  stream.backend.copy(stream.handle, address_of(to), address, bytes);
  stream.backend.finish_copy(stream.handle);
}

inline void gather(StreamCore& stream, u8* to, const Extent& from, u64 bytes_each, Span<u64> shape, Span<u64> strides) {
  // Copying the gaps between a view's elements is quicker than a call for each, up to about this size.
  constexpr u64 max_copied_gap = u64{64} * 1024;
  u64 count = 1;
  bool is_dense = true;
  for (std::size_t axis = shape.size(); axis-- > 0; count *= shape[axis])
    is_dense &= shape[axis] == 1 || strides[axis] == count;
  if (is_dense) return read_now(stream, to, from.address, from.bytes);

  std::vector<u8> storage(from.bytes / count <= max_copied_gap ? from.bytes : 0);
  if (!storage.empty()) read_now(stream, storage.data(), from.address, from.bytes);
  std::vector<u64> position(shape.size());
  for (u64 done = 0, offset = 0; done < count; ++done, to += bytes_each) {
    if (storage.empty()) {
      read_now(stream, to, from.address + offset * bytes_each, bytes_each);
    } else {
      std::memcpy(to, &storage[offset * bytes_each], bytes_each);
    }
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++position[axis] < shape[axis]) break;
      offset -= std::exchange(position[axis], 0) * strides[axis];
    }
  }
}

/// Waits for the writers of the memory. Then, under one lock, it calls `look` and gives the taints of what that saw.
inline std::vector<TaintedRange> read_values(const Extent& from, FunctionRef<void(StreamCore&)> look) {
  DeviceCore& device = from.allocation->device;
  StreamCore& stream = device.default_stream();
  wait_for_users({from, false}, &stream);
  device.wait_for(stream);
  consult_senders(device);
  const DeviceCore::Lock lock(device);
  stream.follow({from, false});
  if (from.bytes != 0) look(stream);
  device.settle();
  return device.failures.within(from.address, from.end());
}

CUBE_DETAIL_SEAM void seam::read(void* to, const Extent& from, u64 bytes_each, Span<u64> shape, Span<u64> strides) {
  const std::vector<TaintedRange> taints = read_values(
      from, [&](StreamCore& stream) { gather(stream, static_cast<u8*>(to), from, bytes_each, shape, strides); });
  if (taints.empty() && from.bytes != 0) return;
  DeviceCore& device = from.allocation->device;
  const DeviceCore::Lock lock(device);
  from.bytes != 0 ? device.failures.throw_for(taints) : device.failures.throw_for(FailureNotices::empty_buffer);
}

CUBE_DETAIL_SEAM void seam::take_to_host(const Extent& pinned, bool overwrites) {
  DeviceCore& device = pinned.allocation->device;
  device.backend.check_usable();
  wait_for_users({pinned, true});
  if (!overwrites) return throw_if_tainted(pinned);
  limit_work_log(device);
  const DeviceCore::Lock lock(device);
  device.failures.note_replacement(pinned);
}

CUBE_DETAIL_SEAM void seam::check_export(const Extent& extent) {
  if (extent.bytes == 0) return;
  {
    const DeviceCore::Lock lock(extent.allocation->device);
    if (extent.allocation->device.failures.is_quiet()) return;
  }
  wait_for_users({extent, false});
  throw_if_tainted(extent);
}

}  // namespace cube::detail
