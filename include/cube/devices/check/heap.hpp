// The buffers of the `check` device.
#pragma once

#include <cstdlib>
#include <cube/devices/check/written.hpp>
#include <cube/runtime/host_backend.hpp>
#include <map>

namespace cube::detail::check {

/// A NaN in every float type, so that memory that nothing wrote does not pass for zero.
inline constexpr u8 poison = 0xff;

/// Memory outside its blocks is the host's, and counts as written.
class Heap {
 public:
  /// What a GPU's allocations have, so code that goes by addresses does here what it would there. A profile counts
  /// foreign memory from the last such address.
  static constexpr u64 alignment = 256;

  struct Block {
    u64 address = 0, bytes = 0;
    Written written;
    u64 unaligned = 0;  ///< what the host gave
  };

  [[gnu::cold]] u64 allocate(u64 bytes, bool zeroed) {
    const u64 unaligned = allocate_host(bytes, alignment), address = round_up(unaligned, alignment);
    try {
      blocks_[address + bytes] = {address, bytes, zeroed ? Written() : Written(bytes), unaligned};
    } catch (const OutOfMemory&) {
      std::free(host_pointer(unaligned));
      throw;
    }
    return address;
  }

  [[gnu::cold]] void release(u64 address) noexcept {
    const auto block = blocks_.upper_bound(address);
    std::free(host_pointer(block->second.unaligned));
    blocks_.erase(block);
  }

  [[gnu::cold]] void note_written(u64 address, u64 bytes) {
    Block* const block = block_at(address);
    if (block == nullptr) return;
    if (bytes == block->bytes) block->written = {};
    if (block->written.is_tracked()) block->written.add_range(address - block->address, bytes);
  }

  /// Copying what nothing wrote is no fault, since a kernel need not fill its output. The copy is unwritten too.
  [[gnu::cold]] void copy(u64 to, u64 from, u64 bytes) {
    std::memcpy(host_pointer(to), host_pointer(from), bytes);
    note_written(to, bytes);
    const Block* const source = block_at(from);
    Block* const target = block_at(to);
    for (u64 i = 0; source != nullptr && source->written.is_tracked() && i < bytes; ++i) {
      if (source->written.has(from - source->address + i, 1)) continue;
      host_pointer(to)[i] = poison;
      if (target == nullptr) continue;
      if (!target->written.is_tracked()) {
        target->written = Written(target->bytes);
        target->written.add_range(0, target->bytes);
      }
      target->written.remove(to - target->address + i);
    }
  }

  /// Null if there is none.
  Block* block_at(u64 address) {
    const auto found = blocks_.upper_bound(address);
    return found != blocks_.end() && found->second.address <= address ? &found->second : nullptr;
  }

 private:
  std::map<u64, Block> blocks_;  // by where they end
};

}  // namespace cube::detail::check
