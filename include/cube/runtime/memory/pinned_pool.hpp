// Keeps pinned host memory for reuse, since pinning is slow and unpinning waits for the whole GPU.
#pragma once

#include <bit>
#include <cube/runtime/backend.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <mutex>
#include <vector>

namespace cube::detail {

class PinnedPool {
 public:
  explicit PinnedPool(Backend& backend) : backend_(backend) {}

  /// The block's first byte. It comes back to the pool when the last owner lets go.
  std::shared_ptr<const void> take(u64 bytes) {
    backend_.check_usable();
    Block block{0, bytes <= large ? std::bit_ceil(bytes < small ? small : bytes) : round_up(bytes, large)};
    {
      const std::lock_guard lock(mutex_);
      for (Block& kept : kept_) {
        if (kept.bytes != block.bytes) continue;
        block = std::exchange(kept, kept_.back());
        kept_.pop_back();
        kept_bytes_ -= block.bytes;
        break;
      }
    }
    if (block.address == 0) {
      block.address = backend_.allocate_pinned(block.bytes);
      held_bytes_ += block.bytes;
    }
    return {host_pointer(block.address), [this, block](const void*) { give_back(block); }};
  }

  void trim() {
    std::vector<Block> blocks;
    {
      const std::lock_guard lock(mutex_);
      blocks.swap(kept_);
      kept_bytes_ = 0;
    }
    for (const Block& block : blocks) release(block);
  }

  u64 held_bytes() const { return held_bytes_; }

 private:
  static constexpr u64 small = 4096, large = u64{2} << 20, max_kept_bytes = u64{256} << 20;

  struct Block {
    u64 address, bytes;
  };

  void give_back(const Block& block) {
    if (mutex_.is_abandoned()) return;
    {
      const std::lock_guard lock(mutex_);
      if (kept_bytes_ + block.bytes <= max_kept_bytes) {
        kept_bytes_ += kept_.emplace_back(block).bytes;
        return;
      }
    }
    release(block);
  }

  void release(const Block& block) {
    backend_.release_pinned(block.address);
    held_bytes_ -= block.bytes;
  }

  Backend& backend_;
  Mutex mutex_;
  std::vector<Block> kept_;
  u64 kept_bytes_ = 0;
  std::atomic<u64> held_bytes_ = 0;
};

}  // namespace cube::detail
