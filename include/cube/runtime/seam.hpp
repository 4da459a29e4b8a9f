// The few functions through which the typed front reaches the passes, the code generators and the devices.
//
// devices/registry.hpp defines them: inline in each translation unit, or once in the library cube::compiled.
#pragma once

#include <cube/core/launch.hpp>
#include <cube/core/profile.hpp>
#include <cube/core/target.hpp>
#include <cube/runtime/argument.hpp>
#include <memory>
#include <string>
#include <string_view>

namespace cube::detail {

class KernelCore;

/// A launch as the user wrote it.
struct Call {
  KernelCore& kernel;
  const Launch& launch;
  Argument* arguments;
  std::size_t count;

  Argument* begin() const { return arguments; }
  Argument* end() const { return arguments + count; }
  std::string name_of(const Argument& argument) const {
    return argument_name(arguments, static_cast<std::size_t>(&argument - arguments));
  }
};

/// Device memory, which lives as long as a Buffer or a TensorView refers to it.
class Allocation;

/// An open device. It lasts as long as the process, and may be called from any thread.
class DeviceCore {
 public:
  virtual const std::string& name() const = 0;
  virtual std::string description() const = 0;
  virtual Target target() const = 0;

  /// Sets `extent` to the whole of what it returns.
  virtual std::shared_ptr<Allocation> allocate(u64 count, u64 bytes_each, bool zeroed, Extent& extent) = 0;
  virtual void write(const Extent& to, const void* from) = 0;
  /// Copies the elements of a view of `from`, in row-major order.
  virtual void read(void* to, const Extent& from, u64 bytes_each, Span<u64> shape, Span<u64> strides) = 0;
  /// `profile` may be null.
  virtual void launch(const Call& call, Profile* profile) = 0;
  virtual void sync() = 0;

 protected:
  ~DeviceCore() = default;
};

struct Artifacts {
  std::string ir, source, ptx, cubin;
};

DeviceCore& open_default_device();
DeviceCore& open_device(std::string_view name);
Artifacts compile_call(const Call& call, const Target& target);

}  // namespace cube::detail
