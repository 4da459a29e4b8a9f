// Mat: a small matrix, stored as its rows.
#pragma once

#include <array>
#include <bit>
#include <cube/geometry/vectors.hpp>
#include <limits>
#include <tuple>

namespace cube {

template <concepts::Coordinate T, std::size_t row_count, std::size_t column_count = row_count>
requires(row_count >= 2 && row_count <= 4) struct Mat {
  BOOST_HANA_DEFINE_STRUCT(Mat, (std::array<Vec<T, column_count>, row_count>, rows));
  bool operator==(const Mat&) const = default;

  static Mat identity() {
    std::array<T, row_count * column_count> numbers{};
    for (std::size_t k = 0; k < std::min(row_count, column_count); ++k) numbers[k * column_count + k] = 1;
    return detail::pack<Mat>(numbers);
  }
};

template <concepts::Coordinate T>
using Mat2 = Mat<T, 2>;
template <concepts::Coordinate T>
using Mat3 = Mat<T, 3>;
template <concepts::Coordinate T>
using Mat4 = Mat<T, 4>;

template <class T, std::size_t row_count, std::size_t column_count, class DetailS, class DetailMaker>
struct proxy::NamedMembers<Mat<T, row_count, column_count>, DetailS, DetailMaker> : StructParts<DetailS> {
  CUBE_DETAIL_NAMED_MEMBERS(rows)
};

template <class T, std::size_t rows, std::size_t columns>
struct detail::Algebra<Mat<T, rows, columns>> : AlgebraTraits<AlgebraKind::matrix, T, rows, columns> {};

namespace concepts {

/// A Mat of the host or of the device.
template <class X>
concept AnyMat = detail::OfKind<X, detail::AlgebraKind::matrix>;
template <class X>
concept SquareMat = AnyMat<X> &&(detail::AlgebraOf<X>::rows == detail::AlgebraOf<X>::columns);
/// A Mat, or a Vec as a column, that `Left` can be multiplied by.
template <class X, class Left>
concept RightFactorFor = (AnyMat<X> || AnyVec<X>)&&std::same_as<detail::component_t<X>, detail::component_t<Left>> &&
                         (detail::AlgebraOf<X>::rows == detail::AlgebraOf<Left>::columns);

}  // namespace concepts

namespace detail {

/// The determinant of the rows and columns whose bits are set, by Laplace's expansion along the first of those rows. On
/// the device, the minors that recur are merged as common subexpressions.
template <std::size_t size, class Number>
Number minor_of(const std::array<Number, size * size>& m, u32 rows, u32 columns) {
  const std::size_t row = std::countr_zero(rows);
  if (std::has_single_bit(rows)) return m[row * size + std::countr_zero(columns)];
  Number sum{};
  bool subtracts = false;
  for (u32 rest = columns; rest != 0; rest &= rest - 1, subtracts = !subtracts) {
    const u32 column = std::countr_zero(rest);
    const Number term = m[row * size + column] * minor_of<size>(m, rows & (rows - 1), columns & ~(1U << column));
    sum = rest == columns ? term : subtracts ? Number(sum - term) : Number(sum + term);
  }
  return sum;
}

/// The power of two that brings a magnitude to about 1. Negating the bits of the exponent takes no division.
template <class T, class Number>
Number scale_to_one(const Number& magnitude) {
  using Word = std::conditional_t<sizeof(T) == sizeof(u32), u32, u64>;
  constexpr Word exponent_bits = std::bit_cast<Word>(std::numeric_limits<T>::infinity());
  constexpr Word twice_the_bias = 2 * std::bit_cast<Word>(T{1});
  const Number limited = detail::min_of<Number>(magnitude, 1 / std::numeric_limits<T>::min());
  if constexpr (DeviceValue<Number>) {
    return cube::bit_cast<T>(twice_the_bias - (cube::bit_cast<Word>(limited) & exponent_bits));
  } else {
    return std::bit_cast<T>(twice_the_bias - (std::bit_cast<Word>(limited) & exponent_bits));
  }
}

/// Scales each line of `m`, a row or a column, so that its largest entry is about 1, and returns the factors.
template <class T, std::size_t size, class Number>
std::array<Number, size> equilibrate(std::array<Number, size * size>& m, std::size_t line_stride,
                                     std::size_t entry_stride) {
  using std::abs;
  std::array<Number, size> factors;
  for (std::size_t line = 0; line < size; ++line) {
    Number* const first = &m[line * line_stride];
    Number largest = abs(*first);
    for (std::size_t k = 1; k < size; ++k) largest = detail::max_of<Number>(largest, abs(first[k * entry_stride]));
    factors[line] = detail::scale_to_one<T>(largest);
    for (std::size_t k = 0; k < size; ++k) first[k * entry_stride] *= factors[line];
  }
  return factors;
}

}  // namespace detail

template <concepts::AnyVec V, concepts::AlgebraicLike<V>... Others>
requires(sizeof...(Others) >= 1 && sizeof...(Others) <= 3) auto from_rows(const V& first, const Others&... others) {
  using Result = Mat<detail::component_t<V>, 1 + sizeof...(Others), detail::AlgebraOf<V>::size>;
  constexpr bool on_device = detail::is_on_device<V, Others...>;
  return detail::Held<Result, on_device>{detail::Held<decltype(Result::rows), on_device>{first, others...}};
}

/// The column `a` times the row `b`.
template <concepts::AnyVec A, concepts::AnyVec B>
requires std::same_as<detail::component_t<A>, detail::component_t<B>>
auto outer(const A& a, const B& b) {
  const auto column = detail::unpack<detail::is_on_device<A>>(a);
  return std::apply([&](const auto&... entry) { return cube::from_rows(b * entry...); }, column);
}

template <concepts::AnyMat A, concepts::RightFactorFor<A> B>
auto operator*(const A& a, const B& b) {
  using namespace detail;
  using T = component_t<A>;
  constexpr std::size_t m = AlgebraOf<A>::rows, k = AlgebraOf<A>::columns, n = AlgebraOf<B>::columns;
  constexpr bool on_device = is_on_device<A, B>;
  const auto left = detail::unpack<on_device>(a);
  const auto right = detail::unpack<on_device>(b);
  std::array<Held<T, on_device>, m * n> product;
  for (std::size_t at = 0; at < m * n; ++at) {
    product[at] = left[at / n * k] * right[at % n];
    for (std::size_t step = 1; step < k; ++step) product[at] += left[at / n * k + step] * right[step * n + at % n];
  }
  if constexpr (AnyVec<B>) {
    return pack<Vec<T, m>>(product);
  } else {
    return pack<Mat<T, m, n>>(product);
  }
}

template <concepts::AnyMat A>
auto transpose(const A& a) {
  constexpr std::size_t rows = detail::AlgebraOf<A>::rows, columns = detail::AlgebraOf<A>::columns;
  const auto from = detail::unpack<detail::is_on_device<A>>(a);
  auto to = from;
  for (std::size_t at = 0; at < from.size(); ++at) to[at % columns * rows + at / columns] = from[at];
  return detail::pack<Mat<detail::component_t<A>, columns, rows>>(to);
}

template <concepts::SquareMat A>
auto determinant(const A& a) {
  constexpr std::size_t size = detail::AlgebraOf<A>::rows;
  return detail::minor_of<size>(detail::unpack<detail::is_on_device<A>>(a), (1U << size) - 1, (1U << size) - 1);
}

/// By Cramer's rule, which needs no branches. Rows and columns are scaled by powers of two first, which rounds nothing
/// and keeps the determinant in range. A singular matrix gives infinities or NaN.
template <concepts::SquareMat A>
requires concepts::RealAlgebraic<A>
auto inverse(const A& a) {
  using T = detail::component_t<A>;
  constexpr std::size_t size = detail::AlgebraOf<A>::rows;
  constexpr u32 all = (1U << size) - 1;
  auto m = detail::unpack<detail::is_on_device<A>>(a);
  const auto row_factors = detail::equilibrate<T, size>(m, size, 1);
  const auto column_factors = detail::equilibrate<T, size>(m, 1, size);
  const detail::Held<T, detail::is_on_device<A>> reciprocal = 1 / detail::minor_of<size>(m, all, all);
  auto inverted = m;
  for (std::size_t row = 0; row < size; ++row) {
    for (std::size_t column = 0; column < size; ++column) {
      auto cofactor = detail::minor_of<size>(m, all & ~(1U << row), all & ~(1U << column));
      if ((row + column) % 2 != 0) cofactor = -cofactor;
      inverted[column * size + row] = cofactor * reciprocal * column_factors[column] * row_factors[row];
    }
  }
  return detail::pack<detail::struct_of<A>>(inverted);
}

}  // namespace cube
