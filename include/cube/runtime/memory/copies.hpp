// Copies between buffers, including pinned ones and those of other devices.
#pragma once

#include <algorithm>
#include <cstring>
#include <cube/runtime/memory/transfers.hpp>
#include <memory>
#include <string>
#include <vector>

namespace cube::detail {

inline std::string copy_name(const Extent& from) { return text({"a copy from ", from.allocation->device.name}); }

inline void copy_within_device(StreamCore& stream, const Extent& to, const Extent& from) {
  const DeviceCore::Lock lock(stream.device);
  stream.device.refuse_while_recording("copy");
  const bool has_waited = stream.wait_for_all_conflicts({{from, false}, {to, true}});
  stream.device.streams.add_work(stream);
  stream.backend.copy(stream.handle, to.address, from.address, to.bytes);
  stream.device.failures.note_copy(stream, to, from);
  stream.note_accesses({{from, false}, {to, true}}, has_waited);
}

/// One extent belongs to another GPU, the peer. The peer's private stream represents the copy there: the copy waits
/// for that stream, which then waits for the copy.
inline void copy_with_peer(StreamCore& stream, const Extent& to, const Extent& from) {
  DeviceCore& own = stream.device;
  DeviceCore& source = from.allocation->device;
  DeviceCore& destination = to.allocation->device;
  const bool is_outgoing = &source == &own;
  DeviceCore& peer = is_outgoing ? destination : source;
  const BufferAccess local{is_outgoing ? from : to, !is_outgoing};
  const BufferAccess remote{is_outgoing ? to : from, is_outgoing};
  const DeviceCore::Lock lock(own, peer);
  own.refuse_while_recording("copy");
  peer.refuse_while_recording("copy");

  stream.refuse_if_captured();
  StreamCore& peer_stream = peer.streams.private_stream();
  peer_stream.wait_for_conflicts(remote);
  stream.wait_for_conflicts(local);
  peer.streams.add_work(peer_stream);
  own.backend.wait(stream.handle, peer_stream.mark_latest().event);
  own.streams.add_work(stream);
  if (remote.extent.allocation->is_pinned) {
    own.backend.copy(stream.handle, to.address, from.address, to.bytes);
  } else {
    own.backend.copy_between(stream.handle, destination.backend, to.address, source.backend, from.address, to.bytes);
  }
  stream.note_access(local);
  source.failures.note_send(is_outgoing ? stream : peer_stream, from, destination.failures,
                            is_outgoing ? peer_stream : stream, to, copy_name(from));
  try {
    peer.backend.wait(peer_stream.handle, stream.mark_latest().event);
  } catch (const Error&) {
    own.backend.finish_copy(stream.handle);  // Nothing else keeps the peer's memory from being freed during the copy.
    throw;
  }
  peer.streams.add_work(peer_stream);
  peer_stream.note_access(remote);
}

/// Reads device memory or pinned memory, and returns the taints of the values.
inline std::vector<TaintedRange> read_for_copy(u8* to, const Extent& from) {
  if (!from.allocation->is_pinned) return download_values(to, from, 1, {from.bytes}, {1});
  DeviceCore& device = from.allocation->device;
  device.backend.check_usable();
  wait_before_host_access({from, false});
  resolve_peer_copies(device);
  const DeviceCore::Lock lock(device);
  std::memcpy(to, host_pointer(from.address), from.bytes);
  device.collect_finished();
  return device.failures.taints_within(from.address, from.end());
}

/// For two devices that share no driver.
inline void copy_through_host(StreamCore& stream, const Extent& to, const Extent& from) {
  std::vector<u8> values(to.bytes);
  std::shared_ptr<TaintTransfer> taints;
  if (std::vector<TaintedRange> found = read_for_copy(values.data(), from); !found.empty()) {
    taints = std::make_shared<TaintTransfer>(copy_name(from));
    taints->resolve(std::move(found), from.address, to.address);
  }
  DeviceCore& device = to.allocation->device;
  StreamCore& writer = &device == &stream.device ? stream : device.default_stream();
  if (!to.allocation->is_pinned) return upload_values(writer, to, values.data(), false, taints);
  api::acquire_for_host(to, true);
  const DeviceCore::Lock lock(device);
  std::memcpy(host_pointer(to.address), values.data(), to.bytes);
  device.failures.note_upload(writer, to, taints);
}

CUBE_DETAIL_API void api::copy(StreamCore& stream, const Extent& to, const Extent& from) {
  Recorder* const recorder = recorder_of(stream);
  if (to.bytes == 0) return;
  check_writable(to, "copy to");
  DeviceCore& source = from.allocation->device;
  DeviceCore& destination = to.allocation->device;
  const auto is_on_device = [&](const Allocation& memory) {
    return &memory.device == &stream.device && !memory.is_pinned;
  };
  if (!is_on_device(*from.allocation) && !is_on_device(*to.allocation)) {
    fail<LaunchError>({"a copy from ", from.allocation->is_pinned ? "the host" : source.name, " to ",
                       to.allocation->is_pinned ? "the host" : destination.name, " cannot be queued on ",
                       stream.device.name, ". Use a stream of a device that holds one of the two buffers"});
  }
  if (to.overlaps(from)) {
    fail<LaunchError>({"the source and the destination of a copy overlap, by ",
                       std::min(to.end(), from.end()) - std::max(to.address, from.address),
                       " bytes. Copy through a third buffer"});
  }
  if (recorder != nullptr) return recorder->copy(to, from);
  limit_work_log(source);
  if (&source == &destination) return copy_within_device(stream, to, from);
  limit_work_log(destination);
  if (source.backend.has_peer_copies() && destination.backend.has_peer_copies())
    return copy_with_peer(stream, to, from);
  copy_through_host(stream, to, from);
}

}  // namespace cube::detail
