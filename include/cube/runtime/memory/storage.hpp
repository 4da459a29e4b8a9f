// Storage and View: what a Buffer and a TensorView hold, with the element type erased.
#pragma once

#include <algorithm>
#include <cube/core/error.hpp>
#include <cube/core/launch.hpp>
#include <cube/runtime/api.hpp>
#include <memory>
#include <utility>
#include <vector>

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

  void read(void* to, Span<u64> shape, Span<u64> strides) const {
    if (allocation_ != nullptr) api::read(to, extent_, element_bytes_, shape, strides);
  }

 private:
  std::shared_ptr<Allocation> allocation_;
  Extent extent_;
  u64 count_ = 0, element_bytes_;
};

/// A shape and strides over memory. `storage` runs exactly from the view's first element to its last.
struct View {
  Storage storage;
  std::vector<u64> shape, strides;

  static u64 count_of(Span<u64> shape) {
    u64 count = 1;
    for (const u64 extent : shape) count = saturating_product(count, extent);
    return count;
  }

  static View strided(const Storage& within, u64 first, std::vector<u64> shape, std::vector<u64> strides) {
    if (shape.size() != strides.size()) {
      fail<Error>({"the shape ", list_text(shape), " and the strides ", list_text(strides),
                   " differ in rank. Give one stride for each axis"});
    }
    u64 span = 1, all_bits = count_of(shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      span = saturating_sum(span, saturating_product(shape[axis] - 1, strides[axis]));
      all_bits |= shape[axis] | strides[axis];
    }
    if (count_of(shape) == 0) first = span = 0;
    if (span > within.count() - first || all_bits >> 63 != 0) {
      fail<BoundsError>({"a view of shape ", list_text(shape), " and strides ", list_text(strides),
                         " does not lie within a buffer of ", within.count(),
                         " elements. Strides count elements, not bytes"});
    }
    return {within.slice(first, first + span), std::move(shape), std::move(strides)};
  }

  static View row_major(const Storage& whole, std::vector<u64> shape) {
    if (count_of(shape) != whole.count()) {
      fail<BoundsError>({"the shape ", list_text(shape), " has ", count_of(shape), " elements, but the buffer has ",
                         whole.count(), ". To view a part of it, slice it first or give strides"});
    }
    std::vector<u64> strides(shape.size(), 1);
    for (std::size_t axis = shape.size(); axis-- > 1;)
      strides[axis - 1] = saturating_product(strides[axis], shape[axis]);
    return strided(whole, 0, std::move(shape), std::move(strides));
  }

  u64 checked_axis(u64 axis) const {
    if (axis >= shape.size())
      fail<BoundsError>({"a view of shape ", list_text(shape), " has no axis ", axis, ". Axes count from 0"});
    return axis;
  }

  View permuted(Span<u64> order) const {
    const auto is_named_once = [&](u64 axis) {
      return axis < shape.size() && std::count(order.begin(), order.end(), axis) == 1;
    };
    if (order.size() != shape.size() || !std::all_of(order.begin(), order.end(), is_named_once)) {
      fail<Error>({list_text(order), " is not an order of the axes of the shape ", list_text(shape),
                   ". Name each once, counting from 0"});
    }
    View other{storage, {}, {}};
    for (const u64 axis : order) {
      other.shape.push_back(shape[axis]);
      other.strides.push_back(strides[axis]);
    }
    return other;
  }

  View transposed() const {
    if (shape.size() < 2) {
      fail<Error>(
          {"transpose swaps the last two axes, and the shape is ", list_text(shape), ". View it with two axes first"});
    }
    View other = *this;
    std::swap(other.shape.end()[-1], other.shape.end()[-2]);
    std::swap(other.strides.end()[-1], other.strides.end()[-2]);
    return other;
  }

  View slice(u64 axis, u64 begin, u64 end) const {
    if (begin > end || end > shape[checked_axis(axis)]) {
      fail<BoundsError>({"the slice from ", begin, " to ", end, " does not lie within axis ", axis, " of the shape ",
                         list_text(shape), ". It needs begin <= end <= shape(axis)"});
    }
    std::vector<u64> smaller = shape;
    smaller[axis] = end - begin;
    return strided(storage, begin * strides[axis], std::move(smaller), strides);
  }
};

}  // namespace cube::detail
