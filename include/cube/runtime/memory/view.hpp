// View: what a TensorView holds, with the element type erased, and the ways to derive one view from another.
#pragma once

#include <algorithm>
#include <cube/runtime/memory/storage.hpp>
#include <string>
#include <utility>
#include <vector>

namespace cube::detail {

/// A shape and strides over memory. `storage` runs exactly from the view's lowest address to its highest. The strides
/// are magnitudes, and along a reversed axis index 0 is at the high end.
struct View {
  Storage storage;
  std::vector<u64> shape, strides;
  ir::ReversedAxes reversed = {};

  static u64 count_of(Span<u64> shape) {
    u64 count = 1;
    for (const u64 extent : shape) count = saturating_product(count, extent);
    return count;
  }

  /// `first` is the element with the lowest address, and `backwards` lists the reversed axes.
  static View strided(const Storage& within, u64 first, std::vector<u64> shape, std::vector<u64> strides,
                      Span<u64> backwards = {}) {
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
    View view{within.slice(first, first + span), std::move(shape), std::move(strides)};
    for (const u64 axis : backwards) view.flip(axis);
    return view;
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

  /// A negative axis counts from the last, of this view's axes and `added` new ones.
  u64 resolved_axis(i64 axis, u64 added = 0) const {
    const auto rank = static_cast<i64>(shape.size() + added);
    if (axis < -rank) {
      fail<BoundsError>({"a view of shape ", list_text(shape), added == 0 ? " has no axis " : " cannot get a new axis ",
                         axis, ". Negative axes count from the last, which is -1"});
    }
    return static_cast<u64>(axis < 0 ? axis + rank : axis);
  }

  /// Turns an axis round. One along which the address never changes stays forward, so each layout has one description.
  void flip(u64 axis) {
    if (shape[checked_axis(axis)] == 1 || strides[axis] == 0 || storage.count() == 0) return;
    if (axis >= ir::ReversedAxes::capacity) {
      fail<Error>({"axis ", axis, " of the shape ", list_text(shape),
                   " cannot have a negative stride, since only the first ", ir::ReversedAxes::capacity,
                   " can. Reshape the view to fewer axes"});
    }
    reversed.bits ^= 1U << axis;
  }

  View flipped(u64 axis) const {
    View other = *this;
    other.flip(axis);
    return other;
  }

  /// Gives the directions of this view's axes to a view that is derived from it, in which `axis` is `new_axis(axis)`.
  View with_directions(View other, const auto& new_axis) const {
    other.reversed = {};
    for (u64 axis = 0; reversed.any() && axis < shape.size(); ++axis) {
      if (reversed.has(axis)) other.flip(new_axis(axis));
    }
    return other;
  }

  std::vector<i64> signed_strides() const {
    std::vector<i64> steps(strides.begin(), strides.end());
    for (std::size_t axis = 0; axis < steps.size(); ++axis) steps[axis] *= reversed.has(axis) ? -1 : 1;
    return steps;
  }

  std::string strides_text() const {
    std::string list;
    for (const i64 stride : signed_strides()) append_item(list, {stride});
    return text({"[", list, "]"});
  }

  /// Whatever cannot honour a reversed axis goes through this, and so never takes such a view for a forward one.
  const View& expect_forward(const char* what, const char* remedy) const {
    if (reversed.any())
      fail<Error>({what, " cannot describe a view with the negative strides ", strides_text(), ". ", remedy});
    return *this;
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
    const auto position_of = [&](u64 axis) { return std::find(order.begin(), order.end(), axis) - order.begin(); };
    return with_directions(std::move(other), position_of);
  }

  View transposed() const {
    if (shape.size() < 2) {
      fail<Error>(
          {"transpose swaps the last two axes, and the shape is ", list_text(shape), ". View it with two axes first"});
    }
    View other = *this;
    std::swap(other.shape.end()[-1], other.shape.end()[-2]);
    std::swap(other.strides.end()[-1], other.strides.end()[-2]);
    const u64 rows = shape.size() - 2;
    return with_directions(std::move(other), [&](u64 axis) { return axis < rows ? axis : 2 * rows + 1 - axis; });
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
    const u64 lowest = reversed.has(axis) ? shape[axis] - 1 - (begin + (part.shape[axis] - 1) * step) : begin;
    return with_directions(strided(storage, lowest * strides[axis], std::move(part.shape), std::move(part.strides)),
                           [](u64 same) { return same; });
  }

  /// Every `step`th element from `begin` down to `end`, which is left out.
  View slice_backwards(u64 axis, i64 begin, i64 end, u64 step) const {
    if (end < -1 || end > begin || begin >= static_cast<i64>(shape[checked_axis(axis)])) {
      fail<BoundsError>({"the slice from ", begin, " down to ", end, " does not lie within axis ", axis,
                         " of the shape ", list_text(shape), ". It needs -1 <= end <= begin < shape(axis)"});
    }
    return flipped(axis).slice(axis, shape[axis] - 1 - begin, shape[axis] - 1 - end, step);
  }

  View squeezed(u64 axis) const {
    if (shape[checked_axis(axis)] != 1) {
      fail<Error>({"axis ", axis, " of the shape ", list_text(shape),
                   " cannot be dropped, since its extent is not 1. To keep one index of it, use at(axis, index)"});
    }
    View other = *this;
    other.shape.erase(other.shape.begin() + static_cast<std::ptrdiff_t>(axis));
    other.strides.erase(other.strides.begin() + static_cast<std::ptrdiff_t>(axis));
    return with_directions(std::move(other), [&](u64 old) { return old - (old > axis); });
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
    return with_directions(std::move(other), [&](u64 old) { return old + (old >= axis); });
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
    return with_directions(strided(storage, 0, std::move(wanted), std::move(steps)),
                           [&](u64 axis) { return added + axis; });
  }

  /// From the last axis on, the old axes are merged into runs with one stride and direction, and the new axes cut
  /// those up.
  View reshaped(std::vector<u64> wanted) const {
    if (count_of(wanted) != count_of(shape)) {
      fail<BoundsError>({"the shape ", list_text(wanted), " has ", count_of(wanted), " elements, but the view, of ",
                         list_text(shape), ", has ", count_of(shape), ". A reshape keeps them all"});
    }
    if (count_of(shape) == 0) return row_major(storage, std::move(wanted));
    std::vector<u64> steps(wanted.size()), backwards;
    bool is_run_reversed = false;
    u64 left = 1, step = 1;  // what remains of the current run, and the stride of its next part
    std::size_t old = shape.size();
    for (std::size_t axis = wanted.size(); axis-- > 0;) {
      while (left % wanted[axis] != 0) {
        if (shape[--old] == 1) continue;
        if (left == 1) {
          step = strides[old];
          is_run_reversed = reversed.has(old);
        }
        if (strides[old] != step * left || reversed.has(old) != is_run_reversed) {
          fail<Error>({"a view of shape ", list_text(shape), " and strides ", strides_text(), " cannot take the shape ",
                       list_text(wanted), " without a copy. Copy it to a new buffer with ops::copy, and view that"});
        }
        left *= shape[old];
      }
      steps[axis] = step;
      step *= wanted[axis];
      left /= wanted[axis];
      if (is_run_reversed) backwards.push_back(axis);
    }
    return strided(storage, 0, std::move(wanted), std::move(steps), backwards);
  }

  /// The same memory with one more axis, along which each element is cut into `parts`.
  View split(u64 parts) const {
    View other{storage.split(parts), shape, strides, reversed};
    for (u64& stride : other.strides) stride *= parts;
    other.shape.push_back(parts);
    other.strides.push_back(1);
    return other;
  }
};

}  // namespace cube::detail
