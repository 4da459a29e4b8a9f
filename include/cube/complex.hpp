// Lets buffers and kernels hold std::complex<f32> and std::complex<f64>, and gives them their arithmetic on the device.
#pragma once

#include <boost/hana/pair.hpp>
#include <boost/hana/string.hpp>
#include <boost/hana/tuple.hpp>
#include <complex>
#include <cube/cube.hpp>
#include <cube/lang/structs/algebra.hpp>
#include <cube/lang/structs/equality.hpp>
#include <limits>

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

/// The divisor is scaled first, so that its square neither overflows nor underflows. A huge dividend is halved, so that
/// the sum of its parts does not overflow.
template <class A, concepts::ComplexOperands<A> B>
Var<detail::struct_of<A>> operator/(const A& a, const B& b) {
  using T = detail::component_t<A>;
  auto [x, y] = detail::unpack<true>(a);
  auto [u, v] = detail::unpack<true>(b);
  const Var<bool> is_huge = cube::max(cube::abs(x), cube::abs(y)) > std::numeric_limits<T>::max() / 2;
  const Var<T> shrink = cube::select(is_huge, T{0.5}, T{1}), grow = cube::select(is_huge, T{2}, T{1});
  x *= shrink;
  y *= shrink;
  const Var scale = cube::max(cube::abs(u), cube::abs(v));
  u /= scale;
  v /= scale;
  const Var squares = u * u + v * v;
  return {(x * u + y * v) / squares / scale * grow, (y * u - x * v) / squares / scale * grow};
}

// Sums give a real operand no imaginary part, since adding +0 would lose the sign of a zero, on which `arg` depends.
#define CUBE_WITH_REAL(symbol, first, second, ...)                                   \
  template <detail::OfKind<detail::AlgebraKind::complex> A, concepts::ScaleFor<A> N> \
  requires detail::is_on_device<A, N>                                                \
  auto operator symbol(first, second) {                                              \
    using Z = Var<detail::struct_of<A>>;                                             \
    return __VA_ARGS__;                                                              \
  }
CUBE_WITH_REAL(+, const A& z, N real, Z{z.real() + real, z.imag()})
CUBE_WITH_REAL(+, N real, const A& z, Z{real + z.real(), z.imag()})
CUBE_WITH_REAL(-, const A& z, N real, Z{z.real() - real, z.imag()})
CUBE_WITH_REAL(-, N real, const A& z, Z{real - z.real(), -z.imag()})
CUBE_WITH_REAL(/, N real, const A& z, Z{real, 0} / z)
#undef CUBE_WITH_REAL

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

/// The root whose real part is not negative. The smaller part comes from the larger by a division, so nothing cancels.
template <concepts::DeviceComplex Z>
Var<detail::struct_of<Z>> sqrt(const Z& z) {
  using T = detail::component_t<Z>;
  const Var<T> x = cube::abs(z.real()), y = cube::abs(z.imag());
  // Scaling by the square of this keeps the sum from overflowing, and from being subnormal.
  const Var<T> scale = cube::select(cube::max(x, y) > 1, T{0.5}, T{0x1p32}), square = scale * scale;
  const Var<T> larger = cube::sqrt((x * square + cube::hypot(x * square, y * square)) / 2) / scale;
  const Var<T> smaller = cube::select(larger == 0, larger, y / (2 * larger));
  const Var<bool> is_left = z.real() < 0;
  return {cube::select(is_left, smaller, larger), cube::copysign(cube::select(is_left, larger, smaller), z.imag())};
}

}  // namespace cube
