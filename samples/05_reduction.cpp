// Lesson 5: a sum of any length in one launch.
//
// The reduction has three levels. Each unit sums its share in a register, each cube sums its units, and one unit of
// each cube adds that to the result. So a million elements take a few dozen atomics.
#include <cstdio>
#include <cube/cube.hpp>
#include <numeric>
#include <random>
#include <vector>

using namespace cube;

namespace {

void sum(Array<const Vector<i32>> values, Array<i64> total) {
  // Neighbouring units read neighbouring vectors, and all then move on by the size of the launch. The loop's own bound
  // shows that the index is in range, so the access has no check.
  Var<i64> partial;
  for (auto i : range(absolute_pos(), values.size(), cube_count() * cube_dim()))
    partial += lane_sum(cast<i64>(values[i]));

  // A unit that had nothing to read adds its zero. It could exit instead, but cube_sum is fastest if all get here.
  const auto cube_total = cube_sum(partial);
  if_(unit_pos() == 0, [&] { atomic_add(total[0], cube_total); });
}

const Kernel sum_kernel{"sum", sum};

}  // namespace

int main() try {
  const Device device = Device::open();
  std::vector<i32> values(1'000'000);
  std::mt19937 random;
  for (i32& value : values) value = static_cast<i32>(random());

  // The number of cubes need not depend on the data. Here it is fixed; on a GPU, take a few for each multiprocessor.
  const Buffer<i64> total = device.zeros<i64>(1);
  device.launch(sum_kernel, Launch{.cubes = 48, .units = 256}, device.upload(values), total);

  const long long got = total.download()[0], want = std::accumulate(values.begin(), values.end(), 0LL);
  std::printf("device: %s\nthe sum of %zu numbers is %lld; the host finds %lld\n", device.name().c_str(), values.size(),
              got, want);
  return got == want ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "05_reduction: %s\n", error.what());
  return 1;
}
