// Compensated summation, which keeps a sum over a long k accurate.
//
// An f32 accumulator loses more of each term as it grows, and from 2^24 on it ignores a 1. The tensor cores truncate,
// so their errors do not even cancel. A kernel therefore accumulates one block of k at a time, and then flushes the
// accumulator into a total. What the total cannot hold stays in the accumulator, as in Kahan's summation. So the error
// is that of one block, however many blocks there are.
#pragma once

#include <cube/cube.hpp>
#include <utility>

namespace cube::ops::detail {

/// Moves as much of `accumulator` into `total` as that can represent. Each is a variable or an element of memory.
template <class Sum = f32, class Accumulator, class Total>
void kahan_flush(Accumulator&& accumulator, Total&& total) {
  const Var<Sum> part = accumulator, before = total, after = before + part;
  std::forward<Total>(total) = after;
  std::forward<Accumulator>(accumulator) = select(isfinite(after), part - (after - before), 0);
}

}  // namespace cube::ops::detail
