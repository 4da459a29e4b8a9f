// The public functions fft, ifft, rfft and irfft: discrete Fourier transforms, with NumPy's conventions.
#pragma once

#include <cmath>
#include <complex>
#include <cube/complex.hpp>
#include <cube/ops/fft/arguments.hpp>
#include <cube/ops/fft/axes.hpp>
#include <cube/ops/fft/real.hpp>
#include <vector>

namespace cube::concepts {

/// A Buffer or a TensorView of complex numbers.
template <class H>
concept ComplexData = DataOf<H, std::complex<f32>, std::complex<f64>>;

}  // namespace cube::concepts

namespace cube::ops {

/// Which direction is divided by the number of points, as for NumPy's `norm`. `ortho` divides both by its square root.
enum class FftNorm : u8 { backward, ortho, forward };

struct FftOptions {
  /// The axes to transform. A negative one counts from the last. `rfft` and `irfft` halve the last in this list.
  std::vector<int> axes = {-1};
  FftNorm norm = FftNorm::backward;
};

namespace detail::fourier {

inline f64 scale_of(const Shape& shape, const AxisOrder& axes, FftNorm norm, bool is_inverse) {
  f64 points = 1;
  for (const u64 axis : axes) points *= static_cast<f64>(shape[axis]);
  if (norm == FftNorm::ortho) return 1 / std::sqrt(points);
  return is_inverse == (norm == FftNorm::backward) ? 1 / points : 1;
}

template <class In, class Out>
void run_complex(const DeviceOrStream& on, const In& in, const Out& out, const FftOptions& options, bool is_inverse) {
  using T = real_t<part_t<In>, part_t<Out>>;
  const char* const name = is_inverse ? "ifft" : "fft";
  const Shape shape = shape_of_argument(in);
  const AxisOrder axes = checked_axes(name, shape, options.axes);
  const auto result = complex_output(name, shape, out, shape);
  if (result.size() == 0) return;
  check_devices(name, on, {{"the input", in.device()}, {"the output", out.device()}});
  const TensorView<T> from = read_pairs<T>(on, as_view(in).template components<part_t<In>>());
  write_pairs<T>(on, result, [&](const TensorView<T>& to) {
    transform_axes(on, unaliased_or_in_place(on, from, to), to, axes,
                   {is_inverse, scale_of(shape, axes, options.norm, is_inverse)});
  });
}

}  // namespace detail::fourier

/// The discrete Fourier transform `out[k] = Σ in[j] exp(-2πi j k / n)` along the given axes, for any n. The other axes
/// are a batch.
template <concepts::ComplexData In, concepts::ComplexData Out>
void fft(const DeviceOrStream& on, const In& in, const Out& out, const FftOptions& options = {}) {
  detail::fourier::run_complex(on, in, out, options, false);
}
template <concepts::ComplexData In, concepts::ComplexData Out>
void fft(const In& in, const Out& out, const FftOptions& options = {}) {
  ops::fft(in.device(), in, out, options);
}

/// The inverse of `fft`.
template <concepts::ComplexData In, concepts::ComplexData Out>
void ifft(const DeviceOrStream& on, const In& in, const Out& out, const FftOptions& options = {}) {
  detail::fourier::run_complex(on, in, out, options, true);
}
template <concepts::ComplexData In, concepts::ComplexData Out>
void ifft(const In& in, const Out& out, const FftOptions& options = {}) {
  ops::ifft(in.device(), in, out, options);
}

/// `fft` of real data. Along the last of the given axes, it keeps only the first n / 2 + 1 frequencies.
template <concepts::FloatData In, concepts::ComplexData Out>
void rfft(const DeviceOrStream& on, const In& in, const Out& out, const FftOptions& options = {}) {
  using namespace detail;
  using namespace detail::fourier;
  using T = real_t<element_t<In>, part_t<Out>>;
  const Shape shape = shape_of_argument(in);
  const AxisOrder axes = checked_axes("rfft", shape, options.axes);
  const auto result = complex_output("rfft", shape, out, halved(shape, axes.back()));
  if (result.size() == 0) return;
  check_devices("rfft", on, {{"the input", in.device()}, {"the output", out.device()}});
  write_pairs<T>(on, result, [&](const TensorView<T>& to) {
    transform_real(on, along(forward_input(on, as_view(in)), axes.back(), shape.size()),
                   along(to, axes.back(), shape.size()), scale_of(shape, axes, options.norm, false));
    transform_axes(on, to, to, AxisOrder(axes.begin(), axes.end() - 1), {});
  });
}
template <concepts::FloatData In, concepts::ComplexData Out>
void rfft(const In& in, const Out& out, const FftOptions& options = {}) {
  ops::rfft(in.device(), in, out, options);
}

/// The inverse of `rfft`. The output's extent says whether m frequencies stand for 2m - 2 points or for 2m - 1.
template <concepts::ComplexData In, concepts::FloatData Out>
void irfft(const DeviceOrStream& on, const In& in, const Out& out, const FftOptions& options = {}) {
  using namespace detail;
  using namespace detail::fourier;
  if (is_reversed(out))
    return write_reversed("irfft", on, out, [&](const auto& to) { ops::irfft(on, in, to, options); });
  using T = real_t<part_t<In>, element_t<Out>>;
  const Shape shape = shape_of_argument(in);
  const AxisOrder axes = checked_axes("irfft", shape, options.axes);
  const u64 axis = axes.back();
  const auto result = real_output("irfft", shape, out, axis);
  if (result.size() == 0) return;
  check_devices("irfft", on, {{"the input", in.device()}, {"the output", out.device()}});
  const TensorView<T> from = read_pairs<T>(on, as_view(in).template components<part_t<In>>());
  const TensorView<T> spectrum = axes.size() == 1 ? from : scratch_tensor<T>(on, from.shape());
  transform_axes(on, from, spectrum, AxisOrder(axes.begin(), axes.end() - 1), {.is_inverse = true});
  invert_real(on, along(spectrum, axis, shape.size()), along(result, axis, shape.size()),
              scale_of(result.shape(), axes, options.norm, true));
}
template <concepts::ComplexData In, concepts::FloatData Out>
void irfft(const In& in, const Out& out, const FftOptions& options = {}) {
  ops::irfft(in.device(), in, out, options);
}

template <class Unused = void>
detail::WrongArguments fft(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::fft takes (in, out [, options]): Buffers or TensorViews of std::complex<f32> or "
                "std::complex<f64>, and FftOptions");
  return {};
}

template <class Unused = void>
detail::WrongArguments ifft(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::ifft takes (in, out [, options]): Buffers or TensorViews of std::complex<f32> or "
                "std::complex<f64>, and FftOptions");
  return {};
}

template <class Unused = void>
detail::WrongArguments rfft(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::rfft takes (in, out [, options]): a Buffer or TensorView of floats, one of std::complex, "
                "and FftOptions");
  return {};
}

template <class Unused = void>
detail::WrongArguments irfft(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::irfft takes (in, out [, options]): a Buffer or TensorView of std::complex, one of floats, "
                "and FftOptions");
  return {};
}

CUBE_DETAIL_ALSO_WITH_OPTIONS(fft, FftOptions)
CUBE_DETAIL_ALSO_WITH_OPTIONS(ifft, FftOptions)
CUBE_DETAIL_ALSO_WITH_OPTIONS(rfft, FftOptions)
CUBE_DETAIL_ALSO_WITH_OPTIONS(irfft, FftOptions)

}  // namespace cube::ops
