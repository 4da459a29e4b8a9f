// The time that tracing, the passes and emitting take, as a share of NVRTC's time on the result.
#include <cstdio>

#include "support.hpp"

using namespace cube;

namespace {

void axpy(Var<f32> a, Array<const Vector<f32>> x, Array<Vector<f32>> y) {
  const auto i = absolute_pos();
  if_(i < y.size(), [&] { y[i] += a * x[i]; });
}

void reduction(Array<const f32> in, Array<f32> out) {
  SharedMemory<f32> partial(cube_dim());
  partial[unit_pos()] = select(absolute_pos() < in.size(), in[absolute_pos()], 0);
  for (u32 half = cube_dim() / 2; half > 0; half /= 2) {
    sync_cube();
    if_(unit_pos() < half, [&] { partial[unit_pos()] += partial[unit_pos() + half]; });
  }
  if_(unit_pos() == 0, [&] { out[cube_pos()] = partial[0]; });
}

/// Each unit keeps 4 by 4 results in registers, and the inner loop is unrolled while tracing.
void matmul(Tensor<const f32> a, Tensor<const f32> b, Tensor<f32> c) {
  constexpr u32 tile = 16, each = 4;
  const Tensor<f32> left = SharedMemory<f32>(tile * each * tile).view({tile * each, tile});
  const Tensor<f32> right = SharedMemory<f32>(tile * each * tile).view({tile, tile * each});
  const auto x = unit_pos_x(), y = unit_pos_y();
  const auto row = absolute_pos_y() * each, column = absolute_pos_x() * each;
  Var<f32> sums[each][each];
  for (auto k : range(0, a.shape(1), tile)) {
    for (u32 i = 0; i < each; ++i) {
      left(y * each + i, x) = a(row + i, k + x);
      right(y, x * each + i) = b(k + y, column + i);
    }
    sync_cube();
    for (u32 step = 0; step < tile * each * each; ++step) {
      const u32 inner = step / (each * each), i = step / each % each, j = step % each;
      sums[i][j] += left(y * each + i, inner) * right(inner, x * each + j);
    }
    sync_cube();
  }
  for (u32 i = 0; i < each * each; ++i) c(row + i / each, column + i % each) = sums[i / each][i % each];
}

template <class Body, class... A>
void measure(const char* name, Body body, const Launch& launch, const A&... arguments) {
  for (const Bounds bounds : {Bounds::report, Bounds::unchecked}) {
    const Kernel kernel{name, body, {.bounds = bounds}};
    bench::Generated generated;
    const double ours = bench::least_seconds(9, [&] { generated = bench::generate(kernel, launch, arguments...); });
    const double theirs = bench::least_seconds(
        5, [&] { detail::cuda::Nvrtc::get().compile(generated.source, generated.signature, true); });
    std::printf("| %s | %s | %.2f | %.0f | %.1f%% |\n", name, bounds == Bounds::report ? "report" : "unchecked",
                1e3 * ours, 1e3 * theirs, 100 * ours / theirs);
  }
}

}  // namespace

int main() try {
  const Buffer<f32> buffer = Device::open("check").zeros<f32>(3 * 4096);
  const Buffer<f32> a = buffer.slice(0, 4096), b = buffer.slice(4096, 8192), c = buffer.slice(8192, 12288);
  std::puts("| Kernel | Bounds | cube, ms | NVRTC, ms | Share |\n|---|---|---|---|---|");
  measure("axpy", axpy, cover(4096), 2, a, b);
  measure("reduction", reduction, cover(4096), a, b);
  measure("matmul", matmul, cover_units({32, 32}, {16, 16}), a.view({64, 64}), b.view({64, 64}), c.view({64, 64}));
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
