// What the kernels before and after the passes share, in which a unit takes one point of a signal.
#pragma once

#include <cube/ops/fft/signals.hpp>

namespace cube::ops::detail::fourier {

/// A unit's point, and its signal in the input and the output. The units along x take a block of consecutive points,
/// so on `cpu` the signal is a scalar, and contiguous points are moved as vectors.
template <class T>
class Point {
 public:
  /// Ends the units that have no point.
  Point(bool is_contiguous, const Var<usize>& signals, const Var<usize>& blocks, const Var<usize>& count,
        const Tensor<const Pair<T>>& in, const Tensor<Pair<T>>& out)
      : block(task() % blocks),
        index(block * cube_dim_x() + unit_pos_x()),
        in_length(in.shape(in.rank() - 2)),
        out_length(out.shape(out.rank() - 2)),
        is_contiguous_(is_contiguous),
        signal_(task() / blocks),
        in_(in),
        out_(out) {
    exit_if(signal_ >= signals);
    exit_if(index >= count);
  }

  Complex<T> read(const Var<usize>& k) const { return Complex<T>::from(in_[offset(in_, k)]); }
  void write(const Var<usize>& k, const Complex<T>& z) const { out_[offset(out_, k)] = z.pair(); }

  const Var<usize> block, index, in_length, out_length;

 private:
  static Var<usize> task() { return cube_pos() * cube_dim_y() + unit_pos_y(); }

  Var<usize> offset(const Tensor<const Pair<T>>& batch, const Var<usize>& k) const {
    const int axis = batch.rank() - 2;
    return offset_of(batch, signal_, 0, axis) + (is_contiguous_ ? k : Var<usize>(k * batch.stride(axis)));
  }

  bool is_contiguous_;
  Var<usize> signal_;
  Tensor<const Pair<T>> in_;
  Tensor<Pair<T>> out_;
};

/// Launches `count` units for each signal. Each calls `body(point, arguments...)`, a lambda without captures that takes
/// the arguments as the kernel parameters `P`.
template <class... P, class T, class Body, class... A>
void launch_points(const DeviceOrStream& on, const char* name, Body, u64 count, const TensorView<T>& in,
                   const TensorView<T>& out, const A&... arguments) {
  const auto kernel = [](Comptime<bool> is_contiguous, Var<usize> signals, Var<usize> blocks, Var<usize> points,
                         Tensor<const Pair<T>> from, Tensor<Pair<T>> to, P... parameters) {
    Body()(Point<T>(*is_contiguous, signals, blocks, points, from, to), parameters...);
  };
  const u32 lanes = lanes_of<T>(on.target()), rows = default_cube_dim / lanes;
  const u64 signals = out.size() / 2 / length_of(out), blocks = divide_up(count, lanes);
  on.launch(kernel_of(name, kernel), Launch{.cubes = divide_up(signals * blocks, rows), .units = {lanes, rows}},
            are_contiguous(in, out), signals, blocks, count, as_batch(in), as_batch(out), arguments...);
}

}  // namespace cube::ops::detail::fourier
