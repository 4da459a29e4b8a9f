// A convolution as one matrix product for each group: its sizes, its weights as matrices, and a cube's part of it.
#pragma once

#include <cube/ops/convolution/window.hpp>
#include <cube/ops/map/overlap.hpp>

namespace cube::ops::detail::conv {

/// The rows and columns of each group's product.
struct ProductShape {
  u64 groups, pixels, channels;

  u64 count_blocks(u64 block_pixels, u64 block_channels) const {
    return groups * divide_up(pixels, block_pixels) * divide_up(channels, block_channels);
  }
};

/// What the kernel of a product is specialized for.
struct ProductPlan {
  Window window;
  bool channels_last;            ///< k runs over (y, x, channel), and otherwise over (channel, y, x).
  bool is_k_major;               ///< The weights are stored n by k, and otherwise k by n.
  u32 rows = 0, columns = 0;     ///< of a tile of accumulators
  bool gathers_vectors = false;  ///< The images go to the tensor cores 16 bytes at a time.
};

/// A copy of an NCHW view, in scratch memory.
template <class T>
TensorView<T> copy_of(const DeviceOrStream& on, const TensorView<T>& view, bool channels_last) {
  const TensorView<T> copy = scratch_images<T>(on, view.shape(), channels_last);
  run_elementwise(on, identity_function<T>(), copy, view);
  return copy;
}

/// The weights as an operand of matmul: [1, groups, n, k] or [1, groups, k, n], with a contiguous last axis.
template <class T>
struct WeightMatrices {
  TensorView<T> view;
  bool is_k_major;
};

/// Weights whose strides do not make such matrices are copied.
template <class T>
WeightMatrices<T> weight_matrices(const DeviceOrStream& on, const TensorView<T>& weights, u64 groups,
                                  bool channels_last) {
  const Layout k = Layout(weights).with_axes(axis_order(channels_last)).without_axis(0).coalesced();
  const u64 n = weights.shape(0) / groups, n_stride = weights.stride(0);
  const Buffer<T> memory = weights.buffer();
  if (k.count() == 0) return {memory.view({1, groups, n, 0}), true};
  if (k.rank() == 1 && k.strides[0] == 1)
    return {memory.view({1, groups, n, k.count()}, {0, n * n_stride, n_stride, 1}), true};
  if (k.rank() == 1 && n_stride == 1) return {memory.view({1, groups, k.count(), n}, {0, n, k.strides[0], 1}), false};
  return weight_matrices(on, copy_of(on, weights, channels_last), groups, channels_last);
}

/// The part of one group's product that this cube computes. Neighbouring cubes share their pixels.
struct Block {
  /// `shape` is that of the output, as NHWC.
  template <class Weight>
  Block(const ProductPlan& plan, const Tensor<const Weight>& weights, const Position& shape, const Var<u32>& max_pixels,
        const Var<u32>& max_channels)
      : depth(weights.shape(plan.is_k_major ? 3 : 2)), group_channels_(weights.shape(plan.is_k_major ? 2 : 3)) {
    const Var<usize> all_pixels = shape[0] * shape[1] * shape[2], groups = weights.shape(1);
    const Var<usize> across = (group_channels_ + max_channels - 1) / max_channels;
    first_channel = cube_pos() % across * max_channels;
    group = cube_pos() / across % groups;
    first_pixel = cube_pos() / across / groups * max_pixels;
    pixels = cast<u32>(cube::min(all_pixels - first_pixel, max_pixels));
    channels = cast<u32>(cube::min(group_channels_ - first_channel, max_channels));
  }

  Var<usize> output_channel(const Var<u32>& column) const { return group * group_channels_ + first_channel + column; }

  Var<usize> depth;  ///< the extent of k
  Var<usize> group, first_pixel, first_channel;
  Var<u32> pixels, channels;  ///< as far as they lie in the product

 private:
  Var<usize> group_channels_;
};

}  // namespace cube::ops::detail::conv
