// ops::matmul beside cuBLASLt's fastest algorithm, on the same random matrices and the same stream. It needs a GPU.
// --tuned times ops::tuned_matmul. --quick takes the same steps at sizes so small that the times mean nothing.
#include <cstdio>

#ifdef BENCH_HAS_CUBLAS_LT

#include <algorithm>
#include <cmath>
#include <cube/ops.hpp>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "child.hpp"
#include "cublas_lt.hpp"

namespace bench {
namespace {

using namespace cube;

struct Problem {
  i64 m, n, k;
  bool is_b_transposed = true;  ///< as the weights of a linear layer are
  bool has_gelu = false;
  bool is_f32 = false;

  std::string name() const {
    return std::to_string(m) + " × " + std::to_string(n) + " × " + std::to_string(k) + (is_f32 ? ", f32" : "") +
           (is_b_transposed ? "" : ", b row-major") + (has_gelu ? ", bias and GELU" : "");
  }
};

/// The most important come first.
constexpr Problem problems[] = {
    {4096, 4096, 4096},
    {1, 4096, 14336},
    {16, 4096, 14336},
    {8192, 8192, 8192},
    {.m = 4096, .n = 4096, .k = 4096, .has_gelu = true},
    {128, 4096, 4096},
    {256, 256, 65536},
    {3072, 3072, 3072},
    {2176, 2048, 4096},
    {1, 4096, 4096},
    {.m = 4096, .n = 4096, .k = 4096, .is_b_transposed = false},
    {.m = 4096, .n = 4096, .k = 4096, .is_b_transposed = false, .is_f32 = true},
};

/// Queues one product of the set of operands with this number.
using Runner = std::function<void(std::size_t)>;

class Timer {
 public:
  Timer(const Device& device, u64 operand_bytes, bool is_quick)
      : sets(is_quick ? 2 : std::max<u64>(2, cache_beating_bytes / operand_bytes + 1)),
        device_(device),
        batch_(is_quick ? 1 : 16),
        rounds_(is_quick ? 1 : 9),
        ballast_(device.zeros<u8>(is_quick ? 2 : u64{4} << 30)) {}

  /// The median seconds of each. They take turns, so that all see the same clocks and temperature.
  std::vector<double> seconds(const std::vector<Runner>& runners) const {
    std::vector<std::vector<double>> all(runners.size());
    for (int round = 0; round < rounds_; ++round) {
      for (std::size_t k = 0; k < runners.size(); ++k) all[k].push_back(seconds_each(runners[k]));
    }
    std::vector<double> medians;
    for (std::vector<double>& times : all) {
      std::sort(times.begin(), times.end());
      medians.push_back(times[rounds_ / 2]);
    }
    return medians;
  }

  /// The products rotate through enough sets of operands that none is still in L2 when it is used again.
  const std::size_t sets;

 private:
  static constexpr u64 cache_beating_bytes = u64{256} << 20;

  double seconds_each(const Runner& run) const {
    // A thin product takes the GPU little longer than the host needs to queue it. This copy lets the host get ahead.
    const std::size_t half = ballast_.size() / 2;
    device_.copy(ballast_.slice(0, half), ballast_.slice(half, 2 * half));
    run(0);
    const Event start = device_.record();
    for (int i = 1; i <= batch_; ++i) run(i % sets);
    return device_.record().seconds_since(start) / batch_;
  }

  Device device_;
  int batch_, rounds_;
  Buffer<u8> ballast_;
};

template <class T>
void compare(const Buffer<T>& got, const Buffer<T>& expected) {
  const std::vector<T> x = got.download(), y = expected.download();
  double error = 0, norm = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const auto own = static_cast<double>(x[i]), peer = static_cast<double>(y[i]);
    error += (own - peer) * (own - peer);
    norm += peer * peer;
  }
  if (const double relative = std::sqrt(error / norm); !(relative < (sizeof(T) == 2 ? 6e-3 : 1e-5)))
    throw std::runtime_error("the result differs from cuBLASLt's by " + std::to_string(relative));
}

template <class T>
void measure(const Problem& problem, bool is_tuned, bool is_quick) {
  const Device device = Device::open("cuda");
  const i64 m = problem.m, n = problem.n, k = problem.k;
  const Timer timer(device, (m + n) * k * sizeof(T), is_quick);

  u64 seed = 0;
  const auto noise = [&](i64 count, f64 deviation) {
    Buffer<T> values = device.empty<T>(count);
    ops::normal(++seed, values);
    ops::map([](auto x, auto scale) { return x * scale; }, values, static_cast<f32>(deviation), values);
    return values;
  };
  // The sums are about 1, where neither the bias nor GELU's curve is lost in the rounding.
  std::vector<Buffer<T>> a, b;
  for (std::size_t set = 0; set < timer.sets; ++set) {
    a.push_back(noise(m * k, 1));
    b.push_back(noise(k * n, 1 / std::sqrt(k)));
  }
  const Buffer<T> bias = problem.has_gelu ? noise(n, 1) : Buffer<T>();
  const Buffer<T> own_out = device.empty<T>(m * n), peer_out = device.empty<T>(m * n);

  const auto gelu = [](auto sum, auto shift) {
    const auto x = sum + shift;
    return 0.5 * x * (1 + tanh(x * (0.79788456 + 0.035677408 * x * x)));
  };
  const Runner own = [&](std::size_t set) {
    const TensorView<T> left = a[set].view({m, k});
    const TensorView<T> right = problem.is_b_transposed ? b[set].view({n, k}).transpose() : b[set].view({k, n});
    const auto multiply = [&](const auto&... epilogue) {
      is_tuned ? ops::tuned_matmul(left, right, own_out, epilogue...) : ops::matmul(left, right, own_out, epilogue...);
    };
    problem.has_gelu ? multiply(gelu, bias) : multiply();
  };
  const LtProduct<T> product(device, m, n, k, problem.is_b_transposed, bias);
  std::vector<Runner> peers;
  for (std::size_t algorithm = 0; algorithm < product.algorithms(); ++algorithm)
    peers.emplace_back([&, algorithm](std::size_t set) { product.run(algorithm, a[set], b[set], peer_out); });

  ops::fill(NAN, own_out);
  ops::fill(NAN, peer_out);
  own(0);
  peers[0](0);
  compare(own_out, peer_out);

  const std::vector<double> trials = timer.seconds(peers);
  const std::vector<double> seconds =
      timer.seconds({own, peers[std::min_element(trials.begin(), trials.end()) - trials.begin()]});
  compare(own_out, peer_out);
  const double operations = 2.0 * static_cast<double>(m * n * k),
               bytes = static_cast<double>((m * k + k * n + m * n) * sizeof(T));
  std::printf("| %s | %.1f | %.1f | %.0f | %.1f | %.2f |\n", problem.name().c_str(), 1e6 * seconds[0],
              operations / seconds[0] / 1e12, bytes / seconds[0] / 1e9, 1e6 * seconds[1], seconds[1] / seconds[0]);
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  const std::vector<std::string_view> arguments(argv + 1, argv + argc);
  const auto tuned = std::count(arguments.begin(), arguments.end(), "--tuned");
  const auto quick = std::count(arguments.begin(), arguments.end(), "--quick");
  if (tuned + quick != argc - 1) {
    std::fputs("usage: bench_matmul [--tuned] [--quick]\n", stderr);
    return 2;
  }
  const auto print_head = [] {
    std::printf("%s, cuBLASLt %zu\n\n", Device::open("cuda").description().c_str(), cublasLtGetVersion());
    std::puts(
        "| m × n × k, in bf16 | µs | TFLOP/s | GB/s | cuBLASLt, µs | Speed over cuBLASLt's "
        "|\n|---|---|---|---|---|---|");
  };
  if (!run_in_child("the GPU", 30, print_head)) return 1;

  bool has_passed = true;
  for (Problem problem : problems) {
    for (i64* const size : {&problem.m, &problem.n, &problem.k}) {
      if (quick != 0 && *size > 16) *size = (*size / 256 + 1) * 8;
    }
    has_passed &= run_in_child(problem.name(), tuned != 0 ? 60 : 30, [&] {
      (problem.is_f32 ? measure<f32> : measure<bf16>)(problem, tuned != 0, quick != 0);
    });
  }
  return has_passed ? 0 : 1;
}

#else

int main() { std::puts("SKIPPED: it needs cuBLASLt"); }

#endif
