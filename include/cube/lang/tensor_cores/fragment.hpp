// Fragment: a matrix that is spread over the registers of a plane.
#pragma once

#include <cube/lang/tensor_cores/record_fragment.hpp>
#include <cube/lang/tensor_cores/shared_tile.hpp>
#include <cube/lang/values/containers.hpp>

namespace cube {

/// Which operand of `sum += a * b` a matrix is, which decides its layout: `Role::a`, `Role::b` or `Role::sum`.
using Role = ir::Role;

/// A variable, which starts as zeros and is copied like one. All units of a plane must load and store it together.
template <Role role, concepts::TileElement T>
requires(role == Role::sum || concepts::MmaOperand<T>) class Fragment {
  using Count = proxy::Count;
  using Transfer = detail::record::Transfer;

 public:
  /// The sizes are multiples of those in `target().mma_shape<T>()`: m by k for `a`, k by n for `b`, and m by n for
  /// `sum`.
  Fragment(Count rows, Count columns, SourceLocation at = SourceLocation::here())
      : state_(role, detail::scalar_of<T>(), {rows, columns}, at) {
    state_.fill(detail::Trace::current().zero(ir::Type::of(detail::scalar_of<T>())));
  }
  Fragment(const Fragment& other, SourceLocation at = SourceLocation::here())
      : state_(role, detail::scalar_of<T>(), {other.rows(), other.columns()}, at) {
    state_.assign(other.state_);
  }
  Fragment& operator=(const Fragment& other) {  // NOLINT(bugprone-unhandled-self-assignment): reads, then writes
    state_.assign(other.state_);
    return *this;
  }
  ~Fragment() = default;

  u32 rows() const { return state_.rows; }
  u32 columns() const { return state_.columns; }
  /// How many elements each unit holds.
  u32 size() const { return state_.size(); }

  /// One of this unit's elements. With a device index, the fragment cannot stay in registers.
  proxy::Element<T> operator[](proxy::Index k) { return proxy::Element<T>(state_.at(k.value)); }
  proxy::Element<const T> operator[](proxy::Index k) const { return proxy::Element<const T>(state_.at(k.value)); }
  /// Where in the matrix this unit's element `k` lies.
  proxy::Value<u32> row(Count k, SourceLocation at = SourceLocation::here()) const {
    return state_at(at).coordinate(k, &ir::Position::row);
  }
  proxy::Value<u32> column(Count k, SourceLocation at = SourceLocation::here()) const {
    return state_at(at).coordinate(k, &ir::Position::column);
  }

  template <concepts::Operand X>
  void fill(X x, SourceLocation at = SourceLocation::here()) {
    state_at(at).fill(detail::recorded_as<T>(x));
  }

  /// The tile has the fragment's shape.
  void load(const SharedTile<T>& tile, SourceLocation at = SourceLocation::here()) {
    state_at(at).transfer(detail::Access::state(tile), Transfer::load);
  }
  void store(const SharedTile<T>& tile, SourceLocation at = SourceLocation::here()) const {
    state_at(at).transfer(detail::Access::state(tile), Transfer::store);
  }

  /// Each element is an access to the tensor, and is checked as the kernel's Bounds say.
  void load(const Tensor<const T>& tensor, proxy::Corner corner, SourceLocation at = SourceLocation::here()) {
    state_at(at).transfer(detail::Access::state(tensor), detail::Access::axes(tensor), corner, Transfer::load);
  }
  void store(const Tensor<T>& tensor, proxy::Corner corner, SourceLocation at = SourceLocation::here()) const {
    state_at(at).transfer(detail::Access::state(tensor), detail::Access::axes(tensor), corner, Transfer::store);
  }

 private:
  friend detail::Access;

  /// Also makes `at` the line of the nodes that are recorded next.
  const detail::record::FragmentState& state_at(SourceLocation at) const {
    detail::Trace::current(at);
    return state_;
  }

  detail::record::FragmentState state_;
};

/// Converts each element, within the units' registers. `cast<Role::a, f16>(sum)` feeds one product into the next.
template <Role role, concepts::TileElement T, Role from, class U>
Fragment<role, T> cast(const Fragment<from, U>& fragment, SourceLocation at = SourceLocation::here()) {
  Fragment<role, T> converted(fragment.rows(), fragment.columns(), at);
  detail::Access::state(converted).convert(detail::Access::state(fragment));
  return converted;
}

}  // namespace cube
