// How a matmul kernel addresses its tensors, and reads `a` and `b` whichever way they are stored.
#pragma once

#include <cube/ops/lanes.hpp>
#include <cube/ops/matmul/tiling.hpp>
#include <cube/tensor_cores.hpp>

namespace cube::ops::detail::gemm {

/// All tensors have two axes that count matrices, and then those of a matrix. An axis of one element is repeated.
inline constexpr int row_axis = 2, column_axis = 3;

struct Coordinate {
  Var<usize> outer, inner, row, column;

  Coordinate moved(const Var<u32>& rows, const Var<u32>& columns) const {
    return {outer, inner, row + rows, column + columns};
  }
};

template <class T>
Var<usize> offset_in(const Tensor<T>& tensor, const Coordinate& at) {
  return at.outer * tensor.stride(0) + at.inner * tensor.stride(1) + at.row * tensor.stride(row_axis) +
         at.column * tensor.stride(column_axis);
}

/// The coordinate, or the axis's last if it has fewer.
template <class T>
Var<usize> clamped(const Tensor<T>& tensor, int axis, const Var<usize>& coordinate) {
  return min(coordinate, tensor.shape(axis) - 1);
}

/// Its elements are named by a coordinate of the output, of which `a` takes the row and `b` the column, and by k.
template <class T>
struct Operand {
  Role role;
  OperandForm form;
  Tensor<const T> tensor;

  int depth_axis() const { return form.has_depth_last ? column_axis : row_axis; }
  /// m or n
  int outer_axis() const { return form.has_depth_last ? row_axis : column_axis; }
  Var<usize> depth() const { return tensor.shape(depth_axis()); }
  Var<usize> depth_stride() const { return tensor.stride(depth_axis()); }

  /// Where the element is stored.
  Coordinate stored(const Coordinate& at, const Var<usize>& k) const {
    const Var<usize>& outer = role == Role::a ? at.row : at.column;
    return {clamped(tensor, 0, at.outer), clamped(tensor, 1, at.inner), form.has_depth_last ? outer : k,
            form.has_depth_last ? k : outer};
  }
  Var<usize> offset(const Coordinate& at, const Var<usize>& k) const { return offset_in(tensor, stored(at, k)); }
  /// Past the output's edge it gives the last row or column again, whose results are not stored.
  Var<usize> clamped_offset(const Coordinate& at, const Var<usize>& k) const {
    return offset({at.outer, at.inner, clamped(tensor, outer_axis(), at.row), clamped(tensor, outer_axis(), at.column)},
                  k);
  }

  /// One element, or zero where it is not wanted.
  Var<f32> read(const Var<usize>& offset, const Var<bool>& is_wanted = true) const {
    return cast<f32>(select(is_wanted, tensor[offset], 0));
  }

  /// Appends one aligned vector of 1, 4 or 8 elements, or zeros where it is not wanted.
  void read_vector(Lanes<T>& lanes, const Var<usize>& offset, u32 width, const Var<bool>& is_wanted) const {
    if (width == 1) {
      lanes.emplace_back(select(is_wanted, tensor[offset], 0));
    } else if (width == 4) {  // NOLINT(bugprone-branch-clone): for f32 the two are the same
      append<4>(lanes, offset, is_wanted);
    } else {
      append<full_width<T>>(lanes, offset, is_wanted);
    }
  }

  /// `count` elements from `k` on, in the widest loads that the operand allows. From `end` on they are zero.
  Lanes<T> read_along_depth(const Coordinate& at, const Var<usize>& k, u32 count, const Var<usize>& end) const {
    const u32 width = form.has_depth_last ? std::min(count, form.vector_width) : 1;
    const Var<usize> first = clamped_offset(at, k);
    Lanes<T> lanes;
    for (u32 i = 0; i < count; i += width) read_vector(lanes, first + i * depth_stride(), width, k + i < end);
    return lanes;
  }

  /// Its stages in shared memory, as it is stored.
  SharedTile<T> stages(const Tiling& tiling) const {
    const u32 outer = role == Role::a ? tiling.rows : tiling.columns;
    if (form.has_depth_last) return {outer, tiling.depth, tiling.stages};
    return {tiling.depth, outer, tiling.stages};
  }

  /// Such a tile as it is multiplied: `a` m by k, and `b` k by n.
  SharedTile<T> upright(const SharedTile<T>& tile) const {
    return form.has_depth_last == (role == Role::a) ? tile : tile.transpose();
  }

 private:
  template <int width>
  void append(Lanes<T>& lanes, const Var<usize>& offset, const Var<bool>& is_wanted) const {
    const auto place = reinterpret<Vector<T, width>>(tensor.slice(offset, offset + width));
    const auto all = select(is_wanted, place[0], 0);
    for (int i = 0; i < width; ++i) lanes.emplace_back(all[i]);
  }
};

}  // namespace cube::ops::detail::gemm
