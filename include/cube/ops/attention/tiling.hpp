// The sizes of the tiles in the kernels that are written on tiles, for each target, type and head size.
#pragma once

#include <algorithm>
#include <bit>
#include <cube/ops/attention/plan.hpp>
#include <type_traits>

namespace cube::ops::detail {

/// The type in which tensors of these types are multiplied. A mixture is widened, so that no input is rounded.
template <class First, class... Rest>
using product_t = std::conditional_t<(std::is_same_v<First, Rest> && ...), First, f32>;

/// A cube keeps `rows` queries, and goes through the keys `columns` at a time. For dk and dv it is the reverse.
struct AttentionTiling {
  u32 width;  ///< the head size, rounded up to a power of two
  u32 rows, columns;
  u32 units, stages;
  /// The softmax of each block overlaps the product with the values of the block before it.
  bool overlaps_softmax = false;

  bool operator==(const AttentionTiling&) const = default;
};

/// Makes tilings that fit in shared memory, for a kernel that holds `kept` matrices of `rows` and two of `columns`.
template <class T>
struct TileFitter {
  const Target& target;
  u32 head_size, kept;
  bool uses_tensor_cores = sizeof(T) == 2 && target.has_mma<T>();
  /// The tensor cores need 16 elements along the head.
  u32 width = std::max(std::bit_ceil(head_size), uses_tensor_cores ? 16U : 8U);

  /// Halves the tiles until they fit.
  AttentionTiling operator()(u32 rows, u32 columns, u32 units, u32 stages) const {
    const auto bytes = [&] {
      return ((kept * rows + 2 * stages * columns) * width + kept * rows * columns) * sizeof(T);
    };
    while (bytes() >= target.max_shared_bytes() && rows * columns > 1)
      (kept * rows > 2 * stages * columns ? rows : columns) /= 2;
    return {width, rows, columns, units, stages};
  }
};

/// The sizes for the tensor cores are those of FlashAttention-3 with wgmma and of FlashAttention-2 without, rounded
/// down to powers of two.
template <class T>
AttentionTiling forward_tiling(const Target& target, const AttentionPlan& plan) {
  const TileFitter<T> fitted{target, plan.head_size, 1};
  const u32 width = fitted.width;
  // Without tensor cores, a unit has up to 64 accumulators. A narrow head gains little from many rows.
  if (!fitted.uses_tensor_cores)
    return fitted(width < 64 ? 32 : std::min(8192 / width, 64U), std::min(4096 / width, 64U), 128, 1);
  if (width > 256) return fitted(32, 32, 128, 1);
  // A mask decides which blocks are loaded, so other cubes on the multiprocessor must hide the loads.
  if (plan.has_mask) return fitted(64, width <= 128 ? 64 : 32, 128, 1);
  if (target.has_group_mma()) return {width, 128, width <= 128 ? 128U : 64U, 256, 2, width <= 128};
  if (!target.has_async_copy()) return fitted(64, width <= 128 ? 64 : 32, 128, 1);
  return fitted(128, width <= 64 ? 64 : 32, width <= 128 ? 128 : 256, 2);
}

/// A unit holds the accumulators of both dk and dv, so the blocks are smaller than in the forward pass. `columns` is
/// at most `rows`, so queries that are padded to whole cubes are whole blocks too.
template <class T>
AttentionTiling backward_tiling(const Target& target, const AttentionPlan& plan) {
  const TileFitter<T> fitted{target, plan.head_size, 2};
  const u32 width = fitted.width;
  if (is_cpu(target)) return {width, 64, 64, 1, 1};
  if (!fitted.uses_tensor_cores) return fitted(std::min(4096 / width, 32U), std::min(4096 / width, 32U), 128, 1);
  const u32 stages = target.has_async_copy() && !plan.has_mask ? 2 : 1;
  if (width > 256) return fitted(32, 16, 256, 1);
  if (width == 256) return fitted(64, 32, 256, stages);
  return fitted(128, width <= 64 || (target.has_group_mma() && !plan.has_mask) ? 64 : 32, 256, stages);
}

}  // namespace cube::ops::detail
