// The `cpu` device, which compiles kernels to native SIMD code and runs their cubes on all cores.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <cube/devices/cpu/capabilities.hpp>
#include <cube/devices/cpu/program.hpp>
#include <cube/devices/cpu/thread_pool.hpp>
#include <cube/devices/cpu/work_ranges.hpp>
#include <cube/devices/dump.hpp>
#include <cube/devices/large_kernels.hpp>
#include <cube/passes/pipeline.hpp>
#include <cube/runtime/host_backend.hpp>
#include <cube/runtime/launch/pack_info.hpp>
#include <memory>
#include <vector>

namespace cube::detail::cpu {

class CpuBackend final : public HostBackend {
 public:
  Target target() const override { return target_with(simd_bytes_, has_amx_); }
  std::string model() const override {
    return text({cpu_model(), ", ", 8 * simd_bytes_, "-bit vectors", has_amx_ ? ", AMX" : ""});
  }
  u32 multiprocessors() const override { return threads_; }
  std::string description() const override {
    return text({model(), ", ", threads_, threads_ == 1 ? " thread, " : " threads, ", compiler_.path()});
  }

  /// It uses `calloc`, whose large blocks are zeroed only when touched, and stores that address before the aligned one.
  u64 allocate(void*, u64 bytes, bool) override {
    constexpr u64 alignment = 256, huge_page = u64{2} << 20;
    // Large blocks all start at one offset in a page. Arrays that are used in step would share the sets of the cache.
    const u64 stagger = bytes < 65536 ? 0 : large_blocks_++ * 5 % 16 * alignment;
    const u64 block = allocate_host(bytes, alignment + stagger);
    const u64 address = round_up(block + sizeof block, alignment) + stagger;
    std::memcpy(host_pointer(address - sizeof block), &block, sizeof block);
    // Huge pages avoid most of the TLB misses of a kernel that streams through memory.
    const u64 first = round_up(address, huge_page), last = (address + bytes) / huge_page * huge_page;
    if (first < last) madvise(host_pointer(first), last - first, MADV_HUGEPAGE);
    return address;
  }
  void release(void*, u64 address) override {
    u64 block = 0;
    std::memcpy(&block, host_pointer(address - sizeof block), sizeof block);
    std::free(host_pointer(block));
  }
  void zero(void*, u64 address, u64 bytes) override { std::memset(host_pointer(address), 0, bytes); }
  void copy(void*, u64 to, u64 from, u64 bytes) override { std::memmove(host_pointer(to), host_pointer(from), bytes); }

  std::shared_ptr<Program> load(ir::Function& traced) override {
    refuse_cuda_source(traced.signature, "cpu");
    const ir::Function lowered = ir::lower(traced);
    codegen::cpu::Source source = codegen::cpu::emit(lowered, features_);
    const Dump dump(lowered, source.text);
    refuse_if_too_large(lowered);
    const CompileNotice notice(lowered);
    const std::string object = compiler_.find_or_compile(source.text, lowered.signature);
    return std::make_shared<CpuProgram>(lowered, std::move(source), object);
  }

  void launch(Program& program, const Invocation& invocation) override {
    const auto& loaded = static_cast<const CpuProgram&>(program);
    const u64 count = volume(invocation.cubes);
    // A core prefetches to the end of a page and into the next, which must not be another thread's.
    constexpr u64 page = 4096;
    const u64 thread_bytes = round_up(loaded.memory_bytes, page) + 2 * page;
    auto threads = static_cast<u32>(std::min<u64>(count, threads_));
    while (threads > 1 && threads * thread_bytes > max_memory_bytes_) threads /= 2;
    reserve_memory(threads * thread_bytes);
    const std::size_t buffers = invocation.arguments.size();
    parameters_.resize(buffers + loaded.info_layout.bytes / sizeof(u64));
    for (std::size_t k = 0; k < buffers; ++k) parameters_[k] = invocation.arguments[k].extent.address;
    pack_info(loaded.info_layout, invocation.arguments, {}, parameters_.data() + buffers);

    const u32 cubes[] = {static_cast<u32>(invocation.cubes.x), static_cast<u32>(invocation.cubes.y),
                         static_cast<u32>(invocation.cubes.z)};
    FirstFailure failure;
    // Cubes that wait for earlier ones must start in order, or a thread would idle until the others had caught up.
    ranges_.divide(count, loaded.may_wait ? 1 : threads, threads);
    pool_.run(threads, [&](u32 thread) {
      const DefaultFloatMode float_mode;
      ranges_.take_all(thread, [&](u64 begin, u64 end) {
        if (begin > failure.cube) return false;
        return loaded.run(parameters_.data(), parameters_.data() + buffers, cubes, begin, end,
                          host_pointer(memory_ + thread * thread_bytes), &failure);
      });
    });
    if (!failure.has_failed()) return;
    const ir::FaultSite& site = loaded.sites[failure.site];
    failures_.push_back(
        {invocation.serial, invocation.serial, site.describe(loaded.name, failure.index, failure.size), site.kind});
  }

  void shut_down() noexcept override { pool_.stop(); }

 private:
  void reserve_memory(u64 bytes) {
    if (memory_bytes_ >= bytes) return;
    const u64 larger = allocate(nullptr, bytes, false);
    if (memory_ != 0) release(nullptr, memory_);
    memory_ = larger;
    memory_bytes_ = bytes;
  }

  const u32 simd_bytes_ = simd_bytes(), threads_ = thread_count();
  const Compiler compiler_{simd_bytes_};
  const bool has_amx_ = enable_amx();
  const codegen::cpu::CpuFeatures features_{
      is_x86, [](const char* name) { return imports::vector_function(name) != nullptr; }, vnni()};
  // With a barrier, the local arrays of a whole cube are live at once, which can take 512 MB for each thread.
  const u64 max_memory_bytes_ = host_bytes(_SC_PHYS_PAGES) / 4;
  std::atomic<u64> large_blocks_ = 0;
  ThreadPool pool_;
  WorkRanges ranges_{threads_};
  u64 memory_ = 0, memory_bytes_ = 0;  // the shared memory and frames of each thread
  std::vector<u64> parameters_;        // the buffers' addresses, and then the launch information
};

}  // namespace cube::detail::cpu
