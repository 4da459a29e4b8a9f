// The backward pass of FlashAttention-2 (Dao), on tiles. With S = scale * Q * K', and L each query's log-sum-exp:
//
//   P = exp(S - L)    D = row_sum(dO .* O)    dS = P .* (dO * V' - D)
//   dQ = scale * dS * K    dK = scale * dS' * Q    dV = P' * dO
//
// The paper has one kernel, which adds to dQ atomically. Here one kernel sums dQ over the keys, and a second sums dK
// and dV over the queries. Both compute P and dS, which makes seven products in place of five, but the order of every
// sum is fixed.
#pragma once

#include <cube/ops/attention/blocks.hpp>
#include <numbers>

namespace cube::ops::detail {

/// P. No weight exceeds 1, although L has been rounded, and keys past the last have scores of 0. A NaN stays.
inline Tile<f32> weights_of(const AttentionPlan& plan, const Tile<f32>& scores, const Tile<f32>& log_sum) {
  const Tile<f32> powers = scores - log_sum;
  return softmax_weights(plan, tiles::select(powers > 0, 0, powers));
}

/// A cube takes a block of one head's queries. It also leaves L, in base 2, and D for the second kernel, each as
/// [heads of all sequences, padded queries].
template <class Q, class KV, class Out>
const auto& query_gradient_kernel() {
  using T = product_t<Q, KV, Out>;
  const auto body = [](Comptime<AttentionPlan> plan, Comptime<AttentionTiling> tiling, Tensor<const Q> all_q,
                       Tensor<const KV> all_k, Tensor<const KV> all_v, Tensor<const Out> out,
                       Tensor<const Out> all_d_out, Tensor<const f32> log_sum_exp, Tensor<const u8> mask,
                       Var<f32> scale, Var<f32> scale_in_base_2, Var<bool> is_causal, Var<usize> group,
                       Var<usize> cubes_for_head, Tensor<Q> all_dq, Tensor<f32> log_sums, Tensor<f32> deltas) {
    const u32 rows = tiling->rows, width = tiling->width;
    const int row_axis = all_q.rank() - 2;
    const CubeRows own(all_q, rows, cubes_for_head, true);
    const Visibility visibility(*plan, own.sequence, all_q.shape(row_axis), all_k.shape(row_axis), is_causal, mask);
    const KeyBlocks blocks(*plan, *tiling, visibility, own);
    const HeadRows k(all_k, own.sequence, own.head / group, width), v(all_v, own.sequence, own.head / group, width);
    const auto own_rows = [&](const auto& tensor) { return HeadRows(tensor, own.sequence, own.head, width); };
    const Tile<T> q = own_rows(all_q).load(own.first, rows), d_out = own_rows(all_d_out).load(own.first, rows);

    // Any finite L will do for a query that sees no key. One past the last has scores of 0, which must not overflow.
    const auto read_log_sum = [&](const Var<usize>& query) {
      const Var<f32> given =
          select(query < visibility.queries, element_for(log_sum_exp, own.sequence, {own.head, query}), 0);
      return select(given == masked_score, 0, given * std::numbers::log2e_v<f32>);
    };
    const Tile<f32> log_sum = tiles::map(read_log_sum, own.first + tiles::row_indices(rows));
    const Tile<f32> delta = tiles::row_sum(Tile<f32>(d_out) * Tile<f32>(own_rows(out).load(own.first, rows)));
    tiles::store(log_sums, {own.head_in_batch, own.first}, tiles::transpose(log_sum));
    tiles::store(deltas, {own.head_in_batch, own.first}, tiles::transpose(delta));

    Tile<f32> dq(rows, width);
    for (auto end : range(blocks.first_end, blocks.last_end + 1, tiling->columns).stages(tiling->stages)) {
      const BlockMask block = blocks.mask(end);
      block.unless_all_hidden([&] {
        const Tile<T> keys = blocks.load(k, end), values = blocks.load(v, end);
        const Tile<f32> scores = block.hide(tiles::dot(q, tiles::transpose(keys)) * scale_in_base_2);
        const Tile<f32> d_weights = tiles::dot(d_out, tiles::transpose(values));
        const Tile<f32> weights = weights_of(*plan, scores, log_sum);
        dq = add_product(dq, tiles::cast<T>(weights * (d_weights - delta)), keys);
      });
    }
    own_rows(all_dq).store(own.first, dq * scale);
  };
  return tile_kernel_of("ops_attention_dq", body);
}

/// A cube takes a block of one KV head's keys, and goes through the queries of all heads that share it. Its scores are
/// transposed, with a row for each key, so that P' and dS' feed the next products from the registers that they are in.
template <class Q, class KV, class Out>
const auto& key_gradient_kernel() {
  using T = product_t<Q, KV, Out>;
  const auto body = [](Comptime<AttentionPlan> plan, Comptime<AttentionTiling> tiling, Tensor<const Q> all_q,
                       Tensor<const KV> all_k, Tensor<const KV> all_v, Tensor<const Out> all_d_out,
                       Tensor<const f32> log_sums, Tensor<const f32> deltas, Tensor<const u8> mask, Var<f32> scale,
                       Var<f32> scale_in_base_2, Var<bool> is_causal, Var<usize> group, Var<usize> cubes_for_head,
                       Tensor<KV> all_dk, Tensor<KV> all_dv) {
    const u32 rows = tiling->rows, columns = tiling->columns, width = tiling->width;
    const int row_axis = all_q.rank() - 2;
    const CubeRows own(all_k, rows, cubes_for_head, false);
    const Visibility visibility(*plan, own.sequence, all_q.shape(row_axis), all_k.shape(row_axis), is_causal, mask);
    const auto own_rows = [&](const auto& tensor) { return HeadRows(tensor, own.sequence, own.head, width); };
    const Tile<T> k = own_rows(all_k).load(own.first, rows), v = own_rows(all_v).load(own.first, rows);
    const Tile<usize> keys = tiles::min(own.first + tiles::row_indices(rows), visibility.keys - 1);
    const Var<usize> last_key = min(own.first + rows, visibility.keys) - 1;

    // Queries past the last need no mask. They are loaded as zeros, and so add nothing.
    const auto mask_of = [&](const Var<usize>& head, const Var<usize>& first) {
      const auto find_visible = [&, head, first] {
        const auto is_visible = [&](const Var<usize>& key, const Var<u32>& column) {
          const Var<u32> hidden = cast<u32>(min(max(visibility.first_query(key), first) - first, columns));
          return column >= hidden && visibility.is_unmasked({head, min(first + column, visibility.queries - 1)}, key);
        };
        return tiles::map(is_visible, keys, tiles::column_indices(columns));
      };
      return BlockMask(*plan, first < visibility.first_query(last_key), find_visible);
    };

    Tile<f32> dk(rows, width), dv(rows, width);
    const Var<usize> first_block = visibility.first_query(own.first) / columns;
    for (auto member : range(group)) {
      const Var<usize> head = own.head * group + member, head_in_batch = own.head_in_batch * group + member;
      const HeadRows head_q(all_q, own.sequence, head, width);
      const HeadRows head_d_out(all_d_out, own.sequence, head, width);
      for (auto first : range(first_block * columns, visibility.queries, columns).stages(tiling->stages)) {
        const BlockMask block = mask_of(head, first);
        block.unless_all_hidden([&] {
          const Tile<T> q = head_q.load(first, columns), d_out = head_d_out.load(first, columns);
          // As windows, these would be pipelined with cp.async, which costs a barrier in each iteration.
          const Tile<usize> queries = first + tiles::column_indices(columns);
          const Tile<f32> log_sum = tiles::gather(log_sums, head_in_batch, queries);
          const Tile<f32> scores = block.hide(tiles::dot(k, tiles::transpose(q)) * scale_in_base_2);
          const Tile<f32> d_weights = tiles::dot(v, tiles::transpose(d_out));
          const Tile<f32> delta = tiles::gather(deltas, head_in_batch, queries);
          const Tile<f32> weights = weights_of(*plan, scores, log_sum), d_scores = weights * (d_weights - delta);
          dv = add_product(dv, tiles::cast<T>(weights), d_out);
          dk = add_product(dk, tiles::cast<T>(d_scores), q);
        });
      }
    }
    own_rows(all_dk).store(own.first, dk * scale);
    own_rows(all_dv).store(own.first, dv);
  };
  return tile_kernel_of("ops_attention_dk_dv", body);
}

}  // namespace cube::ops::detail
