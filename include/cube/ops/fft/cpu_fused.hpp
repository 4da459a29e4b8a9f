// Both passes of a short contiguous signal in one kernel, for `cpu`.
//
// The signal is a matrix with a row for each lane. One butterfly transforms each column, and then each lane transforms
// its row. So the input is a few sequential streams, which the processor prefetches, and the only transposition is one
// of squares in registers.
#pragma once

#include <cube/ops/fft/cpu.hpp>
#include <tuple>
#include <vector>

namespace cube::ops::detail::fourier {

/// The matrix is in shared memory, and its twiddle factors are a table in the kernel's code.
inline constexpr u64 max_fused_bytes = 128 << 10;

/// exp(-2πi row column / n) for each row but the first, as [row][re, im][column].
template <class T>
std::vector<T> matrix_twiddles(u64 rows, u64 columns) {
  std::vector<T> parts(2 * (rows - 1) * columns);
  for (u64 row = 1; row < rows; ++row) {
    T* const re = &parts[2 * (row - 1) * columns];
    for (u64 column = 0; column < columns; ++column)
      std::tie(re[column], re[columns + column]) = host_root<T>(row * column, rows * columns);
  }
  return parts;
}

template <class T>
void run_fused_passes(u32 columns, const Var<T>& sign, const Var<T>& scale, const Slice<const Pair<T>>& in,
                      const Slice<Pair<T>>& out) {
  const u32 rows = cube_dim();
  const ConstantArray<T> twiddles(matrix_twiddles<T>(rows, columns));
  // The real and the imaginary parts are apart, as [re, im][column][row].
  const SharedMemory<T> matrix(2 * rows * columns);

  for (auto left : range(0, columns, rows)) {
    const auto column = left + unit_pos();
    if (columns % rows != 0) continue_if(column >= columns);
    Points<T> x;
    for (u32 row = 0; row < rows; ++row) x.push_back(Complex<T>::from(in[column + row * columns]).scaled(1, sign));
    x = dft(x);
    Vector<T> re, im;
    for (u32 row = 0; row < rows; ++row) {
      if (row != 0) {
        const auto entry = column + 2 * (row - 1) * columns;
        x[row] = x[row] * Complex<T>{twiddles[entry], twiddles[entry + columns]};
      }
      re[row] = x[row].re;
      im[row] = x[row].im;
    }
    reinterpret<Vector<T>>(matrix)[column] = re;
    reinterpret<Vector<T>>(matrix)[column + columns] = im;
  }
  sync_cube();

  const auto load = [&](const Comb& points) {
    Points<T> x;
    for (u32 i = 0; i < points.count; ++i) {
      const auto re = points[i] * rows + unit_pos();
      x.push_back({matrix[re], matrix[re + rows * columns]});
    }
    return x;
  };
  const auto store = [&](const Comb& points, const Points<T>& y) {
    for (u32 i = 0; i < points.count; ++i) out[points[i] * rows + unit_pos()] = y[i].scaled(scale, scale * sign).pair();
  };
  transform_lanes<T>(columns, {0, load}, {0, store});
}

/// Launches the transform of contiguous signals, if they suit this kernel.
template <class T>
bool try_fused_passes(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out,
                      Direction direction) {
  const auto body = [](Comptime<u32> columns, Var<T> sign, Var<T> scale, Tensor<const Pair<T>> from,
                       Tensor<Pair<T>> to) {
    const auto start = [](const Tensor<const Pair<T>>& batch) {
      return offset_of(batch, cube_pos(), 0, batch.rank() - 2);
    };
    run_fused_passes<T>(*columns, sign, scale, from.slice(start(from), from.size()), to.slice(start(to), to.size()));
  };
  const u32 lanes = lanes_of<T>(on.target());
  const u64 n = length_of(in), columns = n / lanes;
  if (!is_cpu(on.target()) || n % lanes != 0 || columns < lanes || n * 2 * sizeof(T) > max_fused_bytes) return false;
  on.launch(kernel_of("ops_fft_fused", body), Launch{.cubes = in.size() / 2 / n, .units = lanes, .vector_width = lanes},
            static_cast<u32>(columns), static_cast<T>(direction.sign()), static_cast<T>(direction.scale), as_batch(in),
            as_batch(out));
  return true;
}

}  // namespace cube::ops::detail::fourier
