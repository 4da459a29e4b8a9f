// How the time and the scratch memory of the data ops grow from 2^22 elements to ten times as many.
#include <cstdio>
#include <cube/ops.hpp>

#include "cpu/timing.hpp"

namespace {

using namespace cube;

struct Cost {
  std::string name;
  double milliseconds, megabytes;
};

class Meter {
 public:
  explicit Meter(Device device) : device_(std::move(device)) {}

  void measure(const std::string& name, const std::function<void()>& work) {
    // The peak never falls. So a buffer, which nothing touches, first raises the memory in use to it.
    const MemoryUsage before = device_.memory_usage();
    const Buffer<u8> ballast = device_.empty<u8>(before.peak - before.used);
    const bool is_single = device_.multiprocessors() == 1;
    double least = INFINITY;
    for (int run = 0; run < 3; ++run) {
      const double start = bench::now(is_single);
      work();
      device_.sync();
      least = std::min(least, bench::now(is_single) - start);
    }
    costs.push_back({name, 1e3 * least, static_cast<double>(device_.memory_usage().peak - before.peak) / (1 << 20)});
  }

  std::vector<Cost> costs;

 private:
  Device device_;
};

std::vector<Cost> costs_at(const Device& device, u64 n) {
  const Buffer<f32> x = device.empty<f32>(n), y = device.empty<f32>(n);
  const Buffer<u32> rising = device.empty<u32>(n), indices = device.empty<u32>(n), runs = device.empty<u32>(n);
  const Buffer<u32> words = device.empty<u32>(n), offsets = device.empty<u32>(n / 16 + 1), count = device.empty<u32>(1);
  ops::uniform(1, x);
  ops::iota(rising);
  const auto scaled = [](auto a, auto factor) { return cast<u32>(cast<f64>(a) * factor); };
  ops::map(scaled, x, static_cast<f64>(n), indices);
  ops::map(scaled, rising, 1.0 / 16, runs);
  ops::map(scaled, rising.slice(0, offsets.size()), 16.0, offsets);
  const auto rows = [&](const auto& data, u64 length) { return data.view({data.size() / length, length}); };

  Meter meter(device);
  meter.measure("`copy`", [&] { ops::copy(x, y); });
  meter.measure("`sort`", [&] { ops::sort(x, y); });
  meter.measure("`sort`, rows of 256", [&] { ops::sort(rows(x, 256), y); });
  meter.measure("`sort`, segments of 16", [&] { ops::sort(x, y, {.offsets = offsets}); });
  meter.measure("`argsort`", [&] { ops::argsort(x, words); });
  meter.measure("`searchsorted`, n / 16 queries",
                [&] { ops::searchsorted(rising, indices.slice(0, n / 16), words.slice(0, n / 16)); });
  meter.measure("`inclusive_sum`", [&] { ops::inclusive_sum(x, y); });
  meter.measure("`inclusive_sum`, 64 columns", [&] { ops::inclusive_sum(rows(x, 64), 0, y); });
  meter.measure("`inclusive_sum` by offsets", [&] { ops::inclusive_sum(x, ops::ByOffsets(offsets), y); });
  meter.measure("`sum_by_key`", [&] { ops::sum_by_key(runs, x, words, y, count); });
  meter.measure("`histogram`", [&] { ops::histogram(x, 0, 1, words.slice(0, 256)); });
  const auto is_small = [](auto a) { return a < 0.5F; };
  meter.measure("`select`", [&] { ops::select(is_small, x, y, count); });
  const Buffer<f32> rest = device.empty<f32>(n);
  meter.measure("`partition`", [&] { ops::partition(is_small, x, y, rest, count); });
  meter.measure("`unique`", [&] { ops::unique(runs, words, count); });
  meter.measure("`scatter`", [&] { ops::scatter(x, indices, y); });
  meter.measure("`scatter_add`", [&] { ops::scatter_add(x, indices, y); });
  meter.measure("`spmv`", [&] { ops::spmv(offsets, indices, x, x, y.slice(0, n / 16)); });
  const Buffer<std::complex<f32>> spectrum = device.empty<std::complex<f32>>(n / 2 + 1);
  meter.measure("`rfft`", [&] { ops::rfft(x, spectrum); });
  const auto images = [&](const Buffer<f32>& data) { return data.view({1, n / 4096, 256, 16}).permute({0, 3, 1, 2}); };
  const TensorView<f32> weights = x.slice(0, 16 * 9 * 16).view({16, 3, 3, 16}).permute({0, 3, 1, 2});
  meter.measure("`conv2d`", [&] { ops::conv2d(images(x), weights, images(y), {.padding = 1}); });
  meter.measure("`max_pool2d`",
                [&] { ops::max_pool2d(images(x), images(y), {.window = 3, .stride = 1, .padding = 1}); });
  return meter.costs;
}

}  // namespace

int main() {
  const Device device = Device::open();
  constexpr u64 n = 1 << 22;
  const std::vector<Cost> small = costs_at(device, n), large = costs_at(device, 10 * n);
  std::puts("| Call | ms | At 10 n | Growth | Scratch, MiB | At 10 n |\n|---|---|---|---|---|---|");
  for (std::size_t k = 0; k < small.size(); ++k) {
    std::printf("| %s | %.1f | %.0f | %.1f | %.2f | %.2f |\n", small[k].name.c_str(), small[k].milliseconds,
                large[k].milliseconds, large[k].milliseconds / small[k].milliseconds, small[k].megabytes,
                large[k].megabytes);
  }
}
