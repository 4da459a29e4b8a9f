// softmax, layer_norm and rms_norm, over the last axis.
#pragma once

#include <concepts>
#include <cube/ops/elementwise.hpp>
#include <cube/ops/normalization.hpp>
#include <limits>

namespace cube::ops {
namespace detail {

inline constexpr f64 default_epsilon = 1e-5;

template <class Bias, class Weight>
concept BiasFor = FloatData<Bias> && std::same_as<element_t<Bias>, element_t<Weight>>;

template <class In, class Weight, class Out>
void normalize(const DeviceOrStream& on, Norm norm, f64 epsilon, const TensorView<In>& in,
               const TensorView<Weight>* weight, const TensorView<Weight>* bias, const Out& out) {
  const char* const name = norm == Norm::softmax ? "softmax" : norm == Norm::layer ? "layer_norm" : "rms_norm";
  const auto to = output_view(name, out, shape_of(in));
  if (shape_of(to) != shape_of(in))
    refuse(name,
           {"the input has the shape ", shape_text(in), " and the output ", shape_text(to), ". Give both the same"});
  if (!(epsilon >= 0 && epsilon <= std::numeric_limits<f32>::max())) {
    refuse(name, {"epsilon is ", cube::detail::Number(epsilon).to_text(6),
                  ". Give a small number that is not negative, or none for 1e-5"});
  }
  // A view without axes is a row of one.
  const Shape shape = in.rank() == 0 ? Shape{1} : shape_of(in);
  const auto row = [&](const char* role, const TensorView<Weight>* given) {
    if (given == nullptr) return as_view(Buffer<Weight>());
    if (shape_of(*given) != Shape{shape.back()}) {
      refuse(name, {"the ", role, " has the shape ", shape_text(*given), ", but the input ", shape_text(in), " needs [",
                    shape.back(), "]. Give it one element for each along the last axis"});
    }
    return apart_from(on, *given, to);
  };
  const TensorView<Weight> factors = row("weight", weight), terms = row("bias", bias);
  if (count_of(shape) == 0) return;
  const TensorView<In> from = apart_or_in_place(on, in, to);
  run_normalization(on, norm, epsilon, Layout(from).broadcast(shape).over(from), factors, terms,
                    Layout(to).broadcast(shape).over(to));
}

template <class In, class Out>
void normalize(const DeviceOrStream& on, Norm norm, f64 epsilon, const In& in, const Out& out) {
  normalize<element_t<In>, element_t<In>>(on, norm, epsilon, as_view(in), nullptr, nullptr, out);
}

}  // namespace detail

// These compute in f32, or in f64 if the input or the output is that. A row may hold any finite numbers.

/// `exp(x - max) / sum` for each row. Minus infinity gives 0, unless the row has nothing else.
template <detail::FloatData In, detail::FloatData Out>
void softmax(const DeviceOrStream& on, const In& in, const Out& out) {
  detail::normalize(on, detail::Norm::softmax, 0, in, out);
}

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias` for each row. Epsilon may be left out, and so may the weight
/// and the bias together.
template <detail::FloatData In, detail::FloatData Weight, detail::BiasFor<Weight> Bias, detail::FloatData Out>
void layer_norm(const DeviceOrStream& on, const In& in, const Weight& weight, const Bias& bias, f64 epsilon,
                const Out& out) {
  const auto factors = detail::as_view(weight), terms = detail::as_view(bias);
  detail::normalize(on, detail::Norm::layer, epsilon, detail::as_view(in), &factors, &terms, out);
}
template <detail::FloatData In, detail::FloatData Weight, detail::BiasFor<Weight> Bias, detail::FloatData Out>
void layer_norm(const DeviceOrStream& on, const In& in, const Weight& weight, const Bias& bias, const Out& out) {
  ops::layer_norm(on, in, weight, bias, detail::default_epsilon, out);
}
template <detail::FloatData In, detail::FloatData Out>
void layer_norm(const DeviceOrStream& on, const In& in, f64 epsilon, const Out& out) {
  detail::normalize(on, detail::Norm::layer, epsilon, in, out);
}
template <detail::FloatData In, detail::FloatData Out>
void layer_norm(const DeviceOrStream& on, const In& in, const Out& out) {
  ops::layer_norm(on, in, detail::default_epsilon, out);
}

/// `x / sqrt(mean of squares + epsilon) * weight` for each row. The weight and epsilon may each be left out.
template <detail::FloatData In, detail::FloatData Weight, detail::FloatData Out>
void rms_norm(const DeviceOrStream& on, const In& in, const Weight& weight, f64 epsilon, const Out& out) {
  const auto factors = detail::as_view(weight);
  detail::normalize(on, detail::Norm::rms, epsilon, detail::as_view(in), &factors, decltype (&factors)(), out);
}
template <detail::FloatData In, detail::FloatData Weight, detail::FloatData Out>
void rms_norm(const DeviceOrStream& on, const In& in, const Weight& weight, const Out& out) {
  ops::rms_norm(on, in, weight, detail::default_epsilon, out);
}
template <detail::FloatData In, detail::FloatData Out>
void rms_norm(const DeviceOrStream& on, const In& in, f64 epsilon, const Out& out) {
  detail::normalize(on, detail::Norm::rms, epsilon, in, out);
}
template <detail::FloatData In, detail::FloatData Out>
void rms_norm(const DeviceOrStream& on, const In& in, const Out& out) {
  ops::rms_norm(on, in, detail::default_epsilon, out);
}

// The same on the input's device.
template <detail::FloatData In, detail::FloatData Out>
void softmax(const In& in, const Out& out) {
  ops::softmax(in.device(), in, out);
}
template <detail::FloatData In, class... Rest>
auto layer_norm(const In& in, const Rest&... rest) -> decltype(ops::layer_norm(in.device(), in, rest...)) {
  ops::layer_norm(in.device(), in, rest...);
}
template <detail::FloatData In, class... Rest>
auto rms_norm(const In& in, const Rest&... rest) -> decltype(ops::rms_norm(in.device(), in, rest...)) {
  ops::rms_norm(in.device(), in, rest...);
}

}  // namespace cube::ops
