// Copies between buffers, pinned ones and those of other devices included.
#pragma once

#include <cube/runtime/memory/transfers.hpp>
#include <vector>

namespace cube::detail {

inline std::string copy_name(const Extent& from) { return text({"a copy from ", from.allocation->device.name}); }

inline void copy_within(StreamCore& stream, const Extent& to, const Extent& from) {
  const DeviceCore::Lock lock(stream.device);
  stream.device.refuse_while_recording("copy");
  const BufferAccess touches[] = {{from, false}, {to, true}};
  const bool has_waited = stream.follow_all({touches, 2});
  stream.device.advance(stream);
  stream.backend.copy(stream.handle, to.address, from.address, to.bytes);
  stream.device.failures.note_copy(stream, to, from);
  stream.note_all({touches, 2}, has_waited);
}

/// One extent is of another GPU. A stream there stands for the copy: the copy waits for it, and it for the copy.
inline void copy_across(StreamCore& stream, const Extent& to, const Extent& from) {
  DeviceCore& own = stream.device;
  const bool is_outward = &to.allocation->device != &own;
  const BufferAccess near{is_outward ? from : to, !is_outward}, far{is_outward ? to : from, is_outward};
  DeviceCore& other = far.extent.allocation->device;
  const DeviceCore::Lock lock(own, other);
  own.refuse_while_recording("copy");
  other.refuse_while_recording("copy");

  stream.refuse_capture();
  StreamCore& proxy = other.proxy_stream();
  proxy.follow(far);
  stream.follow(near);
  other.advance(proxy);
  own.backend.wait(stream.handle, proxy.mark_after(proxy.latest).event);
  own.advance(stream);
  if (far.extent.allocation->is_pinned) {
    own.backend.copy(stream.handle, to.address, from.address, to.bytes);
  } else {
    own.backend.copy_between(stream.handle, to.allocation->device.backend, to.address, from.allocation->device.backend,
                             from.address, to.bytes);
  }
  stream.note(near);
  from.allocation->device.failures.note_send(is_outward ? stream : proxy, from, to.allocation->device.failures,
                                             is_outward ? proxy : stream, to, copy_name(from));
  try {
    other.backend.wait(proxy.handle, stream.mark_after(stream.latest).event);
  } catch (const Error&) {
    own.backend.finish_copy(stream.handle);  // Nothing else would keep the other side from being freed under it.
    throw;
  }
  other.advance(proxy);
  proxy.note(far);
}

/// Gives the taints of the values.
inline std::vector<TaintedRange> read_for_copy(u8* to, const Extent& from) {
  DeviceCore& device = from.allocation->device;
  if (!from.allocation->is_pinned)
    return read_values(from, [&](StreamCore& stream) { read_now(stream, to, from.address, from.bytes); });
  device.backend.check_usable();
  wait_for_users({from, false});
  consult_senders(device);
  const DeviceCore::Lock lock(device);
  std::memcpy(to, host_pointer(from.address), from.bytes);
  device.settle();
  return device.failures.within(from.address, from.end());
}

/// For devices that share no driver.
inline void copy_through_host(StreamCore& stream, const Extent& to, const Extent& from) {
  std::vector<u8> values(to.bytes);
  std::shared_ptr<Transfer> taints;
  if (std::vector<TaintedRange> found = read_for_copy(values.data(), from); !found.empty()) {
    taints = std::make_shared<Transfer>();
    taints->name = copy_name(from);
    taints->fill_in(std::move(found), from.address, to.address);
  }
  DeviceCore& device = to.allocation->device;
  StreamCore& writer = &device == &stream.device ? stream : device.default_stream();
  if (!to.allocation->is_pinned) return write_values(writer, to, values.data(), false, taints);
  seam::take_to_host(to, true);
  const DeviceCore::Lock lock(device);
  std::memcpy(host_pointer(to.address), values.data(), to.bytes);
  device.failures.note_arrival(writer, to, taints);
}

CUBE_DETAIL_SEAM void seam::copy(StreamCore& stream, const Extent& to, const Extent& from) {
  Recorder* const recorder = recorder_of(stream);
  if (to.bytes == 0) return;
  DeviceCore &source = from.allocation->device, &target = to.allocation->device, &own = stream.device;
  if (!(&source == &own && !from.allocation->is_pinned) && !(&target == &own && !to.allocation->is_pinned)) {
    fail<LaunchError>({"a copy from ", from.allocation->is_pinned ? "the host" : source.name, " to ",
                       to.allocation->is_pinned ? "the host" : target.name, " cannot be queued on ", own.name,
                       ". Use a stream of a device that holds one of the two buffers"});
  }
  if (to.overlaps(from)) {
    fail<LaunchError>({"the source and the destination of a copy overlap, by ",
                       std::min(to.end(), from.end()) - std::max(to.address, from.address),
                       " bytes. Copy through a third buffer"});
  }
  if (recorder != nullptr) return recorder->copy(to, from);
  limit_work_log(source);
  if (&source == &target) return copy_within(stream, to, from);
  limit_work_log(target);
  if (source.backend.is_queued() && target.backend.is_queued()) return copy_across(stream, to, from);
  copy_through_host(stream, to, from);
}

}  // namespace cube::detail
