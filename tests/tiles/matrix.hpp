// A plain matrix on the host, against which tiles are tested, and tensors in all the layouts that the lowering tells
// apart.
#pragma once

#include <cube/tiles.hpp>
#include <functional>
#include <random>
#include <vector>

#include "support/kernels.hpp"

namespace testing {

using namespace cube;

struct Shape {
  u32 rows = 1, columns = 1;

  Shape transposed() const { return {columns, rows}; }
  bool operator==(const Shape&) const = default;
};

template <class T>
struct Matrix {
  Matrix(Shape shape, const std::function<T(u32, u32)>& element) : shape(shape) {
    for (u32 i = 0; i < shape.rows * shape.columns; ++i)
      values.push_back(element(i / shape.columns, i % shape.columns));
  }

  /// An axis of one element is broadcast.
  T operator()(u32 row, u32 column) const { return values[row % shape.rows * shape.columns + column % shape.columns]; }

  /// Null outside the matrix.
  T* find(i64 row, i64 column) {
    const bool is_inside = row >= 0 && row < shape.rows && column >= 0 && column < shape.columns;
    return is_inside ? &values[row * shape.columns + column] : nullptr;
  }

  Shape shape;
  std::vector<T> values;
};

enum class Storage { rows, columns, interleaved, ragged, misaligned, strided };
inline constexpr Storage all_storages[] = {Storage::rows,   Storage::columns,    Storage::interleaved,
                                           Storage::ragged, Storage::misaligned, Storage::strided};

/// A tensor of rank 3 with these matrices, which have the same shape. What lies in its gaps is 99.
template <class T, class U>
TensorView<T> upload_as(Storage storage, const std::vector<Matrix<U>>& matrices) {
  const u64 count = matrices.size(), rows = matrices[0].shape.rows, columns = matrices[0].shape.columns;
  const u64 pitch = (std::max(rows, columns) + 15) / 16 * 16, start = storage == Storage::misaligned ? 1 : 0;
  const std::vector<u64> strides = storage == Storage::columns       ? std::vector<u64>{columns * pitch, 1, pitch}
                                   : storage == Storage::interleaved ? std::vector<u64>{pitch, count * pitch, 1}
                                   : storage == Storage::ragged  ? std::vector<u64>{rows * (pitch + 1), pitch + 1, 1}
                                   : storage == Storage::strided ? std::vector<u64>{rows * 2 * pitch, 2 * pitch, 2}
                                                                 : std::vector<u64>{rows * pitch, pitch, 1};
  std::vector<T> memory(start + count * 2 * pitch * (pitch + 1), T(99));
  for (u64 i = 0; i < count * rows * columns; ++i) {
    const u64 matrix = i / (rows * columns), row = i / columns % rows, column = i % columns;
    memory[start + matrix * strides[0] + row * strides[1] + column * strides[2]] = T(matrices[matrix](row, column));
  }
  return device().upload(memory).slice(start, memory.size()).view({count, rows, columns}, strides);
}

}  // namespace testing
