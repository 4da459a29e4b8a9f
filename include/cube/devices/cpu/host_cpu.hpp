// Detects the host CPU's instruction sets, model and usable cores, and sets its floating-point mode.
#pragma once

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cube/codegen/cpu/prelude.hpp>
#include <cube/core/launch.hpp>
#include <cube/runtime/environment.hpp>
#include <fstream>
#include <locale>
#include <string>

namespace cube::detail::cpu {

#ifdef __x86_64__
inline constexpr bool is_x86 = true;
#else
inline constexpr bool is_x86 = false;
#endif

/// The tests set this variable to 16 or 32 to run the code for older CPUs. That turns off VNNI and AMX too.
inline std::string simd_limit() { return environment("CUBE_DETAIL_SIMD_BYTES"); }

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
  const std::string limit = simd_limit();
  return limit == "16" ? 16 : limit == "32" ? std::min(bytes, 32U) : bytes;
}

#ifdef __x86_64__
/// Leaf 7 of CPUID, for the features that clang 14's builtin has no name for.
struct ExtendedFeatures {
  explicit ExtendedFeatures(u32 subleaf) : ecx(subleaf) { asm("cpuid" : "+a"(eax), "=b"(ebx), "+c"(ecx), "=d"(edx)); }

  u32 eax = 7, ebx = 0, ecx, edx = 0;
};
#endif

inline codegen::cpu::Vnni vnni() {
  using codegen::cpu::Vnni;
#ifdef __x86_64__
  if (!simd_limit().empty() || simd_bytes() < 32) return Vnni::none;
  if (simd_bytes() == 64) return __builtin_cpu_supports("avx512vnni") ? Vnni::avx512 : Vnni::none;
  constexpr u32 avx_vnni = 1U << 4;
  if ((ExtendedFeatures(1).eax & avx_vnni) != 0) return Vnni::avx;
#endif
  return Vnni::none;
}

/// Asks Linux to save AMX's registers for this process. Returns whether it agrees, and the CPU has AMX for bf16.
inline bool enable_amx() {
#ifdef __x86_64__
  constexpr u32 amx_bf16 = 1U << 22, amx_tile = 1U << 24;
  constexpr long request_permission = 0x1023, tile_data = 18;  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA
  return simd_limit().empty() && simd_bytes() == 64 && (~ExtendedFeatures(0).edx & (amx_bf16 | amx_tile)) == 0 &&
         syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
#else
  return false;
#endif
}

inline std::string cpu_model() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with(is_x86 ? "model name" : "CPU part") && colon != std::string::npos)
      return line.substr(colon + 2);
  }
  return "a processor";
}

/// CUBE_THREADS, or the cores that the process may use: those of its affinity, within its control group's quota.
inline u32 thread_count() {
  constexpr u64 max_threads = 4096;
  if (const u64 chosen = environment_count("CUBE_THREADS", 0, max_threads)) return static_cast<u32>(chosen);
  cpu_set_t cores[max_threads / CPU_SETSIZE];
  const u64 allowed = sched_getaffinity(0, sizeof cores, cores) == 0 ? CPU_COUNT_S(sizeof cores, cores) : 1;
  std::ifstream limit("/sys/fs/cgroup/cpu.max");
  limit.imbue(std::locale::classic());
  u64 quota = 0, period = 0;
  limit >> quota >> period;  // Without a limit, the quota is the word "max".
  return static_cast<u32>(quota != 0 && period != 0 ? std::min(divide_up(quota, period), allowed) : allowed);
}

/// Within its scope, the thread rounds to nearest, keeps subnormal numbers and does not trap, whatever mode the program
/// has set. Merely linking with -ffast-math sets another mode.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : previous_(get()) { set(is_x86 ? 0x1f80 : 0); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { set(previous_); }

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

  u64 previous_;
};

}  // namespace cube::detail::cpu
