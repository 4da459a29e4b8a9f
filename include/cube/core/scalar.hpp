// Concepts for the C++ types that are element types or host numbers, and the element type of each.
#pragma once

#include <concepts>
#include <cube/core/scalar_type.hpp>
#include <cube/core/small_float.hpp>
#include <type_traits>

namespace cube::concepts {

template <class T, class... Others>
concept OneOf = (std::same_as<T, Others> || ...);

/// A float of 16 or 8 bits.
template <class T>
concept SmallFloat = OneOf<T, f16, bf16, e4m3, e5m2>;

/// A type that a buffer can hold.
template <class T>
concept Storable = OneOf<T, bool, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64> || SmallFloat<T>;

/// An element type that tensor cores multiply.
template <class T>
concept MmaOperand = SmallFloat<T> || OneOf<T, f32, i8, u8>;

template <class T>
concept HostFloat = std::is_floating_point_v<T> || SmallFloat<T>;

/// A number of the host program. Unscoped enumerators count, as they do in C++ arithmetic.
template <class T>
concept HostNumber = HostFloat<T> ||(std::is_integral_v<T> && sizeof(T) <= 8) ||
                     (std::is_enum_v<T> && std::is_convertible_v<T, i64>);

template <class T>
concept HostInteger = HostNumber<T> && !HostFloat<T>;

}  // namespace cube::concepts

namespace cube::detail {

using namespace concepts;

/// The element type that holds a host number: `long long` is not `i64`, but `i64` holds it.
template <HostNumber T>
constexpr Scalar scalar_of() {
  if constexpr (std::is_enum_v<T>) {
    return scalar_of<std::underlying_type_t<T>>();
  } else if constexpr (SmallFloat<T>) {
    return T::detail_type;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? Scalar::f32 : Scalar::f64;
  } else {
    return std::same_as<T, bool> ? Scalar::boolean : integer_type(std::is_signed_v<T>, sizeof(T));
  }
}

}  // namespace cube::detail
