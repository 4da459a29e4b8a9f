// Causal FlashAttention (Dao et al.): softmax(q * k transposed / sqrt(d)) * v, without ever storing the scores.
//
// A cube takes a block of queries of one head, and goes through the keys in blocks. For each query it keeps the largest
// score so far, and the sum of the weights and of the weighted values relative to that. When a later block raises the
// maximum, both sums are scaled down to match.
#pragma once

#include <bit>
#include <cmath>
#include <cube/tiles.hpp>
#include <limits>
#include <numbers>

namespace lessons {

using namespace cube;
using namespace cube::tiles;

struct AttentionTiling {
  u32 queries = 128, keys = 64;
  u32 stages = 2;
  u32 units = 1;  // This leaves the number to cube.
};

/// The tensors are [heads, tokens, d], and `width` is d rounded up to a power of two. `scale` includes log2(e).
template <class T>
const Kernel attention_kernel{
    "attention",
    [](Comptime<AttentionTiling> tiling, Comptime<u64> width, Tensor<const T> q, Tensor<const T> k, Tensor<const T> v,
       Tensor<T> out, Var<f32> scale) {
      constexpr f32 hidden = -std::numeric_limits<f32>::infinity();
      const u32 queries = tiling->queries, keys = tiling->keys;
      const auto head = cube_pos_y();
      // The last queries see the most keys, so their cubes start first.
      const auto first_query = (cube_count_x() - 1 - cube_pos_x()) * queries;
      const Tile<T> query = load(q, {head, first_query, 0}, {queries, *width});

      Tile<f32> largest(queries, 1, hidden), total(queries, 1), sum(queries, *width);
      for (auto first_key : range<u32>(0, min(first_query + queries, k.shape(1)), keys).stages(tiling->stages)) {
        const Tile<T> key = load(k, {head, first_key, 0}, {keys, *width});
        const Tile<T> value = load(v, {head, first_key, 0}, {keys, *width});
        Tile<f32> scores = dot(query, transpose(key));

        // Only the blocks on the diagonal pay for the mask.
        if_(first_key + keys > first_query, [&] {
          const Tile<bool> is_seen = first_key + column_indices(keys) <= first_query + row_indices(queries);
          scores = select(is_seen, scores, hidden);
        });

        const Tile<f32> new_largest = max(largest, row_max(scores) * scale);
        const Tile<f32> weights = exp2(scores * scale - new_largest);
        const Tile<f32> correction = exp2(largest - new_largest);
        largest = new_largest;
        total = total * correction + row_sum(weights);
        sum = dot(cast<T>(weights), value, sum * correction);
      }
      store(out, {head, first_query, 0}, cast<T>(sum * (1 / total)));
    },
    {.fast_math = true}};

inline Launch attention_launch(u64 heads, u64 tokens, const AttentionTiling& tiling) {
  return {.cubes = cover_units({tokens, heads}, tiling.queries).cubes, .units = tiling.units};
}

template <class T>
void attention(const DeviceOrStream& on, const TensorView<T>& q, const TensorView<T>& k, const TensorView<T>& v,
               const TensorView<T>& out, const AttentionTiling& tiling = {}) {
  const u64 heads = q.shape()[0], tokens = q.shape()[1], d = q.shape()[2];
  const auto scale = static_cast<f32>(std::numbers::log2e / std::sqrt(d));
  on.launch(attention_kernel<T>, attention_launch(heads, tokens, tiling), tiling, std::bit_ceil(d), q, k, v, out,
            scale);
}

}  // namespace lessons
