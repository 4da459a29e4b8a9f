// The public functions attention and attention_backward: softmax(scale * q * k transposed) * v and its gradients, in
// kernels that never store the scores.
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
                  "cube: attention's mask must be of bool, its positions of u32, and its log_sum_exp of f32. Write "
                  "upload<u32>({...}), or convert with ops::copy");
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
  /// For each query, the logarithm of the sum of the exponentials of its scaled scores: [batch..., heads, queries].
  /// `attention` writes it, and `attention_backward` needs it.
  proxy::OptionalView<f32> log_sum_exp = {};
};

namespace detail {

inline void check_same_shape(const char* name, const char* role, const Shape& shape, const char* other_role,
                             const Shape& other) {
  if (shape != other)
    refuse(name, role, " has the shape ", shape, " and ", other_role, " has ", other, ". Give both the same");
}

inline void check_attention_shapes(const char* name, const Shape& q, const Shape& k, const Shape& v, const Shape& out) {
  const auto refuse_both = [&](const auto&... reason) {
    refuse(name, "q has the shape ", q, " and k has ", k, ". ", reason...);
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
  check_same_shape(name, "k", k, "v", v);
  check_same_shape(name, "q", q, "the output", out);
}

/// [batch..., heads, queries, keys]
inline Shape scores_shape(Shape q, const Shape& k) {
  q.back() = k.end()[-2];
  return q;
}

/// [batch..., queries], from the scores' [batch..., heads, queries, keys].
inline Shape positions_shape(const Shape& scores) {
  Shape shape(scores.begin(), scores.end() - 2);
  shape.back() = scores.end()[-2];
  return shape;
}

inline void check_attention_options(const char* name, const AttentionOptions& options, const Shape& scores) {
  if (options.scale && !(std::abs(*options.scale) <= std::numeric_limits<f32>::max() / 2))
    refuse(name, "the scale is ", *options.scale, ". Give a finite f32, or none for 1 / sqrt(head size)");
  if (const auto& mask = options.mask.view; mask && !broadcasts_to(mask->shape(), scores)) {
    refuse(name, "the mask has the shape ", mask->shape(), ", which does not broadcast to the scores' ", scores,
           ". Matched from the last axis, each extent must be the scores' or 1");
  }
  if (const auto& positions = options.positions.view) {
    const Shape wanted = positions_shape(scores);
    const Shape& given = positions->shape();
    if (given.empty() || given.back() != wanted.back() || !broadcasts_to(given, wanted)) {
      refuse(name, "the positions have the shape ", given, ", but the scores ", scores, " need ", wanted,
             ". Give one position for each query");
    }
  }
}

inline void check_option_devices(const char* name, const DeviceOrStream& on, const AttentionOptions& options) {
  const auto check = [&](const char* role, const auto& option) {
    if (option.view) check_devices(name, on, {{role, option.view->device()}});
  };
  check("the mask", options.mask);
  check("the list of positions", options.positions);
  check("log_sum_exp", options.log_sum_exp);
}

/// As [batch..., heads, queries]. A list of that many elements takes that shape, as a Buffer does for an output.
inline TensorView<f32> log_sum_exp_view(const char* name, const TensorView<f32>& given, const Shape& q) {
  const Shape wanted(q.begin(), q.end() - 1);
  if (given.shape() == wanted) return given;
  if (given.rank() == 1 && given.signed_strides()[0] == 1 && given.size() == element_count(wanted))
    return given.buffer().view(wanted);
  refuse(name, "log_sum_exp has the shape ", given.shape(), ", but a q of ", q, " needs ", wanted,
         ". Give one element for each query of each head");
}

/// A last axis of one element keeps its stride, so that it shares a specialization with longer ones.
template <class T>
TensorView<T> broadcast_view(const TensorView<T>& view, const Shape& shape) {
  Layout layout = Layout(view).broadcast(shape);
  if (shape.back() == 1 && view.rank() != 0) layout.strides.back() = view.strides().back();
  return layout.applied_to(view);
}

/// A Buffer that attention could take as its output has the same shape as an input.
template <class Handle, class Q>
auto shaped_like(const Handle& handle, const TensorView<Q>& q) {
  if constexpr (std::is_same_v<Handle, Buffer<element_t<Handle>>>) {
    if (handle.size() == q.size()) return handle.view(q.shape());
  }
  return as_view(handle);
}

inline f64 scale_of(const AttentionOptions& options, const Shape& q) {
  return options.scale.value_or(1 / std::sqrt(q.back()));
}

/// A `simd_lanes` of 0 selects the kernels for a GPU.
template <class Q, class KV, class Out>
void run_attention(const DeviceOrStream& on, u32 simd_lanes, const TensorView<Q>& q, const TensorView<KV>& k,
                   const TensorView<KV>& v, const TensorView<Out>& out, const AttentionOptions& options) {
  const char* const name = "attention";
  check_attention_shapes(name, q.shape(), k.shape(), v.shape(), out.shape());
  const Shape scores = scores_shape(q.shape(), k.shape());
  check_attention_options(name, options, scores);
  std::optional<TensorView<f32>> log_sum_exp;
  if (const auto& given = options.log_sum_exp.view) {
    log_sum_exp = output_view(name, log_sum_exp_view(name, *given, q.shape()), {});
    if (overlaps(*log_sum_exp, out)) refuse(name, "log_sum_exp and the output overlap. Give each memory of its own");
    if (q.shape().back() == 0)
      refuse(name, "q has the shape ", q.shape(), ". log_sum_exp needs a head size of 1 or more");
  }
  if (is_reversed(out))
    return write_reversed(name, on, out, [&](const auto& to) { run_attention(on, simd_lanes, q, k, v, to, options); });
  if (log_sum_exp && log_sum_exp->is_reversed()) {
    return write_reversed(name, on, *log_sum_exp, [&](const TensorView<f32>& to) {
      AttentionOptions redirected = options;
      redirected.log_sum_exp = to;
      run_attention(on, simd_lanes, q, k, v, out, redirected);
    });
  }
  if (q.size() == 0) return;

  const auto apart_from_log_sum_exp = [&](const auto& in) {
    return log_sum_exp ? unaliased(on, in, *log_sum_exp) : in;
  };
  const auto apart = [&](const auto& in) { return unaliased(on, apart_from_log_sum_exp(in), out); };
  // The output may be q, since all cubes that read a row of q have done so before one of them writes that row.
  AttentionArguments<Q, KV, Out> arguments{unaliased_or_in_place(on, apart_from_log_sum_exp(q), out),
                                           apart(k),
                                           apart(v),
                                           out,
                                           scale_of(options, q.shape()),
                                           options.causal,
                                           log_sum_exp};
  if (const auto& mask = options.mask.view) arguments.mask = broadcast_view(apart(as_stored(*mask)), scores);
  if (const auto& positions = options.positions.view)
    arguments.positions = broadcast_view(apart(*positions), positions_shape(scores));
  launch_attention(on, simd_lanes, arguments);
}

template <class Q, class KV, class Out>
void run_attention_backward(const DeviceOrStream& on, const TensorView<Q>& q, const TensorView<KV>& k,
                            const TensorView<KV>& v, const TensorView<Out>& out, const TensorView<Out>& d_out,
                            const AttentionGradients<Q, KV>& gradients, const AttentionOptions& options) {
  const char* const name = "attention_backward";
  const auto& dq = gradients.dq;
  const auto &dk = gradients.dk, &dv = gradients.dv;
  check_attention_shapes(name, q.shape(), k.shape(), v.shape(), out.shape());
  check_same_shape(name, "q", q.shape(), "d_out", d_out.shape());
  check_same_shape(name, "q", q.shape(), "dq", dq.shape());
  check_same_shape(name, "k", k.shape(), "dk", dk.shape());
  check_same_shape(name, "v", v.shape(), "dv", dv.shape());
  if (options.positions.view)
    refuse(name, "it takes no positions. Slice k and v to the keys in use, and set causal or a mask");
  if (!options.log_sum_exp.view)
    refuse(name,
           "the options have no log_sum_exp. Give ops::attention a buffer for it, and pass the same options here");
  const Shape scores = scores_shape(q.shape(), k.shape());
  check_attention_options(name, options, scores);
  const TensorView<f32> log_sum_exp = log_sum_exp_view(name, *options.log_sum_exp.view, q.shape());
  // The ranges of their addresses may overlap, as they do for the gradient of a fused projection.
  const auto collide = [](const auto& a, const auto& b) {
    const bool have_no_gaps = a.buffer().size() == a.size() && b.buffer().size() == b.size();
    return overlaps(a, b) && (have_no_gaps || a.address() == b.address());
  };
  if (collide(dq, dk) || collide(dq, dv) || collide(dk, dv))
    refuse(name, "two of dq, dk and dv share elements. Give each memory of its own");
  const auto run_into = [&](const AttentionGradients<Q, KV>& to) {
    run_attention_backward(on, q, k, v, out, d_out, to, options);
  };
  if (is_reversed(dq)) return write_reversed(name, on, dq, [&](const auto& to) { run_into({to, dk, dv}); });
  if (is_reversed(dk)) return write_reversed(name, on, dk, [&](const auto& to) { run_into({dq, to, dv}); });
  if (is_reversed(dv)) return write_reversed(name, on, dv, [&](const auto& to) { run_into({dq, dk, to}); });

  const auto apart = [&](const auto& in) { return unaliased(on, unaliased(on, unaliased(on, in, dq), dk), dv); };
  AttentionArguments<Q, KV, Out> forward{
      apart(q), apart(k), apart(v), apart(out), scale_of(options, q.shape()), options.causal, apart(log_sum_exp)};
  if (const auto& mask = options.mask.view) forward.mask = broadcast_view(apart(as_stored(*mask)), scores);
  launch_attention_backward(on, forward, apart(d_out), gradients);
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
  check_option_devices("attention", on, options);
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
CUBE_DETAIL_ALSO_WITH_OPTIONS(attention, AttentionOptions)

/// The gradients of a loss with respect to q, k and v, from `d_out`, its gradient with respect to the output.
///
/// The first four arguments and the options are those of the call to `attention`, which must have had a `log_sum_exp`.
/// Each gradient has the shape and the type of its tensor. Nothing is atomic, so every run gives the same bits.
template <concepts::ProductData Q, concepts::ProductData K, concepts::DataLike<K> V, concepts::ProductData Out,
          concepts::DataLike<Out> DOut, concepts::DataLike<Q> DQ, concepts::DataLike<K> DK, concepts::DataLike<K> DV>
void attention_backward(const DeviceOrStream& on, const Q& q, const K& k, const V& v, const Out& out, const DOut& d_out,
                        const DQ& dq, const DK& dk, const DV& dv, const AttentionOptions& options) {
  using namespace detail;
  const char* const name = "attention_backward";
  const auto& queries = as_view(q);
  const auto& keys = as_view(k);
  check_devices(name, on,
                {{"q", q.device()},
                 {"k", k.device()},
                 {"v", v.device()},
                 {"the output", out.device()},
                 {"d_out", d_out.device()},
                 {"dq", dq.device()},
                 {"dk", dk.device()},
                 {"dv", dv.device()}});
  check_option_devices(name, on, options);
  run_attention_backward(on, queries, keys, as_view(v), shaped_like(out, queries), shaped_like(d_out, queries),
                         {output_view(name, dq, queries.shape()), output_view(name, dk, keys.shape()),
                          output_view(name, dv, keys.shape())},
                         options);
}
template <concepts::ProductData Q, concepts::ProductData K, concepts::DataLike<K> V, concepts::ProductData Out,
          concepts::DataLike<Out> DOut, concepts::DataLike<Q> DQ, concepts::DataLike<K> DK, concepts::DataLike<K> DV>
void attention_backward(const Q& q, const K& k, const V& v, const Out& out, const DOut& d_out, const DQ& dq,
                        const DK& dk, const DV& dv, const AttentionOptions& options) {
  ops::attention_backward(dq.device(), q, k, v, out, d_out, dq, dk, dv, options);
}

template <class Unused = void>
detail::WrongArguments attention_backward(CUBE_DETAIL_ANY_ARGUMENTS) {
  static_assert(detail::never<Unused>,
                "cube: ops::attention_backward takes (q, k, v, out, d_out, dq, dk, dv, options): TensorViews of f16, "
                "bf16 or f32, and AttentionOptions. v must have the element type of k, and each gradient that of its "
                "tensor");
  return {};
}
CUBE_DETAIL_ALSO_WITH_OPTIONS(attention_backward, AttentionOptions)

}  // namespace cube::ops
