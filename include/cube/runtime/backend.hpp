// The interface that a kind of device implements.
#pragma once

#include <cube/core/launch.hpp>
#include <cube/core/profile.hpp>
#include <cube/core/seq.hpp>
#include <cube/core/target.hpp>
#include <cube/ir/fault_site.hpp>
#include <cube/ir/function.hpp>
#include <cube/runtime/argument.hpp>
#include <memory>
#include <string>

namespace cube::detail {

/// A specialization that is ready to run on one device.
class Program {
 public:
  Program() = default;
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  virtual ~Program() = default;
};

struct Invocation {
  Dim3 cubes;
  Span<Argument> arguments;
  u64 serial = 0;              ///< counts the device's launches, from 1
  Profile* profile = nullptr;  ///< gets the launch's counts
};

/// Launches whose results cannot be trusted.
struct Failure {
  u64 first_launch, last_launch;
  std::string message;
  ir::FaultKind kind = ir::FaultKind::bounds;
};

/// Work runs in the order of the calls. `load` may be called at any time; the other calls never overlap.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual Target target() const = 0;
  virtual std::string description() const = 0;

  /// At least one byte, aligned for any access.
  virtual u64 allocate(u64 bytes, bool zeroed) = 0;
  /// Work that is still queued may use the memory.
  virtual void release(u64 address) noexcept = 0;
  /// Both are done with the host's memory when they return.
  virtual void write(u64 address, const void* from, u64 bytes) = 0;
  virtual void read(void* to, u64 address, u64 bytes) = 0;

  virtual std::shared_ptr<Program> load(ir::Function traced) = 0;
  virtual void launch(const std::shared_ptr<Program>& program, const Invocation& invocation) = 0;

  /// Waits for all work, and gives the failures since the last call, in order.
  virtual Seq<Failure> wait() = 0;

  virtual bool can_profile() const { return false; }

  /// The process is ending, and the driver may soon be gone.
  virtual void shut_down() noexcept {}
};

}  // namespace cube::detail
