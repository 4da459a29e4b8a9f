// Groups overlapping allocations into regions, so that they share one list of uses. Only wrapped memory can overlap.
#pragma once

#include <algorithm>
#include <cube/runtime/streams/ordering.hpp>
#include <cube/support/function_ref.hpp>
#include <iterator>
#include <map>
#include <vector>

namespace cube::detail {

/// All of this is under the device's lock.
class Regions {
 public:
  /// Adds an allocation that has got its memory. Calls `on_new` with each part of it that was in no region.
  void add(Allocation& allocation, FunctionRef<void(u64, u64)> on_new) {
    const u64 begin = allocation.address, end = begin + allocation.bytes;
    auto first = by_end_.upper_bound(begin), after = first, largest = first;
    u64 covered = begin;
    for (; after != by_end_.end() && after->second.begin < end; ++after) {
      if (after->second.members.size() > largest->second.members.size()) largest = after;
      if (covered < after->second.begin) on_new(covered, after->second.begin);
      covered = after->first;
    }
    if (covered < end) on_new(covered, end);
    if (first == after) return join(by_end_.try_emplace(after, end, begin, end)->second, allocation);

    Region& kept = largest->second;
    kept.begin = std::min(begin, first->second.begin);
    kept.end = std::max(end, covered);
    while (first != after) first = first == largest ? std::next(first) : merge_into(kept, first);
    auto node = by_end_.extract(largest);
    node.key() = kept.end;
    by_end_.insert(std::move(node));
    join(kept, allocation);
  }

  /// If the allocation was the last of its region, calls `on_gone` with that region's range.
  void remove(Allocation& allocation, FunctionRef<void(u64, u64)> on_gone) {
    Region& region = *allocation.region;
    region.members.back()->index_in_region = allocation.index_in_region;
    region.members[allocation.index_in_region] = region.members.back();
    region.members.pop_back();
    if (!region.members.empty()) return;
    if (allocation.is_foreign) keep_unfinished_uses(region);
    on_gone(region.begin, region.end);
    by_end_.erase(u64{region.end});
  }

 private:
  using Map = std::map<u64, Region>;

  void join(Region& region, Allocation& allocation) {
    add_member(region, allocation);
    if (!allocation.is_foreign) return;
    for (const MemoryUse& use : orphaned_uses_) {
      if (use.serial <= use.stream->finished || use.end <= region.begin || region.end <= use.begin) continue;
      add_use(region.uses,
              {use.stream, use.serial, std::max(use.begin, region.begin), std::min(use.end, region.end), use.writes});
    }
    // The region has taken over those that lie within it.
    std::erase_if(orphaned_uses_, [&](const MemoryUse& use) {
      return use.serial <= use.stream->finished || (region.begin <= use.begin && use.end <= region.end);
    });
  }

  static void add_member(Region& region, Allocation& allocation) {
    allocation.region = &region;
    allocation.index_in_region = region.members.size();
    region.members.push_back(&allocation);
  }

  Map::iterator merge_into(Region& kept, Map::iterator other) {
    for (Allocation* const member : other->second.members) add_member(kept, *member);
    for (const MemoryUse& use : other->second.uses) add_use(kept.uses, use);
    return by_end_.erase(other);
  }

  /// The same memory may be wrapped again while its work is still queued.
  void keep_unfinished_uses(const Region& region) {
    for (const MemoryUse& use : region.uses) {
      if (use.serial > use.stream->finished) add_use(orphaned_uses_, use);
    }
  }

  Map by_end_;                            // Regions are disjoint.
  std::vector<MemoryUse> orphaned_uses_;  // of wrapped memory that has no region any more
};

}  // namespace cube::detail
