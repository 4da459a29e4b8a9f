// Tile, and the two functions on which all element-wise work is built: map and for_each.
#pragma once

#include <cube/lang/values/variable.hpp>
#include <cube/tiles/record.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace cube {

namespace tiles {
template <concepts::ElementType T>
class Tile;
}

namespace detail {

template <class X>
inline constexpr bool is_tile = false;
template <class T>
inline constexpr bool is_tile<tiles::Tile<T>> = true;

/// What the function of a `map` gets for one of its operands.
template <class X>
struct ElementOf : std::type_identity<X> {};
template <class T>
struct ElementOf<tiles::Tile<T>> : std::type_identity<proxy::Value<T>> {};

}  // namespace detail

namespace concepts {

template <class X>
concept AnyTile = detail::is_tile<std::remove_cvref_t<X>>;
/// A host number or a device scalar, which stands for every element of a tile.
template <class X>
concept ScalarOperand = Operand<X> && !detail::operand_type<X>().is_vector();
template <class X>
concept TileOperand = AnyTile<X> || ScalarOperand<X>;
/// Tiles and scalars, of which at least one is a tile.
template <class... X>
concept TileOperands = (AnyTile<X> || ...) && (TileOperand<X> && ...);
/// A function that takes one element of each of these operands.
template <class F, class... X>
concept ElementFunction = std::invocable<const F&, typename detail::ElementOf<X>::type...>;

}  // namespace concepts

namespace detail {

template <class T>
record::TileValue value_of(const tiles::Tile<T>& tile) {
  return Access::state(tile).read();
}

template <class X>
decltype(auto) element_or_scalar(const X& operand, ir::Value element) {
  if constexpr (is_tile<X>) {
    return typename ElementOf<X>::type(element);
  } else {
    return operand;
  }
}

/// Records a tile_map that calls `visit` with one element of each operand. `T` is void if it has no result.
template <class T, class Visit, class... X>
record::TileValue visit_elements(const Visit& visit, const X&... operands) {
  const auto read = []<class Y>(const Y& operand) {
    if constexpr (is_tile<Y>) {
      return value_of(operand);
    } else {
      return record::TileValue{};
    }
  };
  const record::TileValue tiles[] = {read(operands)...};
  std::vector<ir::Type> results;
  if constexpr (!std::is_void_v<T>) results.push_back(record::ir_type(declared_type<T>));
  const record::TileShape shape = record::common_shape({tiles, sizeof...(X)});
  return record::per_element(ir::Op::tile_map, shape.attributes(), results, [&] {
    ir::Value elements[sizeof...(X)];
    for (std::size_t i = 0; i < sizeof...(X); ++i) {
      if (tiles[i].value) elements[i] = record::element_of(tiles[i]);
    }
    return [&]<std::size_t... i>(std::index_sequence<i...>) {
      return visit(element_or_scalar(operands, elements[i])...);
    }
    (std::index_sequence_for<X...>());
  });
}

template <class T>
tiles::Tile<T> make_tile(const record::TileValue& value) {
  return Access::make<tiles::Tile<T>>(value);
}

}  // namespace detail

namespace proxy {

/// Operators cannot have default arguments, so they learn the user's line from the conversion to this type.
template <class X>
struct Located {
  Located(const X& given, SourceLocation at = SourceLocation::here()) : operand(given) { Trace::current(at); }

  const X& operand;
};

}  // namespace proxy

namespace tiles {

/// The tile of `function(x...)` for each position. Tiles are broadcast to one shape, and a scalar is passed as it is.
/// The function is ordinary kernel code. It may branch, loop and read memory, but not write.
template <class F, class... X>
requires concepts::TileOperands<X...> && concepts::ElementFunction<F, X...>
auto map(const F& function, X... operands) {
  using Result = std::invoke_result_t<const F&, typename detail::ElementOf<X>::type...>;
  static_assert(concepts::ScalarOperand<Result>,
                "cube: the function of a tile's map must return one scalar. For one without a result, use for_each");
  if constexpr (concepts::ScalarOperand<Result>) {
    const auto visit = [&](const auto&... elements) { return detail::recorded(function(elements...)); };
    return detail::make_tile<value_t<Result>>(detail::visit_elements<value_t<Result>>(visit, operands...));
  }
}

/// Calls `function(x...)` exactly once for each position, in no particular order. It may write to memory.
template <class F, class... X>
requires concepts::TileOperands<X...> && concepts::ElementFunction<F, X...>
void for_each(const F& function, X... operands) {
  const auto visit = [&](const auto&... elements) {
    function(elements...);
    return ir::Value{};
  };
  detail::visit_elements<void>(visit, operands...);
}

/// A matrix that a whole cube holds, with extents that are powers of two. It is a variable: a copy is a new one, and it
/// may be assigned in branches and loops.
template <concepts::ElementType T>
class Tile {
  using Count = proxy::Count;

 public:
  using value_type = T;

  /// All elements are zero.
  Tile(Count rows, Count columns, SourceLocation at = SourceLocation::here())
      : Tile(filled({rows, columns}, detail::Trace::current(at).zero(detail::record::ir_type(type)))) {}
  template <concepts::ScalarOperand X>
  Tile(Count rows, Count columns, X value, SourceLocation at = SourceLocation::here())
      : Tile(filled({rows, columns}, recorded_at(value, at))) {}

  Tile(const Tile& other, SourceLocation at = SourceLocation::here()) : Tile(converted(other, at)) {}
  /// The elements convert as scalars do: only where no value can be lost.
  template <class U>
  Tile(const Tile<U>& other, SourceLocation at = SourceLocation::here()) : Tile(converted(other, at)) {}
  ~Tile() = default;

  Tile& operator=(const Tile& other) {  // NOLINT(bugprone-unhandled-self-assignment): a read, then a write
    state_.write(other.state_.read());
    return *this;
  }
  /// Sets all elements.
  template <concepts::ScalarOperand X>
  Tile& operator=(X value) {
    state_.write(detail::record::filled_tile(state_.shape(), detail::recorded_as<T>(value)));
    return *this;
  }

  u32 rows() const { return state_.shape().rows; }
  u32 columns() const { return state_.shape().columns; }

  explicit operator bool() const {
    static_assert(detail::never<T>,
                  "cube: a tile has many elements, so no branch can take it as its condition. "
                  "Write select(c, a, b), or if_(tile_any(c), [&] { ... })");
    return false;
  }

  // Two tiles may not match, so an operator with a tile on its right learns the user's line. It is a friend so that `T`
  // need not be deduced. elementwise.hpp has the others.
#define CUBE_TILE_OPERATOR(symbol)                                                            \
  template <concepts::TileOperand A>                                                          \
  friend auto operator symbol(A a, proxy::Located<Tile> b) {                                  \
    return tiles::map([](const auto& x, const auto& y) { return x symbol y; }, a, b.operand); \
  }
#define CUBE_TILE_ARITHMETIC(symbol, compound, op)                                                \
  CUBE_TILE_OPERATOR(symbol)                                                                      \
  template <class U>                                                                              \
  friend Tile<U>& operator compound(Tile<U>& a, proxy::Located<Tile> b) {                         \
    return a = tiles::map([](const auto& x, const auto& y) { return x symbol y; }, a, b.operand); \
  }
  CUBE_DETAIL_BINARY_OPERATORS(CUBE_TILE_ARITHMETIC)
  CUBE_TILE_OPERATOR(<)
  CUBE_TILE_OPERATOR(<=)
  CUBE_TILE_OPERATOR(>)
  CUBE_TILE_OPERATOR(>=)
#undef CUBE_TILE_ARITHMETIC
#undef CUBE_TILE_OPERATOR

 private:
  friend detail::Access;
  using TileValue = detail::record::TileValue;
  static constexpr detail::OperandType type = detail::declared_type<T>;

  explicit Tile(const TileValue& value) : state_(type, value) {}

  template <class X>
  static ir::Value recorded_at(const X& x, SourceLocation at) {
    detail::Trace::current(at);
    return detail::recorded_as<T>(x);
  }

  static TileValue filled(proxy::Extents extents, ir::Value x) {
    return detail::record::filled_tile(detail::record::TileShape::checked(extents), x);
  }

  template <class U>
  static TileValue converted(const Tile<U>& other, SourceLocation at) {
    detail::Trace::current(at);
    if constexpr (std::same_as<U, T>) {
      return other.state_.read();
    } else {
      return detail::visit_elements<T>([](const proxy::Value<U>& x) { return detail::recorded_as<T>(x); }, other);
    }
  }

  detail::record::TileVariable state_;
};

/// A column of the numbers from 0 to `count - 1`: the row of each element.
inline Tile<u32> row_indices(proxy::Count count, SourceLocation at = SourceLocation::here()) {
  detail::Trace::current(at);
  return detail::make_tile<u32>(detail::record::index_tile(detail::record::TileShape::checked({count, 1}).rows, 0));
}

/// A row of the numbers from 0 to `count - 1`: the column of each element.
inline Tile<u32> column_indices(proxy::Count count, SourceLocation at = SourceLocation::here()) {
  detail::Trace::current(at);
  return detail::make_tile<u32>(detail::record::index_tile(detail::record::TileShape::checked({1, count}).columns, 1));
}

template <class T>
Tile<T> transpose(const Tile<T>& tile, SourceLocation at = SourceLocation::here()) {
  detail::Trace::current(at);
  return detail::make_tile<T>(detail::record::transposed(detail::value_of(tile)));
}

/// Repeats the tile along its axes of one element.
template <class T>
Tile<T> broadcast(const Tile<T>& tile, proxy::Extents shape, SourceLocation at = SourceLocation::here()) {
  Tile<T> result(shape.rows, shape.columns, at);
  return result = tiles::map([](const auto& x, const auto&) { return x; }, tile, result);
}

}  // namespace tiles
}  // namespace cube
