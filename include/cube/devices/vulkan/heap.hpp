// A pool of device memory, or of pinned memory, that hands out parts of large buffers.
//
// All work runs in one order, so device memory can be given out again as soon as it has been released. The host writes
// pinned memory out of that order, so the runtime releases it only when the work on it has finished.
#pragma once

#include <algorithm>
#include <cube/devices/vulkan/free_list.hpp>
#include <cube/devices/vulkan/queue.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

namespace cube::detail::vulkan {

/// The runtime tells memory apart by address, but a GPU's addresses may equal the host's or another GPU's. So the
/// runtime's address of device memory has a tag above the 56 bits that count.
inline constexpr u32 address_bits = 56, max_devices = 32;
inline u64 tagged(u64 on_gpu, u32 ordinal) { return u64{max_devices + ordinal} << address_bits | (on_gpu << 8 >> 8); }
inline u64 untagged(u64 address) { return static_cast<u64>(static_cast<i64>(address << 8) >> 8); }
inline bool is_device_memory(u64 address) { return address >> address_bits >= max_devices; }

/// One buffer with memory of its own.
struct Chunk {
  Chunk(const Gpu& gpu, u64 bytes, bool is_pinned)
      : bytes(bytes),
        memory(gpu, gpu.FreeMemory),
        buffer(gpu, gpu.CreateBuffer, gpu.DestroyBuffer, buffer_info(bytes), "creating a buffer") {
    VkMemoryRequirements needs;
    gpu.GetBufferMemoryRequirements(gpu.handle, buffer.handle, &needs);
    const VkMemoryAllocateFlagsInfo flags{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO, nullptr,
                                          VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT, 0};
    const VkMemoryAllocateInfo info{VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                    memory_type(gpu, needs, is_pinned)};
    VkDeviceMemory allocated = VK_NULL_HANDLE;
    gpu.check(gpu.AllocateMemory(gpu.handle, &info, nullptr, &allocated),
              text({"allocating ", bytes, " bytes"}).c_str());
    memory.handle = allocated;
    gpu.check(gpu.BindBufferMemory(gpu.handle, buffer.handle, allocated, 0), "creating a buffer");
    if (is_pinned) gpu.check(gpu.MapMemory(gpu.handle, allocated, 0, VK_WHOLE_SIZE, 0, &on_host), "mapping memory");
    const VkBufferDeviceAddressInfo which{VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, nullptr, buffer.handle};
    on_gpu = gpu.GetBufferDeviceAddress(gpu.handle, &which);
  }

  const u64 bytes;
  Owned<VkDeviceMemory> memory;
  Owned<VkBuffer> buffer;
  void* on_host = nullptr;
  u64 on_gpu = 0;

 private:
  static VkBufferCreateInfo buffer_info(u64 bytes) {
    auto info = structure<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
    info.size = bytes;
    info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    return info;
  }

  /// Vulkan lists the plainest types first, and promises one that is local and one that is coherent.
  static u32 memory_type(const Gpu& gpu, const VkMemoryRequirements& needs, bool is_pinned) {
    constexpr u32 coherent = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    const VkPhysicalDeviceMemoryProperties& all = gpu.adapter.memory;
    for (const u32 wanted :
         {is_pinned ? coherent | VK_MEMORY_PROPERTY_HOST_CACHED_BIT : u32{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT},
          coherent}) {
      for (u32 k = 0; k < all.memoryTypeCount; ++k) {
        if ((needs.memoryTypeBits >> k & 1) == 0 || (all.memoryTypes[k].propertyFlags & wanted) != wanted) continue;
        if (const u64 total = all.memoryHeaps[all.memoryTypes[k].heapIndex].size; needs.size > total)
          fail<OutOfMemory>({"cannot allocate ", needs.size, " bytes of a heap of ", total});
        return k;
      }
    }
    fail<DeviceError>({"the driver has no type of memory for a buffer"});
  }
};

/// Where an address lies, for a command.
struct BufferLocation {
  VkBuffer buffer;
  u64 offset, on_gpu;
};

/// Any thread may call it. The addresses of pinned memory are the host's.
class Heap {
 public:
  Heap(const Gpu& gpu, Queue& queue, u32 ordinal, bool is_pinned)
      : gpu_(gpu), queue_(queue), ordinal_(ordinal), is_pinned_(is_pinned) {}

  u64 allocate(u64 bytes) {
    gpu_.check_alive();
    if (bytes > max_chunk_bytes_)
      fail<OutOfMemory>(
          {"cannot allocate ", bytes, " bytes, since the driver limits one allocation to ", max_chunk_bytes_});
    bytes = round_up(bytes, alignment);
    const std::lock_guard lock(mutex_);
    std::optional<u64> address = free_.take(bytes);
    if (!address) {
      drop_empty_chunks();
      add_chunk(bytes);
      address = free_.take(bytes);
    }
    used_.emplace(*address, bytes);
    return *address;
  }

  void release(u64 address) {
    if (!gpu_.is_alive()) return;
    const std::lock_guard lock(mutex_);
    const auto& [begin, chunk] = *std::prev(chunks_.upper_bound(address));
    free_.add(address, used_.extract(address).mapped(), begin, begin + chunk->bytes);
  }

  /// Nothing if the address is not in this heap.
  std::optional<BufferLocation> find(u64 address) {
    const std::lock_guard lock(mutex_);
    const auto after = chunks_.upper_bound(address);
    if (after == chunks_.begin()) return std::nullopt;
    const auto& [begin, chunk] = *std::prev(after);
    if (address - begin >= chunk->bytes) return std::nullopt;
    return BufferLocation{chunk->buffer.handle, address - begin, chunk->on_gpu + (address - begin)};
  }

  void trim() {
    const std::lock_guard lock(mutex_);
    drop_empty_chunks();
  }

  u64 reserved_bytes() const { return reserved_bytes_; }

 private:
  static constexpr u64 alignment = 256, granule = u64{2} << 20, max_shared_chunk = u64{256} << 20;

  /// Chunks grow with the heap, since a driver may allow only 4,096 allocations.
  void add_chunk(u64 bytes) {
    const u64 size =
        std::min(round_up(std::max(bytes, std::min(reserved_bytes_ / 8, max_shared_chunk)), granule), max_chunk_bytes_);
    auto chunk = std::make_shared<const Chunk>(gpu_, size, is_pinned_);
    const u64 begin = is_pinned_ ? address_of(chunk->on_host) : tagged(chunk->on_gpu, ordinal_);
    if (begin % max_access_bytes != 0 || (!is_pinned_ && untagged(begin) != chunk->on_gpu))
      fail<DeviceError>(
          {"the driver has given a buffer the address 0x", hex_text(chunk->on_gpu, 16), ", which cube cannot use"});
    chunks_.emplace(begin, std::move(chunk));
    free_.add(begin, size, begin, begin + size);
    reserved_bytes_ += size;
  }

  void drop_empty_chunks() {
    std::erase_if(chunks_, [&](const auto& entry) {
      if (!free_.take_exactly(entry.first, entry.second->bytes)) return false;
      reserved_bytes_ -= entry.second->bytes;
      queue_.retire(entry.second);
      return true;
    });
  }

  const Gpu& gpu_;
  Queue& queue_;
  const u32 ordinal_;
  const bool is_pinned_;
  const u64 max_chunk_bytes_ =
      std::min(gpu_.adapter.v11.maxMemoryAllocationSize, gpu_.adapter.v13.maxBufferSize) / alignment * alignment;
  Mutex mutex_{gpu_after_fork_message};
  std::map<u64, std::shared_ptr<const Chunk>> chunks_;
  std::map<u64, u64> used_;  // the size of each part
  FreeList free_;
  std::atomic<u64> reserved_bytes_ = 0;
};

}  // namespace cube::detail::vulkan
