// Caches pinned host memory for reuse, since pinning is slow and unpinning waits for the whole GPU.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <cube/runtime/backend.hpp>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace cube::detail {

class PinnedPool {
 public:
  explicit PinnedPool(Backend& backend) : backend_(backend) {}

  /// A block of at least this size, which returns to the pool when its last owner is destroyed.
  std::shared_ptr<void> take(u64 bytes) {
    backend_.check_usable();
    Block block = take_cached(bytes <= large ? std::bit_ceil(std::max(bytes, small)) : round_up(bytes, large));
    if (block.address == 0) {
      block.address = backend_.allocate_pinned(block.bytes);
      held_bytes_ += block.bytes;
    }
    return {host_pointer(block.address), [this, block](void*) {
              if (!mutex_.is_abandoned() && !try_to_cache(block)) release(block);
            }};
  }

  void trim() {
    std::vector<Block> blocks;
    {
      const std::lock_guard lock(mutex_);
      blocks.swap(cached_);
      cached_bytes_ = 0;
    }
    for (const Block& block : blocks) release(block);
  }

  u64 held_bytes() const { return held_bytes_; }

 private:
  /// A block's size is a power of two from `small` to `large`, or else a multiple of `large`.
  static constexpr u64 small = 4096, large = u64{2} << 20;
  static constexpr u64 max_cached_bytes = u64{256} << 20;

  struct Block {
    u64 address, bytes;
  };

  /// The address is 0 if no block of this size is cached.
  Block take_cached(u64 bytes) {
    const std::lock_guard lock(mutex_);
    const auto found = std::find_if(cached_.begin(), cached_.end(), [&](Block block) { return block.bytes == bytes; });
    if (found == cached_.end()) return {0, bytes};
    const Block block = std::exchange(*found, cached_.back());
    cached_.pop_back();
    cached_bytes_ -= bytes;
    return block;
  }

  bool try_to_cache(Block block) {
    const std::lock_guard lock(mutex_);
    if (cached_bytes_ + block.bytes > max_cached_bytes) return false;
    cached_.push_back(block);
    cached_bytes_ += block.bytes;
    return true;
  }

  void release(Block block) {
    backend_.release_pinned(block.address);
    held_bytes_ -= block.bytes;
  }

  Backend& backend_;
  Mutex mutex_;
  std::vector<Block> cached_;
  u64 cached_bytes_ = 0;
  std::atomic<u64> held_bytes_ = 0;
};

}  // namespace cube::detail
