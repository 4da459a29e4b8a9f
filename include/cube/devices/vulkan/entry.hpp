// The registry's entry for the `vulkan` back end.
#pragma once

#include <cube/devices/backend_entry.hpp>
#include <cube/devices/vulkan/backend.hpp>
#include <cube/ir/printer.hpp>

namespace cube::detail::vulkan {

inline const Adapter& adapter_numbered(u32 ordinal) {
  const auto& adapters = Adapter::all();
  if (adapters.empty()) fail<DeviceError>({"Vulkan finds no device. Install your GPU's Vulkan driver"});
  const std::size_t count = std::min<std::size_t>(adapters.size(), max_devices);
  if (ordinal >= count) fail<DeviceError>({"the last Vulkan device here is vulkan:", count - 1});
  return *adapters[ordinal];
}

inline std::optional<std::string> canonical_name(std::string_view name) {
  const std::optional<int> ordinal = name == "vulkan" ? 0 : number_after("vulkan:", name);
  if (!ordinal) return std::nullopt;
  return text({"vulkan:", *ordinal});
}

inline std::unique_ptr<Backend> open_backend(std::string_view name) {
  const auto ordinal = static_cast<u32>(*number_after("vulkan:", name));
  return std::make_unique<VulkanBackend>(adapter_numbered(ordinal), ordinal);
}

/// `vulkan:0` is listed even if there is no device, since opening it tells why.
inline std::vector<std::string> list_devices() {
  std::vector<std::string> names{"vulkan:0"};
  try {
    while (names.size() < Adapter::all().size()) names.push_back(text({"vulkan:", names.size()}));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  return names;
}

inline std::string describe_adapters() {
  std::string lines = text({Adapter::all().size(), " found"});
  for (u32 ordinal = 0; const auto& adapter : Adapter::all()) {
    append(lines,
           {"\n  vulkan:", ordinal++, " is ", adapter->core.deviceName, adapter->is_software() ? ", in software" : ""});
    if (!adapter->missing.empty()) append(lines, {"\n    unusable without ", adapter->missing});
    if (!adapter->lacks.empty()) append(lines, {"\n    lacks ", adapter->lacks});
  }
  return lines;
}

/// The cpu device is faster than a driver that only imitates a GPU.
inline void check_worth_choosing() {
  try {
    const Adapter& best = adapter_numbered(0);
    if (best.is_software()) fail<DeviceError>({"it is the software driver ", best.core.deviceName});
  } catch (const Error& error) {
    fail<DeviceError>({"cannot use vulkan:0: ", error.what()});
  }
}

inline Artifacts compile(const ir::Function& traced) {
  Build build(traced);
  return {to_text(build.lowered), {}, {}, {}, -1, -1, std::move(build.shader.words)};
}

inline constexpr BackendEntry entry{.name = "vulkan",
                                    .macro = nullptr,
                                    .name_forms = "vulkan, vulkan:N",
                                    .canonical_name = canonical_name,
                                    .open = open_backend,
                                    .list_devices = list_devices,
                                    .describe_system = [] { return system_line("Vulkan devices", describe_adapters); },
                                    .check_worth_choosing = check_worth_choosing,
                                    .compile = compile};

}  // namespace cube::detail::vulkan
