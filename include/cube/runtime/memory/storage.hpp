// Storage: what a Buffer holds, with the element type erased.
#pragma once

#include <cube/core/error.hpp>
#include <cube/core/launch.hpp>
#include <cube/runtime/api.hpp>
#include <memory>
#include <utility>

namespace cube::detail {

/// Consecutive elements of an allocation, whose ownership it shares.
class Storage {
 public:
  explicit Storage(u64 element_bytes) : element_bytes_(element_bytes) {}
  Storage(StreamCore& stream, u64 count, u64 element_bytes, NewMemory kind)
      : count_(count), element_bytes_(element_bytes) {
    allocation_ = api::allocate(stream, count, element_bytes, kind, extent_);
  }
  Storage(StreamCore& stream, const void* foreign, u64 count, u64 element_bytes, u64 alignment,
          std::shared_ptr<const void> owner)
      : count_(count), element_bytes_(element_bytes) {
    allocation_ = api::wrap_memory(stream, foreign, count, element_bytes, alignment, std::move(owner), extent_);
  }
  // There is no move, so a handle that was moved from is still valid.
  Storage(const Storage&) = default;
  Storage& operator=(const Storage&) = default;
  ~Storage() = default;

  const u64& count() const { return count_; }
  const Extent& extent() const { return extent_; }

  Storage slice(u64 begin, u64 end) const {
    if (begin > end || end > count_) {
      fail<BoundsError>({"the slice from ", begin, " to ", end, " does not lie within a buffer of ", count_,
                         " elements. It needs begin <= end <= size()"});
    }
    Storage other = *this;
    other.count_ = end - begin;
    other.extent_.address += begin * element_bytes_;
    other.extent_.bytes = other.count_ * element_bytes_;
    return other;
  }

  /// The same bytes, with each element cut into `parts`.
  Storage split(u64 parts) const {
    Storage other = *this;
    other.count_ *= parts;
    other.element_bytes_ /= parts;
    return other;
  }

  /// Storage of the same size as this, at an address within `other`.
  Storage relocated_to(const Storage& other, u64 address) const {
    Storage placed = *this;
    placed.allocation_ = other.allocation_;
    placed.extent_ = {other.extent_.allocation, address, extent_.bytes};
    return placed;
  }

  DeviceCore& device() const {
    if (allocation_ == nullptr) fail<Error>({"a default-constructed buffer is on no device. Make one with a Device"});
    return api::device_of(*allocation_);
  }

  void check_count(const char* verb, u64 count) const {
    if (count == count_) return;
    fail<BoundsError>({"cannot ", verb, " ", count, " values to a buffer of ", count_, " elements. To ", verb,
                       " to a part of it, take slice(begin, end)"});
  }

  void write(const void* from, u64 count) const {
    check_count("write", count);
    if (count != 0) api::write(api::default_stream(device()), extent_, from, false);
  }

  void copy_from(StreamCore& stream, const Storage& source) const {
    check_count("copy", source.count_);
    api::copy(stream, extent_, source.extent_);
  }

  void read(void* to, Span<u64> shape, Span<i64> strides) const {
    if (allocation_ != nullptr) api::read(to, extent_, element_bytes_, shape, strides);
  }

 private:
  std::shared_ptr<Allocation> allocation_;
  Extent extent_;
  u64 count_ = 0, element_bytes_;
};

}  // namespace cube::detail
