// Which launch last wrote each part of an allocation, for as long as that may turn out to matter.
#pragma once

#include <algorithm>
#include <cube/core/seq.hpp>
#include <cube/core/span.hpp>
#include <cube/core/types.hpp>

namespace cube::detail {

class DeviceCore;

class WriteHistory {
 public:
  struct Write {
    u64 begin, end;
    u64 launch = 0;                ///< 0 for the host
    DeviceCore* device = nullptr;  ///< that of the launch, whose results may have been copied to another
  };

  WriteHistory() { writes_.reserve(4); }

  /// The writes that overlap the addresses from `begin` up to `end`.
  Span<Write> within(u64 begin, u64 end) const {
    const Write* const first =
        std::partition_point(writes_.begin(), writes_.end(), [&](const Write& w) { return w.end <= begin; });
    const Write* const last = std::partition_point(first, writes_.end(), [&](const Write& w) { return w.begin < end; });
    return {first, begin == end ? 0 : static_cast<std::size_t>(last - first)};
  }

  void note(const Write& write) {
    if (write.begin == write.end) return;
    newest_ = std::max(newest_, write.launch);
    if (writes_.size() == 1 && write.launch != 0 && write.begin <= writes_[0].begin && writes_[0].end <= write.end) {
      writes_[0] = write;
      return;
    }
    const Span<Write> covered = within(write.begin, write.end);
    Write parts[3];
    std::size_t count = 0;
    if (!covered.empty() && covered[0].begin < write.begin)
      parts[count++] = {covered[0].begin, write.begin, covered[0].launch, covered[0].device};
    if (write.launch != 0) parts[count++] = write;
    if (!covered.empty() && covered.end()[-1].end > write.end)
      parts[count++] = {write.end, covered.back().end, covered.back().launch, covered.back().device};
    writes_.replace(static_cast<std::size_t>(covered.begin() - writes_.begin()), covered.size(), {parts, count});
  }

  /// A copy is as good as its source. That may be this history, but the ranges do not overlap.
  void note_copy(u64 to, const WriteHistory& source, u64 from, u64 bytes) {
    const Span<Write> found = source.within(from, from + bytes);
    const Seq<Write> copied(found.begin(), found.end());
    note({to, to + bytes});
    for (const Write& w : copied)
      note({std::max(w.begin, from) - from + to, std::min(w.end, from + bytes) - from + to, w.launch, w.device});
  }

  /// Once every launch in here has finished, only those that failed need to be remembered.
  template <class IsSound>
  void forget_finished(u64 finished, const IsSound& is_sound) {
    if (newest_ <= finished) writes_.remove_if(is_sound);
  }

 private:
  Seq<Write> writes_;  // in order, and disjoint
  u64 newest_ = 0;
};

}  // namespace cube::detail
