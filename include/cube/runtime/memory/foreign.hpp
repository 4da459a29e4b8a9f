// Shares memory and streams with code outside cube.
#pragma once

#include <cube/runtime/memory/allocation.hpp>
#include <cube/runtime/streams/events.hpp>

namespace cube::detail {

/// Under the lock: other code has the address. Its work on the legacy default stream needs nothing, since cube's
/// streams are blocking ones. Where the default stream is the per-thread one, each use is ordered with that by events.
inline void share(Allocation& allocation) {
  allocation.follows_thread_stream = has_per_thread_streams && allocation.device.backend.is_queued();
}

CUBE_DETAIL_SEAM std::shared_ptr<Allocation> seam::wrap_memory(StreamCore& stream, const void* address, u64 count,
                                                               u64 bytes_each, u64 alignment,
                                                               std::shared_ptr<const void> owner, Extent& extent) {
  DeviceCore& device = stream.device;
  const u64 bytes = saturating_product(count, bytes_each), start = bytes != 0 ? address_of(address) : 0;
  if (bytes != 0 && (start == 0 || !is_multiple(start, alignment) || bytes >> 62 != 0)) {
    fail<Error>({"cannot wrap ", count, " elements of ", bytes_each, " bytes at 0x", hex_text(start, 16),
                 ". Give their true number, and a pointer that is not null and is aligned to ", alignment, " bytes"});
  }
  device.backend.is_shared = device.backend.is_queued();
  if (bytes != 0) device.backend.check_foreign_memory(start, bytes);
  std::shared_ptr<Allocation> allocation = new_allocation(device);
  allocation->address = start;
  allocation->bytes = bytes;
  allocation->is_foreign = true;
  allocation->owner = std::move(owner);
  extent = allocation->whole();

  StreamCore& ordered = recorder_of(stream) != nullptr ? device.default_stream() : stream;
  const DeviceCore::Lock lock(device);
  device.poll();
  share(*allocation);
  // A library may have filled it on the per-thread stream in any program. That waits for the legacy one, too.
  ordered.refuse_capture();
  if (bytes != 0) device.backend.wait_for_thread_stream(ordered.handle);
  device.advance(ordered);
  if (bytes == 0) return allocation;
  enrol(*allocation);
  add_use(allocation->region->uses, {&ordered, ordered.latest, start, start + bytes, true});
  return allocation;
}

CUBE_DETAIL_SEAM StreamHandle seam::wrap_stream(DeviceCore& device, void* native) {
  device.backend.is_shared = device.backend.is_queued();
  device.backend.check_foreign_stream(native);
  return open_stream(device, native, true);
}

CUBE_DETAIL_SEAM void* seam::native_stream(StreamCore& stream) {
  if (kind_of(stream) == StreamKind::compiles)
    refuse_recorder(stream, "be handed to other code, other than by call_native");
  stream.backend.check_usable();
  if (stream.recorder != nullptr) return stream.handle;
  const DeviceCore::Lock lock(stream.device);
  stream.device.lend(stream, Lending::for_good);
  return stream.handle;
}

CUBE_DETAIL_SEAM void* seam::native_pointer(const Extent& extent) {
  if (extent.bytes == 0) return nullptr;
  DeviceCore& device = extent.allocation->device;
  const DeviceCore::Lock lock(device);
  device.backend.check_usable();
  device.backend.is_shared = device.backend.is_queued();
  device.backend.expose(extent.address, extent.bytes);
  share(*extent.allocation);
  if (extent.allocation->follows_thread_stream) {
    // The thread's stream must also wait for the work from before.
    StreamCore& stream = device.uncaptured_stream();
    stream.follow({extent.allocation->whole(), true});
    device.advance(stream);
  }
  return host_pointer(extent.address);
}

CUBE_DETAIL_SEAM void seam::call_native(StreamCore& stream, Span<BufferAccess> touches, FunctionRef<void(void*)> work) {
  DeviceCore& device = stream.device;
  for (std::size_t i = 0; i < touches.size(); ++i) {
    const Allocation* const allocation = touches[i].extent.allocation;
    if (allocation == nullptr || &allocation->device == &device) continue;
    fail<LaunchError>({"buffer ", i + 1, " of call_native is on the device ", allocation->device.name,
                       ", but the stream is on ", device.name, ". Copy it to a buffer there first"});
  }
  if (Recorder* const recorder = recorder_of(stream)) return recorder->call_native(touches, work);

  limit_work_log(device);
  bool has_waited = false;
  {
    const DeviceCore::Lock lock(device);
    device.refuse_while_recording("call native code");
    device.lend(stream, Lending::in_calls);
    stream.refuse_capture();
    has_waited = stream.follow_all(touches);
    for (const BufferAccess& touch : touches) {
      if (touch.writes && touch.extent.bytes != 0) device.backend.expose(touch.extent.address, touch.extent.bytes);
    }
  }
  // Also if it throws, since it may have queued a part of its work.
  const auto note = [&](bool has_succeeded) {
    const DeviceCore::Lock lock(device);
    // Other streams may have used the memory meanwhile, and these uses are about to stand for theirs.
    has_waited |= stream.follow_all(touches);
    device.advance(stream);
    device.failures.note_native(stream, touches);
    stream.note_all(touches, has_succeeded && has_waited);
  };
  try {
    device.backend.run_foreign([&] { work(stream.handle); });
  } catch (...) {
    note(false);
    throw;
  }
  note(true);
}

CUBE_DETAIL_SEAM void seam::end_loan(const StreamHandle& consumer, const Extent& extent) noexcept {
  DeviceCore& device = consumer->device;
  if (extent.bytes == 0 || device.mutex.is_abandoned()) return;
  const DeviceCore::Lock lock(device);
  device.returned_loans.push_back({consumer, extent.allocation->shared_from_this(), extent});
  device.backend.quietly([&] { device.end_loans(); });
}

}  // namespace cube::detail
