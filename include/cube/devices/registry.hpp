// Finds devices by name, and brings in the definitions of all that runtime/seam.hpp declares.
#pragma once

#include <charconv>
#include <cstdlib>
#include <cube/devices/check/backend.hpp>
#include <cube/devices/compiling.hpp>
#include <cube/devices/cpu/backend.hpp>
#include <cube/devices/cuda/backend.hpp>
#include <cube/runtime/launch/measure.hpp>
#include <cube/runtime/memory/foreign.hpp>
#include <cube/runtime/seam.hpp>
#include <cube/runtime/streams/graphs.hpp>
#include <cube/support/once.hpp>
#include <cube/support/span.hpp>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace cube::detail {

struct DeviceName {
  static constexpr int default_architecture = 90;

  enum Kind : u8 { cuda, cpu, check } kind;
  int number;         ///< the GPU's ordinal, or the architecture that `check` stands in for
  u32 plane_dim = 0;  ///< N in `check:plane_N`, and otherwise 0

  static DeviceName parse(std::string_view name) {
    if (name == "cuda") return {cuda, 0};
    if (name == "cpu") return {cpu, 0};
    if (name == "check" || name == "check:sm_90a") return {check, default_architecture};
    if (name.starts_with("check:plane_")) return parse_plane(name);
    for (const std::string_view prefix : {"cuda:", "check:sm_"}) {
      if (!name.starts_with(prefix)) continue;
      int number = -1;
      const char* const end = name.data() + name.size();
      const bool is_number = std::from_chars(name.data() + prefix.size(), end, number).ptr == end;
      const bool is_cuda = prefix == "cuda:";
      if (is_number && number >= (is_cuda ? 0 : oldest_architecture)) return {is_cuda ? cuda : check, number};
    }
    fail<DeviceError>({"there is no device named ", quote(name),
                       ". The names are cuda, cuda:N, cpu, check, check:plane_N, and check:sm_N from sm_",
                       oldest_architecture, " on"});
  }

  static DeviceName parse_plane(std::string_view name) {
    for (u32 plane_dim = min_plane_dim; plane_dim <= max_plane_dim; plane_dim *= 2) {
      if (const DeviceName known{check, default_architecture, plane_dim}; known.canonical() == name) return known;
    }
    fail<DeviceError>({"there is no device named ", quote(name), ". In check:plane_N, N is a power of two from ",
                       min_plane_dim, " to ", max_plane_dim});
  }

  /// Of the device that a `check` device stands in for.
  Capabilities imitated() const {
    const Capabilities gpu = cuda_capabilities(number);
    return plane_dim != 0 ? check::generic_capabilities(plane_dim, gpu) : gpu;
  }

  std::string canonical() const {
    if (plane_dim != 0) return text({"check:plane_", plane_dim});
    if (kind == cpu) return "cpu";
    return kind == check && number == default_architecture ? "check"
                                                           : text({kind == cuda ? "cuda:" : "check:sm_", number});
  }

  std::unique_ptr<Backend> open() const {
    if (kind == cpu) return std::make_unique<cpu::CpuBackend>();
    return kind == cuda ? cuda::open_backend(number) : std::make_unique<check::CheckBackend>(imitated());
  }
};

/// It and its devices are never destroyed, so handles in static objects stay valid in whatever order those end.
class Registry {
 public:
  /// Visible, so that shared libraries with hidden symbols open the same devices as the program.
  [[gnu::visibility("default")]] static Registry& get() {
    static constinit std::atomic<Registry*> registry = nullptr;
    return made_once(registry, [] { return Registry(); });
  }

  DeviceCore& open(DeviceName name) {
    const std::string canonical = name.canonical();
    if (DeviceCore* const known = find(canonical)) return *known;
    const std::lock_guard lock(mutex_);
    if (DeviceCore* const known = find(canonical)) return *known;
    DeviceCore* opened = nullptr;
    try {
      opened = new DeviceCore(canonical, name.open());
    } catch (const Error& error) {
      fail<DeviceError>({"cannot open ", canonical, ": ", error.what()});
    }
    running_.push_back(opened);
    // Handlers run in reverse, so each device ends before the driver that it started.
    std::atexit([] { get().shut_down_latest(); });
    newest_ = new Entry{*opened, newest_};
    return *opened;
  }

  DeviceCore& open_fastest() {
    if (DeviceCore* const chosen = default_) return is_lost(*chosen) ? open(DeviceName::parse(chosen->name)) : *chosen;
    const std::lock_guard lock(choosing_);
    if (default_ == nullptr) default_ = &choose_fastest();
    return *default_;
  }

 private:
  struct Entry {
    DeviceCore& device;
    const Entry* older;
  };

  /// In a forked child, a new device takes the place of one that was busy. No GPU can.
  static bool is_lost(DeviceCore& device) { return !device.backend.is_queued() && device.mutex.is_abandoned(); }

  /// It takes no lock, so a thread that only asks for an open device does not keep a forked child from opening any.
  DeviceCore* find(const std::string& name) const {
    for (const Entry* entry = newest_; entry != nullptr; entry = entry->older) {
      if (entry->device.name == name && !is_lost(entry->device)) return &entry->device;
    }
    return nullptr;
  }

  DeviceCore& choose_fastest() {
    DeviceCore* chosen = nullptr;
    std::string reasons;
    for (const char* const name : {"cuda", "cpu"}) {
      try {
        if (chosen == nullptr) chosen = &open(DeviceName::parse(name));
      } catch (const DeviceError& error) {
        append(reasons, {reasons.empty() ? "" : "; ", error.what()});
      }
    }
    const bool is_slow = chosen == nullptr;
    if (is_slow) chosen = &open(DeviceName::parse("check"));
    if (reasons.empty()) return *chosen;
    tell_user({reasons, ". Kernels will run on the ", chosen->name, " device", is_slow ? ", a slow interpreter" : "",
               "; set CUBE_DEVICE=", chosen->name, " to choose it."});
    return *chosen;
  }

  void shut_down_latest() {
    if (mutex_.is_abandoned()) return;
    DeviceCore* latest = nullptr;
    {
      const std::lock_guard lock(mutex_);
      latest = running_.back();
      running_.pop_back();
    }
    latest->shut_down();
  }

  Mutex mutex_, choosing_;
  std::atomic<const Entry*> newest_ = nullptr;
  std::vector<DeviceCore*> running_;
  std::atomic<DeviceCore*> default_ = nullptr;
};

CUBE_DETAIL_SEAM DeviceCore& seam::open_device(std::string_view name) {
  return Registry::get().open(DeviceName::parse(name));
}

CUBE_DETAIL_SEAM DeviceCore& seam::open_default_device() {
  const std::string chosen = environment_word("CUBE_DEVICE");
  if (chosen.empty()) return Registry::get().open_fastest();
  try {
    return open_device(chosen);
  } catch (const DeviceError& error) {
    fail<DeviceError>({error.what(), " (CUBE_DEVICE asks for it)"});
  }
}

CUBE_DETAIL_SEAM std::vector<std::string> seam::device_names() {
  int gpus = 1;  // Opening the first tells why there is none.
  try {
    gpus = std::max(gpus, cuda::gpu_count());
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
  }
  std::vector<std::string> names;
  names.reserve(gpus + 2);
  for (int i = 0; i < gpus + 2; ++i) names.push_back(i < gpus ? text({"cuda:", i}) : i == gpus ? "cpu" : "check");
  return names;
}

CUBE_DETAIL_SEAM std::string seam::describe_system() {
  const auto line = [](const char* title, std::string (*describe)()) {
    try {
      return text({title, describe(), "\n"});
    } catch (const Error& error) {
      return text({title, "unavailable: ", error.what(), "\n"});
    }
  };
  return line("driver: ", cuda::describe_driver) +
         line("NVRTC: ",
              [] {
                return text({cuda::usual_nvrtc().version(), ", ", cuda::usual_nvrtc().path()});
              }) +
         line("cache: ", [] { return DiskCache::folder().empty() ? std::string("off") : DiskCache::folder(); });
}

CUBE_DETAIL_SEAM const std::string& seam::name_of(const DeviceCore& device) { return device.name; }
CUBE_DETAIL_SEAM std::string seam::model_of(const DeviceCore& device) { return device.backend.model(); }
CUBE_DETAIL_SEAM std::string seam::description_of(const DeviceCore& device) { return device.backend.description(); }
CUBE_DETAIL_SEAM Target seam::target_of(const DeviceCore& device) { return device.target; }
CUBE_DETAIL_SEAM u32 seam::multiprocessors_of(const DeviceCore& device) { return device.backend.multiprocessors(); }

}  // namespace cube::detail
