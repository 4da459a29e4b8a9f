// Reductions and scans of tiles: of each row, of each column, and of all elements.
#pragma once

#include <cube/lang/math.hpp>
#include <cube/lang/plane.hpp>
#include <cube/tiles/tile.hpp>

namespace cube {
namespace detail {

template <class T, class F>
tiles::Tile<T> combine_along(ir::Op op, const tiles::Tile<T>& tile, u8 axis, const F& combine, SourceLocation at) {
  Trace::current(at);
  return make_tile<T>(record::combine_along(op, value_of(tile), axis, untyped_combiner<T>(combine)));
}

template <ir::Op op>
inline constexpr auto combine_with = [](const auto& a, const auto& b) { return detail::apply<op>(a, b); };

}  // namespace detail

namespace tiles {

/// A column with the result for each row. `combine(a, b)` must be associative and commutative.
template <class T, concepts::Combines<T> F>
Tile<T> row_reduce(const Tile<T>& tile, const F& combine, SourceLocation at = SourceLocation::here()) {
  return detail::combine_along(ir::Op::tile_reduce, tile, 1, combine, at);
}

/// A row with the result for each column.
template <class T, concepts::Combines<T> F>
Tile<T> column_reduce(const Tile<T>& tile, const F& combine, SourceLocation at = SourceLocation::here()) {
  return detail::combine_along(ir::Op::tile_reduce, tile, 0, combine, at);
}

/// The result for all elements, as a scalar that is the same in every unit.
template <class T, concepts::Combines<T> F>
proxy::Value<T> tile_reduce(const Tile<T>& tile, const F& combine, SourceLocation at = SourceLocation::here()) {
  const Tile<T> total = tiles::column_reduce(tiles::row_reduce(tile, combine, at), combine, at);
  return proxy::Value<T>(detail::record::only_element(detail::value_of(total)));
}

/// Each element is combined with those before it in its row. `combine(earlier, later)` must be associative.
template <class T, concepts::Combines<T> F>
Tile<T> row_scan(const Tile<T>& tile, const F& combine, SourceLocation at = SourceLocation::here()) {
  return detail::combine_along(ir::Op::tile_scan, tile, 1, combine, at);
}

template <class T, concepts::Combines<T> F>
Tile<T> column_scan(const Tile<T>& tile, const F& combine, SourceLocation at = SourceLocation::here()) {
  return detail::combine_along(ir::Op::tile_scan, tile, 0, combine, at);
}

#define CUBE_COMBINE(name, general, op)                                        \
  template <class T>                                                           \
  auto name(const Tile<T>& tile, SourceLocation at = SourceLocation::here()) { \
    return tiles::general(tile, detail::combine_with<ir::Op::op>, at);         \
  }
CUBE_COMBINE(row_sum, row_reduce, add)
CUBE_COMBINE(row_min, row_reduce, min)
CUBE_COMBINE(row_max, row_reduce, max)
CUBE_COMBINE(column_sum, column_reduce, add)
CUBE_COMBINE(column_min, column_reduce, min)
CUBE_COMBINE(column_max, column_reduce, max)
CUBE_COMBINE(tile_sum, tile_reduce, add)
CUBE_COMBINE(tile_min, tile_reduce, min)
CUBE_COMBINE(tile_max, tile_reduce, max)
CUBE_COMBINE(row_inclusive_sum, row_scan, add)
CUBE_COMBINE(column_inclusive_sum, column_scan, add)
#undef CUBE_COMBINE

inline proxy::Value<bool> tile_any(const Tile<bool>& tile, SourceLocation at = SourceLocation::here()) {
  return tiles::tile_reduce(tile, detail::combine_with<ir::Op::bit_or>, at);
}

inline proxy::Value<bool> tile_all(const Tile<bool>& tile, SourceLocation at = SourceLocation::here()) {
  return tiles::tile_reduce(tile, detail::combine_with<ir::Op::bit_and>, at);
}

}  // namespace tiles
}  // namespace cube
