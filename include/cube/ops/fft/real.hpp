// The transforms between real signals of n points and the n / 2 + 1 frequencies that determine their spectra.
//
// For an even n, the signal is viewed as n / 2 complex numbers, which halves the work. An odd n takes a complex
// transform of the full length.
#pragma once

#include <cube/ops/fft/bluestein.hpp>
#include <cube/ops/fft/staging.hpp>
#include <cube/ops/map/overlap.hpp>

namespace cube::ops::detail::fourier {

/// Fills the spectrum of an odd length from its first half, since X[n - k] is conj(X[k]).
template <class T>
void mirror_spectrum(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out) {
  const auto body = [](const Point<T>& point) {
    const Var<usize> k = point.index, n = point.out_length;
    const Complex<T> z = point.read(cube::min(k, n - k));
    point.write(k, {z.re, select(k == 0, 0, select(2 * k < n, z.im, -z.im))});
  };
  launch_points(on, "ops_fft_mirror", body, length_of(out), in, out);
}

/// Real signals, with the axes [batch..., point], as half as many pairs.
template <class R>
TensorView<R> as_pairs(const TensorView<R>& reals) {
  Layout pairs(reals);
  const u64 stride = pairs.strides.back();
  pairs.shape.back() /= 2;
  pairs.strides.back() *= 2;
  pairs.add_axis(2, stride);
  return pairs.applied_to(reals);
}

template <class T>
TensorView<T> real_parts(const TensorView<T>& signals) {
  return points_of(signals).applied_to(signals);
}

/// Between complex signals of `half` points and the `half + 1` frequencies of the same data as real numbers. The two
/// may overlap.
template <class T>
void transform_pairs(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out, Direction direction) {
  const u64 half = std::min(length_of(in), length_of(out));
  if (is_smooth(half))
    return transform_smooth(on, unaliased(on, in, out), out, direction,
                            direction.is_inverse ? Job::to_real : Job::from_real);
  const TensorView<T> spectrum = scratch_signals(on, in, half);
  const UntanglingPass<T> untangling(on, half);
  if (direction.is_inverse) {
    untangling.launch(on, in, spectrum);
    return transform(on, spectrum, out, direction);
  }
  transform(on, in, spectrum, direction);
  untangling.launch(on, spectrum, out);
}

template <class T, class R>
void transform_real(const DeviceOrStream& on, const TensorView<R>& in, const TensorView<T>& out, f64 scale) {
  const u64 n = in.shape().back();
  if (n % 2 == 0) return transform_pairs(on, read_pairs<T>(on, as_pairs(in)), out, {.scale = scale / 2});
  const TensorView<T> spectrum = scratch_signals(on, out, n);
  ops::fill(on, 0, spectrum);
  ops::copy(on, in, real_parts(spectrum));
  transform(on, spectrum, spectrum, {.scale = scale});
  ops::copy(on, spectrum.slice(out.rank() - 2, 0, length_of(out)), out);
}

template <class T, class R>
void invert_real(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<R>& out, f64 scale) {
  const u64 n = out.shape().back();
  const Direction direction{.is_inverse = true, .scale = scale};
  if (n % 2 == 0)
    return write_pairs<T>(on, as_pairs(out), [&](const TensorView<T>& to) { transform_pairs(on, in, to, direction); });
  const TensorView<T> spectrum = scratch_signals(on, in, n);
  mirror_spectrum(on, in, spectrum);
  transform(on, spectrum, spectrum, direction);
  ops::copy(on, real_parts(spectrum), out);
}

}  // namespace cube::ops::detail::fourier
