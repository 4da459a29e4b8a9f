// The host's time for a warm launch, beside a raw cuLaunchKernel with the same parameters.
#include <chrono>
#include <cstdio>
#include <cube/cube.hpp>
#include <cube/devices/cuda/library.hpp>

#if CUBE_DETAIL_HAS_CUDA

#include "raw_module.hpp"

using namespace cube;

namespace {

constexpr int batch = 500, rounds = 3000;

constexpr const char* peers = R"(
extern "C" __global__ void none() {}
extern "C" __global__ void axpy(float a, const float* x, float* y, unsigned n) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
extern "C" __global__ void add(const float* a, const float* b, float* c, unsigned rows, unsigned columns) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < rows * columns) c[i] = a[i] + b[i];
})";

const Kernel none{"none", [] {}};

const Kernel axpy{"axpy", [](Var<f32> a, Array<const Vector<f32>> x, Array<Vector<f32>> y) {
                    const auto i = absolute_pos();
                    if_(i < y.size(), [&] { y[i] += a * x[i]; });
                  }};

const Kernel add{"add", [](Tensor<const f32> a, Tensor<const f32> b, Tensor<f32> c) {
                   const auto row = absolute_pos() / c.shape(1);
                   const auto column = absolute_pos() % c.shape(1);
                   if_(row < c.shape(0), [&] { c(row, column) = a(row, column) + b(row, column); });
                 }};

/// A batch is too short to fill the driver's queue, so this is the host's time alone.
template <class Batch>
double microseconds_each(const Device& device, const Batch& launch_batch) {
  device.sync();
  const auto start = std::chrono::steady_clock::now();
  launch_batch();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / batch;
}

/// The two take turns, and each keeps its least time.
template <class Raw, class Launch>
void compare(const Device& device, const char* name, const Raw& raw_batch, const Launch& launch) {
  double raw = 1e9, own = 1e9;
  for (int round = 0; round < rounds; ++round) {
    raw = std::min(raw, microseconds_each(device, raw_batch));
    own = std::min(own, microseconds_each(device, [&] {
                     for (int i = 0; i < batch; ++i) launch(i);
                   }));
  }
  std::printf("| %s | %.3f | %.3f | %.3f | %.2f |\n", name, raw, own, own - raw, own / raw);
}

}  // namespace

int main() try {
  const Device device = Device::open("cuda");
  // The peer has the default stream. A stream that other code has had is asked about captures before each launch.
  const Stream stream = device.new_stream();
  const Launch one{.units = 256};
  const bench::RawModule raw(device, compile(cuda_kernel<>("none", peers), device.target(), one).ptx());
  const Buffer<f32> x = device.zeros<f32>(256), y = device.zeros<f32>(256), z = device.zeros<f32>(256);
  const TensorView<f32> a = x.view({16, 16}), b = y.view({16, 16}), c = z.view({16, 16});
  std::vector<Buffer<f32>> parts;
  for (std::size_t size = 4; size <= 256; size += 4) parts.push_back(y.slice(0, size));

  std::printf("%s\n\n| Launch | Raw, µs | cube, µs | More, µs | Ratio |\n|---|---|---|---|---|\n",
              device.description().c_str());
  const auto raw_axpy = [&] { raw.launch("axpy", batch, one, 2.0f, x, y, 256); };
  compare(
      device, "no arguments", [&] { raw.launch("none", batch, one); }, [&](int) { stream.launch(none, one); });
  compare(device, "axpy", raw_axpy, [&](int) { stream.launch(axpy, cover(256), 2.0f, x, y); });
  compare(device, "axpy, 64 sizes in turn", raw_axpy,
          [&](int i) { stream.launch(axpy, cover(256), 2.0f, x, parts[i * 37 % 64]); });
  compare(
      device, "three matrices", [&] { raw.launch("add", batch, one, x, y, z, 16, 16); },
      [&](int) { stream.launch(add, one, a, b, c); });

  f32 factor = 3;
  const Kernel capturing{"capturing", [&factor](Array<const Vector<f32>> in, Array<Vector<f32>> out) {
                           const auto i = absolute_pos();
                           if_(i < out.size(), [&] { out[i] += factor * in[i]; });
                         }};
  compare(device, "axpy that captures a changing factor", raw_axpy, [&](int i) {
    factor = 3 + static_cast<f32>(i);
    stream.launch(capturing, cover(256), x, y);
  });
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

#else

int main() { std::puts("SKIPPED: it needs the CUDA toolkit"); }

#endif
