// The public functions fft, ifft, rfft and irfft: discrete Fourier transforms, with NumPy's conventions.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <cube/complex.hpp>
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

/// Bluestein's algorithm squares an index in 64 bits.
inline constexpr u64 max_length = u64{1} << 32;

/// The axes as numbers from 0.
inline AxisOrder checked_axes(const char* name, const Shape& shape, const FftOptions& options) {
  if (options.axes.empty()) refuse(name, "the list of axes is empty. Name at least one");
  const auto rank = std::ssize(shape);
  AxisOrder axes;
  for (const int given : options.axes) {
    if (given < -rank || given >= rank)
      refuse(name, "the input, of shape ", shape, ", has no axis ", given, ". Count its axes from 0, or back from -1");
    const auto axis = static_cast<u64>(given < 0 ? given + rank : given);
    if (std::ranges::count(axes, axis) != 0) refuse(name, "axis ", axis, " is named twice. Name each axis once");
    if (shape[axis] > max_length)
      refuse(name, "axis ", axis, " has ", shape[axis], " points. Transform at most ", max_length, " along one axis");
    axes.push_back(axis);
  }
  return axes;
}

/// The shape of the spectrum of real data.
inline Shape halved(Shape shape, u64 axis) {
  if (shape[axis] != 0) shape[axis] = shape[axis] / 2 + 1;
  return shape;
}

inline f64 scale_of(const Shape& shape, const AxisOrder& axes, FftNorm norm, bool is_inverse) {
  f64 points = 1;
  for (const u64 axis : axes) points *= static_cast<f64>(shape[axis]);
  if (norm == FftNorm::ortho) return 1 / std::sqrt(points);
  return is_inverse == (norm == FftNorm::backward) ? 1 / points : 1;
}

/// The type of the parts of a handle's complex numbers.
template <class H>
using part_t = typename element_t<H>::value_type;

/// A complex output as a view of scalars.
template <class Out>
auto complex_output(const char* name, const Shape& in, const Out& out, const Shape& result) {
  auto view = as_view(out);
  if constexpr (std::is_same_v<Out, Buffer<element_t<Out>>>) {
    if (out.size() == element_count(result)) view = out.view(result);
  }
  if (view.shape() != result) {
    refuse(name, "the input has the shape ", in, ", and the output ", view.shape(), ". Give the output the shape ",
           result);
  }
  check_distinct_elements(name, Layout(view));
  return view.template components<part_t<Out>>();
}

/// The view with `axis` moved behind the others of the first `rank`.
template <class T>
TensorView<T> along(const TensorView<T>& view, u64 axis, u64 rank) {
  AxisOrder order(view.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(&order[axis], &order[axis] + 1, order.data() + rank);
  return view.permute(order);
}

/// Transforms along one axis after another. All but the first work in place, and only the first scales.
template <class T>
void transform_axes(const DeviceOrStream& on, TensorView<T> in, const TensorView<T>& out, const AxisOrder& axes,
                    Direction direction) {
  for (const u64 axis : axes) {
    transform(on, along(in, axis, in.rank() - 1), along(out, axis, in.rank() - 1), direction);
    in = out;
    direction.scale = 1;
  }
}

template <class In, class Out>
void run_complex(const DeviceOrStream& on, const In& in, const Out& out, const FftOptions& options, bool is_inverse) {
  using T = real_t<part_t<In>, part_t<Out>>;
  const char* const name = is_inverse ? "ifft" : "fft";
  const Shape shape = shape_of_argument(in);
  const AxisOrder axes = checked_axes(name, shape, options);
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
  const AxisOrder axes = checked_axes("rfft", shape, options);
  const auto result = complex_output("rfft", shape, out, halved(shape, axes.back()));
  if (result.size() == 0) return;
  check_devices("rfft", on, {{"the input", in.device()}, {"the output", out.device()}});
  write_pairs<T>(on, result, [&](const TensorView<T>& to) {
    transform_real(on, along(as_view(in), axes.back(), shape.size()), along(to, axes.back(), shape.size()),
                   scale_of(shape, axes, options.norm, false));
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
  using T = real_t<part_t<In>, element_t<Out>>;
  const Shape shape = shape_of_argument(in);
  const AxisOrder axes = checked_axes("irfft", shape, options);
  const u64 axis = axes.back();
  Shape odd = shape, even = shape;
  odd[axis] = std::max<u64>(2 * shape[axis], 1) - 1;
  even[axis] = odd[axis] > 1 ? odd[axis] - 1 : odd[axis];
  const auto result = output_view("irfft", out, out.size() == element_count(odd) ? odd : even);
  if (result.shape() != odd && result.shape() != even) {
    refuse("irfft", "the input has the shape ", shape, ", and the output ", result.shape(),
           ". Give the output the shape ", even, odd == even ? "" : message(" or ", odd));
  }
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

}  // namespace cube::ops
