// The free ranges of a pool. It gives out the best fit, and merges neighbours.
#pragma once

#include <cube/core/types.hpp>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace cube::detail {

class FreeList {
 public:
  /// The address of a range of this size.
  std::optional<u64> take(u64 bytes) {
    const auto best = by_size_.lower_bound({bytes, 0});
    if (best == by_size_.end()) return std::nullopt;
    const auto [size, address] = *best;
    take_exactly(address, size);
    if (size > bytes) insert(address + bytes, size - bytes);
    return address;
  }

  /// Returns false unless this is one whole free range.
  bool take_exactly(u64 address, u64 bytes) {
    return by_size_.erase({bytes, address}) != 0 && by_address_.erase(address) != 0;
  }

  /// Adds a range, and merges it with free neighbours that lie within `begin` and `end`.
  void add(u64 address, u64 bytes, u64 begin, u64 end) {
    if (const auto next = by_address_.find(address + bytes); next != by_address_.end() && next->first < end) {
      bytes += next->second;
      take_exactly(next->first, next->second);
    }
    if (const auto after = by_address_.lower_bound(address); after != by_address_.begin() && address > begin) {
      if (const auto [start, size] = *std::prev(after); start + size == address) {
        take_exactly(start, size);
        return insert(start, size + bytes);
      }
    }
    insert(address, bytes);
  }

 private:
  void insert(u64 address, u64 bytes) {
    by_address_.emplace(address, bytes);
    by_size_.emplace(bytes, address);
  }

  std::map<u64, u64> by_address_;
  std::set<std::pair<u64, u64>> by_size_;
};

}  // namespace cube::detail
