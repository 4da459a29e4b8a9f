// Copies parts of a matmul's operands, as f32, into the layouts that the inner loops on `cpu` read.
#pragma once

#include <cube/ops/matmul/common/operand.hpp>

namespace cube::ops::detail::gemm {

/// Visits `lines` runs of memory, one element for each unit at a time. It interleaves four of them, since a core
/// fetches several streams side by side faster than one after another.
template <class Visit>
void for_each_vector(const Var<u32>& lines, const Var<u32>& length, const Visit& visit) {
  constexpr u32 streams = 4;
  for (auto first : range(0, lines, streams)) {
    for (auto start : range(0, length, cube_dim())) {
      for (auto line : range(first, min(first + streams, lines))) visit(line, start);
    }
  }
}

/// Some rows of `a` for one step along k, as f32 and with constant strides, so that one pointer reaches them all.
template <class A>
class PackedRows {
 public:
  PackedRows(const Operand<A>& a, u32 max_rows, u32 max_depth)
      : a_(a),
        // The padding keeps the rows from competing for the same sets of the cache.
        pitch_(a.layout.is_k_major ? max_depth + 16 : round_up(max_rows, cube_dim())),
        panel_(pitch_ * (a.layout.is_k_major ? max_rows : max_depth)) {}

  /// Rows past the edge of `a` get zeros.
  void pack(const Coordinate& corner, const Var<u32>& rows, const Var<usize>& k, const Var<u32>& depth) const {
    const bool is_by_rows = a_.layout.is_k_major;
    const Var<usize> rows_left = a_.tensor.shape(a_.outer_axis()) - corner.row;
    sync_cube();
    for_each_vector(
        is_by_rows ? rows : depth, is_by_rows ? depth : rows, [&](const Var<u32>& line, const Var<u32>& start) {
          const Var<u32> i = start + unit_pos();
          const Var<usize> length = is_by_rows ? Var<usize>(select(line < rows_left, depth, 0)) : rows_left;
          panel_[line * pitch_ + i] =
              a_.read(a_.offset(corner.moved(is_by_rows ? line : i, 0), k + (is_by_rows ? i : line)), i < length);
        });
    sync_cube();
  }

  Var<f32> operator()(const Var<u32>& row, const Var<u32>& k) const {
    return a_.layout.is_k_major ? panel_[row * pitch_ + k] : panel_[k * pitch_ + row];
  }

 private:
  const Operand<A>& a_;
  u32 pitch_;
  SharedMemory<f32> panel_;
};

/// A strip has a column of `b` for each unit, and zeros past the edge. This fills `strips` of them, `pitch` elements
/// apart, from a `b` that is stored k by n.
template <class B>
void pack_strips(const Operand<B>& b, const Slice<f32>& packed, u32 pitch, const Coordinate& corner,
                 const Var<u32>& strips, const Var<usize>& k, const Var<u32>& depth) {
  for_each_vector(depth, strips * cube_dim(), [&](const Var<u32>& line, const Var<u32>& start) {
    const Coordinate own = corner.moved(0, start + unit_pos());
    packed[start / cube_dim() * pitch + line] =
        b.read(b.offset(own, k + line), own.column < b.tensor.shape(column_axis));
  });
}

/// Fills one strip from a `b` that is stored n by k. Interleaving the two halves of a matrix with 2^n rows, n times
/// over, transposes it, and takes half as long as a gather would.
template <class B>
void pack_transposed_strip(const Operand<B>& b, const Slice<f32>& packed, const Coordinate& corner, const Var<usize>& k,
                           const Var<u32>& depth) {
  const u32 units = cube_dim(), length = 64, size = units * length;
  const SharedMemory<f32> buffers(2 * size);
  for (auto first : range(0, depth, length)) {
    for (auto row : range(units)) {
      for (auto start : range(0, length, units)) {
        const auto i = start + unit_pos();
        buffers[row * length + i] = b.read(b.clamped_offset(corner.moved(0, row), k + first + i), first + i < depth);
      }
    }
    u32 from = 0;
    for (u32 rows = units; rows > 1; rows /= 2, from = size - from) {
      sync_cube();
      for (auto start : range(0, size / 2, units)) {
        const auto i = start + unit_pos();
        reinterpret<Vector<f32, 2>>(buffers)[(size - from) / 2 + i] =
            Vector<f32, 2>{buffers[from + i], buffers[from + size / 2 + i]};
      }
    }
    sync_cube();
    for (auto n : range(min(depth - first, length))) packed[first + n] = buffers[from + n * units + unit_pos()];
    sync_cube();
  }
}

}  // namespace cube::ops::detail::gemm
