// How the library's kernels move data: vectors in memory, and one variable for each lane in between.
//
// The kernels take scalar tensors and a forced vector width. So one kernel can use vectors for the aligned bulk of its
// data, and scalars for what is left at either end.
#pragma once

#include <cube/ops/function.hpp>
#include <cube/ops/layout.hpp>
#include <vector>

namespace cube::ops::detail {

template <class T>
using Lanes = std::vector<Var<T>>;

/// `width` consecutive elements, which may lie past the end of the data and are then not wanted.
struct Piece {
  Var<usize> position;
  int width;
  Var<bool> is_wanted;
};

/// The type in which a `T` is computed with.
template <class T>
using computed_t = std::conditional_t<cube::detail::SmallFloat<T>, f32, stored_t<T>>;

/// That in which floats of these types are.
template <class... T>
using real_t = std::conditional_t<(std::is_same_v<T, f64> || ...), f64, f32>;

/// That in which `In` is summed for an `Out`. A sum of integers wraps in the output's type.
template <class In, class Out>
using sum_t = std::conditional_t<cube::detail::HostFloat<In>, real_t<In, Out>,
                                 std::conditional_t<cube::detail::HostFloat<Out>, f64, Out>>;

/// Where in its storage a tensor has the element that is at `position` in the row-major order of the axes from `begin`
/// up to `end`. The launch turns these divisions into multiplications.
template <class T>
Var<usize> offset_of(const Tensor<T>& tensor, Var<usize> position, int begin, int end) {
  Var<usize> offset;
  for (int axis = end - 1; axis > begin; --axis) {
    offset += position % tensor.shape(axis) * tensor.stride(axis);
    position /= tensor.shape(axis);
  }
  return offset + position * tensor.stride(begin);
}
template <class T>
Var<usize> offset_of(const Tensor<T>& tensor, const Var<usize>& position) {
  return offset_of(tensor, position, 0, tensor.rank());
}

/// Where a row begins, with all axes before the last counted as one.
template <class T>
Var<usize> row_offset(const Tensor<T>& tensor, const Var<usize>& row) {
  return offset_of(tensor, row, 0, tensor.rank() - 1);
}

/// An element of such a row, to read or write.
template <class T>
auto row_element(const Tensor<T>& tensor, const Var<usize>& row, const Var<usize>& column) {
  return tensor[row_offset(tensor, row) + column * tensor.stride(tensor.rank() - 1)];
}

/// Fails the launch with a BoundsError unless the index is below `size`, whatever the kernel's Bounds, and gives
/// whether it is. In the message, {} stands for the index and then {size} for the size.
template <class Index>
Var<bool> expect_below(const Var<Index>& index, const Var<usize>& size, const char* message) {
  using cube::detail::recorded;
  Var<bool> is_in_range = index >= 0 && index < size;
  cube::detail::Trace& trace = cube::detail::Trace::current();
  trace.add(ir::Op::report, {recorded(is_in_range), recorded(index), recorded(size)},
            ir::CheckAttributes{.text = trace.intern(message), .is_unmaskable = true});
  return is_in_range;
}

/// Reads a scalar if `width` is 1, and else an aligned vector. Where it is not wanted, it gives zeros.
template <class T>
Lanes<T> load(const Slice<const T>& memory, const Var<usize>& offset, int width, const Var<bool>& is_wanted = true) {
  Lanes<T> lanes;
  lanes.reserve(width);
  if (width == 1) {
    lanes.emplace_back(select(is_wanted, memory[offset], 0));
    return lanes;
  }
  const auto place = reinterpret<Vector<T>>(memory.slice(offset, offset + width));
  const auto all = select(is_wanted, place[0], 0);
  for (int k = 0; k < width; ++k) lanes.emplace_back(all[k]);
  return lanes;
}

/// Writes one scalar, or an aligned vector.
template <class T>
void store(const Slice<T>& memory, const Var<usize>& offset, const Lanes<T>& lanes) {
  if (lanes.size() == 1) {
    memory[offset] = lanes[0];
    return;
  }
  Vector<T> all;
  for (std::size_t k = 0; k < lanes.size(); ++k) all[k] = lanes[k];
  reinterpret<Vector<T>>(memory.slice(offset, offset + lanes.size()))[0] = all;
}

template <class To, class From>
Lanes<To> converted(const Lanes<From>& lanes) {
  Lanes<To> others;
  others.reserve(lanes.size());
  for (const Var<From>& lane : lanes) others.emplace_back(cast<To>(lane));
  return others;
}

}  // namespace cube::ops::detail
