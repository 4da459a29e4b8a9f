// The registry's entry for the `cpu` back end. Under CUBE_NO_CPU, nothing else of this folder is included.
#pragma once

#include <cube/devices/backend_entry.hpp>

#ifdef CUBE_NO_CPU

namespace cube::detail::cpu {
inline constexpr BackendEntry entry{"cpu", "CUBE_NO_CPU"};
}

#else

#include <cube/devices/cpu/backend.hpp>

namespace cube::detail::cpu {

inline std::optional<std::string> canonical_name(std::string_view name) {
  return name == "cpu" ? std::optional<std::string>(name) : std::nullopt;
}

inline std::unique_ptr<Backend> open_backend(std::string_view /*name*/) { return std::make_unique<CpuBackend>(); }

inline constexpr BackendEntry entry{
    .name = "cpu", .macro = "CUBE_NO_CPU", .name_forms = "cpu", .canonical_name = canonical_name, .open = open_backend};

}  // namespace cube::detail::cpu

#endif
