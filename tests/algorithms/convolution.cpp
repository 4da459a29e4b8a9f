// conv2d, max_pool2d and avg_pool2d.
#include <algorithm>
#include <cube/ops/convolution.hpp>
#include <cube/ops/pooling.hpp>
#include <random>

#include "ops/tensors.hpp"

namespace convolution_tests {

using namespace cube;
using namespace testing;

/// How the axes of an NCHW view lie in memory.
struct Order {
  Shape axes;
  Place place = Place::dense;
};
const Order nchw{{0, 1, 2, 3}}, nhwc{{0, 2, 3, 1}}, hwio{{2, 3, 1, 0}};

/// Calls `visit` with the coordinates of each element, in row-major order.
void for_each_element(const Shape& shape, const auto& visit) {
  for (u64 i = 0; i < count_of(shape); ++i)
    visit(i / shape[3] / shape[2] / shape[1], i / shape[3] / shape[2] % shape[1], i / shape[3] % shape[2],
          i % shape[3]);
}

/// An NCHW tensor on the host.
struct Host {
  Shape shape;
  Doubles values;

  /// Small integers, so that sums are exact in any order.
  static Host random(const Shape& shape, u32 seed) { return {shape, random_steps(count_of(shape), 1, seed)}; }

  bool has(i64 y, i64 x) const { return y >= 0 && x >= 0 && y < i64(shape[2]) && x < i64(shape[3]); }
  double at(u64 n, u64 c, u64 y, u64 x) const { return values[((n * shape[1] + c) * shape[2] + y) * shape[3] + x]; }
};

/// A copy of it on the device, amid elements that nothing may write.
template <class T>
class Stored {
 public:
  Stored(const Host& host, const Order& order) : placed_(permuted(host.shape, order.axes), order.place) {
    Shape inverse(4);
    for (u64 k = 0; k < 4; ++k) inverse[order.axes[k]] = k;
    view = placed_.view.permute(inverse);
    const Shape strides = view.strides();
    std::vector<T> memory = view.buffer().download();
    auto value = host.values.begin();
    for_each_element(host.shape, [&](u64 n, u64 c, u64 y, u64 x) {
      memory[n * strides[0] + c * strides[1] + y * strides[2] + x * strides[3]] = static_cast<T>(*value++);
    });
    view.buffer().write(memory);
  }

  Doubles values() const {
    placed_.values();
    Doubles own;
    for (const T value : view.download()) own.push_back(static_cast<double>(value));
    return own;
  }

 private:
  static Shape permuted(const Shape& shape, const Shape& axes) {
    return {shape[axes[0]], shape[axes[1]], shape[axes[2]], shape[axes[3]]};
  }

  Placed<T> placed_;

 public:
  TensorView<T> view = placed_.view;
};

Host convolved(const Host& in, const Host& weights, const ops::ConvolutionOptions& options) {
  const auto& [stride, padding, dilation, groups] = options;
  const auto extent = [&](int axis, i64 step, i64 pad, i64 gap) {
    return (in.shape[axis] + 2 * pad - gap * (weights.shape[axis] - 1) - 1) / step + 1;
  };
  Host out{{in.shape[0], weights.shape[0], extent(2, stride.height, padding.height, dilation.height),
            extent(3, stride.width, padding.width, dilation.width)},
           {}};
  const u64 channels = weights.shape[1], outputs = weights.shape[0] / groups;
  for_each_element(out.shape, [&](u64 n, u64 output, i64 y, i64 x) {
    double sum = 0;
    for_each_element({1, channels, weights.shape[2], weights.shape[3]}, [&](u64, u64 c, i64 i, i64 j) {
      const i64 row = y * options.stride.height - options.padding.height + i * options.dilation.height;
      const i64 column = x * options.stride.width - options.padding.width + j * options.dilation.width;
      if (in.has(row, column))
        sum += in.at(n, output / outputs * channels + c, row, column) * weights.at(output, c, i, j);
    });
    out.values.push_back(sum);
  });
  return out;
}

template <class In = f32, class Weight = In>
void check_conv2d(const Shape& in_shape, const Shape& weight_shape, const ops::ConvolutionOptions& options,
                  const Order& in_order = nhwc, const Order& weight_order = nhwc, const Order& out_order = nhwc) {
  INFO(text_of(in_shape), " with ", text_of(weight_shape));
  const Host in = Host::random(in_shape, 1), weights = Host::random(weight_shape, 2);
  const Host expected = convolved(in, weights, options);
  const Stored<f32> out(Host::random(expected.shape, 3), out_order);
  ops::conv2d(Stored<In>(in, in_order).view, Stored<Weight>(weights, weight_order).view, out.view, options);
  check_values(out.values(), expected.values);
}

/// Each window and layout is a kernel of its own, so the devices that compile get only a few random cases.
int random_cases() { return device().name().starts_with("check") ? 24 : 2; }

struct Dice {
  std::minstd_rand engine;

  u64 operator()(u64 min, u64 max) { return min + engine() % (max - min + 1); }
  ops::HeightWidth pair(u64 min, u64 max) { return {(*this)(min, max), (*this)(min, max)}; }
  Order order() {
    Order order = (*this)(0, 1) == 0 ? nchw : nhwc;
    if ((*this)(0, 2) == 0) std::shuffle(order.axes.begin(), order.axes.end(), engine);
    order.place = all_places[(*this)(0, std::size(all_places) - 1)];
    return order;
  }
};

TEST_CASE("conv2d equals a direct sum, for random windows and layouts") {
  Dice dice;
  for (int i = 0; i < random_cases(); ++i) {
    const u64 groups = dice(1, 3), channels = i % 2 == 0 ? 1 : dice(2, 5), outputs = dice(1, 9);
    const ops::ConvolutionOptions options{dice.pair(1, 3), dice.pair(0, 3), dice.pair(1, 2), i64(groups)};
    const Shape in{dice(1, 2), groups * channels, dice(5, 9), dice(5, 9)};
    const Order orders[] = {dice.order(), dice.order(), dice.order()};
    check_conv2d(in, {groups * outputs, channels, dice(1, 3), dice(1, 3)}, options, orders[0], orders[1], orders[2]);
  }
}

TEST_CASE("conv2d crosses the edges of its tiles and blocks") {
  check_conv2d({2, 4, 6, 7}, {70, 4, 3, 3}, {.padding = 1});
  check_conv2d({1, 68, 3, 4}, {20, 34, 3, 3}, {.padding = 1, .groups = 2}, nhwc, hwio);
  check_conv2d({1, 256, 9, 8}, {128, 2, 1, 1}, {.groups = 128});
  // The blocks of `cpu` are larger, and would be slow to interpret.
  if (device().name() != "cpu") return;
  check_conv2d({3, 4, 17, 18}, {20, 4, 3, 3}, {.padding = 1});
  check_conv2d({1, 4, 3, 4}, {530, 4, 3, 3}, {.padding = 1}, nhwc, hwio);
}

TEST_CASE("conv2d takes 16-bit floats") {
  check_conv2d<f16>({1, 8, 5, 6}, {16, 8, 3, 3}, {.stride = {2, 1}, .padding = 1});
  check_conv2d<bf16, f32>({1, 3, 5, 4}, {5, 3, 2, 2}, {}, nchw, nchw, nchw);
}

TEST_CASE("conv2d gathers 16-bit channels as vectors or one by one, over more steps than it has stages") {
  SKIP_UNLESS(device().name() != "cpu", "the path with tiles");
  check_conv2d<f16>({2, 48, 5, 7}, {20, 24, 3, 3}, {.padding = 1, .groups = 2});
  if (!device().name().starts_with("check")) return;
  check_conv2d<f16>({1, 16, 5, 4}, {8, 16, 3, 3}, {.padding = 2, .dilation = 2}, nchw, nchw, nchw);
  check_conv2d<bf16>({1, 8, 4, 4}, {8, 8, 2, 2}, {}, {nhwc.axes, Place::shifted}, hwio);
  check_conv2d<f16>({1, 3, 9, 9}, {16, 3, 7, 7}, {.stride = 2, .padding = 3});
  check_conv2d<f16>({1, 0, 3, 4}, {8, 0, 3, 3}, {.padding = 1});
  check_conv2d<f16>({1, 1024, 9, 8}, {128, 8, 1, 1}, {.groups = 128});
}

TEST_CASE("depthwise conv2d takes short and long windows") {
  check_conv2d<f16>({2, 37, 5, 6}, {37, 1, 3, 3}, {.padding = 1, .groups = 37}, nhwc, nchw);
  check_conv2d({1, 2, 10, 35}, {4, 1, 9, 2}, {.padding = {2, 0}, .groups = 2}, nchw, nchw, nchw);
}

TEST_CASE("conv2d takes empty tensors") {
  check_conv2d({0, 4, 3, 4}, {8, 4, 3, 3}, {.padding = 1});
  check_conv2d({1, 4, 3, 4}, {0, 4, 3, 3}, {.padding = 1});
  check_conv2d({1, 0, 3, 4}, {8, 0, 3, 3}, {.padding = 1});
  check_conv2d({1, 4, 0, 4}, {8, 4, 3, 3}, {.padding = 2});
}

TEST_CASE("the epilogue of conv2d gets a bias and the output, in a graph, while the input is overwritten") {
  const Host in = Host::random({1, 4, 3, 4}, 1), weights = Host::random({4, 4, 3, 3}, 2);
  const std::vector<f32> bias{100, 200, 300, 400};
  Host expected = convolved(in, weights, {.padding = 1});
  for (std::size_t i = 0; i < in.values.size(); ++i)
    expected.values[i] = std::max(expected.values[i] + bias[i / 12] + in.values[i], 0.0);

  const Stored<f32> x(in, nhwc), filters(weights, nhwc);
  const TensorView<f32> shifts = device().upload(bias).view({4, 1, 1});
  const auto finish = [](auto sum, auto shift, auto residual) { return max(sum + shift + residual, 0); };
  device().replay(device().capture([&](const Stream& stream) {
    ops::conv2d(stream, x.view, filters.view, x.view, {.padding = 1}, finish, shifts, x.view);
  }));
  check_values(x.values(), expected.values);
}

Host pooled(const Host& in, const ops::PoolingOptions& options, bool is_max) {
  Host out{ops::pool2d_shape(in.shape, options), {}};
  for_each_element(out.shape, [&](u64 n, u64 c, i64 y, i64 x) {
    const auto& [window, stride, padding, dilation, ceil_mode, count_include_pad] = options;
    double largest = -infinity, sum = 0, count = 0;
    for (i64 tap = 0; tap < window.height * window.width; ++tap) {
      const i64 row = y * stride.height - padding.height + tap / window.width * dilation.height;
      const i64 column = x * stride.width - padding.width + tap % window.width * dilation.width;
      const bool is_in_padding = row < i64(in.shape[2]) + padding.height && column < i64(in.shape[3]) + padding.width;
      count += count_include_pad ? is_in_padding : in.has(row, column);
      if (!in.has(row, column)) continue;
      const double value = in.at(n, c, row, column);
      if (value > largest || std::isnan(value)) largest = value;
      sum += value;
    }
    out.values.push_back(is_max ? largest : sum / count);
  });
  return out;
}

template <class T = f32>
void check_pool2d(bool is_max, const Host& in, const ops::PoolingOptions& options, const Order& in_order,
                  const Order& out_order) {
  INFO(text_of(in.shape), ", is_max: ", is_max);
  const Host expected = pooled(in, options, is_max);
  const Stored<T> from(in, in_order), out(Host::random(expected.shape, 3), out_order);
  if (is_max) {
    ops::max_pool2d(from.view, out.view, options);
  } else {
    ops::avg_pool2d(from.view, out.view, options);
  }
  check_values(out.values(), expected.values, 1e-6);
}

TEST_CASE("pooling equals a direct loop, for random windows and layouts") {
  Dice dice;
  for (int i = 0; i < random_cases(); ++i) {
    const bool is_max = i % 2 == 0;
    ops::PoolingOptions options{.window = dice.pair(1, 4), .stride = dice.pair(1, 3)};
    options.padding = {dice(0, options.window.height / 2), dice(0, options.window.width / 2)};
    options.dilation = dice.pair(1, is_max ? 2 : 1);
    options.ceil_mode = dice(0, 1) == 1;
    options.count_include_pad = dice(0, 1) == 1;
    const Host in = Host::random({dice(1, 2), dice(1, 20), dice(7, 10), dice(7, 10)}, i);
    const Order orders[] = {dice.order(), dice.order()};
    check_pool2d(is_max, in, options, orders[0], orders[1]);
  }
}

TEST_CASE("max_pool2d keeps a NaN, and its padding is below every number") {
  Host in{{1, 2, 4, 4}, Doubles(32, -infinity)};
  in.values[5] = not_a_number;
  in.values[6] = in.values[31] = -3;
  check_pool2d<bf16>(true, in, {.window = 3, .stride = 1, .padding = 1}, nhwc, nhwc);
  check_pool2d<bf16>(true, {{0, 2, 4, 4}, {}}, {.window = 2}, nhwc, nhwc);
}

TEST_CASE("avg_pool2d averages whole images, into their own memory") {
  const Host in = Host::random({2, 3, 9, 8}, 1);
  const Stored<f32> images(in, nchw);
  const Buffer<f32> means = images.view.buffer().slice(0, 6);
  ops::avg_pool2d(images.view, means, {.window = {9, 8}});
  const std::vector<f32> got = means.download();
  check_values({got.begin(), got.end()}, pooled(in, {.window = {9, 8}}, false).values, 1e-6);
}

TEST_CASE("pool2d_shape rounds as PyTorch does") {
  CHECK(ops::pool2d_shape({1, 1, 5, 6}, {.window = 2}) == Shape{1, 1, 2, 3});
  CHECK(ops::pool2d_shape({1, 1, 5, 6}, {.window = 2, .ceil_mode = true}) == Shape{1, 1, 3, 3});
  CHECK(ops::pool2d_shape({1, 1, 5, 6}, {.window = 2, .padding = 1, .ceil_mode = true}) == Shape{1, 1, 3, 4});
  CHECK(ops::pool2d_shape({1, 1, 2, 8}, {.window = 3, .stride = 2, .ceil_mode = true}) == Shape{1, 1, 1, 4});
}

TEST_CASE("convolution and pooling explain what they refuse") {
  const Buffer<f32> out = device().zeros<f32>(36);
  const TensorView<f32> in = device().zeros<f32>(100).view({1, 4, 5, 5}), weights = out.view({1, 4, 3, 3});
  const auto refuses = [&](const ops::ConvolutionOptions& options, const char* text) {
    check_error<LaunchError>([&] { ops::conv2d(in, weights, out, options); }, {"ops::conv2d", text});
  };
  refuses({}, "the result has the shape [1, 1, 3, 3], and the output has [36]");
  refuses({.stride = {1, 0}}, "the stride is 1 by 0");
  refuses({.padding = -1}, "the padding is -1 by -1");
  refuses({.padding = 1 << 30}, "at most 2147483647");
  refuses({.dilation = 3}, "the window spans 7 by 7");
  refuses({.groups = 0}, "there are 0 groups");
  refuses({.groups = 2}, "divides both");
  check_error<LaunchError>([&] { ops::conv2d(out, weights, out); }, {"[36]", "four axes"});
  check_error<LaunchError>([&] { ops::conv2d(in, out, out); }, {"the weights", "four axes"});
  check_error<LaunchError>([&] { ops::conv2d(in, out.view({2, 2, 3, 3}), out); }, {"second extent must be 4"});
  check_error<LaunchError>(
      [&] {
        ops::conv2d(in.permute({0, 2, 3, 1}), weights, out);
      },
      {"[1, 5, 5, 4]", "take 4 channels", "permute({0, 3, 1, 2})"});
  if (device().name().starts_with("cpu")) {
    const ops::ConvolutionOptions enormous{.stride = 1 << 30, .padding = (1 << 30) - 4};
    check_error<LaunchError>([&] { ops::conv2d(in, weights, out.slice(0, 4), enormous); }, {"Use less padding"});
  }
  const auto add = [](auto sum, auto a, auto b) { return sum + a + b; };
  check_error<LaunchError>([&] { ops::conv2d(in, weights, out.slice(0, 9), {}, add, out, out); }, {"broadcast"});
  check_error<LaunchError>([&] { ops::max_pool2d(in, out, {}); }, {"ops::max_pool2d", "the window is 0 by 0"});
  check_error<LaunchError>([&] { ops::max_pool2d(in, out, {.window = 3, .padding = 2}); }, {"half the window"});
  check_error<LaunchError>([&] { ops::avg_pool2d(in, out, {.window = 2, .dilation = 2}); }, {"the dilation"});
}

}  // namespace convolution_tests
