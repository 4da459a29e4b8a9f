// Copies an operand to scratch memory, in the form that the tensor cores and their loads need.
#pragma once

#include <cube/ops/map.hpp>
#include <cube/ops/matmul/common/operand.hpp>

namespace cube::ops::detail::gemm {

/// A copy whose rows are contiguous, and begin at multiples of 16 bytes.
template <class To, class From>
TensorView<To> padded_copy(const DeviceOrStream& on, const TensorView<From>& operand) {
  Shape padded = operand.shape();
  padded.back() = round_up(padded.back(), full_width<To>);
  const TensorView<To> copy = scratch_tensor<To>(on, padded).slice(column_axis, 0, operand.shape().back());
  ops::copy(on, operand, copy);
  return copy;
}

/// The operand itself if the target's fastest loads can read it, and otherwise a copy.
template <class T>
TensorView<T> aligned_operand(const DeviceOrStream& on, const TensorView<T>& operand) {
  const Alignment needed = on.target().has_group_mma() ? Alignment::tensor_map : Alignment::rows;
  return alignment_of(operand) <= needed ? operand : padded_copy<T>(on, operand);
}

/// The same for bytes, which the tensor cores cannot transpose. The result is stored with k last.
template <class T>
TensorView<T> k_major_operand(const DeviceOrStream& on, const TensorView<T>& operand, bool is_k_major) {
  return is_k_major ? aligned_operand(on, operand) : padded_copy<T>(on, operand.transpose());
}

}  // namespace cube::ops::detail::gemm
