#include "model.hpp"

#include <algorithm>

namespace llm {
namespace {

TensorView<f32> as_rows(const Buffer<f32>& buffer, std::size_t columns) {
  return buffer.view({buffer.size() / columns, columns});
}

}  // namespace

Model::Model(const Device& device, const Config& config, WeightFormat format, const TensorSource& source)
    : device_(device), config_(config), parameters_(load_parameters(device, config, format, source)) {
  const Layer& layer = parameters_.layers.at(0);
  zeros_ = device.zeros<f32>(
      std::max<std::size_t>({config.vocabulary, config.hidden, layer.qkv.weights.rows(), layer.up.weights.rows()}));
}

KvCache Model::new_cache(std::size_t tokens) const {
  const std::size_t heads = 2 * config_.kv_heads, count = heads * tokens * config_.head_size;
  KvCache cache;
  // Each head's rows lie together, since attention reads them one after another.
  const auto add = [&]<class T>(const Buffer<T>& buffer) {
    cache.layers.emplace_back(buffer.view({heads, tokens, config_.head_size}).permute({1, 0, 2}));
    cache.bytes += count * sizeof(T);
  };
  while (cache.layers.size() < config_.layers)
    format() == WeightFormat::f32 ? add(device_.empty<f32>(count)) : add(device_.empty<f16>(count));
  return cache;
}

void Model::forward(const Stream& on, const Buffer<Token>& tokens, Buffer<u32> positions, const KvCache& cache,
                    const Buffer<f32>& logits) const {
  const Config& c = config_;
  const bool is_llama = c.architecture == Architecture::llama;
  const std::size_t all_heads = c.heads + 2 * c.kv_heads;
  std::size_t rows = tokens.size();

  // All layers use the same buffers, each with a row for each token.
  const auto activations = [&](std::size_t columns) { return on.empty<f32>(rows * columns); };
  Buffer<f32> x = activations(c.hidden), normed = activations(c.hidden);
  Buffer<f32> qkv = activations(all_heads * c.head_size), attended = activations(c.heads * c.head_size);
  Buffer<f32> activated = activations(c.intermediate), up = is_llama ? activations(2 * c.intermediate) : activated;
  const auto heads_of = [&](const Buffer<f32>& buffer, std::size_t begin, std::size_t end) {
    return buffer.view({rows, buffer.size() / rows / c.head_size, c.head_size}).slice(1, begin, end);
  };
  const auto by_head = [](const auto& view) { return view.permute({1, 0, 2}); };

  ops::gather(on, parameters_.embedding, tokens, as_rows(x, c.hidden));
  if (!is_llama) {
    ops::gather(on, as_rows(parameters_.position_embedding, c.hidden), positions, as_rows(normed, c.hidden));
    const auto embed = [](auto token, auto scale, auto position) { return token / scale + position; };
    ops::map(on, embed, as_rows(x, c.hidden), parameters_.embedding_scales, as_rows(normed, c.hidden), x);
  }

  for (std::size_t i = 0; i < c.layers; ++i) {
    const Layer& layer = parameters_.layers[i];
    normalize(on, layer.attention_norm, x, normed);
    project(on, layer.qkv, normed, qkv);
    // The queries are next to the keys in memory, and the keys next to the values, so one launch can cover two of them.
    if (is_llama) {
      const auto queries_and_keys = heads_of(qkv, 0, c.heads + c.kv_heads);
      ops::rotary(on, queries_and_keys, positions, parameters_.rotary_frequencies, queries_and_keys);
    }
    const auto store = [&](const auto& kv) { ops::scatter(on, heads_of(qkv, c.heads, all_heads), positions, kv); };
    std::visit(store, cache.layers[i]);

    // The cache is now complete, and the rest matters only for the tokens whose logits are wanted.
    if (i + 1 == c.layers) {
      const std::size_t skipped = rows - logits.size() / c.vocabulary;
      if (skipped == rows) return;
      for (Buffer<f32>* buffer : {&x, &normed, &qkv, &attended, &up, &activated})
        *buffer = buffer->slice(buffer->size() / rows * skipped, buffer->size());
      positions = positions.slice(skipped, rows);
      rows -= skipped;
    }

    const auto attend = [&](const auto& kv) {
      const auto keys = kv.slice(1, 0, c.kv_heads), values = kv.slice(1, c.kv_heads, 2 * c.kv_heads);
      ops::attention(on, by_head(heads_of(qkv, 0, c.heads)), by_head(keys), by_head(values),
                     by_head(heads_of(attended, 0, c.heads)), {.positions = positions});
    };
    std::visit(attend, cache.layers[i]);
    project(on, layer.attention_out, attended, x, x);

    normalize(on, layer.mlp_norm, x, normed);
    project(on, layer.up, normed, up);
    activate(on, up, activated);
    project(on, layer.down, activated, x, x);
  }

  normalize(on, parameters_.final_norm, x, normed);
  project(on, {parameters_.head}, normed, logits);
}

void Model::normalize(const Stream& on, const Norm& norm, const Buffer<f32>& in, const Buffer<f32>& out) const {
  if (config_.architecture == Architecture::llama) {
    ops::rms_norm(on, as_rows(in, config_.hidden), norm.weight, config_.norm_epsilon, out);
  } else {
    ops::layer_norm(on, as_rows(in, config_.hidden), norm.weight, norm.bias, config_.norm_epsilon, out);
  }
}

/// Zeros stand in for a missing bias or residual. Adding them costs next to nothing, and all products share one kernel.
void Model::project(const Stream& on, const Linear& linear, const Buffer<f32>& in, const Buffer<f32>& out,
                    const Buffer<f32>& residual) const {
  const std::size_t features = linear.weights.rows();
  const auto or_zeros = [&](const Buffer<f32>& given) {
    return as_rows(given.size() != 0 ? given : zeros_.slice(0, features), features);
  };
  const auto add = [](auto sum, auto bias, auto earlier) { return sum + bias + earlier; };
  ops::linear(on, as_rows(in, linear.weights.columns()), linear.weights, as_rows(out, features), add,
              or_zeros(linear.bias), or_zeros(residual));
}

void Model::activate(const Stream& on, const Buffer<f32>& in, const Buffer<f32>& out) const {
  if (config_.architecture == Architecture::llama) {
    const std::size_t n = config_.intermediate;
    const auto swiglu = [](auto gate, auto value) { return gate / (1 + exp(-gate)) * value; };
    ops::map(on, swiglu, as_rows(in, 2 * n).slice(1, 0, n), as_rows(in, 2 * n).slice(1, n, 2 * n), out);
  } else {
    // GPT-2's x / 2 * (1 + tanh(u)) is x / (1 + exp(-2u)), which is cheaper.
    const auto gelu = [](auto x) { return x / (1 + exp(-1.5957691216 * (x + 0.044715 * x * x * x))); };
    ops::map(on, gelu, in, out);
  }
}

}  // namespace llm
