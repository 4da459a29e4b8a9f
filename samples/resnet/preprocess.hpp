// Turns a picture into the network's input, as timm does: a bicubic resize, a crop of the middle, and a normalization.
#pragma once

#include <array>
#include <cube/cube.hpp>

namespace resnet {

using namespace cube;

struct Preprocessing {
  u32 side;           ///< of the square that the network gets
  f64 crop_fraction;  ///< how much of the picture's shorter side that square covers
  std::array<f32, 3> mean, deviation;
};

/// `pixels` is [height, width, channels], and grey if it has fewer than three. The result is [1, 3, side, side].
TensorView<f32> preprocess(const TensorView<u8>& pixels, const Preprocessing& settings);

}  // namespace resnet
