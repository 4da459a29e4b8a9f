// Allocates memory in stream order, and frees it after all the work that uses it.
#pragma once

#include <algorithm>
#include <cube/runtime/failures/waits.hpp>
#include <cube/runtime/memory/out_of_memory.hpp>
#include <memory>

namespace cube::detail {

/// Starts tracking an allocation that has got its memory. Called under the lock.
inline void register_allocation(Allocation& allocation) {
  FailureTracker& failures = allocation.device.failures;
  allocation.device.regions.add(allocation, [&](u64 begin, u64 end) {
    if (allocation.is_foreign) failures.note_untracked(begin, end);
  });
  if (!allocation.is_foreign) failures.note_overwrite(allocation.whole());
}

/// Returns false if the memory may be in use on a stream that foreign code is capturing, which cannot be waited for.
inline bool release_pooled(Allocation& allocation) {
  DeviceCore& device = allocation.device;
  // Usually only one stream has used it, and a release on that stream needs no wait.
  StreamCore* stream = allocation.uses().back().stream;
  bool is_blocked = false;
  device.backend.try_cleanup([&] {
    try {
      if (!stream->is_open || stream->is_captured()) stream = &device.streams.uncaptured_stream();
      stream->wait_for_conflicts({allocation.whole(), true});
      device.streams.add_work(*stream);
      device.backend.release(stream->handle, allocation.address);
    } catch (const ForeignCapture&) {
      is_blocked = true;
    }
  });
  if (!is_blocked) device.used_bytes -= allocation.bytes;
  return !is_blocked;
}

inline void delete_allocation(Allocation* pointer) {
  DeviceCore& device = pointer->device;
  if (device.mutex.is_abandoned()) return;
  std::unique_ptr<Allocation> allocation(pointer);  // It outlives the lock, since its owner may run the user's code.
  const DeviceCore::Lock lock(device);
  if (allocation->region == nullptr) return;
  for (const MemoryUse& use : allocation->uses()) {
    if (allocation->owner != nullptr && use.conflicts_with({allocation->whole(), true}))
      device.deferred.add(allocation->owner, {use.stream, use.serial});
  }
  if (allocation->is_pooled && !release_pooled(*allocation))
    return device.deferred.postpone(std::shared_ptr<Allocation>(allocation.release(), delete_allocation));
  if (!allocation->is_foreign) device.failures.note_overwrite(allocation->whole());
  device.regions.remove(*allocation, [&](u64 begin, u64 end) {
    if (allocation->is_foreign) device.failures.note_untracked(begin, end);
  });
}

/// An allocation that has no memory yet.
inline std::shared_ptr<Allocation> new_allocation(DeviceCore& device) {
  return {new Allocation(device), delete_allocation};
}

inline std::shared_ptr<Allocation> allocate_pinned(DeviceCore& device, u64 bytes) {
  std::shared_ptr<Allocation> allocation = new_allocation(device);
  allocation->is_pinned = true;
  if (bytes == 0) return allocation;
  {
    // Without this, a program that never waits would never reuse the blocks that it has dropped.
    const DeviceCore::Lock lock(device);
    device.poll();
  }
  allocation->owner = retry_after_trim(device, [&] { return device.pinned.take(bytes); });
  allocation->address = address_of(allocation->owner.get());
  allocation->bytes = bytes;
  const DeviceCore::Lock lock(device);
  register_allocation(*allocation);
  return allocation;
}

/// The stream must not be a Recorder.
inline std::shared_ptr<Allocation> allocate_pooled(StreamCore& stream, u64 bytes, bool zeroed) {
  DeviceCore& device = stream.device;
  std::shared_ptr<Allocation> allocation = new_allocation(device);
  if (bytes == 0) return allocation;
  retry_after_trim(device, [&] {
    const DeviceCore::Lock lock(device);
    device.streams.add_work(stream);
    allocation->address = device.backend.allocate(stream.handle, bytes, zeroed);
    allocation->bytes = bytes;
    allocation->is_pooled = true;
    register_allocation(*allocation);
    stream.note_access({allocation->whole(), true});
    device.used_bytes += bytes;
    device.peak_bytes = std::max(device.peak_bytes, device.used_bytes);
  });
  return allocation;
}

CUBE_DETAIL_API std::shared_ptr<Allocation> api::allocate(StreamCore& stream, u64 count, u64 element_bytes,
                                                          NewMemory kind, Extent& extent) {
  DeviceCore& device = stream.device;
  const u64 bytes = saturating_product(count, element_bytes);
  if (bytes >= address_limit)
    fail<OutOfMemory>({device.name, " cannot hold ", count, " elements of ", element_bytes, " bytes"});
  Recorder* const recorder = recorder_of(stream);
  limit_work_log(device);
  const bool zeroed = kind == NewMemory::zeroed;
  std::shared_ptr<Allocation> allocation =
      kind == NewMemory::pinned
          ? allocate_pinned(device, bytes)
          : allocate_pooled(recorder != nullptr ? device.default_stream() : stream, bytes, zeroed);
  extent = allocation->whole();
  if (recorder != nullptr && bytes != 0) {
    if (zeroed) recorder->zero(extent);
    if (kind == NewMemory::scratch) recorder->discard(extent);
  }
  return allocation;
}

CUBE_DETAIL_API DeviceCore& api::device_of(const Allocation& allocation) { return allocation.device; }

}  // namespace cube::detail
