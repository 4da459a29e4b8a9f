// Each layer is one call of conv2d: its batch norm is in the weights, and the rest is in the epilogue.
#include "network.hpp"

#include <cmath>
#include <cube/ops/convolution.hpp>
#include <cube/ops/pooling.hpp>
#include <string>
#include <utility>

namespace resnet {
namespace {

using Shape = std::vector<u64>;

Images as_channels_last(const Buffer<f32>& memory, const Shape& shape) {
  return memory.view({shape[0], shape[2], shape[3], shape[1]}).permute({0, 3, 1, 2});
}

Images new_images(const Stream& stream, const Shape& shape) {
  return as_channels_last(stream.empty<f32>(shape[0] * shape[1] * shape[2] * shape[3]), shape);
}

struct Loader {
  const Device& device;
  const llm::TensorSource& source;

  std::vector<f32> read(const std::string& name, const Shape& shape) const {
    u64 count = 1;
    for (const u64 extent : shape) count *= extent;
    std::vector<f32> values(count);
    source(name, shape)(0, values);
    return values;
  }

  /// A batch norm is `(x - mean) * scale + shift` for each channel. So its scale can multiply the weights of the
  /// convolution before it, and what is left is a bias.
  Layer folded(const std::string& convolution, const std::string& norm, u64 inputs, u64 outputs, u64 window,
               int stride) const {
    constexpr f32 epsilon = 1e-5f;
    const Shape shape{outputs, inputs, window, window};
    const std::vector<f32> stored = read(convolution + ".weight", shape), gain = read(norm + ".weight", {outputs});
    const std::vector<f32> mean = read(norm + ".running_mean", {outputs});
    const std::vector<f32> variance = read(norm + ".running_var", {outputs});
    std::vector<f32> bias = read(norm + ".bias", {outputs}), weights(stored.size());
    const u64 taps = window * window, depth = inputs * taps;
    for (u64 output = 0; output < outputs; ++output) {
      const f32 scale = gain[output] / std::sqrt(variance[output] + epsilon);
      bias[output] -= mean[output] * scale;
      // The weights become channels-last too, so that conv2d need not copy them.
      for (u64 k = 0; k < depth; ++k)
        weights[output * depth + k % taps * inputs + k / taps] = stored[output * depth + k] * scale;
    }
    return {as_channels_last(device.upload(weights), shape), device.upload(bias).view({outputs, 1, 1}), stride};
  }

  /// A linear layer is a convolution of one pixel.
  Layer linear(const std::string& name, u64 inputs, u64 outputs) const {
    return {device.upload(read(name + ".weight", {outputs, inputs})).view({outputs, inputs, 1, 1}),
            device.upload(read(name + ".bias", {outputs})).view({outputs, 1, 1}), 1};
  }

  Block block(const std::string& name, u64 inputs, u64 outputs) const {
    const int stride = inputs == outputs ? 1 : 2;
    Block block{folded(name + ".conv1", name + ".bn1", inputs, outputs, 3, stride),
                folded(name + ".conv2", name + ".bn2", outputs, outputs, 3, 1), std::nullopt};
    if (stride != 1)
      block.shortcut = folded(name + ".downsample.0", name + ".downsample.1", inputs, outputs, 1, stride);
    return block;
  }
};

constexpr auto add_bias = [](auto sum, auto bias) { return sum + bias; };
constexpr auto relu = [](auto sum, auto bias) { return max(sum + bias, 0); };
constexpr auto residual_relu = [](auto sum, auto bias, auto residual) { return max(sum + bias + residual, 0); };

Images convolve(const Stream& stream, const Layer& layer, const Images& in, const auto& epilogue,
                const auto&... inputs) {
  const ops::ConvolutionOptions options{.stride = layer.stride, .padding = layer.weights.shape(2) / 2};
  Images out = new_images(stream, ops::conv2d_shape(in.shape(), layer.weights.shape(), options));
  ops::conv2d(stream, in, layer.weights, out, options, epilogue, layer.bias, inputs...);
  return out;
}

}  // namespace

Network::Network(const Device& device, const llm::TensorSource& source, u64 classes)
    : stem_(Loader{device, source}.folded("conv1", "bn1", 3, 64, 7, 2)),
      classifier_(Loader{device, source}.linear("fc", 512, classes)) {
  const Loader load{device, source};
  u64 channels = 64;
  for (u64 stage = 1, width = 64; stage <= 4; ++stage, width *= 2) {
    for (const char* const number : {".0", ".1"})
      blocks_.push_back(load.block("layer" + std::to_string(stage) + number, std::exchange(channels, width), width));
  }
}

Images Network::run(const Stream& stream, const Images& images) const {
  const Images features = convolve(stream, stem_, images, relu);
  const ops::PoolingOptions halving{.window = 3, .stride = 2, .padding = 1};
  Images x = new_images(stream, ops::pool2d_shape(features.shape(), halving));
  ops::max_pool2d(stream, features, x, halving);

  for (const Block& block : blocks_) {
    const Images residual = block.shortcut ? convolve(stream, *block.shortcut, x, add_bias) : x;
    x = convolve(stream, block.second, convolve(stream, block.first, x, relu), residual_relu, residual);
  }

  const Images means = new_images(stream, {x.shape(0), x.shape(1), 1, 1});
  ops::avg_pool2d(stream, x, means, {.window = {x.shape(2), x.shape(3)}});
  return convolve(stream, classifier_, means, add_bias);
}

}  // namespace resnet
