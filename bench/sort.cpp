// Times ops::sort, argsort and searchsorted on 2^24 keys, and checks their results. sort_numpy.py times NumPy's.
#include <algorithm>
#include <cstdio>
#include <cube/ops/searchsorted.hpp>
#include <cube/ops/sort.hpp>
#include <numeric>

#include "cpu/timing.hpp"

namespace {

using namespace cube;

constexpr u32 count = 1 << 24;

template <class T, class Draw>
std::vector<T> random_keys(Draw draw) {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same data
  std::vector<T> keys(count);
  for (T& key : keys) key = static_cast<T>(draw(random));
  return keys;
}

void report(const Device& device, const std::string& name, const std::function<void()>& work) {
  const bool is_single = device.multiprocessors() == 1;
  double least = INFINITY;
  for (int run = 0; run < 4; ++run) {
    const double start = bench::now(is_single);
    work();
    device.sync();
    least = std::min(least, bench::now(is_single) - start);
  }
  std::printf("%-32s %8.1f ms\n", name.c_str(), 1e3 * least);
}

void expect(bool holds) {
  if (!holds) throw std::runtime_error("the last result is wrong");
}

/// Checks that `order` lists each segment's own positions, by key and then by position.
template <class T>
void expect_stable_order(const std::vector<T>& keys, const std::vector<u32>& order, const std::vector<u32>& offsets) {
  for (std::size_t k = 0; k + 1 < offsets.size(); ++k) {
    for (u32 i = offsets[k]; i < offsets[k + 1]; ++i) {
      expect(order[i] >= offsets[k] && order[i] < offsets[k + 1]);
      expect(i == offsets[k] || std::pair(keys[order[i - 1]], order[i - 1]) < std::pair(keys[order[i]], order[i]));
    }
  }
}

template <class T>
void time_keys(const Device& device, const std::string& name, const std::vector<T>& keys, u32 row_length = count) {
  const TensorView<T> in = device.upload(keys).view({count / row_length, row_length});
  const Buffer<T> out = device.empty<T>(count);
  report(device, name, [&] { ops::sort(in, out); });
  const std::vector<T> sorted = out.download();
  const auto add_bits = [](u64 sum, T key) { return sum + std::hash<T>()(key); };
  for (u32 begin = 0; begin < count; begin += row_length) {
    const T *const row = &sorted[begin], *const given = &keys[begin];
    expect(std::is_sorted(row, row + row_length));
    expect(std::accumulate(row, row + row_length, u64{0}, add_bits) ==
           std::accumulate(given, given + row_length, u64{0}, add_bits));
  }
}

void time_positions(const Device& device, const std::vector<u32>& keys) {
  std::vector<u32> positions(count);
  std::iota(positions.begin(), positions.end(), 0);
  const Buffer<u32> in = device.upload(keys), values = device.upload(positions);
  const Buffer<u32> sorted = device.empty<u32>(count), out = device.empty<u32>(count);
  report(device, "u32 pairs", [&] { ops::sort(in, values, sorted, out); });
  expect_stable_order(keys, out.download(), {0, count});
  report(device, "u32 argsort", [&] { ops::argsort(in, out); });
  expect_stable_order(keys, out.download(), {0, count});

  constexpr u32 length = 256;
  const Buffer<u32> sorted_rows = device.empty<u32>(count);
  report(device, "u32 pairs, rows of 256", [&] {
    ops::sort(in.view({count / length, length}), values, sorted_rows, out);
  });
  std::vector<u32> rows;
  for (u32 begin = 0; begin <= count; begin += length) rows.push_back(begin);
  expect_stable_order(keys, out.download(), rows);

  // Half of the keys are in one segment, a quarter in two, an eighth in four, and so on.
  std::vector<u32> offsets{0};
  for (u32 segments = 1, length = count / 2; length != 0; segments *= 2, length /= 4) {
    for (u32 k = 0; k < segments; ++k) offsets.push_back(offsets.back() + length);
  }
  const ops::SortOptions uneven{.offsets = device.upload(offsets)};
  report(device, "u32 argsort, uneven segments", [&] { ops::argsort(in, out, uneven); });
  expect_stable_order(keys, out.download(), offsets);

  constexpr u32 queries = 1 << 20;
  report(device, "2^20 searches", [&] { ops::searchsorted(sorted, in.slice(0, queries), out.slice(0, queries)); });
  const std::vector<u32> table = sorted.download(), found = out.download();
  for (u32 i = 0; i < queries; ++i)
    expect(table[found[i]] == keys[i] && (found[i] == 0 || table[found[i] - 1] < keys[i]));
}

}  // namespace

int main() {
  const Device device = Device::open();
  const auto any_bits = [](std::mt19937_64& random) { return random(); };
  const std::vector<u32> keys = random_keys<u32>(any_bits);
  time_keys(device, "u32", keys);
  for (const u32 length : {16, 256, 4096}) time_keys(device, "u32, rows of " + std::to_string(length), keys, length);
  time_keys(device, "u32, below 1,000", random_keys<u32>(std::uniform_int_distribution<u32>(0, 999)));
  std::vector<u32> rising(count);
  std::iota(rising.begin(), rising.end(), 0);
  time_keys(device, "u32, sorted already", rising);
  const std::vector<f32> normal = random_keys<f32>(std::normal_distribution<f32>());
  time_keys(device, "f32, normal", normal);
  time_keys(device, "f32, normal, rows of 256", normal, 256);
  time_keys(device, "u64", random_keys<u64>(any_bits));
  time_positions(device, keys);
}
