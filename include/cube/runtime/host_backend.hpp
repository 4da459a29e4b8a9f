// HostBackend: the base of the backends that run on the host's own processor and memory.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <cube/runtime/backend.hpp>
#include <cube/support/once.hpp>
#include <utility>
#include <vector>

namespace cube::detail {

inline u64 host_bytes(int pages) { return static_cast<u64>(sysconf(pages)) * static_cast<u64>(sysconf(_SC_PAGESIZE)); }

/// Allocates zeroed memory with `slack` extra bytes. It refuses more than the machine has, since Linux would overcommit
/// and kill the process when the memory is used.
inline u64 allocate_host(u64 bytes, u64 slack = 0) {
  const u64 physical_bytes = made_once([] { return host_bytes(_SC_PHYS_PAGES); });
  void* const memory = bytes <= physical_bytes ? std::calloc(round_up(bytes, max_access_bytes) + slack, 1) : nullptr;
  if (memory == nullptr) fail<OutOfMemory>({"cannot allocate ", bytes, " bytes of the host's memory"});
  return address_of(memory);
}

/// An event is the time at which it was recorded.
class HostBackend : public Backend {
 public:
  void* open_event(bool is_timed) override { return is_timed ? new Time() : nullptr; }
  void close_event(void* event, bool) noexcept override { delete static_cast<Time*>(event); }
  void record(void*, void* event) override {
    if (event != nullptr) *static_cast<Time*>(event) = Time::clock::now();
  }
  f64 seconds_between(void* earlier, void* later) override {
    return std::chrono::duration<f64>(*static_cast<Time*>(later) - *static_cast<Time*>(earlier)).count();
  }

  u64 allocate_pinned(u64 bytes) override { return allocate_host(bytes); }
  void release_pinned(u64 address) noexcept override { std::free(host_pointer(address)); }
  void describe_memory(MemoryUsage& usage) override {
    usage.free = host_bytes(_SC_AVPHYS_PAGES);
    usage.total = host_bytes(_SC_PHYS_PAGES);
  }

  void check_foreign_stream(void* stream) override {
    if (stream != nullptr) fail<Unsupported>({"only a cuda device can use a CUDA stream. Open one, or wrap null"});
  }

  bool has_pending_failures() override { return !failures_.empty(); }
  void take_failures(void*, Span<u64>, std::vector<Failure>& found) override { found = std::exchange(failures_, {}); }

 protected:
  /// A launch is synchronous, but its failure is reported only at the next sync, as on a GPU.
  std::vector<Failure> failures_;

 private:
  using Time = std::chrono::steady_clock::time_point;
};

}  // namespace cube::detail
