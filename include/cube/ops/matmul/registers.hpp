// The matmul for any type, strides and GPU: each unit keeps a square of sums in its registers.
//
// A product needs two loads for each multiply-add, unless they are used again. So a cube brings a tile of each factor
// to shared memory, and a unit with 8 by 8 sums does 64 multiply-adds for the 16 numbers that it reads from there.
#pragma once

#include <cube/ops/matmul/product.hpp>

namespace cube::ops::detail {

using Quad = Vector<f32, 4>;

/// Brings tiles of one factor to shared memory, as f32 and with k across the rows. Each unit carries four elements.
template <class T>
class Carrier {
 public:
  Carrier(const Tensor<const T>& factor, FactorForm form, const Tiling& tiling)
      : factor_(factor),
        form_(form),
        // With the padding, the units that write down a column hit different banks.
        pitch_(tiling.rows / 4 + 1),
        depth_(tiling.depth),
        size_(tiling.rows),
        shared_(tiling.stages * depth_ * pitch_) {}

  /// From the tile at a corner to registers. What lies outside the factor is zero.
  void fetch(const Spot& corner) {
    const Spot at{corner.outer, corner.inner, corner.row + row(), corner.column + quad() * 4};
    const Var<usize> offset = Product<T, T>::offset_in(factor_, at);
    const auto is_inside = [&](u32 k) {
      return (at.row < factor_.shape(row_axis)) & (at.column + k < factor_.shape(column_axis));
    };
    if (form_.has_vectors) {
      held_ = select(is_inside(0), reinterpret<Vector<T, 4>>(factor_.slice(offset, offset + 4))[0], 0);
      return;
    }
    for (u32 k = 0; k < 4; ++k) held_[k] = select(is_inside(k), factor_[offset + k * factor_.stride(column_axis)], 0);
  }

  /// From there to shared memory.
  void deliver(const Var<u32>& stage) const {
    if (!form_.has_depth_last) {
      shared_[(stage * depth_ + row()) * pitch_ + quad()] = held_;
      return;
    }
    for (u32 k = 0; k < 4; ++k)
      reinterpret<f32>(shared_)[(stage * depth_ + quad() * 4 + k) * pitch_ * 4 + row()] = held_[k];
  }

  Quad read(const Var<u32>& stage, u32 k, const Var<u32>& quad) const {
    return shared_[(stage * depth_ + k) * pitch_ + quad];
  }

 private:
  // Along k, two units share a sector of a row.
  Var<u32> row() const { return form_.has_depth_last ? Var(unit_pos() / 2 % size_) : Var(unit_pos() / (size_ / 4)); }
  Var<u32> quad() const {
    return form_.has_depth_last ? Var(unit_pos() % 2 + unit_pos() / (2 * size_) * 2) : Var(unit_pos() % (size_ / 4));
  }

  const Tensor<const T>& factor_;
  FactorForm form_;
  u32 pitch_, depth_, size_;
  SharedMemory<Quad> shared_;
  Vector<T, 4> held_;
};

template <class T, class Out>
void multiply_in_registers(const Product<T, Out>& product) {
  const Tiling& tiling = product.tiling;
  limit_registers(128);  // With two cubes on a multiprocessor, one computes while the other is at its barrier.
  const Spot tile = product.spot_of(cube_pos());
  Carrier<T> a(product.a, product.a_form, tiling), b(product.b, product.b_form, tiling);

  // The units form a square of 16 by 16, of which a plane has 4 by 8, so that it reads few and consecutive quads. A
  // unit has a quad of rows and one of columns in each 64 of them.
  const auto down = plane_pos() / 2 * 4 + unit_pos_plane() / 8;
  const auto across = plane_pos() % 2 * 8 + unit_pos_plane() % 8;
  const u32 quads = tiling.rows / 64;
  std::vector<Quad> sums(4 * quads * quads);

  const auto fetch = [&](const Var<usize>& k) {
    a.fetch(product.corner_of(Role::a, tile, k));
    b.fetch(product.corner_of(Role::b, tile, k));
  };
  fetch(0);
  Var<u32> stage;
  for (auto start : range(0, product.depth(), tiling.depth)) {
    // With two stages, one barrier serves: nobody still reads the stage that is written next.
    a.deliver(stage);
    b.deliver(stage);
    sync_cube();
    // The next tiles are on their way while these are multiplied.
    fetch(start + tiling.depth);
    for (u32 k = 0; k < tiling.depth; ++k) {
      std::vector<Quad> left, right;
      for (u32 q = 0; q < quads; ++q) {
        left.push_back(a.read(stage, k, 16 * q + down));
        right.push_back(b.read(stage, k, 16 * q + across));
      }
      for (u32 i = 0; i < sums.size(); ++i)
        sums[i] = fma(left[i / quads / 4][i / quads % 4], right[i % quads], sums[i]);
    }
    stage ^= 1;
  }

  for (u32 i = 0; i < sums.size(); ++i) {
    const Spot at = product.moved(tile, i / quads / 4 * 64 + down * 4 + i / quads % 4, i % quads * 64 + across * 4);
    product.store(at, {sums[i][0], sums[i][1], sums[i][2], sums[i][3]});
  }
}

}  // namespace cube::ops::detail
