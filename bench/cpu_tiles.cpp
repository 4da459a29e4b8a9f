// The samples' tile kernels on the cpu device, in f32, beside the kernel library and OpenBLAS. All results are
// compared. It uses $CUBE_THREADS threads.
#include <cstdio>

#ifdef BENCH_HAS_OPENBLAS
#include <cube/interop.hpp>
#include <cube/ops.hpp>

#include "../samples/tiles/attention.hpp"
#include "../samples/tiles/matmul.hpp"
#include "../samples/tiles/softmax.hpp"
#include "cpu/openblas.hpp"
#include "cpu/timing.hpp"

namespace bench {
namespace {

/// Prints the throughput of the first contestant, and its ratio to that of each other one. All write `out`.
void report(const std::string& work, const std::string& tiles, double billions, const Buffer<f32>& out,
            const std::vector<std::function<void()>>& contestants) {
  contestants[0]();
  const std::vector<f32> got = out.download();
  for (const std::function<void()>& peer : contestants) {
    peer();
    expect_near(got, out.download(), 5e-3);
  }
  const std::vector<double> times = best_times(out.device(), contestants);
  std::printf("| %s | %s | %.1f | %.2f |", work.c_str(), tiles.c_str(), billions / times[0], times[1] / times[0]);
  times.size() > 2 ? std::printf(" %.2f |\n", times[2] / times[0]) : std::printf(" |\n");
  std::fflush(stdout);
}

void time_matmul(const Device& device, int size, const lessons::MatmulTiling& tiling) {
  const u64 count = static_cast<u64>(size) * size;
  const Buffer<f32> a = noise(device, count), b = noise(device, count), out = device.zeros<f32>(count);
  const auto square = [&](const Buffer<f32>& buffer) { return buffer.view({size, size}); };
  const auto sgemm = [&](CUstream_st*, const f32* x, const f32* y, f32* z) {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, size, size, size, 1, x, size, y, size, 0, z, size);
  };
  report(detail::text({"matmul, ", size, "³"}), detail::text({tiling.rows, " × ", tiling.columns, " × ", tiling.depth}),
         2e-9 * size * size * size, out,
         {[&] { lessons::matmul(device, square(a), square(b), square(out), tiling); },
          [&] { ops::matmul(square(a), square(b), out); }, [&] { call_native(device, sgemm, a, b, out); }});
}

void time_attention(const Device& device, u64 tokens, u64 d, const lessons::AttentionTiling& tiling) {
  const u64 heads = 4;
  const auto tensor = [&] { return noise(device, heads * tokens * d).view({heads, tokens, d}); };
  const TensorView<f32> q = tensor(), k = tensor(), v = tensor(), out = tensor();
  report(detail::text({"causal attention, ", tokens, " tokens, heads of ", d}),
         detail::text({tiling.queries, " × ", tiling.keys}), 2e-9 * static_cast<double>(heads * tokens * tokens * d),
         out.buffer(),
         {[&] { lessons::attention(device, q, k, v, out, tiling); },
          [&] { ops::attention(q, k, v, out, {.causal = true}); }});
}

void time_softmax(const Device& device, u64 rows, u64 columns) {
  const TensorView<f32> in = noise(device, rows * columns).view({rows, columns}),
                        out = device.zeros<f32>(rows * columns).view({rows, columns});
  report(detail::text({"softmax, ", rows, " × ", columns}), detail::text({"1 × ", std::bit_ceil(columns)}),
         1e-9 * static_cast<double>(rows * columns), out.buffer(),
         {[&] { lessons::softmax(device, in, out); }, [&] { ops::softmax(in, out); }});
}

}  // namespace
}  // namespace bench

int main() try {
  using namespace bench;
  const Device device = Device::open("cpu");
  set_up_openblas(device);
  std::printf("%s\n%s\n\n", device.description().c_str(), openblas_get_config());
  std::puts(
      "| Work | Tiles | GFLOP/s, or billions of elements a second | Of `ops` | Of OpenBLAS |\n|---|---|---|---|---|");
  for (const int size : {1000, 2048}) {
    for (const lessons::MatmulTiling& tiling : {lessons::MatmulTiling{}, {256, 256, 128}})
      time_matmul(device, size, tiling);
  }
  for (const u64 d : {64, 128}) time_attention(device, 2048, d, {});
  time_softmax(device, 1024, 1000);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_cpu_tiles: %s\n", error.what());
  return 1;
}
#else
int main() { std::puts("SKIPPED: bench_cpu_tiles needs OpenBLAS (libopenblas-dev)"); }
#endif
