// dot: the matrix product of two tiles.
#pragma once

#include <cube/tiles/tile.hpp>
#include <type_traits>

namespace cube::tiles {

/// The type in which products of `T` are summed: `T` itself, or `f32` or `i32` for one of fewer than 32 bits.
template <concepts::ElementType T>
using sum_t = std::conditional_t<bytes_of(detail::declared_type<T>.scalar) >= 4, T,
                                 std::conditional_t<concepts::SmallFloat<T>, f32, i32>>;

enum class Precision : u8 {
  full,
  tf32,  ///< The last 13 bits of `f32` operands may be ignored, which lets the tensor cores multiply them.
};

/// `accumulator + a * b`, for an `a` of m by k and a `b` of k by n.
template <class A, class B, class S>
Tile<S> dot(const Tile<A>& a, const Tile<B>& b, const Tile<S>& accumulator, Precision precision = Precision::full,
            SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  static_assert(std::same_as<A, B> && !std::same_as<A, bool>,
                "cube: dot needs two tiles of numbers of one type. Convert one with cast<T>(tile)");
  static_assert(std::same_as<S, sum_t<A>>,
                "cube: the accumulator of dot must be f32 for small floats, i32 for small integers, and else of the "
                "operands' type. Declare it as Tile<sum_t<T>>");
  Trace::current(at);
  const record::TileValue operands[] = {value_of(a), value_of(b), value_of(accumulator)};
  return make_tile<S>(record::dot(operands[0], operands[1], operands[2], precision == Precision::tf32));
}

template <class A, class B>
Tile<sum_t<A>> dot(const Tile<A>& a, const Tile<B>& b, Precision precision = Precision::full,
                   SourceLocation at = SourceLocation::here()) {
  return tiles::dot(a, b, Tile<sum_t<A>>(a.rows(), b.columns(), at), precision, at);
}

}  // namespace cube::tiles
