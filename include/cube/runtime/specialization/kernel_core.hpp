// What all copies of a Kernel share: its lambda, with the types erased, and its specializations.
#pragma once

#include <atomic>
#include <cube/core/location.hpp>
#include <cube/core/options.hpp>
#include <cube/runtime/fork.hpp>
#include <cube/runtime/launch/argument.hpp>
#include <memory>
#include <mutex>
#include <new>
#include <string>

namespace cube::detail {

struct CudaSource;
struct Shortcut;
class SpecializationCache;

class KernelCore : public std::enable_shared_from_this<KernelCore> {
 public:
  KernelCore(std::string name, KernelOptions options, SourceLocation location)
      : name(std::move(name)), options(options), location(location) {}
  KernelCore(const KernelCore&) = delete;
  KernelCore& operator=(const KernelCore&) = delete;
  virtual ~KernelCore() {
    // In a forked child the cache may be half changed, so it is never destroyed.
    if (mutex.is_abandoned()) new (std::nothrow) std::shared_ptr<SpecializationCache>(std::move(cache));
  }

  /// Runs the lambda on proxies for these arguments, within the current trace.
  virtual void run_lambda(const Argument* arguments) = 0;
  /// A kernel with a copy of the lambda as it is now. Null unless running it can change it, and its bytes are its
  /// state.
  virtual std::unique_ptr<KernelCore> copy_if_mutable() const { return nullptr; }

  const std::string name;
  const KernelOptions options;
  const SourceLocation location;

  const CudaSource* source = nullptr;  ///< in the place of a lambda
  bool may_change = false;             ///< What the lambda captures can differ from one launch to the next.

  /// Held while the lambda runs and while the cache is used. A lambda may launch its own kernel.
  RecursiveMutex mutex;
  std::shared_ptr<SpecializationCache> cache;
  /// The permanent ones form a list that is searched without the lock. Entries stay where they are until the kernel
  /// goes.
  std::atomic<const Shortcut*> newest = nullptr, last_used = nullptr;
};

}  // namespace cube::detail
