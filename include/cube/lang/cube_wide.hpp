// Reductions and scans over a whole cube, written in the kernel language. Units that have exited take no part.
#pragma once

#include <cube/lang/assignment.hpp>
#include <cube/lang/atomics.hpp>
#include <cube/lang/bits.hpp>
#include <cube/lang/control.hpp>
#include <cube/lang/math.hpp>
#include <cube/lang/plane.hpp>
#include <cube/lang/topology.hpp>
#include <cube/lang/values/containers.hpp>
#include <cube/lang/values/views.hpp>

namespace cube {
namespace detail {

inline u32 plane_count(SourceLocation at) { return static_cast<u32>(divide_up(cube_dim(at), plane_units)); }

inline void wait_for_planes(SourceLocation at) {
  Trace& trace = Trace::current(at);
  trace.add(ir::Op::sync_cube, {}, ir::SyncAttributes{.is_cube_wide = true});
  trace.note_write();
}

/// The next round of a loop writes the same elements.
inline void end_exchange(SourceLocation at) {
  if (Trace::current().is_in_loop()) wait_for_planes(at);
}

/// Bit `k` is set if plane `k` has units here. A plane that has exited cannot say so, which is why those that are here
/// first clear a byte for every plane, and then set their own.
inline proxy::Value<u32> wait_for_present_planes(const proxy::Value<bool>& speaks, SourceLocation at) {
  constexpr u32 gathers_bytes = 0x01020408;  // A product with it has bit 0 of byte k in bit 24 + k.
  const auto words = static_cast<u32>(divide_up(plane_count(at), sizeof(u32)));
  const SharedMemory<u32> marks(words, at);
  if_({speaks, at}, [&] {
    for (u32 k = 0; k < words; ++k) atomic_store(marks[{k, at}], 0, Order::relaxed, Scope::cube);
  });
  wait_for_planes(at);
  if_({speaks, at}, [&] { reinterpret<u8>(marks, at).unchecked({plane_pos(at), at}) = 1; });
  wait_for_planes(at);
  Var<u32> present(at);
  for (u32 k = 0; k < words; ++k) present |= marks[{k, at}] * gathers_bytes >> 24 << 4 * k;
  return evaluated(present);
}

/// Records both. Once the trace is complete, `whole` is kept if every unit of the cube is sure to be there.
template <class V, class Whole, class Other>
proxy::Value<V> by_attendance(const Whole& whole, const Other& other) {
  using Path = record::Body<ir::Value>;
  const auto first = [&] { return recorded(whole()); };
  const auto second = [&] { return recorded(other()); };
  return proxy::Value<V>(
      record::choose(recorded(false), form_of_value<V>, Path(&first), Path(&second), ir::Branch::whole_cube));
}

/// The `x` of the unit that `speaks` for each plane, which can be read after a barrier.
template <class V>
SharedMemory<V> share_among_planes(const proxy::Value<V>& x, const proxy::Value<bool>& speaks, SourceLocation at) {
  SharedMemory<V> partial(plane_count(at), at);
  if_({speaks, at}, [&] { partial.unchecked({plane_pos(at), at}) = x; });
  return partial;
}

/// `x` holds each plane's total.
template <class V, class F>
proxy::Value<V> combine_planes(const proxy::Value<V>& x, const F& combine, SourceLocation at) {
  const u32 planes = plane_count(at);
  if (planes == 1) return x;
  const auto whole = [&] {
    const SharedMemory<V> partial = share_among_planes(x, evaluated(unit_pos_plane(at) == 0), at);
    wait_for_planes(at);
    Var<V> total(partial[{0, at}], at);
    for (u32 plane = 1; plane < planes; ++plane) total = combine(evaluated(total), evaluated(partial[{plane, at}]));
    end_exchange(at);
    return evaluated(total);
  };
  const auto other = [&] {
    const proxy::Value<bool> speaks = plane_elect(at);
    const SharedMemory<V> partial = share_among_planes(x, speaks, at);
    const proxy::Value<u32> present = wait_for_present_planes(speaks, at), rest = evaluated(present & (present - 1));
    Var<V> total(partial.unchecked({countr_zero(present), at}), at);
    for (u32 plane = 1; plane < planes; ++plane) {
      if_({(rest & 1U << plane) != 0, at}, [&] { total = combine(evaluated(total), evaluated(partial[{plane, at}])); });
    }
    end_exchange(at);
    return evaluated(total);
  };
  return by_attendance<V>(whole, other);
}

/// The sum of the planes before each unit's own. `inclusive` holds the sums within each plane.
template <class V>
proxy::Value<V> sum_of_earlier_planes(const proxy::Value<V>& inclusive, SourceLocation at) {
  const u32 planes = plane_count(at);
  if (planes == 1) return evaluated(Var<V>(at));
  const auto whole = [&] {
    const SharedMemory<V> partial = share_among_planes(inclusive, evaluated(unit_pos_plane(at) == plane_units - 1), at);
    wait_for_planes(at);
    Var<V> before(at);
    for (u32 plane = 0; plane + 1 < planes; ++plane)
      before = blend(plane < plane_pos(at), before + evaluated(partial[{plane, at}]), before);
    end_exchange(at);
    return evaluated(before);
  };
  const auto other = [&] {
    const proxy::Value<bool> speaks(record::Plane(at).is_last());
    const SharedMemory<V> partial = share_among_planes(inclusive, speaks, at);
    const proxy::Value<u32> earlier = evaluated(wait_for_present_planes(speaks, at) & ((1U << plane_pos(at)) - 1));
    Var<V> before(at);
    for (u32 plane = 0; plane + 1 < planes; ++plane)
      if_({(earlier & 1U << plane) != 0, at}, [&] { before += partial[{plane, at}]; });
    end_exchange(at);
    return evaluated(before);
  };
  return by_attendance<V>(whole, other);
}

template <class X>
auto cube_sums(const X& x, bool is_inclusive, SourceLocation at) {
  using V = value_t<X>;
  const proxy::Value<V> inclusive = plane_inclusive_sum(x, at), before = sum_of_earlier_planes(inclusive, at);
  return evaluated(before +
                   (is_inclusive ? inclusive : proxy::Value<V>(record::Plane(at).previous(recorded(inclusive)))));
}

}  // namespace detail

/// Combines all units' values with `combine(a, b)`, which must be associative and commutative. Each unit gets the
/// result.
template <detail::Operand X, detail::Combines<value_t<X>> F>
auto cube_reduce(X x, const F& combine, SourceLocation at = SourceLocation::here()) {
  return detail::combine_planes(plane_reduce(x, combine, at), combine, at);
}

template <detail::Operand X>
auto cube_sum(X x, SourceLocation at = SourceLocation::here()) {
  return detail::combine_planes(
      plane_sum(x, at), [](const auto& a, const auto& b) { return a + b; }, at);
}

template <detail::Operand X>
auto cube_min(X x, SourceLocation at = SourceLocation::here()) {
  return detail::combine_planes(
      plane_min(x, at), [](const auto& a, const auto& b) { return cube::min(a, b); }, at);
}

template <detail::Operand X>
auto cube_max(X x, SourceLocation at = SourceLocation::here()) {
  return detail::combine_planes(
      plane_max(x, at), [](const auto& a, const auto& b) { return cube::max(a, b); }, at);
}

/// The sum over the units up to and including this one, in the order of `unit_pos()`.
template <detail::Operand X>
auto cube_inclusive_sum(X x, SourceLocation at = SourceLocation::here()) {
  return detail::cube_sums(x, true, at);
}

/// The sum over the units before this one.
template <detail::Operand X>
auto cube_exclusive_sum(X x, SourceLocation at = SourceLocation::here()) {
  return detail::cube_sums(x, false, at);
}

}  // namespace cube
