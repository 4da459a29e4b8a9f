// Vec: a point or a direction, with the members x, y, z and w.
#pragma once

#include <algorithm>
#include <cmath>
#include <cube/lang/structs/algebra.hpp>
#include <cube/structs.hpp>

namespace cube {

namespace concepts {
/// The numbers of a Vec or a Mat.
template <class T>
concept Coordinate = OneOf<T, f32, f64, i32, u32, i64, u64>;
}  // namespace concepts

/// It has the layout of CUDA's `float2`, `float3` and `float4`, so those of 2 and 4 take as few accesses as possible.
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

}  // namespace concepts

// Component by component.

template <concepts::AnyVec A, concepts::AlgebraicLike<A> B>
auto operator*(const A& a, const B& b) {
  return detail::update_each(a, b, [](auto& x, const auto& y) { x *= y; });
}

template <concepts::AnyVec A, concepts::AlgebraicLike<A> B>
auto operator/(const A& a, const B& b) {
  return detail::update_each(a, b, [](auto& x, const auto& y) { x /= y; });
}

// As on the device, a NaN gives the other operand. The overload for one type is a better match than std::min is.
#define CUBE_EXTREME(name)                                           \
  template <concepts::AnyVec A, concepts::AlgebraicLike<A> B>        \
  auto name(const A& a, const B& b) {                                \
    return detail::update_each(a, b, []<class N>(N& x, const N& y) { \
      if constexpr (concepts::DeviceValue<N>) {                      \
        x = cube::name(x, y);                                        \
      } else {                                                       \
        x = std::isnan(x) ? y : std::name(x, y);                     \
      }                                                              \
    });                                                              \
  }                                                                  \
  template <concepts::AnyVec A>                                      \
  auto name(const A& a, const A& b) {                                \
    return cube::name<A, A>(a, b);                                   \
  }
CUBE_EXTREME(min)
CUBE_EXTREME(max)
#undef CUBE_EXTREME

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
