// What a back end tells the registry: the names of its devices, and how to open them.
#pragma once

#include <charconv>
#include <cube/runtime/api.hpp>
#include <cube/runtime/backend.hpp>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cube::detail {

/// One row of the registry's table. A back end that the build leaves out has only the first three members.
struct BackendEntry {
  /// The name of its default device. The names of its other devices begin with this and a colon.
  std::string_view name;
  /// The macro that leaves it out.
  const char* macro;
  /// For an optional one, in place of that, the header that adds it.
  const char* header = nullptr;
  /// Its devices' names, for the message about an unknown one.
  const char* name_forms = nullptr;
  /// Is added to the message that it has been chosen because nothing faster opens.
  const char* caveat = "";

  /// The one spelling by which a device is known, or nothing if the back end has no device of this name.
  std::optional<std::string> (*canonical_name)(std::string_view name) = nullptr;
  /// Takes a canonical name. If the device is unavailable, it throws an Error that says what is missing.
  std::unique_ptr<Backend> (*open)(std::string_view name) = nullptr;
  /// The devices that are worth trying on this machine. Without this function, that is the default device.
  std::vector<std::string> (*list_devices)() = nullptr;
  /// Lines for `describe_system`, if it has any.
  std::string (*describe_system)() = nullptr;

  /// Throws a DeviceError if its default device is one that only its name should open.
  void (*check_worth_choosing)() = nullptr;
  /// For `compile`, if its targets are not NVIDIA's GPUs.
  Artifacts (*compile)(const ir::Function& traced) = nullptr;

  constexpr bool is_built() const { return open != nullptr; }
};

/// vulkan.hpp fills it in before `main`. It is exported, so that this works from any library of the program.
[[gnu::visibility("default")]] inline constinit BackendEntry vulkan_entry{"vulkan", nullptr, "<cube/vulkan.hpp>"};

/// One line of `describe_system`, which tells of an error and does not throw it.
inline std::string system_line(const char* title, std::string (*describe)()) {
  try {
    return text({title, ": ", describe(), "\n"});
  } catch (const Error& error) {
    return text({title, ": unavailable: ", error.what(), "\n"});
  }
}

/// N, if `name` is `prefix` and then a number N that is not negative.
inline std::optional<int> number_after(std::string_view prefix, std::string_view name) {
  if (!name.starts_with(prefix)) return std::nullopt;
  int number = -1;
  const char* const end = name.data() + name.size();
  if (std::from_chars(name.data() + prefix.size(), end, number).ptr != end || number < 0) return std::nullopt;
  return number;
}

}  // namespace cube::detail
