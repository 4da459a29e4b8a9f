// How fast the check device runs with all its checks on, and how much memory they take.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <vector>

#include "kernels/cube_kernels.hpp"
#include "support.hpp"

namespace bench {
namespace {

/// A launch, and the total size of its buffers, all of which it accesses.
struct Workload {
  std::size_t bytes;
  std::function<Profile(bool profiles)> run;
};

template <class F, class... A>
std::function<Profile(bool)> launcher(F lambda, const Launch& launch, A... arguments) {
  return [=, kernel = Kernel{"measured", lambda}](bool profiles) {
    const Device check = Device::open("check");
    if (profiles) return check.profile(kernel, launch, arguments...);
    check.launch(kernel, launch, arguments...);
    check.sync();
    return Profile{};
  };
}

Buffer<f32> ones(std::size_t count) {
  const Device check = Device::open("check");
  Buffer<f32> buffer = check.empty<f32>(count);
  const std::vector<f32> part(1000, 1);  // A whole copy on the host would hide the growth of the shadow memory.
  for (std::size_t i = 0; i < count; i += part.size()) buffer.slice(i, i + part.size()).write(part);
  return buffer;
}

Workload gelu(std::size_t n) {
  const auto lambda = [](Array<const f32> x, Array<f32> y) {
    const auto i = absolute_pos();
    if_(i < y.size(), [&] { y[i] = 0.5f * x[i] * (1 + erf(x[i] * 0.70710678f)); });
  };
  return {8 * n, launcher(lambda, cover(n), ones(n), ones(n))};
}

Workload in_place(std::size_t n) {
  const auto lambda = [](Array<f32> y) { if_(absolute_pos() < y.size(), [&] { y[absolute_pos()] *= 2; }); };
  return {4 * n, launcher(lambda, cover(n), ones(n))};
}

Workload transposition(std::size_t n) {
  const std::size_t rows = n / 1000;
  return {8 * n, launcher(transpose, {.cubes = {32, (rows + 31) / 32}, .units = {32, 8}}, ones(n).view({rows, 1000}),
                          ones(n).view({1000, rows}))};
}

/// Each cube releases its sum, and the last one acquires them all.
Workload last_cube(std::size_t n) {
  const auto lambda = [](Array<const f32> x, Array<f32> sums, Array<u32> done) {
    const auto sum = cube_sum(select(absolute_pos() < x.size(), x[absolute_pos()], 0));
    exit_if(unit_pos() != 0);
    sums[cube_pos()] = sum;
    exit_if(atomic_add(done[0], 1, Order::acq_rel) != cube_count() - 1);
    for (auto k : range(1, cube_count())) sums[0] += sums[k];
  };
  const Device check = Device::open("check");
  const Buffer<u32> done = check.zeros<u32>(1);
  const auto run = launcher(lambda, cover_units(n, 100), ones(n), ones(n / 100), done);
  return {4 * (n + n / 100), [=](bool profiles) {
            done.write({0});
            return run(profiles);
          }};
}

double peak_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return 1024.0 * static_cast<double>(usage.ru_maxrss);
}

struct Measurement {
  double seconds, unit_ops, touched, shadow;
};

/// It runs in a child process, since a process's peak memory use cannot be reset.
Measurement measure(Workload (*make)(std::size_t), std::size_t n) {
  int ends[2];
  if (pipe(ends) != 0) std::abort();
  Measurement measured{};
  if (fork() == 0) {
    make(100'000).run(false);
    const Workload workload = make(n);
    const double before = peak_bytes();
    measured.seconds = least_seconds(3, [&] { workload.run(false); });
    measured.shadow = peak_bytes() - before;
    measured.touched = static_cast<double>(workload.bytes);
    measured.unit_ops = static_cast<double>(workload.run(true).total().active_units);
    _exit(write(ends[1], &measured, sizeof measured) == sizeof measured ? 0 : 1);
  }
  close(ends[1]);
  if (read(ends[0], &measured, sizeof measured) != sizeof measured) std::abort();
  close(ends[0]);
  wait(nullptr);
  return measured;
}

}  // namespace
}  // namespace bench

int main() {
  using namespace bench;
  setenv("CUBE_CHECK_NAN", "1", 1);
  std::puts("| Kernel | Elements | Seconds | Growth | Million unit-ops a second | Shadow, MB | Over bytes touched |");
  std::puts("|---|---|---|---|---|---|---|");
  for (const auto& [name, make] :
       {std::pair{"GELU", &gelu}, {"in place", in_place}, {"transpose", transposition}, {"last cube", last_cube}}) {
    const Measurement small = measure(make, 1'000'000), large = measure(make, 10'000'000);
    for (const Measurement* const m : {&small, &large}) {
      char growth[16] = "";
      if (m == &large) std::snprintf(growth, sizeof growth, "%.1f", large.seconds / small.seconds);
      std::printf("| %s | %s | %.2f | %s | %.0f | %.1f | %.1f |\n", m == &small ? name : "",
                  m == &small ? "1 million" : "10 million", m->seconds, growth, m->unit_ops / m->seconds / 1e6,
                  m->shadow / 1e6, m->shadow / m->touched);
    }
  }
}
