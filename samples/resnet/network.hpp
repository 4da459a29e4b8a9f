// ResNet-18 (He et al., 2015) for inference, with the tensor names of timm and torchvision.
#pragma once

#include <cube/cube.hpp>
#include <optional>
#include <vector>

#include "../llm/tensors.hpp"

namespace resnet {

using namespace cube;

/// An NCHW view. All of the network's have the strides of channels-last.
using Images = TensorView<f32>;

/// A convolution that is padded by half its window.
struct Layer {
  Images weights;
  TensorView<f32> bias;
  int stride;
};

/// Two layers, whose result is added to their input. If they change its shape, so does a third on the shortcut.
struct Block {
  Layer first, second;
  std::optional<Layer> shortcut;
};

class Network {
 public:
  Network(const Device& device, const llm::TensorSource& source, u64 classes);

  /// Queues the network for normalized RGB images of any size, and gives logits of [images, classes, 1, 1].
  Images run(const Stream& stream, const Images& images) const;

 private:
  Layer stem_, classifier_;
  std::vector<Block> blocks_;
};

}  // namespace resnet
