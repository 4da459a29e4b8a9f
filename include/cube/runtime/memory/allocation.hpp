// Allocates memory in stream order, and frees it after all the work that uses it.
#pragma once

#include <cube/runtime/failures/checks.hpp>
#include <memory>

namespace cube::detail {

/// Under the lock, for an allocation that has got its memory.
inline void enrol(Allocation& allocation) {
  Failures& failures = allocation.device.failures;
  allocation.device.regions.add(allocation, [&](u64 begin, u64 end) {
    if (allocation.is_foreign) failures.note_unwatched(begin, end);
  });
  if (!allocation.is_foreign) failures.note_replacement(allocation.whole());
}

/// Gives false if the memory may be in use on a stream that other code is capturing, which cannot be waited for.
inline bool release_pooled(Allocation& allocation) {
  DeviceCore& device = allocation.device;
  // Mostly only one stream has used it, and then that one need not wait.
  StreamCore* stream = allocation.uses().back().stream;
  bool must_wait = false;
  device.backend.quietly([&] {
    try {
      if (!stream->is_open || stream->is_captured()) stream = &device.uncaptured_stream();
      stream->follow({allocation.whole(), true});
      device.advance(*stream);
      device.backend.release(stream->handle, allocation.address);
    } catch (const ForeignCapture&) {
      must_wait = true;
    }
  });
  if (!must_wait) device.used_bytes -= allocation.bytes;
  return !must_wait;
}

/// The deleter of every allocation.
inline void release(Allocation* dropped) {
  DeviceCore& device = dropped->device;
  if (device.mutex.is_abandoned()) return;
  std::unique_ptr<Allocation> owned(dropped);  // Its owner may be the user's, and so goes after the lock.
  Allocation& allocation = *owned;
  const DeviceCore::Lock lock(device);
  if (allocation.region == nullptr) return;
  for (const Use& use : allocation.uses()) {
    if (allocation.owner != nullptr && use.conflicts_with({allocation.whole(), true}))
      device.retire(allocation.owner, *use.stream, use.serial);
  }
  if (allocation.is_pooled && !release_pooled(allocation)) {
    device.postponed.push_back(std::shared_ptr<Allocation>(owned.release(), release));
    return;
  }
  if (!allocation.is_foreign) device.failures.note_replacement(allocation.whole());
  device.regions.remove(allocation, [&](u64 begin, u64 end) {
    if (allocation.is_foreign) device.failures.note_unwatched(begin, end);
  });
}

/// Without memory as yet.
inline std::shared_ptr<Allocation> new_allocation(DeviceCore& device) { return {new Allocation(device), release}; }

inline u64 checked_bytes(const DeviceCore& device, u64 count, u64 bytes_each) {
  const u64 bytes = saturating_product(count, bytes_each);
  if (bytes >> 62 != 0) fail<OutOfMemory>({device.name, " cannot hold ", count, " elements of ", bytes_each, " bytes"});
  return bytes;
}

inline std::shared_ptr<Allocation> allocate_pinned(DeviceCore& device, u64 bytes) {
  std::shared_ptr<Allocation> allocation = new_allocation(device);
  allocation->is_pinned = true;
  if (bytes == 0) return allocation;
  {
    // A program that never waits would otherwise never get back the blocks that it has dropped.
    const DeviceCore::Lock lock(device);
    device.poll();
  }
  with_room(device, [&] { allocation->owner = device.pinned.take(bytes); });
  allocation->address = address_of(allocation->owner.get());
  allocation->bytes = bytes;
  const DeviceCore::Lock lock(device);
  enrol(*allocation);
  return allocation;
}

/// On a stream that runs its work.
inline std::shared_ptr<Allocation> allocate_pooled(StreamCore& stream, u64 bytes, bool zeroed) {
  DeviceCore& device = stream.device;
  std::shared_ptr<Allocation> allocation = new_allocation(device);
  if (bytes == 0) return allocation;
  with_room(device, [&] {
    const DeviceCore::Lock lock(device);
    device.advance(stream);
    allocation->address = device.backend.allocate(stream.handle, bytes, zeroed);
    allocation->bytes = bytes;
    allocation->is_pooled = true;
    enrol(*allocation);
    stream.note({allocation->whole(), true});
    device.used_bytes += bytes;
    device.peak_bytes = std::max(device.peak_bytes, device.used_bytes);
  });
  return allocation;
}

CUBE_DETAIL_SEAM std::shared_ptr<Allocation> seam::allocate(StreamCore& stream, u64 count, u64 bytes_each,
                                                            NewMemory kind, Extent& extent) {
  DeviceCore& device = stream.device;
  const u64 bytes = checked_bytes(device, count, bytes_each);
  Recorder* const recorder = recorder_of(stream);
  limit_work_log(device);
  const bool zeroed = kind == NewMemory::zeroed;
  std::shared_ptr<Allocation> allocation =
      kind == NewMemory::pinned
          ? allocate_pinned(device, bytes)
          : allocate_pooled(recorder != nullptr ? device.default_stream() : stream, bytes, zeroed);
  extent = allocation->whole();
  if (recorder != nullptr && zeroed && bytes != 0) recorder->zero(extent);
  if (recorder != nullptr && kind == NewMemory::scratch && bytes != 0) recorder->discard(extent);
  return allocation;
}

CUBE_DETAIL_SEAM DeviceCore& seam::device_of(const Allocation& allocation) { return allocation.device; }
CUBE_DETAIL_SEAM MemoryUsage seam::memory_usage(DeviceCore& device) { return usage_of(device); }
CUBE_DETAIL_SEAM void seam::trim(DeviceCore& device) { device.trim(); }

}  // namespace cube::detail
