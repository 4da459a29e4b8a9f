// What the attention kernels are specialized for, and how their work is divided among cubes.
//
// No plan depends on the number of keys, and the number of queries only chooses between decoding and prefill. So a
// growing KV cache never causes a compilation.
#pragma once

#include <algorithm>
#include <cube/ops/common/hardware.hpp>

namespace cube::ops::detail {

inline constexpr u32 max_head_size = 512;

struct AttentionPlan {
  u32 simd_lanes = 0;  ///< the floats in a vector on `cpu`; 0 selects the kernels for a GPU
  u32 head_size = 0;
  /// The heads that a cube decodes together, for one query and a part of its keys. In prefill it is 0.
  u32 decoded_heads = 0;
  bool has_mask = false, has_positions = false, has_log_sum_exp = false;
  bool has_query_vectors = false;  ///< In decoding, the rows of q consist of aligned vectors of 16 bytes.
  bool has_key_vectors = false;    ///< The rows of k and v do.

  bool operator==(const AttentionPlan&) const = default;

  bool is_for_cpu() const { return simd_lanes != 0; }
  bool is_decoding() const { return decoded_heads != 0; }

  /// For the unit-level kernels. In prefill on `cpu`, each unit takes one query of one head.
  u32 cube_dim(const Target& target) const {
    if (is_for_cpu()) return is_decoding() ? simd_lanes : 2 * simd_lanes;
    return 4 * target.plane_dim();
  }

  /// More queries than this go to the prefill kernel.
  u32 max_decoded_queries() const { return is_for_cpu() ? 4 : 16; }

  /// Divides the `group` heads that share a KV head evenly among as few cubes as the registers allow.
  void set_decoded_heads(u64 group) {
    decoded_heads = static_cast<u32>(divide_up(group, divide_up(group, head_size <= 256 ? 4U : 2U)));
  }

  /// A part of the keys is a multiple of this, so that it is worth a cube.
  u32 part_granule() const { return is_for_cpu() ? 256 : 64; }

  /// Into how many parts to split the keys, given the number of cubes without a split. It ignores how many threads or
  /// multiprocessors the device has, so that the results do not depend on that.
  u64 max_parts(u64 cubes) const { return std::min<u64>(divide_up(is_for_cpu() ? 48U : 512U, cubes), 32); }

  /// The floats that a part leaves for each head: the weighted sum of values, the largest score and the sum of weights.
  u32 partial_size() const { return round_up(head_size, 8U) + 8; }
};

}  // namespace cube::ops::detail
