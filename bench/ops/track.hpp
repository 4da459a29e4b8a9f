// Checks an operation against doubles on the host, and times it beside a peer.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cube/ops/map.hpp>
#include <cube/ops/random.hpp>
#include <functional>
#include <limits>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

using namespace cube;
using Doubles = std::vector<double>;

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

  /// Runs it once, into an output of NaN or of the largest integer. Integers must be exact. A peer may have nothing to
  /// run.
  template <class T>
  static void check(const Runner& runner, const Buffer<T>& out, const Doubles& expected) {
    if (!runner.run) return;
    double tolerance = 0;
    if constexpr (std::is_integral_v<T>) {
      ops::fill(std::numeric_limits<T>::max(), out);
    } else {
      ops::fill(NAN, out);
      tolerance = sizeof(T) == 2 ? 4e-3 : 2e-5;
    }
    runner.run();
    const Doubles got = doubles(out);
    double error = 0, norm = 0;
    for (std::size_t i = 0; i < got.size(); ++i)
      error += (got[i] - expected[i]) * (got[i] - expected[i]), norm += expected[i] * expected[i];
    const double relative = std::sqrt(error / norm);
    if (!(relative <= tolerance))
      throw std::runtime_error(runner.name + " is wrong, with a relative error of " + std::to_string(relative));
  }

  /// Prints a row of the table.
  void race(const Runner& own, const Runner& peer) const {
    if (!is_timed) {
      std::printf("%s is right\n", own.name.c_str());
    } else if (!peer.run) {
      std::printf("| %s | | | %s | | left out of this build |\n", own.name.c_str(), peer.name.c_str());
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

  /// For a peer that computes the same.
  template <class T>
  void check_and_race(const Runner& own, const Runner& peer, const Buffer<T>& out, const Doubles& expected) const {
    check(own, out, expected);
    check(peer, out, expected);
    race(own, peer);
  }

  /// A device-to-device copy, which has been checked.
  template <class T>
  Runner copy(const Buffer<T>& in, const Buffer<T>& out) const {
    Runner runner{"copy", 2 * in.size() * sizeof(T), [=, this] { device.copy(in, out); }};
    check(runner, out, doubles(in));
    return runner;
  }

  Buffer<f32> uniform(u64 size) const {
    Buffer<f32> buffer = device.empty<f32>(size);
    ops::uniform(1, buffer);
    return buffer;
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

}  // namespace bench
