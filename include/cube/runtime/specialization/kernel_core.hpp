// KernelCore: what all copies of a Kernel share: its lambda, with the types erased, and its specializations.
#pragma once

#include <atomic>
#include <cube/core/location.hpp>
#include <cube/core/options.hpp>
#include <cube/runtime/fork.hpp>
#include <cube/runtime/launch/argument.hpp>
#include <memory>
#include <new>
#include <string>

namespace cube::detail {

struct CudaSource;
struct KeyEntry;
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
  /// A kernel with a copy of the lambda's present state. Null unless the lambda is mutable and trivially copyable.
  virtual std::unique_ptr<KernelCore> copy_if_mutable() const { return nullptr; }

  const std::string name;
  const KernelOptions options;
  const SourceLocation location;

  const CudaSource* source = nullptr;   ///< A `cuda_kernel` has this instead of a lambda.
  bool captures_may_change = false;     ///< from one launch to the next
  std::atomic<bool> has_tiles = false;  ///< A trace has had some, so launches must describe their tensors' layouts.

  /// Held while the lambda runs and while the cache is used. It is recursive, as a lambda may launch its kernel.
  RecursiveMutex mutex;
  std::shared_ptr<SpecializationCache> cache;
  /// The cache's permanent keys form a list that launches search without the lock. They live as long as the kernel.
  std::atomic<const KeyEntry*> newest_key = nullptr, last_used_key = nullptr;
};

}  // namespace cube::detail
