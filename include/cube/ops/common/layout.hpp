// Layout: the shape and strides of a view, and the rearrangements that let a kernel walk it with few axes and wide
// accesses.
#pragma once

#include <algorithm>
#include <cube/ops/common/hardware.hpp>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

namespace cube::ops::detail {

/// A shape, or strides.
using Shape = std::vector<u64>;
/// Axes by their numbers, outermost first.
using AxisOrder = std::vector<u64>;

inline u64 element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), u64{1}, std::multiplies());
}

/// As in NumPy: the shapes are matched from the last axis, and an extent of 1 is repeated.
inline bool broadcasts_to(const Shape& from, const Shape& to) {
  const auto matches = [](u64 given, u64 wanted) { return given == 1 || given == wanted; };
  return from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), matches);
}

/// The shape to which all of these broadcast, if there is one.
inline Shape common_shape(const std::vector<Shape>& shapes) {
  Shape common;
  for (const Shape& shape : shapes) {
    if (shape.size() > common.size()) common.insert(common.begin(), shape.size() - common.size(), 1);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (u64& extent = common[axis + common.size() - shape.size()]; extent == 1) extent = shape[axis];
    }
  }
  return common;
}

/// Whether an axis of stride `a` is nearer to contiguous than one of stride `b`. A stride of 0 counts as the largest,
/// since such an axis repeats an element and is best walked outermost.
inline bool is_inner_stride(u64 a, u64 b) { return a != 0 && (b == 0 || a < b); }

struct Layout {
  u64 origin = 0;  ///< the lowest address, counted in elements
  Shape shape, strides;

  Layout() = default;
  /// It throws for a reversed view, so that no plan can take one for a forward view.
  template <class T>
  explicit Layout(const TensorView<T>& view)
      : origin(view.address() / sizeof(T)), shape(view.shape()), strides(view.strides()) {}

  /// Which elements a view holds, whatever its directions.
  template <class T>
  static Layout unflipped(const TensorView<T>& view) {
    return view.is_reversed() ? Layout(view.unflipped()) : Layout(view);
  }
  /// With negative strides in two's complement, for a kernel that finds its elements through `offset_along`.
  /// Coalescing, broadcasting and the tests of alignment hold for those too, but `memory_order` and `repeats_elements`
  /// do not.
  template <class T>
  static Layout with_signs(const TensorView<T>& view) {
    Layout layout = unflipped(view);
    for (u64 axis = 0; view.is_reversed() && axis < layout.rank(); ++axis) {
      if (view.is_reversed(axis)) layout.flip(axis);
    }
    return layout;
  }

  bool operator==(const Layout&) const = default;

  std::size_t rank() const { return shape.size(); }
  u64 count() const { return element_count(shape); }

  /// A view of the same memory with this shape and these strides.
  template <class T>
  TensorView<T> applied_to(const TensorView<T>& memory) const {
    return memory.buffer().view(shape, std::vector<i64>(strides.begin(), strides.end()));
  }

  void flip(u64 axis) { strides[axis] = 0 - strides[axis]; }

  void add_axis(u64 extent, u64 stride) {
    shape.push_back(extent);
    strides.push_back(stride);
  }

  /// These axes, and then those of `inner`.
  Layout followed_by(const Layout& inner) const {
    Layout both = *this;
    for (std::size_t axis = 0; axis < inner.rank(); ++axis) both.add_axis(inner.shape[axis], inner.strides[axis]);
    return both;
  }

  /// Only the axes that are named, in that order.
  Layout with_axes(const AxisOrder& order) const {
    Layout picked;
    picked.origin = origin;
    for (const u64 axis : order) picked.add_axis(shape[axis], strides[axis]);
    return picked;
  }

  Layout without_axis(u64 axis) const {
    Layout rest = *this;
    rest.shape.erase(rest.shape.begin() + static_cast<std::ptrdiff_t>(axis));
    rest.strides.erase(rest.strides.begin() + static_cast<std::ptrdiff_t>(axis));
    return rest;
  }

  /// The axes from the outermost in memory to the innermost. Those of equal strides keep their order.
  AxisOrder memory_order() const {
    AxisOrder order(rank());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, [&](u64 a, u64 b) {
      return strides[a] == strides[b] ? a < b : is_inner_stride(strides[b], strides[a]);
    });
    return order;
  }

  /// Merges neighbouring axes that are one run in all of the layouts, which have the same shape, and drops the axes
  /// of extent 1. That may leave no axis at all.
  static void coalesce_together(std::span<Layout* const> layouts) {
    std::size_t kept = 0;
    for (std::size_t axis = 0; axis < layouts[0]->rank(); ++axis) {
      const u64 extent = layouts[0]->shape[axis];
      if (extent == 1) continue;
      const bool merges = kept != 0 && std::ranges::all_of(layouts, [&](const Layout* layout) {
                            return layout->strides[kept - 1] == extent * layout->strides[axis];
                          });
      if (!merges) ++kept;
      for (Layout* const layout : layouts) {
        layout->shape[kept - 1] = merges ? layout->shape[kept - 1] * extent : extent;
        layout->strides[kept - 1] = layout->strides[axis];
      }
    }
    for (Layout* const layout : layouts) {
      layout->shape.resize(kept);
      layout->strides.resize(kept);
    }
  }

  /// The same elements in the same order, on as few axes as possible, but at least one.
  Layout coalesced() const {
    Layout fewer = *this;
    Layout* const only[] = {&fewer};
    coalesce_together(only);
    if (fewer.rank() == 0) fewer.add_axis(1, 1);
    return fewer;
  }

  /// To a shape that `broadcasts_to` allows.
  Layout broadcast(const Shape& wanted) const {
    Layout result = with_axes({});
    const std::size_t added = wanted.size() - rank();
    for (std::size_t axis = 0; axis < wanted.size(); ++axis)
      result.add_axis(wanted[axis], axis < added || shape[axis - added] == 1 ? 0 : strides[axis - added]);
    return result;
  }

  bool has_zero_stride() const {
    for (std::size_t axis = 0; axis < rank(); ++axis) {
      if (strides[axis] == 0 && shape[axis] > 1) return true;
    }
    return false;
  }

  /// Whether two coordinates lead to the same element.
  bool repeats_elements() const {
    if (count() == 0) return false;
    if (has_zero_stride()) return true;
    // If each stride steps over all that the axes inside it cover, no element repeats.
    const Layout sorted = with_axes(memory_order()).coalesced();
    u64 span = 1;
    bool is_nested = true;
    for (std::size_t axis = sorted.rank(); axis-- > 0;) {
      is_nested &= sorted.strides[axis] >= span;
      span += (sorted.shape[axis] - 1) * sorted.strides[axis];
    }
    if (is_nested || sorted.count() > span) return !is_nested;

    // Axes that interleave are rare, so visiting every element is acceptable.
    std::vector<bool> is_taken(span);
    for (u64 position = 0, total = sorted.count(); position < total; ++position) {
      u64 offset = 0, rest = position;
      for (std::size_t axis = sorted.rank(); axis-- > 0; rest /= sorted.shape[axis])
        offset += rest % sorted.shape[axis] * sorted.strides[axis];
      if (is_taken[offset]) return true;
      is_taken[offset] = true;
    }
    return false;
  }

  /// Whether the last axis is contiguous, and each row starts at an aligned vector of `width` elements.
  bool has_aligned_rows(u32 width) const {
    u64 starts = origin;
    for (std::size_t axis = 0; axis + 1 < rank(); ++axis) starts |= shape[axis] > 1 ? strides[axis] : 0;
    return strides.back() == 1 && starts % width == 0;
  }

  /// Whether the elements, cut into runs of `width` in row-major order, have no run that crosses the end of a row.
  bool has_whole_runs(u32 width) const { return rank() == 1 || shape.back() % width == 0; }
  /// Whether each such run is also an aligned vector.
  bool has_vectors(u32 width) const { return has_whole_runs(width) && has_aligned_rows(width); }
};

/// The view, broadcast to `shape`, with as few axes before its last as possible, but at least one. An axis of extent 1
/// gets a fixed stride, since a kernel is specialized for the last stride and the vector width must divide the others.
template <class T>
TensorView<T> as_rows(const TensorView<T>& view, const Shape& shape) {
  const Layout whole = Layout(view).broadcast(shape);
  const u64 last = whole.rank() - 1;
  Layout rows = whole.without_axis(last).coalesced().followed_by(whole.with_axes({last}));
  if (rows.shape[0] == 1) rows.strides[0] = 0;
  if (shape.back() == 1) rows.strides.back() = 1;
  return rows.applied_to(view);
}
template <class T>
TensorView<T> as_rows(const TensorView<T>& view) {
  return as_rows(view, view.shape());
}

}  // namespace cube::ops::detail
