// Device: where buffers live and kernels run.
#pragma once

#include <concepts>
#include <cube/core/statistics.hpp>
#include <cube/runtime/stream.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube {

/// A handle that is cheap to copy. All handles of one name are the same device, and any thread may use them. It queues
/// work as a Stream does, on its default stream.
class Device : public DeviceOrStream {
 public:
  /// `$CUBE_DEVICE`, else the first GPU, else `cpu`, else `check`, with a line on stderr that says why.
  static Device open() { return Device(detail::api::open_default_device()); }
  /// "cuda", "cuda:N", "vulkan", "vulkan:N", "cpu", "check", "check:sm_N" or "check:plane_N". If that is unavailable, a
  /// DeviceError says why.
  static Device open(std::string_view name) { return Device(detail::api::open_device(name)); }
  /// The names worth trying on this machine. "cuda:0" is listed even without a GPU, since opening it says why.
  static std::vector<std::string> names() { return detail::api::device_names(); }

  /// What `open` takes to give this device.
  const std::string& name() const { return detail::api::name_of(core()); }
  /// Text for people, such as the GPU's model.
  std::string description() const { return detail::api::description_of(core()); }
  /// How many cubes run side by side if each takes a whole multiprocessor: the size of a persistent launch.
  u32 multiprocessors() const { return detail::api::multiprocessors_of(core()); }

  [[nodiscard]] Stream new_stream() const { return detail::Access::make<Stream>(detail::api::new_stream(core())); }
  [[nodiscard]] Stream default_stream() const { return detail::Access::make<Stream>(contents_); }

  /// Waits for all streams, and throws if a launch has failed.
  void sync() const { detail::api::sync(core()); }

  /// Pinned host memory, whose elements have unspecified values.
  template <concepts::StorableOrStruct T>
  HostBuffer<T> pinned(proxy::Size count) const {
    return detail::Access::make<HostBuffer<T>>(
        detail::Storage(*contents_, count, sizeof(T), detail::NewMemory::pinned));
  }

  MemoryUsage memory_usage() const { return detail::api::memory_usage(core()); }
  /// Waits for all streams, and gives the system the memory that cube keeps for later allocations.
  void trim() const { detail::api::trim(core()); }

  /// Gives `body` a stream that runs nothing, and makes a graph of the work that it gets.
  template <std::invocable<const Stream&> Body>
  [[nodiscard]] Graph capture(const Body& body) const {
    return detail::Access::make<Graph>(detail::api::capture(core(), detail::with_stream(body)));
  }

  /// Gives `body` a stream that runs nothing, and then compiles the launches that it got, on all cores.
  template <std::invocable<const Stream&> Body>
  void precompile(const Body& body) const {
    detail::api::precompile(core(), nullptr, detail::with_stream(body));
  }

  /// Runs `body`, waits as `sync` does, and returns the times and resources of its launches on this device.
  template <std::invocable Body>
  std::vector<KernelStats> measure(const Body& body) const {
    return detail::api::measure(core(), [&] { body(); });
  }

  /// Launches the kernel on the check device, waits as `sync` does, and counts what the launch would ask of a GPU.
  template <class... P, class... A>
  Profile profile(const Kernel<void(P...)>& kernel, const Launch& shape, const A&... arguments) const {
    Profile counted{kernel.name(), {}};
    detail::with_call(kernel, shape, Launcher{contents_.get(), &counted}, arguments...);
    sync();
    return counted;
  }

  bool operator==(const Device& other) const { return contents_ == other.contents_; }

 private:
  friend detail::Access;
  /// A default stream lasts as long as the process, so its handle needs no reference count.
  explicit Device(detail::DeviceCore& core)
      : DeviceOrStream({detail::StreamHandle(), &detail::api::default_stream(core)}) {}

  detail::DeviceCore& core() const { return detail::api::device_of(*contents_); }
};

/// Text for people: the version and path of the driver and of NVRTC, or why they are missing, and the cache's folder.
inline std::string describe_system() { return detail::api::describe_system(); }

inline Device DeviceOrStream::device() const {
  return detail::Access::make<Device>(detail::api::device_of(*contents_));
}

template <concepts::StorableOrStruct T>
Device Buffer<T>::device() const {
  return detail::Access::make<Device>(contents_.device());
}

template <concepts::StorableOrStruct T>
Device TensorView<T>::device() const {
  return detail::Access::make<Device>(contents_.storage.device());
}

}  // namespace cube
