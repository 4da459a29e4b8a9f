// The one Kernel behind attention, and its launch. It holds four algorithms: prefill and decoding, each for a GPU and
// for `cpu`.
#pragma once

#include <algorithm>
#include <cube/ops/attention/cpu.hpp>
#include <cube/ops/attention/simt.hpp>
#include <numbers>
#include <optional>

namespace cube::ops::detail {

/// Each KV head of each sequence has `tasks` cubes.
template <class Q, class KV, class Out>
const auto& attention_kernel() {
  const auto body = [](Comptime<AttentionPlan> plan, Tensor<const Q> q, Tensor<const KV> k, Tensor<const KV> v,
                       Tensor<Out> out, Tensor<const u8> mask, Tensor<const u32> positions, Var<f32> scale,
                       Var<bool> is_causal, Var<usize> group, Var<usize> tasks, Var<usize> parts, Array<f32> partials,
                       Array<u32> arrivals) {
    const auto kv_heads = k.shape(k.rank() - 3);
    const Var<usize> batch = cube_pos() / tasks / kv_heads, kv_head = cube_pos() / tasks % kv_heads;
    const AttentionOperands<Q, KV, Out> in{
        *plan, {q, batch}, {k, batch}, {v, batch}, {out, batch}, {mask, batch},     positions,
        batch, scale,      is_causal,  group,      kv_head,      cube_pos() % tasks};
    if (!plan->is_decoding()) return plan->is_for_cpu() ? prefill_on_cpu(in) : prefill_with_simt(in);
    const KeySplit split(in, parts, partials, arrivals);
    plan->is_for_cpu() ? decode_on_cpu(in, split) : decode_with_simt(in, split);
  };
  return kernel_of("ops_attention", body);
}

/// The shapes have been checked and are not empty. Nothing overlaps the output, except q in place.
template <class Q, class KV, class Out>
struct AttentionArguments {
  TensorView<Q> q;
  TensorView<KV> k, v;
  TensorView<Out> out;
  f64 scale;
  bool is_causal;
  std::optional<TensorView<u8>> mask = {};  ///< with the shape of the scores
  std::optional<TensorView<u32>> positions = {};
};

/// The kernel takes a tensor even for an option that is not given.
template <class T>
const TensorView<T>& or_empty(const std::optional<TensorView<T>>& view) {
  if (view) return *view;
  return made_once([] { return Buffer<T>().view({0, 0, 0}); });
}

template <class Q, class KV, class Out>
void launch_attention(const DeviceOrStream& on, u32 simd_lanes, const AttentionArguments<Q, KV, Out>& arguments) {
  const auto& [q, k, v, out, scale, is_causal, mask, positions] = arguments;
  AttentionPlan plan{.simd_lanes = simd_lanes,
                     .head_size = static_cast<u32>(q.shape().back()),
                     .has_mask = mask.has_value(),
                     .has_positions = positions.has_value()};
  if (!plan.is_for_cpu()) {
    plan.has_query_vectors = Layout(q).has_vectors(full_width<Q>) && Layout(out).has_vectors(full_width<Out>);
    plan.has_key_vectors = Layout(k).has_vectors(full_width<KV>) && Layout(v).has_vectors(full_width<KV>);
  }
  const u64 queries = q.shape().end()[-2], keys = k.shape().end()[-2];
  const u64 group = q.shape().end()[-3] / k.shape().end()[-3];
  const u64 all_kv_heads = q.size() / (group * queries * plan.head_size);
  u64 tasks = divide_up(queries * group, plan.tile_rows()), parts = 1;
  Buffer<f32> partials;
  Buffer<u32> arrivals;
  if (queries <= plan.max_decoded_queries()) {
    plan.set_decoded_heads(group);
    const u64 unsplit_cubes = all_kv_heads * queries * divide_up(group, plan.decoded_heads);
    parts = std::clamp<u64>(divide_up(keys, plan.part_granule()), 1, plan.max_parts(unsplit_cubes));
    tasks = unsplit_cubes / all_kv_heads * parts;
    partials = on.scratch<f32>(unsplit_cubes * parts * plan.decoded_heads * plan.partial_size());
    if (parts > 1) arrivals = on.zeros<u32>(unsplit_cubes);
  }
  on.launch(attention_kernel<Q, KV, Out>(), {.cubes = all_kv_heads * tasks, .units = plan.cube_dim(on.target())}, plan,
            q, k, v, out, or_empty(mask), or_empty(positions), static_cast<f32>(scale * std::numbers::log2e), is_causal,
            group, tasks, parts, partials, arrivals);
}

}  // namespace cube::ops::detail
