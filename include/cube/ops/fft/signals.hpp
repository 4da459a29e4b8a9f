// How the transforms view complex data.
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

/// What a transform does besides the DFT of its lines.
enum class Job : u8 {
  complex,
  from_real,  ///< untangles afterwards, into one more point
  to_real,    ///< untangles first, from one more point
  bluestein,  ///< convolves with a chirp, in lines that are longer than the signals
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

/// Whether the points of each signal are contiguous in both.
template <class T>
bool are_contiguous(const TensorView<T>& in, const TensorView<T>& out) {
  return in.stride(in.rank() - 2) == pair_stride && out.stride(out.rank() - 2) == pair_stride;
}

}  // namespace cube::ops::detail::fourier
