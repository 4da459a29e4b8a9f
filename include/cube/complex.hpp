// Lets buffers and kernels hold std::complex<f32> and std::complex<f64>, and gives them their arithmetic on the device.
#pragma once

#include <boost/hana/pair.hpp>
#include <boost/hana/string.hpp>
#include <boost/hana/tuple.hpp>
#include <complex>
#include <cube/cube.hpp>
#include <cube/lang/structs/algebra.hpp>

namespace cube::detail {

/// The standard lets a complex number be accessed as an array of its two parts.
template <class T, int part>
struct ComplexPart {
  T& operator()(std::complex<T>& z) const { return reinterpret_cast<T(&)[2]>(z)[part]; }
  const T& operator()(const std::complex<T>& z) const { return reinterpret_cast<const T(&)[2]>(z)[part]; }
};

template <OneOf<f32, f64> T>
struct Algebra<std::complex<T>> : AlgebraTraits<AlgebraKind::complex, T, 2> {};

}  // namespace cube::detail

template <cube::concepts::OneOf<cube::f32, cube::f64> T>
struct boost::hana::accessors_impl<std::complex<T>> {
  static constexpr auto apply() {
    return make_tuple(make_pair(string_c<'r', 'e', 'a', 'l'>, cube::detail::ComplexPart<T, 0>()),
                      make_pair(string_c<'i', 'm', 'a', 'g'>, cube::detail::ComplexPart<T, 1>()));
  }
};

namespace cube {

template <class T, class S, class Maker>
struct proxy::NamedMembers<std::complex<T>, S, Maker> : StructParts<S> {
  Value<T> real() const { return Value<T>(record::values_of(this->detail_parts)[0]); }
  Value<T> imag() const { return Value<T>(record::values_of(this->detail_parts)[1]); }
};

namespace concepts {

/// A variable or an element of std::complex.
template <class X>
concept DeviceComplex = DeviceStruct<X> && detail::OfKind<X, detail::AlgebraKind::complex>;
/// Two complex numbers of one type, of which at least one is on the device.
template <class A, class B>
concept ComplexOperands = AlgebraicLike<A, B> &&(DeviceComplex<A> || DeviceComplex<B>);

}  // namespace concepts

template <class A, concepts::ComplexOperands<A> B>
Var<detail::struct_of<A>> operator*(const A& a, const B& b) {
  const auto [x, y] = detail::unpack<true>(a);
  const auto [u, v] = detail::unpack<true>(b);
  return {x * u - y * v, x * v + y * u};
}

/// The divisor is scaled first, so that its square neither overflows nor underflows.
template <class A, concepts::ComplexOperands<A> B>
Var<detail::struct_of<A>> operator/(const A& a, const B& b) {
  const auto [x, y] = detail::unpack<true>(a);
  auto [u, v] = detail::unpack<true>(b);
  const Var scale = cube::max(cube::abs(u), cube::abs(v));
  u /= scale;
  v /= scale;
  const Var squares = u * u + v * v;
  return {(x * u + y * v) / squares / scale, (y * u - x * v) / squares / scale};
}

// A real operand is a complex number without an imaginary part.
#define CUBE_WITH_REAL(symbol)                                                       \
  template <detail::OfKind<detail::AlgebraKind::complex> A, concepts::ScaleFor<A> N> \
  requires detail::is_on_device<A, N>                                                \
  auto operator symbol(N real, const A& z) { return Var<detail::struct_of<A>>{real, 0} symbol z; }
CUBE_WITH_REAL(+)
CUBE_WITH_REAL(-)
CUBE_WITH_REAL(/)
#undef CUBE_WITH_REAL

template <detail::OfKind<detail::AlgebraKind::complex> A, concepts::ScaleFor<A> N>
requires detail::is_on_device<A, N> Var<detail::struct_of<A>>
operator+(const A& z, N real) { return {z.real() + real, z.imag()}; }

template <detail::OfKind<detail::AlgebraKind::complex> A, concepts::ScaleFor<A> N>
requires detail::is_on_device<A, N> Var<detail::struct_of<A>>
operator-(const A& z, N real) { return {z.real() - real, z.imag()}; }

template <concepts::DeviceComplex Z>
Var<detail::struct_of<Z>> conj(const Z& z) {
  return {z.real(), -z.imag()};
}

/// The square of the magnitude.
template <concepts::DeviceComplex Z>
auto norm(const Z& z) {
  return detail::inner_product(z, z);
}

template <concepts::DeviceComplex Z>
auto abs(const Z& z) {
  return cube::hypot(z.real(), z.imag());
}

template <concepts::DeviceComplex Z>
auto arg(const Z& z) {
  return cube::atan2(z.imag(), z.real());
}

template <class R, class A>
requires concepts::Operands<R, A>
auto polar(R radius, A angle) {
  using T = value_t<decltype(radius * angle)>;
  const Var<T> turned = angle;
  return Var<std::complex<T>>{radius * cube::cos(turned), radius * cube::sin(turned)};
}

template <concepts::DeviceComplex Z>
auto exp(const Z& z) {
  return cube::polar(cube::exp(z.real()), z.imag());
}

}  // namespace cube
