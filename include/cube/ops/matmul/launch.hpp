// The kernel behind matmul, and its launches for arguments of rank 4.
#pragma once

#include <algorithm>
#include <cube/autotune.hpp>
#include <cube/ops/map.hpp>
#include <cube/ops/matmul/amx.hpp>
#include <cube/ops/matmul/cpu.hpp>
#include <cube/ops/matmul/cpu_gemv.hpp>
#include <cube/ops/matmul/gemv.hpp>
#include <cube/ops/matmul/plan.hpp>
#include <cube/ops/matmul/repack.hpp>
#include <cube/ops/matmul/simt.hpp>
#include <cube/ops/matmul/split_k.hpp>
#include <cube/ops/matmul/tiles.hpp>
#include <cube/ops/matmul/wgmma.hpp>
#include <functional>
#include <utility>
#include <vector>

namespace cube::ops::detail::gemm {

/// Only the kernel over tiles multiplies the 8-bit types and f64.
template <class T>
inline constexpr bool has_only_tiles = sizeof(T) == 1 || sizeof(T) == sizeof(f64);

/// The paths `wgmma` and `mma` take two operands of one type, and would round an f32.
template <class A, class B>
inline constexpr bool suits_tensor_cores = std::is_same_v<A, B> && sizeof(A) == 2;

enum class MatmulPass : u8 { multiply, add_partial_sums };

/// One lambda serves all paths and both passes, since each further one would lengthen the user's build. The paths with
/// tiles get a Kernel of their own, so that the others are not specialized for the layouts of their tensors.
template <class A, class B, class Out, class... Extra>
const auto& matmul_kernel(Bounds bounds, bool has_tiles) {
  using Sum = tiles::sum_t<A>;
  const auto body = [](Comptime<MatmulPass> pass, Comptime<KernelConfig> config,
                       Comptime<OutputConfig<Sum, Out, Extra...>> output_config, Tensor<const A> a, Tensor<const B> b,
                       Tensor<Out> out, Tensor<Sum> partial_sums, Var<usize> tile_rows, Var<usize> tile_columns,
                       Var<usize> whole_tiles, Var<usize> split_tiles, Var<usize> splits, Var<usize> split_depth,
                       Tensor<const Extra>... extras) {
    const Output<Out, Sum> output(*output_config, out, extras...);
    const Product<A, B> product{*config,
                                {Role::a, config->a_layout, a},
                                {Role::b, config->b_layout, b},
                                {tile_rows, tile_columns, whole_tiles, split_tiles, splits, split_depth},
                                partial_sums,
                                {out.shape(0), out.shape(1), out.shape(row_axis), out.shape(column_axis)},
                                output.destination()};
    if (*pass == MatmulPass::add_partial_sums) return add_partial_sums(product);
    if constexpr (has_only_tiles<A>) {
      multiply_tiles(product, output);
    } else {
      if constexpr (suits_tensor_cores<A, B>) {
        if (config->tiling.path == Path::wgmma) return multiply_wgmma(product, output);
        if (config->tiling.path == Path::mma) return multiply_tiles(product, output);
      }
      switch (config->tiling.path) {
        case Path::dot: return multiply_dot(product);
        case Path::axpy: return multiply_axpy(product);
        case Path::cpu: return multiply_cpu(product);
        case Path::cpu_dot: return multiply_cpu_dot(product);
        case Path::cpu_axpy: return multiply_cpu_axpy(product);
        default: return multiply_simt(product);
      }
    }
  };
  return cached_kernel("ops_matmul", body, {.bounds = bounds, .fills_outputs = true},
                       (bounds == Bounds::report ? 1 : 0) + (has_tiles ? 2 : 0));
}

/// It drops vector widths that the plan's path does not use, since they would only add specializations.
inline KernelConfig kernel_config(const Plan& plan, OperandLayout a, OperandLayout b) {
  const u32 max_width = plan.tiling->is_gemv() ? 8 : plan.tiling->path == Path::simt ? 4 : 1;
  a.vector_width = std::min(a.vector_width, max_width);
  b.vector_width = std::min(b.vector_width, max_width);
  return {*plan.tiling, a, b, plan.is_split(), plan.is_long};
}

inline Launch launch_of(const Problem& problem, const Plan& plan, MatmulPass pass) {
  const Tiling& tiling = *plan.tiling;
  if (pass == MatmulPass::add_partial_sums) {
    const u64 cubes_per_tile = divide_up(plan.tile_rows * plan.tile_columns, split_k_cube_dim * split_k_width(tiling));
    return {.cubes = cubes_per_tile * plan.split_tiles, .units = split_k_cube_dim};
  }
  // The cubes of `wgmma` are persistent: one wave of them loops over all items.
  const u64 items = plan.whole_tiles + plan.split_items();
  return {.cubes = tiling.path == Path::wgmma ? std::min(items, plan.wave(problem)) * tiling.cluster : items,
          .units = cube_dim_of(tiling, problem.target),
          .cluster = tiling.cluster};
}

/// Everything about a matmul except its plan and its tensors.
template <class A, class B, class Out, class... Extra>
struct MatmulCall {
  using Sum = tiles::sum_t<A>;

  Problem problem;
  OperandLayout a_layout;
  EpilogueOf<Sum, Out, Extra...> epilogue;
  OutputLayout output_layout;
  bool is_for_named_target = false;

  bool is_for_amx() const { return amx_takes<A, B> && suits_amx(problem); }

  /// Calls `launch` with the kernel, the Launch and the arguments of each pass.
  template <class Launcher>
  void for_each_pass(const Plan& plan, const Launcher& launch, const Buffer<Sum>& partial_sums, const TensorView<A>& a,
                     const TensorView<B>& b, const TensorView<Out>& out, const TensorView<Extra>&... extras) const {
    OutputConfig<Sum, Out, Extra...> output_config{epilogue, output_layout};
    OutputLayout& used = output_config.second;
    used.has_tensor_map &= plan.tiling->path == Path::wgmma;
    if (plan.tiling->is_gemv() || plan.tiling->is_for_cpu()) used.vector_width = 1;
    const TensorView<Sum> parts = partial_sums.view({plan.split_items() * plan.tile_rows, plan.tile_columns});
    for (const MatmulPass pass : {MatmulPass::multiply, MatmulPass::add_partial_sums}) {
      const bool has_tiles = pass == MatmulPass::multiply && plan.tiling->has_tiles();
      launch(matmul_kernel<A, B, Out, Extra...>(epilogue.bounds(), has_tiles), launch_of(problem, plan, pass), pass,
             kernel_config(plan, a_layout, problem.b), output_config, a, b, out, parts, plan.tile_rows,
             plan.tile_columns, plan.whole_tiles, plan.split_tiles, plan.splits, plan.split_depth, extras...);
      if (!plan.is_split()) return;
    }
  }

  template <class... Views>
  void run_plan(const DeviceOrStream& on, const Plan& plan, const Views&... views) const {
    const auto launch = [&](const auto&... arguments) { on.launch(arguments...); };
    for_each_pass(plan, launch, on.scratch<Sum>(plan.partial_sums()), views...);
  }

  template <class... Views>
  void run_on_amx(const DeviceOrStream& on, const Views&... views) const {
    launch_amx(on, problem, a_layout.is_k_major, OutputConfig<Sum, Out, Extra...>{epilogue, output_layout}, views...);
  }

  /// Runs the given tiling, or the cheapest if that is null. A target that is only named has no known number of
  /// multiprocessors, so for one this compiles the kernels that any number could need.
  template <class... Views>
  void run(const DeviceOrStream& on, const Tiling* tiling, const Views&... views) const {
    if constexpr (amx_takes<A, B>) {
      if (tiling == nullptr && is_for_amx()) return run_on_amx(on, views...);
    }
    if (tiling != nullptr && !problem.allows(*tiling))
      throw Unsupported(message("ops::matmul: ", tiling->name, " does not suit this target, shape, type or alignment"));
    if (is_for_named_target) {
      for (const Plan& plan : possible_plans(problem, tiling)) run_plan(on, plan, views...);
    } else {
      run_plan(on, tiling != nullptr ? plan_for(problem, *tiling) : plan_for(problem), views...);
    }
  }
};

/// Chooses the tiling by the cost model.
struct ByCostModel {
  template <class Call, class... Views>
  void operator()(const DeviceOrStream& on, const Call& call, const Views&... views) const {
    call.run(on, nullptr, views...);
  }
};

/// Chooses it by timing all tilings. As a type of its own, it costs build time only in programs that use it.
struct ByTuner {
  template <class Call, class... Views>
  void operator()(const DeviceOrStream& on, const Call& call, const Views&... views) const {
    if (call.is_for_amx()) return call.run(on, nullptr, views...);
    // The alignment and the operands' orientations are arguments only so that they become part of the key. Users'
    // autotune.txt files hold that key, so their order must not change.
    using MatmulTuner = Tuner<std::reference_wrapper<const Call>, Alignment, bool, bool, Views...>;
    const MatmulTuner& tuner = made_once([&] {
      std::vector<typename MatmulTuner::Candidate> candidates;
      for (const Tiling& tiling : tilings_for(call.problem.a_bytes)) {
        candidates.push_back(
            {tiling.name, [&tiling](const Stream& stream, const Call& given, Alignment, bool, bool,
                                    const Views&... copies) { given.run(stream, &tiling, copies...); }});
      }
      return MatmulTuner("ops::matmul", std::move(candidates));
    });
    tuner.run(on, std::cref(call), call.problem.alignment, call.a_layout.is_k_major, call.problem.b.is_k_major,
              views...);
  }
};

/// The first of `widest`, `narrower` and 1 for which the layout consists of aligned vectors.
inline u32 vector_width_of(const Layout& layout, u32 widest, u32 narrower) {
  return layout.has_vectors(widest) ? widest : layout.has_vectors(narrower) ? narrower : 1;
}

/// Describes the problem, and lets `choose` run it.
template <class Chooser, class A, class B, class Sum, class Out, class... Extra>
void launch_matmul(const DeviceOrStream& on, const Chooser& choose, bool is_a_k_major, bool is_b_k_major,
                   const EpilogueOf<Sum, Out, Extra...>& epilogue, const std::vector<ExtraLayout>& extra_layouts,
                   TensorView<A> a, TensorView<B> b, const TensorView<Out>& out, const TensorView<Extra>&... extras) {
  Problem problem{.target = on.target(),
                  .multiprocessors = out.device().multiprocessors(),
                  .matrices = out.shape(0) * out.shape(1),
                  .rows = out.shape(row_axis),
                  .columns = out.shape(column_axis),
                  .depth = a.shape(is_a_k_major ? column_axis : row_axis),
                  .a_bytes = sizeof(A),
                  .b_bytes = sizeof(B),
                  .b = {is_b_k_major, 1},
                  .has_integers = std::integral<A>};
  // From this size on, copying an operand costs less than doing without the tensor cores, or without their fast loads.
  constexpr u64 min_size_to_copy = 128;
  [[maybe_unused]] const bool is_worth_copying =
      !problem.is_on_cpu() && std::min({problem.rows, problem.columns, problem.depth}) >= min_size_to_copy;
  if constexpr (is_fp8<A>) {
    if (is_worth_copying && is_widened<A, B>(problem.target)) {
      return launch_matmul(on, choose, is_a_k_major, is_b_k_major, epilogue, extra_layouts, padded_copy<f16>(on, a),
                           padded_copy<f16>(on, b), out, extras...);
    }
  }
  if constexpr (suits_tensor_cores<A, B> || sizeof(A) == 1) {
    const bool has_mma = problem.target.has_tile_mma<A>();
    if (has_mma && is_worth_copying) {
      a = sizeof(A) == 1 ? k_major_operand(on, a, std::exchange(is_a_k_major, true)) : aligned_operand(on, a);
      b = sizeof(B) == 1 ? k_major_operand(on, b, std::exchange(problem.b.is_k_major, true)) : aligned_operand(on, b);
    }
    if (has_mma) problem.alignment = std::max(alignment_of(a), alignment_of(b));
  }
  problem.b.vector_width = vector_width_of(Layout(b), full_width<B>, 4);
  const Layout of_out(out);
  // Widened operands can bring any float output to the path `wgmma`, which stages only those of 16 and 32 bits.
  const bool has_tensor_map = !has_only_tiles<Out> && alignment_of(of_out, full_width<Out>) == Alignment::tensor_map &&
                              of_out.has_whole_runs(full_width<Out>);
  const MatmulCall<A, B, Out, Extra...> call{problem,
                                             {is_a_k_major, vector_width_of(Layout(a), full_width<A>, 4)},
                                             epilogue,
                                             {extra_layouts, vector_width_of(of_out, 4, 2), has_tensor_map},
                                             on.is_cross_compiling()};
  choose(on, call, a, b, out, extras...);
}

}  // namespace cube::ops::detail::gemm
