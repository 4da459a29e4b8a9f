// Quat: a quaternion, which with a length of 1 is a rotation.
#pragma once

#include <cmath>
#include <cube/geometry/matrices.hpp>

namespace cube {

/// `w` is the real part, and comes last, as in SciPy and in Eigen's memory. `Quat{}` is zero, not the identity.
template <concepts::OneOf<f32, f64> T>
struct alignas(16) Quat {
  BOOST_HANA_DEFINE_STRUCT(Quat, (T, x), (T, y), (T, z), (T, w));
  bool operator==(const Quat&) const = default;

  static Quat identity() { return {0, 0, 0, 1}; }
};

template <class T, class DetailS, class DetailMaker>
struct proxy::NamedMembers<Quat<T>, DetailS, DetailMaker> : StructParts<DetailS> {
  CUBE_DETAIL_NAMED_MEMBERS(x, y, z, w)
};

template <class T>
struct detail::Algebra<Quat<T>> : AlgebraTraits<AlgebraKind::quaternion, T, 4> {};

namespace concepts {
/// A Quat of the host or of the device.
template <class X>
concept AnyQuat = detail::OfKind<X, detail::AlgebraKind::quaternion>;
}  // namespace concepts

/// Hamilton's product: the rotation `b`, and then `a`.
template <concepts::AnyQuat A, concepts::AlgebraicLike<A> B>
detail::Held<detail::struct_of<A>, detail::is_on_device<A, B>> operator*(const A& a, const B& b) {
  return {a.w * b.x + a.x * b.w + a.y * b.z - a.z * b.y, a.w * b.y - a.x * b.z + a.y * b.w + a.z * b.x,
          a.w * b.z + a.x * b.y - a.y * b.x + a.z * b.w, a.w * b.w - a.x * b.x - a.y * b.y - a.z * b.z};
}

template <concepts::AnyQuat Q>
detail::Held<detail::struct_of<Q>, detail::is_on_device<Q>> conj(const Q& q) {
  return {-q.x, -q.y, -q.z, q.w};
}

template <concepts::AnyQuat Q>
auto inverse(const Q& q) {
  return cube::conj(q) / cube::dot(q, q);
}

/// The right-handed rotation by `angle`, in radians, about an axis of length 1.
template <concepts::AnyVec V, concepts::ScaleFor<V> N>
requires concepts::RealAlgebraic<V> &&(detail::AlgebraOf<V>::size == 3) auto rotation(const V& axis, N angle) {
  using std::cos, std::sin;
  constexpr bool on_device = detail::is_on_device<V, N>;
  const auto half = detail::as_component<V, on_device>(angle) / 2;
  const auto scaled = axis * sin(half);
  return detail::Held<Quat<detail::component_t<V>>, on_device>{scaled.x, scaled.y, scaled.z, cos(half)};
}

/// `q` must have a length of 1.
template <concepts::AnyQuat Q, concepts::AlgebraicLike<Vec3<detail::component_t<Q>>> V>
auto rotate(const Q& q, const V& v) {
  const detail::Held<detail::struct_of<V>, detail::is_on_device<Q>> axis{q.x, q.y, q.z};
  const auto twice = 2 * cube::cross(axis, v);
  return v + q.w * twice + cube::cross(axis, twice);
}

template <concepts::AnyQuat Q, concepts::AlgebraicLike<Vec3<detail::component_t<Q>>> V>
auto operator*(const Q& q, const V& v) {
  return cube::rotate(q, v);
}

/// The matrix `m` for which `m * v` is `rotate(q, v)`.
template <concepts::AnyQuat Q>
auto to_matrix(const Q& q) {
  using T = detail::component_t<Q>;
  using Number = detail::Held<T, detail::is_on_device<Q>>;
  const auto [x, y, z, w] = detail::unpack<detail::is_on_device<Q>>(q);
  // clang-format off
  return detail::pack<Mat3<T>>(std::array<Number, 9>{
      1 - 2 * (y * y + z * z), 2 * (x * y - z * w),     2 * (x * z + y * w),
      2 * (x * y + z * w),     1 - 2 * (x * x + z * z), 2 * (y * z - x * w),
      2 * (x * z - y * w),     2 * (y * z + x * w),     1 - 2 * (x * x + y * y)});
  // clang-format on
}

}  // namespace cube
