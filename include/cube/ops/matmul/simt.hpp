// The matmul for any type, strides and GPU: each unit keeps a square of accumulators in its registers.
//
// A product needs two loads for each multiply-add, unless they are used again. So a cube brings a tile of each operand
// to shared memory, and a unit with 8 by 8 of them does 64 multiply-adds for the 16 numbers that it reads from there.
#pragma once

#include <cube/ops/matmul/long_sum.hpp>

namespace cube::ops::detail::gemm {

using Quad = Vector<f32, 4>;

/// Brings tiles of one operand to shared memory, as f32 and with k across the rows. Each unit carries four elements.
template <class T>
class TileLoader {
 public:
  TileLoader(const Operand<T>& operand, const Tiling& tiling)
      : tensor_(operand.tensor),
        operand_(operand),
        // With the padding, the units that write down a column hit different banks.
        pitch_(tiling.rows / 4 + 1),
        depth_(tiling.depth),
        size_(tiling.rows),
        shared_(tiling.stages * depth_ * pitch_) {}

  /// From the tile at a corner to registers. What lies outside the operand is zero.
  void fetch(const Coordinate& corner, const Var<usize>& start) {
    const Coordinate at = operand_.stored(corner, start).moved(row(), quad() * 4);
    const Var<usize> offset = offset_in(tensor_, at);
    const auto is_inside = [&](u32 k) {
      return (at.row < tensor_.shape(row_axis)) & (at.column + k < tensor_.shape(column_axis));
    };
    if (operand_.form.vector_width == 4) {
      held_ = select(is_inside(0), reinterpret<Vector<T, 4>>(tensor_.slice(offset, offset + 4))[0], 0);
      return;
    }
    for (u32 k = 0; k < 4; ++k) held_[k] = select(is_inside(k), tensor_[offset + k * tensor_.stride(column_axis)], 0);
  }

  /// From there to shared memory.
  void deliver(const Var<u32>& stage) const {
    if (!operand_.form.has_depth_last) {
      shared_[(stage * depth_ + row()) * pitch_ + quad()] = held_;
      return;
    }
    for (u32 k = 0; k < 4; ++k)
      reinterpret<f32>(shared_)[(stage * depth_ + quad() * 4 + k) * pitch_ * 4 + row()] = held_[k];
  }

  /// One quad out of each 16.
  Lanes<f32> read(const Var<u32>& stage, u32 k, const Var<u32>& quad) const {
    Lanes<f32> lanes;
    for (u32 first = 0; first < size_ / 4; first += 16) {
      const auto four = shared_[(stage * depth_ + k) * pitch_ + first + quad];
      for (int i = 0; i < 4; ++i) lanes.emplace_back(four[i]);
    }
    return lanes;
  }

 private:
  // Along k, two units share a sector of a row.
  Var<u32> row() const {
    return operand_.form.has_depth_last ? Var(unit_pos() / 2 % size_) : Var(unit_pos() / (size_ / 4));
  }
  Var<u32> quad() const {
    return operand_.form.has_depth_last ? Var(unit_pos() % 2 + unit_pos() / (2 * size_) * 2)
                                        : Var(unit_pos() % (size_ / 4));
  }

  const Tensor<const T>& tensor_;
  const Operand<T>& operand_;
  u32 pitch_, depth_, size_;
  SharedMemory<Quad> shared_;
  Vector<T, 4> held_;
};

template <class A, class B>
void multiply_simt(const Product<A, B>& product) {
  const Tiling& tiling = product.tiling;
  limit_registers(128);  // With two cubes on a multiprocessor, one computes while the other is at its barrier.
  const Work work = product.work_of(cube_pos());
  TileLoader<A> a(product.left, tiling);
  TileLoader<B> b(product.right, tiling);

  // The units form a square of 16 by 16, of which a plane has 4 by 8, so that it reads few and consecutive quads. A
  // unit has a quad of rows and one of columns in each 64 of them.
  const auto down = plane_pos() / 2 * 4 + unit_pos_plane() / 8;
  const auto across = plane_pos() % 2 * 8 + unit_pos_plane() % 8;
  const u32 quads = tiling.rows / 64, side = 4 * quads;
  Lanes<f32> sums(side * side);

  a.fetch(work.corner, work.begin);
  b.fetch(work.corner, work.begin);
  Var<u32> stage;
  accumulate(product, work, sums, [&](const Var<usize>& begin, const Var<usize>& end) {
    for (auto start : range(begin, end, tiling.depth)) {
      // With two stages, one barrier serves: nobody still reads the stage that is written next.
      a.deliver(stage);
      b.deliver(stage);
      sync_cube();
      // The next tiles are on their way while these are multiplied.
      a.fetch(work.corner, start + tiling.depth);
      b.fetch(work.corner, start + tiling.depth);
      for (u32 k = 0; k < tiling.depth; ++k) {
        const Lanes<f32> left = a.read(stage, k, down), right = b.read(stage, k, across);
        for (u32 i = 0; i < sums.size(); ++i) sums[i] = fma(left[i / side], right[i % side], sums[i]);
      }
      stage ^= 1;
    }
  });

  product.write(work, [&](const Destination& to) {
    for (u32 i = 0; i < sums.size(); i += 4) {
      const u32 row = i / side, column = i % side;
      to.store(work.corner.moved(row / 4 * 64 + row % 4 + down * 4, column / 4 * 64 + across * 4),
               {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
    }
  });
}

}  // namespace cube::ops::detail::gemm
