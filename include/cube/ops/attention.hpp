// attention: softmax(scale * q * k transposed) * v in one kernel, which never stores the scores.
#pragma once

#include <algorithm>
#include <cmath>
#include <cube/ops/attention/cpu.hpp>
#include <cube/ops/attention/simt.hpp>
#include <cube/ops/elementwise.hpp>
#include <cube/ops/placement.hpp>
#include <limits>
#include <numbers>
#include <optional>

namespace cube::ops {
namespace detail {

/// An option that takes a Buffer or a TensorView.
template <class T>
struct OptionalView {
  OptionalView() = default;
  OptionalView(const Buffer<T>& buffer) : view(as_view(buffer)) {}
  OptionalView(const TensorView<T>& given) : view(given) {}
  template <Data Other>
  requires(!std::same_as<element_t<Other>, T>) OptionalView(const Other&) {
    static_assert(cube::detail::never<Other>,
                  "cube: attention's mask must be of bool, and its positions of u32. Write upload<u32>({...}), or "
                  "convert with ops::copy");
  }

  std::optional<TensorView<T>> view;
};

}  // namespace detail

/// A query sees the keys that all of `causal`, `mask` and `positions` allow.
struct AttentionOptions {
  /// What the scores are multiplied by. The default is 1 / sqrt(head size).
  std::optional<f64> scale = {};
  /// The last query sees all keys, and each query before it one fewer.
  bool causal = false;
  /// True where a query sees a key. It is broadcast to [batch..., heads, queries, keys].
  detail::OptionalView<bool> mask = {};
  /// Query i sees the keys from 0 to positions[i]. The shape is [queries], or [batch..., queries].
  detail::OptionalView<u32> positions = {};
};

namespace detail {

template <class Q, class K, class V, class Out>
concept Attends = RealData<Q> && RealData<K> && Data<V> && std::same_as<element_t<V>, element_t<K>> && RealData<Out>;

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

inline void check_attention_shapes(const Shape& q, const Shape& k, const Shape& v, const Shape& out) {
  const auto refuse_both = [&](Pieces why) {
    refuse("attention", {"q has the shape ", list_text(q), " and k has ", list_text(k), ". ", cube::detail::text(why)});
  };
  if (q.size() < 3 || k.size() != q.size())
    refuse_both({"Give them [batch..., heads, queries, head size] and [batch..., KV heads, keys, head size]"});
  if (!std::equal(q.begin(), q.end() - 3, k.begin())) refuse_both({"Before the last three axes they must be equal"});
  if (q.back() != k.back()) refuse_both({"Their last extent, the head size, must be equal"});
  if (q.back() > max_head_size) refuse_both({"The head size, which is the last extent, can be up to ", max_head_size});
  if (const u64 heads = q.end()[-3], kv_heads = k.end()[-3]; kv_heads == 0 ? heads != 0 : heads % kv_heads != 0)
    refuse_both({"The ", heads, " heads of q must be a multiple of the ", kv_heads,
                 " of k. Heads come before tokens: for [tokens, heads, head size], pass view.permute({1, 0, 2})"});
  if (v != k)
    refuse("attention", {"k has the shape ", list_text(k), " and v has ", list_text(v), ". Give both the same"});
  if (out != q) {
    refuse("attention",
           {"q has the shape ", list_text(q), " and the output has ", list_text(out), ". Give both the same"});
  }
}

/// [batch..., queries]
inline Shape positions_shape(const Shape& scores) {
  Shape shape(scores.begin(), scores.end() - 2);
  shape.back() = scores.end()[-2];
  return shape;
}

inline void check_attention_options(const AttentionOptions& options, const Shape& scores) {
  if (options.scale && !(std::abs(*options.scale) <= std::numeric_limits<f32>::max() / 2)) {
    refuse("attention", {"the scale is ", cube::detail::Number(*options.scale).to_text(6),
                         ". Give a finite f32, or none for 1 / sqrt(head size)"});
  }
  if (const auto& mask = options.mask.view; mask && !broadcasts_to(shape_of(*mask), scores)) {
    refuse("attention", {"the mask has the shape ", shape_text(*mask), ", which does not broadcast to the scores' ",
                         list_text(scores), ". Matched from the last axis, each extent must be the scores' or 1"});
  }
  if (const auto& positions = options.positions.view) {
    const Shape wanted = positions_shape(scores);
    const Shape& given = shape_of(*positions);
    if (given.empty() || given.back() != wanted.back() || !broadcasts_to(given, wanted)) {
      refuse("attention", {"the positions have the shape ", list_text(given), ", but the scores ", list_text(scores),
                           " need ", list_text(wanted), ". Give one position for each query"});
    }
  }
}

/// The kernel takes a tensor also for an option that is not given.
template <class T>
const TensorView<T>& or_empty(const std::optional<TensorView<T>>& view) {
  if (view) return *view;
  return made_once([] { return Buffer<T>().view({0, 0, 0}); });
}

/// A last axis of one element keeps its stride, so that it shares a specialization with longer ones.
template <class T>
TensorView<T> broadcast_view(const TensorView<T>& view, const Shape& shape) {
  Layout layout = Layout(view).broadcast(shape);
  if (shape.back() == 1 && view.rank() != 0) layout.strides.back() = view.stride(view.rank() - 1);
  return layout.over(view);
}

/// `simd_lanes` selects the kernels, as in AttentionPlan.
template <class Q, class KV, class Out>
void run_attention(const DeviceOrStream& on, u32 simd_lanes, const TensorView<Q>& given_q,
                   const TensorView<KV>& given_k, const TensorView<KV>& given_v, const TensorView<Out>& out,
                   const AttentionOptions& options) {
  const Shape& shape = shape_of(given_q);
  check_attention_shapes(shape, shape_of(given_k), shape_of(given_v), shape_of(out));
  Shape scores = shape;
  scores.back() = shape_of(given_k).end()[-2];
  check_attention_options(options, scores);
  if (count_of(shape) == 0) return;

  // A row of q is read by all its cubes before one of them writes the output's.
  const TensorView<Q> q = apart_or_in_place(on, given_q, out);
  const TensorView<KV> k = apart_from(on, given_k, out), v = apart_from(on, given_v, out);
  std::optional<TensorView<u8>> mask;
  if (options.mask.view) mask = broadcast_view(apart_from(on, stored(*options.mask.view), out), scores);
  std::optional<TensorView<u32>> positions;
  if (options.positions.view) positions = apart_from(on, *options.positions.view, out);
  if (positions && positions->rank() > 1) positions = broadcast_view(*positions, positions_shape(scores));

  AttentionPlan plan{.simd_lanes = simd_lanes,
                     .head_size = static_cast<u32>(shape.back()),
                     .has_mask = mask.has_value(),
                     .has_positions = positions.has_value()};
  if (!plan.is_for_cpu()) {
    plan.has_query_vectors = Layout(q).has_vectors(full_width<Q>) && Layout(out).has_vectors(full_width<Out>);
    plan.has_key_vectors = Layout(k).has_vectors(full_width<KV>) && Layout(v).has_vectors(full_width<KV>);
  }
  const u64 queries = shape.end()[-2], group = shape.end()[-3] / shape_of(k).end()[-3];
  const u64 all_kv_heads = count_of(shape) / (group * queries * plan.head_size);
  u64 tasks = divide_up(queries * group, plan.tile_rows()), parts = 1;
  Buffer<f32> partials;
  Buffer<u32> arrivals;
  if (queries <= plan.max_decoded_queries()) {
    plan.decode_groups_of(group);
    const u64 unsplit = all_kv_heads * queries * divide_up(group, plan.decoded_heads);
    parts = std::clamp<u64>(divide_up(scores.back(), plan.part_granule()), 1, plan.max_parts(unsplit));
    tasks = unsplit / all_kv_heads * parts;
    partials = scratch_buffer<f32>(on, unsplit * parts * plan.decoded_heads * plan.partial_size());
    if (parts > 1) arrivals = on.zeros<u32>(unsplit);
  }
  const auto scale = static_cast<f32>(options.scale.value_or(1 / std::sqrt(plan.head_size)) * std::numbers::log2e);
  on.launch(attention_kernel<Q, KV, Out>(), {.cubes = all_kv_heads * tasks, .units = plan.units()}, plan, q, k, v, out,
            or_empty(mask), or_empty(positions), scale, options.causal, group, tasks, parts, partials, arrivals);
}

}  // namespace detail

/// `out = softmax(scale * q * k transposed) * v` for each head, summed in f32.
///
/// `q` and `out` are [batch..., heads, queries, head size], and `k` and `v` are [batch..., KV heads, keys, head size].
/// Consecutive heads share a KV head. A query that sees no key gives zeros.
template <class Q, class K, class V, class Out>
requires detail::Attends<Q, K, V, Out>
void attention(const DeviceOrStream& on, const Q& q, const K& k, const V& v, const Out& out,
               const AttentionOptions& options = {}) {
  const auto& queries = detail::as_view(q);
  detail::check_placement("attention", on,
                          {{"q", q.device()}, {"k", k.device()}, {"v", v.device()}, {"the output", out.device()}});
  if (options.mask.view) detail::check_placement("attention", on, {{"the mask", options.mask.view->device()}});
  if (options.positions.view)
    detail::check_placement("attention", on, {{"the list of positions", options.positions.view->device()}});
  detail::run_attention(on, detail::queue_target(on).simd_bytes() / 4, queries, detail::as_view(k), detail::as_view(v),
                        detail::output_view("attention", out, detail::shape_of(queries)), options);
}
template <class Q, class K, class V, class Out>
requires detail::Attends<Q, K, V, Out>
void attention(const Q& q, const K& k, const V& v, const Out& out, const AttentionOptions& options = {}) {
  ops::attention(out.device(), q, k, v, out, options);
}

}  // namespace cube::ops
