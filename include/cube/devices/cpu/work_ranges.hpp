// Divides a launch's cubes among threads, with work stealing.
#pragma once

#include <atomic>
#include <cube/core/launch.hpp>
#include <vector>

namespace cube::detail::cpu {

/// Each thread starts on a range of consecutive cubes, so that it reads long runs of memory, which the CPU prefetches.
/// When that range is empty, it takes cubes from the others.
class WorkRanges {
 public:
  explicit WorkRanges(u32 max_count) : ranges_(max_count) {}

  /// Makes `count` ranges for `threads` threads.
  void divide(u64 cubes, u32 count, u32 threads) {
    count_ = count;
    chunk_divisor_ = threads == 1 ? 1 : 4 * (threads / count);
    u64 begin = 0;
    for (u32 k = 0; k < count; ++k) {
      ranges_[k].next.store(begin, std::memory_order_relaxed);
      begin += cubes / count + (k < cubes % count ? 1 : 0);
      ranges_[k].end = begin;
    }
  }

  /// Calls `run(begin, end)` for chunks of cubes that no other thread has taken. If that returns false, this thread
  /// skips the rest of the range.
  template <class Run>
  void take_all(u32 thread, const Run& run) {
    for (u32 k = 0; k < count_; ++k) {
      Range& range = ranges_[(thread + k) % count_];
      // As in OpenMP's guided schedule, a chunk is a fraction of what is left, so that all threads finish together.
      for (u64 begin = range.next; begin < range.end;) {
        const u64 end = begin + divide_up(range.end - begin, chunk_divisor_);
        if (!range.next.compare_exchange_weak(begin, end)) continue;
        if (!run(begin, end)) break;
        begin = range.next;
      }
    }
  }

 private:
  struct alignas(64) Range {
    std::atomic<u64> next = 0;
    u64 end = 0;
  };

  std::vector<Range> ranges_;
  u32 count_ = 0;
  u64 chunk_divisor_ = 1;
};

}  // namespace cube::detail::cpu
