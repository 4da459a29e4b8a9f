// Finds the allocations that overlap, as a wrap can with any other, and gives them one list of uses.
#pragma once

#include <algorithm>
#include <cube/runtime/streams/ordering.hpp>
#include <cube/support/function_ref.hpp>
#include <map>
#include <vector>

namespace cube::detail {

/// All of this is under the device's lock.
class Regions {
 public:
  /// For an allocation that has got its memory. `on_new` is given each range that was in no region.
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
    if (first == after) return enrol(by_end_.try_emplace(after, end, begin, end)->second, allocation);

    Region& kept = largest->second;
    kept.begin = std::min(begin, first->second.begin);
    kept.end = std::max(end, covered);
    while (first != after) first = first == largest ? std::next(first) : absorb(kept, first);
    auto node = by_end_.extract(largest);
    node.key() = kept.end;
    by_end_.insert(std::move(node));
    enrol(kept, allocation);
  }

  /// `on_gone` is given the range of a region that it was the last of.
  void remove(Allocation& allocation, FunctionRef<void(u64, u64)> on_gone) {
    Region& region = *allocation.region;
    (region.members[allocation.place] = region.members.back())->place = allocation.place;
    region.members.pop_back();
    if (!region.members.empty()) return;
    if (allocation.is_foreign) remember(region);
    on_gone(region.begin, region.end);
    by_end_.erase(u64{region.end});
  }

 private:
  using Map = std::map<u64, Region>;

  void enrol(Region& region, Allocation& allocation) {
    move_in(region, allocation);
    if (!allocation.is_foreign) return;
    for (const Use& use : departed_) {
      if (use.serial <= use.stream->finished || use.end <= region.begin || region.end <= use.begin) continue;
      add_use(region.uses,
              {use.stream, use.serial, std::max(use.begin, region.begin), std::min(use.end, region.end), use.writes});
    }
    // The region speaks for these from now on.
    std::erase_if(departed_, [&](const Use& use) {
      return use.serial <= use.stream->finished || (region.begin <= use.begin && use.end <= region.end);
    });
  }

  static void move_in(Region& region, Allocation& allocation) {
    allocation.region = &region;
    allocation.place = region.members.size();
    region.members.push_back(&allocation);
  }

  Map::iterator absorb(Region& kept, Map::iterator other) {
    for (Allocation* const member : other->second.members) move_in(kept, *member);
    for (const Use& use : other->second.uses) add_use(kept.uses, use);
    return by_end_.erase(other);
  }

  /// The memory may be wrapped again while this work is still queued.
  void remember(const Region& region) {
    for (const Use& use : region.uses) {
      if (use.serial > use.stream->finished) add_use(departed_, use);
    }
  }

  Map by_end_;                 // They are disjoint.
  std::vector<Use> departed_;  // of wraps that are gone
};

}  // namespace cube::detail
