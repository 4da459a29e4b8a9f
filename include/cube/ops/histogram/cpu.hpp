// How a cube of `cpu` counts. Bins are computed as vectors, but a processor increments one counter at a time. So they
// go through a queue, from which one unit counts them without a branch.
#pragma once

#include <cube/ops/scan/cpu_pipeline.hpp>

namespace cube::ops::detail {

/// The counts of a cube of `step_width` units.
class QueuedCounts {
 public:
  /// `capacity` is no less than `bins`.
  QueuedCounts(u32 capacity, const Var<u32>& bins)
      : bins_(bins), copies_(capacity <= 1024 ? 4 : 1), stride_(capacity + 16) {
    // The counter after the last bin takes the elements that have none.
    for (auto first : range(0, bins + 1, step_width)) {
      for (u32 copy = 0; copy < copies_; ++copy) counters_[copy * stride_ + first + unit_pos()] = 0;
    }
    for (auto slot : range(0, queue_size, step_width)) queue_[slot + unit_pos()] = bins;
    sync_plane();
  }

  /// Counts `bin_at(position)` for the positions from `begin` up to `end`. Call it once.
  template <class BinAt>
  void count(const Var<usize>& begin, const Var<usize>& end, const BinAt& bin_at) const {
    const Var<usize> whole = end - (end - begin) % queue_size;
    for (auto first : range(begin, whole, queue_size)) {
      for (u32 slot = 0; slot < queue_size; slot += step_width) exchange(slot, bin_at(first + unit_pos() + slot));
    }
    // One more round takes the last elements, and another drains the queue.
    for (auto offset : range(0, 2 * queue_size, step_width)) {
      const Var<usize> position = whole + offset + unit_pos();
      exchange(offset % queue_size, select(
                                        position < end, [&] { return bin_at(position); }, bins_));
    }
  }

  Var<u32> operator[](const Var<u32>& bin) const {
    Var<u32> count;
    for (u32 copy = 0; copy < copies_; ++copy) count += counters_[copy * stride_ + bin];
    return count;
  }

 private:
  static constexpr u32 queue_size = 64;

  /// Counts the bins that a slot got a round ago, and gives it new ones. So no increment waits for their arithmetic.
  void exchange(const Var<u32>& slot, const Var<u32>& bin) const {
    if_(unit_pos() == 0, [&] {
      // Loads are what limits this, so one takes two bins.
      for (u32 k = 0; k < step_width / 2; ++k) {
        const Var<u64> pair = reinterpret<u64>(queue_)[slot / 2 + k];
        counters_[cast<u32>(pair)] += 1;
        counters_[cast<u32>(pair >> 32)] += 1;
      }
    });
    sync_plane();
    queue_[slot + unit_pos()] = cube::min(bin, bins_) + unit_pos() % copies_ * stride_;
    sync_plane();
  }

  Var<u32> bins_;
  /// An increment must wait for the one before it if that hit the same counter. So neighbouring elements go to
  /// different copies of the histogram, if those fit in the first cache.
  u32 copies_;
  u32 stride_;  ///< from one copy to the next
  SharedMemory<u32> counters_{copies_ * stride_}, queue_{queue_size};
};

}  // namespace cube::ops::detail
