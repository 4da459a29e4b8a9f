// SharedTile: a matrix in shared memory, in the layout that the tensor cores and TMA need.
#pragma once

#include <cube/lang/tensor_cores/record_tile.hpp>
#include <cube/lang/values/element.hpp>

namespace cube {

/// Like a Slice, it refers to memory. Its rows are swizzled, so that neither a row nor a column of 16-byte chunks has a
/// bank conflict. It starts uninitialized.
template <concepts::TileElement T>
class SharedTile {
  using Count = proxy::Count;
  using Index = proxy::Index;

 public:
  /// A multiple of 8 rows, each of a multiple of 32 bytes. With several stages, it is that many matrices.
  SharedTile(Count rows, Count columns, Count stages = 1, SourceLocation at = SourceLocation::here())
      : state_(detail::record::SharedTileState::allocate(detail::scalar_of<T>(), {rows, columns}, stages, at)) {}

  u32 rows() const { return state_.shape().row; }
  u32 columns() const { return state_.shape().column; }

  proxy::Element<T> operator()(Index row, Index column) const {
    return proxy::Element<T>(state_.at(row.value, column.value));
  }

  SharedTile stage(Index number) const { return SharedTile(state_.stage(number.value)); }

  /// Cuts the tile into a grid of parts of this size, and returns the part in row `i` and column `j` of the grid.
  SharedTile part(proxy::Extents size, Index i, Index j) const {
    return SharedTile(state_.part(size, i.value, j.value));
  }

  /// The same memory, with rows and columns exchanged.
  [[nodiscard]] SharedTile transpose() const {
    SharedTile other = *this;
    other.state_.is_transposed = !state_.is_transposed;
    return other;
  }

 private:
  friend detail::Access;
  explicit SharedTile(const detail::record::SharedTileState& tile) : state_(tile) {}

  detail::record::SharedTileState state_;
};

}  // namespace cube
