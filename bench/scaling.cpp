// How the time and the memory of tracing, the passes and emitting grow with the number of ops.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>

#include "support.hpp"

using namespace cube;

namespace {

/// Records about `ops` of the operators, accesses and branches that a user writes.
using Shape = void (*)(const Array<u32>& a, u32 ops);

void arithmetic(const Array<u32>& a, u32 ops) {
  Var<u32> x = a[0];
  for (u32 k = 0; k < ops / 2; ++k) x = x * x + k;
  a[0] = x;
}

void accesses(const Array<u32>& a, u32 ops) {
  for (u32 k = 0; k < ops / 4; ++k) a[unit_pos() + k] += a[k];
}

void branches(const Array<u32>& a, u32 ops) {
  Var<u32> x = a[0], y;
  for (u32 k = 0; k < ops / 5; ++k) if_(x > k, [&] { y += x; }).else_([&] { x = x * y + 1; });
  a[0] = x + y;
}

void loops(const Array<u32>& a, u32 ops) {
  Var<u32> x = a[0];
  for (u32 k = 0; k < ops / 5; ++k) {
    for (auto i : range(x)) x = select(i < k, x ^ i, k);
  }
  a[0] = x;
}

struct Cost {
  double seconds = 0, megabytes = 0;
};

double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

/// Runs in a process of its own, so that it has its own peak and finds no memory that an earlier run freed.
Cost measure_once(Shape shape, u32 ops) {
  int ends[2];
  if (pipe(ends) != 0) throw Error("cannot make a pipe");
  Cost cost;
  if (fork() == 0) {
    const Kernel kernel{"scaling", [=](Array<u32> a, Comptime<u32> count) { shape(a, *count); }};
    const auto generate = [&](u32 count) {
      bench::generate(kernel, cover(32), Device::open("check").zeros<u32>(32), count);
    };
    generate(10);
    const double before = peak_megabytes();
    cost = {bench::least_seconds(1, [&] { generate(ops); }), peak_megabytes() - before};
    _exit(write(ends[1], &cost, sizeof cost) == sizeof cost ? 0 : 1);
  }
  close(ends[1]);
  const bool is_complete = read(ends[0], &cost, sizeof cost) == sizeof cost;
  close(ends[0]);
  wait(nullptr);
  if (!is_complete) throw Error("the measuring process failed");
  return cost;
}

constexpr u32 sizes[] = {1'000, 10'000, 100'000};
constexpr int rounds = 5;

/// A small kernel is measured many times over, so that each size gets as long a share of the machine's noise.
Cost measure(Shape shape, u32 ops) {
  const u32 runs = sizes[std::size(sizes) - 1] / ops;
  Cost mean;
  for (u32 run = 0; run < runs; ++run) {
    const Cost cost = measure_once(shape, ops);
    mean = {mean.seconds + cost.seconds / runs, mean.megabytes + cost.megabytes / runs};
  }
  return mean;
}

void report(const char* name, Shape shape) {
  Cost costs[std::size(sizes)][rounds];
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < std::size(sizes); ++i) costs[i][round] = measure(shape, sizes[i]);
  }
  for (std::size_t i = 0; i < std::size(sizes); ++i) {
    std::ranges::sort(costs[i], {}, &Cost::seconds);
    const Cost median = costs[i][rounds / 2], smaller = costs[i == 0 ? 0 : i - 1][rounds / 2];
    if (i == 0) {
      std::printf("| %s | %u | %.0f | | %.1f | |\n", name, sizes[i], 1e3 * median.seconds, median.megabytes);
    } else {
      std::printf("| | %u | %.0f | %.1f | %.1f | %.1f |\n", sizes[i], 1e3 * median.seconds,
                  median.seconds / smaller.seconds, median.megabytes, median.megabytes / smaller.megabytes);
    }
  }
}

}  // namespace

int main() try {
  std::puts("| Kernel | Ops | ms | Growth | MB | Growth |\n|---|---|---|---|---|---|");
  report("arithmetic", arithmetic);
  report("accesses", accesses);
  report("branches", branches);
  report("loops", loops);
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
