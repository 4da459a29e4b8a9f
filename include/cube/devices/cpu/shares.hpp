// Divides a launch's cubes among threads.
#pragma once

#include <atomic>
#include <cube/core/launch.hpp>
#include <memory>

namespace cube::detail::cpu {

/// Each thread has a share of consecutive cubes, so that it reads long runs of memory, which the processor prefetches.
/// When that is done, it helps with the other shares.
class Shares {
 public:
  explicit Shares(u32 max_count) : shares_(std::make_unique<Share[]>(max_count)) {}

  void divide(u64 cubes, u32 count, u32 threads) {
    count_ = count;
    parts_ = threads == 1 ? 1 : 4 * (threads / count);
    for (u64 k = 0, begin = 0; k < count; begin = shares_[k++].end) {
      shares_[k].next.store(begin, std::memory_order_relaxed);
      shares_[k].end = begin + cubes / count + (k < cubes % count ? 1 : 0);
    }
  }

  /// Calls `run(begin, end)` for cubes that no other thread has taken. If it gives false, the rest of that share is
  /// left.
  template <class Run>
  void take_all(u32 thread, const Run& run) {
    for (u32 k = 0; k < count_; ++k) {
      Share& share = shares_[(thread + k) % count_];
      // Each piece is a part of what is left, so that pieces are long at first and all threads end together.
      for (u64 begin = share.next; begin < share.end;) {
        const u64 end = begin + divide_up(share.end - begin, parts_);
        if (!share.next.compare_exchange_weak(begin, end)) continue;
        if (!run(begin, end)) break;
        begin = share.next;
      }
    }
  }

 private:
  struct alignas(64) Share {
    std::atomic<u64> next = 0;
    u64 end = 0;
  };

  std::unique_ptr<Share[]> shares_;
  u32 count_ = 0;
  u64 parts_ = 1;
};

}  // namespace cube::detail::cpu
