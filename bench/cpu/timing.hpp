// Times work on the cpu device beside its peers, and compares their results.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <cube/cube.hpp>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace bench {

using namespace cube;

/// On one thread, that thread's processor time, which other work on the machine disturbs less than the wall clock.
inline double now(bool is_single) {
  timespec time{};
  clock_gettime(is_single ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// The shortest time of a burst of calls. Idle threads of both libraries spin for a while, so it lets them fall asleep.
inline double burst(const std::function<void()>& work, bool is_single) {
  if (!is_single) std::this_thread::sleep_for(std::chrono::milliseconds(150));
  double least = INFINITY;
  for (const double first = now(is_single); now(is_single) < first + 0.03;) {
    const double start = now(is_single);
    work();
    least = std::min(least, now(is_single) - start);
  }
  return least;
}

/// The contestants run alternately, and each keeps its best time.
inline std::vector<double> best_times(const Device& device, const std::vector<std::function<void()>>& contestants) {
  std::vector<double> times(contestants.size(), INFINITY);
  for (int round = 0; round < 5; ++round) {
    for (std::size_t i = 0; i < times.size(); ++i)
      times[i] = std::min(times[i], burst(contestants[i], device.multiprocessors() == 1));
  }
  return times;
}

inline Buffer<f32> noise(const Device& device, u64 count) {
  static std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same data
  std::vector<f32> values(count);
  for (f32& value : values) value = std::uniform_real_distribution<f32>(-1, 1)(random);
  return device.upload(values);
}

inline void expect_near(const std::vector<f32>& got, const std::vector<f32>& expected, double tolerance) {
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (!(std::abs(got[i] - expected[i]) <= tolerance))
      throw std::runtime_error("element " + std::to_string(i) + " differs from the peer's");
  }
}

}  // namespace bench
