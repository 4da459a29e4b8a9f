// Times conv2d and max_pool2d in f32, on layers of ResNet-18 and MobileNet, beside ops::matmul of the same sizes.
//
// On `cpu`, run it with CUBE_THREADS=1 to time by the processor's clock. It checks the two layouts against each other.
#include <cstdio>
#include <cube/ops/convolution.hpp>
#include <cube/ops/matmul.hpp>
#include <cube/ops/pooling.hpp>

#include "cpu/timing.hpp"

using namespace cube;

namespace {

using Shape = std::vector<u64>;

/// The same numbers in two layouts.
struct Layouts {
  Layouts(const Device& device, const Shape& s)
      : nchw(bench::noise(device, s[0] * s[1] * s[2] * s[3]).view(s)),
        nhwc(device.empty<f32>(nchw.size()).view({s[0], s[2], s[3], s[1]}).permute({0, 3, 1, 2})) {
    ops::copy(nchw, nhwc);
  }

  TensorView<f32> nchw, nhwc;
};

struct Layer {
  u64 inputs, outputs, side, window, stride, groups = 1;
};

std::vector<double> milliseconds(const Device& device, std::vector<std::function<void()>> contestants) {
  for (auto& work : contestants) {
    work = [&device, queue = work] {
      queue();
      device.sync();
    };
    work();
  }
  std::vector<double> times = bench::best_times(device, contestants);
  for (double& time : times) time *= 1e3;
  return times;
}

void time_convolution(const Device& device, const Layer& layer) {
  const auto& [inputs, outputs, side, window, stride, groups] = layer;
  const ops::ConvolutionOptions options{.stride = stride, .padding = window / 2, .groups = static_cast<i64>(groups)};
  const Layouts in(device, {1, inputs, side, side}), weights(device, {outputs, inputs / groups, window, window});
  const Layouts out(device, ops::conv2d_shape(in.nchw.shape(), weights.nchw.shape(), options));
  const u64 pixels = out.nchw.size() / outputs, depth = weights.nchw.size() / outputs;
  const TensorView<f32> a = bench::noise(device, pixels * depth).view({pixels, depth});
  const TensorView<f32> b = weights.nchw.buffer().view({outputs, depth}).transpose();
  const Buffer<f32> product = device.empty<f32>(out.nchw.size());

  const auto channels_last = [&] { ops::conv2d(in.nhwc, weights.nhwc, out.nhwc, options); };
  const auto channels_first = [&] { ops::conv2d(in.nchw, weights.nchw, out.nchw, options); };
  const std::vector<double> times =
      milliseconds(device, {channels_last, channels_first, [&] { ops::matmul(a, b, product); }});
  bench::expect_near(out.nhwc.download(), out.nchw.download(), 1e-3);
  std::printf("%4ju %4ju %5ju %7ju %7ju %7ju %8.3f %8.3f %8.3f %8.1f\n", inputs, outputs, side, window, stride, groups,
              times[0], times[1], times[2], 2e-6 * static_cast<double>(depth * product.size()) / times[0]);
}

void time_pooling(const Device& device) {
  const ops::PoolingOptions options{.window = 3, .stride = 2, .padding = 1};
  const Layouts in(device, {1, 64, 112, 112}), out(device, ops::pool2d_shape(in.nchw.shape(), options));
  const std::vector<double> times = milliseconds(device, {[&] { ops::max_pool2d(in.nhwc, out.nhwc, options); },
                                                          [&] { ops::max_pool2d(in.nchw, out.nchw, options); }});
  bench::expect_near(out.nhwc.download(), out.nchw.download(), 0);
  std::printf("max_pool2d of 64 by 112 by 112: %.3f ms channels-last, %.3f ms NCHW\n", times[0], times[1]);
}

}  // namespace

int main() {
  const Device device = Device::open();
  std::puts("Milliseconds for one image, and the GFLOP/s of channels-last.");
  std::puts("  in  out  side  window  stride  groups     NHWC     NCHW   matmul  GFLOP/s");
  const Layer layers[] = {{3, 64, 224, 7, 2},  {64, 64, 56, 3, 1},  {128, 128, 28, 3, 1},     {256, 256, 14, 3, 1},
                          {512, 512, 7, 3, 1}, {64, 128, 56, 1, 2}, {144, 144, 56, 3, 1, 144}};
  for (const Layer& layer : layers) time_convolution(device, layer);
  time_pooling(device);
}
