// Where a view's elements lie, and the rearrangements that let a kernel walk them in few and wide steps.
#pragma once

#include <algorithm>
#include <cube/ops/arguments.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace cube::ops::detail {

/// The most that one load or store moves.
inline constexpr u32 access_bytes = 16;
/// Of such accesses, in the 32 bytes by which memory moves.
inline constexpr u32 vectors_in_sector = 2;
/// In a cube, unless a kernel needs more.
inline constexpr u32 cube_units = 256;
inline constexpr u32 plane_units = 32;

/// The vector width at which the largest of these types fills an access.
template <class... T>
inline constexpr u32 full_width = [] {
  u64 largest = 1;
  for (const u64 bytes : {sizeof(T)...}) largest = std::max<u64>(largest, bytes);
  return static_cast<u32>(access_bytes / largest);
}();

/// Kernels take bools as bytes, since those can be reinterpreted as vectors.
template <class T>
using stored_t = std::conditional_t<std::is_same_v<T, bool>, u8, T>;

template <Data Handle>
auto stored(const Handle& handle) {
  return retype<stored_t<element_t<Handle>>>(as_view(handle));
}

/// Axes by their numbers, outermost first.
using AxisOrder = std::vector<u64>;

struct Layout {
  Shape shape, strides;
  u64 first = 0;  ///< the address of the first element, counted in elements

  Layout() = default;
  template <class T>
  explicit Layout(const TensorView<T>& view)
      : shape(shape_of(view)), strides(strides_of(view)), first(address_of(view) / sizeof(T)) {}

  std::size_t rank() const { return shape.size(); }
  u64 count() const { return count_of(shape); }

  template <class T>
  TensorView<T> over(const TensorView<T>& memory) const {
    return restride(memory, shape, strides);
  }

  void add_axis(u64 extent, u64 stride) {
    shape.push_back(extent);
    strides.push_back(stride);
  }

  /// These axes, and then those of `inner`.
  Layout around(const Layout& inner) const {
    Layout both = *this;
    for (std::size_t axis = 0; axis < inner.rank(); ++axis) both.add_axis(inner.shape[axis], inner.strides[axis]);
    return both;
  }

  /// Only the axes that are named, in that order.
  Layout along(const AxisOrder& order) const {
    Layout picked = without_axes();
    for (const u64 axis : order) picked.add_axis(shape[axis], strides[axis]);
    return picked;
  }

  /// All but the one axis.
  Layout without(u64 dropped) const {
    Layout rest = *this;
    rest.shape.erase(rest.shape.begin() + static_cast<std::ptrdiff_t>(dropped));
    rest.strides.erase(rest.strides.begin() + static_cast<std::ptrdiff_t>(dropped));
    return rest;
  }

  /// The axes from the largest stride to the smallest. Those that repeat an element go outermost.
  AxisOrder memory_order() const {
    AxisOrder order;
    for (u64 axis = 0; axis < rank(); ++axis) {
      auto place = order.end();
      while (place != order.begin() && strides[place[-1]] - 1 < strides[axis] - 1) --place;
      order.insert(place, axis);
    }
    return order;
  }

  /// The same elements in the same order, on as few axes as can be, and at least one.
  Layout merged() const {
    Layout fewer = without_axes();
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      if (shape[axis] == 1) continue;
      if (fewer.rank() != 0 && fewer.strides.back() == shape[axis] * strides[axis]) {
        fewer.shape.back() *= shape[axis];
        fewer.strides.back() = strides[axis];
      } else {
        fewer.add_axis(shape[axis], strides[axis]);
      }
    }
    if (fewer.rank() == 0) fewer.add_axis(1, 1);
    return fewer;
  }

  /// To a shape that `broadcasts_to` allows.
  Layout broadcast(const Shape& wanted) const {
    Layout spread = without_axes();
    const std::size_t added = wanted.size() - rank();
    for (std::size_t axis = 0; axis < wanted.size(); ++axis)
      spread.add_axis(wanted[axis], axis < added || shape[axis - added] == 1 ? 0 : strides[axis - added]);
    return spread;
  }

  bool has_zero_stride() const {
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      if (strides[axis] == 0 && shape[axis] > 1) return true;
    }
    return false;
  }

  /// Whether the last axis is consecutive, and each of its rows starts at an aligned vector of `width`.
  bool has_aligned_rows(u32 width) const {
    u64 starts = first;
    for (std::size_t axis = 0; axis + 1 < rank(); ++axis) starts |= shape[axis] > 1 ? strides[axis] : 0;
    return strides.back() == 1 && starts % width == 0;
  }

  /// Whether no run of `width` elements from a multiple of that, in row-major order, leaves its row.
  bool has_whole_runs(u32 width) const { return rank() == 1 || shape.back() % width == 0; }
  /// Whether each such run is an aligned vector.
  bool has_vectors(u32 width) const { return has_whole_runs(width) && has_aligned_rows(width); }

 private:
  Layout without_axes() const {
    Layout bare;
    bare.first = first;
    return bare;
  }
};

/// Joins the axes that all the layouts, which have one shape, walk as one. It drops those of one element.
inline void merge_together(const std::vector<Layout*>& layouts) {
  const Layout& first = *layouts[0];
  for (std::size_t axis = first.rank(); axis-- > 0;) {
    const u64 extent = first.shape[axis];
    bool joins = axis + 1 < first.rank();
    for (const Layout* layout : layouts)
      joins = joins && layout->strides[axis] == layout->strides[axis + 1] * layout->shape[axis + 1];
    if (!joins && extent != 1) continue;
    for (Layout* layout : layouts) {
      if (joins) layout->shape[axis + 1] *= extent;
      *layout = layout->without(axis);
    }
  }
}

/// As in NumPy: the shapes are matched from the last axis, and an extent of 1 is repeated.
inline bool broadcasts_to(const Shape& from, const Shape& to) {
  if (from.size() > to.size()) return false;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1 && from[axis] != to[axis + to.size() - from.size()]) return false;
  }
  return true;
}

/// The view, broadcast to `shape`, with as few axes before its last as can be, and at least one. An axis of one element
/// gets a fixed stride, since a kernel is specialized for the last one and a vector width must divide the others.
template <class T>
TensorView<T> as_rows(const TensorView<T>& view, const Shape& shape) {
  const Layout whole = Layout(view).broadcast(shape);
  Layout rows = whole.without(whole.rank() - 1).merged().around(whole.along({whole.rank() - 1}));
  if (rows.shape[0] == 1) rows.strides[0] = 0;
  if (shape.back() == 1) rows.strides.back() = 1;
  return rows.over(view);
}
template <class T>
TensorView<T> as_rows(const TensorView<T>& view) {
  return as_rows(view, shape_of(view));
}

/// Whether two coordinates lead to the same element.
inline bool repeats_elements(const Layout& layout) {
  if (layout.count() == 0) return false;
  if (layout.has_zero_stride()) return true;
  const Layout sorted = layout.along(layout.memory_order()).merged();
  u64 span = 1;
  bool is_nested = true;
  for (std::size_t axis = sorted.rank(); axis-- > 0;) {
    is_nested &= sorted.strides[axis] >= span;
    span += (sorted.shape[axis] - 1) * sorted.strides[axis];
  }
  if (is_nested || sorted.count() > span) return !is_nested;

  // Axes that interleave are rare enough to be walked.
  std::vector<bool> is_taken(span);
  for (u64 position = 0, count = sorted.count(); position < count; ++position) {
    u64 offset = 0, rest = position;
    for (std::size_t axis = sorted.rank(); axis-- > 0; rest /= sorted.shape[axis])
      offset += rest % sorted.shape[axis] * sorted.strides[axis];
    if (is_taken[offset]) return true;
    is_taken[offset] = true;
  }
  return false;
}

/// The output as a view. A Buffer takes the shape of the result, if it has that many elements.
template <Data Out>
auto output_view(const char* name, const Out& out, const Shape& result) {
  auto view = stored(out);
  if constexpr (std::is_same_v<Out, Buffer<element_t<Out>>>) {
    if (out.size() == count_of(result)) view = storage_of(view).view(result);
  } else if (repeats_elements(Layout(view))) {
    refuse(name, {"the output, of shape ", shape_text(view), " and strides ", list_text(strides_of(view)),
                  ", holds some element twice. Give each result a place of its own"});
  }
  return view;
}

/// Whether each element of `in` is the one of `out` at the same coordinates, so that a kernel can work in place.
template <class In, class Out>
bool is_same_place(const TensorView<In>& in, const TensorView<Out>& out) {
  const Layout a = Layout(in).merged(), b = Layout(out).merged();
  return sizeof(In) == sizeof(Out) && a.first == b.first && a.shape == b.shape && a.strides == b.strides;
}

}  // namespace cube::ops::detail
