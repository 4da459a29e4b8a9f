// Batched complex Fourier transforms in f32, beside cuFFT.
#pragma once

#include <complex>
#include <cube/interop.hpp>
#include <cube/ops/fft.hpp>
#include <memory>
#include <numbers>

#include "track.hpp"

#ifdef BENCH_HAS_CUFFT
#include <cufft.h>
#endif

namespace bench {

using Signals = TensorView<std::complex<f32>>;

#ifdef BENCH_HAS_CUFFT
/// The forward transform of each row. Its work area is allocated with the plan, outside the timing.
class CufftPlan {
 public:
  explicit CufftPlan(const Signals& in) {
    call_native(in.device(), [&](CUstream_st* stream) {
      int points = static_cast<int>(in.shape(1));
      const int batch = static_cast<int>(in.shape(0));
      check(cufftPlanMany(&handle_, 1, &points, nullptr, 1, points, nullptr, 1, points, CUFFT_C2C, batch));
      check(cufftSetStream(handle_, stream));
    });
  }
  CufftPlan(const CufftPlan&) = delete;
  CufftPlan& operator=(const CufftPlan&) = delete;
  ~CufftPlan() { cufftDestroy(handle_); }

  void run(const Signals& in, const Signals& out) const {
    const auto transform = [&](CUstream_st*, std::complex<f32>* from, std::complex<f32>* to) {
      check(cufftExecC2C(handle_, reinterpret_cast<cufftComplex*>(from), reinterpret_cast<cufftComplex*>(to),
                         CUFFT_FORWARD));
    };
    call_native(in.device(), transform, in, out);
  }

 private:
  static void check(cufftResult result) {
    if (result != CUFFT_SUCCESS) throw std::runtime_error("cuFFT failed with the status " + std::to_string(result));
  }

  cufftHandle handle_ = 0;
};
#endif

/// Appends the spectrum of every `stride`th element from `signal` on, by radix-2 decimation in time.
inline void append_spectrum(const std::complex<f32>* signal, u64 points, u64 stride,
                            std::vector<std::complex<double>>& out) {
  if (points == 1) return out.push_back(*signal);
  const u64 first = out.size(), half = points / 2;
  append_spectrum(signal, half, 2 * stride, out);
  append_spectrum(signal + stride, half, 2 * stride, out);
  for (u64 k = 0; k < half; ++k) {
    const double angle = -std::numbers::pi * static_cast<double>(k) / static_cast<double>(half);
    const std::complex<double> even = out[first + k], odd = out[first + half + k] * std::polar(1.0, angle);
    out[first + k] = even + odd;
    out[first + half + k] = even - odd;
  }
}

inline void race_fft(const Track& track, u64 points) {
  // The batch repeats three signals, so the host has few to transform, and neighbours still differ.
  const u64 count = std::max(track.count / 4, points), period = 3 * points;
  const std::vector<f32> noise = track.uniform(2 * period).download();
  std::vector<std::complex<f32>> signals(std::max(count, period));
  for (u64 i = 0; i < signals.size(); ++i) signals[i] = {noise[i % period] - 0.5f, noise[period + i % period] - 0.5f};
  std::vector<std::complex<double>> spectra;
  for (u64 first = 0; first < period; first += points) append_spectrum(&signals[first], points, 1, spectra);
  Doubles expected;
  for (u64 i = 0; i < count; ++i)
    expected.insert(expected.end(), {spectra[i % period].real(), spectra[i % period].imag()});

  const std::vector<u64> shape{count / points, points};
  const Signals in = track.device.upload(signals).slice(0, count).view(shape);
  const Signals out = track.device.empty<std::complex<f32>>(count).view(shape);
  const Runner own{"`fft` of " + std::to_string(points) + " points, batch of " + std::to_string(shape[0]), 16 * count,
                   [&] { ops::fft(in, out); }};
  Runner peer{"cuFFT", own.bytes, {}};
#ifdef BENCH_HAS_CUFFT
  if (track.has_gpu) peer.run = [&, plan = std::make_shared<CufftPlan>(in)] { plan->run(in, out); };
#endif
  track.check_and_race(own, peer, out.components<f32>().buffer(), expected);
}

}  // namespace bench
