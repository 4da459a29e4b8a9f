// Fragment: a matrix that is spread over the registers of a plane.
#pragma once

#include <cube/lang/tensor_cores/record_fragment.hpp>
#include <cube/lang/tensor_cores/shared_tile.hpp>
#include <cube/lang/values/containers.hpp>

namespace cube {

/// A matrix's part in `sum += a * b`, which decides its layout: `Role::a`, `Role::b` or `Role::sum`.
using Role = ir::Role;

/// A variable, which starts as zeros and is copied like one. All 32 units of a plane must load and store it together.
template <Role role, detail::TileElement T>
requires(role == Role::sum || detail::Factor<T>) class Fragment {
  using Count = detail::proxy::Count;
  using SourceLocation = SourceLocation;

 public:
  /// Multiples of one instruction's shape: 16 by K for `a`, K by 8 for `b` and 16 by 8 for `sum`, where K elements
  /// take 32 bytes.
  Fragment(Count rows, Count columns, SourceLocation at = SourceLocation::here())
      : window_(role, detail::scalar_of<T>(), {rows, columns}, at) {
    window_.fill(detail::Trace::current().zero(ir::Type::of(detail::scalar_of<T>())));
  }
  Fragment(const Fragment& other, SourceLocation at = SourceLocation::here())
      : window_(role, detail::scalar_of<T>(), {other.rows(), other.columns()}, at) {
    window_.assign(other.window_);
  }
  Fragment& operator=(const Fragment& other) {  // NOLINT(bugprone-unhandled-self-assignment): reads, then writes
    window_.assign(other.window_);
    return *this;
  }
  ~Fragment() = default;

  u32 rows() const { return window_.rows; }
  u32 columns() const { return window_.columns; }
  /// How many elements each unit holds.
  u32 size() const { return window_.size(); }

  /// One of this unit's elements. With a device index, the fragment cannot stay in registers.
  detail::proxy::Element<T> operator[](detail::proxy::Index k) {
    return detail::proxy::Element<T>(window_.at(k.value));
  }
  detail::proxy::Element<const T> operator[](detail::proxy::Index k) const {
    return detail::proxy::Element<const T>(window_.at(k.value));
  }
  /// Where in the matrix this unit's element `k` lies.
  detail::proxy::Value<u32> row(Count k, SourceLocation at = SourceLocation::here()) const {
    return here(at).coordinate(k, &ir::Position::row);
  }
  detail::proxy::Value<u32> column(Count k, SourceLocation at = SourceLocation::here()) const {
    return here(at).coordinate(k, &ir::Position::column);
  }

  template <detail::Operand X>
  void fill(X x, SourceLocation at = SourceLocation::here()) {
    here(at).fill(detail::recorded_as<T>(x));
  }

  /// The tile has the fragment's shape.
  void load(const SharedTile<T>& tile, SourceLocation at = SourceLocation::here()) {
    here(at).exchange(detail::Access::window(tile), true);
  }
  void store(const SharedTile<T>& tile, SourceLocation at = SourceLocation::here()) const {
    here(at).exchange(detail::Access::window(tile), false);
  }

  /// Each element is an access to the tensor, and is checked as the kernel's Bounds say.
  void load(const Tensor<const T>& tensor, detail::proxy::Corner corner, SourceLocation at = SourceLocation::here()) {
    here(at).exchange(detail::Access::window(tensor), detail::Access::axes(tensor), corner, true);
  }
  void store(const Tensor<T>& tensor, detail::proxy::Corner corner, SourceLocation at = SourceLocation::here()) const {
    here(at).exchange(detail::Access::window(tensor), detail::Access::axes(tensor), corner, false);
  }

 private:
  friend detail::Access;

  const detail::record::Matrix& here(SourceLocation at) const {
    detail::Trace::current(at);
    return window_;
  }

  detail::record::Matrix window_;
};

}  // namespace cube
