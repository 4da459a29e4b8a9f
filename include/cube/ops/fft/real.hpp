// The transforms between real signals of n points and the n / 2 + 1 frequencies that determine their spectra.
//
// For an even n, the signal is viewed as n / 2 complex numbers, which halves the work. An odd n takes a complex
// transform of the full length.
#pragma once

#include <cube/ops/fft/bluestein.hpp>
#include <cube/ops/fft/staging.hpp>

namespace cube::ops::detail::fourier {

/// Converts between Z, the spectrum of the `half` complex numbers, and X, that of the real signal. The points k and
/// `half - k` of Z give the spectra of the even and the odd samples at k, and a butterfly of those gives the same two
/// points of X. The way back differs only in the sign of the angle. The result is twice X, or twice Z.
template <class T>
void untangle(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out, bool is_inverse) {
  const auto body = [](Var<usize> signals, Var<usize> blocks, Var<usize> count, Comptime<bool> inverts,
                       Var<usize> fine_blocks, Array<const T> table, Tensor<const Pair<T>> from, Tensor<Pair<T>> to) {
    const Point point(signals, blocks, count);
    const Var<usize> k = point.index, mirror = (*inverts ? length_of(to) : length_of(from)) - k;
    // Z is periodic, and has no point `half`.
    Complex<T> a = Complex<T>::from(point.of(from, k));
    Complex<T> b = Complex<T>::from(point.of(from, select(mirror < length_of(from), mirror, 0))).conjugate();
    Complex<T> w = Twiddles<T>(table, fine_blocks, 2, point.block, unit_pos_x())[1].times_minus_i();
    if (*inverts) {
      // As in NumPy, the imaginary parts of the first and the last frequency are ignored.
      a.im = select(k == 0, 0, a.im);
      b.im = select(k == 0, 0, b.im);
      w = w.conjugate();
    }
    const Complex<T> even = a + b, odd = (a - b) * w;
    if_(mirror < length_of(to), [&] { point.of(to, mirror) = (even - odd).conjugate().pair(); });
    point.of(to, k) = (even + odd).pair();
  };
  const u64 half = length_of(is_inverse ? out : in), count = half / 2 + 1;
  const TwiddleTable<T> table(on, count, 2, 2 * half);
  launch_points(on, kernel_of("ops_fft_untangle", body), count, out, is_inverse, table.fine_blocks, table.entries,
                as_batch(in));
}

/// Fills the spectrum of an odd length from its first half, since X[n - k] is conj(X[k]).
template <class T>
void mirror_spectrum(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out) {
  const auto body = [](Var<usize> signals, Var<usize> blocks, Var<usize> n, Tensor<const Pair<T>> from,
                       Tensor<Pair<T>> to) {
    const Point point(signals, blocks, n);
    const Var<usize> k = point.index;
    const Complex<T> z = Complex<T>::from(point.of(from, cube::min(k, n - k)));
    point.of(to, k) = Pair<T>{z.re, select(k == 0, 0, select(2 * k < n, z.im, -z.im))};
  };
  launch_points(on, kernel_of("ops_fft_mirror", body), length_of(out), out, as_batch(in));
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

/// Both directions read all of the input before they write the output, so the two may overlap.
template <class T, class R>
void transform_real(const DeviceOrStream& on, const TensorView<R>& in, const TensorView<T>& out, f64 scale) {
  const u64 n = in.shape().back();
  const TensorView<T> spectrum = scratch_signals(on, out, n % 2 == 0 ? n / 2 : n);
  if (n % 2 == 0) {
    transform(on, read_pairs<T>(on, as_pairs(in)), spectrum, {.scale = scale / 2});
    return untangle(on, spectrum, out, false);
  }
  ops::fill(on, 0, spectrum);
  ops::copy(on, in, real_parts(spectrum));
  transform(on, spectrum, spectrum, {.scale = scale});
  ops::copy(on, spectrum.slice(out.rank() - 2, 0, length_of(out)), out);
}

template <class T, class R>
void invert_real(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<R>& out, f64 scale) {
  const u64 n = out.shape().back();
  const Direction direction{.is_inverse = true, .scale = scale};
  const TensorView<T> spectrum = scratch_signals(on, in, n % 2 == 0 ? n / 2 : n);
  if (n % 2 == 0) {
    untangle(on, in, spectrum, true);
    return write_pairs<T>(on, as_pairs(out), [&](const TensorView<T>& to) { transform(on, spectrum, to, direction); });
  }
  mirror_spectrum(on, in, spectrum);
  transform(on, spectrum, spectrum, direction);
  ops::copy(on, real_parts(spectrum), out);
}

}  // namespace cube::ops::detail::fourier
