// Vec: a point or a direction, with the members x, y, z and w.
#pragma once

#include <algorithm>
#include <cmath>
#include <cube/lang/structs/algebra.hpp>
#include <cube/lang/structs/equality.hpp>
#include <cube/structs.hpp>

namespace cube {

namespace concepts {
/// The numbers of a Vec or a Mat.
template <class T>
concept Coordinate = OneOf<T, f32, f64, i32, u32, i64, u64>;
}  // namespace concepts

/// It has the layout of CUDA's `float2`, `float3` and `float4`, so those of 2 and 4 take as few accesses as possible.
/// As in any aggregate, members that the braces leave out are zero: `Vec3<f32>{1}` is (1, 0, 0). See `filled`.
template <concepts::Coordinate T, std::size_t size>
requires(size >= 2 && size <= 4) struct Vec;

template <concepts::Coordinate T>
struct alignas(2 * sizeof(T)) Vec<T, 2> {
  BOOST_HANA_DEFINE_STRUCT(Vec, (T, x), (T, y));
  bool operator==(const Vec&) const = default;
};

template <concepts::Coordinate T>
struct Vec<T, 3> {
  BOOST_HANA_DEFINE_STRUCT(Vec, (T, x), (T, y), (T, z));
  bool operator==(const Vec&) const = default;
};

template <concepts::Coordinate T>
struct alignas(16) Vec<T, 4> {
  BOOST_HANA_DEFINE_STRUCT(Vec, (T, x), (T, y), (T, z), (T, w));
  bool operator==(const Vec&) const = default;
};

template <concepts::Coordinate T>
using Vec2 = Vec<T, 2>;
template <concepts::Coordinate T>
using Vec3 = Vec<T, 3>;
template <concepts::Coordinate T>
using Vec4 = Vec<T, 4>;

template <class T, class DetailS, class DetailMaker>
struct proxy::NamedMembers<Vec<T, 2>, DetailS, DetailMaker> : StructParts<DetailS> {
  CUBE_DETAIL_NAMED_MEMBERS(x, y)
};
template <class T, class DetailS, class DetailMaker>
struct proxy::NamedMembers<Vec<T, 3>, DetailS, DetailMaker> : StructParts<DetailS> {
  CUBE_DETAIL_NAMED_MEMBERS(x, y, z)
};
template <class T, class DetailS, class DetailMaker>
struct proxy::NamedMembers<Vec<T, 4>, DetailS, DetailMaker> : StructParts<DetailS> {
  CUBE_DETAIL_NAMED_MEMBERS(x, y, z, w)
};

template <class T, std::size_t size>
struct detail::Algebra<Vec<T, size>> : AlgebraTraits<AlgebraKind::vector, T, size> {};

namespace concepts {

/// A Vec of the host or of the device.
template <class X>
concept AnyVec = detail::OfKind<X, detail::AlgebraKind::vector>;
/// What has a length: a Vec or a Quat.
template <class X>
concept Euclidean = AnyVec<X> || detail::OfKind<X, detail::AlgebraKind::quaternion>;
/// An Algebraic type of floats.
template <class X>
concept RealAlgebraic = Algebraic<X> && HostFloat<detail::component_t<X>>;
/// A Vec like `V`, or a scalar that stands for each of its components.
template <class X, class V>
concept ComponentsFor = AnyVec<V> &&(AlgebraicLike<X, V> || ScaleFor<X, V>);

}  // namespace concepts

namespace detail {

// Of two numbers of the host or of the device. On both, a NaN gives the other operand.
#define CUBE_EXTREME(name)                        \
  template <class N>                              \
  N name##_of(const N& x, const N& y) {           \
    if constexpr (DeviceValue<N>) {               \
      return cube::name(x, y);                    \
    } else {                                      \
      return std::isnan(x) ? y : std::name(x, y); \
    }                                             \
  }
CUBE_EXTREME(min)
CUBE_EXTREME(max)
#undef CUBE_EXTREME

}  // namespace detail

/// The Vec whose components are all `number`: `filled<Vec3<f32>>(1)`.
template <concepts::AnyVec V, concepts::ScaleFor<V> N>
auto filled(N number) {
  return detail::update_each(detail::struct_of<V>{}, number, [](auto& x, const auto& y) { x = y; });
}

// Component by component. The operators that all Algebraic types have are in lang/structs/algebra.hpp.

template <concepts::AnyVec A, concepts::AlgebraicLike<A> B>
auto operator*(const A& a, const B& b) {
  return detail::update_each(a, b, [](auto& x, const auto& y) { x *= y; });
}

template <concepts::AnyVec A, concepts::AlgebraicLike<A> B>
auto operator/(const A& a, const B& b) {
  return detail::update_each(a, b, [](auto& x, const auto& y) { x /= y; });
}

template <concepts::AnyVec A, concepts::ComponentsFor<A> B>
requires std::integral<detail::component_t<A>>
auto operator%(const A& a, const B& b) {
  return detail::update_each(a, b, [](auto& x, const auto& y) { x %= y; });
}

template <concepts::AnyVec A, concepts::ScaleFor<A> N>
auto operator+(const A& a, N number) {
  return a + cube::filled<A>(number);
}

template <concepts::AnyVec A, concepts::ScaleFor<A> N>
auto operator-(const A& a, N number) {
  return a - cube::filled<A>(number);
}

// The overload for one type is a better match than std::min is.
#define CUBE_EXTREME(name)                                                                         \
  template <concepts::AnyVec A, concepts::ComponentsFor<A> B>                                      \
  auto name(const A& a, const B& b) {                                                              \
    return detail::update_each(a, b, [](auto& x, const auto& y) { x = detail::name##_of(x, y); }); \
  }                                                                                                \
  template <concepts::AnyVec A>                                                                    \
  auto name(const A& a, const A& b) {                                                              \
    return cube::name<A, A>(a, b);                                                                 \
  }
CUBE_EXTREME(min)
CUBE_EXTREME(max)
#undef CUBE_EXTREME

#define CUBE_SCALAR_FIRST(function)                      \
  template <concepts::AnyVec A, concepts::ScaleFor<A> N> \
  auto function(N number, const A& a) {                  \
    return cube::function(cube::filled<A>(number), a);   \
  }
CUBE_SCALAR_FIRST(operator+)
CUBE_SCALAR_FIRST(operator-)
CUBE_SCALAR_FIRST(operator/)
CUBE_SCALAR_FIRST(min)
CUBE_SCALAR_FIRST(max)
#undef CUBE_SCALAR_FIRST

/// `min(max(a, low), high)`, so NaN gives `low`.
template <concepts::AnyVec A, concepts::ComponentsFor<A> Low, concepts::ComponentsFor<A> High>
auto clamp(const A& a, const Low& low, const High& high) {
  return cube::min(cube::max(a, low), high);
}
template <concepts::AnyVec A>
auto clamp(const A& a, const A& low, const A& high) {
  return cube::clamp<A, A, A>(a, low, high);
}

#define CUBE_EACH(name, accepts)                                                 \
  template <concepts::AnyVec A>                                                  \
  requires accepts<detail::component_t<A>>                                       \
  auto name(const A& a) {                                                        \
    using std::name;                                                             \
    return detail::update_each(a, 0, [](auto& x, const auto&) { x = name(x); }); \
  }
CUBE_EACH(abs, std::is_signed_v)
CUBE_EACH(floor, std::floating_point)
CUBE_EACH(ceil, std::floating_point)
#undef CUBE_EACH

/// This form gives exactly `a` at 0 and exactly `b` at 1, which `a + t * (b - a)` does not.
template <concepts::AnyVec A, concepts::AlgebraicLike<A> B, concepts::ComponentsFor<A> Fraction>
requires concepts::RealAlgebraic<A>
auto lerp(const A& a, const B& b, const Fraction& t) { return a * (1 - t) + b * t; }

/// Converts each component, as C++ does on the host and as `cast` does on the device.
template <concepts::Coordinate T, concepts::AnyVec A>
auto cast(const A& a) {
  constexpr bool on_device = detail::is_on_device<A>;
  const auto from = detail::unpack<on_device>(a);
  std::array<detail::Held<T, on_device>, detail::AlgebraOf<A>::size> to;
  for (std::size_t k = 0; k < to.size(); ++k) {
    if constexpr (on_device) {
      to[k] = cube::cast<T>(from[k]);
    } else {
      to[k] = static_cast<T>(from[k]);
    }
  }
  return detail::pack<Vec<T, detail::AlgebraOf<A>::size>>(to);
}

template <concepts::Euclidean A, concepts::AlgebraicLike<A> B>
auto dot(const A& a, const B& b) {
  return detail::inner_product(a, b);
}

template <concepts::AnyVec A, concepts::AlgebraicLike<A> B>
requires(detail::AlgebraOf<A>::size == 3) auto cross(const A& a, const B& b) {
  using Result = detail::Held<detail::struct_of<A>, detail::is_on_device<A, B>>;
  return Result{a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

template <concepts::Euclidean A>
requires concepts::RealAlgebraic<A>
auto length(const A& a) {
  using std::sqrt;
  return sqrt(cube::dot(a, a));
}

/// A length of zero gives NaN.
template <concepts::Euclidean A>
requires concepts::RealAlgebraic<A>
auto normalize(const A& a) { return a * (1 / cube::length(a)); }

}  // namespace cube
