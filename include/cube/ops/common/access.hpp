// How the ops' kernels address tensors and move data: vectors in memory, and one variable per element in between.
//
// The kernels take tensors of scalars and a forced vector width. So one kernel can use vectors for the aligned bulk of
// its data, and scalars for what is left at either end.
#pragma once

#include <cube/ops/common/arguments.hpp>
#include <cube/ops/common/kernel.hpp>
#include <type_traits>
#include <vector>

namespace cube::ops::detail {

/// A list of device variables. Its length is known while tracing, so it lives in registers.
template <class T>
using Vars = std::vector<Var<T>>;

/// The floats that one full access moves.
using Float4 = Vector<f32, 4>;

/// `width` consecutive elements. They are not valid if they lie past the end of the data.
struct Chunk {
  Var<usize> position;
  int width;
  Var<bool> is_valid;
};

/// The type in which kernels compute with a `T`.
template <class T>
using compute_t = std::conditional_t<concepts::SmallFloat<T>, f32, stored_t<T>>;

/// The float in which kernels compute with a mixture of these types.
template <class... T>
using real_t = std::conditional_t<(std::is_same_v<T, f64> || ...), f64, f32>;

/// The type in which `In` is summed for an `Out`. A sum of integers wraps in the output's type.
template <class In, class Out>
using accumulator_t = std::conditional_t<concepts::HostFloat<In>, real_t<In, Out>,
                                         std::conditional_t<concepts::HostFloat<Out>, f64, Out>>;

/// The unsigned integer with the size of `T`, which has 32 or 64 bits.
template <class T>
using bits_t = std::conditional_t<sizeof(T) == 4, u32, u64>;

/// What an index along one axis adds to an element's offset, whichever way the axis runs.
template <class T>
auto offset_along(const Tensor<T>& tensor, int axis, Var<usize> index) {
  if (tensor.is_reversed(axis)) index = tensor.shape(axis) - 1 - index;
  return index * tensor.unflipped().stride(axis);
}

/// The offset of the element that is at `position` in the row-major order of the axes from `begin` up to `end`. The
/// divisors are the same for a whole launch, so the divisions are compiled to multiplications.
template <class T>
Var<usize> offset_of(const Tensor<T>& tensor, Var<usize> position, int begin, int end) {
  Var<usize> offset;
  for (int axis = end - 1; axis > begin; --axis) {
    if (tensor.is_reversed(axis)) {
      offset += offset_along(tensor, axis, position % tensor.shape(axis));
    } else {
      offset += position % tensor.shape(axis) * tensor.unflipped().stride(axis);
    }
    position /= tensor.shape(axis);
  }
  return offset + offset_along(tensor, begin, position);
}
template <class T>
Var<usize> offset_of(const Tensor<T>& tensor, const Var<usize>& position) {
  return offset_of(tensor, position, 0, tensor.rank());
}

/// The offset of a row, with all axes before the last counted as one.
template <class T>
Var<usize> row_offset(const Tensor<T>& tensor, const Var<usize>& row) {
  return offset_of(tensor, row, 0, tensor.rank() - 1);
}

/// An element of such a row, to read or write.
template <class T>
auto row_element(const Tensor<T>& tensor, const Var<usize>& row, const Var<usize>& column) {
  return tensor[row_offset(tensor, row) + offset_along(tensor, tensor.rank() - 1, column)];
}

/// Loads a scalar if `width` is 1, and otherwise an aligned vector. If it is not valid, it reads nothing and gives
/// zeros.
template <class T>
Vars<T> load(const Slice<const T>& memory, const Var<usize>& offset, int width, const Var<bool>& is_valid = true) {
  Vars<T> values;
  values.reserve(width);
  if (width == 1) {
    values.emplace_back(select(is_valid, memory[offset], 0));
    return values;
  }
  const auto source = reinterpret<Vector<T>>(memory.slice(offset, offset + width));
  const auto vector = select(is_valid, source[0], 0);
  for (int k = 0; k < width; ++k) values.emplace_back(vector[k]);
  return values;
}

/// Stores one scalar, or an aligned vector.
template <class T>
void store(const Slice<T>& memory, const Var<usize>& offset, const Vars<T>& values) {
  if (values.size() == 1) {
    memory[offset] = values[0];
    return;
  }
  Vector<T> vector;
  for (std::size_t k = 0; k < values.size(); ++k) vector[k] = values[k];
  reinterpret<Vector<T>>(memory.slice(offset, offset + values.size()))[0] = vector;
}

template <class To, class From>
Vars<To> cast_each(const Vars<From>& values) {
  Vars<To> results;
  results.reserve(values.size());
  for (const Var<From>& value : values) results.emplace_back(cast<To>(value));
  return results;
}

}  // namespace cube::ops::detail
