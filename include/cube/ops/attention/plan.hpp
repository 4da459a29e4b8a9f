// What the attention kernels are specialized for, and how their work is divided among cubes.
//
// No plan depends on the number of keys, and the number of queries only chooses between decoding and prefill.
#pragma once

#include <algorithm>
#include <cube/ops/layout.hpp>

namespace cube::ops::detail {

inline constexpr u32 max_head_size = 512;

struct AttentionPlan {
  u32 simd_lanes = 0;  ///< the floats in a processor's vector; 0 selects the kernels for a GPU
  u32 head_size = 0;
  /// The heads that a cube decodes together, for one query and a part of its keys. In prefill it is 0.
  u32 decoded_heads = 0;
  bool has_mask = false, has_positions = false;
  bool has_query_vectors = false;  ///< The rows of q and of the output are aligned vectors of 16 bytes.
  bool has_key_vectors = false;    ///< Those of k and v are.

  bool operator==(const AttentionPlan&) const = default;

  bool is_for_cpu() const { return simd_lanes != 0; }
  bool is_decoding() const { return decoded_heads != 0; }

  u32 units() const { return !is_for_cpu() ? 128 : is_decoding() ? simd_lanes : 2 * simd_lanes; }

  /// A row is one query of one head. In prefill a cube takes this many of those that share a KV head.
  u32 tile_rows() const { return is_for_cpu() ? units() : head_size <= 128 ? 64 : head_size <= 256 ? 32 : 16; }

  /// More queries than this go to the prefill kernel.
  u32 max_decoded_queries() const { return is_for_cpu() ? 4 : 16; }

  /// Divides the heads of a group evenly among as few cubes as the registers allow.
  void decode_groups_of(u64 group) {
    decoded_heads = static_cast<u32>(divide_up(group, divide_up(group, head_size <= 256 ? 4 : 2)));
  }

  /// A part of the keys is a multiple of this, so that it is worth a cube.
  u32 part_granule() const { return is_for_cpu() ? 256 : 64; }

  /// Into how many parts to split the keys, if without that there would be so many cubes. It does not ask how many
  /// threads or multiprocessors there are, so that the results do not depend on it.
  u64 max_parts(u64 cubes) const { return std::min<u64>(divide_up(is_for_cpu() ? 48 : 512, cubes), 32); }

  /// The floats that a part leaves for each head: the weighted sum of values, the largest score and the sum of weights.
  u32 partial_size() const { return static_cast<u32>(divide_up(head_size, 8)) * 8 + 8; }
};

}  // namespace cube::ops::detail
