// Both passes of a short contiguous signal in one kernel, for `cpu`.
//
// The signal is a matrix. A cube transforms its columns, a vector of them at a time, and then its rows. In between the
// matrix stays in the cache, in a layout that saves shuffles: [block of rows][re, im][column][row in the block].
#pragma once

#include <cube/ops/fft/cpu.hpp>
#include <vector>

namespace cube::ops::detail::fourier {

/// The twiddle factors are a full table, which is part of the kernel's code. So that bounds the size of a signal.
inline const u64 max_fused_bytes = knob("FUSED", 128) << 10;

/// exp(-2πi row column / n), in the layout of the matrix.
template <class T>
std::vector<T> matrix_twiddles(u32 rows, u32 columns, u32 lanes) {
  std::vector<T> parts(2 * rows * columns);
  for (u32 row = 0; row < rows; ++row) {
    for (u32 column = 0; column < columns; ++column) {
      const u32 offset = (row / lanes * 2 * columns + column) * lanes + row % lanes;
      std::tie(parts[offset], parts[offset + columns * lanes]) = host_root<T>(row * column, rows * columns);
    }
  }
  return parts;
}

template <class T>
void run_fused_passes(u32 rows, u32 columns, const Var<T>& sign, const Var<T>& scale, const Slice<const Pair<T>>& in,
                      const Slice<Pair<T>>& out) {
  const u32 lanes = cube_dim(), half_block = columns * lanes;
  const SharedMemory<T> matrix(2 * rows * columns);
  const ConstantArray<T> twiddles(matrix_twiddles<T>(rows, columns, lanes));

  for (auto left : range(0, columns, lanes)) {
    const auto column = left + unit_pos();
    const auto load = [&](const Comb& points) {
      Points<T> x;
      for (u32 i = 0; i < points.count; ++i) x.push_back(Complex<T>::from(in[points[i] * columns + column]).scaled(1, sign));
      return x;
    };
    // The vectors of neighbouring units are adjacent, so this transposes a square in registers.
    const auto store = [&](const Comb& points, const Points<T>& y) {
      for (const u32 part : {0, 1}) {
        Vector<T> run;
        for (u32 i = 0; i < lanes; ++i) run[i] = part == 0 ? y[i].re : y[i].im;
        reinterpret<Vector<T>>(matrix)[(points.first / lanes * 2 + part) * columns + column] = run;
      }
    };
    transform_lanes<T>(rows, {0, load}, {lanes, store});
  }
  sync_cube();
  for (auto top : range(0, rows, lanes)) {
    const auto load = [&](const Comb& points) {
      Points<T> x;
      for (u32 i = 0; i < points.count; ++i) {
        const auto re = top * (2 * columns) + points[i] * lanes + unit_pos();
        x.push_back(Complex<T>{matrix[re], matrix[re + half_block]} * Complex<T>{twiddles[re], twiddles[re + half_block]});
      }
      return x;
    };
    const auto store = [&](const Comb& points, const Points<T>& y) {
      for (u32 i = 0; i < points.count; ++i) out[points[i] * rows + top + unit_pos()] = y[i].scaled(scale, scale * sign).pair();
    };
    transform_lanes<T>(columns, {0, load}, {0, store});
  }
}

/// Launches the transform of contiguous signals, if they suit this kernel.
template <class T>
bool try_fused_passes(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out, Direction direction) {
  const auto body = [](Comptime<u32> rows, Comptime<u32> columns, Var<T> sign, Var<T> scale, Tensor<const Pair<T>> from,
                       Tensor<Pair<T>> to) {
    const auto source = offset_of(from, cube_pos(), 0, from.rank() - 2), destination = offset_of(to, cube_pos(), 0, to.rank() - 2);
    run_fused_passes<T>(*rows, *columns, sign, scale, from.slice(source, from.size()), to.slice(destination, to.size()));
  };
  const u32 lanes = lanes_of<T>(on.target());
  const u64 n = length_of(in), square = u64{lanes} * lanes;
  if (!is_cpu(on.target()) || n % square != 0 || n * 2 * sizeof(T) > max_fused_bytes) return false;
  // Both sides are multiples of the lanes, and the matrix is as square as that allows.
  u64 blocks = static_cast<u64>(std::sqrt(static_cast<f64>(n / square)));
  while (n / square % blocks != 0) --blocks;
  if (knob("BLOCKS", 0)) blocks = knob("BLOCKS", 0);
  const auto rows = static_cast<u32>(blocks * lanes), columns = static_cast<u32>(n / rows);
  on.launch(kernel_of("ops_fft_fused", body), Launch{.cubes = in.size() / 2 / n, .units = lanes, .vector_width = lanes}, rows,
            columns, static_cast<T>(direction.sign()), static_cast<T>(direction.scale), as_batch(in), as_batch(out));
  return true;
}

}  // namespace cube::ops::detail::fourier
