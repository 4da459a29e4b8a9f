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
  const auto body = [](const Point<T>& point, const Comptime<bool>& inverts, const Var<usize>& fine_blocks,
                       const Slice<const T>& table) {
    const Var<usize> k = point.index, mirror = (*inverts ? point.out_length : point.in_length) - k;
    // Z is periodic, and has no point `half`.
    Complex<T> a = point.read(k), b = point.read(select(mirror < point.in_length, mirror, 0)).conjugate();
    Complex<T> w = Twiddles<T>(table, fine_blocks, 2, point.block, unit_pos_x())[1].times_minus_i();
    if (*inverts) {
      // As in NumPy, the imaginary parts of the first and the last frequency are ignored.
      a.im = select(k == 0, 0, a.im);
      b.im = select(k == 0, 0, b.im);
      w = w.conjugate();
    }
    const Complex<T> even = a + b, odd = (a - b) * w;
    if_(mirror < point.out_length, [&] { point.write(mirror, (even - odd).conjugate()); });
    point.write(k, even + odd);
  };
  const u64 half = length_of(is_inverse ? out : in), count = half / 2 + 1;
  const TwiddleTable<T> table(on, count, 2, 2 * half);
  launch_points<Comptime<bool>, Var<usize>, Array<const T>>(on, "ops_fft_untangle", body, count, in, out, is_inverse,
                                                            table.fine_blocks, table.entries);
}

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
