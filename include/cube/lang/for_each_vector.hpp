// A loop over arrays of any length and alignment, which moves all but their ends as whole vectors.
#pragma once

#include <algorithm>
#include <cube/lang/assignment.hpp>
#include <cube/lang/math.hpp>
#include <cube/lang/range.hpp>
#include <cube/lang/topology.hpp>
#include <cube/lang/values/views.hpp>
#include <type_traits>

namespace cube {
namespace detail {

template <class T>
std::type_identity<T> element_in(proxy::Element<T>);
/// The element type of a container, with its const.
template <class C>
using SliceElement = typename decltype(detail::element_in(std::declval<const C&>()[0]))::type;

}  // namespace detail

namespace concepts {
/// A container of scalars other than bool.
template <class C>
concept NumberSlice = AnySlice<C> && Storable<std::remove_const_t<detail::SliceElement<C>>> &&
    !std::same_as<std::remove_const_t<detail::SliceElement<C>>, bool>;
}  // namespace concepts

/// Spreads the elements of `first` over all units of the launch. `body(i, first, rest...)` is traced twice: with the
/// containers as vectors of up to 16 bytes, and as they are for the elements before and after those vectors. If the
/// containers are not aligned alike, all elements take the second way.
template <class F, concepts::NumberSlice First, concepts::NumberSlice... Rest>
void for_each_vector(const F& body, const First& first, const Rest&... rest) {
  using namespace detail;
  constexpr int width = max_access_bytes / std::max({sizeof(SliceElement<First>), sizeof(SliceElement<Rest>)...});
  const auto lanes_before = []<class C>(const C& container) {
    const proxy::Value<u32> address(record::low_address_bits(resolve(Access::state(container).slice)));
    return evaluated(address / u32{sizeof(SliceElement<C>)} % width);
  };
  const auto misalignment = lanes_before(first);
  const Var<bool> are_aligned_alike = (Var<bool>(true) & ... & (lanes_before(rest) == misalignment));
  const Var<usize> head = cube::min((width - misalignment) % width, first.size());
  const Var<usize> vectors = select(are_aligned_alike, (first.size() - head) / width, 0);
  const auto as_vectors = [&]<class C>(const C& container) {
    return reinterpret<Vector<std::remove_const_t<SliceElement<C>>, width>>(container.slice(head, container.size()));
  };
  const Var<usize> units = cube_count() * cube_dim();
  for (auto i : range(absolute_pos(), vectors, units)) body(i, as_vectors(first), as_vectors(rest)...);
  for (auto k : range(absolute_pos(), first.size() - vectors * width, units))
    body(evaluated(select(k < head, k, k + vectors * width)), first, rest...);
}

}  // namespace cube
