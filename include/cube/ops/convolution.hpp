// The public function conv2d: two-dimensional convolution, with a fused epilogue.
#pragma once

#include <cube/ops/convolution/launch.hpp>

namespace cube::ops {

/// These mean what they do in PyTorch.
struct ConvolutionOptions {
  HeightWidth stride = 1;
  HeightWidth padding = 0;   ///< zeros, on both sides of each axis
  HeightWidth dilation = 1;  ///< the distance between the pixels of a window
  i64 groups = 1;            ///< Each group of output channels sees only its own group of input channels.
};

namespace detail::conv {

inline Window convolution_window(const Shape& weights, const ConvolutionOptions& options) {
  if (weights.size() != 4) {
    refuse("conv2d", "the weights have the shape ", weights,
           ". Give them four axes: output channels, input channels of a group, height and width");
  }
  return checked_window("conv2d", {weights[2], weights[3]}, options.stride, options.padding, options.dilation);
}

/// It comes before the other checks of the input, which would blame the window or the weights for a wrong order of
/// axes.
inline void check_channel_axis(const Shape& in, const Shape& weights, i64 groups) {
  const u64 channels = weights[1] * static_cast<u64>(groups);
  if (groups < 1 || in.size() != 4 || in[1] == channels || in[3] != channels) return;
  refuse("conv2d", "the weights, of shape ", weights, ", take ", channels, " channels, but axis 1 of the input ", in,
         " has ", in[1], ". If the channels are its last axis, pass in.permute({0, 3, 1, 2}), which copies nothing");
}

}  // namespace detail::conv

/// The shape of the result of `conv2d`, for an input and weights of these shapes.
inline std::vector<u64> conv2d_shape(const std::vector<u64>& in, const std::vector<u64>& weights,
                                     const ConvolutionOptions& options = {}) {
  using namespace detail;
  const conv::Window window = conv::convolution_window(weights, options);
  conv::check_channel_axis(in, weights, options.groups);
  Shape result = conv::windowed_shape("conv2d", in, window);
  const auto groups = static_cast<u64>(options.groups);
  if (options.groups < 1 || in[1] % groups != 0 || weights[0] % groups != 0) {
    refuse("conv2d", "there are ", options.groups, " groups, for ", in[1], " input channels and ", weights[0],
           " output channels. Give a positive number that divides both");
  }
  if (weights[1] != in[1] / groups) {
    refuse("conv2d", "the input has the shape ", in, " and the weights have ", weights, ". With groups = ", groups,
           ", their second extent must be ", in[1] / groups);
  }
  result[1] = weights[0];
  return result;
}

namespace detail::conv {

template <class In, class Weight, class Out, class Function, class... Extra>
void run_convolution(const DeviceOrStream& on, const TensorView<In>& in, const TensorView<Weight>& weights,
                     const Out& out, const ConvolutionOptions& options, const Function& epilogue,
                     const TensorView<Extra>&... extras) {
  if (is_reversed(out))
    return write_reversed("conv2d", on, out,
                          [&](const auto& to) { run_convolution(on, in, weights, to, options, epilogue, extras...); });
  [[maybe_unused]] int input = 0;
  check_devices("conv2d", on,
                {{"the input", in.device()},
                 {"the tensor of weights", weights.device()},
                 {"the output", out.device()},
                 {message("input ", ++input, " of the epilogue"), extras.device()}...});
  const auto to = checked_output("conv2d", out, conv2d_shape(in.shape(), weights.shape(), options));
  check_broadcasts("conv2d", {extras.shape()...}, to.shape(), " of the epilogue");
  if (to.size() == 0) return;
  launch_convolution(on, convolution_window(weights.shape(), options), static_cast<u64>(options.groups), epilogue,
                     unaliased(on, in, to), unaliased(on, weights, to), to, unaliased_or_in_place(on, extras, to)...);
}

}  // namespace detail::conv

/// Convolves images of [n, channels, height, width] with weights of [output channels, channels / groups, height,
/// width], as PyTorch does. The sums are f32. Any strides will do, and those of channels-last are the fastest.
///
/// `conv2d(in, weights, out, options, f, inputs...)` writes `f(sum, elements...)` instead, with the inputs broadcast to
/// the output. So a bias has the shape [output channels, 1, 1].
template <concepts::ProductData In, concepts::ProductData Weights, concepts::ProductData Out>
void conv2d(const DeviceOrStream& on, const In& in, const Weights& weights, const Out& out,
            const ConvolutionOptions& options = {}) {
  using namespace detail;
  const auto identity = Epilogue<element_t<Out>>::stateless([](const auto& sum) { return sum; }, Bounds::unchecked);
  conv::run_convolution(on, as_view(in), as_view(weights), out, options, identity);
}
template <concepts::ProductData In, concepts::ProductData Weights, concepts::ProductData Out, class F, class... Extra>
requires concepts::EpilogueArguments<F, Extra...>
void conv2d(const DeviceOrStream& on, const In& in, const Weights& weights, const Out& out,
            const ConvolutionOptions& options, const F& f, const Extra&... inputs) {
  using namespace detail;
  using Erased = Epilogue<element_t<Out>, stored_t<element_t<Extra>>...>;
  conv::run_convolution(on, as_view(in), as_view(weights), out, options,
                        Erased::traced("ops_conv2d", on.target(), on_stored_inputs<element_t<Extra>...>(f)),
                        as_stored(inputs)...);
}
template <concepts::ProductData In, concepts::ProductData Weights, concepts::ProductData Out, class... Epilogue>
requires concepts::EpilogueArguments<Epilogue...>
void conv2d(const In& in, const Weights& weights, const Out& out, const ConvolutionOptions& options = {},
            const Epilogue&... epilogue) {
  ops::conv2d(out.device(), in, weights, out, options, epilogue...);
}

template <class Unused = void>
detail::WrongArguments conv2d(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::conv2d takes (in, weights, out [, options [, f, inputs...]]): TensorViews of f16, bf16 or "
                "f32, and ConvolutionOptions, which may be {}. The lambda takes the sum and one value for each input, "
                "and returns a scalar");
  return {};
}
CUBE_DETAIL_ALSO_WITH_OPTIONS(conv2d, ConvolutionOptions)

}  // namespace cube::ops
