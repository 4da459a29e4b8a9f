// matmul: products of matrices, on the tensor cores where the target and the arguments allow.
#pragma once

#include <cube/autotune.hpp>
#include <cube/ops/matmul/arrange.hpp>
#include <cube/ops/matmul/columns.hpp>
#include <cube/ops/matmul/groups.hpp>
#include <cube/ops/matmul/planes.hpp>
#include <cube/ops/matmul/registers.hpp>
#include <initializer_list>
#include <string>
#include <tuple>
#include <vector>

namespace cube::ops {
namespace detail {

template <class A, class B, class Out>
concept Multiplies = Data<A> && Data<B> && Data<Out> && cube::detail::OneOf<element_t<A>, f16, bf16, f32> &&
    std::same_as<element_t<B>, element_t<A>> && cube::detail::OneOf<element_t<Out>, element_t<A>, f32>;

/// Nothing, or a lambda that takes a sum and an element of each input that follows it.
template <class... Epilogue>
inline constexpr bool is_epilogue = sizeof...(Epilogue) == 0;
template <class F, Data... Extra>
inline constexpr bool is_epilogue<F, Extra...> = Computes<F, f32, element_t<Extra>...>;

template <class T, class Out, class... Extra>
const auto& matmul_kernel(Bounds bounds) {
  const auto body = [](Comptime<Design<Out, Extra...>> design, Tensor<const T> a, Tensor<const T> b, Tensor<Out> out,
                       Tensor<const Extra>... extras) {
    const Product<T, Out> product(*design, a, b, out, extras...);
    if constexpr (sizeof(T) == 2) {
      if (product.tiling.path == Path::groups) return multiply_by_groups(product);
      if (product.tiling.path == Path::planes) return multiply_by_planes(product);
    }
    product.tiling.path == Path::columns ? multiply_by_columns(product) : multiply_in_registers(product);
  };
  return kernel_of("ops_matmul", body, bounds);
}

/// How the tiling is found: by rule, by timing, or as given.
struct Choice {
  bool is_tuned = false;
  const Tiling* tiling = nullptr;
};

inline cube::detail::tuning::TunerCore& matmul_tuner() {
  static cube::detail::tuning::TunerCore tuner = [] {
    std::vector<std::string> names;
    for (const Tiling& tiling : tilings) names.emplace_back(tiling.name);
    return cube::detail::tuning::TunerCore("ops::matmul", names, {});
  }();
  return tuner;
}

/// That of `precompile(target, ...)`, whose buffers may be on any device; else null.
inline const Target* named_target_of(const Queue& on) {
  return cube::detail::seam::named_target_of(*cube::detail::HostAccess::contents(on));
}

/// The arguments have rank 4, and the design lacks only its tiling.
template <class T, class Out, class... Extra>
void launch_matmul(const Queue& on, Choice choice, Design<Out, Extra...> design, TensorView<T> a, TensorView<T> b,
                   const TensorView<Out>& out, const TensorView<Extra>&... extras) {
  const Shape& shape = shape_of(out);
  const Device device = out.device();
  const Target* const named = named_target_of(on);
  const Target target = named != nullptr ? *named : device.target();
  Problem problem{target,          device.multiprocessors(), shape[0] * shape[1],
                  shape[row_axis], shape[column_axis],       sizeof(T) == 2};
  // From this size on, copying a factor costs less than doing without the tensor cores.
  constexpr u64 worth_copying = 128;
  const u64 depth = shape_of(a)[design.a.has_depth_last ? column_axis : row_axis];
  if (problem.has_halves && problem.target.has_async_copy() && !problem.is_processor() &&
      least(least(problem.rows, problem.columns), depth) >= worth_copying) {
    const Fit needed = problem.target.has_group_mma() ? Fit::nested : Fit::aligned;
    a = nested(on, a, needed), b = nested(on, b, needed);
  }
  problem.fit = fit_of(a) < fit_of(b) ? fit_of(b) : fit_of(a);
  design.a.has_vectors = Layout(a).has_vectors(4), design.b.has_vectors = Layout(b).has_vectors(4);
  design.store_width = Layout(out).has_vectors(4) ? 4 : Layout(out).has_vectors(2) ? 2 : 1;
  design.stores_tiles = fit_of(out) == Fit::nested && Layout(out).has_whole_runs(full_width<Out>);

  const auto run = [&](const Tiling& tiling, const Queue& queue, const auto&... tensors) {
    if (!problem.allows(tiling))
      cube::detail::fail<Unsupported>({"ops::matmul: ", tiling.name, " does not suit this target, type or alignment"});
    design.tiling = tiling;
    const u64 cubes = least(problem.tiles(tiling), tiling.path == Path::groups ? problem.multiprocessors : ~u64{0});
    queue.launch(matmul_kernel<T, Out, Extra...>(design.epilogue.bounds()), {.cubes = cubes, .units = tiling.units},
                 design, tensors...);
  };
  if (choice.tiling != nullptr) return run(*choice.tiling, on, a, b, out, extras...);
  if (!choice.is_tuned && named == nullptr) return run(problem.usual_tiling(), on, a, b, out, extras...);
  if (!choice.is_tuned) {
    // A target does not tell how many multiprocessors there are, so this compiles for any number.
    for (const Tiling* const tiling : problem.possible_tilings()) run(*tiling, on, a, b, out, extras...);
    return;
  }
  // What the sizes do not tell is part of the key as well.
  const auto candidate = [&](std::size_t k, const Stream& stream, Fit, bool, bool, const auto&... tensors) {
    run(tilings[k], stream, tensors...);
  };
  cube::detail::tuning::run(matmul_tuner(), on, candidate, problem.fit, design.a.has_depth_last,
                            design.b.has_depth_last, a, b, out, extras...);
}

template <class T, class Out, class... Extra>
void multiply_views(const Queue& on, Choice choice, const Function<Out, f32, Extra...>& epilogue, TensorView<T> a,
                    TensorView<T> b, const TensorView<Out>& out, const TensorView<Extra>&... extras) {
  const Shape& shape = shape_of(out);
  std::vector<Stack> stacks{{Layout(a), shape, false},
                            {Layout(b), shape, false},
                            {Layout(out), shape, false},
                            {Layout(extras), shape, true}...};
  // The kernels write along rows. The transposed output is the product of the transposed factors, swapped.
  if (stacks[2].is_column_major()) {
    for (Stack& stack : stacks) stack.transpose();
    std::swap(stacks[0], stacks[1]);
    std::swap(a, b);
  }
  const bool is_a_turned = stacks[0].is_column_major(), is_b_turned = stacks[1].is_column_major();
  if (is_a_turned) stacks[0].transpose();
  if (is_b_turned) stacks[1].transpose();
  merge_batches(stacks);
  for_each_launch(stacks, [&](const std::vector<Stack>& own) {
    [&]<std::size_t... k>(std::index_sequence<k...>) {
      const auto form_of = [](const Layout& matrix) {
        return ExtraForm{matrix.strides[0] != 0, matrix.strides[1] != 0};
      };
      static_cast<void>(form_of);
      launch_matmul<T, Out, Extra...>(
          on, choice,
          {{}, {!is_a_turned, false}, {is_b_turned, false}, 1, false, epilogue, {form_of(own[3 + k].matrix)...}},
          own[0].over(a), own[1].over(b), own[2].over(out), own[3 + k].over(extras)...);
    }
    (std::index_sequence_for<Extra...>());
  });
}

/// Otherwise the error would be about a kernel's arguments, which are not the caller's.
inline void expect_on_device(const Queue& on, std::initializer_list<Device> of_arguments) {
  namespace seam = cube::detail::seam;
  const std::string& own = seam::name_of(seam::device_of(*cube::detail::HostAccess::contents(on)));
  if (named_target_of(on) != nullptr) return;
  constexpr const char* names[] = {"a", "b", "the output"};
  std::size_t k = 0;
  for (const Device& device : of_arguments) {
    if (device.name() != own) {
      refuse("matmul",
             {k < 3 ? names[k] : cube::detail::text({"input ", k - 2, " of the epilogue"}), " is on the device ",
              device.name(), ", and the work goes to ", own, ". Copy it to a buffer there first"});
    }
    ++k;
  }
}

/// The output, once all shapes are known to fit.
template <class Out>
auto product_output(const Shape& a, const Shape& b, const Out& out, const std::vector<Shape>& extras) {
  const Shape shape = product_shape(a, b);
  auto view = output_view("matmul", out, shape);
  if (shape_of(view) != shape) {
    refuse("matmul", {list_text(a), " times ", list_text(b), " has the shape ", list_text(shape),
                      ", and the output has ", shape_text(view), ". Give it the product's shape"});
  }
  for (std::size_t k = 0; k < extras.size(); ++k) {
    if (broadcasts_to(extras[k], shape)) continue;
    refuse("matmul", {"input ", k + 1, " of the epilogue has the shape ", list_text(extras[k]),
                      ", which does not broadcast to the output's ", list_text(shape),
                      ". Matched from the last axis, each extent must be the output's or 1"});
  }
  return view;
}

template <class A, class B, class Out>
void run_matmul(const Queue& on, Choice choice, const A& a, const B& b, const Out& out) {
  expect_on_device(on, {a.device(), b.device(), out.device()});
  const auto to = product_output(input_shape(a), input_shape(b), out, {});
  if (count_of(shape_of(to)) == 0) return;
  multiply_views(on, choice, Function<element_t<Out>, f32>::fixed([](const auto& sum) { return sum; }),
                 apart_from(on, as_view(a), to), apart_from(on, as_view(b), to), to);
}

template <class A, class B, class Out, class F, class... Extra>
void run_matmul(const Queue& on, Choice choice, const A& a, const B& b, const Out& out, const F& epilogue,
                const Extra&... extras) {
  expect_on_device(on, {a.device(), b.device(), out.device(), extras.device()...});
  const auto to = product_output(input_shape(a), input_shape(b), out, {input_shape(extras)...});
  if (count_of(shape_of(to)) == 0) return;
  const auto on_stored = [&](const Var<f32>& sum, const Var<stored_t<element_t<Extra>>>&... x) {
    return epilogue(Var<f32>(sum), Var<element_t<Extra>>(cast<element_t<Extra>>(x))...);
  };
  using Erased = Function<element_t<Out>, f32, stored_t<element_t<Extra>>...>;
  multiply_views(on, choice, Erased::traced("ops_matmul", out.device().target(), on_stored),
                 apart_from(on, as_view(a), to), apart_from(on, as_view(b), to), to,
                 apart_or_in_place(on, stored(extras), to)...);
}

}  // namespace detail

/// `out = a * b` for the last two axes, summed in f32. The axes before those count matrices, and are broadcast.
///
/// `matmul(a, b, out, f, inputs...)` writes `f(sum, elements...)` instead, with the inputs broadcast to the output.
template <class A, class B, class Out, class... Epilogue>
requires detail::Multiplies<A, B, Out> && detail::is_epilogue<Epilogue...>
void matmul(const detail::Queue& on, const A& a, const B& b, const Out& out, const Epilogue&... epilogue) {
  detail::run_matmul(on, {}, a, b, out, epilogue...);
}
template <class A, class B, class Out, class... Epilogue>
requires detail::Multiplies<A, B, Out> && detail::is_epilogue<Epilogue...>
void matmul(const A& a, const B& b, const Out& out, const Epilogue&... epilogue) {
  detail::run_matmul(out.device(), {}, a, b, out, epilogue...);
}

/// The same, with the tiling that is the fastest for such arguments on this device, as a Tuner finds it.
template <class A, class B, class Out, class... Epilogue>
requires detail::Multiplies<A, B, Out> && detail::is_epilogue<Epilogue...>
void tuned_matmul(const detail::Queue& on, const A& a, const B& b, const Out& out, const Epilogue&... epilogue) {
  detail::run_matmul(on, {.is_tuned = true}, a, b, out, epilogue...);
}
template <class A, class B, class Out, class... Epilogue>
requires detail::Multiplies<A, B, Out> && detail::is_epilogue<Epilogue...>
void tuned_matmul(const A& a, const B& b, const Out& out, const Epilogue&... epilogue) {
  detail::run_matmul(out.device(), {.is_tuned = true}, a, b, out, epilogue...);
}

}  // namespace cube::ops
