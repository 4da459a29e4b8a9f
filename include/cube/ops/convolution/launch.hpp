// The kernel behind conv2d, and the choice among its three paths.
#pragma once

#include <cube/ops/common/epilogue.hpp>
#include <cube/ops/convolution/cpu.hpp>
#include <cube/ops/convolution/direct.hpp>
#include <cube/ops/convolution/tiles.hpp>

namespace cube::ops::detail::conv {

enum class Path : u8 { depthwise, tiles, cpu };

struct Plan {
  Path path;
  DirectPlan direct{};
  ProductPlan product{};
};

template <class Weight>
Fold weighted_sum(const Tensor<const Weight>& weights) {
  const auto for_tap = [&weights](const Position& tap) {
    const Var<f32> weight = cast<f32>(element_at(weights, tap));
    return [weight](Var<f32>& sum, const Var<f32>& element) { sum += element * weight; };
  };
  return {0, for_tap};
}

/// One lambda serves all paths, since each further one would lengthen the user's build. The path with tiles gets a
/// Kernel of its own, so that the others are not specialized for the layouts of their tensors.
template <class In, class Weight, class Out, class... Extra>
const auto& convolution_kernel(Bounds bounds, Path path) {
  const auto body = [](Comptime<Plan> plan, Comptime<Epilogue<Out, Extra...>> epilogue, Var<u32> block_pixels,
                       Var<u32> block_channels, Tensor<const In> in, Tensor<const Weight> weights, Tensor<Out> out,
                       Tensor<const Extra>... extras) {
    const Position shape = shape_of(out);
    const StoreResult store = [&](const Position& at, const Var<f32>& sum) {
      element_at(out, at) = (*epilogue)(sum, element_at(extras, at)...);
    };
    if (plan->path == Path::depthwise) return fold_windows(plan->direct, in, shape, weighted_sum(weights), store);
    if (plan->path == Path::tiles) return convolve_tiles(plan->product, in, weights, shape, store);
    if constexpr (std::is_same_v<In, f32>) {
      const Block block(plan->product, weights, shape, block_pixels, block_channels);
      convolve_cpu(plan->product, block, in, weights, shape, store);
    }
  };
  return cached_kernel("ops_conv2d", body, {.bounds = bounds, .fills_outputs = true},
                       (bounds == Bounds::report ? 1 : 0) + (path == Path::tiles ? 2 : 0));
}

/// A group that has one input channel and this many output channels is better off as a product.
inline constexpr u64 min_product_channels = 8;

/// The weights of a depthwise convolution, with the axes of one image. Units that differ in their channel need those of
/// a tap side by side.
template <class T>
TensorView<T> depthwise_weights(const DeviceOrStream& on, const TensorView<T>& weights, bool channels_last) {
  const TensorView<T> image = weights.permute({1, 0, 2, 3});
  return (channels_last && image.stride(1) != 1 ? copy_of(on, image, true) : image).permute(axis_order(channels_last));
}

/// The views are NCHW, have been checked, and overlap the output only in place.
template <class In, class Weight, class Out, class... Extra>
void launch_convolution(const DeviceOrStream& on, const Window& window, u64 groups,
                        const Epilogue<Out, Extra...>& epilogue, const TensorView<In>& in,
                        const TensorView<Weight>& weights, const TensorView<Out>& out,
                        const TensorView<Extra>&... extras) {
  const auto run = [&]<class T>(const Plan& plan, const Launch& launch, CpuBlocks blocks, const AxisOrder& order,
                                const TensorView<T>& images, const TensorView<Weight>& filters) {
    on.launch(convolution_kernel<T, Weight, Out, Extra...>(epilogue.bounds(), plan.path), launch, plan, epilogue,
              blocks.pixels, blocks.channels, images, filters, out.permute(order),
              Layout(extras).broadcast(out.shape()).with_axes(order).applied_to(extras)...);
  };
  const Target target = on.target();
  const bool channels_last = is_channels_last(Layout(in));
  const ProductShape shape{groups, out.size() / out.shape(1), out.shape(1) / groups};

  if (weights.shape(1) == 1 && shape.channels < min_product_channels) {
    const DirectPlan direct{window, channels_last, static_cast<u32>(shape.channels)};
    const AxisOrder order = axis_order(channels_last);
    return run({.path = Path::depthwise, .direct = direct}, direct.launch(target, out.permute(order).shape()), {},
               order, in.permute(order), depthwise_weights(on, weights, channels_last));
  }

  // The tensor cores would wait far longer for single elements than it takes to copy the images into vectors.
  const bool gathers_vectors = !is_cpu(target) && suits_tensor_cores<In, Weight>(weights.shape(1));
  const bool is_copied =
      gathers_vectors && !Layout(grouped_images(in, groups)).has_aligned_rows(access_bytes / sizeof(In));
  const bool is_k_channels_last = channels_last || gathers_vectors;
  const WeightMatrices<Weight> matrices = weight_matrices(on, weights, groups, is_k_channels_last);
  const ProductPlan product{.window = window,
                            .channels_last = is_k_channels_last,
                            .is_k_major = matrices.is_k_major,
                            .gathers_vectors = gathers_vectors};
  const AxisOrder nhwc = axis_order(true);
  if (is_cpu(target)) {
    const ProductPlan plan = plan_registers(product, shape, target);
    const CpuBlocks blocks = CpuBlocks::choose(plan, shape, out.device().multiprocessors());
    return run({.path = Path::cpu, .product = plan},
               {.cubes = shape.count_blocks(blocks.pixels, blocks.channels), .units = plan.columns}, blocks, nhwc,
               patches_of(padded_images(on, in, product), product, groups, out.shape()), matrices.view);
  }
  const ProductPlan plan = plan_tiles(product, shape);
  run({.path = Path::tiles, .product = plan}, launch_of_tiles(plan, shape, target), {}, nhwc,
      grouped_images(is_copied ? copy_of(on, in, true) : in, groups), matrices.view);
}

}  // namespace cube::ops::detail::conv
