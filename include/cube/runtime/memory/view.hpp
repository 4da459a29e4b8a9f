// View: what a TensorView holds, with the element type erased, and the ways to derive one view from another.
#pragma once

#include <algorithm>
#include <cube/runtime/memory/storage.hpp>
#include <utility>
#include <vector>

namespace cube::detail {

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

  View slice(u64 axis, u64 begin, u64 end, u64 step) const {
    if (step == 0) fail<Error>({"a slice cannot have a step of 0. To repeat an element, use broadcast"});
    if (begin > end || end > shape[checked_axis(axis)]) {
      fail<BoundsError>({"the slice from ", begin, " to ", end, " does not lie within axis ", axis, " of the shape ",
                         list_text(shape), ". It needs begin <= end <= shape(axis)"});
    }
    View part = *this;
    part.shape[axis] = begin == end ? 0 : (end - begin - 1) / step + 1;
    if (part.shape[axis] > 1) part.strides[axis] *= step;
    return strided(storage, begin * strides[axis], std::move(part.shape), std::move(part.strides));
  }

  View squeezed(u64 axis) const {
    if (shape[checked_axis(axis)] != 1) {
      fail<Error>({"axis ", axis, " of the shape ", list_text(shape),
                   " cannot be dropped, since its extent is not 1. To keep one index of it, use at(axis, index)"});
    }
    View other = *this;
    other.shape.erase(other.shape.begin() + static_cast<std::ptrdiff_t>(axis));
    other.strides.erase(other.strides.begin() + static_cast<std::ptrdiff_t>(axis));
    return other;
  }

  View at(u64 axis, u64 index) const {
    if (index >= shape[checked_axis(axis)]) {
      fail<BoundsError>({"index ", index, " is out of bounds for axis ", axis, " of the shape ", list_text(shape),
                         ". Indices count from 0"});
    }
    return slice(axis, index, index + 1, 1).squeezed(axis);
  }

  /// The new axis has the stride that it would have in a row-major view, so that it does not narrow a kernel's vectors.
  View unsqueezed(u64 axis) const {
    if (axis > shape.size()) {
      fail<BoundsError>({"a view of shape ", list_text(shape), " cannot get a new axis ", axis, ". Give one from 0 to ",
                         shape.size()});
    }
    View other = *this;
    other.shape.insert(other.shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
    other.strides.insert(other.strides.begin() + static_cast<std::ptrdiff_t>(axis),
                         axis == shape.size() ? 1 : strides[axis] * shape[axis]);
    return other;
  }

  View broadcast(std::vector<u64> wanted) const {
    const auto fits = [](u64 own, u64 other) { return own == 1 || own == other; };
    if (wanted.size() < shape.size() || !std::equal(shape.rbegin(), shape.rend(), wanted.rbegin(), fits)) {
      fail<Error>({"the shape ", list_text(shape), " does not broadcast to ", list_text(wanted),
                   ". Matched from the last axis, each extent must be the new one or 1"});
    }
    const std::size_t added = wanted.size() - shape.size();
    std::vector<u64> steps(wanted.size());
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      steps[added + axis] = shape[axis] == wanted[added + axis] ? strides[axis] : 0;
    return strided(storage, 0, std::move(wanted), std::move(steps));
  }

  /// From the last axis on, the old axes are merged into runs with one stride, and the new axes cut those up.
  View reshaped(std::vector<u64> wanted) const {
    if (count_of(wanted) != count_of(shape)) {
      fail<BoundsError>({"the shape ", list_text(wanted), " has ", count_of(wanted), " elements, but the view, of ",
                         list_text(shape), ", has ", count_of(shape), ". A reshape keeps them all"});
    }
    if (count_of(shape) == 0) return row_major(storage, std::move(wanted));
    std::vector<u64> steps(wanted.size());
    u64 left = 1, step = 1;  // what remains of the current run, and the stride of its next part
    std::size_t old = shape.size();
    for (std::size_t axis = wanted.size(); axis-- > 0;) {
      while (left % wanted[axis] != 0) {
        if (shape[--old] == 1) continue;
        if (left == 1) step = strides[old];
        if (strides[old] != step * left) {
          fail<Error>({"a view of shape ", list_text(shape), " and strides ", list_text(strides),
                       " cannot take the shape ", list_text(wanted),
                       " without a copy. Copy it to a new buffer with ops::copy, and view that"});
        }
        left *= shape[old];
      }
      steps[axis] = step;
      step *= wanted[axis];
      left /= wanted[axis];
    }
    return strided(storage, 0, std::move(wanted), std::move(steps));
  }

  /// The same memory with one more axis, along which each element is cut into `parts`.
  View split(u64 parts) const {
    View other{storage.split(parts), shape, strides};
    for (u64& stride : other.strides) stride *= parts;
    other.shape.push_back(parts);
    other.strides.push_back(1);
    return other;
  }
};

}  // namespace cube::detail
