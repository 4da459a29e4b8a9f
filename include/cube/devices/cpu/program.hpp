// Loads a compiled specialization into the process as a shared object.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cube/codegen/cpu/emit.hpp>
#include <cube/devices/cpu/compiler.hpp>
#include <cube/devices/cpu/imports.hpp>
#include <cube/runtime/launch/program.hpp>
#include <string>
#include <vector>

namespace cube::detail::cpu {

class CpuProgram final : public Program {
 public:
  CpuProgram(const ir::Function& lowered, codegen::cpu::Source source, const std::string& object)
      : Program(lowered.signature),
        info_layout(lowered.info_layout),
        sites(std::move(source.sites)),
        may_wait(source.may_wait),
        shared_bytes_(shared_bytes(lowered)),
        library_(open_library(object)) {
    void* const take_imports = dlsym(library_, "take_imports");
    void *const size = dlsym(library_, "memory_bytes"), *const entry = dlsym(library_, "run");
    if (take_imports == nullptr || size == nullptr || entry == nullptr) {
      close_library();
      fail<CompileError>({prefix(), "the compiler's output lacks the kernel. Set CUBE_CXX to g++ or clang++"});
    }
    std::vector<void*> addresses;
    for (const std::string& name : source.imports) addresses.push_back(imports::find(name));
    reinterpret_cast<void (*)(void* const*)>(take_imports)(addresses.data());
    memory_bytes = reinterpret_cast<u64 (*)()>(size)();
    run = reinterpret_cast<codegen::cpu::Entry>(entry);
  }
  CpuProgram(const CpuProgram&) = delete;
  CpuProgram& operator=(const CpuProgram&) = delete;
  ~CpuProgram() override { close_library(); }

  void describe(KernelStats& stats) const override { stats.shared_bytes = static_cast<int>(shared_bytes_); }

  const ir::InfoLayout info_layout;
  const std::vector<ir::FaultSite> sites;
  const bool may_wait;   ///< whether one cube may wait for another
  u64 memory_bytes = 0;  ///< that each thread needs
  codegen::cpu::Entry run = nullptr;

 private:
  /// Loads from a file in memory if it can, since a temporary folder may be full or mounted `noexec`. `dlopen` returns
  /// an earlier library that had the same path, so each path is made unique: it encodes a counter, and that counter's
  /// address, as a sequence of `/` and `./`.
  void* open_library(const std::string& object) const {
    const std::lock_guard lock(loader_lock);
    void* library = nullptr;
    if (const int file = memfd_create("cube", MFD_CLOEXEC); file >= 0) {
      static std::atomic<u64> count;
      std::string path = text({"/proc/", getpid(), "/fd/"});
      for (const u64 number : {reinterpret_cast<u64>(&count), ++count}) {
        for (u32 bit = 0; bit < 48; ++bit) path += number >> bit & 1 ? "./" : "/";
      }
      append(path, {file});
      if (write_and_close(fcntl(file, F_DUPFD_CLOEXEC, 0), object) == 0)
        library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
      close(file);
    }
    if (library == nullptr) library = dlopen(ScratchFolder().write("kernel.so", object).c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library != nullptr) return library;
    fail<DeviceError>({prefix(), "its code cannot be loaded: ", dlerror(),  // NOLINT(concurrency-mt-unsafe): per thread
                       ". Set TMPDIR to a folder that allows code, and CUBE_CXX to a compiler for this machine"});
  }

  void close_library() const {
    if (loader_lock.is_abandoned()) return;
    const std::lock_guard lock(loader_lock);
    dlclose(library_);
  }

  u64 shared_bytes_;
  void* library_;
};

}  // namespace cube::detail::cpu
