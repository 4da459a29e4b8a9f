// ops::attention on one thread of the cpu device, beside both ways in which llama.cpp computes it with ggml.
//
// Each run goes through all layers of a model, so the KV cache is as far from the processor as it is in inference.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cube/ops.hpp>
#include <functional>
#include <stdexcept>
#include <vector>

#include "support.hpp"

#ifdef BENCH_HAS_GGML
#include <ggml-cpu.h>
#include <ggml.h>

#include <memory>
#endif

namespace {

using namespace cube;

constexpr u64 d = 64;

struct Problem {
  const char* model;
  u64 layers, heads, kv_heads, queries, keys;

  u64 token_size() const { return (heads + 2 * kv_heads) * d; }
  u64 cache_size() const { return keys * 2 * kv_heads * d; }
  double flops() const { return static_cast<double>(layers * heads * queries * (2 * keys - queries + 1) * 2 * d); }
};

/// The queries are a part of each token's projections. A row of the cache holds all keys and then all values.
template <class T>
class CubeAttention {
 public:
  CubeAttention(const Device& device, const Problem& p)
      : tokens(device.empty<f32>(p.queries * p.token_size())),
        cache(device.empty<T>(p.layers * p.cache_size())),
        out(device.empty<f32>(p.queries * p.heads * d)),
        q_(tokens.view({p.heads, p.queries, d}, {d, p.token_size(), 1})),
        result_(out.view({p.heads, p.queries, d}, {d, p.heads * d, 1})) {
    ops::normal(1, tokens);
    ops::normal(2, cache);
    std::vector<u32> positions;
    for (u64 key = p.keys - p.queries; key < p.keys; ++key) positions.push_back(static_cast<u32>(key));
    options_.positions = device.upload(positions);
    for (u64 half = 0; half < 2 * p.layers; ++half) {
      const Buffer<T> rest = cache.slice(half / 2 * p.cache_size() + half % 2 * p.kv_heads * d, cache.size());
      halves_.push_back(rest.view({p.kv_heads, p.keys, d}, {d, 2 * p.kv_heads * d, 1}));
    }
  }

  void run(const Stream& stream) const {
    for (std::size_t k = 0; k < halves_.size(); k += 2)
      ops::attention(stream, q_, halves_[k], halves_[k + 1], result_, options_);
  }

  const Buffer<f32> tokens;
  const Buffer<T> cache;
  const Buffer<f32> out;

 private:
  TensorView<f32> q_, result_;
  std::vector<TensorView<T>> halves_;
  ops::AttentionOptions options_;
};

#ifdef BENCH_HAS_GGML
/// The graph that llama.cpp builds with flash attention or without, on its own layout of the cache.
class GgmlAttention {
 public:
  template <class T>
  GgmlAttention(const Problem& p, const CubeAttention<T>& data, bool is_flash)
      : context_(ggml_init({(64 << 20) + p.layers * (p.cache_size() + 4 * p.heads * p.queries * (p.keys + d)) * 4,
                            nullptr, false}),
                 ggml_free),
        graph_(ggml_new_graph(context_.get())) {
    ggml_context* const c = context_.get();
    const auto tensor = [&](ggml_type type, u64 columns, u64 rows, u64 heads) {
      return ggml_new_tensor_3d(c, type, static_cast<i64>(columns), static_cast<i64>(rows), static_cast<i64>(heads));
    };
    const auto by_head = [&](ggml_tensor* by_token) { return ggml_permute(c, by_token, 0, 2, 1, 3); };
    const std::vector<f32> tokens = data.tokens.download();
    ggml_tensor* const q = tensor(GGML_TYPE_F32, d, p.heads, p.queries);
    for (u64 i = 0; i < p.queries; ++i)
      std::copy_n(&tokens[i * p.token_size()], p.heads * d, static_cast<f32*>(q->data) + i * p.heads * d);
    ggml_tensor* const mask = tensor(is_flash ? GGML_TYPE_F16 : GGML_TYPE_F32, p.keys, p.queries, 1);
    for (u64 i = 0; i < p.keys * p.queries; ++i)
      ggml_set_f32_1d(mask, static_cast<int>(i), i % p.keys + p.queries <= i / p.keys + p.keys ? 0 : -INFINITY);

    const std::vector<T> cache = data.cache.download();
    const ggml_type type = sizeof(T) == 2 ? GGML_TYPE_F16 : GGML_TYPE_F32;
    const u64 row = p.kv_heads * d;
    const f32 scale = 1 / std::sqrt(f32{d});
    for (u64 layer = 0; layer < p.layers; ++layer) {
      ggml_tensor* const k = tensor(type, d, p.kv_heads, p.keys);
      ggml_tensor* const v = is_flash ? tensor(type, d, p.kv_heads, p.keys) : tensor(type, p.keys, d, p.kv_heads);
      for (u64 i = 0; i < p.keys * row; ++i) {
        const T* const from = &cache[layer * p.cache_size() + i / row * 2 * row + i % row];
        static_cast<T*>(k->data)[i] = from[0];
        static_cast<T*>(v->data)[is_flash ? i : i % row * p.keys + i / row] = from[row];
      }
      if (is_flash) {
        out_ = ggml_flash_attn_ext(c, by_head(q), by_head(k), by_head(v), mask, scale, 0, 0);
      } else {
        ggml_tensor* const weights = ggml_soft_max_ext(c, ggml_mul_mat(c, by_head(k), by_head(q)), mask, scale, 0);
        out_ = ggml_cont(c, by_head(ggml_mul_mat(c, v, weights)));
      }
      ggml_build_forward_expand(graph_, out_);
    }
    plan_ = ggml_graph_plan(graph_, 1, nullptr);
    work_.resize(plan_.work_size);
    plan_.work_data = work_.data();
  }

  void run() { ggml_graph_compute(graph_, &plan_); }

  /// With an f16 cache, ggml's flash attention also sums in f16.
  void expect_near(const std::vector<f32>& got) const {
    double error = 0, norm = 0;
    for (std::size_t i = 0; i < got.size(); ++i) {
      const double expected = static_cast<const f32*>(out_->data)[i];
      error += (got[i] - expected) * (got[i] - expected);
      norm += expected * expected;
    }
    if (!(std::sqrt(error / norm) < 0.05)) throw std::runtime_error("cube's result differs from ggml's");
  }

 private:
  std::unique_ptr<ggml_context, void (*)(ggml_context*)> context_;
  ggml_cgraph* graph_;
  ggml_tensor* out_ = nullptr;
  ggml_cplan plan_{};
  std::vector<u8> work_;
};
#endif

template <class T>
void compare(const Device& device, const Problem& p) {
  const CubeAttention<T> ours(device, p);
  const Graph graph = device.capture([&](const Stream& stream) { ours.run(stream); });
  std::vector<std::function<void()>> runners{[&] { device.replay(graph); }, [&] { ours.run(device.default_stream()); }};
#ifdef BENCH_HAS_GGML
  GgmlAttention flash(p, ours, true), unfused(p, ours, false);
  runners.insert(runners.end(), {[&] { flash.run(); }, [&] { unfused.run(); }});
#endif
  std::vector<double> seconds(runners.size(), INFINITY);
  for (int round = 0; round < 5; ++round) {
    for (std::size_t k = 0; k < runners.size(); ++k)
      seconds[k] = std::min(seconds[k], bench::least_seconds(2, runners[k]));
  }
  const auto microseconds = [&](std::size_t k) { return seconds[k] * 1e6 / static_cast<double>(p.layers); };
  std::printf("%-8s %5s %7zu %5zu %9.1f %9.1f %8.1f %6.1f", p.model, sizeof(T) == 2 ? "f16" : "f32",
              std::size_t{p.queries}, std::size_t{p.keys}, microseconds(1), microseconds(0),
              p.flops() / seconds[0] / 1e9, static_cast<double>(ours.cache.size() * sizeof(T)) / seconds[0] / 1e9);
#ifdef BENCH_HAS_GGML
  flash.expect_near(ours.out.download());
  unfused.expect_near(ours.out.download());
  std::printf(" %10.1f %12.1f %8.2f", microseconds(2), microseconds(3), std::min(seconds[2], seconds[3]) / seconds[0]);
#endif
  std::puts("");
}

}  // namespace

int main() try {
  setenv("CUBE_THREADS", "1", 1);
  const Device device = Device::open("cpu");
  std::puts("Microseconds for one layer. The rates and the speedup are of a replayed graph, as ggml runs a graph too.");
  std::puts("model    cache queries  keys    called  replayed  GFLOP/s   GB/s ggml flash ggml unfused  speedup");
  for (Problem p : {Problem{"SmolLM2", 30, 9, 3, 0, 0}, Problem{"GPT-2", 12, 12, 12, 0, 0}}) {
    for (const auto& [queries, keys] : {std::pair<u64, u64>{128, 128}, {1, 16}, {1, 160}, {1, 1000}, {1, 8000}}) {
      p.queries = queries;
      p.keys = keys;
      compare<f16>(device, p);
      compare<f32>(device, p);
    }
  }
#ifndef BENCH_HAS_GGML
  std::puts("ggml was not found when this was built, so there is no peer.");
#endif
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
