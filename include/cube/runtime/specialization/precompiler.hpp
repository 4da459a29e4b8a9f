// Finds out which specializations some code would launch, without running any, and compiles them on all cores.
#pragma once

#include <pthread.h>
#include <sched.h>

#include <atomic>
#include <cube/runtime/launch/launch.hpp>
#include <cube/runtime/streams/recording.hpp>
#include <exception>
#include <vector>

namespace cube::detail {

/// Calls `work` with each number below `count`, and then throws the error of the lowest that had one.
inline void in_parallel(std::size_t count, FunctionRef<void(std::size_t)> work) {
  std::vector<std::exception_ptr> errors(count);
  std::atomic<std::size_t> next = 0;
  const auto worker = [&] {
    for (std::size_t i = 0; (i = next++) < count;) {
      try {
        work(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
  };
  const auto start = [](void* erased) -> void* { return (*static_cast<decltype(worker)*>(erased))(), nullptr; };

  cpu_set_t allowed;
  const int cores = count > 1 && sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::vector<pthread_t> threads;
  for (pthread_t thread{}; threads.size() + 1 < std::min(count, static_cast<std::size_t>(cores));) {
    if (pthread_create(&thread, nullptr, start, const_cast<void*>(static_cast<const void*>(&worker))) != 0) break;
    threads.push_back(thread);
  }
  worker();
  for (const pthread_t thread : threads) pthread_join(thread, nullptr);
  for (const std::exception_ptr& error : errors) {
    if (error != nullptr) std::rethrow_exception(error);
  }
}

class Rehearsal final : public Recorder {
 public:
  /// With a `target`, the specializations are for no device, and the buffers may be on any.
  Rehearsal(DeviceCore& device, const Target* target)
      : Recorder(device, device.backend, StreamKind::compiles),
        target_(target != nullptr ? *target : device.target),
        is_for_device_(target == nullptr) {}

  void run(const StreamHandle& self, FunctionRef<void(const StreamHandle&)> body,
           FunctionRef<void(Specialization&)> compile) {
    {
      const Recording recording(*this);
      body(self);
    }
    std::vector<Found> found;
    {
      const std::lock_guard lock(mutex_);
      found.swap(found_);
    }
    in_parallel(found.size(), [&](std::size_t i) {
      try {
        compile(*found[i].specialization);
      } catch (const Error&) {
        if (!found[i].is_optional) throw;
      }
    });
  }

  const Target* named_target() const override { return is_for_device_ ? nullptr : &target_; }

  void optionally(FunctionRef<void()> body) {
    struct Scope {
      std::atomic<int>& depth;
      ~Scope() { --depth; }
    };
    const Scope scope{optional_depth_};
    ++optional_depth_;
    body();
  }

  void launch(const Call& call) override {
    if (is_for_device_) check_devices(call, device);
    const Plan plan = plan_launch(call);
    if (volume(plan.cubes) == 0) return;
    const Selected selected = specialize({call, plan, target_, is_for_device_ ? &backend : nullptr});
    Specialization& specialization = selected.specialization;
    if (specialization.is_loaded) return;
    const std::lock_guard lock(mutex_);
    for (Found& known : found_) {
      if (known.specialization.get() != &specialization) continue;
      known.is_optional &= optional_depth_ != 0;
      return;
    }
    found_.push_back({call.kernel.shared_from_this(), specialization.shared_from_this(), optional_depth_ != 0});
  }

  void zero(const Extent&) override {}
  void write(const Extent&, const void*) override {}
  void copy(const Extent&, const Extent&) override {}
  void call_native(Span<BufferAccess>, FunctionRef<void(void*)>) override {}

 private:
  struct Found {
    std::shared_ptr<const KernelCore> kernel;  ///< It keeps what the trace points to.
    std::shared_ptr<Specialization> specialization;
    bool is_optional;
  };

  const Target target_;
  const bool is_for_device_;
  Mutex mutex_;
  std::vector<Found> found_;
  std::atomic<int> optional_depth_ = 0;
};

CUBE_DETAIL_SEAM void seam::precompile_optionally(StreamCore& stream, FunctionRef<void()> body) {
  static_cast<Rehearsal&>(stream).optionally(body);
}

CUBE_DETAIL_SEAM const Target* seam::named_target_of(const StreamCore& stream) {
  return kind_of(stream) == StreamKind::compiles ? stream.recorder->named_target() : nullptr;
}

}  // namespace cube::detail
