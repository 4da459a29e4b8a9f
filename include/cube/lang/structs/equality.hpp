// == and != of vectors, matrices, quaternions and complex numbers on the device.
#pragma once

#include <cube/lang/structs/algebra.hpp>

namespace cube {

template <class A, concepts::AlgebraicLike<A> B>
requires detail::is_on_device<A, B>
auto operator==(const A& a, const B& b) {
  const auto x = detail::unpack<true>(a), y = detail::unpack<true>(b);
  Var<bool> are_equal = true;
  for (std::size_t k = 0; k < x.size(); ++k) are_equal = are_equal & (x[k] == y[k]);
  return are_equal;
}

template <class A, concepts::AlgebraicLike<A> B>
requires detail::is_on_device<A, B>
auto operator!=(const A& a, const B& b) { return !cube::operator==(a, b); }

}  // namespace cube
