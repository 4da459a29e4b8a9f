// What all copies of a Kernel share: its lambda, with the types erased, and its specializations.
#pragma once

#include <cube/core/location.hpp>
#include <cube/core/options.hpp>
#include <cube/runtime/argument.hpp>
#include <memory>
#include <mutex>
#include <string>

namespace cube::detail {

class Specializations;

class KernelCore {
 public:
  KernelCore(std::string name, KernelOptions options, Location location)
      : name(std::move(name)), options(options), location(location) {}
  KernelCore(const KernelCore&) = delete;
  KernelCore& operator=(const KernelCore&) = delete;
  virtual ~KernelCore() = default;

  /// Runs the lambda on proxies for these arguments, within the current trace.
  virtual void run_lambda(const Argument* arguments) = 0;

  const std::string name;
  const KernelOptions options;
  const Location location;

  /// Held while the lambda runs and while the specializations are searched. A lambda may launch its own kernel.
  std::recursive_mutex mutex;
  std::shared_ptr<Specializations> specializations;
};

}  // namespace cube::detail
