// Prefill on tiles: the forward pass of FlashAttention (Dao et al.). A cube takes a block of one head's queries, and
// goes through the keys in blocks with an online softmax.
#pragma once

#include <cube/ops/attention/blocks.hpp>

namespace cube::ops::detail {

/// For each row, the largest score so far, and the sum of the weights relative to that.
struct OnlineSoftmax {
  struct Step {
    Tile<f32> weights;
    Tile<f32> correction;  ///< what sums over earlier blocks must be multiplied by
  };

  Step add(const Tile<f32>& scores) {
    const Tile<f32> raised = tiles::max(maximum, tiles::row_max(scores));
    const Tile<f32> weights = softmax_weights(plan, scores - raised),
                    correction = softmax_weights(plan, maximum - raised);
    maximum = raised;
    total = tiles::fma(total, correction, tiles::row_sum(weights));
    return {weights, correction};
  }

  const AttentionPlan& plan;
  Tile<f32> maximum, total;
};

/// `scale` includes log2(e).
template <class Q, class KV, class Out>
const auto& prefill_kernel() {
  using T = product_t<Q, KV>;
  const auto body = [](Comptime<AttentionPlan> plan, Comptime<AttentionTiling> tiling, Tensor<const Q> all_q,
                       Tensor<const KV> all_k, Tensor<const KV> all_v, Tensor<Out> out, Tensor<f32> log_sum_exp,
                       Tensor<const u8> mask, Tensor<const u32> positions, Var<f32> scale, Var<bool> is_causal,
                       Var<usize> group, Var<usize> cubes_for_head) {
    const u32 rows = tiling->rows, columns = tiling->columns, width = tiling->width;
    const int row_axis = all_q.rank() - 2;
    const CubeRows own(all_q, rows, cubes_for_head, true);
    const Visibility visibility(*plan, own.sequence, all_q.shape(row_axis), all_k.shape(row_axis), is_causal, mask,
                                positions);
    const KeyBlocks blocks(*plan, *tiling, visibility, own);
    const HeadRows k(all_k, own.sequence, own.head / group, width), v(all_v, own.sequence, own.head / group, width);
    const Tile<T> q = HeadRows(all_q, own.sequence, own.head, width).load(own.first, rows);
    const auto scores_of = [&](const Var<usize>& end, const BlockMask& block) {
      return block.hide(tiles::dot(q, tiles::transpose(Tile<T>(blocks.load(k, end)))) * scale);
    };

    OnlineSoftmax softmax{*plan, {rows, 1, no_maximum}, {rows, 1}};
    Tile<f32> sum(rows, width);
    Tile<bool> sees_keys = plan->has_mask ? Tile<bool>(rows, 1) : blocks.limits != 0;
    if (tiling->overlaps_softmax) {
      // As in FlashAttention-3, the product with v lags one block behind, and runs while the units compute the softmax.
      Tile<T> weights = tiles::cast<T>(softmax.add(scores_of(blocks.first_end, blocks.mask(blocks.first_end))).weights);
      for (auto end : range(blocks.first_end + columns, blocks.last_end + 1, columns).stages(tiling->stages)) {
        const Tile<f32> scores = scores_of(end, blocks.mask(end));
        sum = add_product<T>(sum, weights, blocks.load(v, end, 1));
        const OnlineSoftmax::Step step = softmax.add(scores);
        sum *= step.correction;
        weights = tiles::cast<T>(step.weights);
      }
      sum = add_product<T>(sum, weights, blocks.load(v, blocks.last_end));
    } else {
      for (auto end : range(blocks.first_end, blocks.last_end + 1, columns).stages(tiling->stages)) {
        const BlockMask block = blocks.mask(end);
        block.unless_all_hidden([&] {
          if (block.visible) sees_keys = sees_keys || tiles::row_max(tiles::cast<u32>(*block.visible)) != 0;
          const OnlineSoftmax::Step step = softmax.add(scores_of(end, block));
          sum = add_product<T>(sum * step.correction, tiles::cast<T>(step.weights), blocks.load(v, end));
        });
      }
    }

    // The total is also 0 if all of a query's scores have overflowed to minus infinity, and that gives NaN.
    HeadRows(out, own.sequence, own.head, width)
        .store(own.first, tiles::select(sees_keys, sum * (1 / tiles::select(sees_keys, softmax.total, 1)), 0));
    if (plan->has_log_sum_exp) {
      const auto write = [&](const Var<usize>& query, const Var<f32>& maximum, const Var<f32>& total) {
        if_(query < visibility.queries, [&] {
          element_for(log_sum_exp, own.sequence, {own.head, query}) = log_sum_exp_of(maximum, total);
        });
      };
      tiles::for_each(write, own.first + tiles::row_indices(rows), softmax.maximum, softmax.total);
    }
    visibility.check_position(blocks.max_position);
  };
  return tile_kernel_of("ops_attention_prefill", body);
}

}  // namespace cube::ops::detail
