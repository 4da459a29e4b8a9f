// How the transforms view complex data, and how a kernel with one unit for each point is launched over it.
//
// *Signals* are a view of scalars with the axes [batch..., point, 2], whose pairs are contiguous and aligned. Kernels
// take them as tensors of `Pair<T>`, so there the last axis has one element and the strides count pairs.
#pragma once

#include <algorithm>
#include <cube/ops/fft/butterfly.hpp>

namespace cube::ops::detail::fourier {

/// The stride of contiguous complex numbers, in scalars.
inline constexpr u64 pair_stride = 2;

/// Only the forward transform has kernels, since the inverse is `conj(forward(conj(x)))`.
struct Direction {
  bool is_inverse = false;
  f64 scale = 1;  ///< of the result

  /// The factor of an imaginary part.
  f64 sign() const { return is_inverse ? -1 : 1; }
};

/// The units that take neighbouring points or lines: those of one SIMD vector on `cpu`, and of a warp on a GPU.
template <class T>
u32 lanes_of(const Target& target) {
  return is_cpu(target) ? std::max<u32>(4, target.simd_bytes() / sizeof(T)) : 32;
}

/// The layout without the axis of pairs.
template <class T>
Layout points_of(const TensorView<T>& signals) {
  return Layout(signals).without_axis(signals.rank() - 1);
}

/// The reverse. A vector's width must divide every stride, even that of an axis with one element.
template <class T>
TensorView<T> signals_at(Layout points, const TensorView<T>& memory) {
  for (std::size_t axis = 0; axis < points.rank(); ++axis) {
    if (points.shape[axis] == 1) points.strides[axis] = 0;
  }
  points.add_axis(2, 1);
  return points.applied_to(memory);
}

template <class T>
u64 length_of(const TensorView<T>& signals) {
  return signals.shape(signals.rank() - 2);
}

/// Row-major scratch memory for as many signals, of another length.
template <class T>
TensorView<T> scratch_signals(const DeviceOrStream& on, const TensorView<T>& like, u64 length) {
  Shape shape = like.shape();
  shape[shape.size() - 2] = length;
  return scratch_tensor<T>(on, shape);
}

/// The signals with as few batch axes as possible, but at least one.
template <class T>
TensorView<T> as_batch(const TensorView<T>& signals) {
  const Layout points = points_of(signals);
  const u64 last = points.rank() - 1;
  return signals_at(points.without_axis(last).coalesced().followed_by(points.with_axes({last})), signals);
}

/// A unit's place in a launch of `launch_points`. The units along x take a block of consecutive points of one signal,
/// so on `cpu` the signal is a scalar.
class Point {
 public:
  /// Ends the units that have no point.
  Point(const Var<usize>& signals, const Var<usize>& blocks, const Var<usize>& count)
      : block((cube_pos() * cube_dim_y() + unit_pos_y()) % blocks),
        index(block * cube_dim_x() + unit_pos_x()),
        signal_((cube_pos() * cube_dim_y() + unit_pos_y()) / blocks) {
    exit_if(signal_ >= signals);
    exit_if(index >= count);
  }

  /// Point `k` of the unit's signal, to read or write.
  template <class P>
  auto of(const Tensor<P>& batch, const Var<usize>& k) const {
    const int axis = batch.rank() - 2;
    return batch[offset_of(batch, signal_, 0, axis) + k * batch.stride(axis)];
  }

  const Var<usize> block, index;

 private:
  Var<usize> signal_;
};

template <class P>
Var<usize> length_of(const Tensor<const P>& batch) {
  return batch.shape(batch.rank() - 2);
}

/// Launches `count` units for each signal of `out`. The kernel takes the arguments of `Point`, the others, and `out`.
template <class K, class T, class... A>
void launch_points(const DeviceOrStream& on, const K& kernel, u64 count, const TensorView<T>& out,
                   const A&... arguments) {
  const u32 lanes = lanes_of<T>(on.target()), rows = default_cube_dim / lanes;
  const u64 signals = out.size() / 2 / length_of(out), blocks = divide_up(count, lanes);
  on.launch(kernel, Launch{.cubes = divide_up(signals * blocks, rows), .units = {lanes, rows}}, signals, blocks, count,
            arguments..., as_batch(out));
}

}  // namespace cube::ops::detail::fourier
