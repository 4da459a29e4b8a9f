// reinterpret and cached: views of a container with another element type, or with a cache hint.
#pragma once

#include <cube/lang/record/reinterpret.hpp>
#include <cube/lang/values/containers.hpp>

namespace cube {
namespace detail {

template <class U, class T>
constexpr void expect_reinterpretable() {
  constexpr OperandType from = declared_type<T>, to = declared_type<std::remove_const_t<U>>;
  static_assert(from.scalar != Scalar::boolean && to.scalar != Scalar::boolean,
                "cube: bool has no fixed bits to reinterpret. Keep the data as u8, u32 or u64");
}

}  // namespace detail

/// The container's bytes as elements of type `U`, as many as fit. Its first element must be aligned for a `U`.
template <concepts::MaybeConstValueType U, concepts::MaybeConstValueType T>
auto reinterpret(const Slice<T>& container, SourceLocation at = SourceLocation::here()) {
  using namespace detail;
  expect_reinterpretable<U, std::remove_const_t<T>>();
  return Access::make<Slice<std::conditional_t<std::is_const_v<T>, const U, U>>>(
      record::reinterpret(Access::state(container), declared_type<std::remove_const_t<U>>, at));
}

/// The same container, whose reads and writes carry the hint. A hint changes no result, and affects only buffers.
template <concepts::AnySlice Container>
Container cached(Container container, Cache hint) {
  detail::Access::state(container).cache = hint;
  return container;
}

}  // namespace cube
