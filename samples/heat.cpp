// Heat diffusion on a plate that is divided among processes: `mpirun -n 4 heat`.
//
// Each rank owns a strip of rows, and keeps a copy of the row above and the row below it: its halo. Every step, the
// ranks exchange those rows and update their strips, until the plate has cooled. A cell's arithmetic does not depend
// on which rank does it, so any number of ranks gives the same bits.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cube/collectives.hpp>
#include <numbers>
#include <stdexcept>
#include <vector>

using namespace cube;

namespace {

constexpr int rows = 23, columns = 32;  // The cells around these are held at zero.
constexpr f32 diffusivity = 0.2f, cool = 0.75f;
constexpr int steps_between_checks = 10;

/// Both tensors have a halo row at each end.
const Kernel diffuse{"diffuse", [](Tensor<const f32> in, Tensor<f32> out) {
                       const auto y = absolute_pos() / columns + 1;
                       const auto x = absolute_pos() % columns;
                       if_(y + 1 < in.shape(0), [&] {
                         Var<f32> around = in(y - 1, x) + in(y + 1, x);
                         if_(x > 0, [&] { around += in(y, x - 1); });
                         if_(x + 1 < columns, [&] { around += in(y, x + 1); });
                         out(y, x) = in(y, x) + diffusivity * (around - 4 * in(y, x));
                       });
                     }};

/// Half a sine wave each way. That keeps its shape as it cools, so the right answer is known.
f64 initial_heat(int row, int column) {
  return std::sin(std::numbers::pi * (row + 1) / (rows + 1)) *
         std::sin(std::numbers::pi * (column + 1) / (columns + 1));
}

f64 exact_heat(int row, int column, int steps) {
  const f64 curvature =
      4 - 2 * std::cos(std::numbers::pi / (rows + 1)) - 2 * std::cos(std::numbers::pi / (columns + 1));
  return initial_heat(row, column) * std::pow(1 - diffusivity * curvature, steps);
}

int first_row_of(int rank, int ranks) { return rows * rank / ranks; }

Buffer<f32> rows_of(const Buffer<f32>& cells, int begin, int end) {
  return cells.slice(begin * columns, end * columns);
}

struct Solution {
  std::vector<f32> plate;
  int steps = 0;
};

/// Every rank gets the whole plate. The strips need not be equally high, which rules out `all_gather`.
std::vector<f32> collect(const Communicator& world, const Buffer<f32>& strip) {
  const Device device = world.device();
  const Buffer<f32> plate = device.empty<f32>(rows * columns);
  for (int owner = 0; owner < world.size(); ++owner) {
    const Buffer<f32> part = rows_of(plate, first_row_of(owner, world.size()), first_row_of(owner + 1, world.size()));
    if (owner == world.rank()) device.copy(strip, part);
    world.broadcast(device, part, owner);
  }
  return plate.download();
}

Solution solve(const Communicator& world) {
  if (world.size() > rows) throw std::runtime_error("there are more ranks than rows. Start fewer");
  const Device device = world.device();
  const int rank = world.rank();
  const int above = rank > 0 ? rank - 1 : no_rank, below = rank + 1 < world.size() ? rank + 1 : no_rank;
  const int first = first_row_of(rank, world.size()), height = first_row_of(rank + 1, world.size()) - first;

  std::vector<f32> start((height + 2) * columns);
  for (int i = 0; i < height * columns; ++i)
    start[columns + i] = static_cast<f32>(initial_heat(first + i / columns, i % columns));
  Buffer<f32> now = device.upload(start), next = device.zeros<f32>(start.size());

  for (int steps = 1;; ++steps) {
    world.send_receive(device, rows_of(now, 1, 2), above, rows_of(now, height + 1, height + 2), below);
    world.send_receive(device, rows_of(now, height, height + 1), below, rows_of(now, 0, 1), above);
    device.launch(diffuse, cover(height * columns), now.view({height + 2, columns}), next.view({height + 2, columns}));
    std::swap(now, next);
    if (steps % steps_between_checks != 0) continue;

    // Unlike a sum, a maximum does not depend on the order of its terms, so the number of steps is always the same.
    const Buffer<f32> strip = rows_of(now, 1, height + 1);
    const Buffer<f32> hottest = device.upload({std::ranges::max(strip.download())});
    world.all_reduce(device, hottest, hottest, Reduction::max);
    if (hottest.download()[0] < cool) return {collect(world, strip), steps};
  }
}

}  // namespace

int main() try {
  const Communicator world = Communicator::open();
  const Solution divided = solve(world);
  if (world.rank() != 0) return 0;

  const Solution whole = solve(Communicator::open({.device = world.device(), .ranks = MPI_COMM_SELF}));
  const auto bits = [](f32 heat) { return std::bit_cast<u32>(heat); };
  const bool has_same_bits = std::ranges::equal(divided.plate, whole.plate, {}, bits, bits);
  f64 worst = 0;
  u32 checksum = 0;
  for (int i = 0; i < rows * columns; ++i) {
    worst = std::max(worst, std::abs(divided.plate[i] - exact_heat(i / columns, i % columns, divided.steps)));
    checksum = 31 * checksum + bits(divided.plate[i]);
  }
  std::printf("device: %s, ranks: %d\nthe plate cooled in %d steps, to within %.1e of the exact solution\n",
              world.device().name().c_str(), world.size(), divided.steps, worst);
  std::printf("checksum %08x: %s one rank's\n", checksum, has_same_bits ? "the same bits as" : "DIFFERENT from");
  return has_same_bits && worst < 1e-5 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "heat: %s\n", error.what());
  return 1;
}
