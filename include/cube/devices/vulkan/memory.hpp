// Memory: a device's two heaps, and the commands that copy and fill them.
#pragma once

#include <algorithm>
#include <cstring>
#include <cube/devices/vulkan/heap.hpp>
#include <cube/support/scope_exit.hpp>
#include <memory>

namespace cube::detail::vulkan {

/// The handle of a stream is null, except during the capture of a graph, when it points to a `Capture`.
class Memory {
 public:
  Memory(const Gpu& gpu, Queue& queue, u32 ordinal)
      : on_device(gpu, queue, ordinal, false), pinned(gpu, queue, ordinal, true), gpu_(gpu), queue_(queue) {}

  /// Adds one command to a stream.
  template <class Write>
  void record(void* stream, u64 bytes, const Write& write) {
    if (stream != nullptr) return write(static_cast<Capture*>(stream)->next(bytes));
    queue_.record([&](Commands& commands) { write(commands.next(bytes)); });
  }

  /// Vulkan fills whole words. Every allocation is padded to those, and the runtime zeroes no other odd size.
  void zero(void* stream, u64 address, u64 bytes) {
    const BufferLocation to = locate(address);
    record(stream, bytes, [&](VkCommandBuffer commands) {
      gpu_.CmdFillBuffer(commands, to.buffer, to.offset, round_up(bytes, 4), 0);
    });
  }

  void set_word(u64 address, u64 word) {
    const BufferLocation to = locate(address);
    record(nullptr, sizeof word,
           [&](VkCommandBuffer commands) { gpu_.CmdUpdateBuffer(commands, to.buffer, to.offset, sizeof word, &word); });
  }

  /// A copy from or to memory that is not pinned has finished when this returns.
  void copy(void* stream, u64 to, u64 from, u64 bytes) {
    const std::optional<BufferLocation> destination = find(to), source = find(from);
    if (!destination || !source) return copy_staged(to, from, bytes, source.has_value());
    const VkBufferCopy region{source->offset, destination->offset, bytes};
    record(stream, bytes, [&](VkCommandBuffer commands) {
      gpu_.CmdCopyBuffer(commands, source->buffer, destination->buffer, 1, &region);
    });
  }

  /// They are never released.
  u64* zeroed_pinned_words(u64 count) {
    u64* const words = reinterpret_cast<u64*>(host_pointer(pinned.allocate(count * sizeof(u64))));
    std::fill_n(words, count, 0);
    return words;
  }

  BufferLocation locate(u64 address) { return find(address).value(); }

  Heap on_device, pinned;

 private:
  std::optional<BufferLocation> find(u64 address) {
    return (is_device_memory(address) ? on_device : pinned).find(address);
  }

  void copy_staged(u64 to, u64 from, u64 bytes, bool is_download) {
    const u64 block_bytes = std::min(bytes, u64{8} << 20), block = pinned.allocate(block_bytes);
    const ScopeExit release([&] { pinned.release(block); });
    for (u64 done = 0; done < bytes; done += block_bytes) {
      const u64 part = std::min(block_bytes, bytes - done);
      if (!is_download) std::memcpy(host_pointer(block), host_pointer(from + done), part);
      is_download ? copy(nullptr, block, from + done, part) : copy(nullptr, to + done, block, part);
      queue_.wait(queue_.latest());
      if (is_download) std::memcpy(host_pointer(to + done), host_pointer(block), part);
    }
  }

  const Gpu& gpu_;
  Queue& queue_;
};

}  // namespace cube::detail::vulkan
