// Bluestein's algorithm, which turns a transform of any length n into a cyclic convolution of a convenient length.
//
// With the chirp c[k] = exp(-πi k² / n), the transform is X[k] = c[k] Σ x[j] c[j] conj(c[k - j]).
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/fft/passes.hpp>
#include <cube/ops/fft/pointwise.hpp>

namespace cube::ops::detail::fourier {

/// At least 2n - 1, so that the convolution does not wrap. A factor of 3 or 5 keeps the excess below a third.
inline u64 convolution_length(u64 n) {
  const auto with_factor = [&](u64 odd) { return odd * std::bit_ceil(divide_up(2 * n - 1, odd)); };
  return std::min({with_factor(1), with_factor(3), with_factor(5)});
}

/// Fills one signal of `length` points, with c[k] at k and at `length - k`, and zeros between.
template <class T>
void make_chirp(const DeviceOrStream& on, u64 n, u64 length, const Buffer<T>& points) {
  const auto body = [](Var<u64> period, Array<Pair<T>> chirp) {
    exit_if(absolute_pos() >= chirp.size());
    const Var<u64> k = cube::min(absolute_pos(), chirp.size() - absolute_pos());
    Complex<T> c;
    // The square is reduced as an integer. As an angle it would lose as many bits as n has.
    if_(2 * k < period, [&] { c = root<T>(cast<f64>(k * k % period), cast<f64>(period)); });
    chirp[absolute_pos()] = c.pair();
  };
  on.launch(kernel_of("ops_fft_chirp", body), cover_units(length), 2 * n, points);
}

/// Multiplies each signal by `factors`, point by point, and cuts it or pads it with zeros to the output's length. It
/// can conjugate the input, and it conjugates and scales the product as `result` says.
template <class T>
void modulate(const DeviceOrStream& on, const TensorView<T>& in, bool conjugates, const TensorView<T>& factors,
              const TensorView<T>& out, Direction result = {}) {
  const auto body = [](const Point<T>& point, const Var<T>& in_sign, const Var<T>& out_sign, const Var<T>& scale,
                       const Slice<const Pair<T>>& by) {
    const Var<usize> k = point.index;
    Complex<T> product;
    if_(k < point.in_length, [&] { product = point.read(k).scaled(1, in_sign) * Complex<T>::from(by[k]); });
    point.write(k, product.scaled(scale, scale * out_sign));
  };
  launch_points<Var<T>, Var<T>, Var<T>, Array<const Pair<T>>>(
      on, "ops_fft_modulate", body, length_of(out), in, out, static_cast<T>(conjugates ? -1 : 1),
      static_cast<T>(result.sign()), static_cast<T>(result.scale), factors.buffer());
}

/// A complex transform of any length. The output may be the input, point for point.
template <class T>
void transform(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out, Direction direction) {
  const u64 n = length_of(in);
  if (is_smooth(n)) return transform_smooth(on, in, out, direction);

  const u64 length = convolution_length(n);
  const Buffer<T> factors = on.scratch<T>(4 * length);
  const TensorView<T> chirp = factors.slice(0, 2 * length).view({length, 2});
  const TensorView<T> spectrum = factors.slice(2 * length, 4 * length).view({length, 2});
  make_chirp(on, n, length, chirp.buffer());
  transform_smooth(on, chirp, spectrum, {.scale = 1 / static_cast<f64>(length)});
  // On a GPU, a line that fits on the chip stays there for all the steps below.
  const Factors lengths = pass_lengths(on.target(), length, 2 * sizeof(T), are_contiguous(in, out));
  if (!is_cpu(on.target()) && lengths.size() == 1)
    return launch_pass(on, in, out, lengths, 0, TwiddleTable<T>(factors), direction, Job::bluestein);

  // The chirp is symmetric, so the spectrum of its conjugate is the conjugate of its spectrum. The second product is
  // therefore the conjugate of the convolution's spectrum, and a forward transform inverts it.
  const TensorView<T> padded = scratch_signals(on, in, length);
  modulate(on, in, direction.is_inverse, chirp, padded);
  transform_smooth(on, padded, padded, {});
  modulate(on, padded, true, spectrum, padded);
  transform_smooth(on, padded, padded, {});
  modulate(on, padded, true, chirp, out, direction);
}

}  // namespace cube::ops::detail::fourier
