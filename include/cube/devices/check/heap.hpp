// The buffers of the `check` device.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <cube/devices/check/written.hpp>
#include <map>

namespace cube::detail::check {

/// A NaN in every float type, so that memory that nothing wrote does not pass for zero.
inline constexpr u8 poison = 0xff;

class Heap {
 public:
  struct Block {
    u64 address = 0, bytes = 0;
    Written written;
  };

  [[gnu::cold]] u64 allocate(u64 bytes, bool zeroed) {
    const u64 installed = static_cast<u64>(sysconf(_SC_PHYS_PAGES)) * static_cast<u64>(sysconf(_SC_PAGESIZE));
    Written written = zeroed || bytes > installed ? Written() : Written(bytes);
    void* const memory = bytes <= installed ? std::calloc(round_up(bytes, max_access_bytes), 1) : nullptr;
    if (memory == nullptr) {
      fail<OutOfMemory>({"the check device cannot allocate ", bytes, " bytes; the host has ", installed,
                         " in all. Use smaller buffers here"});
    }
    const auto address = reinterpret_cast<u64>(memory);
    blocks_[address + bytes] = {address, bytes, std::move(written)};
    return address;
  }

  [[gnu::cold]] void release(u64 address) noexcept {
    blocks_.erase(blocks_.upper_bound(address));
    std::free(host(address));
  }

  [[gnu::cold]] void write(u64 address, const void* from, u64 bytes) {
    std::memcpy(host(address), from, bytes);
    Block& block = block_at(address);
    if (bytes == block.bytes) block.written = {};
    if (block.written.is_tracked()) block.written.add_range(address - block.address, bytes);
  }

  /// Downloading what nothing wrote is no fault, since a kernel need not fill its output.
  void read(void* to, u64 address, u64 bytes) {
    std::memcpy(to, host(address), bytes);
    const Block& block = block_at(address);
    for (u64 i = 0; block.written.is_tracked() && i < bytes; ++i) {
      if (!block.written.has(address - block.address + i, 1)) static_cast<u8*>(to)[i] = poison;
    }
  }

  Block& block_at(u64 address) { return blocks_.upper_bound(address)->second; }

  static u8* host(u64 address) { return reinterpret_cast<u8*>(address); }  // NOLINT(performance-no-int-to-ptr)

 private:
  std::map<u64, Block> blocks_;  // by where they end
};

}  // namespace cube::detail::check
