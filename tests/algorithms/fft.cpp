// fft, ifft, rfft and irfft, against the definition of the DFT in long double.
#include <complex>
#include <cube/ops/fft.hpp>
#include <numbers>
#include <random>

#include "ops/tensors.hpp"

namespace fft_tests {
namespace {

using namespace cube;
using namespace testing;
using c32 = std::complex<f32>;
using c64 = std::complex<f64>;
using Exact = std::complex<long double>;

/// A view of seeded random numbers, amid others that nothing may write.
template <class E>
struct Data {
  explicit Data(const Shape& extents, Place place = Place::dense, u32 seed = 1)
      : where(extents, place),
        before(noise(where.size, seed)),
        all(device().upload(before)),
        view(all.slice(where.first, where.size).view(extents, where.strides)) {}

  static std::vector<E> noise(std::size_t count, u32 seed) {
    const Doubles parts = random_steps(2 * count, 1.0 / 64, seed);
    std::vector<E> elements(count);
    for (std::size_t i = 0; i < count; ++i) {
      elements[i] = static_cast<E>(parts[2 * i]);
      if constexpr (!std::is_floating_point_v<E>) elements[i].imag(parts[2 * i + 1]);
    }
    return elements;
  }

  /// In row-major order. It also checks the surroundings.
  std::vector<Exact> values() const {
    std::vector<E> now = all.download();
    std::vector<Exact> own;
    for (const std::size_t offset : where.offsets) own.emplace_back(std::exchange(now[offset], before[offset]));
    CHECK_MESSAGE((now == before), "something was written outside the view");
    return own;
  }

  Placement where;
  std::vector<E> before;
  Buffer<E> all;
  TensorView<E> view;
};

/// The sum of `x[j] exp(sign 2πi j k / n)` over the axes, for a signal of the shape `points`.
class Dft {
 public:
  Dft(const std::vector<Exact>& x, const Shape& stored, const Shape& points, const std::vector<int>& axes, int sign)
      : x_(x), stored_(stored), points_(points), roots_(points.size()) {
    for (const int axis : axes) {
      const u64 n = points[axis];
      for (u64 k = 0; k < n; ++k)
        roots_[axis].push_back(std::polar(1.0L, sign * 2 * std::numbers::pi_v<long double> * k / n));
    }
  }

  /// Where only half of an axis is stored, a term counts for its mirror image too, which is right for the real part.
  Exact at(const Shape& k, std::size_t axis = 0, u64 outer = 0) const {
    if (axis == k.size()) return x_[outer];
    if (roots_[axis].empty()) return at(k, axis + 1, outer * stored_[axis] + k[axis]);
    const u64 n = points_[axis];
    Exact sum;
    for (u64 j = 0; j < stored_[axis]; ++j) {
      const long double copies = j != 0 && n - j >= stored_[axis] ? 2 : 1;
      sum += at(k, axis + 1, outer * stored_[axis] + j) * roots_[axis][j * k[axis] % n] * copies;
    }
    return sum;
  }

 private:
  const std::vector<Exact>& x_;
  Shape stored_, points_;
  std::vector<std::vector<Exact>> roots_;
};

struct Case {
  Shape shape;  ///< of the signal
  std::vector<int> axes;
  Place place = Place::dense;
  ops::FftNorm norm = ops::FftNorm::backward;
};

/// Runs the function that has these types. Compares all results, or of a large case a seeded sample.
template <class In, class Out>
void check_transform(const Case& c, bool is_inverse) {
  constexpr bool from_real = std::is_floating_point_v<In>, to_real = std::is_floating_point_v<Out>;
  INFO(text_of(c.shape), " along ", c.axes, ", place ", static_cast<int>(c.place), ", inverse ", is_inverse);
  Shape half = c.shape;
  half[c.axes.back()] = half[c.axes.back()] / 2 + 1;
  const Data<In> in(to_real ? half : c.shape, c.place);
  const Data<Out> out(from_real ? half : c.shape, c.place, 2);
  const ops::FftOptions options{c.axes, c.norm};
  if constexpr (from_real) {
    ops::rfft(in.view, out.view, options);
  } else if constexpr (to_real) {
    ops::irfft(in.view, out.view, options);
  } else {
    is_inverse ? ops::ifft(in.view, out.view, options) : ops::fft(in.view, out.view, options);
  }

  u64 n = 1;
  for (const int axis : c.axes) n *= c.shape[axis];
  const bool divides = c.norm == (is_inverse ? ops::FftNorm::backward : ops::FftNorm::forward);
  const long double divisor = c.norm == ops::FftNorm::ortho ? std::sqrt(1.0L * n) : divides ? n : 1;
  const std::vector<Exact> x = in.values(), y = out.values();
  const Dft dft(x, in.view.shape(), c.shape, c.axes, is_inverse ? 1 : -1);
  const u64 samples = std::min<u64>(y.size(), std::max<u64>(200'000 / n, 32));
  std::minstd_rand random(n);
  long double errors = 0, squares = 0;
  for (u64 sample = 0; sample < samples; ++sample) {
    const u64 position = samples == y.size() ? sample : random() % y.size();
    Shape k = out.view.shape();
    for (u64 axis = k.size(), rest = position; axis-- > 0; rest /= out.view.shape(axis)) k[axis] = rest % k[axis];
    const Exact sum = dft.at(k) / divisor, expected = to_real ? sum.real() : sum;
    errors += std::norm(y[position] - expected);
    squares += std::norm(expected);
  }
  // The error of a good FFT grows as the root of the number of its stages.
  const long double epsilon = std::numeric_limits<decltype(std::real(Out{}))>::epsilon();
  CHECK(std::sqrt(errors / squares) <= epsilon * std::sqrt(std::log2(2.0L * n)));
}

template <class T>
void check_complex(const Case& c) {
  for (const bool is_inverse : {false, true}) check_transform<std::complex<T>, std::complex<T>>(c, is_inverse);
}

template <class T>
void check_real(const Case& c) {
  check_transform<T, std::complex<T>>(c, false);
  check_transform<std::complex<T>, T>(c, true);
}

// Each length is another kernel, so the cases share a few.

TEST_CASE("fft and ifft of one pass") {
  check_complex<f32>({{3, 1}, {1}});
  check_complex<f32>({{5, 32}, {1}});
  check_complex<f32>({{3, 200}, {1}, Place::shifted, ops::FftNorm::ortho});
  check_complex<f64>({{3, 84}, {1}, Place::padded, ops::FftNorm::forward});
}

/// `cpu` cuts a batch into chunks, of 8 signals of 18,432 complex points for each thread.
u64 chunked_batch() {
  return device().target().simd_bytes() == 0 ? 2 : 8 * std::min(device().multiprocessors(), 4u) + 1;
}

TEST_CASE("fft and ifft of several passes") {
  check_complex<f32>({{1155, 9}, {0}});
  check_complex<f32>({{chunked_batch(), 18432}, {1}});
  // 11^5 takes three passes.
  check_transform<c32, c32>({{161'051}, {0}}, false);
}

TEST_CASE("fft and ifft of a large prime") {
  check_complex<f32>({{3, 37}, {1}});
  // On a GPU, only a convolution of several passes has separate products.
  if (device().name() != "cpu") check_transform<c32, c32>({{521, 2}, {0}}, true);
}

TEST_CASE("rfft and irfft of even and odd lengths") {
  for (const u64 n : {1, 2, 37, 64, 74}) check_real<f32>({{3, n}, {1}});
  check_real<f32>({{3, 400}, {1}, Place::shifted, ops::FftNorm::ortho});
}

TEST_CASE("rfft and irfft of several passes") { check_real<f32>({{chunked_batch(), 2 * 18432}, {1}}); }

TEST_CASE("rfft and irfft may overlap their inputs") {
  const Data<f32> signal({3, 400});
  const Buffer<c32> expected = device().empty<c32>(603), both = device().zeros<c32>(603);
  const Buffer<f32> again = device().empty<f32>(1200);
  const TensorView<f32> reals = both.view({603}).components<f32>().buffer().slice(0, 1200).view({3, 400});
  ops::rfft(signal.view, expected);
  ops::irfft(expected.view({3, 201}), again);
  ops::copy(signal.view, reals);
  ops::rfft(reals, both);
  CHECK((both.download() == expected.download()));
  ops::irfft(both.view({3, 201}), reals);
  CHECK((reals.download() == again.download()));
}

TEST_CASE("transforms along several axes, of seeded shapes and layouts") {
  std::minstd_rand random(7);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same cases
  for (int round = 0; round < 2; ++round) {
    Case c{{3, 3, 3}, {0, 1, 2}, all_places[random() % std::size(all_places)]};
    std::rotate(c.axes.begin(), c.axes.begin() + static_cast<int>(random() % 3), c.axes.end());
    if (round == 0) {
      check_complex<f32>(c);
    } else {
      c.shape[c.axes[0]] = 2 + random() % 5;
      c.axes.erase(c.axes.begin());
      c.shape[c.axes.back()] = 6;
      check_real<f32>(c);
    }
  }
}

TEST_CASE("the output of a transform may have another precision") { check_transform<c64, c32>({{3, 84}, {1}}, false); }

TEST_CASE("a transform may overlap its input, and gives the same bits in a graph") {
  const Data<c32> in({3, 200});
  const Buffer<c32> expected = device().empty<c32>(600), both = device().empty<c32>(601);
  ops::fft(in.view, expected);
  for (const u64 shift : {0, 1}) {
    const Buffer<c32> from = both.slice(0, 600), to = both.slice(shift, 600 + shift);
    const Graph graph = device().capture([&](const Stream& stream) { ops::fft(stream, from.view({3, 200}), to); });
    from.write(in.view.download());
    device().replay(graph);
    CHECK((to.download() == expected.download()));
  }
}

TEST_CASE("transforms of nothing do nothing") {
  const Buffer<c32> spectrum = device().empty<c32>(0);
  const Buffer<f32> signal = device().empty<f32>(0);
  CHECK_NOTHROW(ops::fft(spectrum, spectrum));
  CHECK_NOTHROW(ops::ifft(spectrum.view({0, 5}), spectrum));
  CHECK_NOTHROW(ops::rfft(signal, spectrum));
  CHECK_NOTHROW(ops::rfft(signal.view({0, 8}), spectrum.view({0, 5})));
  CHECK_NOTHROW(ops::irfft(spectrum, signal));
  CHECK_NOTHROW(ops::irfft(spectrum.view({0, 5}), signal));
}

TEST_CASE("transforms refuse wrong axes and shapes") {
  const Buffer<c32> z = device().zeros<c32>(6);
  const Buffer<f32> x = device().zeros<f32>(6);
  check_error<LaunchError>([&] { ops::fft(z, z, {.axes = {}}); }, {"ops::fft", "empty"});
  check_error<LaunchError>([&] { ops::ifft(z, z, {.axes = {-2}}); }, {"ops::ifft", "[6]", "no axis -2"});
  check_error<LaunchError>([&] { ops::fft(z.view({2, 3}), z, {.axes = {1, -1}}); }, {"axis 1 is named twice"});
  check_error<LaunchError>([&] { ops::fft(z.view({2, 3}), z.view({3, 2})); }, {"[2, 3]", "[3, 2]"});
  check_error<LaunchError>([&] { ops::fft(z, z.view({6}, {0})); }, {"some element twice"});
  check_error<LaunchError>([&] { ops::fft(z.view({u64{1} << 33}, {0}), z); }, {"8589934592 points"});
  check_error<LaunchError>([&] { ops::rfft(x, z); }, {"ops::rfft", "the shape [4]"});
  check_error<LaunchError>([&] { ops::irfft(z, x); }, {"ops::irfft", "[10] or [11]"});
  check_error<LaunchError>([&] { ops::fft(Device::open("check:plane_4"), z, z); }, {"the input is on the device"});
}

}  // namespace
}  // namespace fft_tests
