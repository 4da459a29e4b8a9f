// Binary search inside a kernel.
#pragma once

#include <cube/cube.hpp>

namespace cube::ops::detail::sorting {

/// The first index from `begin` for which `is_before` is false, or else `end`. It must stay false after that index.
/// The number of steps depends only on the length, so units that search ranges of one length never diverge.
template <class Index, class Predicate>
Var<Index> partition_point(const Var<Index>& begin, const Var<Index>& end, const Predicate& is_before) {
  Var<Index> first = begin, rest = end - begin;
  while_([&] { return rest != 0; },
         [&] {
           const Var<Index> next = first + (rest - rest / 2);
           first = select(is_before(Var<Index>(next - 1)), next, first);
           rest /= 2;
         });
  return first;
}

}  // namespace cube::ops::detail::sorting
