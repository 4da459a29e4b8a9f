// Where an operation's work goes: the target that it is planned for, and the device that its arguments must be on.
#pragma once

#include <cube/ops/arguments.hpp>
#include <initializer_list>
#include <string>

namespace cube::ops::detail {

/// That of `precompile(target, ...)`, whose buffers may be on any device; else null.
inline const Target* named_target_of(const DeviceOrStream& on) {
  return cube::detail::seam::named_target_of(*cube::detail::HostAccess::contents(on));
}

/// That of `precompile(target, ...)` if the work is only compiled, and else that of the queue's device.
inline Target queue_target(const DeviceOrStream& on) {
  namespace seam = cube::detail::seam;
  const Target* const named = named_target_of(on);
  return named != nullptr ? *named : seam::target_of(seam::device_of(*cube::detail::HostAccess::contents(on)));
}

struct PlacedArgument {
  std::string role;
  Device device;
  const char* remedy = "Copy it to a buffer there first";
};

/// Otherwise the error would be about a kernel's arguments, which are not the caller's.
inline void check_placement(const char* name, const DeviceOrStream& on,
                            std::initializer_list<PlacedArgument> arguments) {
  namespace seam = cube::detail::seam;
  if (named_target_of(on) != nullptr) return;
  const std::string& own = seam::name_of(seam::device_of(*cube::detail::HostAccess::contents(on)));
  for (const auto& [role, device, remedy] : arguments) {
    if (device.name() == own) continue;
    refuse(name, {role, " is on the device ", device.name(), ", and the work goes to ", own, ". ", remedy});
  }
}

}  // namespace cube::ops::detail
