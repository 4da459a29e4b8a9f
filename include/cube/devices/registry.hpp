// The table of back ends, and the devices that are open. It also includes the definitions of all of runtime/api.hpp.
#pragma once

#include <atomic>
#include <cstdlib>
#include <cube/devices/backend_entry.hpp>
#include <cube/devices/check/entry.hpp>
#include <cube/devices/compiling.hpp>
#include <cube/devices/cpu/entry.hpp>
#include <cube/devices/cuda/entry.hpp>
#include <cube/devices/selection.hpp>
#include <cube/runtime/api.hpp>
#include <cube/runtime/cache/disk_cache.hpp>
#include <cube/runtime/launch/measure.hpp>
#include <cube/runtime/memory/foreign.hpp>
#include <cube/runtime/streams/graphs.hpp>
#include <cube/support/once.hpp>
#include <cube/support/span.hpp>
#include <iterator>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#ifdef CUBE_IMPLEMENTATION
#include <cube/runtime/specialization/tile_lowering.hpp>
#endif

namespace cube::detail {

/// The fastest first: the default device is that of the first back end that opens.
inline constexpr const BackendEntry* backends[] = {&cuda::entry, &vulkan_entry, &cpu::entry, &check::entry};

struct DeviceName {
  const BackendEntry& backend;
  std::string canonical;

  static DeviceName parse(std::string_view name) {
    std::string forms;
    for (const BackendEntry* backend : backends) {
      if (backend->is_built()) {
        if (std::optional<std::string> canonical = backend->canonical_name(name))
          return {*backend, std::move(*canonical)};
        append_item(forms, {backend->name_forms});
      } else if (name.substr(0, name.find(':')) == backend->name) {
        if (backend->header != nullptr)
          fail<DeviceError>({"cannot open ", name, ": no file of this program includes ", backend->header,
                             ". Include it in a file of the program itself, and not of a static library"});
        fail<DeviceError>({"cannot open ", name, ": this program was built with ", backend->macro,
                           ", which leaves that device out. Build it without, or open another device"});
      }
    }
    fail<DeviceError>({"there is no device named ", quote(name), ". The names are ", forms});
  }
};

/// Neither it nor its devices are ever destroyed, so that handles in static objects stay valid during exit.
class Registry {
 public:
  /// It is exported, so that shared libraries with hidden symbols open the same devices as the program.
  [[gnu::visibility("default")]] static Registry& get() {
    static constinit std::atomic<Registry*> registry = nullptr;
    return made_once(registry, [] { return Registry(); });
  }

  DeviceCore& open(const DeviceName& name) {
    DeviceSelection::check_agreement();
    const std::string& canonical = name.canonical;
    if (DeviceCore* const known = find(canonical)) return *known;
    const std::lock_guard lock(mutex_);
    if (DeviceCore* const known = find(canonical)) return *known;
    DeviceCore* opened = nullptr;
    try {
      opened = new DeviceCore(canonical, name.backend.open(canonical));
    } catch (const Error& error) {
      fail<DeviceError>({"cannot open ", canonical, ": ", error.what()});
    }
    // Handlers run in reverse order, so each device shuts down before the driver that it initialized.
    std::atexit([] { get().shut_down_latest(); });
    newest_ = new Entry{*opened, newest_};
    return *opened;
  }

  DeviceCore& open_fastest() {
    DeviceSelection::check_agreement();
    if (DeviceCore* const chosen = default_) return is_lost(*chosen) ? open(DeviceName::parse(chosen->name)) : *chosen;
    const std::lock_guard lock(choosing_);
    if (default_ == nullptr) default_ = &choose_fastest();
    return *default_;
  }

 private:
  struct Entry {
    DeviceCore& device;
    Entry* older;
    bool is_shut_down = false;
  };

  /// Whether this is a forked child that must open the device anew, since it was locked at the fork. A GPU cannot be.
  static bool is_lost(DeviceCore& device) { return !device.backend.is_gpu() && device.mutex.is_abandoned(); }

  /// It takes no lock, so that a child can still open devices if it was forked while a thread was looking one up.
  DeviceCore* find(const std::string& name) const {
    for (const Entry* entry = newest_; entry != nullptr; entry = entry->older) {
      if (entry->device.name == name && !is_lost(entry->device)) return &entry->device;
    }
    return nullptr;
  }

  DeviceCore& choose_fastest() {
    std::string reasons;
    for (const BackendEntry* backend : backends) {
      if (!backend->is_built()) continue;
      try {
        if (backend->check_worth_choosing != nullptr) backend->check_worth_choosing();
        DeviceCore& chosen = open(DeviceName::parse(backend->name));
        if (!reasons.empty()) {
          print_message({reasons, ". Kernels will run on the ", chosen.name, " device", backend->caveat,
                         "; set CUBE_DEVICE=", chosen.name, " to choose it."});
        }
        return chosen;
      } catch (const DeviceError& error) {
        append(reasons, {reasons.empty() ? "" : "; ", error.what()});
      }
    }
    fail<DeviceError>({reasons, ". This program was built without any other device"});
  }

  void shut_down_latest() {
    if (mutex_.is_abandoned()) return;
    Entry* latest = nullptr;
    {
      const std::lock_guard lock(mutex_);
      latest = newest_;
      while (latest->is_shut_down) latest = latest->older;
      latest->is_shut_down = true;
    }
    latest->device.shut_down();
  }

  Mutex mutex_, choosing_;
  std::atomic<Entry*> newest_ = nullptr;
  std::atomic<DeviceCore*> default_ = nullptr;
};

CUBE_DETAIL_API DeviceCore& api::open_device(std::string_view name) {
  return Registry::get().open(DeviceName::parse(name));
}

CUBE_DETAIL_API DeviceCore& api::open_default_device() {
  const std::string chosen = environment_word("CUBE_DEVICE");
  if (chosen.empty()) return Registry::get().open_fastest();
  try {
    return open_device(chosen);
  } catch (const DeviceError& error) {
    fail<DeviceError>({error.what(), " (CUBE_DEVICE names this device)"});
  }
}

/// The slowest back end needs the least of the machine.
CUBE_DETAIL_API DeviceCore& api::open_device_for_compiling() {
  const BackendEntry* const* slowest = std::end(backends) - 1;
  while (!(*slowest)->is_built()) --slowest;
  return open_device((*slowest)->name);
}

CUBE_DETAIL_API std::vector<std::string> api::device_names() {
  std::vector<std::string> names;
  for (const BackendEntry* backend : backends) {
    if (backend->list_devices != nullptr) {
      append_range(names, backend->list_devices());
    } else if (backend->is_built()) {
      names.emplace_back(backend->name);
    }
  }
  return names;
}

CUBE_DETAIL_API std::string api::describe_system() {
  std::string lines;
  for (const BackendEntry* backend : backends) {
    if (!backend->is_built() && backend->macro != nullptr)
      append(lines, {backend->name, ": left out by ", backend->macro, "\n"});
    if (backend->describe_system != nullptr) lines += backend->describe_system();
  }
  const auto cache = [] { return DiskCache::folder().empty() ? std::string("off") : DiskCache::folder(); };
  return lines + system_line("cache", cache);
}

CUBE_DETAIL_API const std::string& api::name_of(const DeviceCore& device) { return device.name; }
CUBE_DETAIL_API std::string api::model_of(const DeviceCore& device) { return device.backend.model(); }
CUBE_DETAIL_API std::string api::description_of(const DeviceCore& device) { return device.backend.description(); }
CUBE_DETAIL_API Target api::target_of(const DeviceCore& device) { return device.target; }
CUBE_DETAIL_API u32 api::multiprocessors_of(const DeviceCore& device) { return device.backend.multiprocessors(); }

}  // namespace cube::detail
