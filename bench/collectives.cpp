// Times each call of a Communicator on `cpu` against the MPI call that does the same, on the same memory.
//
//   mpirun -n 2 bench_collectives
//
// The two take turns, so that other load on the machine slows both alike. A time is that of the slowest rank.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cube/collectives.hpp>
#include <vector>

using namespace cube;

namespace {

constexpr int rounds = 41;
constexpr double seconds_per_round = 1e-3;

double seconds_per_call(int calls, const auto& call) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int i = 0; i < calls; ++i) call();
  double seconds = (MPI_Wtime() - start) / calls;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return seconds;
}

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<std::size_t>(share * static_cast<double>(values.size() - 1))];
}

void compare(const Communicator& world, const char* name, int count, const auto& with_cube, const auto& with_mpi) {
  seconds_per_call(3, with_cube);
  const int calls = 1 + static_cast<int>(seconds_per_round / seconds_per_call(3, with_mpi));
  std::vector<double> ours(rounds), theirs(rounds), ratios(rounds);
  for (int round = 0; round < rounds; ++round) {
    if (round % 2 == 0) ours[round] = seconds_per_call(calls, with_cube);
    theirs[round] = seconds_per_call(calls, with_mpi);
    if (round % 2 != 0) ours[round] = seconds_per_call(calls, with_cube);
    ratios[round] = ours[round] / theirs[round];
  }
  if (world.rank() != 0) return;
  std::printf("%-15s %9zu %10.2f %10.2f %7.2f   %.2f to %.2f\n", name, count * sizeof(f32), 1e6 * quantile(ours, 0.5),
              1e6 * quantile(theirs, 0.5), quantile(ratios, 0.5), quantile(ratios, 0.25), quantile(ratios, 0.75));
}

/// `count` is the number of elements in one rank's block.
void compare_all(const Communicator& world, int count) {
  const Device device = world.device();
  const int next = (world.rank() + 1) % world.size(), previous = (world.rank() + world.size() - 1) % world.size();
  const std::vector<f32> ones(static_cast<std::size_t>(count) * world.size(), 1);
  const Buffer<f32> all_in = device.upload(ones), all_out = device.upload(ones);
  const Buffer<f32> in = all_in.slice(0, count), out = all_out.slice(0, count);
  f32 *const from = native_pointer(in), *const to = native_pointer(out);
  const MPI_Comm comm = MPI_COMM_WORLD;  // NOLINT(misc-misplaced-const): it is a pointer only in some MPIs

  compare(
      world, "all_reduce", count, [&] { world.all_reduce(device, in, out); },
      [&] { MPI_Allreduce(from, to, count, MPI_FLOAT, MPI_SUM, comm); });
  compare(
      world, "all_gather", count, [&] { world.all_gather(device, in, all_out); },
      [&] { MPI_Allgather(from, count, MPI_FLOAT, to, count, MPI_FLOAT, comm); });
  compare(
      world, "reduce_scatter", count, [&] { world.reduce_scatter(device, all_in, out); },
      [&] { MPI_Reduce_scatter_block(from, to, count, MPI_FLOAT, MPI_SUM, comm); });
  compare(
      world, "broadcast", count, [&] { world.broadcast(device, out, 0); },
      [&] { MPI_Bcast(to, count, MPI_FLOAT, 0, comm); });
  compare(
      world, "send_receive", count, [&] { world.send_receive(device, in, next, out, previous); },
      [&] {
        MPI_Sendrecv(from, count, MPI_FLOAT, next, 0, to, count, MPI_FLOAT, previous, 0, comm, MPI_STATUS_IGNORE);
      });
}

}  // namespace

int main() try {
  const Communicator world = Communicator::open({.device = Device::open("cpu")});
  if (world.size() < 2) throw Error("one rank has nobody to talk to. Start it with mpirun -n 2");
  if (world.rank() == 0) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = {};
    int length = 0;
    double load = 0;
    MPI_Get_library_version(version, &length);
    getloadavg(&load, 1);
    std::printf("%.*s, %d ranks, load average %.2f\n", static_cast<int>(std::strcspn(version, ",\n")), version,
                world.size(), load);
    std::printf("%-15s %9s %10s %10s %7s   %s\n", "call", "bytes", "cube, us", "MPI, us", "ratio", "its quartiles");
  }
  for (const int bytes : {8, 4 << 10, 64 << 10, 1 << 20, 16 << 20})
    compare_all(world, bytes / static_cast<int>(sizeof(f32)));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_collectives: %s\n", error.what());
  return 1;
}
