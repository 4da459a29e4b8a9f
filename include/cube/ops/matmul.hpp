// The public functions matmul and tuned_matmul: matrix products, on the tensor cores where the target and the
// arguments allow.
#pragma once

#include <cube/ops/map/overlap.hpp>
#include <cube/ops/matmul/batching.hpp>

namespace cube::concepts {

/// Two operands that `matmul` multiplies, and an output for their sums.
template <class A, class B, class Out>
concept MatmulData = (ProductData<A> && ProductData<B> && ProductData<Out>) ||
                     (DataOf<A, e4m3, e5m2> && DataOf<B, e4m3, e5m2> && FloatData<Out>) ||
                     (DataOf<A, f64> && DataOf<B, f64> && FloatData<Out>) ||
                     (DataOf<A, i8, u8> && DataLike<B, A> && NumberData<Out>);

/// Those, followed by nothing or by an epilogue and its inputs. Without one, no integer sum is cut short.
template <class A, class B, class Out, class... Epilogue>
concept MatmulArguments = MatmulData<A, B, Out> &&
    ops::detail::is_epilogue<tiles::sum_t<typename A::value_type>, Epilogue...> &&
    (sizeof...(Epilogue) != 0 || !DataOf<Out, i8, u8, i16, u16>);

}  // namespace cube::concepts

namespace cube::ops {
namespace detail {

/// The shape of `a` times `b`.
inline Shape product_shape(const Shape& a, const Shape& b) {
  const auto refuse_both = [&](const char* reason) {
    refuse("matmul", "a has the shape ", a, " and b has ", b, ". ", reason);
  };
  if (a.size() < 2 || b.size() < 2) refuse_both("Each needs a rank of 2 or more: write buffer.view({rows, columns})");
  if (a.back() != b.end()[-2]) refuse_both("The columns of a must be as many as the rows of b");
  const Shape a_batch(a.begin(), a.end() - 2), b_batch(b.begin(), b.end() - 2);
  Shape shape = common_shape({a_batch, b_batch});
  if (!broadcasts_to(a_batch, shape) || !broadcasts_to(b_batch, shape))
    refuse_both("Before the last two axes, their extents must be equal or 1");
  shape.insert(shape.end(), {a.end()[-2], b.back()});
  return shape;
}

/// The output as a view, after checking the devices and the shapes of all arguments.
template <class A, class B, class Out, class... Extra>
auto matmul_output(const DeviceOrStream& on, const A& a, const B& b, const Out& out, const Extra&... extras) {
  [[maybe_unused]] int input = 0;
  check_devices("matmul", on,
                {{"a", a.device()},
                 {"b", b.device()},
                 {"the output", out.device()},
                 {message("input ", ++input, " of the epilogue"), extras.device()}...});
  const Shape a_shape = shape_of_argument(a), b_shape = shape_of_argument(b), shape = product_shape(a_shape, b_shape);
  auto view = output_view("matmul", out, shape);
  if (view.shape() != shape) {
    refuse("matmul", a_shape, " times ", b_shape, " has the shape ", shape, ", and the output has ", view.shape(),
           ". Give it the product's shape");
  }
  check_broadcasts("matmul", {shape_of_argument(extras)...}, shape, " of the epilogue");
  return view;
}

/// `choose` picks the tiling and launches it: see matmul/launch.hpp.
template <class Chooser, class A, class B, class Out>
void run_matmul(const DeviceOrStream& on, const Chooser& choose, const A& a, const B& b, const Out& out) {
  if (is_reversed(out))
    return write_reversed("matmul", on, out, [&](const auto& to) { run_matmul(on, choose, a, b, to); });
  const auto to = matmul_output(on, a, b, out);
  if (to.size() == 0) return;
  using Erased = EpilogueOf<tiles::sum_t<element_t<A>>, element_t<Out>>;
  gemm::multiply_batched(on, choose, Erased::stateless([](const auto& sum) { return sum; }, Bounds::unchecked),
                         unaliased(on, as_view(a), to), unaliased(on, as_view(b), to), to);
}

template <class Chooser, class A, class B, class Out, class F, class... Extra>
void run_matmul(const DeviceOrStream& on, const Chooser& choose, const A& a, const B& b, const Out& out,
                const F& epilogue, const Extra&... extras) {
  if (is_reversed(out))
    return write_reversed("matmul", on, out,
                          [&](const auto& to) { run_matmul(on, choose, a, b, to, epilogue, extras...); });
  const auto to = matmul_output(on, a, b, out, extras...);
  if (to.size() == 0) return;
  using Erased = EpilogueOf<tiles::sum_t<element_t<A>>, element_t<Out>, stored_t<element_t<Extra>>...>;
  gemm::multiply_batched(on, choose,
                         Erased::traced("ops_matmul", on.target(), on_stored_inputs<element_t<Extra>...>(epilogue)),
                         unaliased(on, as_view(a), to), unaliased(on, as_view(b), to), to,
                         unaliased_or_in_place(on, as_stored(extras), to)...);
}

}  // namespace detail

/// `out = a * b` for the last two axes. The axes before those count matrices, and are broadcast. The sums are f64 for
/// f64, i32 for integers, and otherwise f32.
///
/// `matmul(a, b, out, f, inputs...)` writes `f(sum, elements...)` instead, with the inputs broadcast to the output.
template <class A, class B, class Out, class... Epilogue>
requires concepts::MatmulArguments<A, B, Out, Epilogue...>
void matmul(const DeviceOrStream& on, const A& a, const B& b, const Out& out, const Epilogue&... epilogue) {
  detail::run_matmul(on, detail::gemm::ByCostModel(), a, b, out, epilogue...);
}
template <class A, class B, class Out, class... Epilogue>
requires concepts::MatmulArguments<A, B, Out, Epilogue...>
void matmul(const A& a, const B& b, const Out& out, const Epilogue&... epilogue) {
  ops::matmul(out.device(), a, b, out, epilogue...);
}

template <class Unused = void>
detail::WrongArguments matmul(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::matmul takes (a, b, out [, f, inputs...]): TensorViews of f16, bf16 or f32; or two of fp8 "
                "or two of f64, with floats as out; or two of i8 or two of u8, with i32 or floats as out. The lambda "
                "takes the sum and one value for each input, and returns a scalar");
  return {};
}

/// The same, with the tiling that a Tuner finds to be the fastest for such arguments on this device.
template <class A, class B, class Out, class... Epilogue>
requires concepts::MatmulArguments<A, B, Out, Epilogue...>
void tuned_matmul(const DeviceOrStream& on, const A& a, const B& b, const Out& out, const Epilogue&... epilogue) {
  detail::run_matmul(on, detail::gemm::ByTuner(), a, b, out, epilogue...);
}
template <class A, class B, class Out, class... Epilogue>
requires concepts::MatmulArguments<A, B, Out, Epilogue...>
void tuned_matmul(const A& a, const B& b, const Out& out, const Epilogue&... epilogue) {
  ops::tuned_matmul(out.device(), a, b, out, epilogue...);
}

template <class Unused = void>
detail::WrongArguments tuned_matmul(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::tuned_matmul takes (a, b, out [, f, inputs...]): TensorViews of f16, bf16 or f32; or two "
                "of fp8 or two of f64, with floats as out; or two of i8 or two of u8, with i32 or floats as out. The "
                "lambda takes the sum and one value for each input, and returns a scalar");
  return {};
}

}  // namespace cube::ops
