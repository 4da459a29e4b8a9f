// The bf16 matmul for a processor with AMX. It packs both operands once, for all threads, and then multiplies blocks.
#pragma once

#include <cube/ops/amx.hpp>
#include <cube/ops/matmul/output.hpp>

namespace cube::ops::detail::gemm {

template <class A, class B>
inline constexpr bool amx_takes = std::is_same_v<A, bf16>&& std::is_same_v<B, bf16>;

/// A smaller product would be mostly padding, or would take longer to pack than to multiply with vectors.
inline bool suits_amx(const Problem& problem) {
  return problem.target.has_amx() && std::min({problem.rows, problem.columns, problem.depth}) > amx::tile_side;
}

/// Transposes the step of `rows` rows that is in the first half of `halves`. Zipping the upper and the lower half of a
/// matrix with 2^n rows, n times over, does that.
inline void transpose_step(const Slice<u32>& halves, u32 rows, const Slice<u32>& to) {
  for (u32 from = 0; rows > 1; rows /= 2, from = amx::step_words - from) {
    const Slice<u32> next = rows == 2 ? to : halves.slice(amx::step_words - from, halves.size());
    sync_cube();
    for (auto start : range(0, amx::step_words / 2, cube_dim())) {
      const auto i = start + unit_pos();
      reinterpret<Vector<u32, 2>>(next)[i] = Vector<u32, 2>{halves[from + i], halves[from + amx::step_words / 2 + i]};
    }
  }
}

/// A cube packs one step of one strip, and its units lie along the axis that is consecutive in memory.
inline const auto& amx_packing_kernel() {
  const auto body = [](Comptime<Role> role, Comptime<bool> has_depth_last, Tensor<const bf16> in, Array<u32> packed) {
    const Var<usize> down = (in.shape(row_axis) + (amx::side - 1)) / amx::side;
    const Var<usize> across = (in.shape(column_axis) + (amx::side - 1)) / amx::side;
    const Var<usize> matrix = cube_pos() / across / down, y = cube_pos() / across % down, x = cube_pos() % across;
    const Coordinate corner{matrix / in.shape(1), matrix % in.shape(1), y * amx::side, x * amx::side + unit_pos()};
    const auto read = [&](const Var<u32>& line) {
      const Coordinate at = corner.moved(line, 0);
      const auto is_inside = (at.row < in.shape(row_axis)) & (at.column < in.shape(column_axis));
      return Var<u16>(select(is_inside, reinterpret<u16>(in.slice(0, in.size()))[offset_in(in, at)], 0));
    };
    const Var<usize> step = *has_depth_last ? Var<usize>(cube_pos()) : Var<usize>((matrix * across + x) * down + y);
    const Slice<u32> to = packed.slice(step * amx::step_words, packed.size());

    // With k last, a step comes out as `a` needs it, and else as `b` does.
    const bool is_upright = *has_depth_last == (*role == Role::a);
    const Slice<u32> first = is_upright ? to : SharedMemory<u32>(2 * amx::step_words);
    if (*has_depth_last) {
      for (auto line : range(amx::side)) reinterpret<u16>(first)[line * amx::depth + unit_pos()] = read(line);
    } else {
      for (auto pair : range(amx::pairs))
        first[pair * amx::side + unit_pos()] = cast<u32>(read(2 * pair)) | cast<u32>(read(2 * pair + 1)) << 16;
    }
    if (!is_upright) transpose_step(first, *has_depth_last ? amx::side : amx::pairs, to);
  };
  return kernel_of("ops_matmul_pack", body);
}

/// Gives a row of words for each matrix.
inline TensorView<u32> pack_for_amx(const DeviceOrStream& on, Role role, bool has_depth_last,
                                    const TensorView<bf16>& operand) {
  const Shape& shape = shape_of(operand);
  const u64 steps = divide_up(shape[row_axis], amx::side) * divide_up(shape[column_axis], amx::side);
  const u64 all_steps = shape[0] * shape[1] * steps;
  const Buffer<u32> packed = scratch_buffer<u32>(on, all_steps * amx::step_words);
  on.launch(amx_packing_kernel(), {.cubes = all_steps, .units = amx::side}, role, has_depth_last, operand, packed);
  return packed.view({shape[0], shape[1], steps * amx::step_words});
}

template <class Out, class... Extra>
const auto& amx_kernel(Bounds bounds) {
  const auto body = [](Comptime<OutputForm<Out, Extra...>> form, Var<usize> steps, Var<u32> block_rows,
                       Var<u32> block_columns, Var<usize> blocks, Tensor<const u32> a, Tensor<const u32> b,
                       Tensor<Out> out, Tensor<const Extra>... extras) {
    const Output<Out> output(*form, out, extras...);
    const Var<usize> matrix = cube_pos() / blocks, outer = matrix / out.shape(1), inner = matrix % out.shape(1);
    const auto own = [&](const Tensor<const u32>& all) {
      return all.slice(clamped(all, 0, outer) * all.stride(0) + clamped(all, 1, inner) * all.stride(1), all.size());
    };
    const AmxProduct product{own(a), own(b), amx::side,  out.shape(row_axis), out.shape(column_axis),
                             steps,  1,      block_rows, block_columns};
    product.multiply_block(cube_pos() % blocks,
                           [&](const Var<usize>& row, const Var<usize>& column, const Var<f32>& sum) {
                             output.destination().store({outer, inner, row, column}, {sum});
                           });
  };
  return kernel_of("ops_matmul_amx", body, bounds);
}

template <class Out, class... Extra>
void launch_amx(const DeviceOrStream& on, const Problem& problem, bool has_a_depth_last,
                const OutputForm<Out, Extra...>& form, const TensorView<bf16>& a, const TensorView<bf16>& b,
                const TensorView<Out>& out, const TensorView<Extra>&... extras) {
  const TensorView<u32> left = pack_for_amx(on, Role::a, has_a_depth_last, a);
  const TensorView<u32> right = pack_for_amx(on, Role::b, problem.b.has_depth_last, b);
  const AmxBlock block = AmxBlock::choose(problem.matrices, problem.rows, problem.columns, 1, problem.multiprocessors);
  const u64 blocks = block.count_in(problem.rows, problem.columns);
  on.launch(amx_kernel<Out, Extra...>(form.epilogue.bounds()),
            {.cubes = problem.matrices * blocks, .units = amx::tile_side}, form, divide_up(problem.depth, amx::depth),
            block.rows, block.columns, blocks, left, right, out, extras...);
}

}  // namespace cube::ops::detail::gemm
