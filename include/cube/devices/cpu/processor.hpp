// What cube knows of the host's processor.
#pragma once

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cube/codegen/cpu/prelude.hpp>
#include <cube/core/launch.hpp>
#include <cube/runtime/cache/files.hpp>
#include <cube/runtime/environment.hpp>
#include <string>

namespace cube::detail::cpu {

#ifdef __x86_64__
inline constexpr bool is_x86 = true;
#else
inline constexpr bool is_x86 = false;
#endif

/// The tests set CUBE_DETAIL_SIMD_BYTES to try the code for older processors.
inline u32 simd_bytes() {
  u32 bytes = 16;
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2")) bytes = 32;
  if (bytes == 32 && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq")) {
    bytes = 64;
  }
#endif
  const std::string most = environment("CUBE_DETAIL_SIMD_BYTES");
  return most == "16" ? 16 : most == "32" && bytes > 32 ? 32 : bytes;
}

#ifdef __x86_64__
/// Leaf 7 of CPUID, for the features that clang 14's builtin has no name for.
struct ExtendedFeatures {
  explicit ExtendedFeatures(u32 subleaf) : ecx(subleaf) { asm("cpuid" : "+a"(eax), "=b"(ebx), "+c"(ecx), "=d"(edx)); }

  u32 eax = 7, ebx = 0, ecx, edx = 0;
};
#endif

/// Code for narrower vectors than the processor has does without, so that the tests reach both kinds.
inline codegen::cpu::Vnni vnni() {
  using codegen::cpu::Vnni;
#ifdef __x86_64__
  if (!environment("CUBE_DETAIL_SIMD_BYTES").empty() || simd_bytes() < 32) return Vnni::none;
  if (simd_bytes() == 64) return __builtin_cpu_supports("avx512vnni") ? Vnni::avx512 : Vnni::none;
  constexpr u32 avx_vnni = 1U << 4;
  if ((ExtendedFeatures(1).eax & avx_vnni) != 0) return Vnni::avx;
#endif
  return Vnni::none;
}

/// Whether the processor has AMX for bf16, and Linux agrees to save its registers for this process.
inline bool enable_amx() {
#ifdef __x86_64__
  constexpr u32 amx_bf16 = 1U << 22, amx_tile = 1U << 24;
  constexpr long request_permission = 0x1023, tile_data = 18;  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA
  return environment("CUBE_DETAIL_SIMD_BYTES").empty() && simd_bytes() == 64 &&
         (~ExtendedFeatures(0).edx & (amx_bf16 | amx_tile)) == 0 &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

/// The start of a file whose size is not known beforehand.
inline std::string read_start(const char* path) {
  std::string start(4096, '\0');
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  const ssize_t size = file < 0 ? 0 : read(file, start.data(), start.size());
  if (file >= 0) close(file);
  start.resize(size > 0 ? static_cast<std::size_t>(size) : 0);
  return start;
}

inline std::string processor_model() {
  const std::string facts = read_start("/proc/cpuinfo");
  const std::size_t colon = facts.find(": ", facts.find(is_x86 ? "model name" : "CPU part"));
  return colon == std::string::npos ? "a processor" : facts.substr(colon + 2, facts.find('\n', colon) - colon - 2);
}

/// CUBE_THREADS, or the cores that the process may use: those of its affinity, within its control group's quota.
inline u32 thread_count() {
  constexpr u64 max_threads = 4096;
  if (const u64 chosen = environment_count("CUBE_THREADS", 0, max_threads)) return static_cast<u32>(chosen);
  cpu_set_t cores[max_threads / CPU_SETSIZE];
  const u64 allowed = sched_getaffinity(0, sizeof cores, cores) == 0 ? CPU_COUNT_S(sizeof cores, cores) : 1;
  const std::string limit = read_start("/sys/fs/cgroup/cpu.max");
  char* rest = nullptr;
  const u64 quota = std::strtoull(limit.c_str(), &rest, 10), period = std::strtoull(rest, nullptr, 10);
  return static_cast<u32>(quota != 0 && period != 0 && quota < allowed * period ? divide_up(quota, period) : allowed);
}

/// While it lives, the thread rounds to the nearest, keeps subnormal numbers and does not trap, whatever the program
/// has chosen. Linking with -ffast-math is enough to choose otherwise.
class StandardFloats {
 public:
  StandardFloats() : before_(get()) { set(is_x86 ? 0x1f80 : 0); }
  StandardFloats(const StandardFloats&) = delete;
  StandardFloats& operator=(const StandardFloats&) = delete;
  ~StandardFloats() { set(before_); }

 private:
#ifdef __x86_64__
  static u64 get() { return __builtin_ia32_stmxcsr(); }
  static void set(u64 mode) { __builtin_ia32_ldmxcsr(static_cast<u32>(mode)); }
#elif defined(__aarch64__)
  static u64 get() {
    u64 mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void set(u64 mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static u64 get() { return 0; }
  static void set(u64) {}
#endif

  u64 before_;
};

}  // namespace cube::detail::cpu
