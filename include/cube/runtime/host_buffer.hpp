// HostBuffer: pinned host memory, which a stream can copy to and from asynchronously.
#pragma once

#include <cstring>
#include <cube/runtime/buffer.hpp>
#include <span>

namespace cube {

/// Copies and slices share the elements. The last handle to be destroyed frees them, after any queued transfers.
template <concepts::StorableOrStruct T>
class HostBuffer {
 public:
  using value_type = T;

  HostBuffer() : HostBuffer(detail::Storage(sizeof(T))) {}

  std::size_t size() const { return contents_.count(); }

  /// Waits for the queued copies of these elements, and throws as Buffer::download does. The span may be read and
  /// written until the next copy is queued.
  std::span<T> values() const { return {acquire(false), size()}; }

  /// Replaces all the elements, after the queued copies.
  template <concepts::StorableRange R>
  requires std::same_as<std::ranges::range_value_t<R>, T>
  void write(R&& values) const {
    detail::with_contiguous(values, [&](const void* data, std::size_t count) {
      contents_.check_count("write", count);
      if (count != 0) std::memmove(static_cast<void*>(acquire(true)), data, count * sizeof(T));
    });
  }
  void write(std::initializer_list<T> values) const { write<std::initializer_list<T>&>(values); }

  [[nodiscard]] HostBuffer slice(proxy::Size begin, proxy::Size end) const {
    return HostBuffer(contents_.slice(begin, end));
  }

 private:
  friend detail::Access;
  friend detail::HostAccess;
  explicit HostBuffer(const detail::Storage& storage) : contents_(storage) { detail::is_storable<T>(); }

  T* acquire(bool overwrites) const {
    if (size() != 0) detail::api::acquire_for_host(contents_.extent(), overwrites);
    return reinterpret_cast<T*>(contents_.extent().address);  // NOLINT(performance-no-int-to-ptr)
  }

  detail::Storage contents_;
};

}  // namespace cube
