// Moves tiles to and from memory: as a window of a tensor, or by tiles of indices.
#pragma once

#include <cube/lang/atomics.hpp>
#include <cube/lang/control.hpp>
#include <cube/lang/values/containers.hpp>
#include <cube/tiles/record_window.hpp>
#include <cube/tiles/tile.hpp>

namespace cube {
namespace detail {

template <class T>
record::Window window_of(const Tensor<const T>& tensor, proxy::Corner corner, record::TileShape shape) {
  return {Access::state(tensor), Access::axes(tensor), corner, shape};
}

template <class T>
constexpr void expect_writable_tensor() {
  static_assert(!std::is_const_v<T>, "cube: a tile cannot be written to a Tensor<const T>. Remove the const");
}

}  // namespace detail

namespace concepts {
/// The element type of a tensor that tiles are moved to or from. It is no vector and no struct.
template <class T>
concept MaybeConstElementType = ElementType<std::remove_const_t<T>>;
}  // namespace concepts

namespace tiles {

/// The window that begins at `corner` and lies along the tensor's last two axes. What is outside the tensor is `fill`.
template <concepts::ElementType T, concepts::ScalarOperand X>
Tile<T> load(const Tensor<const T>& tensor, proxy::Corner corner, proxy::Extents shape, X fill,
             SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  Trace::current(at);
  return make_tile<T>(window_of(tensor, corner, record::TileShape::checked(shape)).load(recorded_as<T>(fill)));
}

/// What is outside the tensor is zero.
template <concepts::ElementType T>
Tile<T> load(const Tensor<const T>& tensor, proxy::Corner corner, proxy::Extents shape,
             SourceLocation at = SourceLocation::here()) {
  const ir::Value zero = detail::Trace::current(at).zero(detail::record::ir_type(detail::declared_type<T>));
  return tiles::load(tensor, corner, shape, proxy::Value<T>(zero), at);
}

/// This only reports the mistake.
template <concepts::AnySlice C>
requires(!std::derived_from<C, proxy::TensorBase>) Tile<f32> load(const C&, proxy::Corner, proxy::Extents) {
  static_assert(detail::never<C>,
                "cube: tiles are loaded from a Tensor. Declare the parameter as Tensor<const T>, which takes a Buffer "
                "too, or use array.view({size})");
  return {1, 1};
}

/// Writes the part of the tile that lies inside the tensor.
template <concepts::MaybeConstElementType T, class U>
void store(const Tensor<T>& tensor, proxy::Corner corner, const Tile<U>& tile,
           SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  expect_writable_tensor<T>();
  const record::TileValue stored = value_of(Tile<std::remove_const_t<T>>(tile, at));
  window_of(tensor, corner, stored.shape).store(stored);
}

/// Adds the part of the tile that lies inside the tensor, each element atomically.
template <concepts::MaybeConstElementType T, class U>
void atomic_add(const Tensor<T>& tensor, proxy::Corner corner, const Tile<U>& tile,
                SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  using E = std::remove_const_t<T>;
  expect_writable_tensor<T>();
  const record::TileValue added = value_of(Tile<E>(tile, at));
  window_of(tensor, corner, added.shape).update(added, [](const record::LValue& element, ir::Value x) {
    cube::atomic_add(proxy::Element<E>(element), proxy::Value<E>(x));
  });
}

// The functions below take indices, which are broadcast together, and are checked like any other.

/// The tile of `tensor(i)`.
template <concepts::ElementType T, class I>
Tile<T> gather(const Tensor<const T>& tensor, const Tile<I>& indices, SourceLocation at = SourceLocation::here()) {
  detail::Trace::current(at);
  return tiles::map([&](const auto& i) { return tensor(i); }, indices);
}

/// The tile of `tensor(row, column)`.
template <concepts::ElementType T, class I, class J>
requires concepts::TileOperands<I, J> Tile<T> gather(const Tensor<const T>& tensor, I rows, J columns,
                                                     SourceLocation at = SourceLocation::here()) {
  detail::Trace::current(at);
  return tiles::map([&](const auto& i, const auto& j) { return tensor(i, j); }, rows, columns);
}

/// `tensor(i) = value` for each element. Two equal indices are a race.
template <concepts::MaybeConstElementType T, class I, concepts::TileOperand X>
void scatter(const Tensor<T>& tensor, const Tile<I>& indices, X values, SourceLocation at = SourceLocation::here()) {
  detail::Trace::current(at);
  tiles::for_each([&](const auto& i, const auto& x) { tensor(i) = x; }, indices, values);
}

template <concepts::MaybeConstElementType T, class I, class J, concepts::TileOperand X>
requires concepts::TileOperands<I, J>
void scatter(const Tensor<T>& tensor, I rows, J columns, X values, SourceLocation at = SourceLocation::here()) {
  detail::Trace::current(at);
  tiles::for_each([&](const auto& i, const auto& j, const auto& x) { tensor(i, j) = x; }, rows, columns, values);
}

/// `atomic_add(tensor(i), value)` for each element.
template <concepts::MaybeConstElementType T, class I, concepts::TileOperand X>
void scatter_add(const Tensor<T>& tensor, const Tile<I>& indices, X values,
                 SourceLocation at = SourceLocation::here()) {
  detail::Trace::current(at);
  tiles::for_each([&](const auto& i, const auto& x) { cube::atomic_add(tensor(i), x); }, indices, values);
}

template <concepts::MaybeConstElementType T, class I, class J, concepts::TileOperand X>
requires concepts::TileOperands<I, J>
void scatter_add(const Tensor<T>& tensor, I rows, J columns, X values, SourceLocation at = SourceLocation::here()) {
  detail::Trace::current(at);
  tiles::for_each([&](const auto& i, const auto& j, const auto& x) { cube::atomic_add(tensor(i, j), x); }, rows,
                  columns, values);
}

// These access only the elements for which the condition holds, so the other indices need not be in range.

/// The tile of `tensor(i...)` where the condition holds, and of zeros elsewhere.
template <concepts::ElementType T, concepts::TileOperand... I>
Tile<T> gather_if(proxy::Located<Tile<bool>> condition, const Tensor<const T>& tensor, I... indices) {
  const auto read = [&](const auto& holds, const auto&... i) { return cube::select(holds, tensor(i...), 0); };
  return tiles::map(read, condition.operand, indices...);
}

template <concepts::MaybeConstElementType T, concepts::TileOperand I, concepts::TileOperand X>
void scatter_if(proxy::Located<Tile<bool>> condition, const Tensor<T>& tensor, I indices, X values) {
  const auto write = [&](const auto& holds, const auto& i, const auto& x) { cube::if_(holds, [&] { tensor(i) = x; }); };
  tiles::for_each(write, condition.operand, indices, values);
}

template <concepts::MaybeConstElementType T, concepts::TileOperand I, concepts::TileOperand J, concepts::TileOperand X>
void scatter_if(proxy::Located<Tile<bool>> condition, const Tensor<T>& tensor, I rows, J columns, X values) {
  const auto write = [&](const auto& holds, const auto& i, const auto& j, const auto& x) {
    cube::if_(holds, [&] { tensor(i, j) = x; });
  };
  tiles::for_each(write, condition.operand, rows, columns, values);
}

template <concepts::MaybeConstElementType T, concepts::TileOperand I, concepts::TileOperand X>
void scatter_add_if(proxy::Located<Tile<bool>> condition, const Tensor<T>& tensor, I indices, X values) {
  const auto write = [&](const auto& holds, const auto& i, const auto& x) {
    cube::if_(holds, [&] { cube::atomic_add(tensor(i), x); });
  };
  tiles::for_each(write, condition.operand, indices, values);
}

template <concepts::MaybeConstElementType T, concepts::TileOperand I, concepts::TileOperand J, concepts::TileOperand X>
void scatter_add_if(proxy::Located<Tile<bool>> condition, const Tensor<T>& tensor, I rows, J columns, X values) {
  const auto write = [&](const auto& holds, const auto& i, const auto& j, const auto& x) {
    cube::if_(holds, [&] { cube::atomic_add(tensor(i, j), x); });
  };
  tiles::for_each(write, condition.operand, rows, columns, values);
}

}  // namespace tiles
}  // namespace cube
