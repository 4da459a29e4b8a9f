// The public functions softmax, layer_norm and rms_norm, which work along the last axis.
#pragma once

#include <cube/ops/map/overlap.hpp>
#include <cube/ops/norm/plan.hpp>
#include <limits>

namespace cube::ops {
namespace detail {

inline constexpr f64 default_epsilon = 1e-5;

/// The weight and the bias are null if there is none.
template <class In, class Weight, class Out>
void run_norm(const DeviceOrStream& on, Norm norm, f64 epsilon, const TensorView<In>& in,
              const TensorView<Weight>* weight, const std::type_identity_t<TensorView<Weight>>* bias, const Out& out) {
  const char* const name = norm == Norm::softmax ? "softmax" : norm == Norm::layer ? "layer_norm" : "rms_norm";
  if (is_reversed(out))
    return write_reversed(name, on, out, [&](const auto& to) { run_norm(on, norm, epsilon, in, weight, bias, to); });
  const auto to = output_view(name, out, in.shape());
  if (to.shape() != in.shape())
    refuse(name, "the input has the shape ", in.shape(), " and the output ", to.shape(), ". Give both the same");
  if (!(epsilon >= 0 && epsilon <= std::numeric_limits<f32>::max()))
    refuse(name, "epsilon is ", epsilon, ". Give a small number that is not negative, or none for 1e-5");
  // A view without axes is a row of one element.
  const Shape shape = in.rank() == 0 ? Shape{1} : in.shape();
  const auto checked_row = [&](const char* role, const TensorView<Weight>* given) {
    if (given == nullptr) return as_view(Buffer<Weight>());
    if (given->shape() != Shape{shape.back()}) {
      refuse(name, "the ", role, " has the shape ", given->shape(), ", but the input ", in.shape(), " needs [",
             shape.back(), "]. Give it one element for each along the last axis");
    }
    return unaliased(on, *given, to);
  };
  const TensorView<Weight> weight_row = checked_row("weight", weight), bias_row = checked_row("bias", bias);
  if (element_count(shape) == 0) return;
  const TensorView<In> from = unaliased_or_in_place(on, in, to);
  launch_norm(on, norm, epsilon, Layout(from).broadcast(shape).applied_to(from), weight_row, bias_row,
              Layout(to).broadcast(shape).applied_to(to));
}

template <class In, class Out>
void run_norm(const DeviceOrStream& on, Norm norm, f64 epsilon, const In& in, const Out& out) {
  run_norm<element_t<In>, element_t<In>>(on, norm, epsilon, as_view(in), nullptr, nullptr, out);
}

}  // namespace detail

// These compute in f32, or in f64 if the input or the output is that. A row may hold any finite numbers.

/// `exp(x - max) / sum` for each row. Minus infinity gives 0, unless the row has nothing else.
template <concepts::FloatData In, concepts::FloatData Out>
void softmax(const DeviceOrStream& on, const In& in, const Out& out) {
  detail::run_norm(on, detail::Norm::softmax, 0, in, out);
}
template <concepts::FloatData In, concepts::FloatData Out>
void softmax(const In& in, const Out& out) {
  ops::softmax(in.device(), in, out);
}

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias` for each row. Epsilon may be left out, and so may the weight
/// and the bias together.
template <concepts::FloatData In, concepts::FloatData Weight, concepts::DataLike<Weight> Bias, concepts::FloatData Out>
void layer_norm(const DeviceOrStream& on, const In& in, const Weight& weight, const Bias& bias, f64 epsilon,
                const Out& out) {
  const auto weight_view = detail::as_view(weight), bias_view = detail::as_view(bias);
  detail::run_norm(on, detail::Norm::layer, epsilon, detail::as_view(in), &weight_view, &bias_view, out);
}
template <concepts::FloatData In, concepts::FloatData Weight, concepts::DataLike<Weight> Bias, concepts::FloatData Out>
void layer_norm(const DeviceOrStream& on, const In& in, const Weight& weight, const Bias& bias, const Out& out) {
  ops::layer_norm(on, in, weight, bias, detail::default_epsilon, out);
}
template <concepts::FloatData In, concepts::FloatData Out>
void layer_norm(const DeviceOrStream& on, const In& in, f64 epsilon, const Out& out) {
  detail::run_norm(on, detail::Norm::layer, epsilon, in, out);
}
template <concepts::FloatData In, concepts::FloatData Out>
void layer_norm(const DeviceOrStream& on, const In& in, const Out& out) {
  ops::layer_norm(on, in, detail::default_epsilon, out);
}
/// Any of those, on the input's device.
template <concepts::FloatData In, class... Rest>
auto layer_norm(const In& in, const Rest&... rest) -> decltype(ops::layer_norm(in.device(), in, rest...)) {
  ops::layer_norm(in.device(), in, rest...);
}

/// `x / sqrt(mean of squares + epsilon) * weight` for each row. The weight and epsilon may each be left out.
template <concepts::FloatData In, concepts::FloatData Weight, concepts::FloatData Out>
void rms_norm(const DeviceOrStream& on, const In& in, const Weight& weight, f64 epsilon, const Out& out) {
  const auto weight_view = detail::as_view(weight);
  detail::run_norm(on, detail::Norm::rms, epsilon, detail::as_view(in), &weight_view, nullptr, out);
}
template <concepts::FloatData In, concepts::FloatData Weight, concepts::FloatData Out>
void rms_norm(const DeviceOrStream& on, const In& in, const Weight& weight, const Out& out) {
  ops::rms_norm(on, in, weight, detail::default_epsilon, out);
}
template <concepts::FloatData In, concepts::FloatData Out>
void rms_norm(const DeviceOrStream& on, const In& in, f64 epsilon, const Out& out) {
  detail::run_norm(on, detail::Norm::rms, epsilon, in, out);
}
template <concepts::FloatData In, concepts::FloatData Out>
void rms_norm(const DeviceOrStream& on, const In& in, const Out& out) {
  ops::rms_norm(on, in, detail::default_epsilon, out);
}
/// Any of those, on the input's device.
template <concepts::FloatData In, class... Rest>
auto rms_norm(const In& in, const Rest&... rest) -> decltype(ops::rms_norm(in.device(), in, rest...)) {
  ops::rms_norm(in.device(), in, rest...);
}

template <class Unused = void>
detail::WrongArguments softmax(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::softmax takes (in, out): Buffers or TensorViews of floats. Convert integers with "
                "ops::copy");
  return {};
}

template <class Unused = void>
detail::WrongArguments layer_norm(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::layer_norm takes (in, [weight, bias,] [epsilon,] out): Buffers or TensorViews of "
                "floats, and a host number. The weight and the bias must have the same element type");
  return {};
}

template <class Unused = void>
detail::WrongArguments rms_norm(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::rms_norm takes (in, [weight,] [epsilon,] out): Buffers or TensorViews of floats, and a "
                "host number");
  return {};
}

}  // namespace cube::ops
