// Reductions, scans, votes and shuffles over a plane. Each works over the active units, which are exactly those of the
// plane that reach it in the same iteration of every loop around it. Vectors are handled lane by lane.
#pragma once

#include <concepts>
#include <cube/lang/logic.hpp>
#include <cube/lang/record/plane.hpp>

namespace cube {
namespace concepts {
/// A function that takes two values of the type `V` and returns one.
template <class F, class V>
concept Combines = std::invocable<const F&, proxy::Value<V>, proxy::Value<V>> &&
    Operand<std::invoke_result_t<const F&, proxy::Value<V>, proxy::Value<V>>>;

}  // namespace concepts

namespace detail {

template <class V, class F>
auto untyped_combiner(const F& function) {
  return [&](ir::Value a, ir::Value b) { return recorded_as<V>(function(proxy::Value<V>(a), proxy::Value<V>(b))); };
}

template <ir::Op op, class X>
auto plane_reduction(const X& x, SourceLocation at) {
  expect_domain<op, operand_type<X>().scalar>();
  const record::Plane plane(at);
  return proxy::Value<value_t<X>>(plane.reduce(recorded(x), op));
}

template <ir::Op op, class X>
auto plane_vote(const X& x, SourceLocation at) {
  const record::Plane plane(at);
  const ir::Value condition = recorded_condition(x);
  if constexpr (DeviceVector<X>) {
    return proxy::Value<value_t<X>>(plane.reduce(condition, op));
  } else {
    // A condition holds for all units if its negation holds for none.
    Trace& trace = Trace::current();
    const bool is_all = op == ir::Op::bit_and;
    const ir::Value votes = plane.ballot(is_all ? trace.value(ir::Op::bit_not, {condition}) : condition);
    return proxy::Value<bool>(
        trace.value(is_all ? ir::Op::equal : ir::Op::not_equal, {votes, trace.zero(trace.type(votes))}));
  }
}

inline ir::Value sum_of_values(ir::Value a, ir::Value b) { return Trace::current().value(ir::Op::add, {a, b}); }

template <class X>
auto plane_sums(const X& x, bool is_inclusive, SourceLocation at) {
  expect_domain<ir::Op::add, operand_type<X>().scalar>();
  const record::Plane plane(at);
  const ir::Value sums = plane.inclusive_scan(recorded(x), &sum_of_values);
  return proxy::Value<value_t<X>>(is_inclusive ? sums : plane.previous(sums));
}

template <class X>
auto plane_products(const X& x, bool is_inclusive, SourceLocation at) {
  using V = value_t<X>;
  expect_domain<ir::Op::mul, operand_type<X>().scalar>();
  const record::Plane plane(at);
  const auto multiply = [](ir::Value a, ir::Value b) { return Trace::current().value(ir::Op::mul, {a, b}); };
  const ir::Value products = plane.inclusive_scan(recorded(x), multiply);
  return proxy::Value<V>(is_inclusive ? products : plane.previous(products, recorded_as<V>(1)));
}

}  // namespace detail

#define CUBE_PLANE(name, ...)                                  \
  template <concepts::Operand X>                               \
  auto name(X x, SourceLocation at = SourceLocation::here()) { \
    return detail::__VA_ARGS__;                                \
  }
CUBE_PLANE(plane_sum, plane_reduction<ir::Op::add>(x, at))
CUBE_PLANE(plane_prod, plane_reduction<ir::Op::mul>(x, at))
CUBE_PLANE(plane_min, plane_reduction<ir::Op::min>(x, at))
CUBE_PLANE(plane_max, plane_reduction<ir::Op::max>(x, at))
CUBE_PLANE(plane_all, plane_vote<ir::Op::bit_and>(x, at))
CUBE_PLANE(plane_any, plane_vote<ir::Op::bit_or>(x, at))
CUBE_PLANE(plane_inclusive_sum, plane_sums(x, true, at))
CUBE_PLANE(plane_exclusive_sum, plane_sums(x, false, at))
CUBE_PLANE(plane_inclusive_prod, plane_products(x, true, at))
CUBE_PLANE(plane_exclusive_prod, plane_products(x, false, at))
#undef CUBE_PLANE

/// Combines the units' values with `combine(a, b)`, which must be associative and commutative.
template <concepts::Operand X, concepts::Combines<value_t<X>> F>
auto plane_reduce(X x, const F& combine, SourceLocation at = SourceLocation::here()) {
  const detail::record::Plane plane(at);
  const auto untyped = detail::untyped_combiner<value_t<X>>(combine);
  return proxy::Value<value_t<X>>(plane.reduce(detail::recorded(x), untyped));
}

/// Bit `k` is set if unit `k` of the plane is active and its condition holds.
inline proxy::Value<u64> plane_ballot(const proxy::Condition& condition) {
  const ir::Value votes = detail::record::Plane({}).ballot(condition.value);
  return proxy::Value<u64>(detail::Trace::current().cast(votes, detail::Scalar::u64));
}

/// True only for the first active unit.
inline proxy::Value<bool> plane_elect(SourceLocation at = SourceLocation::here()) {
  return proxy::Value<bool>(detail::record::Plane(at).is_first());
}

#define CUBE_SHUFFLE(name, how, kind)                                                            \
  template <concepts::Operand X>                                                                 \
  auto name(X x, proxy::Index n) {                                                               \
    const detail::record::Plane plane({});                                                       \
    return proxy::Value<value_t<X>>(plane.how(ir::Shuffle::kind, detail::recorded(x), n.value)); \
  }
// The value of unit `n`, or for xor of unit `unit_pos_plane() ^ n`, modulo the plane's size. If that unit is not
// active, using the value makes the launch fail.
CUBE_SHUFFLE(plane_broadcast, read, index)
CUBE_SHUFFLE(plane_shuffle, read, index)
CUBE_SHUFFLE(plane_shuffle_xor, read, bit_xor)
// The value of the unit `n` positions before (up) or after (down) this one. If that unit does not exist or is not
// active, it is this unit's own value.
CUBE_SHUFFLE(plane_shuffle_up, shift, up)
CUBE_SHUFFLE(plane_shuffle_down, shift, down)
#undef CUBE_SHUFFLE

}  // namespace cube
