// The back end of the `check` device: it keeps buffers in the host's memory, and runs kernels in the interpreter.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <cube/devices/check/interpreter.hpp>
#include <cube/ir/analysis/array_sizes.hpp>
#include <cube/runtime/environment.hpp>
#include <cube/runtime/host_backend.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace cube::detail::check {

/// A generic GPU with planes of this size, the limits of `like`, and none of NVIDIA's own instructions.
inline Capabilities generic_capabilities(u32 plane_dim, const Capabilities& like) {
  return {.plane_dim = plane_dim,
          .max_cube_dim = like.max_cube_dim,
          .max_units = like.max_units,
          .max_cubes = like.max_cubes,
          .max_shared_bytes = like.max_shared_bytes,
          .max_local_bytes = like.max_local_bytes,
          .max_parameter_bytes = like.max_parameter_bytes,
          .types = like.types,
          .atomic_types = like.atomic_types,
          .native_atomic_add = like.native_atomic_add,
          .fma_types = like.fma_types,
          .subnormal_types = like.subnormal_types,
          .mma_types = {}};
}

class CheckBackend : public HostBackend {
 public:
  /// It has the features and limits of the device that it imitates. `on_load` is called with each kernel's trace.
  explicit CheckBackend(const Capabilities& capabilities, void (*on_load)(const ir::Function&) = nullptr)
      : target_(interpreted(capabilities)), on_load_(on_load) {}

  Target target() const override { return target_; }
  std::string model() const override { return "check"; }
  std::string description() const override {
    return text({"an interpreter on the CPU, standing in for ", target_name(target_)});
  }

  u64 allocate(void*, u64 bytes, bool zeroed) override { return heap_.allocate(bytes, zeroed); }
  void release(void*, u64 address) override { heap_.release(address); }
  void zero(void*, u64 address, u64 bytes) override {
    std::memset(host_pointer(address), 0, bytes);
    heap_.mark_written(address, bytes);
  }
  void copy(void*, u64 to, u64 from, u64 bytes) override { heap_.copy(to, from, bytes); }
  void expose(u64 address, u64 bytes) override { heap_.mark_written(address, bytes); }

  /// It runs the trace as it is, without any pass, and so is the reference for the devices that optimize.
  std::shared_ptr<Program> load(ir::Function& traced) override {
    refuse_cuda_source(traced.signature, "check");
    if (on_load_ != nullptr) on_load_(traced);
    return std::make_shared<Loaded>(std::move(traced));
  }

  void launch(Program& program, const Invocation& invocation) override {
    const auto& loaded = static_cast<const Loaded&>(program);
    Settings settings = settings_from_environment();
    std::optional<Profiler> profiler;
    if (Profile* const profile = profile_for(loaded.function, invocation))
      settings.profiler = &profiler.emplace(loaded.function, *profile);
    try {
      Interpreter(loaded.function, loaded.facts, invocation, settings).run();
    } catch (Failure& failure) {
      failures_.push_back(std::move(failure));
    }
  }

  bool has_pending_failures() override { return !failures_.empty() || !profiles_.empty(); }

  void take_failures(void* stream, Span<u64> logs, std::vector<Failure>& found) override {
    for (const Profile& profile : std::exchange(profiles_, {}))
      std::fputs(("cube: " + profile.table()).c_str(), stderr);
    HostBackend::take_failures(stream, logs, found);
  }

  bool interprets() const override { return true; }

 private:
  struct Loaded final : Program {
    explicit Loaded(ir::Function traced) : Program(traced.signature), function(std::move(traced)), facts(function) {}
    void describe(KernelStats& stats) const override { stats.shared_bytes = static_cast<int>(shared_bytes(function)); }

    ir::Function function;
    KernelFacts facts;
  };

  static Target interpreted(Capabilities capabilities) {
    capabilities.max_cube_dim = std::min(capabilities.max_cube_dim, max_tracked_units);
    capabilities.has_ptx = false;
    capabilities.has_calls = false;
    capabilities.is_interpreted = true;
    return make_target(capabilities);
  }

  Settings settings_from_environment() {
    Settings settings{.finds_nan = environment_enables("CUBE_CHECK_NAN"), .heap = &heap_};
    settings.step_budget = environment_count("CUBE_CHECK_STEPS", settings.step_budget, ~u64{0});
    return settings;
  }

  /// CUBE_PROFILE adds up a kernel's launches until the next sync. Null if the launch is not profiled.
  Profile* profile_for(const ir::Function& function, const Invocation& invocation) {
    if (invocation.profile != nullptr || !environment_enables("CUBE_PROFILE")) return invocation.profile;
    for (Profile& profile : profiles_) {
      if (profile.kernel == function.signature.name) return &profile;
    }
    return &profiles_.emplace_back();
  }

  Target target_;
  void (*on_load_)(const ir::Function&);
  Heap heap_;
  std::vector<Profile> profiles_;
};

}  // namespace cube::detail::check
