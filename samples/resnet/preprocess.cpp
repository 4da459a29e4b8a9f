// One kernel does all three steps, and computes only the pixels that the crop keeps.
#include "preprocess.hpp"

#include <algorithm>
#include <cmath>

namespace resnet {
namespace {

/// The Catmull-Rom filter along one axis. When the picture shrinks, the filter widens, which prevents aliasing.
struct Filter {
  Filter(const Var<usize>& position, const Var<f32>& scale, const Var<usize>& extent)
      : centre((cast<f32>(position) + 0.5f) * scale),
        width(max(scale, 1)),
        begin(cast<usize>(centre - 2 * width + 0.5f)),
        end(min(cast<usize>(centre + 2 * width + 0.5f), extent)) {}

  Var<f32> weight(const Var<usize>& position) const {
    const auto x = min(abs(cast<f32>(position) + 0.5f - centre) / width, 2);
    return select(x < 1, (1.5f * x - 2.5f) * x * x + 1, ((2.5f - 0.5f * x) * x - 4) * x + 2);
  }

  Var<f32> centre, width;
  Var<usize> begin, end;
};

const Kernel resample{
    "resample", [](Tensor<const u8> pixels, Var<f32> scale_y, Var<f32> scale_x, Var<usize> top, Var<usize> left,
                   Array<const f32> mean, Array<const f32> deviation, Tensor<f32> out) {
      const auto x = absolute_pos_x(), y = absolute_pos_y(), channel = absolute_pos_z();
      exit_if(y >= out.shape(0) || x >= out.shape(1));
      const Filter down(top + y, scale_y, pixels.shape(0)), across(left + x, scale_x, pixels.shape(1));
      const auto source = select(pixels.shape(2) < 3, 0, channel);
      Var<f32> sum, total_weight;
      for (auto row : range(down.begin, down.end)) {
        for (auto column : range(across.begin, across.end)) {
          const auto weight = down.weight(row) * across.weight(column);
          sum += weight * cast<f32>(pixels(row, column, source));
          total_weight += weight;
        }
      }
      out(y, x, channel) = (clamp(sum / total_weight / 255, 0, 1) - mean[channel]) / deviation[channel];
    }};

}  // namespace

TensorView<f32> preprocess(const TensorView<u8>& pixels, const Preprocessing& settings) {
  const Device device = pixels.device();
  const u64 side = settings.side, shorter = std::min(pixels.shape(0), pixels.shape(1));
  const auto resized = [&](int axis) {
    return static_cast<u64>(settings.side / settings.crop_fraction) * pixels.shape(axis) / shorter;
  };
  const auto scale = [&](int axis) { return static_cast<f32>(pixels.shape(axis)) / static_cast<f32>(resized(axis)); };
  const auto margin = [&](int axis) { return std::lrint(static_cast<f64>(resized(axis) - side) / 2); };
  const Buffer<f32> out = device.empty<f32>(side * side * 3);
  device.launch(resample, cover_units({side, side, 3}, {32, 8, 1}), pixels, scale(0), scale(1), margin(0), margin(1),
                device.upload(settings.mean), device.upload(settings.deviation), out.view({side, side, 3}));
  return out.view({1, side, side, 3}).permute({0, 3, 1, 2});
}

}  // namespace resnet
