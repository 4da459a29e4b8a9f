// Keeps objects alive for as long as queued work may use them. All of this is under the device's lock.
#pragma once

#include <algorithm>
#include <cube/runtime/streams/ordering.hpp>
#include <memory>
#include <vector>

namespace cube::detail {

/// Objects of any type that are owned only so that they can be destroyed later.
using Garbage = std::vector<std::shared_ptr<const void>>;

class DeferredReleases {
 public:
  /// Keeps `object` until the work up to `point` has finished and its failures have been read. `staged_bytes` is what
  /// the staging block of an upload counts against the limit.
  void add(const std::shared_ptr<const void>& object, StreamPoint point, u64 staged_bytes = 0) {
    if (point.serial <= point.stream->finished && !point.stream->backend.has_pending_failures()) return;
    entries_.push_back({point, object, staged_bytes});
    staged_bytes_ += staged_bytes;
  }

  /// Keeps an allocation that could not be freed during a foreign capture. The next `collect` tries again.
  void postpone(std::shared_ptr<const void> allocation) { postponed_.push_back(std::move(allocation)); }

  bool waits_for(const StreamCore& stream) const {
    return std::any_of(entries_.begin(), entries_.end(),
                       [&](const Entry& entry) { return entry.point.stream == &stream; });
  }

  /// If uploads have staged too much, the point at which the oldest block is free again. Otherwise it has no stream.
  StreamPoint staging_backlog() const {
    if (staged_bytes_ < max_staged_bytes) return {};
    const auto is_staged = [](const Entry& entry) { return entry.staged_bytes != 0; };
    return std::find_if(entries_.begin(), entries_.end(), is_staged)->point;
  }

  /// Moves the objects whose work has finished to `garbage`.
  void collect(Garbage& garbage) {
    garbage.insert(garbage.end(), postponed_.begin(), postponed_.end());
    postponed_.clear();
    std::erase_if(entries_, [&](const Entry& entry) {
      if (entry.point.serial > entry.point.stream->finished) return false;
      garbage.push_back(entry.object);
      staged_bytes_ -= entry.staged_bytes;
      return true;
    });
  }

 private:
  static constexpr u64 max_staged_bytes = u64{16} << 20;

  struct Entry {
    StreamPoint point;
    std::shared_ptr<const void> object;
    u64 staged_bytes;
  };

  std::vector<Entry> entries_;
  Garbage postponed_;
  u64 staged_bytes_ = 0;
};

}  // namespace cube::detail
