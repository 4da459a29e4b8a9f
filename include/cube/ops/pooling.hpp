// The public functions max_pool2d and avg_pool2d, which reduce each window of each channel to one number.
#pragma once

#include <cube/ops/map/overlap.hpp>
#include <cube/ops/pooling/kernel.hpp>

namespace cube::ops {

/// These mean what they do in PyTorch, where the window is `kernel_size`.
struct PoolingOptions {
  HeightWidth window = 0;         ///< It must be given.
  HeightWidth stride = window;    ///< By default, windows lie side by side.
  HeightWidth padding = 0;        ///< on both sides of each axis, and at most half the window
  HeightWidth dilation = 1;       ///< only for `max_pool2d`
  bool ceil_mode = false;         ///< Adds a last window that reaches past the padding, if elements are left over.
  bool count_include_pad = true;  ///< whether an average counts the padding, as zeros
};

namespace detail::conv {

inline Window pooling_window(const char* name, const PoolingOptions& options) {
  const Window window = checked_window(name, options.window, options.stride, options.padding, options.dilation);
  if (window.y.padding > window.y.size / 2 || window.x.padding > window.x.size / 2) {
    refuse(name, "the padding is ", window.y.padding, " by ", window.x.padding, ", for a window of ", window.y.size,
           " by ", window.x.size, ". Pad by at most half the window");
  }
  return window;
}

template <class In, class Out>
void run_pooling(const char* name, const DeviceOrStream& on, Pooling pooling, const TensorView<In>& in, const Out& out,
                 const PoolingOptions& options) {
  if (is_reversed(out))
    return write_reversed(name, on, out, [&](const auto& to) { run_pooling(name, on, pooling, in, to, options); });
  check_devices(name, on, {{"the input", in.device()}, {"the output", out.device()}});
  const Window window = pooling_window(name, options);
  if (pooling != Pooling::max && (window.y.dilation != 1 || window.x.dilation != 1))
    refuse(name, "the dilation is ", window.y.dilation, " by ", window.x.dilation,
           ". An average takes none: leave it at 1");
  const auto to = checked_output(name, out, windowed_shape(name, in.shape(), window, options.ceil_mode));
  if (to.size() == 0) return;
  const TensorView<In> from = unaliased(on, in, to);
  const DirectPlan plan{window, is_channels_last(Layout(from))};
  const AxisOrder order = axis_order(plan.channels_last);
  on.launch(pooling_kernel<In, element_t<Out>>(), plan.launch(on.target(), to.permute(order).shape()), pooling, plan,
            from.permute(order), to.permute(order));
}

}  // namespace detail::conv

/// The shape of the result of `max_pool2d` or `avg_pool2d`, for an input of this shape.
inline std::vector<u64> pool2d_shape(const std::vector<u64>& in, const PoolingOptions& options) {
  using namespace detail::conv;
  return windowed_shape("pool2d_shape", in, pooling_window("pool2d_shape", options), options.ceil_mode);
}

/// The largest element of each window, in images of [n, channels, height, width]. A window with a NaN gives NaN.
template <concepts::ProductData In, concepts::ProductData Out>
void max_pool2d(const DeviceOrStream& on, const In& in, const Out& out, const PoolingOptions& options) {
  detail::conv::run_pooling("max_pool2d", on, detail::conv::Pooling::max, detail::as_view(in), out, options);
}
template <concepts::ProductData In, concepts::ProductData Out>
void max_pool2d(const In& in, const Out& out, const PoolingOptions& options) {
  ops::max_pool2d(out.device(), in, out, options);
}

/// The mean of each window, which is computed in f32.
template <concepts::ProductData In, concepts::ProductData Out>
void avg_pool2d(const DeviceOrStream& on, const In& in, const Out& out, const PoolingOptions& options) {
  using detail::conv::Pooling;
  detail::conv::run_pooling(
      "avg_pool2d", on, options.count_include_pad ? Pooling::average_with_padding : Pooling::average_without_padding,
      detail::as_view(in), out, options);
}
template <concepts::ProductData In, concepts::ProductData Out>
void avg_pool2d(const In& in, const Out& out, const PoolingOptions& options) {
  ops::avg_pool2d(out.device(), in, out, options);
}

template <class Unused = void>
detail::WrongArguments max_pool2d(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::max_pool2d takes (in, out, options): TensorViews of f16, bf16 or f32, and PoolingOptions "
                "such as {.window = 2}");
  return {};
}
CUBE_DETAIL_ALSO_WITH_OPTIONS(max_pool2d, PoolingOptions)

template <class Unused = void>
detail::WrongArguments avg_pool2d(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::avg_pool2d takes (in, out, options): TensorViews of f16, bf16 or f32, and PoolingOptions "
                "such as {.window = 2}");
  return {};
}
CUBE_DETAIL_ALSO_WITH_OPTIONS(avg_pool2d, PoolingOptions)

}  // namespace cube::ops
