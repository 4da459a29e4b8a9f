// SharedTile: a matrix in shared memory, in the layout that the tensor cores and the copy units want.
#pragma once

#include <cube/lang/tensor_cores/record_tile.hpp>
#include <cube/lang/values/element.hpp>

namespace cube {

/// A handle, like a Slice. Its rows are swizzled, so that neither a row nor a column of 16-byte chunks has a bank
/// conflict. It starts uninitialized.
template <detail::TileElement T>
class SharedTile {
  using Count = detail::proxy::Count;
  using Index = detail::proxy::Index;

 public:
  /// A multiple of 8 rows, each of a multiple of 32 bytes. With several stages, it is that many matrices.
  SharedTile(Count rows, Count columns, Count stages = 1, SourceLocation at = SourceLocation::here())
      : window_(detail::record::Tile::allocate(detail::scalar_of<T>(), {rows, columns}, stages, at)) {}

  u32 rows() const { return window_.shape().row; }
  u32 columns() const { return window_.shape().column; }

  detail::proxy::Element<T> operator()(Index row, Index column) const {
    return detail::proxy::Element<T>(window_.at(row.value, column.value));
  }

  SharedTile stage(Index number) const { return SharedTile(window_.stage(number.value)); }

  /// Of the equal parts of this size into which it can be cut, the one in row `i` and column `j` of parts.
  SharedTile part(detail::proxy::Extents size, Index i, Index j) const {
    return SharedTile(window_.part(size, i.value, j.value));
  }

  /// The same memory, with rows for columns.
  [[nodiscard]] SharedTile transpose() const {
    SharedTile other = *this;
    other.window_.is_transposed = !window_.is_transposed;
    return other;
  }

 private:
  friend detail::Access;
  explicit SharedTile(const detail::record::Tile& tile) : window_(tile) {}

  detail::record::Tile window_;
};

}  // namespace cube
