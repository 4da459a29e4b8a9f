// The `check` device: the host's memory and the interpreter.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <cube/devices/check/interpreter.hpp>
#include <cube/devices/dump.hpp>
#include <cube/runtime/backend.hpp>
#include <memory>
#include <utility>
#include <vector>

namespace cube::detail::check {

class CheckBackend : public Backend {
 public:
  /// With the features and limits of this compute capability.
  explicit CheckBackend(int architecture) : target_(make_target(false, architecture, shared_bytes_of(architecture))) {}

  Target target() const override { return target_; }
  std::string description() const override {
    return text({"an interpreter on the CPU, standing in for sm_", target_.architecture()});
  }

  u64 allocate(u64 bytes, bool /*zeroed*/) override {
    const u64 installed = static_cast<u64>(sysconf(_SC_PHYS_PAGES)) * static_cast<u64>(sysconf(_SC_PAGESIZE));
    void* const memory = bytes <= installed ? std::calloc(round_up(bytes, max_access_bytes), 1) : nullptr;
    if (memory == nullptr) {
      fail<OutOfMemory>({"the check device cannot allocate ", bytes, " bytes; the host has ", installed,
                         " in all. Use smaller buffers here"});
    }
    return reinterpret_cast<u64>(memory);
  }
  void release(u64 address) noexcept override { std::free(host(address)); }
  void write(u64 address, const void* from, u64 bytes) override { std::memcpy(host(address), from, bytes); }
  void read(void* to, u64 address, u64 bytes) override { std::memcpy(to, host(address), bytes); }

  /// It runs the trace as it is, without any pass, and so is the reference for the devices that optimize.
  std::shared_ptr<Program> load(ir::Function traced) override {
    dump_for_inspection(traced);
    return std::make_shared<Loaded>(std::move(traced));
  }

  /// The work is done here and now, but a failure waits for the next sync, as on a GPU.
  void launch(const std::shared_ptr<Program>& program, const Invocation& invocation) override {
    const auto& loaded = static_cast<const Loaded&>(*program);
    try {
      Interpreter(loaded.function, loaded.layout, invocation).run();
    } catch (Failure& failure) {
      failures_.push_back(std::move(failure));
    }
  }

  std::vector<Failure> wait() override { return std::exchange(failures_, {}); }

 private:
  struct Loaded final : Program {
    explicit Loaded(ir::Function traced) : function(std::move(traced)), layout(function) {}
    ir::Function function;
    Layout layout;
  };

  static void* host(u64 address) { return reinterpret_cast<void*>(address); }  // NOLINT(performance-no-int-to-ptr)

  Target target_;
  std::vector<Failure> failures_;
};

}  // namespace cube::detail::check
