// Pinned memory of the host, to and from which a stream can copy while the host does other things.
#pragma once

#include <cstring>
#include <cube/runtime/buffer.hpp>
#include <span>

namespace cube {

/// Copies and slices share the elements. The last to go frees them, after the copies that are queued.
template <detail::StorableOrStruct T>
class HostBuffer {
 public:
  using value_type = T;

  HostBuffer() : HostBuffer(detail::Storage(sizeof(T))) {}

  std::size_t size() const { return contents_.count(); }

  /// Waits for the queued copies of these elements, and throws as Buffer::download does. The span may be read and
  /// written until the next copy is queued.
  std::span<T> values() const { return {taken(false), size()}; }

  /// Replaces all the elements, after the queued copies.
  template <detail::StorableRange R>
  requires std::same_as<detail::RangeValue<R>, T>
  void write(R&& values) const {
    detail::with_consecutive(values, [&](const void* data, std::size_t count) {
      contents_.check_count("write", count);
      if (count != 0) std::memmove(static_cast<void*>(taken(true)), data, count * sizeof(T));
    });
  }
  void write(std::initializer_list<T> values) const { write<std::initializer_list<T>&>(values); }

  [[nodiscard]] HostBuffer slice(detail::Size begin, detail::Size end) const {
    return HostBuffer(contents_.part(begin, end));
  }

 private:
  friend detail::Access;
  friend detail::HostAccess;
  explicit HostBuffer(const detail::Storage& storage) : contents_(storage) { detail::is_storable<T>(); }

  T* taken(bool overwrites) const {
    if (size() != 0) detail::seam::take_to_host(contents_.extent(), overwrites);
    return reinterpret_cast<T*>(contents_.extent().address);  // NOLINT(performance-no-int-to-ptr)
  }

  detail::Storage contents_;
};

}  // namespace cube
