// How fast the check device runs with all its checks on, and how much memory they take.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cube/ops/scan.hpp>
#include <functional>
#include <string>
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

/// Each cube, of one unit, acquires the flag of the one before it. It reads what any earlier cube has written.
Workload chain(std::size_t n) {
  const auto lambda = [](Array<u32> flags, Array<u32> values) {
    const auto i = cube_pos();
    if_(i != 0, [&] {
      while_([&] { return atomic_load(flags[i - 1], Order::acquire) == 0; }, [] {});
      values[i] = values[i - 1] + values[i * 2654435761 / 128 % i];
    });
    atomic_store(flags[i], 1, Order::release);
  };
  const Device check = Device::open("check");
  return {8 * n, launcher(lambda, cover_units(n, 1), check.zeros<u32>(n), check.zeros<u32>(n))};
}

template <class Body>
void with_lock(const Array<u32>& flags, const Var<usize>& which, const Body& body) {
  Var<bool> waits = true;
  while_([&] { return waits; },
         [&] {
           if_(atomic_compare_exchange(flags[which], 0, 1, Order::acquire) == 0, [&] {
             body();
             atomic_store(flags[which], 0, Order::release);
             waits = false;
           });
         });
}

enum class Locking { one, three, three_then_last_cube, three_then_old_data };

/// Each unit takes random locks, one after another, and updates the bucket behind each. There is a lock for 4 units.
/// A last cube may then read all buckets, or each unit may follow a list from its bucket to older data.
template <Locking locking>
Workload locks(std::size_t n) {
  const auto lambda = [](Array<u32> flags, Array<u32> buckets, Array<u32> notes, Array<u32> done) {
    Var<u32> state = cast<u32>(absolute_pos());
    for (int round = 0; round < (locking == Locking::one ? 1 : 3); ++round) {
      state = (state ^ state >> 15) * 2654435761u + 1;
      state = (state ^ state >> 13) * 2246822519u;
      const Var<usize> bucket = (state >> 8) % flags.size();
      with_lock(flags, bucket, [&] {
        if constexpr (locking == Locking::three_then_old_data) {
          // A bucket holds a unit, and each unit's note leads to an earlier one.
          Var<u32> earlier = buckets[bucket];
          for (int hop = 0; hop < 8; ++hop) if_(earlier != 0, [&] { earlier = notes[earlier - 1]; });
          if (round == 0) notes[absolute_pos()] = buckets[bucket];
          buckets[bucket] = cast<u32>(absolute_pos()) + 1;
        } else {
          buckets[bucket] += 1;
        }
      });
    }
    if constexpr (locking == Locking::three_then_last_cube) {
      sync_cube();
      exit_if(unit_pos() != 0);
      exit_if(atomic_add(done[0], 1, Order::acq_rel) != cube_count() - 1);
      for (auto k : range(buckets.size())) notes[0] += buckets[k];
    }
  };
  const Device check = Device::open("check");
  return {2 * n, launcher(lambda, cover_units(n, 100), check.zeros<u32>(n / 4), check.zeros<u32>(n / 4),
                          check.zeros<u32>(n), check.zeros<u32>(1))};
}

/// The units of one cube take turns at a lock, again and again.
Workload one_cube(std::size_t n) {
  const auto lambda = [](Var<usize> rounds, Array<u32> flag, Array<u32> total) {
    for ([[maybe_unused]] auto round : range(rounds)) with_lock(flag, 0, [&] { total[0] += 1; });
  };
  const Device check = Device::open("check");
  return {8, launcher(lambda, cover_units(100, 100), n / 100, check.zeros<u32>(1), check.zeros<u32>(1))};
}

/// The first half of n / 10 cubes add to a total, in no order. Each of the others waits for them all, and reads it.
Workload many_to_many(std::size_t n) {
  const auto lambda = [](Array<u32> total, Array<u32> done, Array<u32> copies) {
    const auto half = cube_count() / 2;
    if_(cube_pos() < half, [&] {
      atomic_add(total[0], 1);
      atomic_add(done[0], 1, Order::release);
    }).else_([&] {
      while_([&] { return atomic_load(done[0], Order::acquire) < half; }, [] {});
      copies[cube_pos()] = total[0];
    });
  };
  const Device check = Device::open("check");
  return {4 * n,
          launcher(lambda, cover_units(n / 10, 1), check.zeros<u32>(1), check.zeros<u32>(1), check.zeros<u32>(n))};
}

/// A decoupled look-back, over 100 elements for each unit of the other workloads.
Workload scan(std::size_t n) {
  const Buffer<f32> x = ones(100 * n);
  return {400 * n, [=](bool) {
            ops::inclusive_sum(x, x);
            x.device().sync();
            return Profile{};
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
Measurement measure(Workload (*make)(std::size_t), std::size_t n, int runs) {
  int ends[2];
  if (pipe(ends) != 0) std::abort();
  Measurement measured{};
  if (fork() == 0) {
    make(n < 1'000'000 ? 100 : 100'000).run(false);
    const Workload workload = make(n);
    const double before = peak_bytes();
    measured.seconds = least_seconds(runs, [&] { workload.run(false); });
    measured.shadow = peak_bytes() - before;
    measured.touched = static_cast<double>(workload.bytes);
    if (runs > 1) measured.unit_ops = static_cast<double>(workload.run(true).total().active_units);
    _exit(write(ends[1], &measured, sizeof measured) == sizeof measured ? 0 : 1);
  }
  close(ends[1]);
  if (read(ends[0], &measured, sizeof measured) != sizeof measured) std::abort();
  close(ends[0]);
  wait(nullptr);
  return measured;
}

void report_accesses() {
  std::puts("| Kernel | Elements | Seconds | Growth | Million unit-ops a second | Shadow, MB | Over bytes touched |");
  std::puts("|---|---|---|---|---|---|---|");
  for (const auto& [name, make] :
       {std::pair{"GELU", &gelu}, {"in place", in_place}, {"transpose", transposition}, {"last cube", last_cube}}) {
    const Measurement small = measure(make, 1'000'000, 3), large = measure(make, 10'000'000, 3);
    for (const Measurement* const m : {&small, &large}) {
      char growth[16] = "";
      if (m == &large) std::snprintf(growth, sizeof growth, "%.1f", large.seconds / small.seconds);
      std::printf("| %s | %s | %.2f | %s | %.0f | %.1f | %.1f |\n", m == &small ? name : "",
                  m == &small ? "1 million" : "10 million", m->seconds, growth, m->unit_ops / m->seconds / 1e6,
                  m->shadow / 1e6, m->shadow / m->touched);
    }
  }
}

/// Each runs once, since it leaves its flags set.
void report_synchronization(std::size_t n) {
  std::printf("| Kernel | Seconds at %zu | At %zu | Growth | MB at %zu | At %zu |\n", n, 10 * n, n, 10 * n);
  std::puts("|---|---|---|---|---|---|");
  for (const auto& [name, make] : {std::pair{"chain", &chain},
                                   {"look-back", scan},
                                   {"one cube", one_cube},
                                   {"one lock", locks<Locking::one>},
                                   {"three locks", locks<Locking::three>},
                                   {"three locks, last cube", locks<Locking::three_then_last_cube>},
                                   {"three locks, linked lists", locks<Locking::three_then_old_data>},
                                   {"many to many", many_to_many}}) {
    const Measurement small = measure(make, n, 1), large = measure(make, 10 * n, 1);
    std::printf("| %s | %.3f | %.3f | %.1f | %.1f | %.1f |\n", name, small.seconds, large.seconds,
                large.seconds / small.seconds, small.shadow / 1e6, large.shadow / 1e6);
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace bench

/// With a number of units, it prints only the second table, for that size.
int main(int argc, char** argv) {
  setenv("CUBE_CHECK_NAN", "1", 1);
  if (argc == 1) {
    bench::report_accesses();
    std::puts("");
  }
  bench::report_synchronization(argc == 1 ? 10'000 : std::stoul(argv[1]));
}
