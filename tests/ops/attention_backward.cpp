// ops::attention_backward against the chain rule in doubles.
#include <algorithm>

#include "attention_case.hpp"

namespace attention_tests {
namespace {

using namespace attention_cases;

struct Gradients {
  Doubles dq, dk, dv;
};

Gradients expected_gradients(const Case& c, const Doubles& q, const Doubles& k, const Doubles& v,
                             const Doubles& d_out) {
  Gradients all{Doubles(q.size()), Doubles(k.size()), Doubles(v.size())};
  const u64 d = c.d;
  for (u64 row = 0; row < q.size() / d; ++row) {
    const Doubles weights = c.softmax(row, q, k).weights;
    const u64 first = c.first_key(row);
    Doubles d_weights(c.keys);
    for (u64 key = 0; key < c.keys; ++key)
      d_weights[key] = std::inner_product(&d_out[row * d], &d_out[row * d] + d, &v[(first + key) * d], 0.0);
    const double mean = std::inner_product(weights.begin(), weights.end(), d_weights.begin(), 0.0);
    for (u64 key = 0; key < c.keys; ++key) {
      const double d_product = weights[key] * (d_weights[key] - mean) * c.scale_or_default();
      for (u64 j = 0; j < d; ++j) {
        all.dq[row * d + j] += d_product * k[(first + key) * d + j];
        all.dk[(first + key) * d + j] += d_product * q[row * d + j];
        all.dv[(first + key) * d + j] += weights[key] * d_out[row * d + j];
      }
    }
  }
  return all;
}

/// The error is measured against the largest element, since a gradient's terms cancel.
template <class T>
void check_gradient(const Doubles& got, const Doubles& expected, SourceLocation at = SourceLocation::here()) {
  double largest = 1;
  for (const double x : expected) largest = std::max(largest, std::abs(x));
  check_values(got, expected, 0, largest * (sizeof(T) == 4 ? 1e-5 : 2 * rounding_error<T>), at);
}

template <class Q, class KV = Q>
void check_backward(const Case& c) {
  INFO(c.description());
  const Shape of_q = c.shape(c.heads, c.queries), of_k = c.shape(c.kv_heads, c.keys);
  const Doubles q = random_steps(count_of(of_q), 1.0 / 32), k = c.cache(2), v = c.cache(3),
                d_out = random_steps(q.size(), 1.0 / 64, 4);
  const Placed<Q> queries(of_q, c.place, q), out(of_q, c.place), given(of_q, c.place, d_out), dq(of_q, c.place);
  const Placed<KV> keys(of_k, c.place, k), values(of_k, c.place, v), dk(of_k, c.place), dv(of_k, c.place);
  ops::AttentionOptions options = c.options();
  options.log_sum_exp = device().empty<f32>(q.size() / c.d);
  ops::attention(queries.view, keys.view, values.view, out.view, options);
  ops::attention_backward(queries.view, keys.view, values.view, out.view, given.view, dq.view, dk.view, dv.view,
                          options);
  const Gradients expected = expected_gradients(c, q, k, v, d_out);
  check_gradient<Q>(dq.values(), expected.dq);
  check_gradient<KV>(dk.values(), expected.dk);
  check_gradient<KV>(dv.values(), expected.dv);
}

TEST_SUITE_BEGIN("attention");

TEST_CASE("the gradients for any numbers of queries and keys, causal or not") {
  check_backward<f32>({.heads = 4, .kv_heads = 2, .queries = 37, .keys = 70, .causal = true});
  check_backward<f32>({.heads = 2, .kv_heads = 2, .queries = 70, .keys = 33, .causal = true});
  check_backward<f32>({.heads = 2, .kv_heads = 2, .queries = 19, .keys = 41, .scale = -2});
}

TEST_CASE("the gradients with a mask, batch axes, mixed types and any strides") {
  check_backward<f32, f16>({.batch = {2, 2},
                            .heads = 2,
                            .queries = 19,
                            .keys = 210,
                            .d = 5,
                            .causal = true,
                            .mask = {2, 19, 210},
                            .place = Place::reversed});
}

TEST_CASE("the gradients on the tensor cores") {
  check_backward<f16>({.heads = 2, .queries = 135, .keys = 150, .d = 24, .causal = true});
  // The other tilings. Each would cost the other devices three more compilations.
  if (!device().name().starts_with("check") || !device().target().has_mma<f16>()) return;
  check_backward<bf16>({.queries = 20, .keys = 270, .d = 16, .mask = {1, 20, 270}});
  for (const u64 d : {128, 256, 512}) check_backward<f16>({.queries = 17, .keys = 9, .d = d});
}

TEST_CASE("without the tensor cores, the tiles of wide heads fit in shared memory") {
  SKIP_UNLESS(device().name().starts_with("check:sm_"), "the check device, for an older GPU");
  check_backward<f32, f16>({.queries = 17, .keys = 9, .d = 128});
  check_backward<f32>({.queries = 17, .keys = 9, .d = 512});
}

TEST_CASE("without queries or without keys, the gradients are zeros") {
  SKIP_UNLESS(device().name().starts_with("check"), "the check device");
  check_backward<f32>({.queries = 0, .keys = 5});
  check_backward<f32>({.queries = 3, .keys = 0});
}

TEST_CASE("the gradients may interleave and overwrite the inputs, and have the same bits in every run") {
  const u64 tokens = 40, d = 8;
  const Buffer<f32> qkv = device().empty<f32>(3 * tokens * d), d_qkv = device().zeros<f32>(qkv.size());
  const Buffer<f32> out = device().empty<f32>(tokens * d), d_out = device().empty<f32>(tokens * d);
  ops::normal(1, qkv);
  ops::normal(2, d_out);
  const auto part = [&](const Buffer<f32>& all, u64 which) {
    return all.slice(which * d, all.size()).view({1, tokens, d}, {tokens * 3 * d, 3 * d, 1});
  };
  const ops::AttentionOptions options{.causal = true, .log_sum_exp = device().empty<f32>(tokens)};
  ops::attention(part(qkv, 0), part(qkv, 1), part(qkv, 2), out, options);
  for (const Buffer<f32>& to : {d_qkv, qkv}) {
    ops::attention_backward(part(qkv, 0), part(qkv, 1), part(qkv, 2), out, d_out, part(to, 0), part(to, 1), part(to, 2),
                            options);
  }
  CHECK(qkv.download() == d_qkv.download());
}

TEST_CASE("arguments that do not fit the backward pass are refused") {
  const auto view = [](const Shape& shape) { return device().zeros<f32>(count_of(shape)).view(shape); };
  const TensorView<f32> q = view({2, 3, 8}), k = view({1, 5, 8}), dq = view({2, 3, 8}), dk = view({1, 5, 8}),
                        dv = view({1, 5, 8});
  const ops::AttentionOptions fine{.log_sum_exp = view({2, 3})};
  const auto refused = [&](const std::vector<TensorView<f32>>& d, const ops::AttentionOptions& options,
                           const char* why) {
    check_error<LaunchError>([&] { ops::attention_backward(q, k, k, q, d[0], d[1], d[2], d[3], options); },
                             {"ops::attention_backward", why});
  };
  refused({k, dq, dk, dv}, fine, "d_out has [1, 5, 8]");
  refused({q, dk, dk, dv}, fine, "dq has [1, 5, 8]");
  refused({q, dq, dq, dv}, fine, "dk has [2, 3, 8]");
  refused({q, dq, dk, dq}, fine, "dv has [2, 3, 8]");
  refused({q, dq, dk, dk}, fine, "share elements");
  refused({q, dq, dk, dv.buffer().view({1, 5, 8}, {0, 0, 1})}, fine, "holds some element twice");
  refused({q, dq, dk, Device::open("check:sm_86").zeros<f32>(40).view({1, 5, 8})}, fine,
          "dv is on the device check:sm_86");
  refused({q, dq, dk, dv}, {}, "no log_sum_exp");
  refused({q, dq, dk, dv}, {.log_sum_exp = view({3, 2})}, "[3, 2], but a q of [2, 3, 8] needs [2, 3]");
  refused({q, dq, dk, dv}, {.positions = device().zeros<u32>(3), .log_sum_exp = view({6})}, "no positions");
  refused({q, dq, dk, dv}, {.mask = device().zeros<bool>(2), .log_sum_exp = view({6})}, "does not broadcast");
}

TEST_SUITE_END();

TEST_CASE("no pass makes a NaN or an infinity out of sight, for blind queries or for very low or high scores") {
  const ScopedVariable finds_nan("CUBE_CHECK_NAN", "1");
  const auto column = [](u64 rows, f32 x) {
    return device().upload(std::vector<f16>(rows, f16(x))).view({1, rows, 1});
  };
  for (const f32 key : {-16.0f, 30000.0f}) {
    const TensorView<f16> q = column(17, key < 0 ? 1 : key), k = column(1, key), out = column(17, 0), dv = column(1, 0);
    const ops::AttentionOptions options{.scale = 0.7, .causal = true, .log_sum_exp = device().empty<f32>(17)};
    ops::attention(q, k, column(1, 2), out, options);
    ops::attention_backward(q, k, column(1, 2), out, column(17, 1), column(17, 0), column(1, 0), dv, options);
    CHECK(static_cast<f32>(out.download()[0]) == 0);
    CHECK(static_cast<f32>(out.download()[16]) == 2);
    CHECK(static_cast<f32>(dv.download()[0]) <= 1);
    if (key < 0) CHECK(static_cast<f32>(dv.download()[0]) == doctest::Approx(1).epsilon(0.002));
  }
}

}  // namespace
}  // namespace attention_tests
