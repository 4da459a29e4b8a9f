// What the kernels of select, partition and unique share: which elements they keep, and how they end.
#pragma once

#include <cube/ops/select/compaction.hpp>

namespace cube::ops::detail {

/// Whether to keep an element, given the tested value before its own, and its own.
template <class Tested>
using KeepTest = DeviceFunction<bool(Tested, Tested)>;

enum class Selection : u8 {
  by_value,
  by_flag,      ///< What is tested is not the input, but a tensor of flags.
  by_neighbour  ///< The test uses the element before, and the first element is kept without one.
};

/// A test that could fail the launch sees only elements that exist.
template <class Tested>
Var<bool> is_kept(const KeepTest<Tested>& test, Selection selection, const Var<usize>& position,
                  const Var<bool>& exists, const Var<Tested>& before, const Var<Tested>& own) {
  const Var<bool> is_first = selection == Selection::by_neighbour ? Var<bool>(position == 0) : Var<bool>(false);
  if (test.can_speculate()) return exists & (is_first | test(before, own));
  return exists && (is_first || test(before, own));
}

/// The same for an element that is not loaded yet.
template <class Tested>
Var<bool> is_kept_at(const KeepTest<Tested>& test, Selection selection, const Tensor<const Tested>& tested,
                     const Var<usize>& position, const Var<bool>& exists) {
  Var<Tested> before, own;
  if_(exists, [&] { own = tested[offset_of(tested, position)]; });
  if (selection == Selection::by_neighbour)
    if_(exists & (position != 0), [&] { before = tested[offset_of(tested, position - 1)]; });
  return is_kept(test, selection, position, exists, before, own);
}

/// One unit of the launch calls this, with the number of elements that were kept out of `count`.
template <class T, class Count>
void finish_selection(const Var<usize>& total, const Var<usize>& count, bool keeps_rest, const Tensor<T>& kept,
                      const Tensor<T>& rest, const Tensor<Count>& kept_count) {
  kept_count[0] = cast<Count>(total);
  check_capacity(kept, total);
  if (keeps_rest) check_capacity(rest, count - total);
}

}  // namespace cube::ops::detail
