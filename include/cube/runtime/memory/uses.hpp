// Allocations, and the record of which queued work reads and writes each part of them.
//
// Each piece of work on a device gets a serial number. All of this is under the device's lock.
#pragma once

#include <algorithm>
#include <cube/core/error.hpp>
#include <cube/runtime/api.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <vector>

namespace cube::detail {

/// The latest work of one stream on a range of addresses.
struct MemoryUse {
  StreamCore* stream;
  u64 serial;
  u64 begin, end;
  bool writes;

  bool conflicts_with(const BufferAccess& access) const {
    return (writes || access.writes) && begin < access.extent.end() && access.extent.address < end;
  }
};

/// Shortens the list by merging the two oldest uses of one stream. That may cost a wait that was not needed.
inline void merge_oldest_uses(std::vector<MemoryUse>& uses) {
  for (auto later = uses.begin(); later != uses.end(); ++later) {
    const auto earlier =
        std::find_if(uses.begin(), later, [&](const MemoryUse& use) { return use.stream == later->stream; });
    if (earlier == later) continue;
    *later = {later->stream, std::max(earlier->serial, later->serial), std::min(earlier->begin, later->begin),
              std::max(earlier->end, later->end), earlier->writes || later->writes};
    uses.erase(earlier);
    return;
  }
}

/// The memory of one allocation, or of several that overlap.
struct Region {
  static constexpr std::size_t usual_uses = 8, max_uses = 128;

  Region(u64 begin, u64 end) : begin(begin), end(end) { uses.reserve(usual_uses); }

  u64 begin, end;
  std::vector<MemoryUse> uses;  ///< oldest first
  std::vector<Allocation*> members;
};

/// Adds a use that has not waited for the others, and so replaces none of them.
inline void add_use(std::vector<MemoryUse>& uses, const MemoryUse& use) {
  if (uses.size() >= Region::max_uses) merge_oldest_uses(uses);
  uses.push_back(use);
}

/// Memory that lives as long as a handle or a graph refers to it.
class Allocation : public std::enable_shared_from_this<Allocation> {
 public:
  explicit Allocation(DeviceCore& device) : device(device) {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  Extent whole() { return {this, address, bytes}; }
  /// These include the uses of allocations that overlap it.
  Span<MemoryUse> uses() const { return region != nullptr ? region->uses : Span<MemoryUse>(); }

  DeviceCore& device;
  u64 address = 0, bytes = 0;  ///< 0 if it is empty
  bool is_pinned = false;
  bool is_foreign = false;
  bool is_read_only = false;           ///< Its foreign owner forbids writes.
  bool is_pooled = false;              ///< The backend frees it. Otherwise destroying `owner` does.
  bool follows_thread_stream = false;  ///< Foreign code may use it on CUDA's per-thread default stream.
  std::shared_ptr<const void> owner;
  Region* region = nullptr;  ///< null if it is empty
  std::size_t index_in_region = 0;
};

inline void check_writable(const Extent& extent, const char* action) {
  if (extent.bytes == 0 || !extent.allocation->is_read_only) return;
  fail<LaunchError>({"cannot ", action, " an array that is read-only. Pass a writable one, or a copy"});
}

}  // namespace cube::detail
