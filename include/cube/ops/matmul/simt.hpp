// The path `simt`, for any type, strides and GPU: each unit keeps a square of accumulators in its registers.
//
// Without reuse, a product needs two loads for each multiply-add. So a cube stages a tile of each operand in shared
// memory, and a unit with 8 by 8 accumulators does 64 multiply-adds for the 16 numbers that it reads from there.
#pragma once

#include <algorithm>
#include <cube/ops/matmul/common/accumulate.hpp>

namespace cube::ops::detail::gemm {

/// Stages tiles of one operand in shared memory, as f32 and with a row for each k. Each unit moves one *quad* of four
/// elements.
template <class T>
class TileLoader {
 public:
  TileLoader(const Operand<T>& operand, const Tiling& tiling)
      : operand_(operand),
        // With the padding, the units that write down a column hit different banks.
        pitch_(tiling.rows / 4 + 1),
        depth_(tiling.depth),
        size_(tiling.rows),
        shared_(tiling.stages * depth_ * pitch_) {}

  /// Loads from global memory into registers. What lies outside the operand is zero.
  void load(const Coordinate& corner, const Var<usize>& start) {
    const Coordinate at = operand_.stored_at(corner, start).moved(row(), quad() * 4);
    const Var<usize> offset = offset_in(tensor_, at);
    const auto is_inside = [&](u32 k) {
      return (at.row < tensor_.shape(row_axis)) & (at.column + k < tensor_.shape(column_axis));
    };
    if (operand_.layout.vector_width == 4) {
      loaded_ = select(is_inside(0), reinterpret<Vector<T, 4>>(tensor_.slice(offset, offset + 4))[0], 0);
      return;
    }
    for (u32 k = 0; k < 4; ++k) loaded_[k] = select(is_inside(k), tensor_[offset + k * tensor_.stride(column_axis)], 0);
  }

  /// Stores those registers to shared memory.
  void store_shared(const Var<u32>& stage) const {
    if (!operand_.layout.is_k_major) {
      shared_[(stage * depth_ + row()) * pitch_ + quad()] = loaded_;
      return;
    }
    for (u32 k = 0; k < 4; ++k)
      reinterpret<f32>(shared_)[(stage * depth_ + quad() * 4 + k) * pitch_ * 4 + row()] = loaded_[k];
  }

  /// Reads this unit's elements for one k: one quad out of every 16.
  Vars<f32> read(const Var<u32>& stage, u32 k, const Var<u32>& quad) const {
    Vars<f32> values;
    for (u32 first = 0; first < size_ / 4; first += 16) {
      const auto four = shared_[(stage * depth_ + k) * pitch_ + first + quad];
      for (int i = 0; i < 4; ++i) values.emplace_back(four[i]);
    }
    return values;
  }

 private:
  // Along k, two units share a sector of a row.
  Var<u32> row() const {
    return operand_.layout.is_k_major ? Var(unit_pos() / 2 % size_) : Var(unit_pos() / (size_ / 4));
  }
  Var<u32> quad() const {
    return operand_.layout.is_k_major ? Var(unit_pos() % 2 + unit_pos() / (2 * size_) * 2)
                                      : Var(unit_pos() % (size_ / 4));
  }

  const Operand<T>& operand_;
  const Tensor<const T>& tensor_ = operand_.tensor;
  u32 pitch_, depth_, size_;
  SharedMemory<Float4> shared_;
  Vector<T, 4> loaded_;
};

template <class A, class B>
void multiply_simt(const Product<A, B>& product) {
  const Tiling& tiling = product.tiling;
  limit_registers(128);  // With two cubes on a multiprocessor, one computes while the other is at its barrier.
  const WorkItem work = product.work_of(cube_pos());
  TileLoader<A> a(product.a, tiling);
  TileLoader<B> b(product.b, tiling);

  // The units form a square of 16 by 16. A plane of 32 is 4 by 8 of them, so that it reads few and consecutive quads. A
  // unit has one quad out of every 64 rows, and one out of every 64 columns.
  const u32 plane_columns = std::min(plane_dim(), 8U), plane_rows = plane_dim() / plane_columns;
  const u32 planes_across = 16 / plane_columns;
  const auto down = plane_pos() / planes_across * plane_rows + unit_pos_plane() / plane_columns;
  const auto across = plane_pos() % planes_across * plane_columns + unit_pos_plane() % plane_columns;
  const u32 quads = tiling.rows / 64, side = 4 * quads;
  Vars<f32> accumulators(side * side);

  a.load(work.corner, work.begin);
  b.load(work.corner, work.begin);
  Var<u32> stage;
  accumulate(product, work, accumulators, [&](const Var<usize>& begin, const Var<usize>& end) {
    for (auto start : range(begin, end, tiling.depth)) {
      // With two stages, one barrier is enough: no unit still reads the stage that is written next.
      a.store_shared(stage);
      b.store_shared(stage);
      sync_cube();
      // The loads of the next tiles are in flight while these are multiplied.
      a.load(work.corner, start + tiling.depth);
      b.load(work.corner, start + tiling.depth);
      for (u32 k = 0; k < tiling.depth; ++k) {
        const Vars<f32> a_values = a.read(stage, k, down), b_values = b.read(stage, k, across);
        for (u32 i = 0; i < accumulators.size(); ++i) accumulators[i] += a_values[i / side] * b_values[i % side];
      }
      stage ^= 1;
    }
  });

  product.write(work, [&](const Destination& to) {
    for (u32 i = 0; i < accumulators.size(); i += 4) {
      const u32 row = i / side, column = i % side;
      to.store(work.corner.moved(row / 4 * 64 + row % 4 + down * 4, column / 4 * 64 + across * 4),
               {accumulators[i], accumulators[i + 1], accumulators[i + 2], accumulators[i + 3]});
    }
  });
}

}  // namespace cube::ops::detail::gemm
