// The cpu device beside plain loops and PoCL, on the same data in one process. All results are compared.
// It runs on one thread, and starts itself again for first launches and for two threads.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cube/interop.hpp>
#include <filesystem>
#include <functional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "cpu/cube_kernels.hpp"
#include "cpu/loops.hpp"
#include "cpu/opencl.hpp"

namespace bench {
namespace {

using Floats = std::vector<f32>;
using Work = std::function<void()>;

double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// They take turns, and each keeps its shortest time.
std::vector<double> race(const std::vector<Work>& runners, int rounds = 15) {
  std::vector<double> least(runners.size(), INFINITY);
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t k = 0; k < runners.size(); ++k) {
      if (runners[k]) least[k] = std::min(least[k], seconds_of(runners[k]));
    }
  }
  return least;
}

void expect_near(const std::string& what, const Floats& got, const Floats& expected) {
  double error = 0, norm = 0;
  for (std::size_t i = 0; i < got.size(); ++i)
    error += (got[i] - expected[i]) * (got[i] - expected[i]), norm += expected[i] * expected[i];
  // Fusing moves a few points of the Mandelbrot set across its border.
  if (!(std::sqrt(error / norm) < (what.starts_with("mandelbrot") ? 2e-2 : 1e-4)))
    throw std::runtime_error(what + " differs from the plain loop by " + std::to_string(std::sqrt(error / norm)));
}

Buffer<f32> noise(const Device& device, std::size_t count) {
  static std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same data
  Floats values(count);
  for (f32& value : values) value = static_cast<f32>(random() >> 8) / (1 << 21) - 1;
  return device.upload(values);
}

struct Job {
  const char* name;
  Launch launch;
  int outputs;
  Loop* loop;
  std::function<void(const Launch&, const Buffer<f32>& x, const Buffer<f32>& y)> run;
};

std::vector<Job> jobs(const Device& device) {
  const auto flat = [&](const auto& body) {
    return [device, kernel = Kernel{"flat", body}](const Launch& launch, const auto& x, const auto& y) {
      device.launch(kernel, launch, x, y);
    };
  };
  const auto square = [&](const auto& body, int rows) {
    return [device, rows, kernel = Kernel{"square", body}](const Launch& launch, const auto& x, const auto& y) {
      device.launch(kernel, launch, x.slice(0, rows * rows).view({rows, rows}), y.view({rows, rows}));
    };
  };
  const auto grid = [](int size, int x, int y) { return Launch{.cubes = {size / x, size / y}, .units = {x, y}}; };
  return {{"axpy", {.cubes = count / 4 / 256, .units = 256}, count, loops::axpy, flat(cpu::axpy)},
          {"gelu", {.cubes = count / 4 / 256, .units = 256}, count, loops::gelu, flat(cpu::gelu)},
          {"reduction", {.cubes = count / chunk, .units = 256}, count / chunk, loops::reduction, flat(cpu::reduction)},
          {"softmax", {.cubes = side, .units = 256}, count, loops::softmax, square(cpu::softmax, side)},
          {"stencil", grid(side, 32, 8), count, loops::stencil, square(cpu::stencil, side)},
          {"mandelbrot", grid(small, 32, 8), small * small, loops::mandelbrot, square(cpu::mandelbrot, small)},
          {"matmul", grid(small, 16, 16), small * small, loops::matmul, square(cpu::matmul, small)}};
}

/// In a process of its own, since a device keeps its threads and its kernels. It prints one time for each job.
void time_alone(const Device& device, bool is_first_launch) {
  const Buffer<f32> x = noise(device, count);
  for (const Job& job : jobs(device)) {
    const Buffer<f32> y = device.zeros<f32>(job.outputs);
    const Launch one_cube{.cubes = {2, job.launch.cubes.y == 1 ? 1 : 2}, .units = job.launch.units};
    const Work work = [&] { job.run(is_first_launch ? one_cube : job.launch, x, y); };
    std::printf("%g\n", is_first_launch ? seconds_of(work) : race({work}, 30)[0]);
  }
}

std::vector<double> ask(const std::string& settings, const char* mode) {
  const std::string command = settings + " /proc/" + std::to_string(getpid()) + "/exe " + mode;
  FILE* const pipe = popen(command.c_str(), "r");  // NOLINT(cert-env33-c)
  std::vector<double> times;
  for (double time = 0; pipe != nullptr && std::fscanf(pipe, "%lg", &time) == 1;)
    times.push_back(time);  // NOLINT(cert-err34-c)
  if (pipe == nullptr || pclose(pipe) != 0) throw std::runtime_error(command + " failed");
  return times;
}

void compare_kernels(const Device& device) {
  const std::string cache =
      "CUBE_CACHE=" + std::filesystem::temp_directory_path().string() + "/cube-bench-" + std::to_string(getpid());
  const std::vector<double> first = ask(cache, "--first"), cached = ask(cache, "--first");
  std::vector<double> one(first.size(), INFINITY), two = one;
  for (int round = 0; round < 10; ++round) {
    std::vector<double>& least = round % 2 == 0 ? one : two;
    const std::vector<double> times = ask(cache + " CUBE_THREADS=" + std::to_string(1 + round % 2), "--warm");
    for (std::size_t k = 0; k < least.size(); ++k) least[k] = std::min(least[k], times.at(k));
  }
  std::filesystem::remove_all(cache.substr(cache.find('=') + 1));

  const OpenCl opencl;
  const Buffer<f32> x = noise(device, count);
  const Floats input = x.download();
  std::printf("PoCL: %s\n\n", opencl.description().c_str());
  std::puts(
      "| Kernel | ms | Over plain loop | PoCL over it | Gain of two threads | First launch, s | Cached, ms "
      "|\n|---|---|---|---|---|---|---|");
  double loop_logs = 0, opencl_logs = 0;
  std::size_t k = 0;
  for (const Job& job : jobs(device)) {
    const Buffer<f32> y = device.zeros<f32>(job.outputs);
    Floats expected(job.outputs), theirs(job.outputs);
    job.loop(input.data(), expected.data());
    job.run(job.launch, x, y);
    expect_near(job.name, y.download(), expected);
    const Work peer = opencl.prepare(job.name, job.launch, input, theirs);
    if (peer) expect_near(job.name + std::string(" in OpenCL"), theirs, expected);
    // The loop gets the same memory as the kernel.
    const Work loop = [&] {
      call_native(
          device, [&](CUstream_st*, const f32* from, f32* to) { job.loop(from, to); }, x, y);
    };
    const std::vector<double> times = race({[&] { job.run(job.launch, x, y); }, loop});
    const double opencl_time = race({peer}, 3)[0];
    loop_logs += std::log(times[0] / times[1]), opencl_logs += std::log(opencl_time / times[0]);
    std::printf("| %s | %.2f | %.2f | ", job.name, 1e3 * times[0], times[0] / times[1]);
    if (peer) std::printf("%.1f", opencl_time / times[0]);
    std::printf(" | %.2f | %.2f | %.1f |\n", one[k] / two[k], first[k], 1e3 * cached[k]);
    ++k;
  }
  const auto kernels = static_cast<double>(k);
  std::printf("| geometric mean | | %.2f | ", std::exp(loop_logs / kernels));
  if (std::isfinite(opencl_logs)) std::printf("%.1f", std::exp(opencl_logs / kernels));
  std::puts(" | | | |");
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  // NOLINTBEGIN(concurrency-mt-unsafe): there is no other thread yet
  if (argc == 1) setenv("CUBE_THREADS", "1", 1);
  setenv("POCL_MAX_PTHREAD_COUNT", "1", 1);
  // NOLINTEND(concurrency-mt-unsafe)
  const cube::Device device = cube::Device::open("cpu");
  if (argc > 1) return bench::time_alone(device, std::string(argv[1]) == "--first"), 0;
  std::printf("%s\n", device.description().c_str());
  bench::compare_kernels(device);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_cpu: %s\n", error.what());
  return 1;
}
