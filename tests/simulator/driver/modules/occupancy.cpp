// The occupancy calculation and the cuOccupancy* entry points.
#include "occupancy.hpp"

#include <algorithm>

#include "module.hpp"

namespace simgpu::driver {
namespace {

std::size_t shared_granule() { return model().arch < 80 ? 256 : 128; }

std::size_t fixed_shared(const Function& function) {
  return function.entry->static_shared_bytes + model().reserved_shared_per_block;
}

const Function& function_or_kernel(CUfunction handle, unsigned flags = 0) {
  Context& context = current_context();
  const Function* function = find_function(handle);
  if (!function) function = find_kernel(handle, context);
  REQUIRE(function, INVALID_VALUE, "%p is not a live function", static_cast<void*>(handle));
  REQUIRE(flags <= CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE, INVALID_VALUE, "bad flags %#x", flags);
  return *function;
}

// Client code, which is free to call the driver.
std::size_t ask_client(CUoccupancyB2DSize shared_for, int threads) {
  struct Unlocked {
    Unlocked() { driver_mutex.unlock(); }
    ~Unlocked() { driver_mutex.lock(); }
  } unlocked;
  return shared_for(threads);
}

// The largest block among those that keep the most threads resident.
void suggest(int& grid, int& block, const Function& function, CUoccupancyB2DSize shared_for, std::size_t shared,
             int limit) {
  REQUIRE(limit >= 0, INVALID_VALUE, "the block size limit is negative");
  const int largest = static_cast<int>(std::min<unsigned>(function.max_threads, limit ? limit : max_threads_per_block));
  grid = block = 0;
  for (int whole = static_cast<int>(round_up(largest, threads_per_warp)), best = 0; whole > 0;
       whole -= threads_per_warp) {
    const int threads = std::min(whole, largest);
    const int blocks = resident_blocks(function, threads, shared_for ? ask_client(shared_for, threads) : shared);
    if (blocks * threads <= best) continue;
    best = blocks * threads;
    grid = blocks * model().sms;
    block = threads;
  }
}

}  // namespace

// Each quarter of a multiprocessor hands out its registers to warps in units of 256.
unsigned warps_by_registers(int registers_per_thread) {
  return registers_per_sm / 4 / round_up(std::max(registers_per_thread, 1) * threads_per_warp, 256) * 4;
}

int resident_blocks(const Function& function, int threads, std::size_t dynamic_shared) {
  REQUIRE(threads > 0, INVALID_VALUE, "the block size must be positive");
  if (threads > static_cast<int>(function.max_threads) || dynamic_shared > function.settings.max_dynamic_shared)
    return 0;
  const auto warps =
      static_cast<int>(std::min(model().threads_per_sm / threads_per_warp, warps_by_registers(function.registers)));
  const auto shared = static_cast<int>(round_up(fixed_shared(function) + dynamic_shared, shared_granule()));
  return std::min({model().blocks_per_sm,
                   warps / static_cast<int>(round_up(threads, threads_per_warp) / threads_per_warp),
                   model().shared_per_sm / std::max(shared, 1)});
}

}  // namespace simgpu::driver

using namespace simgpu::driver;

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction handle, int threads, size_t shared) {
  return call(__func__, [&] { deref(blocks) = resident_blocks(function_or_kernel(handle), threads, shared); });
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, CUfunction handle, int threads,
                                                              size_t shared, unsigned flags) {
  return call(__func__, [&] { deref(blocks) = resident_blocks(function_or_kernel(handle, flags), threads, shared); });
}

CUresult cuOccupancyMaxPotentialBlockSize(int* grid, int* block, CUfunction handle, CUoccupancyB2DSize shared_for,
                                          size_t shared, int limit) {
  return call(__func__,
              [&] { suggest(deref(grid), deref(block), function_or_kernel(handle), shared_for, shared, limit); });
}

CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(int* grid, int* block, CUfunction handle,
                                                   CUoccupancyB2DSize shared_for, size_t shared, int limit,
                                                   unsigned flags) {
  return call(__func__, [&] {
    suggest(deref(grid), deref(block), function_or_kernel(handle, flags), shared_for, shared, limit);
  });
}

CUresult cuOccupancyAvailableDynamicSMemPerBlock(size_t* shared, CUfunction handle, int blocks, int threads) {
  return call(__func__, [&] {
    const Function& function = function_or_kernel(handle);
    REQUIRE(blocks > 0 && blocks <= resident_blocks(function, threads, 0), INVALID_VALUE,
            "%d blocks of %d threads never fit on a multiprocessor", blocks, threads);
    const std::size_t share = model().shared_per_sm / blocks / shared_granule() * shared_granule();
    deref(shared) = std::min(share - fixed_shared(function), function.settings.max_dynamic_shared);
  });
}
