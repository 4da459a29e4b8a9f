// What every operation does with its arguments on the host: views of buffers, shapes in messages, and overlaps.
//
// An operation has two overloads. One takes `const DeviceOrStream& on` first, which is a Stream or a Device. The other
// passes `out.device()` to that one. Scratch memory comes from `scratch_buffer`, so it is right in any stream or graph.
#pragma once

#include <cube/cube.hpp>
#include <cube/support/once.hpp>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace cube::ops::detail {

using cube::detail::divide_up;
using cube::detail::list_text;
using cube::detail::made_once;
using cube::detail::Pieces;

/// A shape, or strides.
using Shape = std::vector<u64>;

template <class Handle>
struct ElementOf {};
template <class T>
struct ElementOf<Buffer<T>> : std::type_identity<T> {};
template <class T>
struct ElementOf<TensorView<T>> : std::type_identity<T> {};

template <class Handle>
using element_t = typename ElementOf<Handle>::type;

/// A Buffer or a TensorView of scalars.
template <class Handle>
concept Data = cube::detail::Storable<element_t<Handle>>;

template <class Handle>
concept NumberData = Data<Handle> && !std::is_same_v<element_t<Handle>, bool>;
template <class Handle>
concept IntegerData = NumberData<Handle> && std::is_integral_v<element_t<Handle>>;
template <class Handle>
concept FloatData = Data<Handle> && cube::detail::HostFloat<element_t<Handle>>;
/// Of the floats that a model computes with, whose products are added in f32.
template <class Handle>
concept RealData = Data<Handle> && cube::detail::OneOf<element_t<Handle>, f16, bf16, f32>;
template <class Handle, class T>
concept DataWith = Data<Handle> && std::is_same_v<element_t<Handle>, T>;

/// A host number that may be given for an element of `Handle`: a float only for a float.
template <class N, class Handle>
concept NumberFor = cube::detail::HostNumber<N> &&(FloatData<Handle> || !cube::detail::HostFloat<N>);

/// A buffer has rank 1.
template <class T>
TensorView<T> as_view(const Buffer<T>& buffer) {
  return buffer.view({buffer.size()});
}
template <class T>
const TensorView<T>& as_view(const TensorView<T>& view) {
  return view;
}

// These are all that the library knows of a view's insides.

template <class T>
const Shape& shape_of(const TensorView<T>& view) {
  return cube::detail::HostAccess::contents(view).shape;
}
template <class T>
const Shape& strides_of(const TensorView<T>& view) {
  return cube::detail::HostAccess::contents(view).strides;
}
/// The elements from the view's first to its last, gaps included.
template <class T>
Buffer<T> storage_of(const TensorView<T>& view) {
  return cube::detail::Access::make<Buffer<T>>(cube::detail::HostAccess::contents(view).storage);
}
/// Of the first element. It serves to tell alignment and overlaps.
template <class T>
u64 address_of(const TensorView<T>& view) {
  return cube::detail::HostAccess::contents(view).storage.extent().address;
}
/// The same bytes as elements of another type of that size.
template <class U, class T>
requires(sizeof(U) == sizeof(T)) TensorView<U> retype(const TensorView<T>& view) {
  return cube::detail::Access::make<TensorView<U>>(cube::detail::HostAccess::contents(view));
}

inline u64 count_of(const Shape& shape) { return cube::detail::View::count_of(shape); }

/// Such as "[2, 3]".
template <class T>
std::string shape_text(const TensorView<T>& view) {
  return list_text(shape_of(view));
}

/// Throws the LaunchError "ops::name: why".
[[noreturn]] inline void refuse(const char* name, Pieces why) {
  cube::detail::fail<LaunchError>({"ops::", name, ": ", cube::detail::text(why)});
}

/// The number as a `T`, which must hold it.
template <class T, class N>
T number_as(const char* name, N given) {
  constexpr cube::detail::Scalar type = cube::detail::scalar_of<T>();
  if (const cube::detail::Number number = given; !number.fits(type))
    refuse(name, {number.to_text(), " does not fit in ", name_of(type), ". Give the output a type that holds it"});
  return static_cast<T>(static_cast<value_t<N>>(given));
}

/// The same memory with other axes.
template <class T>
TensorView<T> restride(const TensorView<T>& view, const Shape& shape, const Shape& strides) {
  return storage_of(view).view(shape, strides);
}

/// Like `on.empty`, for an operation that reads only what it has written. So in a graph, a failure that one replay has
/// left there does not reach the next.
template <class T>
Buffer<T> scratch_buffer(const DeviceOrStream& on, u64 count) {
  using cube::detail::Access, cube::detail::HostAccess, cube::detail::NewMemory, cube::detail::Storage;
  return Access::make<Buffer<T>>(Storage(*HostAccess::contents(on), count, sizeof(T), NewMemory::scratch));
}

/// The same, row-major.
template <class T>
TensorView<T> scratch(const DeviceOrStream& on, const Shape& shape) {
  return scratch_buffer<T>(on, count_of(shape)).view(shape);
}

/// Whether the two may share an element. Views that interleave count too.
template <class A, class B>
bool overlaps(const TensorView<A>& a, const TensorView<B>& b) {
  const u64 a_bytes = storage_of(a).size() * sizeof(A), b_bytes = storage_of(b).size() * sizeof(B);
  return a_bytes != 0 && b_bytes != 0 && address_of(a) < address_of(b) + b_bytes &&
         address_of(b) < address_of(a) + a_bytes;
}

}  // namespace cube::ops::detail
