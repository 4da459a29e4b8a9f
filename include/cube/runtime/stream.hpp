// Stream, Event and Graph: the handles for queueing work on a device and for ordering it.
#pragma once

#include <concepts>
#include <cube/runtime/api.hpp>
#include <cube/runtime/buffer.hpp>
#include <cube/runtime/host_buffer.hpp>
#include <cube/runtime/kernel.hpp>
#include <initializer_list>
#include <memory>

namespace cube {

/// A point in a stream's work.
class Event {
 public:
  /// Whether the stream has reached it. It does not wait.
  bool is_done() const { return detail::api::is_done(*contents_); }
  /// Waits until it has, and throws as Stream::sync does.
  void sync() const { detail::api::sync(*contents_); }
  /// Measured by the device's clock. It waits for both events, and throws as `sync` does.
  f64 seconds_since(const Event& earlier) const { return detail::api::seconds_between(*earlier.contents_, *contents_); }

  // There is no move, so an event that was moved from is still valid.
  Event(const Event&) = default;
  Event& operator=(const Event&) = default;
  ~Event() = default;

 private:
  friend detail::Access;
  friend detail::HostAccess;
  explicit Event(std::shared_ptr<const detail::EventCore> core) : contents_(std::move(core)) {}

  std::shared_ptr<const detail::EventCore> contents_;
};

/// Captured work, which a stream can replay at the cost of about one launch. It keeps all that the work uses alive.
class Graph {
 public:
  Graph(const Graph&) = default;
  Graph& operator=(const Graph&) = default;
  ~Graph() = default;

 private:
  friend detail::Access;
  friend detail::HostAccess;
  explicit Graph(std::shared_ptr<const detail::GraphCore> core) : contents_(std::move(core)) {}

  std::shared_ptr<const detail::GraphCore> contents_;
};

/// Somewhere to queue work: a Stream, or a Device, which stands for its default stream. Both convert to this, so a
/// function that takes it accepts either. None of its members waits for the device.
class DeviceOrStream {
 public:
  // There is no move, so a handle that was moved from is still valid.
  DeviceOrStream(const DeviceOrStream&) = default;
  DeviceOrStream& operator=(const DeviceOrStream&) = default;
  ~DeviceOrStream() = default;

  Device device() const;
  /// What launches are compiled for: the device's target, or inside `precompile(target, ...)` that target.
  Target target() const {
    const Target* const named = detail::api::named_target_of(*contents_);
    return named != nullptr ? *named : detail::api::target_of(detail::api::device_of(*contents_));
  }
  /// Whether this is the stream of `precompile(target, ...)`. If so, `device()` is not where the kernels will run, and
  /// their buffers may be on any device.
  bool is_cross_compiling() const { return detail::api::named_target_of(*contents_) != nullptr; }

  template <concepts::StorableRange R>
  Buffer<std::ranges::range_value_t<R>> upload(R&& values) const {
    return detail::with_contiguous(values, [&](const void* data, std::size_t count) {
      auto buffer = empty<std::ranges::range_value_t<R>>(count);
      detail::api::write(*contents_, detail::HostAccess::contents(buffer).extent(), data, true);
      return buffer;
    });
  }
  template <concepts::StorableOrStruct T>
  Buffer<T> upload(std::initializer_list<T> values) const {
    return upload<std::initializer_list<T>&>(values);
  }

  template <concepts::StorableOrStruct T>
  Buffer<T> zeros(proxy::Size count) const {
    return detail::Access::make<Buffer<T>>(detail::Storage(*contents_, count, sizeof(T), detail::NewMemory::zeroed));
  }
  /// Elements that nothing has written yet.
  template <concepts::StorableOrStruct T>
  Buffer<T> empty(proxy::Size count) const {
    return detail::Access::make<Buffer<T>>(detail::Storage(*contents_, count, sizeof(T), detail::NewMemory::empty));
  }
  /// Like `empty`, for temporaries that are always written before they are read. In a graph, a failure that one replay
  /// leaves in them does not spread to the next.
  template <concepts::StorableOrStruct T>
  Buffer<T> scratch(proxy::Size count) const {
    return detail::Access::make<Buffer<T>>(detail::Storage(*contents_, count, sizeof(T), detail::NewMemory::scratch));
  }

  /// Traces and compiles the kernel first, if no earlier launch was like this one.
  template <class... P, class... A>
  void launch(const Kernel<void(P...)>& kernel, const Launch& shape, const A&... arguments) const {
    detail::with_call(kernel, shape, Launcher{contents_.get()}, arguments...);
  }

  /// One of the two buffers may be on another device.
  template <concepts::StorableOrStruct T>
  void copy(const Buffer<T>& from, const Buffer<T>& to) const {
    detail::HostAccess::contents(to).copy_from(*contents_, detail::HostAccess::contents(from));
  }
  template <concepts::StorableOrStruct T>
  void copy(const HostBuffer<T>& from, const Buffer<T>& to) const {
    detail::HostAccess::contents(to).copy_from(*contents_, detail::HostAccess::contents(from));
  }
  template <concepts::StorableOrStruct T>
  void copy(const Buffer<T>& from, const HostBuffer<T>& to) const {
    detail::HostAccess::contents(to).copy_from(*contents_, detail::HostAccess::contents(from));
  }

  void replay(const Graph& graph) const { detail::api::replay(*contents_, *detail::HostAccess::contents(graph)); }

  /// The point after all the work so far.
  [[nodiscard]] Event record() const { return detail::Access::make<Event>(detail::api::record(*contents_)); }
  /// Makes later work wait for the event, which may belong to any stream of any device.
  void wait(const Event& event) const { detail::api::wait(*contents_, *detail::HostAccess::contents(event)); }

 protected:
  friend detail::HostAccess;

  struct Launcher {
    detail::StreamCore* stream;
    Profile* profile = nullptr;
    void operator()(const detail::Call& call) const { detail::api::launch(*stream, call, profile); }
  };

  explicit DeviceOrStream(detail::StreamHandle stream) : contents_(std::move(stream)) {}

  detail::StreamHandle contents_;
};

/// Its work runs in order. Where work on two streams uses the same elements and one writes them, cube makes the later
/// wait. Copies are the same stream, and its queued work still runs after the last one is destroyed.
class Stream : public DeviceOrStream {
 public:
  /// Waits for this stream's work, and throws if it has failed, or has used what a failed launch left.
  void sync() const { detail::api::sync(*contents_); }

  bool operator==(const Stream& other) const { return contents_ == other.contents_; }

 private:
  friend detail::Access;
  explicit Stream(detail::StreamHandle stream) : DeviceOrStream(std::move(stream)) {}
};

namespace detail {

/// Adapts the user's body of `capture` or `precompile` to take a StreamHandle.
template <class Body>
auto with_stream(const Body& body) {
  return [&body](const StreamHandle& stream) { body(Access::make<Stream>(stream)); };
}

}  // namespace detail
}  // namespace cube
