// How the host's time grows with the number of slices of one buffer that get work between two waits.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <cube/cube.hpp>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

using namespace cube;

namespace {

const Kernel store{"store", [](Array<u32> a, Var<u32> i) { a[i] = 1; }};

using Slices = std::vector<Buffer<u32>>;

/// Processor time for each slice. They come in random order, with gaps between them.
double microseconds_each(const Device& device, u32 count, const std::function<void(const Slices&)>& work) {
  const Buffer<u32> whole = device.zeros<u32>(2 * count);
  Slices slices;
  slices.reserve(count);
  for (u32 i = 0; i < count; ++i) slices.push_back(whole.slice(2 * i, 2 * i + 1));
  std::shuffle(slices.begin(), slices.end(), std::mt19937(1));
  const std::clock_t start = std::clock();
  work(slices);
  device.sync();
  return 1e6 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / count;
}

}  // namespace

int main() try {
  const Device device = Device::open();
  const Stream streams[] = {device.new_stream(), device.new_stream(), device.new_stream()};
  const auto launch_on = [](const auto& queue, const Slices& slices) {
    for (const Buffer<u32>& slice : slices) queue.launch(store, Launch{}, slice, 0);
  };
  const auto row = [&](const char* name, const std::function<void(const Slices&)>& work) {
    microseconds_each(device, 2, work);
    std::printf("| %s |", name);
    for (const u32 count : {4000, 16000, 64000}) std::printf(" %.2f |", microseconds_each(device, count, work));
    std::printf("\n");
  };

  std::printf("| Microseconds for each of n slices on %s | 4,000 | 16,000 | 64,000 |\n|---|---|---|---|\n",
              device.name().c_str());
  row("launches", [&](const Slices& slices) { launch_on(device, slices); });
  row("launches on three streams", [&](const Slices& slices) {
    for (std::size_t i = 0; i < slices.size(); ++i) streams[i % 3].launch(store, Launch{}, slices[i], 0);
  });
  row("launches, then writes", [&](const Slices& slices) {
    launch_on(device, slices);
    for (const Buffer<u32>& slice : slices) slice.write({2});
  });
  row("launches, then copies", [&](const Slices& slices) {
    launch_on(device, slices);
    for (std::size_t i = 1; i < slices.size(); ++i) device.copy(slices[i - 1], slices[i]);
  });
  row("launches, then downloads", [&](const Slices& slices) {
    launch_on(device, slices);
    for (const Buffer<u32>& slice : slices) slice.download();
  });
  row("a capture and a replay",
      [&](const Slices& slices) { device.replay(device.capture([&](const Stream& s) { launch_on(s, slices); })); });
  row("failing launches, then writes", [&](const Slices& slices) {
    for (const Buffer<u32>& slice : slices) device.launch(store, Launch{}, slice, 1);
    try {
      device.sync();
    } catch (const BoundsError&) {
      for (const Buffer<u32>& slice : slices) slice.write({2});
    }
  });
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
