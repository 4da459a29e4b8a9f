// Counts what all the launches of an operation ask of a GPU.
#pragma once

#include <cube/runtime/device_core.hpp>
#include <cube/runtime/environment.hpp>
#include <filesystem>
#include <fstream>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "support/kernels.hpp"

namespace testing {

using Work = std::function<void(const cube::Stream&)>;

/// A stream that runs nothing, and shows each launch to a function.
class Watcher final : public cube::detail::Recorder {
 public:
  using Watch = std::function<void(const cube::detail::Call&)>;

  Watcher(cube::detail::DeviceCore& core, Watch watch)
      : Recorder(core, core.backend, cube::detail::StreamKind::compiles), watch_(std::move(watch)) {}

  static void run(const Work& work, Watch watch) {
    work(cube::detail::Access::make<cube::Stream>(
        std::make_shared<Watcher>(cube::detail::api::open_default_device(), std::move(watch))));
  }

  void launch(const cube::detail::Call& call) override { watch_(call); }
  /// Its allocation has done that.
  void zero(const cube::detail::Extent&) override {}
  void write(const cube::detail::Extent&, const void*) override { FAIL("an operation uploads"); }
  void copy(const cube::detail::Extent&, const cube::detail::Extent&) override { FAIL("an operation copies"); }
  void call_native(cube::detail::Span<cube::detail::BufferAccess>, cube::detail::FunctionRef<void(void*)>) override {
    FAIL("an operation calls other code");
  }

 private:
  Watch watch_;
};

struct Traffic {
  cube::u64 sectors = 0, bank_conflicts = 0;
  cube::u64 bytes = 0, accesses = 0;  ///< An access is a plane's. Only the log has these.
};

/// On the check device.
inline Traffic profiled_traffic(const Work& work) {
  namespace api = cube::detail::api;
  Traffic traffic;
  Watcher::run(work, [&](const cube::detail::Call& call) {
    cube::Profile profile;
    api::launch(api::default_stream(api::open_default_device()), call, &profile);
    device().sync();
    const cube::Profile::Counts counts = profile.total();
    traffic.sectors += counts.sectors_loaded + counts.sectors_stored;
    traffic.bank_conflicts += counts.bank_conflicts;
  });
  return traffic;
}

inline std::string driver_log() { return cube::detail::environment("SIMGPU_LOG"); }
inline bool has_driver_log() { return device().name().starts_with("cuda") && std::filesystem::exists(driver_log()); }

/// As the stand-in driver counts it in the PTX.
inline Traffic logged_traffic(const Work& work) {
  device().sync();
  std::filesystem::resize_file(driver_log(), 0);
  work(device().default_stream());
  device().sync();
  Traffic traffic;
  std::ifstream log(driver_log());
  for (std::string line; std::getline(log, line);) {
    if (!line.starts_with("{\"kernel\"")) continue;
    const auto field = [&](const std::string& name) -> cube::u64 {
      const std::size_t at = line.find('"' + name + "\":");
      REQUIRE_MESSAGE(at != std::string::npos, name, " is not in: ", line);
      return std::stoull(line.substr(at + name.size() + 3));
    };
    traffic.sectors += field("global_load_sectors") + field("global_store_sectors");
    traffic.bank_conflicts += field("shared_bank_conflicts");
    traffic.bytes += field("global_load_bytes") + field("global_store_bytes");
    traffic.accesses += field("global_load_requests") + field("global_store_requests");
  }
  return traffic;
}

/// For the target, whatever the device.
inline std::vector<cube::detail::Artifacts> compiled_kernels(const Work& work,
                                                             const cube::Target& target = cube::Target::cuda(90)) {
  std::vector<cube::detail::Artifacts> all;
  Watcher::run(work, [&](const cube::detail::Call& call) { all.push_back(cube::detail::api::compile(call, target)); });
  return all;
}

}  // namespace testing
