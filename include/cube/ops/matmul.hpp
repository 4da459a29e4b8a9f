// matmul: products of matrices, on the tensor cores where the target and the arguments allow.
#pragma once

#include <cube/ops/epilogue.hpp>
#include <cube/ops/matmul/arrange.hpp>
#include <cube/ops/placement.hpp>
#include <vector>

namespace cube::ops {
namespace detail {

template <class A, class B, class Out>
concept Multiplies = RealData<A> && RealData<B> && RealData<Out>;

/// Nothing, or a lambda that takes a sum and an element of each input that follows it.
template <class... Epilogue>
inline constexpr bool is_epilogue = sizeof...(Epilogue) == 0;
template <class F, Data... Extra>
inline constexpr bool is_epilogue<F, Extra...> = Computes<F, f32, element_t<Extra>...>;

/// The output, once all shapes are known to fit.
template <class Out>
auto product_output(const Shape& a, const Shape& b, const Out& out, const std::vector<Shape>& extras) {
  const Shape shape = gemm::product_shape(a, b);
  auto view = output_view("matmul", out, shape);
  if (shape_of(view) != shape) {
    refuse("matmul", {list_text(a), " times ", list_text(b), " has the shape ", list_text(shape),
                      ", and the output has ", shape_text(view), ". Give it the product's shape"});
  }
  check_epilogue_shapes("matmul", extras, shape);
  return view;
}

template <class Choice, class A, class B, class Out>
void run_matmul(const DeviceOrStream& on, const Choice& choice, const A& a, const B& b, const Out& out) {
  check_placement("matmul", on, {{"a", a.device()}, {"b", b.device()}, {"the output", out.device()}});
  const auto to = product_output(input_shape(a), input_shape(b), out, {});
  if (count_of(shape_of(to)) == 0) return;
  gemm::multiply_views(on, choice, Function<element_t<Out>, f32>::fixed([](const auto& sum) { return sum; }),
                       apart_from(on, as_view(a), to), apart_from(on, as_view(b), to), to);
}

template <class Choice, class A, class B, class Out, class F, class... Extra>
void run_matmul(const DeviceOrStream& on, const Choice& choice, const A& a, const B& b, const Out& out,
                const F& epilogue, const Extra&... extras) {
  [[maybe_unused]] int input = 0;
  check_placement("matmul", on,
                  {{"a", a.device()},
                   {"b", b.device()},
                   {"the output", out.device()},
                   {cube::detail::text({"input ", ++input, " of the epilogue"}), extras.device()}...});
  const auto to = product_output(input_shape(a), input_shape(b), out, {input_shape(extras)...});
  if (count_of(shape_of(to)) == 0) return;
  const auto on_stored = on_stored_inputs<element_t<Extra>...>(epilogue);
  using Erased = Function<element_t<Out>, f32, stored_t<element_t<Extra>>...>;
  gemm::multiply_views(on, choice, Erased::traced("ops_matmul", out.device().target(), on_stored),
                       apart_from(on, as_view(a), to), apart_from(on, as_view(b), to), to,
                       apart_or_in_place(on, stored(extras), to)...);
}

}  // namespace detail

/// `out = a * b` for the last two axes, summed in f32. The axes before those count matrices, and are broadcast.
///
/// `matmul(a, b, out, f, inputs...)` writes `f(sum, elements...)` instead, with the inputs broadcast to the output.
template <class A, class B, class Out, class... Epilogue>
requires detail::Multiplies<A, B, Out> && detail::is_epilogue<Epilogue...>
void matmul(const DeviceOrStream& on, const A& a, const B& b, const Out& out, const Epilogue&... epilogue) {
  detail::run_matmul(on, detail::gemm::Modelled(), a, b, out, epilogue...);
}
template <class A, class B, class Out, class... Epilogue>
requires detail::Multiplies<A, B, Out> && detail::is_epilogue<Epilogue...>
void matmul(const A& a, const B& b, const Out& out, const Epilogue&... epilogue) {
  detail::run_matmul(out.device(), detail::gemm::Modelled(), a, b, out, epilogue...);
}

/// The same, with the tiling that is the fastest for such arguments on this device, as a Tuner finds it.
template <class A, class B, class Out, class... Epilogue>
requires detail::Multiplies<A, B, Out> && detail::is_epilogue<Epilogue...>
void tuned_matmul(const DeviceOrStream& on, const A& a, const B& b, const Out& out, const Epilogue&... epilogue) {
  detail::run_matmul(on, detail::gemm::Timed(), a, b, out, epilogue...);
}
template <class A, class B, class Out, class... Epilogue>
requires detail::Multiplies<A, B, Out> && detail::is_epilogue<Epilogue...>
void tuned_matmul(const A& a, const B& b, const Out& out, const Epilogue&... epilogue) {
  detail::run_matmul(out.device(), detail::gemm::Timed(), a, b, out, epilogue...);
}

}  // namespace cube::ops
