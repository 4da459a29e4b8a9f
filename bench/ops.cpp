// The memory-bound operations beside CUB and beside a device-to-device copy. Every result is compared with doubles on
// the host. With --quick, or without a real GPU, it does only that, at a small size.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cube/interop.hpp>
#include <cube/ops.hpp>
#include <functional>
#include <numeric>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "cub_peer.hpp"

namespace bench {
namespace {

using namespace cube;
using Doubles = std::vector<double>;

#ifdef BENCH_HAS_CUB
constexpr CubFunction *peer_sum = cub_sum, *peer_scan = cub_inclusive_sum;
#else
constexpr CubFunction *peer_sum = nullptr, *peer_scan = nullptr;
#endif

template <class T>
Doubles doubles(const Buffer<T>& buffer) {
  const std::vector<T> values = buffer.download();
  Doubles wide(values.size());
  for (std::size_t i = 0; i < wide.size(); ++i) wide[i] = static_cast<double>(values[i]);
  return wide;
}

struct Runner {
  std::string name;
  u64 bytes;  ///< that it must read and write
  std::function<void()> run;
};

class Track {
 public:
  Track(const Device& device, bool is_quick)
      : device(device),
        has_gpu(device.name().starts_with("cuda") && !device.description().starts_with("simgpu")),
        is_timed(has_gpu && !is_quick) {}

  /// Runs it once, into an output of NaN.
  template <class T>
  static void check(const Runner& runner, const Buffer<T>& out, const Doubles& expected) {
    ops::fill(NAN, out);
    runner.run();
    const Doubles got = doubles(out);
    double error = 0, norm = 0;
    for (std::size_t i = 0; i < got.size(); ++i)
      error += (got[i] - expected[i]) * (got[i] - expected[i]), norm += expected[i] * expected[i];
    const double relative = std::sqrt(error / norm), tolerance = sizeof(T) == 2 ? 4e-3 : 2e-5;
    if (!(relative <= tolerance))
      throw std::runtime_error(runner.name + " has a relative error of " + std::to_string(relative));
  }

  /// Prints a row of the table. A peer may have nothing to run.
  void race(const Runner& own, const Runner& peer) const {
    if (!is_timed) {
      std::printf("%s is right\n", own.name.c_str());
    } else if (!peer.run) {
      std::printf("| %s | | | %s | | left out |\n", own.name.c_str(), peer.name.c_str());
    } else {
      // They take turns, so that both see the same clocks.
      Doubles own_times, peer_times;
      for (int round = 0; round < rounds; ++round) {
        own_times.push_back(seconds_each(own));
        peer_times.push_back(seconds_each(peer));
      }
      const double seconds = median(own_times), own_rate = static_cast<double>(own.bytes) / seconds;
      const double peer_rate = static_cast<double>(peer.bytes) / median(peer_times);
      std::printf("| %s | %.1f | %.0f | %s | %.0f | %.2f |\n", own.name.c_str(), 1e6 * seconds, own_rate / 1e9,
                  peer.name.c_str(), peer_rate / 1e9, own_rate / peer_rate);
    }
  }

  const Device device;
  const bool has_gpu, is_timed;
  /// Timed data is several times as large as an H100's cache.
  const u64 rows = is_timed ? 16384 : 64, columns = is_timed ? 4096 : 1024, count = rows * columns;

 private:
  static constexpr int rounds = 11, batch = 30;

  /// The first call keeps the GPU busy while the others are queued.
  double seconds_each(const Runner& runner) const {
    runner.run();
    const Event start = device.record();
    for (int i = 0; i < batch; ++i) runner.run();
    return device.record().seconds_since(start) / batch;
  }

  static double median(Doubles& values) {
    std::sort(values.begin(), values.end());
    return values[values.size() / 2];
  }
};

/// CUB's scratch memory is allocated once, outside the timing, while cube allocates its own in each call.
void race_cub(const Track& track, const Runner& own, CubFunction* function, const Buffer<f32>& in,
              const Buffer<f32>& out, const Doubles& expected) {
  Track::check(own, out, expected);
  Runner peer{"CUB", own.bytes, {}};
  if (function == nullptr || !track.has_gpu) return track.race(own, peer);

  const auto count = static_cast<int>(in.size());
  std::size_t bytes = 0;
  call_native(track.device, [&](CUstream_st* stream) { function(nullptr, bytes, nullptr, nullptr, count, stream); });
  const Buffer<u8> scratch = track.device.empty<u8>(bytes);
  const auto call = [&](CUstream_st* stream, u8* spare, const f32* from, f32* to) {
    function(spare, bytes, from, to, count, stream);
  };
  peer.run = [&] { call_native(track.device, call, scratch, in, out); };
  Track::check(peer, out, expected);
  track.race(own, peer);
}

void race_sums(const Track& track) {
  const u64 count = track.count;
  const Buffer<f32> in = track.device.empty<f32>(count), out = track.device.empty<f32>(count), total = out.slice(0, 1);
  ops::uniform(1, in);
  Doubles sums = doubles(in);
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  race_cub(track, {"`sum`, f32", 4 * count, [&] { ops::sum(in, total); }}, peer_sum, in, total, {sums.back()});
  race_cub(track, {"`inclusive_sum`, f32", 8 * count, [&] { ops::inclusive_sum(in, out); }}, peer_scan, in, out, sums);
}

Doubles softmax_of(Doubles x, u64 length) {
  for (u64 row = 0; row < x.size(); row += length) {
    double sum = 0;
    for (u64 i = row; i < row + length; ++i) sum += x[i] = std::exp(x[i]);
    for (u64 i = row; i < row + length; ++i) x[i] /= sum;
  }
  return x;
}

/// That of rms_norm if there is no bias.
Doubles norm_of(Doubles x, const Doubles& weight, const Doubles& bias) {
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

  const Runner copy{"copy", 2 * bytes, [&] { track.device.copy(a, out); }};
  Track::check(copy, out, x);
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

void run_all(const Track& track) {
  std::printf("%s, on %s by %s elements\n\n", track.device.description().c_str(), std::to_string(track.rows).c_str(),
              std::to_string(track.columns).c_str());
  if (track.is_timed) std::puts("| Operation | µs | GB/s | Peer | Peer's GB/s | Ratio |\n|---|---|---|---|---|---|");
  race_sums(track);
  race_copy<f32>(track, "f32");
  race_copy<bf16>(track, "bf16");
#ifndef BENCH_HAS_CUB
  std::puts("\nLeft out: CUB, because this build found no nvcc.");
#endif
  if (!track.has_gpu) std::puts("\nNo real GPU, so no times, and CUB was not run.");
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  const bool is_quick = argc == 2 && std::string_view(argv[1]) == "--quick";
  if (argc > 1 && !is_quick) throw std::runtime_error("usage: bench_ops [--quick]");
  bench::run_all({cube::Device::open(), is_quick});
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
