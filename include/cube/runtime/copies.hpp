// Copies between buffers, pinned ones and those of other devices included.
#pragma once

#include <cube/runtime/transfers.hpp>

namespace cube::detail {

inline void note_copy(const Extent& to, const Extent& from) {
  to.allocation->history.note_copy(to.address, from.allocation->history, from.address, to.bytes);
}

inline void copy_within(StreamCore& stream, const Extent& to, const Extent& from) {
  const DeviceCore::Lock lock(stream.device);
  stream.device.refuse_while_recording("copy");
  const Touch touches[] = {{from, false}, {to, true}};
  const bool has_waited = stream.follow_all({touches, 2});
  stream.device.advance(stream);
  stream.backend.copy(stream.handle, to.address, from.address, to.bytes);
  note_copy(to, from);
  stream.note_all({touches, 2}, has_waited);
}

/// One extent is of another GPU. A stream there stands for the copy: the copy waits for it, and it for the copy.
inline void copy_across(StreamCore& stream, const Extent& to, const Extent& from) {
  DeviceCore& own = stream.device;
  const bool is_outward = &to.allocation->device != &own;
  const Touch near{is_outward ? from : to, !is_outward}, far{is_outward ? to : from, is_outward};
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
  note_copy(to, from);
  try {
    other.backend.wait(proxy.handle, stream.mark_after(stream.latest).event);
  } catch (const Error&) {
    own.backend.finish_copy(stream.handle);  // Nothing else would keep the other side from being freed under it.
    throw;
  }
  other.advance(proxy);
  proxy.note(far);
}

/// For devices that share no driver.
inline void copy_through_host(StreamCore& stream, const Extent& to, const Extent& from) {
  Seq<u8> values(to.bytes);
  if (from.allocation->is_pinned) {
    seam::take_to_host(from, false);
    std::memcpy(values.begin(), host_pointer(from.address), to.bytes);
  } else {
    seam::read(values.begin(), from, 1, {to.bytes}, {1});
  }
  if (to.allocation->is_pinned) {
    seam::take_to_host(to, true);
    std::memcpy(host_pointer(to.address), values.begin(), to.bytes);
  } else {
    DeviceCore& device = to.allocation->device;
    seam::write(&device == &stream.device ? stream : device.default_stream(), to, values.begin(), false);
  }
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
  if (&source == &target) return copy_within(stream, to, from);
  if (source.backend.is_queued() && target.backend.is_queued()) return copy_across(stream, to, from);
  copy_through_host(stream, to, from);
}

}  // namespace cube::detail
