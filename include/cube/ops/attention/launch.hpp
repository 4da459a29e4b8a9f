// Chooses among the attention kernels, and launches them.
#pragma once

#include <algorithm>
#include <cube/ops/attention/backward.hpp>
#include <cube/ops/attention/cpu.hpp>
#include <cube/ops/attention/prefill.hpp>
#include <cube/ops/attention/simt.hpp>
#include <numbers>
#include <optional>

namespace cube::ops::detail {

/// The unit-level algorithms: decoding on a GPU and on `cpu`, and prefill on `cpu`. Each KV head of each sequence has
/// `tasks` cubes.
template <class Q, class KV, class Out>
const auto& attention_kernel() {
  const auto body = [](Comptime<AttentionPlan> plan, Tensor<const Q> q, Tensor<const KV> k, Tensor<const KV> v,
                       Tensor<Out> out, Tensor<f32> log_sum_exp, Tensor<const u8> mask, Tensor<const u32> positions,
                       Var<f32> scale, Var<bool> is_causal, Var<usize> group, Var<usize> tasks, Var<usize> parts,
                       Array<f32> partials, Array<u32> arrivals) {
    const int head_axis = k.rank() - 3;
    const auto kv_heads = k.shape(head_axis);
    const Sequence sequence{cube_pos() / tasks / kv_heads, head_axis};
    const Visibility visibility(*plan, sequence, q.shape(head_axis + 1), k.shape(head_axis + 1), is_causal, mask,
                                positions);
    const AttentionOperands<Q, KV, Out> in{*plan,
                                           sequence,
                                           {q, sequence},
                                           {k, sequence},
                                           {v, sequence},
                                           {out, sequence},
                                           log_sum_exp,
                                           visibility,
                                           scale,
                                           group,
                                           cube_pos() / tasks % kv_heads,
                                           cube_pos() % tasks};
    if (!plan->is_decoding()) return prefill_on_cpu(in);
    const KeySplit split(in, parts, partials, arrivals);
    plan->is_for_cpu() ? decode_on_cpu(in, split) : decode_with_simt(in, split);
  };
  return kernel_of("ops_attention", body);
}

/// The shapes have been checked. Nothing overlaps an output, except q in place.
template <class Q, class KV, class Out>
struct AttentionArguments {
  TensorView<Q> q;
  TensorView<KV> k, v;
  TensorView<Out> out;
  f64 scale;
  bool is_causal;
  std::optional<TensorView<f32>> log_sum_exp;
  std::optional<TensorView<u8>> mask = {};        ///< with the shape of the scores
  std::optional<TensorView<u32>> positions = {};  ///< [batch..., queries]

  u64 queries() const { return q.shape().end()[-2]; }
  u64 keys() const { return k.shape().end()[-2]; }
  /// The heads that share a KV head.
  u64 group() const { return q.shape().end()[-3] / k.shape().end()[-3]; }
  f32 scale_in_base_2() const { return static_cast<f32>(scale * std::numbers::log2e); }

  AttentionPlan plan(u32 simd_lanes) const {
    return {.simd_lanes = simd_lanes,
            .head_size = static_cast<u32>(q.shape().back()),
            .has_mask = mask.has_value(),
            .has_positions = positions.has_value(),
            .has_log_sum_exp = log_sum_exp.has_value()};
  }
};

template <class Q, class KV>
struct AttentionGradients {
  TensorView<Q> dq;
  TensorView<KV> dk, dv;
};

/// The heads of all sequences.
inline u64 all_heads(const Shape& shape) { return element_count({shape.begin(), shape.end() - 2}); }

/// A kernel takes a tensor even for an option that is not given.
template <class T>
const TensorView<T>& or_empty(const std::optional<TensorView<T>>& view) {
  if (view) return *view;
  return made_once([] { return Buffer<T>().view({0, 0, 0}); });
}

/// A kernel with tiles is specialized for how the last two axes of each tensor are aligned, which for an option changes
/// with the number of queries or keys. Two more axes of one element hide that.
template <class T>
TensorView<T> unspecialized(const std::optional<TensorView<T>>& view) {
  if (!view) return or_empty(view);
  Layout layout(*view);
  layout.add_axis(1, 0);
  layout.add_axis(1, 0);
  return layout.applied_to(*view);
}

template <class Q, class KV, class Out>
void launch_prefill(const DeviceOrStream& on, const AttentionPlan& plan, const AttentionArguments<Q, KV, Out>& in) {
  const AttentionTiling tiling = forward_tiling<product_t<Q, KV>>(on.target(), plan);
  const u64 cubes_for_head = divide_up(in.queries(), tiling.rows);
  on.launch(prefill_kernel<Q, KV, Out>(), {.cubes = all_heads(in.q.shape()) * cubes_for_head, .units = tiling.units},
            plan, tiling, in.q, in.k, in.v, in.out, unspecialized(in.log_sum_exp), unspecialized(in.mask),
            unspecialized(in.positions), in.scale_in_base_2(), in.is_causal, in.group(), cubes_for_head);
}

/// q is not empty.
template <class Q, class KV, class Out>
void launch_attention(const DeviceOrStream& on, u32 simd_lanes, const AttentionArguments<Q, KV, Out>& in) {
  AttentionPlan plan = in.plan(simd_lanes);
  const u64 queries = in.queries(), group = in.group(), all_kv_heads = all_heads(in.k.shape());
  const bool decodes = queries <= plan.max_decoded_queries();
  if (!plan.is_for_cpu()) {
    if (!decodes) return launch_prefill(on, plan, in);
    plan.has_query_vectors = Layout(in.q).has_vectors(full_width<Q>);
    plan.has_key_vectors = Layout(in.k).has_vectors(full_width<KV>) && Layout(in.v).has_vectors(full_width<KV>);
  }
  u64 tasks = divide_up(queries * group, plan.cube_dim(on.target())), parts = 1;
  Buffer<f32> partials;
  Buffer<u32> arrivals;
  if (decodes) {
    plan.set_decoded_heads(group);
    const u64 unsplit_cubes = all_kv_heads * queries * divide_up(group, plan.decoded_heads);
    parts = std::clamp<u64>(divide_up(in.keys(), plan.part_granule()), 1, plan.max_parts(unsplit_cubes));
    tasks = unsplit_cubes / all_kv_heads * parts;
    partials = on.scratch<f32>(unsplit_cubes * parts * plan.decoded_heads * plan.partial_size());
    if (parts > 1) arrivals = on.zeros<u32>(unsplit_cubes);
  }
  on.launch(attention_kernel<Q, KV, Out>(), {.cubes = all_kv_heads * tasks, .units = plan.cube_dim(on.target())}, plan,
            in.q, in.k, in.v, in.out, or_empty(in.log_sum_exp), or_empty(in.mask), or_empty(in.positions),
            in.scale_in_base_2(), in.is_causal, group, tasks, parts, partials, arrivals);
}

template <class Q, class KV, class Out>
void launch_attention_backward(const DeviceOrStream& on, const AttentionArguments<Q, KV, Out>& in,
                               const TensorView<Out>& d_out, const AttentionGradients<Q, KV>& gradients) {
  const AttentionPlan plan = in.plan(simd_lanes_of(on.target()));
  const AttentionTiling tiling = backward_tiling<product_t<Q, KV, Out>>(on.target(), plan);
  const u64 query_cubes = divide_up(in.queries(), tiling.rows), key_cubes = divide_up(in.keys(), tiling.rows);
  const Shape per_query{all_heads(in.q.shape()), query_cubes * tiling.rows};
  const TensorView<f32> log_sums = scratch_tensor<f32>(on, per_query), deltas = scratch_tensor<f32>(on, per_query);
  const auto scale = static_cast<f32>(in.scale);
  if (in.q.size() != 0) {
    on.launch(query_gradient_kernel<Q, KV, Out>(), {.cubes = per_query[0] * query_cubes, .units = tiling.units}, plan,
              tiling, in.q, in.k, in.v, in.out, d_out, unspecialized(in.log_sum_exp), unspecialized(in.mask), scale,
              in.scale_in_base_2(), in.is_causal, in.group(), query_cubes, gradients.dq, log_sums, deltas);
  }
  if (in.k.size() != 0) {
    on.launch(key_gradient_kernel<Q, KV, Out>(), {.cubes = all_heads(in.k.shape()) * key_cubes, .units = tiling.units},
              plan, tiling, in.q, in.k, in.v, d_out, log_sums, deltas, unspecialized(in.mask), scale,
              in.scale_in_base_2(), in.is_causal, in.group(), key_cubes, gradients.dk, gradients.dv);
  }
}

}  // namespace cube::ops::detail
