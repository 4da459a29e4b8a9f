// How a matmul kernel addresses its tensors, and reads `a` and `b` whichever way they are stored.
#pragma once

#include <algorithm>
#include <cube/ops/common/access.hpp>
#include <cube/ops/matmul/tiling.hpp>
#include <cube/tensor_cores.hpp>

namespace cube::ops::detail::gemm {

/// All tensors have two batch axes, and then those of a matrix. A batch axis of extent 1 is broadcast.
inline constexpr int batch_axes = 2, row_axis = 2, column_axis = 3;

struct Coordinate {
  Var<usize> outer, inner;  ///< along the batch axes
  Var<usize> row, column;

  Coordinate moved(const Var<u32>& rows, const Var<u32>& columns) const {
    return {outer, inner, row + rows, column + columns};
  }
};

template <class T>
Var<usize> offset_in(const Tensor<T>& tensor, const Coordinate& at) {
  return at.outer * tensor.stride(0) + at.inner * tensor.stride(1) + at.row * tensor.stride(row_axis) +
         at.column * tensor.stride(column_axis);
}

/// The coordinate, or the last one along the axis if it is past the end.
template <class T>
Var<usize> clamped(const Tensor<T>& tensor, int axis, const Var<usize>& coordinate) {
  return min(coordinate, tensor.shape(axis) - 1);
}

/// `a` or `b`. An element is addressed by k and by a coordinate of the output, of which `a` takes the row and `b` the
/// column.
template <class T>
struct Operand {
  Role role;
  OperandLayout layout;
  Tensor<const T> tensor;

  int depth_axis() const { return layout.is_k_major ? column_axis : row_axis; }
  /// The axis of m for `a`, or of n for `b`.
  int outer_axis() const { return layout.is_k_major ? row_axis : column_axis; }
  Var<usize> depth() const { return tensor.shape(depth_axis()); }
  Var<usize> depth_stride() const { return tensor.stride(depth_axis()); }

  /// The element's coordinate in the tensor as it is stored.
  Coordinate stored_at(const Coordinate& at, const Var<usize>& k) const {
    const Var<usize>& outer = role == Role::a ? at.row : at.column;
    return {clamped(tensor, 0, at.outer), clamped(tensor, 1, at.inner), layout.is_k_major ? outer : k,
            layout.is_k_major ? k : outer};
  }
  Var<usize> offset(const Coordinate& at, const Var<usize>& k) const { return offset_in(tensor, stored_at(at, k)); }
  /// Past the output's edge it gives the last row or column again, whose results are not stored.
  Var<usize> clamped_offset(const Coordinate& at, const Var<usize>& k) const {
    return offset({at.outer, at.inner, clamped(tensor, outer_axis(), at.row), clamped(tensor, outer_axis(), at.column)},
                  k);
  }

  /// One element, or zero if it is not valid.
  Var<f32> read(const Var<usize>& offset, const Var<bool>& is_valid = true) const {
    return cast<f32>(select(is_valid, tensor[offset], 0));
  }

  /// Appends one aligned vector of 1, 4 or 8 elements, or zeros if it is not valid.
  void read_vector(Vars<T>& values, const Var<usize>& offset, u32 width, const Var<bool>& is_valid) const {
    if (width == 1) {
      values.emplace_back(select(is_valid, tensor[offset], 0));
    } else if (width == 4) {  // NOLINT(bugprone-branch-clone): for f32 the two are the same
      append<4>(values, offset, is_valid);
    } else {
      append<full_width<T>>(values, offset, is_valid);
    }
  }

  /// `count` elements from `k` on, in the widest loads that the operand allows. From `end` on they are zero.
  Vars<T> read_along_depth(const Coordinate& at, const Var<usize>& k, u32 count, const Var<usize>& end) const {
    const u32 width = layout.is_k_major ? std::min(count, layout.vector_width) : 1;
    const Var<usize> first = clamped_offset(at, k);
    Vars<T> values;
    for (u32 i = 0; i < count; i += width) read_vector(values, first + i * depth_stride(), width, k + i < end);
    return values;
  }

  /// Allocates the operand's ring of stages in shared memory, oriented as the operand is stored.
  SharedTile<T> stages(const Tiling& tiling) const {
    const u32 outer = role == Role::a ? tiling.cube_rows() : tiling.columns;
    if (layout.is_k_major) return {outer, tiling.depth, tiling.stages};
    return {tiling.depth, outer, tiling.stages};
  }

  /// Such a tile, oriented as it is multiplied: `a` m by k, and `b` k by n.
  SharedTile<T> oriented(const SharedTile<T>& tile) const {
    return layout.is_k_major == (role == Role::a) ? tile : tile.transpose();
  }

 private:
  template <int width>
  void append(Vars<T>& values, const Var<usize>& offset, const Var<bool>& is_valid) const {
    const auto source = reinterpret<Vector<T, width>>(tensor.slice(offset, offset + width));
    const auto vector = select(is_valid, source[0], 0);
    for (int i = 0; i < width; ++i) values.emplace_back(vector[i]);
  }
};

}  // namespace cube::ops::detail::gemm
