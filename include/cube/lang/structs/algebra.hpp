// What vectors, matrices, quaternions and complex numbers share. Each is a struct of equal numbers, so its functions
// unpack it into an array, of host numbers or of variables, and one loop serves the host and the device.
#pragma once

#include <array>
#include <concepts>
#include <cstring>
#include <cube/lang/assignment.hpp>
#include <cube/lang/math.hpp>
#include <cube/lang/structs/proxies.hpp>
#include <type_traits>
#include <vector>

namespace cube {
namespace detail {

enum class AlgebraKind : u8 { vector, matrix, quaternion, complex };

template <AlgebraKind algebra_kind, class T, std::size_t row_count, std::size_t column_count = 1>
struct AlgebraTraits {
  using Scalar = T;
  static constexpr AlgebraKind kind = algebra_kind;
  static constexpr std::size_t rows = row_count, columns = column_count, size = rows * columns;
};

/// Each of those types specializes this, as an AlgebraTraits.
template <class S>
struct Algebra {};

/// The host's struct, for that or for any of its device forms.
template <class X>
using HostStruct = std::conditional_t<DeviceStruct<X>, StructIn<X>, std::type_identity<X>>;
template <class X>
using struct_of = typename HostStruct<X>::type;
template <class X>
using AlgebraOf = Algebra<struct_of<X>>;
template <class X>
using component_t = typename AlgebraOf<X>::Scalar;

template <class... X>
inline constexpr bool is_on_device = ((DeviceStruct<X> || DeviceValue<X>) || ...);

/// A `T` on the host, and a variable of it on the device.
template <class T, bool on_device>
using Held = std::conditional_t<on_device, Var<T>, T>;

template <class X, AlgebraKind kind>
concept OfKind = (AlgebraOf<X>::kind == kind);

}  // namespace detail

namespace concepts {

/// A vector, a matrix, a quaternion or a complex number, of the host or of the device.
template <class X>
concept Algebraic = requires {
  detail::AlgebraOf<X>::kind;
};

/// The same type as `Other`, although one may be on the host and one on the device.
template <class X, class Other>
concept AlgebraicLike = Algebraic<X> && std::same_as<detail::struct_of<X>, detail::struct_of<Other>>;

/// A host number or a device scalar by which an `Other` can be scaled.
template <class X, class Other>
concept ScaleFor = DeviceScalar<X> || HostInteger<X> ||(HostFloat<X>&& HostFloat<detail::component_t<Other>>);

}  // namespace concepts

namespace detail {

/// The standard library has the operators of complex numbers on the host.
template <class X, class... Other>
concept HasLinearOperators = Algebraic<X> &&(is_on_device<X, Other...> || !OfKind<X, AlgebraKind::complex>);

/// The numbers of `x`, in the order of memory.
template <bool on_device, class X>
auto unpack(const X& x) {
  using T = component_t<X>;
  std::array<Held<T, on_device>, AlgebraOf<X>::size> numbers;
  if constexpr (on_device) {
    const std::vector<ir::Value> values = record::values_of(Var<struct_of<X>>(x).detail_parts);
    for (std::size_t k = 0; k < numbers.size(); ++k) numbers[k] = proxy::Value<T>(values[k]);
  } else {
    static_assert(sizeof numbers == sizeof x);
    std::memcpy(numbers.data(), &x, sizeof x);
  }
  return numbers;
}

template <class S, class Number, std::size_t size>
auto pack(const std::array<Number, size>& numbers) {
  Held<S, DeviceValue<Number>> packed{};
  if constexpr (DeviceValue<Number>) {
    for (std::size_t k = 0; k < size; ++k) packed.detail_parts[k].lvalue.write(recorded(numbers[k]));
  } else {
    static_assert(sizeof numbers == sizeof packed);
    std::memcpy(static_cast<void*>(&packed), numbers.data(), sizeof packed);
  }
  return packed;
}

/// A scalar operand, as a number like those of an unpacked `X`.
template <class X, bool on_device, class N>
Held<component_t<X>, on_device> as_component(const N& number) {
  return static_cast<Held<component_t<X>, on_device>>(number);
}

/// Applies `update(a[k], b[k])` to each pair of numbers.
template <class A, class B, class Update>
auto update_each(const A& a, const B& b, const Update& update) {
  constexpr bool on_device = is_on_device<A, B>;
  auto numbers = unpack<on_device>(a);
  if constexpr (Algebraic<B>) {
    const auto others = unpack<on_device>(b);
    for (std::size_t k = 0; k < numbers.size(); ++k) update(numbers[k], others[k]);
  } else {
    const auto other = as_component<A, on_device>(b);
    for (auto& number : numbers) update(number, other);
  }
  return pack<struct_of<A>>(numbers);
}

template <class A, class B>
auto inner_product(const A& a, const B& b) {
  const auto x = unpack<is_on_device<A, B>>(a), y = unpack<is_on_device<A, B>>(b);
  Held<component_t<A>, is_on_device<A, B>> sum = x[0] * y[0];
  for (std::size_t k = 1; k < x.size(); ++k) sum += x[k] * y[k];
  return sum;
}

}  // namespace detail

template <class A, concepts::AlgebraicLike<A> B>
requires detail::HasLinearOperators<A, B>
auto operator+(const A& a, const B& b) {
  return detail::update_each(a, b, [](auto& x, const auto& y) { x += y; });
}

template <class A, concepts::AlgebraicLike<A> B>
requires detail::HasLinearOperators<A, B>
auto operator-(const A& a, const B& b) {
  return detail::update_each(a, b, [](auto& x, const auto& y) { x -= y; });
}

template <detail::HasLinearOperators A>
auto operator-(const A& a) {
  return detail::update_each(a, 0, [](auto& x, const auto&) { x = -x; });
}

template <concepts::Algebraic A, concepts::ScaleFor<A> N>
requires detail::HasLinearOperators<A, N>
auto operator*(const A& a, N factor) {
  return detail::update_each(a, factor, [](auto& x, const auto& y) { x *= y; });
}

template <concepts::Algebraic A, concepts::ScaleFor<A> N>
requires detail::HasLinearOperators<A, N>
auto operator*(N factor, const A& a) { return a * factor; }

template <concepts::Algebraic A, concepts::ScaleFor<A> N>
requires detail::HasLinearOperators<A, N>
auto operator/(const A& a, N divisor) {
  return detail::update_each(a, divisor, [](auto& x, const auto& y) { x /= y; });
}

// The compound assignments of the host's types. Those of device structs are in lang/structs/updates.hpp.
#define CUBE_COMPOUND(symbol, compound)                                                                             \
  template <detail::HasLinearOperators A, class B>                                                                  \
  requires(!concepts::DeviceStruct<A> && requires(A a, B b) { a = a symbol b; }) A& operator compound(A& a,         \
                                                                                                      const B& b) { \
    return a = a symbol b;                                                                                          \
  }
CUBE_COMPOUND(+, +=)
CUBE_COMPOUND(-, -=)
CUBE_COMPOUND(*, *=)
CUBE_COMPOUND(/, /=)
#undef CUBE_COMPOUND

}  // namespace cube
