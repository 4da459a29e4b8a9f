// Times ops::scatter_add of 2^24 numbers beside a plain loop, and checks its results.
#include <cstdio>
#include <cube/ops/scatter_add.hpp>

#include "cpu/timing.hpp"

namespace {

using namespace cube;

template <class T>
void plain_loop(const T* values, const u32* indices, u64 count, u64 columns, T* table) {
  if (columns == 1) {
    for (u64 i = 0; i < count; ++i) table[indices[i]] += values[i];
    return;
  }
  for (u64 i = 0; i < count; ++i) {
    for (u64 k = 0; k < columns; ++k) table[indices[i] * columns + k] += values[i * columns + k];
  }
}

/// The indices are drawn from the first `used` rows. All sums are exact, so they do not depend on the order.
template <class T>
void report(const Device& device, u64 rows, u64 used, u64 columns) {
  const u64 count = (u64{1} << 24) / columns;
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same data
  std::vector<u32> indices(count);
  std::vector<T> values(count * columns), expected(rows * columns);
  for (u32& index : indices) index = static_cast<u32>(random() % used);
  for (T& value : values) value = static_cast<T>(static_cast<int>(random() % 5) - 2);
  const Buffer<u32> which = device.upload(indices);
  const TensorView<T> in = device.upload(values).view({count, columns});
  const TensorView<T> table = device.zeros<T>(rows * columns).view({rows, columns});

  const auto ours = [&] {
    ops::scatter_add(in, which, table);
    device.sync();
  };
  const auto loop = [&] { plain_loop(values.data(), indices.data(), count, columns, expected.data()); };
  ours();
  loop();
  if (table.buffer().download() != expected) throw std::runtime_error("the sums are wrong");
  const std::vector<double> seconds = bench::best_times(device, {ours, loop});
  std::printf("| `%s` | %zu by %zu | %s | %.0f | %.0f |\n", std::string(element_name<T>()).c_str(), rows, columns,
              used == 1 ? "all equal" : "random", 1e3 * seconds[0], 1e3 * seconds[1]);
}

}  // namespace

int main() {
  const Device device = Device::open();
  std::puts("| Type | Table | Indices | cube, ms | Plain loop, ms |\n|---|---|---|---|---|");
  for (const u64 rows : {1 << 10, 1 << 20, 1 << 24}) report<f32>(device, rows, rows, 1);
  for (const u64 rows : {1 << 10, 1 << 24}) report<f32>(device, rows, 1, 1);
  report<f32>(device, 50'000, 50'000, 256);
  for (const u64 used : {1 << 24, 1}) report<i32>(device, 1 << 24, used, 1);
}
