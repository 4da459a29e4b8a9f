// The unified address space. An allocation is seen twice: by the host, for which it ends at the call that frees it,
// and by queued work, for which it begins and ends in stream order.
#pragma once

#include <optional>

#include "../../machine.hpp"
#include "../streams/scheduler.hpp"

namespace simgpu::driver {

struct GraphAllocation;

enum class MemoryKind { device, pooled, variable, managed, pinned, registered };

struct Allocation {
  MemoryKind kind = MemoryKind::device;
  Region region;
  Context* context = nullptr;  // null for pooled memory, which belongs to the device
  Device* device = nullptr;
  Pool* pool = nullptr;
  unsigned flags = 0;  // CU_MEMHOSTALLOC_* or CU_MEMHOSTREGISTER_*
  std::uint64_t id = fresh_handle();
  bool sync_memops = false;
  bool mapped = true;                     // for queued work
  std::optional<std::uint64_t> freed_at;  // on the submission clock
  std::weak_ptr<GraphAllocation> graph;

  bool on_host() const { return kind == MemoryKind::pinned || kind == MemoryKind::registered; }
  bool holds(std::uint64_t address, std::size_t bytes) const {
    return address >= region.base && bytes <= region.size && address - region.base <= region.size - bytes;
  }
};
using AllocationPtr = std::shared_ptr<Allocation>;

// Memory of a captured cuMemAllocAsync: one address that each launch maps anew.
struct GraphAllocation {
  AllocationPtr memory;
  bool freed_by_graph = false;
  bool unfreed = false;  // a launch has left it to the client
  ~GraphAllocation();
};

struct Pool {
  CUmemoryPool handle = nullptr;
  Device* device = nullptr;
  std::uint64_t used = 0, used_high = 0, reserved = 0, reserved_high = 0, release_threshold = 0;
  int reuse_policies[3] = {1, 1, 1};
};

bool is_device_address(std::uint64_t address);

// Poisoned memory at an address that was never used before.
AllocationPtr allocate(MemoryKind kind, std::size_t bytes, Device& device, Context* context);
AllocationPtr register_host_memory(void* host, std::size_t bytes, Context& context);
void poison(const Region& region);

// The three steps of a free: count it for the leak report, hide it from later calls, and take it from queued work.
void count_as_freed(const Allocation& allocation);
void retire(Allocation& allocation);
void unmap(Allocation& allocation);

// The host's view: a live allocation that overlaps the range, or null.
AllocationPtr find_allocation(std::uint64_t address, std::size_t bytes = 1);

// The running operation's view. With a context, only what that context's kernels may touch.
Region find_mapped(std::uint64_t address, const Context* kernel_context);
bool accessible(const Allocation& allocation, const Context& context);

// Where a bad address lies, as the end of a sentence.
std::string describe_address(std::uint64_t address);

void trim_pools();  // to their release thresholds, as every synchronizing call does
void free_pooled_now(const AllocationPtr& allocation);

}  // namespace simgpu::driver
