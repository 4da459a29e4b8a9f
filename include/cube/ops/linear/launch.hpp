// Chooses among the paths of `linear`, prepares the input for the chosen one, and launches it.
#pragma once

#include <algorithm>
#include <concepts>
#include <cube/ops/linear/amx.hpp>
#include <cube/ops/linear/cpu.hpp>
#include <cube/ops/linear/gpu.hpp>
#include <cube/ops/map.hpp>
#include <cube/ops/matmul.hpp>
#include <cube/ops/weights/unpack.hpp>
#include <tuple>

namespace cube::ops::detail {

enum class LinearPath : u8 {
  cpu,
  cpu_amx,  ///< One kernel has the code of `cpu` for a few rows, and AMX for more.
  gpu_one_row,
  gpu_four_rows,
  gpu_matmul,  ///< It unpacks the weights for `matmul`, which has the tiles and the tensor cores.
};

inline LinearPath linear_path(const Target& target, WeightFormat format, u64 rows) {
  constexpr u64 few_rows = 16;
  if (target.has_amx() && format == WeightFormat::bf16) return LinearPath::cpu_amx;
  if (is_cpu(target)) return LinearPath::cpu;
  return rows == 1 ? LinearPath::gpu_one_row : rows <= few_rows ? LinearPath::gpu_four_rows : LinearPath::gpu_matmul;
}

struct LinearConfig {
  Packing packing;
  LinearPath path;

  bool is_for_cpu() const { return path == LinearPath::cpu || path == LinearPath::cpu_amx; }
  /// The rows of input that one cube takes.
  u32 rows_in_cube() const { return is_for_cpu() ? rows_in_cpu_cube : path == LinearPath::gpu_one_row ? 1 : 4; }
  bool operator==(const LinearConfig&) const = default;
};

/// `x` holds the input as the path needs it. `terms`, `block_rows` and `block_columns` are for AMX, which is not used
/// if `terms` is 0.
template <class Out, class... Extra>
const auto& linear_kernel(Bounds bounds) {
  const auto body = [](Comptime<LinearConfig> config, Comptime<Epilogue<Out, Extra...>> epilogue, Var<usize> rows,
                       Var<usize> blocks, Var<usize> pitch, Var<usize> cubes_across, Var<u32> terms,
                       Var<u32> block_rows, Var<u32> block_columns, Array<const u32> x, Array<const u32> words,
                       Tensor<Out> out, Tensor<const Extra>... extras) {
    // Columns past the output's come from the weights' padding, and are dropped.
    const StoreSum store = [&](const Var<usize>& row, const Var<usize>& column, const Var<f32>& sum) {
      if_(column < out.shape(out.rank() - 1), [&] {
        const std::tuple<Var<Extra>...> inputs{row_element(extras, row, column)...};
        row_element(out, row, column) =
            std::apply([&](const auto&... each) { return (*epilogue)(sum, each...); }, inputs);
      });
    };
    if (config->path == LinearPath::cpu)
      return CpuLinear(config->packing, blocks, pitch, x, words).run(rows, cubes_across, store);
    if (config->path == LinearPath::cpu_amx) {
      const Var<usize> columns = out.shape(out.rank() - 1);
      const AmxProduct product{x, words, AmxLayout::tile_side, rows, columns, blocks, terms, block_rows, block_columns};
      if_(terms != 0, [&] { product.multiply_block(cube_pos(), store); }).else_([&] {
        CpuLinear(config->packing, blocks, pitch, x, words).run(rows, cubes_across, store, false);
      });
      return;
    }
    linear_on_gpu(config->packing, config->rows_in_cube(), rows, blocks, pitch, x, words, store);
  };
  return kernel_of("ops_linear", body, bounds);
}

/// The input as a matrix of f32 whose rows are aligned and consist of whole blocks. Usually it already is one, and is
/// not copied.
template <class X>
TensorView<f32> padded_input(const DeviceOrStream& on, const TensorView<X>& x, bool must_copy) {
  const u64 columns = x.shape().back(), padded = round_up(columns, block_columns);
  if constexpr (std::same_as<X, f32>) {
    TensorView<f32> rows = as_rows(x);
    if (!must_copy && columns == padded && rows.rank() == 2 && Layout(rows).has_vectors(4)) return rows;
  }
  Shape shape = x.shape();
  shape.back() = padded;
  const u64 count = element_count(shape);
  const Buffer<f32> copy = columns == padded ? on.scratch<f32>(count) : on.zeros<f32>(count);
  ops::copy(on, x, copy.view(shape).slice(shape.size() - 1, 0, columns));
  shape.pop_back();
  return copy.view({element_count(shape), padded});
}

/// For all paths but `gpu_matmul`.
template <class X, class Out, class... Extra>
void launch_linear(const DeviceOrStream& on, const LinearConfig& config, const PackedMatrix& matrix,
                   const TensorView<X>& x, const Epilogue<Out, Extra...>& epilogue, const TensorView<Out>& out,
                   const TensorView<Extra>&... extras) {
  const bool is_for_cpu = config.is_for_cpu(), quantizes_input = is_for_cpu && config.packing.is_quantized();
  const TensorView<f32> input = padded_input(on, x, !quantizes_input && overlaps(x, out));
  const u64 rows = input.shape(0), panel_rows = config.packing.panel_rows;
  Buffer<u32> prepared = input.reinterpret<u32>().buffer();
  if (quantizes_input && matrix.columns != 0) prepared = quantize_input(on, input);
  const u64 across = divide_up(matrix.rows, is_for_cpu ? panels_together * panel_rows : panel_rows);
  u64 cubes = across * divide_up(rows, config.rows_in_cube());
  u32 terms = 0;
  AmxBlock block{};
  if (config.path == LinearPath::cpu_amx && matrix.columns != 0) {
    terms = rows < min_amx_rows ? 0 : std::same_as<X, bf16> ? 1 : 3;
    const Buffer<u32> split = split_input(on, input, terms);
    if (terms != 0) {
      block = AmxBlock::choose(1, rows, matrix.rows, terms, out.device().multiprocessors());
      prepared = split;
      cubes = block.count_in(rows, matrix.rows);
    }
  }
  const Launch launch{.cubes = cubes,
                      .units = is_for_cpu ? panel_rows : gpu_linear_cube_dim,
                      .vector_width = is_for_cpu ? 1 : std::min(config.packing.columns_in_word(), 4U)};
  on.launch(linear_kernel<Out, Extra...>(epilogue.bounds()), launch, config, epilogue, rows, matrix.blocks(),
            input.stride(0), across, terms, block.rows, block.columns, prepared, matrix.words, as_rows(out),
            as_rows(extras, out.shape())...);
}

/// Unpacks the weights in slabs of rows, as elements of type `T`, and multiplies each slab. A slab is small enough to
/// be still in a GPU's cache by then.
template <class T, class X, class Out, class F, class... Extra>
void multiply_slabs(const DeviceOrStream& on, const PackedMatrix& matrix, const TensorView<X>& x, const F& epilogue,
                    const TensorView<Out>& out, const TensorView<Extra>&... extras) {
  constexpr u64 slab_bytes = u64{32} << 20, tile_columns = 256;
  const u64 fitting = slab_bytes / sizeof(T) / std::max<u64>(matrix.columns, 1) / tile_columns * tile_columns;
  const u64 step = std::min(std::max(fitting, tile_columns), matrix.rows), last = out.rank() - 1;
  const TensorView<T> memory = scratch_tensor<T>(on, {step, matrix.columns});
  for (u64 begin = 0; begin < matrix.rows; begin += step) {
    const u64 end = std::min(begin + step, matrix.rows);
    const TensorView<T> slab = memory.slice(0, 0, end - begin);
    unpack_rows<u32>(on, matrix, nullptr, begin, slab);
    ops::matmul(on, x, slab.transpose(), out.slice(last, begin, end), epilogue,
                Layout(extras).broadcast(out.shape()).applied_to(extras).slice(last, begin, end)...);
  }
}

/// The path `gpu_matmul`. The tensor cores need both operands in the input's type, so the weights are unpacked to that
/// if it is their own, or if it is bf16 and they are quantized, which loses little. Otherwise they become f32.
template <class X, class... Rest>
void linear_by_matmul(const DeviceOrStream& on, const PackedMatrix& matrix, const TensorView<X>& x,
                      const Rest&... epilogue_and_output) {
  const WeightFormat format = matrix.packing.format;
  const bool fits_input = std::same_as<X, f16> ? format == WeightFormat::f16
                                               : format == WeightFormat::bf16 || matrix.packing.is_quantized();
  if (fits_input) return multiply_slabs<X>(on, matrix, x, epilogue_and_output...);
  multiply_slabs<f32>(on, matrix, x, epilogue_and_output...);
}

}  // namespace cube::ops::detail
