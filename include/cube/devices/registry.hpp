// Finds devices by name, and defines the functions that runtime/seam.hpp declares.
#pragma once

#include <charconv>
#include <cstdlib>
#include <cube/core/seq.hpp>
#include <cube/devices/check/backend.hpp>
#include <cube/devices/cuda/backend.hpp>
#include <cube/devices/cuda/build.hpp>
#include <cube/ir/printer.hpp>
#include <cube/runtime/open_device.hpp>
#include <cube/runtime/seam.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

// The library cube::compiled defines this as nothing, to give the functions a home.
#ifndef CUBE_DETAIL_SEAM
#define CUBE_DETAIL_SEAM inline
#endif

namespace cube::detail {

struct DeviceName {
  static constexpr int default_architecture = 90;

  bool is_cuda;
  int number;  ///< the GPU's ordinal, or the architecture that `check` stands in for

  static DeviceName parse(std::string_view name) {
    if (name == "cuda") return {true, 0};
    if (name == "check" || name == "check:sm_90a") return {false, default_architecture};
    for (const std::string_view prefix : {"cuda:", "check:sm_"}) {
      if (!name.starts_with(prefix)) continue;
      int number = -1;
      const char* const end = name.data() + name.size();
      const bool is_number = std::from_chars(name.data() + prefix.size(), end, number).ptr == end;
      const bool is_cuda = prefix == "cuda:";
      if (is_number && number >= (is_cuda ? 0 : oldest_architecture)) return {is_cuda, number};
    }
    fail<DeviceError>({"there is no device named ", quote(name),
                       ". The names are cuda, cuda:N, check, and check:sm_N from sm_", oldest_architecture, " on"});
  }

  std::string canonical() const {
    return !is_cuda && number == default_architecture ? "check" : text({is_cuda ? "cuda:" : "check:sm_", number});
  }
};

/// It and its devices are never destroyed, so handles in static objects stay valid in whatever order those end.
class Registry {
 public:
  /// Visible, so that shared libraries with hidden symbols open the same devices as the program.
  [[gnu::visibility("default")]] static Registry& get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  OpenDevice& open(DeviceName name) {
    const std::lock_guard lock(mutex_);
    const std::string canonical = name.canonical();
    for (OpenDevice* const device : devices_) {
      if (device->name() == canonical) return *device;
    }
    std::unique_ptr<Backend> backend;
    try {
      backend = name.is_cuda ? cuda::open_backend(name.number) : std::make_unique<check::CheckBackend>(name.number);
    } catch (const Error& error) {
      fail<DeviceError>({"cannot open ", canonical, ": ", error.what()});
    }
    devices_.push_back(new OpenDevice(canonical, std::move(backend)));
    running_.push_back(devices_.back());
    // Handlers run in reverse, so each device ends before the driver that it started.
    std::atexit([] { get().shut_down_latest(); });
    return *devices_.back();
  }

  OpenDevice& open_gpu_or_check() {
    std::call_once(chosen_, [&] {
      try {
        default_ = &open(DeviceName::parse("cuda"));
      } catch (const DeviceError& error) {
        tell_user({error.what(),
                   ". Kernels will run on the check device, a slow interpreter; set CUBE_DEVICE=check to choose it."});
        default_ = &open(DeviceName::parse("check"));
      }
    });
    return *default_;
  }

 private:
  void shut_down_latest() {
    const std::lock_guard lock(mutex_);
    running_.back()->shut_down();
    running_.pop_back();
  }

  std::mutex mutex_;
  Seq<OpenDevice*> devices_, running_;
  std::once_flag chosen_;
  OpenDevice* default_ = nullptr;
};

CUBE_DETAIL_SEAM DeviceCore& open_device(std::string_view name) {
  return Registry::get().open(DeviceName::parse(name));
}

CUBE_DETAIL_SEAM DeviceCore& open_default_device() {
  const std::string chosen = environment("CUBE_DEVICE");
  if (chosen.empty()) return Registry::get().open_gpu_or_check();
  try {
    return open_device(chosen);
  } catch (const DeviceError& error) {
    fail<DeviceError>({error.what(), " (CUBE_DEVICE asks for it)"});
  }
}

CUBE_DETAIL_SEAM Artifacts compile_call(const Call& call, const Target& target) {
  ir::Function traced = trace_call(call, plan_launch(call).geometry, target);
  if (outgrows_usize(call, traced.signature.geometry, traced.signature.finest_element)) {
    traced = trace_call(call, plan_launch(call, true).geometry, target);
  }
  const cuda::Nvrtc& nvrtc = cuda::Nvrtc::get();
  if (const int nearest = nvrtc.nearest_architecture(target.architecture()); nearest != target.architecture()) {
    fail<Unsupported>({message_prefix(call.kernel.name, call.kernel.location), "NVRTC ", nvrtc.version(),
                       " does not know sm_", target.architecture(), ". The nearest below it is sm_", nearest});
  }
  cuda::Build build(traced, nvrtc, true);
  return {to_text(build.lowered), std::move(build.source.text), std::move(build.images.ptx),
          std::move(build.images.cubin)};
}

}  // namespace cube::detail
