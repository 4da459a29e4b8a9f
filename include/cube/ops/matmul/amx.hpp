// The path `amx`, for bf16 on a CPU with Intel's AMX. It packs both operands once, for all threads, and then multiplies
// blocks.
#pragma once

#include <algorithm>
#include <cube/ops/common/amx.hpp>
#include <cube/ops/matmul/common/output.hpp>

namespace cube::ops::detail::gemm {

template <class A, class B>
inline constexpr bool amx_takes = std::is_same_v<A, bf16>&& std::is_same_v<B, bf16>;

/// A smaller product would be mostly padding, or would take longer to pack than to multiply with vectors.
inline bool suits_amx(const Problem& problem) {
  return problem.target.has_amx() && std::min({problem.rows, problem.columns, problem.depth}) > AmxLayout::tile_side;
}

/// Transposes the step of `rows` rows that is in the first half of `halves`. Interleaving the upper and the lower half
/// of a matrix with 2^n rows, n times over, transposes it.
inline void transpose_step(const Slice<u32>& halves, u32 rows, const Slice<u32>& to) {
  for (u32 from = 0; rows > 1; rows /= 2, from = AmxLayout::step_words - from) {
    const Slice<u32> next = rows == 2 ? to : halves.slice(AmxLayout::step_words - from, halves.size());
    sync_cube();
    for (auto start : range(0, AmxLayout::step_words / 2, cube_dim())) {
      const auto i = start + unit_pos();
      reinterpret<Vector<u32, 2>>(next)[i] =
          Vector<u32, 2>{halves[from + i], halves[from + AmxLayout::step_words / 2 + i]};
    }
  }
}

/// A cube packs one step of one strip, and its units lie along the axis that is contiguous in memory.
inline const auto& amx_packing_kernel() {
  const auto body = [](Comptime<Role> role, Comptime<bool> is_k_major, Tensor<const bf16> in, Array<u32> packed) {
    const Var<usize> down = (in.shape(row_axis) + (AmxLayout::side - 1)) / AmxLayout::side;
    const Var<usize> across = (in.shape(column_axis) + (AmxLayout::side - 1)) / AmxLayout::side;
    const Var<usize> matrix = cube_pos() / across / down, y = cube_pos() / across % down, x = cube_pos() % across;
    const Coordinate corner{matrix / in.shape(1), matrix % in.shape(1), y * AmxLayout::side,
                            x * AmxLayout::side + unit_pos()};
    const auto read = [&](const Var<u32>& line) {
      const Coordinate at = corner.moved(line, 0);
      const auto is_inside = (at.row < in.shape(row_axis)) & (at.column < in.shape(column_axis));
      return Var<u16>(select(is_inside, reinterpret<u16>(in.slice(0, in.size()))[offset_in(in, at)], 0));
    };
    const Var<usize> step = *is_k_major ? Var<usize>(cube_pos()) : Var<usize>((matrix * across + x) * down + y);
    const Slice<u32> to = packed.slice(step * AmxLayout::step_words, packed.size());

    // A k-major step comes out as `a` needs it, and any other as `b` does. The opposite cases need a transpose.
    const bool is_oriented = *is_k_major == (*role == Role::a);
    const Slice<u32> first = is_oriented ? to : SharedMemory<u32>(2 * AmxLayout::step_words);
    if (*is_k_major) {
      for (auto line : range(AmxLayout::side))
        reinterpret<u16>(first)[line * AmxLayout::depth + unit_pos()] = read(line);
    } else {
      for (auto pair : range(AmxLayout::pairs))
        first[pair * AmxLayout::side + unit_pos()] = cast<u32>(read(2 * pair)) | cast<u32>(read(2 * pair + 1)) << 16;
    }
    if (!is_oriented) transpose_step(first, *is_k_major ? AmxLayout::side : AmxLayout::pairs, to);
  };
  return kernel_of("ops_matmul_pack", body);
}

/// The result has a row of words for each matrix.
inline TensorView<u32> pack_for_amx(const DeviceOrStream& on, Role role, bool is_k_major,
                                    const TensorView<bf16>& operand) {
  const Shape& shape = operand.shape();
  const u64 steps = divide_up(shape[row_axis], AmxLayout::side) * divide_up(shape[column_axis], AmxLayout::side);
  const u64 all_steps = shape[0] * shape[1] * steps;
  const Buffer<u32> packed = on.scratch<u32>(all_steps * AmxLayout::step_words);
  on.launch(amx_packing_kernel(), {.cubes = all_steps, .units = AmxLayout::side}, role, is_k_major, operand, packed);
  return packed.view({shape[0], shape[1], steps * AmxLayout::step_words});
}

template <class Out, class... Extra>
const auto& amx_kernel(Bounds bounds) {
  const auto body = [](Comptime<OutputConfig<f32, Out, Extra...>> config, Var<usize> steps, Var<u32> block_rows,
                       Var<u32> block_columns, Var<usize> blocks, Tensor<const u32> a, Tensor<const u32> b,
                       Tensor<Out> out, Tensor<const Extra>... extras) {
    const Output<Out> output(*config, out, extras...);
    const Var<usize> matrix = cube_pos() / blocks, outer = matrix / out.shape(1), inner = matrix % out.shape(1);
    const auto own_matrix = [&](const Tensor<const u32>& all) {
      return all.slice(clamped(all, 0, outer) * all.stride(0) + clamped(all, 1, inner) * all.stride(1), all.size());
    };
    const AmxProduct product{
        own_matrix(a), own_matrix(b), AmxLayout::side, out.shape(row_axis), out.shape(column_axis), steps, 1,
        block_rows,    block_columns};
    product.multiply_block(cube_pos() % blocks,
                           [&](const Var<usize>& row, const Var<usize>& column, const Var<f32>& sum) {
                             output.destination().store({outer, inner, row, column}, {sum});
                           });
  };
  return kernel_of("ops_matmul_amx", body, bounds);
}

template <class Out, class... Extra>
void launch_amx(const DeviceOrStream& on, const Problem& problem, bool is_a_k_major,
                const OutputConfig<f32, Out, Extra...>& config, const TensorView<bf16>& a, const TensorView<bf16>& b,
                const TensorView<Out>& out, const TensorView<Extra>&... extras) {
  const TensorView<u32> packed_a = pack_for_amx(on, Role::a, is_a_k_major, a);
  const TensorView<u32> packed_b = pack_for_amx(on, Role::b, problem.b.is_k_major, b);
  const AmxBlock block = AmxBlock::choose(problem.matrices, problem.rows, problem.columns, 1, problem.multiprocessors);
  const u64 blocks = block.count_in(problem.rows, problem.columns);
  on.launch(amx_kernel<Out, Extra...>(config.first.bounds()),
            {.cubes = problem.matrices * blocks, .units = AmxLayout::tile_side}, config,
            divide_up(problem.depth, AmxLayout::depth), block.rows, block.columns, blocks, packed_a, packed_b, out,
            extras...);
}

}  // namespace cube::ops::detail::gemm
