// Allocates the buffers of the `check` device, and tracks which of their bytes have been written.
#pragma once

#include <cstdlib>
#include <cstring>
#include <cube/devices/check/memory/written_bytes.hpp>
#include <cube/runtime/host_backend.hpp>
#include <map>

namespace cube::detail::check {

/// Memory outside its blocks is the host's, and counts as written.
class Heap {
 public:
  /// The alignment of a GPU's allocations, so that code which depends on addresses behaves as it would there.
  static constexpr u64 alignment = 256;

  struct Block {
    u64 address = 0, bytes = 0;
    WrittenBytes written;
    u64 allocation = 0;  ///< the unaligned address, for `free`
  };

  u64 allocate(u64 bytes, bool zeroed) {
    const u64 allocation = allocate_host(bytes, alignment), address = round_up(allocation, alignment);
    try {
      blocks_[address + bytes] = {address, bytes, zeroed ? WrittenBytes() : WrittenBytes(bytes), allocation};
    } catch (const OutOfMemory&) {
      std::free(host_pointer(allocation));
      throw;
    }
    return address;
  }

  void release(u64 address) noexcept {
    const auto block = blocks_.upper_bound(address);
    std::free(host_pointer(block->second.allocation));
    blocks_.erase(block);
  }

  void mark_written(u64 address, u64 bytes) {
    Block* const block = block_at(address);
    if (block == nullptr) return;
    if (bytes == block->bytes) block->written = {};
    if (block->written.is_tracked()) block->written.add_range(address - block->address, bytes);
  }

  /// Copying unwritten bytes is no error, since a kernel need not fill its output. Their copies are unwritten too.
  void copy(u64 to, u64 from, u64 bytes) {
    std::memcpy(host_pointer(to), host_pointer(from), bytes);
    mark_written(to, bytes);
    const Block* const source = block_at(from);
    Block* const target = block_at(to);
    if (source == nullptr || !source->written.is_tracked()) return;
    for (u64 i = 0; i < bytes; ++i) {
      if (source->written.has(from - source->address + i, 1)) continue;
      host_pointer(to)[i] = poison;
      if (target == nullptr) continue;
      if (!target->written.is_tracked()) {
        target->written = WrittenBytes(target->bytes);
        target->written.add_range(0, target->bytes);
      }
      target->written.remove(to - target->address + i);
    }
  }

  /// The block that contains an address, or null.
  Block* block_at(u64 address) {
    const auto found = blocks_.upper_bound(address);
    return found != blocks_.end() && found->second.address <= address ? &found->second : nullptr;
  }

 private:
  /// A NaN in every float type, so that uninitialized memory does not pass for zero.
  static constexpr u8 poison = 0xff;

  std::map<u64, Block> blocks_;  // by their end addresses
};

}  // namespace cube::detail::check
