// linear: rows of input times packed weights, the product that a model's inference is mostly made of.
#pragma once

#include <cube/ops/epilogue.hpp>
#include <cube/ops/linear/amx.hpp>
#include <cube/ops/linear/cpu.hpp>
#include <cube/ops/linear/gpu.hpp>
#include <cube/ops/matmul.hpp>
#include <cube/ops/weights.hpp>
#include <optional>

namespace cube::ops {
namespace detail {

enum class LinearPath : u8 {
  cpu,
  cpu_amx,  ///< One kernel has the code of `cpu` for a few rows, and AMX for more.
  gpu_one_row,
  gpu_four_rows,
  gpu_matmul,  ///< It unpacks slabs of the weights for `matmul`, which has the tiles and the tensor cores.
};

inline LinearPath linear_path(const Target& target, WeightFormat format, u64 rows) {
  constexpr u64 few_rows = 16;
  if (target.has_amx() && format == WeightFormat::bf16) return LinearPath::cpu_amx;
  if (target.simd_bytes() != 0) return LinearPath::cpu;
  return rows == 1 ? LinearPath::gpu_one_row : rows <= few_rows ? LinearPath::gpu_four_rows : LinearPath::gpu_matmul;
}

struct LinearPlan {
  Packing packing;
  LinearPath path;

  bool is_for_cpu() const { return path <= LinearPath::cpu_amx; }
  u32 height() const { return is_for_cpu() ? rows_in_cpu_cube : path == LinearPath::gpu_one_row ? 1 : 4; }
  bool operator==(const LinearPlan&) const = default;
};

template <class Out, class... Extra>
const auto& linear_kernel(Bounds bounds) {
  const auto body = [](Comptime<LinearPlan> plan, Comptime<Function<Out, f32, Extra...>> epilogue, Var<usize> rows,
                       Var<usize> blocks, Var<usize> pitch, Var<usize> cubes_across, Var<u32> terms,
                       Var<u32> block_rows, Var<u32> block_columns, Array<const u32> x, Array<const u32> words,
                       Tensor<Out> out, Tensor<const Extra>... extras) {
    const StoreSum store = store_through(*epilogue, out, extras...);
    if (plan->path == LinearPath::cpu)
      return CpuProduct(plan->packing, blocks, pitch, x, words).run(rows, cubes_across, store);
    if (plan->path == LinearPath::cpu_amx) {
      const Var<usize> columns = out.shape(out.rank() - 1);
      const AmxProduct product{x, words, amx::tile_side, rows, columns, blocks, terms, block_rows, block_columns};
      if_(terms != 0, [&] { product.multiply_block(cube_pos(), store); }).else_([&] {
        CpuProduct(plan->packing, blocks, pitch, x, words).run(rows, cubes_across, store, false);
      });
      return;
    }
    multiply_panel(plan->packing, plan->height(), rows, blocks, pitch, x, words, store);
  };
  return kernel_of("ops_linear", body, bounds);
}

/// The input as the kernels take it: a matrix of f32, whose rows are aligned and are whole blocks. Mostly it is one.
template <class X>
TensorView<f32> padded_input(const DeviceOrStream& on, const TensorView<X>& x, bool must_copy) {
  const u64 columns = shape_of(x).back(), padded = cube::detail::round_up(columns, block_columns);
  if constexpr (std::same_as<X, f32>) {
    TensorView<f32> rows = as_rows(x);
    if (!must_copy && columns == padded && rows.rank() == 2 && Layout(rows).has_vectors(4)) return rows;
  }
  Shape shape = shape_of(x);
  shape.back() = padded;
  const Buffer<f32> copy =
      columns == padded ? scratch_buffer<f32>(on, count_of(shape)) : on.zeros<f32>(count_of(shape));
  ops::copy(on, x, copy.view(shape).slice(shape.size() - 1, 0, columns));
  shape.pop_back();
  return copy.view({count_of(shape), padded});
}

template <class X, class Out, class... Extra>
void launch_linear(const DeviceOrStream& on, const LinearPlan& plan, const PackedMatrix& matrix, const TensorView<X>& x,
                   const Function<Out, f32, Extra...>& epilogue, const TensorView<Out>& out,
                   const TensorView<Extra>&... extras) {
  const bool is_cpu = plan.is_for_cpu(), is_rounded = is_cpu && plan.packing.is_quantized();
  const TensorView<f32> input = padded_input(on, x, !is_rounded && overlaps(x, out));
  const u64 rows = input.shape(0), height = plan.packing.panel_rows;
  Buffer<u32> bits = storage_of(retype<u32>(input));
  if (is_rounded && matrix.columns != 0) {
    bits = scratch_buffer<u32>(on, rows * matrix.blocks() * RoundedRow::words_for_block);
    on.launch(rounding_kernel(), {.cubes = rows, .units = plane_units}, input, bits);
  }
  const u64 across = divide_up(matrix.rows, is_cpu ? panels_together * height : height);
  u64 cubes = across * divide_up(rows, plan.height());
  u32 terms = 0;
  AmxBlock block{};
  if (plan.path == LinearPath::cpu_amx && matrix.columns != 0) {
    terms = rows < min_amx_rows ? 0 : std::same_as<X, bf16> ? 1 : 3;
    const Buffer<u32> split = split_input(on, input, terms);
    if (terms != 0) {
      block = AmxBlock::choose(1, rows, matrix.rows, terms, out.device().multiprocessors());
      bits = split, cubes = block.count_in(rows, matrix.rows);
    }
  }
  const Launch launch{.cubes = cubes,
                      .units = is_cpu ? height : gpu_linear_units,
                      .vector_width = is_cpu ? 1 : std::min(plan.packing.columns_in_word(), 4U)};
  on.launch(linear_kernel<Out, Extra...>(epilogue.bounds()), launch, plan, epilogue, rows, matrix.blocks(),
            input.stride(0), across, terms, block.rows, block.columns, bits, matrix.words, as_rows(out, shape_of(out)),
            as_rows(extras, shape_of(out))...);
}

/// The slabs are of `Slab`, and small enough to be still in a GPU's cache when they are multiplied.
template <class Slab, class X, class Out, class F, class... Extra>
void multiply_slabs(const DeviceOrStream& on, const PackedMatrix& matrix, const TensorView<X>& x, const F& epilogue,
                    const TensorView<Out>& out, const TensorView<Extra>&... extras) {
  constexpr u64 slab_bytes = u64{32} << 20, tile_columns = 256;
  const u64 fitting = slab_bytes / sizeof(Slab) / std::max<u64>(matrix.columns, 1) / tile_columns * tile_columns;
  const u64 step = std::min(std::max(fitting, tile_columns), matrix.rows), last = out.rank() - 1;
  const TensorView<Slab> room = scratch<Slab>(on, {step, matrix.columns});
  for (u64 begin = 0; begin < matrix.rows; begin += step) {
    const u64 end = std::min(begin + step, matrix.rows);
    const TensorView<Slab> slab = room.slice(0, 0, end - begin);
    unpack_rows<u32>(on, matrix, nullptr, begin, slab);
    ops::matmul(on, x, slab.transpose(), out.slice(last, begin, end), epilogue,
                Layout(extras).broadcast(shape_of(out)).over(extras).slice(last, begin, end)...);
  }
}

/// The output, once all shapes are known to fit.
template <class Out>
auto linear_output(Shape x, const PackedMatrix& matrix, const Out& out, const std::vector<Shape>& extras) {
  if (x.empty() || x.back() != matrix.columns) {
    refuse("linear", {"the input has the shape ", list_text(x), " and the weights ", list_text(matrix.shape()),
                      ", which is [outputs, inputs]. Give the input a last axis of ", matrix.columns,
                      ", or make the weights from the transposed matrix"});
  }
  x.back() = matrix.rows;
  auto view = output_view("linear", out, x);
  if (shape_of(view) != x) {
    refuse("linear", {"the product with weights of ", list_text(matrix.shape()), " has the shape ", list_text(x),
                      ", and the output has ", shape_text(view), ". Give it the product's shape"});
  }
  check_epilogue_shapes("linear", extras, x);
  return view;
}

/// Without a `forced` path, it takes the one that suits the target and the number of rows.
template <class X, class Out, class F, class... Extra>
void run_linear(const DeviceOrStream& on, std::optional<LinearPath> forced, const X& x, const Weights& weights,
                const Out& out, const F& epilogue, const Extra&... extras) {
  const PackedMatrix matrix = packed_for(on, weights);
  check_placement("linear", on,
                  {{"the input", x.device()},
                   placed(weights),
                   {"the output", out.device()},
                   {"an input of the epilogue", extras.device()}...});
  const auto to = linear_output(input_shape(x), matrix, out, {input_shape(extras)...});
  if (count_of(shape_of(to)) == 0) return;
  const LinearPath path =
      forced.value_or(linear_path(queue_target(on), weights.format(), count_of(shape_of(to)) / matrix.rows));
  const auto on_stored = on_stored_inputs<element_t<Extra>...>(epilogue);
  if (path != LinearPath::gpu_matmul) {
    using Erased = Function<element_t<Out>, f32, stored_t<element_t<Extra>>...>;
    return launch_linear(on, {matrix.packing, path}, matrix, as_view(x),
                         Erased::traced("ops_linear", queue_target(on), on_stored), to,
                         apart_or_in_place(on, stored(extras), to)...);
  }
  const auto multiply = [&]<class Slab>(Slab) {
    multiply_slabs<Slab>(on, matrix, apart_from(on, as_view(x), to), on_stored, to,
                         apart_or_in_place(on, stored(extras), to)...);
  };
  // The tensor cores need both operands in the input's type. Quantized weights lose little by that.
  using Input = element_t<X>;
  const WeightFormat same_format = std::same_as<Input, f16> ? WeightFormat::f16 : WeightFormat::bf16;
  const bool fits_input =
      weights.format() == same_format || (std::same_as<Input, bf16> && matrix.packing.is_quantized());
  if (sizeof(Input) == 2 && fits_input) return multiply(Input());
  multiply(f32());
}

}  // namespace detail

/// `out[..., n]` is the sum over k of `x[..., k] * weights[n, k]`.
///
/// `linear(x, weights, out, f, inputs...)` writes `f(sum, elements...)` instead, as `matmul` does.
template <detail::RealData X, detail::RealData Out, class... Epilogue>
requires detail::is_epilogue<Epilogue...>
void linear(const DeviceOrStream& on, const X& x, const Weights& weights, const Out& out, const Epilogue&... epilogue) {
  if constexpr (sizeof...(Epilogue) == 0) {
    detail::run_linear(on, {}, x, weights, out, [](const auto& sum) { return sum; });
  } else {
    detail::run_linear(on, {}, x, weights, out, epilogue...);
  }
}
template <detail::RealData X, detail::RealData Out, class... Epilogue>
requires detail::is_epilogue<Epilogue...>
void linear(const X& x, const Weights& weights, const Out& out, const Epilogue&... epilogue) {
  ops::linear(out.device(), x, weights, out, epilogue...);
}

}  // namespace cube::ops
