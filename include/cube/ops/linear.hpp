// The public function linear: rows of input times packed weights, the product that dominates a model's inference.
#pragma once

#include <cube/ops/linear/launch.hpp>
#include <cube/ops/weights.hpp>
#include <optional>
#include <vector>

namespace cube::ops {
namespace detail {

/// The output as a view, after checking all shapes.
template <class Out>
auto linear_output(Shape x, const PackedMatrix& matrix, const Out& out, const std::vector<Shape>& extras) {
  if (x.empty() || x.back() != matrix.columns) {
    refuse("linear", "the input has the shape ", x, " and the weights ", matrix.shape(),
           ", which is [outputs, inputs]. Give the input a last axis of ", matrix.columns,
           ", or make the weights from the transposed matrix");
  }
  x.back() = matrix.rows;
  auto view = output_view("linear", out, x);
  if (view.shape() != x) {
    refuse("linear", "the product with weights of ", matrix.shape(), " has the shape ", x, ", and the output has ",
           view.shape(), ". Give it the product's shape");
  }
  check_broadcasts("linear", extras, x, " of the epilogue");
  return view;
}

/// Without a `forced` path, it takes the one that suits the target and the number of rows.
template <class X, class Out, class F, class... Extra>
void run_linear(const DeviceOrStream& on, std::optional<LinearPath> forced, const X& x, const Weights& weights,
                const Out& out, const F& epilogue, const Extra&... extras) {
  if (is_reversed(out))
    return write_reversed("linear", on, out,
                          [&](const auto& to) { run_linear(on, forced, x, weights, to, epilogue, extras...); });
  const PackedMatrix matrix = WeightsAccess::matrix(on, weights);
  check_devices("linear", on,
                {{"the input", x.device()},
                 device_of(weights),
                 {"the output", out.device()},
                 {"an input of the epilogue", extras.device()}...});
  const auto to = linear_output(shape_of_argument(x), matrix, out, {shape_of_argument(extras)...});
  if (to.size() == 0) return;
  const LinearPath path = forced.value_or(linear_path(on.target(), weights.format(), to.size() / matrix.rows));
  const auto on_stored = on_stored_inputs<element_t<Extra>...>(epilogue);
  if (path == LinearPath::gpu_matmul) {
    return linear_by_matmul(on, matrix, unaliased(on, as_view(x), to), on_stored, to,
                            unaliased_or_in_place(on, as_stored(extras), to)...);
  }
  using Erased = Epilogue<element_t<Out>, stored_t<element_t<Extra>>...>;
  launch_linear(on, {matrix.packing, path}, matrix, forward_input(on, as_view(x)),
                Erased::traced("ops_linear", on.target(), on_stored), to,
                unaliased_or_in_place(on, as_stored(extras), to)...);
}

}  // namespace detail

/// `out[..., n]` is the sum over k of `x[..., k] * weights[n, k]`.
///
/// `linear(x, weights, out, f, inputs...)` writes `f(sum, elements...)` instead, as `matmul` does.
template <concepts::ProductData X, concepts::ProductData Out, class... Epilogue>
requires concepts::EpilogueArguments<Epilogue...>
void linear(const DeviceOrStream& on, const X& x, const Weights& weights, const Out& out, const Epilogue&... epilogue) {
  if constexpr (sizeof...(Epilogue) == 0) {
    detail::run_linear(on, {}, x, weights, out, [](const auto& sum) { return sum; });
  } else {
    detail::run_linear(on, {}, x, weights, out, epilogue...);
  }
}
template <concepts::ProductData X, concepts::ProductData Out, class... Epilogue>
requires concepts::EpilogueArguments<Epilogue...>
void linear(const X& x, const Weights& weights, const Out& out, const Epilogue&... epilogue) {
  ops::linear(out.device(), x, weights, out, epilogue...);
}

template <class Unused = void>
detail::WrongArguments linear(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::linear takes (x, weights, out [, f, inputs...]): Weights, between Buffers or "
                "TensorViews of f16, bf16 or f32. The lambda takes the sum and one value for each input, and "
                "returns a scalar");
  return {};
}

}  // namespace cube::ops
