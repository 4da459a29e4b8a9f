// Which launch last wrote each part of an allocation, for as long as that may turn out to matter.
#pragma once

#include <algorithm>
#include <cube/core/seq.hpp>
#include <cube/core/span.hpp>
#include <cube/core/types.hpp>

namespace cube::detail {

class WriteHistory {
 public:
  struct Write {
    u64 begin, end;
    u64 launch;  ///< 0 for the host
  };

  /// The writes that overlap the addresses from `begin` up to `end`.
  Span<Write> within(u64 begin, u64 end) const {
    const Write* const first =
        std::partition_point(writes_.begin(), writes_.end(), [&](const Write& w) { return w.end <= begin; });
    const Write* const last = std::partition_point(first, writes_.end(), [&](const Write& w) { return w.begin < end; });
    return {first, begin == end ? 0 : static_cast<std::size_t>(last - first)};
  }

  void note(const Write& write) {
    if (write.begin == write.end) return;
    const Span<Write> covered = within(write.begin, write.end);
    Write parts[3];
    std::size_t count = 0;
    if (!covered.empty() && covered[0].begin < write.begin)
      parts[count++] = {covered[0].begin, write.begin, covered[0].launch};
    if (write.launch != 0) parts[count++] = write;
    if (!covered.empty() && covered.end()[-1].end > write.end)
      parts[count++] = {write.end, covered.end()[-1].end, covered.end()[-1].launch};
    writes_.replace(static_cast<std::size_t>(covered.begin() - writes_.begin()), covered.size(), {parts, count});
    newest_ = std::max(newest_, write.launch);
  }

  /// Once every launch in here has finished, only those that failed need to be remembered.
  template <class HasFailed>
  void forget_finished(u64 finished, const HasFailed& has_failed) {
    if (newest_ <= finished) writes_.remove_if([&](const Write& write) { return !has_failed(write.launch); });
  }

 private:
  Seq<Write> writes_;  // in order, and disjoint
  u64 newest_ = 0;
};

}  // namespace cube::detail
