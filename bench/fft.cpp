// The FFT on the cpu device beside FFTW, each on one thread: their times, and their errors against FFTW in long double.
#include <cstdio>

#ifdef BENCH_HAS_FFTW
#include <fftw3.h>

#include <complex>
#include <cstdlib>
#include <cube/ops/fft.hpp>
#include <memory>

#include "cpu/timing.hpp"

namespace bench {
namespace {

/// FFTW's functions for one precision.
template <class T>
struct Fftw;
#define BENCH_FFTW(T, prefix)                                     \
  template <>                                                     \
  struct Fftw<T> {                                                \
    using Complex = prefix##_complex;                             \
    using Plan = prefix##_plan_s;                                 \
    static constexpr auto plan_complex = prefix##_plan_many_dft;  \
    static constexpr auto plan_real = prefix##_plan_many_dft_r2c; \
    static constexpr auto execute = prefix##_execute;             \
    static constexpr auto destroy = prefix##_destroy_plan;        \
  };
BENCH_FFTW(f32, fftwf)
BENCH_FFTW(f64, fftw)
BENCH_FFTW(long double, fftwl)

struct Work {
  std::vector<int> shape;  ///< of one signal
  bool is_real = false;
  u64 batch_points = 1 << 22;

  int points() const { return std::accumulate(shape.begin(), shape.end(), 1, std::multiplies()); }
  int frequencies() const { return is_real ? points() / shape.back() * (shape.back() / 2 + 1) : points(); }
  int scalars() const { return is_real ? points() : 2 * points(); }
};

/// Plans the forward transforms, which overwrites both arrays, and returns a function that runs them.
template <class T>
std::function<void()> plan(const Work& work, int batch, T* in, T* out, unsigned effort) {
  using Complex = typename Fftw<T>::Complex;
  const int rank = static_cast<int>(work.shape.size());
  const std::shared_ptr<typename Fftw<T>::Plan> made(
      work.is_real ? Fftw<T>::plan_real(rank, work.shape.data(), batch, in, nullptr, 1, work.points(),
                                        reinterpret_cast<Complex*>(out), nullptr, 1, work.frequencies(), effort)
                   : Fftw<T>::plan_complex(rank, work.shape.data(), batch, reinterpret_cast<Complex*>(in), nullptr, 1,
                                           work.points(), reinterpret_cast<Complex*>(out), nullptr, 1, work.points(),
                                           FFTW_FORWARD, effort),
      Fftw<T>::destroy);
  return [made] { Fftw<T>::execute(made.get()); };
}

/// The relative error of the first signal's spectrum in the 2-norm, in units of the type's epsilon.
template <class T>
double error_of(const Work& work, const T* in, const T* out) {
  std::vector<long double> signal(in, in + work.scalars()), exact(2 * static_cast<u64>(work.frequencies()));
  plan(work, 1, signal.data(), exact.data(), FFTW_ESTIMATE)();
  long double errors = 0, squares = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    errors += (out[i] - exact[i]) * (out[i] - exact[i]);
    squares += exact[i] * exact[i];
  }
  const auto error = static_cast<double>(std::sqrt(errors / squares) / std::numeric_limits<T>::epsilon());
  if (!(error < 5)) throw std::runtime_error("a spectrum differs from the reference");
  return error;
}

/// On `cpu`, a buffer's address is a host pointer. So both libraries work on the same memory, with the same pages.
template <class T, class E>
T* scalars_of(const Buffer<E>& buffer) {
  return reinterpret_cast<T*>(buffer.address());  // NOLINT(performance-no-int-to-ptr)
}

template <class T>
void report(const Device& device, const Work& work) {
  const u64 batch = work.batch_points / work.points();
  const Buffer<std::complex<T>> signals = device.empty<std::complex<T>>(batch * work.points()),
                                spectra = device.empty<std::complex<T>>(batch * work.frequencies());
  const Buffer<T> parts = signals.view({signals.size()}).template components<T>().buffer();
  T *const in = scalars_of<T>(signals), *const out = scalars_of<T>(spectra);
  const std::function<void()> theirs = plan(work, static_cast<int>(batch), in, out, FFTW_MEASURE);
  ops::copy(noise(device, parts.size()), parts);

  std::vector<u64> shape{batch};
  ops::FftOptions options{.axes = {}};
  std::string name;
  for (const int extent : work.shape) {
    options.axes.push_back(static_cast<int>(shape.size()));
    shape.push_back(extent);
    name += (name.empty() ? "" : " × ") + std::to_string(extent);
  }
  const std::function<void()> ours = [&] {
    work.is_real ? ops::rfft(parts.slice(0, signals.size()).view(shape), spectra, options)
                 : ops::fft(signals.view(shape), spectra, options);
  };
  ours();
  const double our_error = error_of(work, in, out);
  theirs();
  const double their_error = error_of(work, in, out);
  const std::vector<double> times = best_times(device, {ours, theirs});
  std::printf("| `%s` in `%s` | %s | %d | %.2f | %.2f | %.2f | %.2f |\n", work.is_real ? "rfft" : "fft",
              element_name<T>(), name.c_str(), static_cast<int>(batch),
              1e9 * times[0] / static_cast<double>(signals.size()), times[0] / times[1], our_error, their_error);
  std::fflush(stdout);
}

}  // namespace
}  // namespace bench

int main() try {
  using namespace bench;
  setenv("CUBE_THREADS", "1", 1);
  const Device device = Device::open("cpu");
  std::printf("%s\n%s\n\n", device.description().c_str(), fftw_version);
  std::puts(
      "| Work | Points | Batch | ns a point | Time ÷ FFTW's | Error in ε | FFTW's error "
      "|\n|---|---|---|---|---|---|---|");
  for (int bits = 10; bits <= 20; ++bits) report<f32>(device, {{1 << bits}});
  for (int bits = 10; bits <= 20; bits += 2) report<f64>(device, {{1 << bits}});
  for (const int n : {1 << 10, 1 << 14}) report<f32>(device, {.shape = {n}, .batch_points = 1 << 17});
  for (const int n : {1000, 100'000, 1009}) report<f32>(device, {{n}});
  report<f32>(device, {{1024, 1024}});
  for (int bits = 10; bits <= 20; bits += 2) report<f32>(device, {.shape = {1 << bits}, .is_real = true});
  for (const int n : {1 << 10, 1 << 16}) report<f64>(device, {.shape = {n}, .is_real = true});
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_fft: %s\n", error.what());
  return 1;
}
#else
int main() { std::puts("SKIPPED: bench_fft needs FFTW (libfftw3-dev)"); }
#endif
