// The geometry of a window that slides over images, which convolution and pooling share.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cube/ops/common/arguments.hpp>
#include <functional>
#include <limits>
#include <tuple>
#include <utility>

namespace cube::ops {

/// A number for each axis of an image. A single number stands for both.
struct HeightWidth {
  template <std::integral Integer>
  constexpr HeightWidth(Integer both) : HeightWidth(both, both) {}
  template <std::integral Height, std::integral Width>
  constexpr HeightWidth(Height height, Width width)
      : height(static_cast<i64>(height)), width(static_cast<i64>(width)) {}

  i64 height, width;
};

namespace detail::conv {

/// Kernels count the positions along an image's axis, padding included, in 32 bits.
inline constexpr i64 max_extent = std::numeric_limits<i32>::max();

/// A window along one axis. Its `size` elements are its *taps*.
struct WindowAxis {
  u32 size = 1, stride = 1, padding = 0, dilation = 1;

  /// The extent from the first tap to the last.
  u64 span() const { return u64{size - 1} * dilation + 1; }
  u64 padded(u64 extent) const { return extent + u64{2} * padding; }

  /// How many windows fit. With `rounds_up` the last may reach past the padding, unless it would also start there.
  u64 count_in(u64 extent, bool rounds_up) const {
    const u64 room = padded(extent) + (rounds_up ? stride - 1 : 0);
    if (room < span()) return 0;
    const u64 last = (room - span()) / stride;
    return rounds_up && last * stride >= extent + padding ? last : last + 1;
  }
};

struct Window {
  WindowAxis y, x;
};

inline Window checked_window(const char* name, HeightWidth size, HeightWidth stride, HeightWidth padding,
                             HeightWidth dilation) {
  const auto checked = [&](const char* what, HeightWidth given, i64 min) {
    if (std::min(given.height, given.width) < min || std::max(given.height, given.width) > max_extent) {
      refuse(name, "the ", what, " is ", given.height, " by ", given.width, ". Give numbers from ", min, " to ",
             max_extent);
    }
    return std::pair{static_cast<u32>(given.height), static_cast<u32>(given.width)};
  };
  Window window;
  std::tie(window.y.size, window.x.size) = checked("window", size, 1);
  std::tie(window.y.stride, window.x.stride) = checked("stride", stride, 1);
  std::tie(window.y.padding, window.x.padding) = checked("padding", padding, 0);
  std::tie(window.y.dilation, window.x.dilation) = checked("dilation", dilation, 1);
  return window;
}

/// The shape of a result that has one pixel for each place of the window, and the input's channels.
inline Shape windowed_shape(const char* name, const Shape& in, const Window& window, bool rounds_up = false) {
  if (in.size() != 4)
    refuse(name, "the input has the shape ", in, ". Give it four axes: images, channels, height and width");
  if (std::max({in[2], in[3], window.y.padded(in[2]), window.x.padded(in[3])}) > max_extent) {
    refuse(name, "the images are ", in[2], " by ", in[3], ", with a padding of ", window.y.padding, " by ",
           window.x.padding, ". Cut them into parts whose padded sides are at most ", max_extent);
  }
  Shape result{in[0], in[1], window.y.count_in(in[2], rounds_up), window.x.count_in(in[3], rounds_up)};
  if (result[2] == 0 || result[3] == 0) {
    refuse(name, "the window spans ", window.y.span(), " by ", window.x.span(), ", and the padded images are only ",
           window.y.padded(in[2]), " by ", window.x.padded(in[3]), ". Use a smaller window, or more padding");
  }
  return result;
}

/// The output as a view, after checking that it has the shape of the result.
template <class Out>
auto checked_output(const char* name, const Out& out, const Shape& result) {
  auto view = output_view(name, out, result);
  if (view.shape() != result) {
    refuse(name, "the result has the shape ", result, ", and the output has ", view.shape(),
           ". Give it the result's shape, and permute it for another layout");
  }
  return view;
}

/// Whether the channels of a pixel are nearer to each other in memory than neighbouring pixels are.
inline bool is_channels_last(const Layout& images) {
  const auto is_outer = [&](int axis) {
    return images.shape[axis] == 1 || is_inner_stride(images.strides[1], images.strides[axis]);
  };
  return images.shape[1] > 1 && is_outer(2) && is_outer(3);
}

/// The order in which a kernel takes the axes of an NCHW view. It is specialized for a last stride of 1, which on `cpu`
/// is what turns its accesses into vector loads and stores.
inline AxisOrder axis_order(bool channels_last) {
  return channels_last ? AxisOrder{0, 2, 3, 1} : AxisOrder{0, 1, 2, 3};
}

/// A scratch tensor of an NCHW shape, whose axes lie in memory in that order.
template <class T>
TensorView<T> scratch_images(const DeviceOrStream& on, const Shape& shape, bool channels_last) {
  if (!channels_last) return scratch_tensor<T>(on, shape);
  return scratch_tensor<T>(on, {shape[0], shape[2], shape[3], shape[1]}).permute({0, 3, 1, 2});
}

/// The coordinates of an element, in the order of the axes that its kernel takes.
using Position = std::array<Var<usize>, 4>;

template <class T>
auto element_at(const Tensor<T>& tensor, const Position& at) {
  return tensor(at[0], at[1], at[2], at[3]);
}

template <class T>
Position shape_of(const Tensor<T>& tensor) {
  return {tensor.shape(0), tensor.shape(1), tensor.shape(2), tensor.shape(3)};
}

/// Finishes one result, and writes it to the output.
using StoreResult = std::function<void(const Position& at, const Var<f32>& result)>;

}  // namespace detail::conv
}  // namespace cube::ops
