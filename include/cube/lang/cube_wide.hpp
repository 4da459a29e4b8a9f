// Reductions and scans over a whole cube, written in the kernel language. Every unit of the cube must reach them.
#pragma once

#include <cube/lang/assignment.hpp>
#include <cube/lang/containers.hpp>
#include <cube/lang/control.hpp>
#include <cube/lang/math.hpp>
#include <cube/lang/plane.hpp>
#include <cube/lang/topology.hpp>

namespace cube {
namespace detail {

/// Gives `read` what the unit for which `writes` holds in each plane had, and how many planes there are.
template <class V, class Writes, class Read>
void exchange_between_planes(const proxy::Value<V>& x, const Writes& writes, const Read& read, Location at) {
  const auto planes = static_cast<u32>(divide_up(cube_dim(at), plane_units));
  if (planes == 1) return;
  const SharedMemory<V> partial(planes, at);
  if_({writes, at}, [&] { partial.unchecked({plane_pos(at), at}) = x; });
  sync_cube(at);
  read([&](u32 plane) { return evaluated(partial[{plane, at}]); }, planes);
  if (Trace::current().is_in_loop()) sync_cube(at);  // The next round writes the same elements.
}

/// `x` holds each plane's total.
template <class V, class F>
proxy::Value<V> combine_planes(const proxy::Value<V>& x, const F& combine, Location at) {
  Var<V> total(x, at);
  const auto read = [&](const auto& of_plane, u32 planes) {
    total = of_plane(0);
    for (u32 plane = 1; plane < planes; ++plane) total = combine(evaluated(total), of_plane(plane));
  };
  exchange_between_planes(x, unit_pos_plane(at) == 0, read, at);
  return evaluated(total);
}

template <class X>
auto cube_sums(const X& x, bool is_inclusive, Location at) {
  using V = value_t<X>;
  const proxy::Value<V> inclusive = plane_inclusive_sum(x, at);
  Var<V> before(at);
  const auto read = [&](const auto& of_plane, u32 planes) {
    for (u32 plane = 0; plane + 1 < planes; ++plane)
      before = blend(plane < plane_pos(at), before + of_plane(plane), before);
  };
  exchange_between_planes(inclusive, unit_pos_plane(at) == plane_units - 1, read, at);
  return evaluated(before +
                   (is_inclusive ? inclusive : proxy::Value<V>(record::Plane(at).previous(recorded(inclusive)))));
}

}  // namespace detail

/// Combines all units' values with `combine(a, b)`, which must be associative and commutative. Each unit gets the
/// result.
template <detail::Operand X, detail::Combines<value_t<X>> F>
auto cube_reduce(X x, const F& combine, detail::Location at = detail::Location::here()) {
  return detail::combine_planes(plane_reduce(x, combine, at), combine, at);
}

template <detail::Operand X>
auto cube_sum(X x, detail::Location at = detail::Location::here()) {
  return detail::combine_planes(
      plane_sum(x, at), [](const auto& a, const auto& b) { return a + b; }, at);
}

template <detail::Operand X>
auto cube_min(X x, detail::Location at = detail::Location::here()) {
  return detail::combine_planes(
      plane_min(x, at), [](const auto& a, const auto& b) { return cube::min(a, b); }, at);
}

template <detail::Operand X>
auto cube_max(X x, detail::Location at = detail::Location::here()) {
  return detail::combine_planes(
      plane_max(x, at), [](const auto& a, const auto& b) { return cube::max(a, b); }, at);
}

/// The sum over the units up to and including this one, in the order of `unit_pos()`.
template <detail::Operand X>
auto cube_inclusive_sum(X x, detail::Location at = detail::Location::here()) {
  return detail::cube_sums(x, true, at);
}

/// The sum over the units before this one.
template <detail::Operand X>
auto cube_exclusive_sum(X x, detail::Location at = detail::Location::here()) {
  return detail::cube_sums(x, false, at);
}

}  // namespace cube
