// The functions behind interop.hpp and dlpack.hpp, which share memory and streams with code outside cube.
#pragma once

#include <cube/runtime/memory/allocation.hpp>
#include <cube/runtime/streams/events.hpp>
#include <memory>

namespace cube::detail {

/// Notes, under the lock, that foreign code has the address. Its work on the legacy default stream needs no ordering,
/// since cube's streams are blocking ones. If its default stream is the per-thread one, events order each use with it.
inline void mark_shared(Allocation& allocation) {
  allocation.follows_thread_stream = has_per_thread_streams && allocation.device.backend.is_gpu();
}

CUBE_DETAIL_API std::shared_ptr<Allocation> api::wrap_memory(StreamCore& stream, const void* address, u64 count,
                                                             u64 element_bytes, u64 alignment,
                                                             std::shared_ptr<const void> owner, Extent& extent) {
  DeviceCore& device = stream.device;
  device.backend.check_interoperable();
  const u64 bytes = saturating_product(count, element_bytes);
  const u64 start = bytes != 0 ? address_of(address) : 0;
  if (bytes != 0 && (start == 0 || !is_multiple(start, alignment) || bytes >= address_limit)) {
    fail<Error>({"cannot wrap ", count, " elements of ", element_bytes, " bytes at 0x", hex_text(start, 16),
                 ". Give their true number, and a pointer that is not null and is aligned to ", alignment, " bytes"});
  }
  device.backend.is_shared = device.backend.is_gpu();
  if (bytes != 0) device.backend.check_foreign_memory(start, bytes);
  std::shared_ptr<Allocation> allocation = new_allocation(device);
  allocation->address = start;
  allocation->bytes = bytes;
  allocation->is_foreign = true;
  allocation->owner = std::move(owner);
  extent = allocation->whole();

  StreamCore& ready_on = recorder_of(stream) != nullptr ? device.default_stream() : stream;
  const DeviceCore::Lock lock(device);
  device.poll();
  mark_shared(*allocation);
  // In any program, a library may have filled it on the per-thread stream. That one waits for the legacy stream too.
  ready_on.refuse_if_captured();
  if (bytes != 0) device.backend.wait_for_thread_stream(ready_on.handle);
  device.streams.add_work(ready_on);
  if (bytes == 0) return allocation;
  register_allocation(*allocation);
  add_use(allocation->region->uses, {&ready_on, ready_on.latest, start, start + bytes, true});
  return allocation;
}

CUBE_DETAIL_API void api::forbid_writes(Allocation& allocation) { allocation.is_read_only = true; }

CUBE_DETAIL_API StreamHandle api::wrap_stream(DeviceCore& device, void* native) {
  device.backend.check_interoperable();
  device.backend.is_shared = device.backend.is_gpu();
  device.backend.check_foreign_stream(native);
  return open_stream(device, true, native);
}

CUBE_DETAIL_API void* api::native_stream(StreamCore& stream) {
  stream.backend.check_interoperable();
  if (kind_of(stream) == StreamKind::compiles)
    refuse_if_recorder(stream, "be handed to other code, other than by call_native");
  stream.backend.check_usable();
  if (stream.recorder != nullptr) return stream.handle;
  const DeviceCore::Lock lock(stream.device);
  stream.device.streams.expose(stream, Exposure::permanent);
  return stream.handle;
}

CUBE_DETAIL_API void* api::native_pointer(const Extent& extent) {
  if (extent.bytes == 0) return nullptr;
  DeviceCore& device = extent.allocation->device;
  device.backend.check_interoperable();
  const DeviceCore::Lock lock(device);
  device.backend.check_usable();
  device.backend.is_shared = device.backend.is_gpu();
  device.backend.expose(extent.address, extent.bytes);
  mark_shared(*extent.allocation);
  if (extent.allocation->follows_thread_stream) {
    // The per-thread stream must also wait for the work that is already queued.
    StreamCore& stream = device.streams.uncaptured_stream();
    stream.wait_for_conflicts({extent.allocation->whole(), true});
    device.streams.add_work(stream);
  }
  return host_pointer(extent.address);
}

CUBE_DETAIL_API void api::call_native(StreamCore& stream, Span<BufferAccess> accesses, FunctionRef<void(void*)> work) {
  DeviceCore& device = stream.device;
  device.backend.check_interoperable();
  for (std::size_t i = 0; i < accesses.size(); ++i) {
    if (accesses[i].writes) check_writable(accesses[i].extent, "let other code write");
    const Allocation* const allocation = accesses[i].extent.allocation;
    if (allocation == nullptr || &allocation->device == &device) continue;
    fail<LaunchError>({"buffer ", i + 1, " of call_native is on the device ", allocation->device.name,
                       ", but the stream is on ", device.name, ". Copy it to a buffer there first"});
  }
  if (Recorder* const recorder = recorder_of(stream)) return recorder->call_native(accesses, work);

  limit_work_log(device);
  bool has_waited = false;
  {
    const DeviceCore::Lock lock(device);
    device.refuse_while_recording("call native code");
    device.streams.expose(stream, Exposure::during_calls);
    stream.refuse_if_captured();
    has_waited = stream.wait_for_all_conflicts(accesses);
    for (const auto& [extent, writes] : accesses) {
      if (writes && extent.bytes != 0) device.backend.expose(extent.address, extent.bytes);
    }
  }
  const auto note_work = [&](bool has_succeeded) {
    const DeviceCore::Lock lock(device);
    // Other streams may have used the memory meanwhile, and these accesses are about to replace their uses.
    has_waited |= stream.wait_for_all_conflicts(accesses);
    device.streams.add_work(stream);
    device.failures.note_native(stream, accesses);
    stream.note_accesses(accesses, has_succeeded && has_waited);
  };
  try {
    device.backend.run_foreign([&] { work(stream.handle); });
  } catch (...) {
    note_work(false);  // It may have queued part of its work.
    throw;
  }
  note_work(true);
}

CUBE_DETAIL_API void api::end_export(const StreamHandle& consumer, const Extent& extent) noexcept {
  DeviceCore& device = consumer->device;
  if (extent.bytes == 0 || device.mutex.is_abandoned()) return;
  const DeviceCore::Lock lock(device);
  device.ended_exports.push_back({consumer, extent.allocation->shared_from_this(), extent});
  device.backend.try_cleanup([&] { device.order_ended_exports(); });
}

}  // namespace cube::detail
