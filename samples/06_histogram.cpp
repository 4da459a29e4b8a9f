// Lesson 6: a histogram, with atomics.
//
// Atomics on one element are serialized, and those on global memory are slow. So each cube first counts in its own
// shared memory, and adds to the buffer only once for each bin.
#include <cstdio>
#include <cube/cube.hpp>
#include <random>
#include <string>
#include <vector>

using namespace cube;

namespace {

constexpr u32 bin_count = 16;

void histogram(Array<const Vector<u8>> bytes, Array<u32> bins) {
  const SharedMemory<u32> counts(bin_count);
  for (auto bin : range(unit_pos(), bin_count, cube_dim())) counts[bin] = 0;
  sync_cube();

  for (auto i : range(absolute_pos(), bytes.size(), cube_count() * cube_dim())) {
    const auto chunk = bytes[i];  // one load, of up to 16 bytes
    // This loop is C++'s, and so is unrolled. A byte divided by 16 is below 16, so the index needs no check.
    for (int k = 0; k < chunk.width(); ++k) atomic_add(counts[chunk[k] / (256 / bin_count)], 1);
  }
  sync_cube();

  for (auto bin : range(unit_pos(), bin_count, cube_dim())) atomic_add(bins[bin], counts[bin]);
}

const Kernel histogram_kernel{"histogram", histogram};

}  // namespace

int main() try {
  const Device device = Device::open();
  std::vector<u8> bytes(400'000);
  std::vector<u32> want(bin_count);
  std::mt19937 random;
  for (u8& byte : bytes) {
    const auto draws = random();
    byte = static_cast<u8>(draws % 128 + draws / 128 % 129);
    ++want[byte / (256 / bin_count)];
  }

  const Buffer<u32> bins = device.zeros<u32>(bin_count);
  device.launch(histogram_kernel, Launch{.cubes = 16, .units = 128}, device.upload(bytes), bins);
  const std::vector<u32> got = bins.download();

  std::printf("device: %s\n", device.name().c_str());
  for (const u32 count : got) std::printf("%6u %s\n", count, std::string(count / 1000, '#').c_str());
  std::puts(got == want ? "all bins agree with the host" : "the device and the host disagree");
  return got == want ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "06_histogram: %s\n", error.what());
  return 1;
}
