// Finds the specializations that some code would launch, without running any, and compiles them on all cores.
#pragma once

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cube/runtime/launch/launch.hpp>
#include <cube/support/scope_exit.hpp>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace cube::detail {

/// Calls `work` with each index below `count`. Afterwards it rethrows the exception of the lowest index that threw.
inline void parallel_for(std::size_t count, FunctionRef<void(std::size_t)> work) {
  std::vector<std::exception_ptr> errors(count);
  std::atomic<std::size_t> next = 0;
  const auto worker = [&] {
    for (std::size_t i = next++; i < count; i = next++) {
      try {
        work(i);
      } catch (...) {
        errors[i] = std::current_exception();
      }
    }
  };

  // Unlike std::thread::hardware_concurrency, this respects the process's affinity on every C library.
  cpu_set_t allowed;
  const std::size_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  std::vector<std::thread> threads;
  try {
    while (threads.size() + 1 < std::min(count, cores)) threads.emplace_back(worker);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads can do the work too
  }
  worker();
  for (std::thread& thread : threads) thread.join();
  for (const std::exception_ptr& error : errors) {
    if (error != nullptr) std::rethrow_exception(error);
  }
}

/// The stream of `precompile`.
class Precompiler final : public Recorder {
 public:
  /// With a `target`, the specializations are for no device, and the buffers may be on any.
  Precompiler(DeviceCore& device, const Target* target)
      : Recorder(device, device.backend, StreamKind::compiles),
        target_(target != nullptr ? *target : device.target),
        is_for_device_(target == nullptr) {}

  void run(const StreamHandle& self, FunctionRef<void(const StreamHandle&)> body,
           FunctionRef<void(Specialization&)> compile) {
    device.with_recorder(self, body);
    std::vector<Job> jobs;
    {
      const std::lock_guard lock(mutex_);
      jobs.swap(jobs_);
    }
    parallel_for(jobs.size(), [&](std::size_t i) {
      try {
        compile(*jobs[i].specialization);
      } catch (const Error&) {
        if (!jobs[i].is_optional) throw;
      }
    });
  }

  /// Errors in compiling what `body` launches are ignored.
  void optionally(FunctionRef<void()> body) {
    ++optional_depth_;
    const ScopeExit leave([&] { --optional_depth_; });
    body();
  }

  const Target* named_target() const override { return is_for_device_ ? nullptr : &target_; }

  void launch(const Call& call) override {
    if (is_for_device_) check_devices(call, device);
    const Plan plan = plan_launch(call, target_);
    if (volume(plan.cubes) == 0) return;
    const SelectedSpecialization selected = specialize({call, plan, target_, is_for_device_ ? &backend : nullptr});
    Specialization& specialization = selected.specialization;
    if (specialization.is_loaded) return;
    const bool is_optional = optional_depth_ != 0;
    const std::lock_guard lock(mutex_);
    for (Job& job : jobs_) {
      if (job.specialization.get() != &specialization) continue;
      job.is_optional &= is_optional;
      return;
    }
    jobs_.push_back({call.kernel.shared_from_this(), specialization.shared_from_this(), is_optional});
  }

 private:
  struct Job {
    std::shared_ptr<const KernelCore> kernel;  ///< It keeps alive what the trace points to.
    std::shared_ptr<Specialization> specialization;
    bool is_optional;
  };

  const Target target_;
  const bool is_for_device_;
  Mutex mutex_;
  std::vector<Job> jobs_;
  std::atomic<int> optional_depth_ = 0;
};

CUBE_DETAIL_API void api::precompile_optionally(StreamCore& stream, FunctionRef<void()> body) {
  static_cast<Precompiler&>(stream).optionally(body);
}

}  // namespace cube::detail
