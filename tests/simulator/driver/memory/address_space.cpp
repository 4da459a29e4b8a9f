// Backing store, addresses and accounting for every kind of allocation.
#include <sys/mman.h>

#include <cerrno>
#include <cinttypes>
#include <cstring>

#include "../core/log.hpp"
#include "memory.hpp"

namespace simgpu::driver {
namespace {

constexpr std::uint64_t first_address = std::uint64_t{1} << 46;
constexpr std::uint64_t end_address = first_address + (std::uint64_t{1} << 44);
constexpr std::uint64_t allocation_alignment = 256;
constexpr std::uint64_t minimum_gap = 256 << 10;

auto& allocations = never_destroyed<std::map<std::uint64_t, AllocationPtr>>();

bool uses_device_memory(MemoryKind kind) {
  return kind == MemoryKind::device || kind == MemoryKind::pooled || kind == MemoryKind::variable;
}
std::size_t charge(const Allocation& a) {
  return uses_device_memory(a.kind) ? round_up(a.region.size, allocation_alignment) : 0;
}

// An odd multiple of the alignment, so that code which counts on more is caught.
std::uint64_t fresh_address(std::size_t bytes) {
  static std::uint64_t next = first_address + minimum_gap;
  const std::uint64_t span = round_up(2 * bytes + minimum_gap, 2 * allocation_alignment);
  REQUIRE(span < end_address - next, OUT_OF_MEMORY, "simgpu never reuses addresses and has run out of them");
  return std::exchange(next, next + span) + allocation_alignment;
}

Region device_region(std::size_t bytes, Device& device) {
  const std::size_t total = config().memory_bytes;
  if (bytes <= total && device.used_bytes + device.draining_bytes + bytes > total) finish_releases();
  REQUIRE(bytes <= total - device.used_bytes, OUT_OF_MEMORY, "%zu bytes asked for, %zu of %zu free (SIMGPU_MEMORY_MB)",
          bytes, total - device.used_bytes, total);
  const std::uint64_t base = fresh_address(bytes);
  void* host = std::aligned_alloc(allocation_alignment, round_up(bytes, allocation_alignment));
  if (!host) throw std::bad_alloc();
  return {base, bytes, static_cast<std::byte*>(host)};
}

Region host_region(std::size_t bytes) {
  void* host = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (host == MAP_FAILED) throw std::bad_alloc();
  return {reinterpret_cast<std::uint64_t>(host), bytes, static_cast<std::byte*>(host)};
}

// Releases the pages but keeps their addresses reserved, so that a later host access crashes.
void make_inaccessible(void* host, std::size_t bytes) {
  if (mmap(host, bytes, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED)
    explain("free", format("cannot protect freed host memory, so a later use may pass: %s", std::strerror(errno)));
}

AllocationPtr add_allocation(MemoryKind kind, Region region, Device& device, Context* context) {
  const auto allocation = std::make_shared<Allocation>();
  allocation->kind = kind;
  allocation->region = region;
  allocation->device = &device;
  allocation->context = context;
  device.used_bytes += charge(*allocation);
  if (allocation->on_host()) {
    ++outstanding.host_allocations;
  } else if (kind != MemoryKind::variable) {
    ++outstanding.allocations;
    outstanding.bytes += static_cast<std::int64_t>(region.size);
  }
  return allocations[region.base] = allocation;
}

// The last allocation that starts at or below the address.
const AllocationPtr* at_or_below(std::uint64_t address) {
  const auto above = allocations.upper_bound(address);
  return above == allocations.begin() ? nullptr : &std::prev(above)->second;
}

}  // namespace

bool is_device_address(std::uint64_t address) { return address >= first_address && address < end_address; }

// 0xFFFA repeated is a NaN as half, bfloat16, float and double, and a wild pointer or index.
void poison(const Region& region) {
  constexpr std::uint64_t poison_pattern = 0xFFFA'FFFA'FFFA'FFFA;
  const std::size_t whole = region.size / sizeof poison_pattern * sizeof poison_pattern;
  for (std::size_t i = 0; i < whole; i += sizeof poison_pattern)
    std::memcpy(region.host + i, &poison_pattern, sizeof poison_pattern);
  std::memcpy(region.host + whole, &poison_pattern, region.size - whole);
}

AllocationPtr allocate(MemoryKind kind, std::size_t bytes, Device& device, Context* context) {
  REQUIRE(bytes > 0, INVALID_VALUE, "cannot allocate 0 bytes");
  const Region region = uses_device_memory(kind) ? device_region(bytes, device) : host_region(bytes);
  poison(region);
  return add_allocation(kind, region, device, context);
}

AllocationPtr register_host_memory(void* host, std::size_t bytes, Context& context) {
  const Region region{reinterpret_cast<std::uint64_t>(host), bytes, static_cast<std::byte*>(host)};
  return add_allocation(MemoryKind::registered, region, *context.device, &context);
}

void count_as_freed(const Allocation& allocation) {
  if (allocation.on_host()) {
    --outstanding.host_allocations;
  } else {
    --outstanding.allocations;
    outstanding.bytes -= static_cast<std::int64_t>(allocation.region.size);
  }
}

void retire(Allocation& allocation) {
  if (allocation.freed_at) return;
  allocation.freed_at = submission_clock;
  allocation.device->used_bytes -= charge(allocation);
  allocation.device->draining_bytes += charge(allocation);
  if (allocation.pool) allocation.pool->used -= allocation.region.size;
}

void unmap(Allocation& allocation) {
  std::byte* host = std::exchange(allocation.region.host, nullptr);
  if (!host) return;
  retire(allocation);
  allocation.device->draining_bytes -= charge(allocation);
  if (uses_device_memory(allocation.kind))
    std::free(host);
  else if (allocation.kind != MemoryKind::registered)
    make_inaccessible(host, allocation.region.size);
  allocations.erase(std::uint64_t{allocation.region.base});
}

AllocationPtr find_allocation(std::uint64_t address, std::size_t bytes) {
  const AllocationPtr* found = at_or_below(address + bytes - 1);
  if (!found || (*found)->freed_at || (*found)->region.base + (*found)->region.size <= address) return nullptr;
  return *found;
}

bool accessible(const Allocation& allocation, const Context& context) {
  switch (allocation.kind) {
    case MemoryKind::pinned:
    case MemoryKind::managed: return true;
    case MemoryKind::registered: return allocation.flags & CU_MEMHOSTREGISTER_DEVICEMAP;
    case MemoryKind::pooled: return allocation.device == context.device;
    default: return allocation.context == &context || context.peers.contains(allocation.context);
  }
}

Region find_mapped(std::uint64_t address, const Context* kernel_context) {
  const AllocationPtr* found = at_or_below(address);
  if (!found) return {};
  const Allocation& allocation = **found;
  const bool freed = allocation.freed_at && (!running_operation || running_operation->time > *allocation.freed_at);
  if (freed || !allocation.mapped || !allocation.holds(address, 1)) return {};
  return !kernel_context || accessible(allocation, *kernel_context) ? allocation.region : Region{};
}

std::string describe_address(std::uint64_t address) {
  const AllocationPtr* found = at_or_below(address);
  if (found && (*found)->holds(address, 1)) {
    if ((*found)->freed_at) return "in memory that was freed";
    if (!(*found)->mapped) return "in stream-ordered memory, before its allocation or after its release";
    return (*found)->on_host() ? "in host memory registered without a device mapping" : "in another context's memory";
  }
  if (!is_device_address(address)) return "not a device address";
  const Region* below = found ? &(*found)->region : nullptr;
  if (!below || address - below->base >= below->size + minimum_gap / 2)
    return "in no live allocation: freed, or far out of range";
  return format("at offset %" PRIu64 " of an allocation of %zu bytes", address - below->base, below->size);
}

void reclaim_memory(Context& context) {
  std::vector<AllocationPtr> owned;
  for (const auto& [base, allocation] : allocations)
    if (allocation->context == &context) owned.push_back(allocation);
  for (const AllocationPtr& allocation : owned) unmap(*allocation);
}

}  // namespace simgpu::driver
