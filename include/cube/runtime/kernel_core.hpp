// What all copies of a Kernel share: its lambda, with the types erased, and its specializations.
#pragma once

#include <atomic>
#include <cube/core/location.hpp>
#include <cube/core/options.hpp>
#include <cube/core/seq.hpp>
#include <cube/runtime/argument.hpp>
#include <cube/runtime/fork.hpp>
#include <memory>
#include <mutex>
#include <string>

namespace cube::detail {

struct CudaSource;
class Specialization;

class KernelCore : public std::enable_shared_from_this<KernelCore> {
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

  const CudaSource* source = nullptr;  ///< in the place of a lambda

  /// Held while the lambda runs and while a specialization is added. A lambda may launch its own kernel.
  RecursiveMutex mutex;
  Seq<std::shared_ptr<const void>> specializations;
  /// They form a list that is searched without the lock. Entries stay where they are until the kernel goes.
  std::atomic<Specialization*> newest = nullptr, last_used = nullptr;
};

}  // namespace cube::detail
