// The paths `mma`, `tiles` and `cpu tiles`: one kernel in the tile language, which picks the instructions for each type
// and target, and overlaps the loads with the products.
#pragma once

#include <algorithm>
#include <concepts>
#include <cube/ops/matmul/common/product.hpp>
#include <cube/tiles.hpp>

namespace cube::ops::detail::gemm {

using tiles::Tile;

template <class T>
inline constexpr bool is_fp8 = concepts::OneOf<T, e4m3, e5m2>;

/// One step of an operand, oriented as it is multiplied: `a` m by k, and `b` k by n.
template <class T>
Tile<T> load_step(const Operand<T>& operand, const Tiling& tiling, const Coordinate& corner, const Var<usize>& k) {
  const Coordinate at = operand.stored_at(corner, k);
  const u32 outer = operand.role == Role::a ? tiling.rows : tiling.columns;
  const bool is_k_major = operand.layout.is_k_major;
  const Tile<T> stored = tiles::load(operand.tensor, {at.outer, at.inner, at.row, at.column},
                                     {is_k_major ? outer : tiling.depth, is_k_major ? tiling.depth : outer});
  return is_k_major == (operand.role == Role::a) ? stored : transpose(stored);
}

/// Whether the operands are 8-bit floats that the tensor cores do not take as they are. An f16 holds each exactly.
template <class A, class B>
bool is_widened(const Target& target) {
  if constexpr (is_fp8<A>) return !std::same_as<A, B> || !target.has_mma<A>();
  return false;
}

template <class A, class B>
Tile<tiles::sum_t<A>> product_of(const Tile<A>& a, const Tile<B>& b) {
  if constexpr (!is_fp8<A>) {
    return dot(a, b);
  } else {
    if constexpr (std::same_as<A, B>) {
      if (!is_widened<A, B>(target())) return dot(a, b);
    }
    return dot(tiles::cast<f16>(a), tiles::cast<f16>(b));
  }
}

/// The sums of an item's tile, over its range of k.
template <class A, class B, class Sum = tiles::sum_t<A>>
Tile<Sum> sum_tile(const Product<A, B>& product, const WorkItem& work) {
  const Tiling& tiling = product.tiling;
  // Bytes that must be widened or transposed take further shared memory, so they get as many stages as then fit.
  const bool is_converted =
      is_widened<A, B>(target()) || (sizeof(A) == 1 && !(product.a_layout.is_k_major && product.b_layout.is_k_major));
  const u32 stages =
      std::clamp(target().max_shared_bytes() / tiling.step_bytes(sizeof(A)), 2U, std::max(tiling.stages, 2U));
  Tile<Sum> sum(tiling.rows, tiling.columns);
  const auto add = [&](const Var<usize>& begin, const Var<usize>& end) {
    const auto steps = range(begin, end, tiling.depth);
    for (auto k : is_converted || tiling.is_for_cpu() ? steps : steps.stages(stages)) {
      const Tile<A> a = load_step(product.a, tiling, work.corner, k);
      // For 8-bit floats this is an addition of its own, in f32: the tensor cores keep too few bits for a longer sum.
      sum += product_of(a, load_step(product.b, tiling, work.corner, k));
    }
  };
  // The rounding changes nothing, but shows that the windows are aligned.
  const Var<usize> first = work.begin / tiling.depth * tiling.depth;
  if constexpr (!std::integral<Sum>) {
    if (product.is_long) {
      // This is the summation of common/kahan.hpp. Totals that find no registers are spilled outside the inner loop.
      Tile<Sum> total(tiling.rows, tiling.columns);
      for (auto begin : range(first, work.end, tiling.block).unroll(1)) {
        add(begin, min(begin + tiling.block, work.end));
        const Tile<Sum> after = total + sum;
        sum = select(isfinite(after), sum - (after - total), 0);
        total = after;
      }
      return sum + total;
    }
  }
  add(first, work.end);
  return sum;
}

template <class A, class B, class Out, class Sum>
void multiply_tiles(const Product<A, B>& product, const Output<Out, Sum>& output) {
  constexpr u32 registers = 65536;  // of a multiprocessor
  // Unless ptxas knows how many registers it may use, it saves some by loading each fragment only when it is needed.
  if (!is_cpu(target()) && !target().has_group_mma())
    limit_registers(std::min(registers / (product.tiling.units * product.tiling.resident), 248U) / 8 * 8);
  const WorkItem work = product.work_of(cube_pos());
  const Coordinate& corner = work.corner;
  const Tile<Sum> sums = sum_tile(product, work);
  const auto store_results = [&] {
    const auto finish = [&](const auto& row, const auto& column, const auto& sum) {
      return output.finish(corner.moved(row, column), sum);
    };
    tiles::store(output.tensor, {corner.outer, corner.inner, corner.row, corner.column},
                 tiles::map(finish, tiles::row_indices(sums.rows()), tiles::column_indices(sums.columns()), sums));
  };
  if (!product.is_split) return store_results();
  if_(work.item < product.schedule.whole_tiles, store_results).else_([&] {
    tiles::store(product.partial_sums, {product.partial_row(work), 0}, sums);
  });
}

}  // namespace cube::ops::detail::gemm
