// Lesson 10: streams, pinned memory and graphs.
//
// Batches of a signal go to the device, are smoothed there in many small launches, and come back. Copies have streams
// of their own, so one batch can travel while another is smoothed. Nothing here orders the streams: cube knows which
// buffers each piece of work reads and writes, and makes it wait for just the work that it depends on.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cube/cube.hpp>
#include <random>
#include <vector>

using namespace cube;

namespace {

constexpr std::size_t length = 2048, batches = 6;
constexpr int rounds = 10;

const Kernel smooth{"smooth", [](Array<const f32> in, Array<f32> out) {
                      const auto i = absolute_pos();
                      const auto n = in.size();
                      if_(i < n, [&] { out[i] = (in[(i + n - 1) % n] + 2 * in[i] + in[(i + 1) % n]) / 4; });
                    }};

/// A graph goes to the GPU in one call, however many launches it holds. It always works on the buffers that it was
/// captured with, and keeps them alive, so `scratch` needs no other owner.
Graph capture_smoothing(const Device& device, const Buffer<f32>& signal) {
  return device.capture([&](const Stream& stream) {
    const Buffer<f32> scratch = stream.empty<f32>(length);
    for (int round = 0; round < rounds; round += 2) {
      stream.launch(smooth, cover(length), signal, scratch);
      stream.launch(smooth, cover(length), scratch, signal);
    }
  });
}

std::vector<f32> smoothed_on_host(std::vector<f32> signal) {
  for (int round = 0; round < rounds; ++round) {
    const std::vector<f32> in = signal;
    for (std::size_t i = 0; i < length; ++i)
      signal[i] = (in[(i + length - 1) % length] + 2 * in[i] + in[(i + 1) % length]) / 4;
  }
  return signal;
}

}  // namespace

int main() try {
  const Device device = Device::open();

  // A copy can be asynchronous only if the host's memory is pinned.
  const HostBuffer<f32> input = device.pinned<f32>(batches * length), output = device.pinned<f32>(batches * length);
  std::mt19937 random;
  for (f32& value : input.values()) value = std::uniform_real_distribution<f32>()(random);

  // Three slots: one is being filled, one smoothed and one emptied.
  std::vector<Buffer<f32>> slots;
  std::vector<Graph> graphs;
  for (int slot = 0; slot < 3; ++slot) {
    slots.push_back(device.empty<f32>(length));
    graphs.push_back(capture_smoothing(device, slots.back()));
  }

  const Stream uploads = device.new_stream(), work = device.new_stream(), downloads = device.new_stream();
  const Event start = uploads.record();
  for (std::size_t batch = 0; batch < batches; ++batch) {
    const std::size_t slot = batch % slots.size(), first = batch * length;
    uploads.copy(input.slice(first, first + length), slots[slot]);
    work.replay(graphs[slot]);
    downloads.copy(slots[slot], output.slice(first, first + length));
  }
  const Event end = downloads.record();

  // `values` waits for the copies of its own elements, so the first batch can be read while later ones are under way.
  f32 worst = 0;
  bool agrees = true;
  for (std::size_t first = 0; first < batches * length; first += length) {
    const std::span<f32> given = input.slice(first, first + length).values();
    const std::span<f32> got = output.slice(first, first + length).values();
    const std::vector<f32> want = smoothed_on_host({given.begin(), given.end()});
    for (std::size_t i = 0; i < length; ++i) {
      worst = std::max(worst, std::abs(got[i] - want[i]));
      agrees &= std::abs(got[i] - want[i]) < 1e-5f;
    }
  }
  std::printf("device: %s\n%zu batches took %.3f ms; the largest difference from the host is %g\n",
              device.name().c_str(), batches, 1e3 * end.seconds_since(start), worst);
  return agrees ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "10_streams: %s\n", error.what());
  return 1;
}
