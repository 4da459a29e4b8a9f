// Times the scans, select, histogram and spmv beside a copy and beside plain loops on the host, and checks their
// results. `bench_scans [log2 of the number of elements]`
#include <cstdio>
#include <cstdlib>
#include <cube/ops/histogram.hpp>
#include <cube/ops/map.hpp>
#include <cube/ops/reduce_by_key.hpp>
#include <cube/ops/scan.hpp>
#include <cube/ops/select.hpp>
#include <cube/ops/spmv.hpp>
#include <numeric>

#include "cpu/histogram.hpp"
#include "cpu/timing.hpp"

namespace {

using namespace cube;
using Work = std::function<void()>;

class Contest {
 public:
  Contest(const Device& device, u64 count) : device_(device), count_(count) {
    // Small whole numbers, whose sums are exact in any order.
    for (u64 i = 0; i < count; ++i) values_.push_back(static_cast<f32>(random_() % 255) - 127);
    in_ = device.upload(values_);
    std::puts("| Call | ms | GB/s | ÷ a copy's | Host loop, ms |\n|---|---|---|---|---|");
  }

  void scan_along(u64 rows, int axis) {
    const u64 columns = count_ / rows;
    const auto loop = [&] {
      for (u64 row = 0; row < rows; ++row) {
        const f32* const from = &values_[row * columns];
        f32* const to = &expected_[row * columns];
        if (axis == 1 || row == 0) {
          axis == 1 ? std::partial_sum(from, from + columns, to) : std::copy_n(from, columns, to);
        } else {
          std::transform(from, from + columns, to - columns, to, std::plus());
        }
      }
    };
    const std::string shape = std::to_string(rows) + " by " + std::to_string(columns);
    run("`inclusive_sum` of " + shape + ", axis " + std::to_string(axis), 2 * count_, count_, loop, [&] {
      ops::inclusive_sum(in_.view({rows, columns}), axis, out_);
    });
  }

  void scan_and_sum_by_key(u32 length) {
    std::vector<u32> keys(count_);
    u32 runs = 1;
    for (u64 i = 1; i < count_; ++i) keys[i] = (runs += random_() % length == 0) - 1;
    const Buffer<u32> device_keys = device_.upload(keys), run_keys = device_.empty<u32>(runs);
    const auto scan = [&] {
      f32 sum = 0;
      for (u64 i = 0; i < count_; ++i) expected_[i] = sum = values_[i] + (i != 0 && keys[i] == keys[i - 1] ? sum : 0);
    };
    const std::string name = "runs of about " + std::to_string(length);
    run("`inclusive_sum` by key, " + name, 3 * count_, count_, scan,
        [&] { ops::inclusive_sum(in_, ops::ByKey(device_keys), out_); });
    const auto sum = [&] {
      std::fill_n(expected_.begin(), runs, 0);
      for (u64 i = 0; i < count_; ++i) expected_[keys[i]] += values_[i];
    };
    run("`sum_by_key`, " + name, 2 * (count_ + runs), runs, sum,
        [&] { ops::sum_by_key(device_keys, in_, run_keys, out_, result_count_); });
  }

  void select(int percent) {
    const f32 limit = 2.55F * static_cast<f32>(percent) - 127.5F;
    const auto is_kept = [=](auto x) { return x < limit; };
    const u64 kept = std::ranges::count_if(values_, is_kept);
    run(
        "`select` of " + std::to_string(percent) + "%", count_ + kept, kept,
        [&] { std::ranges::copy_if(values_, expected_.begin(), is_kept); },
        [&] { ops::select(is_kept, in_, out_, result_count_); });
  }

  /// The host counts as fast as it can: it computes bins as vectors, and counts in several copies of the histogram.
  void histogram(u32 bins) {
    const Buffer<f32> in = bench::noise(device_, count_);
    const std::vector<f32> values = in.download();
    const Buffer<u32> counts = device_.empty<u32>(bins);
    std::vector<u32> expected(bins);
    run(
        "`histogram`, " + std::to_string(bins) + " bins", count_, 0,
        [&] { bench::histogram_on_host(values.data(), count_, -1, 1, bins, expected.data()); },
        [&] { ops::histogram(in, -1, 1, counts); });
    if (counts.download() != expected) throw std::runtime_error("the histogram differs from the host's");
  }

  /// The rows' lengths follow a power law.
  void spmv() {
    constexpr u32 size = 1 << 16;
    std::vector<u32> offsets{0}, columns(count_);
    while (offsets.back() < count_)
      offsets.push_back(std::min<u64>(offsets.back() + size / (1 + random_() % size), count_));
    for (u32& column : columns) column = random_() % size;
    std::vector<f32> x(size);
    for (f32& element : x) element = static_cast<f32>(random_() % 3) - 1;
    const u64 rows = offsets.size() - 1;
    const Buffer<u32> device_offsets = device_.upload(offsets), device_columns = device_.upload(columns);
    const Buffer<f32> device_x = device_.upload(x);
    const auto loop = [&] {
      for (u64 row = 0; row < rows; ++row) {
        f32 sum = 0;
        for (u32 k = offsets[row]; k < offsets[row + 1]; ++k) sum += values_[k] * x[columns[k]];
        expected_[row] = sum;
      }
    };
    run("`spmv`, rows of 1 to 65,536", 2 * (count_ + rows), rows, loop,
        [&] { ops::spmv(device_offsets, device_columns, in_, device_x, out_.slice(0, rows)); });
  }

 private:
  /// The call must move `words` of 4 bytes, and leaves as many `results` in the output as the loop does.
  void run(const std::string& name, u64 words, u64 results, const Work& loop, const Work& call) {
    const auto finished = [&](const Work& work) {
      return [&, work] {
        work();
        device_.sync();
      };
    };
    const std::vector<double> times =
        bench::best_times(device_, {finished([&] { ops::copy(in_, out_); }), finished(call), loop});
    bench::expect_near(out_.slice(0, results).download(), expected_, 0);
    const double speed = 4e-9 * static_cast<double>(words) / times[1];
    std::printf("| %s | %.1f | %.1f | %.2f | %.1f |\n", name.c_str(), 1e3 * times[1], speed,
                speed / (8e-9 * static_cast<double>(count_) / times[0]), 1e3 * times[2]);
  }

  Device device_;
  u64 count_;
  std::minstd_rand random_{1};  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run gets the same data
  std::vector<f32> values_, expected_ = std::vector<f32>(count_);
  Buffer<f32> in_, out_ = device_.empty<f32>(count_);
  Buffer<u32> result_count_ = device_.empty<u32>(1);
};

}  // namespace

int main(int argc, char** argv) {
  const u64 count = u64{1} << std::clamp(argc > 1 ? std::atoi(argv[1]) : 24, 12, 30);
  Contest contest(Device::open(), count);
  for (const u64 rows : {u64{1}, u64{4096}, count / 64, count / 16, count / 4}) contest.scan_along(rows, 1);
  for (const u64 rows : {u64{4096}, count / 64, count / 16, count / 4}) contest.scan_along(rows, 0);
  contest.scan_and_sum_by_key(16);
  for (const int percent : {5, 50, 95}) contest.select(percent);
  for (const u32 bins : {256, 16384}) contest.histogram(bins);
  contest.spmv();
}
