// Convolution on a GPU, as an implicit matrix product over tiles.
//
// For each group, the product has a row for each output pixel and a column for each output channel. k runs over a
// window's taps and channels. The left operand, which im2col would store, is gathered from the images as it is needed.
// The lowering of tiles pipelines that gather, and copies 16 bytes of channels at a time where they are aligned.
#pragma once

#include <bit>
#include <cube/ops/convolution/product.hpp>
#include <cube/tiles.hpp>

namespace cube::ops::detail::conv {

/// Large tiles, if there are enough to occupy a large GPU. The plan does not ask for the number of multiprocessors, so
/// that a call which is compiled ahead for a target needs only one kernel.
inline ProductPlan plan_tiles(ProductPlan plan, const ProductShape& shape) {
  constexpr u64 enough_tiles = 128;
  plan.rows = 128;
  plan.columns = std::bit_ceil(static_cast<u32>(std::clamp<u64>(shape.channels, 16, 128)));
  if (shape.count_blocks(plan.rows, plan.columns) < enough_tiles) {
    plan.rows = 64;
    plan.columns = std::min(plan.columns, 64U);
  }
  return plan;
}

/// Whether the tensor cores take both operands as they are, and a group's channels are whole vectors of 16 bytes.
template <class In, class Weight>
bool suits_tensor_cores(u64 group_channels) {
  return std::is_same_v<In, Weight> && sizeof(In) == 2 && group_channels % (access_bytes / sizeof(In)) == 0;
}

/// A unit gets 64 accumulators. With 128, mma loads a third fewer fragments for each product, but only a gather of
/// vectors leaves the registers for that. wgmma loads none, and gains more from a second group.
inline Launch launch_of_tiles(const ProductPlan& plan, const ProductShape& shape, const Target& target) {
  const u32 accumulators = plan.gathers_vectors && !target.has_group_mma() ? 128 : 64;
  return {.cubes = shape.count_blocks(plan.rows, plan.columns),
          .units = std::max(plan.rows * plan.columns / accumulators, 128U)};
}

/// NCHW images as [n, height, width, group, channel]. With a group's channels as an axis of their own, the kernel is
/// specialized for whether they are whole vectors, and divides by their number with a reciprocal.
template <class T>
TensorView<T> grouped_images(const TensorView<T>& in, u64 groups) {
  const u64 channels = in.shape(1) / groups;
  Layout grouped = Layout(in).with_axes({0, 2, 3});
  grouped.add_axis(groups, channels * in.stride(1));
  grouped.add_axis(channels, in.stride(1));
  return grouped.applied_to(in);
}

/// The images are grouped, and the output is NHWC.
template <class In, class Weight>
void convolve_tiles(const ProductPlan& plan, const Tensor<const In>& in, const Tensor<const Weight>& weights,
                    const Position& shape, const StoreResult& store) {
  using tiles::Tile;
  // Operands of two types are multiplied as f32, which holds either exactly.
  using Operand = std::conditional_t<std::is_same_v<In, Weight>, In, f32>;
  // wgmma is waited for in each iteration, so it gets longer ones.
  const u32 step = (plan.gathers_vectors && target().has_group_mma() ? 128 : 64) / sizeof(Operand);
  const WindowAxis &window_y = plan.window.y, &window_x = plan.window.x;
  const Block block(plan, weights, shape, plan.rows, plan.columns);
  const Var<usize> channels = in.shape(4);
  const u64 taps = u64{window_y.size} * window_x.size;

  const Tile<usize> pixel = tiles::cast<usize>(tiles::row_indices(plan.rows)) + block.first_pixel;
  const Tile<usize> image = pixel / shape[2] / shape[1], y = pixel / shape[2] % shape[1], x = pixel % shape[2];
  // A position in the padding before an image wraps around, so one comparison tests both edges.
  const Tile<u32> top = tiles::cast<u32>(y) * window_y.stride - window_y.padding;
  const Tile<u32> left = tiles::cast<u32>(x) * window_x.stride - window_x.padding;

  Tile<f32> sums(plan.rows, plan.columns);
  for (auto first : range(0, block.depth, step)) {
    const Tile<usize> k = tiles::cast<usize>(tiles::column_indices(step)) + first;
    const Tile<usize> tap = plan.channels_last ? k / channels : k % taps;
    const Tile<usize> channel = plan.channels_last ? k % channels : k / taps;
    const Tile<u32> row = top + tiles::cast<u32>(tap / window_x.size) * window_y.dilation;
    const Tile<u32> column = left + tiles::cast<u32>(tap % window_x.size) * window_x.dilation;
    const Tile<bool> has_k = plan.channels_last ? tap < taps : channel < channels;
    const Tile<bool> is_inside = image < shape[0] && has_k && row < in.shape(1) && column < in.shape(2);
    const Tile<In> patches = tiles::gather_if(is_inside, in, image, row, column, block.group, channel);
    const Tile<Weight> filters =
        plan.is_k_major
            ? transpose(tiles::load(weights, {0, block.group, block.first_channel, first}, {plan.columns, step}))
            : tiles::load(weights, {0, block.group, first, block.first_channel}, {step, plan.columns});
    sums += dot(tiles::cast<Operand>(patches), tiles::cast<Operand>(filters));
  }

  const auto store_sums = [&](bool is_whole) {
    const auto store_sum = [&](const auto& own_image, const auto& own_y, const auto& own_x, const auto& column,
                               const auto& sum) {
      const auto write = [&] { store({own_image, own_y, own_x, block.output_channel(column)}, sum); };
      if (is_whole) return write();
      if_((own_image < shape[0]) & (column < block.channels), write);
    };
    tiles::for_each(store_sum, image, y, x, tiles::column_indices(plan.columns), sums);
  };
  // Behind a guard of its own, each sum computes its address from the start. Only blocks at an edge need guards.
  if_((block.pixels == plan.rows) & (block.channels == plan.columns), [&] { store_sums(true); }).else_([&] {
    store_sums(false);
  });
}

}  // namespace cube::ops::detail::conv
