// Plans and launches a matmul whose arguments have rank 4.
#pragma once

#include <cube/autotune.hpp>
#include <cube/ops/map.hpp>
#include <cube/ops/matmul/amx.hpp>
#include <cube/ops/matmul/cpu.hpp>
#include <cube/ops/matmul/cpu_gemv.hpp>
#include <cube/ops/matmul/gemv.hpp>
#include <cube/ops/matmul/mma.hpp>
#include <cube/ops/matmul/plan.hpp>
#include <cube/ops/matmul/simt.hpp>
#include <cube/ops/matmul/split_k.hpp>
#include <cube/ops/matmul/wgmma.hpp>
#include <cube/ops/placement.hpp>
#include <string>
#include <vector>

namespace cube::ops::detail::gemm {

/// The tensor cores take two operands of one type, and would round an f32.
template <class A, class B>
inline constexpr bool suits_tensor_cores = std::is_same_v<A, B> && sizeof(A) == 2;

enum class MatmulPass : u8 { multiply, add_partial_sums };

/// One Kernel serves all paths and both passes, since each further one would lengthen the user's build.
template <class A, class B, class Out, class... Extra>
const auto& matmul_kernel(Bounds bounds) {
  const auto body = [](Comptime<MatmulPass> pass, Comptime<KernelForm> form,
                       Comptime<OutputForm<Out, Extra...>> output_form, Tensor<const A> a, Tensor<const B> b,
                       Tensor<Out> out, Array<f32> partial_sums, Var<usize> tile_rows, Var<usize> tile_columns,
                       Var<usize> whole_tiles, Var<usize> split_tiles, Var<usize> splits, Var<usize> split_depth,
                       Tensor<const Extra>... extras) {
    const Output<Out> output(*output_form, out, extras...);
    const Product<A, B> product{*form,
                                {Role::a, form->a, a},
                                {Role::b, form->b, b},
                                {tile_rows, tile_columns, whole_tiles, split_tiles, splits, split_depth, partial_sums},
                                {out.shape(0), out.shape(1), out.shape(row_axis), out.shape(column_axis)},
                                output.destination()};
    if (*pass == MatmulPass::add_partial_sums) return add_partial_sums(product);
    if constexpr (suits_tensor_cores<A, B>) {
      if (form->tiling.path == Path::wgmma) return multiply_wgmma(product, output);
      if (form->tiling.path == Path::mma) return multiply_mma(product);
    }
    switch (form->tiling.path) {
      case Path::dot: return multiply_dot(product);
      case Path::axpy: return multiply_axpy(product);
      case Path::cpu: return multiply_cpu(product);
      case Path::cpu_dot: return multiply_cpu_dot(product);
      case Path::cpu_axpy: return multiply_cpu_axpy(product);
      default: return multiply_simt(product);
    }
  };
  return kernel_of("ops_matmul", body, bounds);
}

/// Without the facts that its path does not use, which would only multiply the specializations.
inline KernelForm kernel_form(const Plan& plan, OperandForm a, OperandForm b) {
  const u32 max_width = plan.tiling->is_gemv() ? 8 : plan.tiling->path == Path::simt ? 4 : 1;
  a.vector_width = std::min(a.vector_width, max_width), b.vector_width = std::min(b.vector_width, max_width);
  return {*plan.tiling, a, b, plan.is_split(), plan.is_long};
}

inline Launch launch_of(const Problem& problem, const Plan& plan, MatmulPass pass) {
  const Tiling& tiling = *plan.tiling;
  if (pass == MatmulPass::add_partial_sums) {
    return {
        .cubes = divide_up(plan.tile_rows * plan.tile_columns, adding_units * adding_width(tiling)) * plan.split_tiles,
        .units = adding_units};
  }
  const u64 items = plan.whole_tiles + plan.split_items();
  return {.cubes = tiling.path == Path::wgmma ? std::min(items, plan.wave(problem)) : items,
          .units = problem.is_on_cpu() ? RegisterTile(tiling, problem.target).units : tiling.units};
}

/// A matmul that lacks only its plan.
template <class A, class B, class Out, class... Extra>
struct MatmulCall {
  Problem problem;
  OperandForm a_form;
  OutputForm<Out, Extra...> output_form;

  bool is_for_amx() const { return amx_takes<A, B> && suits_amx(problem); }

  /// Gives `use` the kernel, the Launch and the arguments of each pass.
  template <class Use>
  void for_each_pass(const Plan& plan, const Use& use, const Buffer<f32>& partial_sums, const TensorView<A>& a,
                     const TensorView<B>& b, const TensorView<Out>& out, const TensorView<Extra>&... extras) const {
    OutputForm<Out, Extra...> used = output_form;
    used.has_tensor_map &= plan.tiling->path == Path::wgmma;
    if (plan.tiling->is_gemv() || plan.tiling->is_for_cpu()) used.vector_width = 1;
    for (const MatmulPass pass : {MatmulPass::multiply, MatmulPass::add_partial_sums}) {
      use(matmul_kernel<A, B, Out, Extra...>(used.epilogue.bounds()), launch_of(problem, plan, pass), pass,
          kernel_form(plan, a_form, problem.b), used, a, b, out, partial_sums, plan.tile_rows, plan.tile_columns,
          plan.whole_tiles, plan.split_tiles, plan.splits, plan.split_depth, extras...);
      if (!plan.is_split()) return;
    }
  }

  void run_plan(const DeviceOrStream& on, const Plan& plan, const TensorView<A>& a, const TensorView<B>& b,
                const TensorView<Out>& out, const TensorView<Extra>&... extras) const {
    const auto launch = [&](const auto&... arguments) { on.launch(arguments...); };
    for_each_pass(plan, launch, scratch_buffer<f32>(on, plan.partial_sums()), a, b, out, extras...);
  }

  /// With the given tiling, or else with the cheapest. A named target does not tell how many multiprocessors there are,
  /// so for one this compiles the kernels for any number.
  void run(const DeviceOrStream& on, bool is_for_named_target, const Tiling* tiling, const TensorView<A>& a,
           const TensorView<B>& b, const TensorView<Out>& out, const TensorView<Extra>&... extras) const {
    if constexpr (amx_takes<A, B>) {
      if (tiling == nullptr && is_for_amx())
        return launch_amx(on, problem, a_form.has_depth_last, output_form, a, b, out, extras...);
    }
    if (tiling != nullptr && !problem.allows(*tiling)) {
      cube::detail::fail<Unsupported>(
          {"ops::matmul: ", tiling->name, " does not suit this target, shape, type or alignment"});
    }
    if (is_for_named_target) {
      for (const Plan& plan : possible_plans(problem, tiling)) run_plan(on, plan, a, b, out, extras...);
    } else {
      run_plan(on, tiling != nullptr ? plan_for(problem, *tiling) : plan_for(problem), a, b, out, extras...);
    }
  }
};

/// How the tiling is found: by the cost model, unless one is given.
struct Modelled {
  const Tiling* tiling = nullptr;

  template <class Call, class... Views>
  void operator()(const DeviceOrStream& on, bool is_for_named_target, const Call& call, const Views&... views) const {
    call.run(on, is_for_named_target, tiling, views...);
  }
};

/// Or by timing them all. It is a type of its own, so that only its users compile the tuner.
struct Timed {
  static cube::detail::tuning::TunerCore& tuner() {
    return made_once([] {
      std::vector<std::string> names;
      for (const Tiling& tiling : tilings) names.emplace_back(tiling.name);
      return cube::detail::tuning::TunerCore("ops::matmul", names, {});
    });
  }

  template <class Call, class... Views>
  void operator()(const DeviceOrStream& on, bool is_for_named_target, const Call& call, const Views&... views) const {
    if (call.is_for_amx()) return call.run(on, is_for_named_target, nullptr, views...);
    const auto candidate = [&](std::size_t k, const Stream& stream, Alignment, bool, bool, const Views&... copies) {
      call.run(stream, is_for_named_target, &tilings[k], copies...);
    };
    // What the sizes do not tell is part of the key as well.
    cube::detail::tuning::run(tuner(), on, candidate, call.problem.alignment, call.a_form.has_depth_last,
                              call.problem.b.has_depth_last, views...);
  }
};

/// The operand itself if it has the alignment, or else a copy with padded rows.
template <class T>
TensorView<T> aligned_operand(const DeviceOrStream& on, const TensorView<T>& operand, Alignment needed) {
  if (alignment_of(operand) <= needed) return operand;
  Shape padded = shape_of(operand);
  padded.back() = cube::detail::round_up(padded.back(), full_width<T>);
  const TensorView<T> copy = scratch<T>(on, padded).slice(column_axis, 0, shape_of(operand).back());
  ops::copy(on, operand, copy);
  return copy;
}

/// The widest of `widest`, `narrower` and 1 of which the layout has aligned vectors.
inline u32 vector_width_of(const Layout& layout, u32 widest, u32 narrower) {
  return layout.has_vectors(widest) ? widest : layout.has_vectors(narrower) ? narrower : 1;
}

template <class Choice, class A, class B, class Out, class... Extra>
void launch_matmul(const DeviceOrStream& on, const Choice& choice, bool has_a_depth_last, bool has_b_depth_last,
                   OutputForm<Out, Extra...> output_form, TensorView<A> a, TensorView<B> b, const TensorView<Out>& out,
                   const TensorView<Extra>&... extras) {
  const Shape& shape = shape_of(out);
  Problem problem{.target = queue_target(on),
                  .multiprocessors = out.device().multiprocessors(),
                  .matrices = shape[0] * shape[1],
                  .rows = shape[row_axis],
                  .columns = shape[column_axis],
                  .depth = shape_of(a)[has_a_depth_last ? column_axis : row_axis],
                  .a_bytes = sizeof(A),
                  .b_bytes = sizeof(B),
                  .b = {has_b_depth_last, 1}};
  if constexpr (suits_tensor_cores<A, B>) {
    // From this size on, copying an operand costs less than doing without the tensor cores.
    constexpr u64 worth_copying = 128;
    if (problem.target.has_async_copy() && !problem.is_on_cpu() &&
        std::min({problem.rows, problem.columns, problem.depth}) >= worth_copying) {
      const Alignment needed = problem.target.has_group_mma() ? Alignment::tensor_map : Alignment::rows;
      a = aligned_operand(on, a, needed), b = aligned_operand(on, b, needed);
    }
    problem.alignment = std::max(alignment_of(a), alignment_of(b));
  }
  problem.b.vector_width = vector_width_of(Layout(b), full_width<B>, 4);
  const Layout of_out(out);
  output_form.vector_width = vector_width_of(of_out, 4, 2);
  output_form.has_tensor_map =
      alignment_of(of_out, full_width<Out>) == Alignment::tensor_map && of_out.has_whole_runs(full_width<Out>);
  const MatmulCall<A, B, Out, Extra...> call{
      problem, {has_a_depth_last, vector_width_of(Layout(a), full_width<A>, 4)}, std::move(output_form)};
  choice(on, named_target_of(on) != nullptr, call, a, b, out, extras...);
}

}  // namespace cube::ops::detail::gemm
