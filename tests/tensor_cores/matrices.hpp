// Matrices of small whole numbers, which every operand type holds and whose products are exact.
#pragma once

#include <cube/tensor_cores.hpp>
#include <type_traits>
#include <vector>

#include "support/kernels.hpp"

namespace testing {

template <class T>
using sum_of = std::conditional_t<std::is_integral_v<T>, cube::i32, cube::f32>;

struct HostMatrix {
  HostMatrix(int rows, int columns, cube::u32 seed = 0, int lowest = -4)
      : rows(rows), columns(columns), values(static_cast<std::size_t>(rows) * columns) {
    if (seed == 0) return;
    for (double& value : values) value = lowest + static_cast<int>(((seed = seed * 1664525 + 1013904223) >> 16) % 9);
  }

  int rows, columns;
  std::vector<double> values;

  double& operator()(int i, int j) { return values[i * columns + j]; }
  /// Zero outside.
  double at(int i, int j) const { return i >= 0 && i < rows && j >= 0 && j < columns ? values[i * columns + j] : 0; }

  HostMatrix transposed() const {
    HostMatrix other(columns, rows);
    for (int i = 0; i < rows * columns; ++i) other(i % columns, i / columns) = values[i];
    return other;
  }

  HostMatrix operator*(const HostMatrix& b) const {
    HostMatrix product(rows, b.columns);
    for (int i = 0; i < rows * b.columns; ++i) {
      for (int k = 0; k < columns; ++k) product.values[i] += at(i / b.columns, k) * b.at(k, i % b.columns);
    }
    return product;
  }

  /// Its rows are padded to 16 bytes with a number that no result holds.
  template <class T>
  cube::TensorView<T> upload() const {
    const int pitch = static_cast<int>(cube::detail::round_up(columns, 16 / sizeof(T)));
    std::vector<T> padded(static_cast<std::size_t>(rows) * pitch, static_cast<T>(96));
    for (int i = 0; i < rows * columns; ++i) padded[i / columns * pitch + i % columns] = static_cast<T>(values[i]);
    return device().upload(padded).view({rows, pitch}).slice(1, 0, columns);
  }
};

template <class T>
std::vector<double> doubles_of(const cube::TensorView<T>& view) {
  std::vector<double> values;
  for (const T value : view.download()) values.push_back(static_cast<double>(value));
  return values;
}

/// The cube copies between a tile and the start of a tensor, element by element.
template <class Each>
void for_each_element(cube::u32 rows, cube::u32 columns, const Each& each) {
  for (auto i : cube::range(cube::unit_pos(), rows * columns, cube::cube_dim())) each(i / columns, i % columns);
}
template <class T>
void fill_tile(const cube::SharedTile<T>& tile, const cube::Tensor<const T>& from) {
  for_each_element(tile.rows(), tile.columns(), [&](auto i, auto j) { tile(i, j) = from(i, j); });
}
template <class T>
void empty_tile(const cube::SharedTile<T>& tile, const cube::Tensor<T>& to) {
  for_each_element(tile.rows(), tile.columns(), [&](auto i, auto j) { to(i, j) = tile(i, j); });
}

inline cube::Launch one_cube(int units) { return {.cubes = 1, .units = units}; }

}  // namespace testing

TYPE_TO_STRING(cube::f16);
TYPE_TO_STRING(cube::bf16);
TYPE_TO_STRING(cube::e4m3);
TYPE_TO_STRING(cube::e5m2);
