// ops::matmul on the cpu device beside OpenBLAS, in f32 and on the same memory. All results are compared.
//
//   bench_cpu_matmul            square and thin shapes, on one thread and then on all
//   bench_cpu_matmul M N K ...  those shapes, on $CUBE_THREADS threads
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cube/interop.hpp>
#include <cube/ops.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#ifdef BENCH_HAS_OPENBLAS
#include "cpu/openblas.hpp"
#include "cpu/timing.hpp"

namespace bench {
namespace {

using namespace cube;

struct Sizes {
  int m, n, k;
};

/// `is_transposed` stores b as n by k. One row goes to sgemv, which is faster for it than sgemm.
void openblas(Sizes s, bool is_transposed, const f32* a, const f32* b, f32* out) {
  const int b_rows = is_transposed ? s.n : s.k, b_columns = is_transposed ? s.k : s.n;
  if (s.m == 1) {
    cblas_sgemv(CblasRowMajor, is_transposed ? CblasNoTrans : CblasTrans, b_rows, b_columns, 1, b, b_columns, a, 1, 0,
                out, 1);
  } else {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, is_transposed ? CblasTrans : CblasNoTrans, s.m, s.n, s.k, 1, a, s.k, b,
                b_columns, 0, out, s.n);
  }
}

void compare(const Device& device, Sizes s, bool is_transposed) {
  const Buffer<f32> a = noise(device, s.m * s.k), b = noise(device, s.k * s.n), out = device.zeros<f32>(s.m * s.n);
  const TensorView<f32> right = is_transposed ? b.view({s.n, s.k}).transpose() : b.view({s.k, s.n});
  const auto own = [&] { ops::matmul(a.view({s.m, s.k}), right, out); };
  const auto peer = [&] {
    call_native(
        device, [&](CUstream_st*, const f32* x, const f32* y, f32* z) { openblas(s, is_transposed, x, y, z); }, a, b,
        out);
  };
  own();
  const std::vector<f32> got = out.download();
  peer();
  expect_near(got, out.download(), 1e-4 * std::sqrt(s.k));

  const std::vector<double> times = best_times(device, {own, peer});
  const double own_time = times[0], peer_time = times[1];
  const double work = 2e-9 * s.m * s.n * s.k;
  std::printf("| %d x %d x %d | %s | %.1f | %.1f | %.2f |\n", s.m, s.n, s.k, is_transposed ? "n by k" : "k by n",
              work / own_time, work / peer_time, peer_time / own_time);
  std::fflush(stdout);
}

void compare_all(const std::vector<std::string>& numbers) {
  if (numbers.size() % 3 != 0) throw std::runtime_error("give m, n and k for each shape");
  const Device device = Device::open("cpu");
  set_up_openblas(device);
  std::printf("%s\n%s\n\n", device.description().c_str(), openblas_get_config());
  std::puts("| m x n x k | b is stored | GFLOP/s | OpenBLAS, GFLOP/s | Ratio |\n|---|---|---|---|---|");
  for (std::size_t i = 0; i < numbers.size(); i += 3) {
    const Sizes sizes{std::stoi(numbers[i]), std::stoi(numbers[i + 1]), std::stoi(numbers[i + 2])};
    for (const bool is_transposed : {false, true}) compare(device, sizes, is_transposed);
  }
  std::puts("");
}

/// A device keeps its threads, so each number of them takes a process.
void run_usual_shapes() {
  std::string command = "/proc/" + std::to_string(getpid()) + "/exe 256 256 256 1000 1000 1000 2048 2048 2048";
  for (const char* const sides : {" 3072 768", " 4096 4096"}) {
    for (const char* const rows : {" 1", " 4", " 16"}) command.append(rows).append(sides);
  }
  for (const char* const threads : {"CUBE_THREADS=1 ", ""}) {
    // NOLINTNEXTLINE(cert-env33-c,concurrency-mt-unsafe)
    if (std::system((threads + command).c_str()) != 0) throw std::runtime_error("a comparison failed");
  }
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) try {
  argc == 1 ? bench::run_usual_shapes() : bench::compare_all({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_cpu_matmul: %s\n", error.what());
  return 1;
}
#else
int main() { std::puts("SKIPPED: bench_cpu_matmul needs OpenBLAS (libopenblas-dev)"); }
#endif
