// The registry's entry for the `check` back end. Under CUBE_NO_CHECK, nothing else of this folder is included.
#pragma once

#include <cube/devices/backend_entry.hpp>

#ifdef CUBE_NO_CHECK

namespace cube::detail::check {
inline constexpr BackendEntry entry{"check", "CUBE_NO_CHECK"};
}

#else

#include <bit>
#include <cube/core/cuda_capabilities.hpp>
#include <cube/devices/check/backend.hpp>
#include <cube/devices/dump_interpreted.hpp>

namespace cube::detail::check {

/// Of the GPU that plain `check` imitates.
inline constexpr int default_architecture = 90;

inline std::optional<std::string> canonical_name(std::string_view name) {
  if (name == "check" || name == "check:sm_90a") return "check";
  if (const std::optional<int> architecture = number_after("check:sm_", name); architecture >= oldest_architecture)
    return architecture == default_architecture ? "check" : text({"check:sm_", *architecture});
  const auto plane_dim = static_cast<u32>(number_after("check:plane_", name).value_or(0));
  if (plane_dim >= min_plane_dim && plane_dim <= max_plane_dim && std::has_single_bit(plane_dim))
    return text({"check:plane_", plane_dim});
  return std::nullopt;
}

/// Of the device that a `check` device imitates. It takes a canonical name.
inline Capabilities imitated_capabilities(std::string_view name) {
  const Capabilities gpu = cuda_capabilities(number_after("check:sm_", name).value_or(default_architecture));
  const std::optional<int> plane_dim = number_after("check:plane_", name);
  return plane_dim ? generic_capabilities(static_cast<u32>(*plane_dim), gpu) : gpu;
}

inline std::unique_ptr<Backend> open_backend(std::string_view name) {
  return std::make_unique<CheckBackend>(imitated_capabilities(name), dump_interpreted);
}

inline constexpr BackendEntry entry{
    .name = "check",
    .macro = "CUBE_NO_CHECK",
    .name_forms = "check, check:sm_N (N from 75 on), check:plane_N (N a power of two from 4 to 64)",
    .caveat = ", a slow interpreter",
    .canonical_name = canonical_name,
    .open = open_backend};

}  // namespace cube::detail::check

#endif
