// The public function attention: softmax(scale * q * k transposed) * v in one kernel, which never stores the scores.
#pragma once

#include <algorithm>
#include <cmath>
#include <cube/ops/attention/launch.hpp>
#include <cube/ops/map/overlap.hpp>
#include <limits>
#include <optional>

namespace cube::proxy {

/// An option that takes a Buffer, a TensorView or nothing.
template <concepts::Storable T>
struct OptionalView {
  OptionalView() = default;
  OptionalView(const Buffer<T>& buffer) : view(buffer.view({buffer.size()})) {}
  OptionalView(const TensorView<T>& given) : view(given) {}
  template <concepts::ScalarData Other>
  requires(!concepts::DataOf<Other, T>) OptionalView(const Other&) {
    static_assert(ops::detail::never<Other>,
                  "cube: attention's mask must be of bool, and its positions of u32. Write upload<u32>({...}), or "
                  "convert with ops::copy");
  }

  std::optional<TensorView<T>> view;
};

}  // namespace cube::proxy

namespace cube::ops {

/// A query sees the keys that all of `causal`, `mask` and `positions` allow.
struct AttentionOptions {
  /// What the scores are multiplied by. The default is 1 / sqrt(head size).
  std::optional<f64> scale = {};
  /// The last query sees all keys, and each query before it one fewer.
  bool causal = false;
  /// True where a query sees a key. It is broadcast to [batch..., heads, queries, keys].
  proxy::OptionalView<bool> mask = {};
  /// Query i sees the keys from 0 to positions[i]. The shape is [queries], or [batch..., queries].
  proxy::OptionalView<u32> positions = {};
};

namespace detail {

inline void check_attention_shapes(const Shape& q, const Shape& k, const Shape& v, const Shape& out) {
  const auto refuse_both = [&](const auto&... reason) {
    refuse("attention", "q has the shape ", q, " and k has ", k, ". ", reason...);
  };
  if (q.size() < 3 || k.size() != q.size())
    refuse_both("Give them [batch..., heads, queries, head size] and [batch..., KV heads, keys, head size]");
  if (!std::equal(q.begin(), q.end() - 3, k.begin())) refuse_both("Before the last three axes they must be equal");
  if (q.back() != k.back()) refuse_both("Their last extent, the head size, must be equal");
  if (q.back() > max_head_size) refuse_both("The head size, which is the last extent, can be up to ", max_head_size);
  if (const u64 heads = q.end()[-3], kv_heads = k.end()[-3]; kv_heads == 0 ? heads != 0 : heads % kv_heads != 0) {
    refuse_both("The ", heads, " heads of q must be a multiple of the ", kv_heads,
                " of k. Heads come before tokens: for [tokens, heads, head size], pass view.permute({1, 0, 2})");
  }
  if (v != k) refuse("attention", "k has the shape ", k, " and v has ", v, ". Give both the same");
  if (out != q) refuse("attention", "q has the shape ", q, " and the output has ", out, ". Give both the same");
}

/// [batch..., queries], from the scores' [batch..., heads, queries, keys].
inline Shape positions_shape(const Shape& scores) {
  Shape shape(scores.begin(), scores.end() - 2);
  shape.back() = scores.end()[-2];
  return shape;
}

inline void check_attention_options(const AttentionOptions& options, const Shape& scores) {
  if (options.scale && !(std::abs(*options.scale) <= std::numeric_limits<f32>::max() / 2))
    refuse("attention", "the scale is ", *options.scale, ". Give a finite f32, or none for 1 / sqrt(head size)");
  if (const auto& mask = options.mask.view; mask && !broadcasts_to(mask->shape(), scores)) {
    refuse("attention", "the mask has the shape ", mask->shape(), ", which does not broadcast to the scores' ", scores,
           ". Matched from the last axis, each extent must be the scores' or 1");
  }
  if (const auto& positions = options.positions.view) {
    const Shape wanted = positions_shape(scores);
    const Shape& given = positions->shape();
    if (given.empty() || given.back() != wanted.back() || !broadcasts_to(given, wanted)) {
      refuse("attention", "the positions have the shape ", given, ", but the scores ", scores, " need ", wanted,
             ". Give one position for each query");
    }
  }
}

/// A last axis of one element keeps its stride, so that it shares a specialization with longer ones.
template <class T>
TensorView<T> broadcast_view(const TensorView<T>& view, const Shape& shape) {
  Layout layout = Layout(view).broadcast(shape);
  if (shape.back() == 1 && view.rank() != 0) layout.strides.back() = view.strides().back();
  return layout.applied_to(view);
}

/// A `simd_lanes` of 0 selects the kernels for a GPU.
template <class Q, class KV, class Out>
void run_attention(const DeviceOrStream& on, u32 simd_lanes, const TensorView<Q>& q, const TensorView<KV>& k,
                   const TensorView<KV>& v, const TensorView<Out>& out, const AttentionOptions& options) {
  check_attention_shapes(q.shape(), k.shape(), v.shape(), out.shape());
  Shape scores = q.shape();
  scores.back() = k.shape().end()[-2];
  check_attention_options(options, scores);
  if (q.size() == 0) return;

  // The output may be q, since all cubes that read a row of q have done so before one of them writes that row.
  AttentionArguments<Q, KV, Out> arguments{unaliased_or_in_place(on, q, out),
                                           unaliased(on, k, out),
                                           unaliased(on, v, out),
                                           out,
                                           options.scale.value_or(1 / std::sqrt(q.shape().back())),
                                           options.causal};
  if (const auto& mask = options.mask.view)
    arguments.mask = broadcast_view(unaliased(on, as_stored(*mask), out), scores);
  if (const auto& positions = options.positions.view) {
    const TensorView<u32> own = unaliased(on, *positions, out);
    arguments.positions = own.rank() > 1 ? broadcast_view(own, positions_shape(scores)) : own;
  }
  launch_attention(on, simd_lanes, arguments);
}

}  // namespace detail

/// `out = softmax(scale * q * k transposed) * v` for each head, accumulated in f32.
///
/// `q` and `out` are [batch..., heads, queries, head size], and `k` and `v` are [batch..., KV heads, keys, head size].
/// Consecutive heads share a KV head. A query that sees no key gives zeros.
template <concepts::ProductData Q, concepts::ProductData K, concepts::DataLike<K> V, concepts::ProductData Out>
void attention(const DeviceOrStream& on, const Q& q, const K& k, const V& v, const Out& out,
               const AttentionOptions& options = {}) {
  using namespace detail;
  const auto& queries = as_view(q);
  check_devices("attention", on,
                {{"q", q.device()}, {"k", k.device()}, {"v", v.device()}, {"the output", out.device()}});
  if (const auto& mask = options.mask.view) check_devices("attention", on, {{"the mask", mask->device()}});
  if (const auto& positions = options.positions.view)
    check_devices("attention", on, {{"the list of positions", positions->device()}});
  run_attention(on, simd_lanes_of(on.target()), queries, as_view(k), as_view(v),
                output_view("attention", out, queries.shape()), options);
}
template <concepts::ProductData Q, concepts::ProductData K, concepts::DataLike<K> V, concepts::ProductData Out>
void attention(const Q& q, const K& k, const V& v, const Out& out, const AttentionOptions& options = {}) {
  ops::attention(out.device(), q, k, v, out, options);
}

template <class Unused = void>
detail::WrongArguments attention(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::attention takes (q, k, v, out [, options]): TensorViews of f16, bf16 or f32, and "
                "AttentionOptions. k and v must have the same element type");
  return {};
}

// Options with designated initializers do not convert to an AnyArgument, so these lead them to the same message.
template <class Unused = void>
detail::WrongArguments attention(detail::AnyArgument, detail::AnyArgument, detail::AnyArgument, detail::AnyArgument,
                                 const AttentionOptions&) {
  return ops::attention<Unused>();
}
template <class Unused = void>
detail::WrongArguments attention(detail::AnyArgument, detail::AnyArgument, detail::AnyArgument, detail::AnyArgument,
                                 detail::AnyArgument, const AttentionOptions&) {
  return ops::attention<Unused>();
}

}  // namespace cube::ops
