// Classifies how a tensor argument lies in memory: whether 16-byte accesses, cp.async and TMA can read it.
#pragma once

#include <algorithm>
#include <array>
#include <cube/ir/intrinsics/matrix.hpp>
#include <cube/runtime/launch/argument.hpp>

namespace cube::detail {

/// Why a tensor's tiles cannot be copied, or null if they can.
inline const char* why_no_tile_copies(const Argument& tensor, bool has_map, ir::AxisOrder order) {
  const u64 element = bytes_of(tensor.type.scalar);
  const auto rank = static_cast<u32>(tensor.shape.size());
  if (tensor.strides[order.axis(0, rank)] != 1) return "its last stride is not 1";
  if (!is_multiple(tensor.extent.address, max_access_bytes)) return "it does not start at a multiple of 16 bytes";
  u64 inner = tensor.shape[order.axis(0, rank)];
  for (u32 position = 0; position < rank; ++position) {
    const u64 extent = tensor.shape[order.axis(position, rank)], stride = tensor.strides[order.axis(position, rank)];
    if (has_map && (extent == 0 || extent > ir::max_tile_corner))
      return "an axis is empty, or has about 2^31 elements or more";
    if (position == 0 || extent <= 1) continue;
    if (!is_multiple(stride * element, max_access_bytes))
      return "one of its outer strides is not a multiple of 16 bytes";
    if (has_map && (stride < inner || stride * element >> 40 != 0))
      return "a stride is less than the axes after it take, or is 2^40 bytes or more";
    inner = stride * extent;
  }
  return nullptr;
}

/// Finds an order of the axes in which a tensor map can describe the tensor. It prefers the tensor's own, so that the
/// arbitrary stride of an axis of one element does not cause another specialization.
inline bool find_tensor_map_order(const Argument& tensor, u32 inner_axis, ir::AxisOrder& order) {
  const auto rank = static_cast<u32>(tensor.shape.size());
  if (rank < 2 || rank > ir::max_map_rank) return false;
  std::array<u32, ir::max_map_rank> axes = {inner_axis};
  for (u32 axis = rank, count = 1; axis-- > 0;) {
    if (axis != inner_axis) axes[count++] = axis;
  }
  const auto is_valid = [&] {
    order = {};
    for (u32 position = 0; position < rank; ++position) order.packed |= axes[position] << 3 * position;
    return why_no_tile_copies(tensor, true, order) == nullptr;
  };
  for (u32 position = 1; position < rank && !is_valid(); ++position) {
    const auto has_less_stride = [&](u32 a, u32 b) { return tensor.strides[a] < tensor.strides[b]; };
    std::iter_swap(&axes[position], std::min_element(axes.data() + position, axes.data() + rank, has_less_stride));
  }
  return is_valid();
}

inline ir::TensorLayout tensor_layout_of(const Argument& tensor) {
  const auto rank = static_cast<u32>(tensor.shape.size());
  ir::TensorLayout layout;
  if (rank == 0 || tensor.type.is_vector() || tensor.struct_bytes != 0 || tensor.parameter.reversed.any())
    return layout;
  layout.is_transposed = rank > 1 && tensor.strides[rank - 1] != 1 && tensor.strides[rank - 2] == 1;
  const u32 inner_axis = rank - 1 - layout.is_transposed;
  const u64 chunk = divide_by_power(max_access_bytes, bytes_of(tensor.type.scalar));
  if (tensor.strides[inner_axis] != 1 || !is_multiple(tensor.extent.address, max_access_bytes)) return layout;
  for (u32 axis = 0; axis < rank; ++axis) {
    if (axis != inner_axis && tensor.shape[axis] > 1 && !is_multiple(tensor.strides[axis], chunk)) return layout;
  }
  layout.has_whole_chunks = is_multiple(tensor.shape[inner_axis], chunk);
  ir::AxisOrder order;
  const bool has_map = find_tensor_map_order(tensor, inner_axis, order);
  layout.alignment = has_map ? ir::Alignment::tensor_map : ir::Alignment::chunks;
  if (has_map) layout.order = order;
  return layout;
}

}  // namespace cube::detail
