// Chooses the device and the stream on which a call from Python runs.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <cube/dlpack.hpp>
#include <cube/python/errors.hpp>
#include <cube/runtime/environment.hpp>
#include <list>
#include <optional>
#include <string>

namespace cube::detail::python {

/// The name of the device for arrays in the host's memory. It points to a string that lasts as long as the process.
inline std::atomic<const char*>& host_device_name() {
  static const std::string& from_environment = *new std::string(environment_word("CUBE_DEVICE"));
  static std::atomic<const char*> name = from_environment.starts_with("check") ? from_environment.c_str() : "cpu";
  return name;
}

inline const char* set_host_device(const char* name) {
  return with_python_errors("set_host_device", [&] {
    if (const std::string_view given = name; given != "cpu" && !given.starts_with("check")) {
      fail<Error>({quote(name), " cannot run on the host's memory. Give cpu, check or a variant such as check:sm_80. ",
                   "To run on a GPU, pass arrays that are on it"});
    }
    return host_device_name().exchange(Device::open(name).name().c_str());
  });
}

inline void add_set_host_device(nb::module_& module) {
  if (nb::hasattr(module, "set_host_device")) return;
  module.def("set_host_device", set_host_device, nb::arg("name"),
             "Runs calls with arrays in the host's memory on this device, such as 'check'. Returns the previous name.");
}

/// The number of the GPU that holds an array, or nothing for the host's memory.
using Gpu = std::optional<int>;

inline Gpu gpu_of(const DLDevice& place) {
  const auto type = static_cast<int>(place.device_type);
  if (type == kDLCUDA || type == kDLCUDAManaged) return place.device_id;
  if (type == kDLCPU || type == kDLCUDAHost) return std::nullopt;
  fail<Error>({"it is on a device of DLPack's type ", type, ". Move it to the host or to an NVIDIA GPU"});
}

inline Device open_device(Gpu gpu) { return Device::open(gpu ? text({"cuda:", *gpu}) : host_device_name().load()); }

struct CallStream {
  Stream stream;
  CUstream_st* native;
  /// Whether it is the current stream of the caller's library, whose later work is then ordered without a wait.
  bool is_callers;
};

/// A wrap of the `callers` stream, or else one of cube's. Each thread has its own, so that it gets the failures of its
/// own launches. They are kept, because opening a stream on a GPU allocates memory.
inline const CallStream& stream_on(const Device& device, std::optional<CUstream_st*> callers = {}) {
  thread_local std::list<CallStream> streams;
  for (const CallStream& known : streams) {
    if (known.stream.device() == device && (callers ? known.is_callers && known.native == *callers : !known.is_callers))
      return known;
  }
  const Stream stream = callers ? wrap_stream(device, *callers) : device.new_stream();
  streams.push_back({stream, native_stream(stream), callers.has_value()});
  return streams.back();
}

}  // namespace cube::detail::python
