// Maps, transposes, softmax and the norms, beside a device-to-device copy.
#pragma once

#include <cube/ops/norm.hpp>

#include "track.hpp"

namespace bench {

inline Doubles softmax_of(Doubles x, u64 length) {
  for (u64 row = 0; row < x.size(); row += length) {
    double sum = 0;
    for (u64 i = row; i < row + length; ++i) sum += x[i] = std::exp(x[i]);
    for (u64 i = row; i < row + length; ++i) x[i] /= sum;
  }
  return x;
}

/// That of rms_norm if there is no bias.
inline Doubles norm_of(Doubles x, const Doubles& weight, const Doubles& bias) {
  const u64 length = weight.size();
  for (u64 row = 0; row < x.size(); row += length) {
    double mean = 0, squares = 0;
    for (u64 k = 0; k < bias.size(); ++k) mean += x[row + k] / static_cast<double>(length);
    for (u64 k = 0; k < length; ++k) squares += (x[row + k] - mean) * (x[row + k] - mean);
    const double scale = 1 / std::sqrt(squares / static_cast<double>(length) + 1e-5);
    for (u64 k = 0; k < length; ++k)
      x[row + k] = (x[row + k] - mean) * scale * weight[k] + (bias.empty() ? 0 : bias[k]);
  }
  return x;
}

template <class T>
void race_copy(const Track& track, const std::string& type) {
  const u64 rows = track.rows, columns = track.columns, count = track.count, bytes = count * sizeof(T);
  u64 seed = 1;
  const auto noise = [&](u64 size) {
    Buffer<T> buffer = track.device.empty<T>(size);
    ops::normal(++seed, buffer);
    return buffer;
  };
  const Buffer<T> a = noise(count), b = noise(count), weight = noise(columns), bias = noise(columns);
  const Buffer<T> out = track.device.empty<T>(count);
  const TensorView<T> matrix = a.view({rows, columns});
  const Doubles x = doubles(a);

  const Runner copy = track.copy(a, out);
  const auto race = [&](const char* name, u64 arrays, const Doubles& expected, const std::function<void()>& run) {
    const Runner own{name + (", " + type), arrays * bytes, run};
    Track::check(own, out, expected);
    track.race(own, copy);
  };

  Doubles expected = doubles(b);
  for (u64 i = 0; i < count; ++i) expected[i] += 2 * x[i];
  const auto twice_plus = [](auto p, auto q) { return 2 * p + q; };
  race("`map` of two inputs", 3, expected, [&] { ops::map(twice_plus, a, b, out); });

  for (u64 i = 0; i < count; ++i) expected[i % columns * rows + i / columns] = x[i];
  race("`copy` of a transpose", 2, expected, [&] { ops::copy(matrix.transpose(), out); });

  race("`softmax`", 2, softmax_of(x, columns), [&] { ops::softmax(matrix, out); });
  race("`layer_norm`", 2, norm_of(x, doubles(weight), doubles(bias)),
       [&] { ops::layer_norm(matrix, weight, bias, out); });
  race("`rms_norm`", 2, norm_of(x, doubles(weight), {}), [&] { ops::rms_norm(matrix, weight, out); });
}

}  // namespace bench
