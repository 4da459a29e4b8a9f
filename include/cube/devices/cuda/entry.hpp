// The registry's entry for the `cuda` back end. Under CUBE_NO_CUDA, nothing else of this folder is included.
#pragma once

#include <cube/devices/backend_entry.hpp>

#ifdef CUBE_NO_CUDA

namespace cube::detail::cuda {
inline constexpr BackendEntry entry{"cuda", "CUBE_NO_CUDA"};
}

#else

#include <cube/devices/cuda/backend.hpp>
#include <cube/devices/cuda/driver.hpp>
#include <cube/devices/cuda/nvrtc.hpp>

namespace cube::detail::cuda {

#if CUBE_DETAIL_HAS_CUDA

inline std::unique_ptr<Backend> open_backend(std::string_view name) {
  return std::make_unique<CudaBackend>(*number_after("cuda:", name));
}
inline int gpu_count() { return Driver::get().gpu_count(); }
inline std::string describe_driver() { return text({"CUDA ", Driver::get().version(), ", ", Driver::get().path()}); }

/// The NVRTC that launches use on this machine, or without a driver the newest.
inline const Nvrtc& usual_nvrtc() {
  int major = newest_major_version;
  try {
    major = Driver::get().major_version();
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
  }
  return Nvrtc::get(major);
}

#else

// The headers may be missing by accident, so the device keeps its name, and opening it says what is missing.
inline std::unique_ptr<Backend> open_backend(std::string_view /*name*/) { fail<DeviceError>({built_without_toolkit}); }
inline int gpu_count() { fail<DeviceError>({built_without_toolkit}); }
inline std::string describe_driver() { fail<DeviceError>({built_without_toolkit}); }
inline const Nvrtc& usual_nvrtc() { return Nvrtc::get(); }

#endif

inline std::optional<std::string> canonical_name(std::string_view name) {
  const std::optional<int> ordinal = name == "cuda" ? 0 : number_after("cuda:", name);
  if (!ordinal) return std::nullopt;
  return text({"cuda:", *ordinal});
}

/// `cuda:0` is listed even if there is no GPU, since opening it tells why.
inline std::vector<std::string> list_devices() {
  std::vector<std::string> names{"cuda:0"};
  try {
    for (int ordinal = 1; ordinal < gpu_count(); ++ordinal) names.push_back(text({"cuda:", ordinal}));
  } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch)
  }
  return names;
}

inline std::string describe_nvrtc() { return text({usual_nvrtc().version(), ", ", usual_nvrtc().path()}); }

inline std::string describe_system() {
  return system_line("driver", describe_driver) + system_line("NVRTC", describe_nvrtc);
}

inline constexpr BackendEntry entry{.name = "cuda",
                                    .macro = "CUBE_NO_CUDA",
                                    .name_forms = "cuda, cuda:N",
                                    .canonical_name = canonical_name,
                                    .open = open_backend,
                                    .list_devices = list_devices,
                                    .describe_system = describe_system};

}  // namespace cube::detail::cuda

#endif
