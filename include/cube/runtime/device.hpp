// Device: where buffers live and kernels run.
#pragma once

#include <cube/runtime/buffer.hpp>
#include <cube/runtime/kernel.hpp>
#include <cube/runtime/seam.hpp>
#include <initializer_list>
#include <string>
#include <string_view>

namespace cube {

/// A handle that is cheap to copy. All handles of one name are the same device, and any thread may use them.
class Device {
 public:
  /// `$CUBE_DEVICE`, else the first GPU, else `check`, with a word on stderr about why.
  static Device open() { return Device(detail::open_default_device()); }
  /// "cuda", "cuda:N", "check" or "check:sm_80". It never falls back: a DeviceError says what is missing.
  static Device open(std::string_view name) { return Device(detail::open_device(name)); }

  /// What `open` takes to give this device.
  const std::string& name() const { return core_->name(); }
  /// For people: the GPU's model, say.
  std::string description() const { return core_->description(); }
  Target target() const { return core_->target(); }

  template <detail::StorableRange R>
  Buffer<detail::RangeValue<R>> upload(R&& values) const {
    return detail::with_consecutive(values, [&](const void* data, std::size_t count) {
      auto buffer = empty<detail::RangeValue<R>>(count);
      detail::HostAccess::contents(buffer).write(data, count);
      return buffer;
    });
  }
  template <detail::StorableOrStruct T>
  Buffer<T> upload(std::initializer_list<T> values) const {
    return upload<std::initializer_list<T>&>(values);
  }

  template <detail::StorableOrStruct T>
  Buffer<T> zeros(detail::Size count) const {
    return allocate<T>(count, true);
  }
  /// Elements that nothing has written yet.
  template <detail::StorableOrStruct T>
  Buffer<T> empty(detail::Size count) const {
    return allocate<T>(count, false);
  }

  /// Queues the kernel, after tracing and compiling it if no earlier launch was like this one.
  template <class... P, class... A>
  void launch(const Kernel<void(P...)>& kernel, const Launch& shape, const A&... arguments) const {
    detail::with_call(kernel, shape, Launcher{core_}, arguments...);
  }

  /// Launches the kernel on the check device, waits as `sync` does, and gives what the launch would ask of a GPU.
  template <class... P, class... A>
  Profile profile(const Kernel<void(P...)>& kernel, const Launch& shape, const A&... arguments) const {
    Profile counted{kernel.name(), {}};
    detail::with_call(kernel, shape, Launcher{core_, &counted}, arguments...);
    sync();
    return counted;
  }

  /// Waits for all launches, and throws if one has failed.
  void sync() const { core_->sync(); }

  bool operator==(const Device&) const = default;

 private:
  friend detail::Access;
  explicit Device(detail::DeviceCore& core) : core_(&core) {}

  struct Launcher {
    detail::DeviceCore* core;
    Profile* profile = nullptr;
    void operator()(const detail::Call& call) const { core->launch(call, profile); }
  };

  template <class T>
  Buffer<T> allocate(u64 count, bool zeroed) const {
    return detail::Access::make<Buffer<T>>(detail::Storage(*core_, count, sizeof(T), zeroed));
  }

  detail::DeviceCore* core_;
};

}  // namespace cube
