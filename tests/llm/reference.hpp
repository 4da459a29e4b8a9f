// The two tiny models in double precision, token by token, as their papers define them.
#pragma once

#include <cmath>
#include <numbers>
#include <numeric>

#include "tiny_folder.hpp"

namespace testing {

class ReferenceModel {
 public:
  using Row = std::vector<double>;

  explicit ReferenceModel(const TinyFolder& folder)
      : tensors_(folder.tensors), is_gpt2_(folder.config["model_type"] == "gpt2") {}

  /// Appends a token, and gives the logits of the next.
  Row step(std::size_t token) {
    Row x = is_gpt2_ ? sum(row("wte.weight", token), row("wpe.weight", keys_[0].size()))
                     : row("model.embed_tokens.weight", token);
    for (std::size_t layer = 0; layer < TinyFolder::layers; ++layer)
      x = is_gpt2_ ? gpt2_layer(layer, x) : llama_layer(layer, x);
    return is_gpt2_ ? linear("wte", norm("ln_f", x)) : linear("lm_head", norm("model.norm", x));
  }

 private:
  static constexpr std::size_t head_size = 32;

  Row gpt2_layer(std::size_t layer, Row x) {
    const std::string at = "h." + std::to_string(layer) + ".";
    const Row qkv = linear(at + "attn.c_attn", norm(at + "ln_1", x));
    const auto third = [&](std::size_t i) { return Row(qkv.data() + i * x.size(), qkv.data() + (i + 1) * x.size()); };
    x = sum(x, linear(at + "attn.c_proj", attend(layer, third(0), third(1), third(2))));
    Row up = linear(at + "mlp.c_fc", norm(at + "ln_2", x));
    for (double& u : up) u *= (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (u + 0.044715 * u * u * u))) / 2;
    return sum(x, linear(at + "mlp.c_proj", up));
  }

  Row llama_layer(std::size_t layer, Row x) {
    const std::string at = "model.layers." + std::to_string(layer) + ".";
    Row h = norm(at + "input_layernorm", x);
    const auto rotated = [&](const char* name) { return rotate(linear(at + name, h), keys_[layer].size()); };
    const Row q = rotated("self_attn.q_proj"), k = rotated("self_attn.k_proj");
    x = sum(x, linear(at + "self_attn.o_proj", attend(layer, q, k, linear(at + "self_attn.v_proj", h))));
    h = norm(at + "post_attention_layernorm", x);
    const Row gate = linear(at + "mlp.gate_proj", h);
    Row up = linear(at + "mlp.up_proj", h);
    for (std::size_t i = 0; i < up.size(); ++i) up[i] *= gate[i] / (1 + std::exp(-gate[i]));
    return sum(x, linear(at + "mlp.down_proj", up));
  }

  static Row rotate(Row x, std::size_t position) {
    constexpr std::size_t half = head_size / 2;
    for (std::size_t i = 0; i < half; ++i) {
      const double plain = std::pow(500.0, -static_cast<double>(i) / half);
      const double smooth = std::clamp((32 * plain / (2 * std::numbers::pi) - 1) / (4 - 1), 0.0, 1.0);
      const double angle = static_cast<double>(position) * std::lerp(plain / 4, plain, smooth);
      for (std::size_t at = i; at < x.size(); at += head_size) {
        const double a = x[at], b = x[at + half];
        x[at] = a * std::cos(angle) - b * std::sin(angle);
        x[at + half] = b * std::cos(angle) + a * std::sin(angle);
      }
    }
    return x;
  }

  Row attend(std::size_t layer, const Row& q, const Row& k, const Row& v) {
    keys_[layer].push_back(k);
    values_[layer].push_back(v);
    Row out(q.size());
    for (std::size_t head = 0; head < q.size() / head_size; ++head) {
      const std::size_t own = head * head_size, shared = head / (q.size() / k.size()) * head_size;
      double total = 0;
      for (std::size_t t = 0; t < keys_[layer].size(); ++t) {
        const double score = std::inner_product(&q[own], &q[own] + head_size, &keys_[layer][t][shared], 0.0);
        const double weight = std::exp(score / std::sqrt(head_size));
        total += weight;
        for (std::size_t i = 0; i < head_size; ++i) out[own + i] += weight * values_[layer][t][shared + i];
      }
      for (std::size_t i = 0; i < head_size; ++i) out[own + i] /= total;
    }
    return out;
  }

  Row norm(const std::string& module, Row x) const {
    const auto n = static_cast<double>(x.size());
    const double mean = is_gpt2_ ? std::accumulate(x.begin(), x.end(), 0.0) / n : 0;
    for (double& value : x) value -= mean;
    const double deviation = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / n + 1e-5);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] *= tensors_.at(module + ".weight").values[i] / deviation;
    return with_bias(module, x);
  }

  Row linear(const std::string& module, const Row& x) const {
    const std::vector<float>& w = tensors_.at(module + ".weight").values;
    Row y(w.size() / x.size());
    const bool is_transposed = module.starts_with("h.");
    for (std::size_t i = 0; i < y.size(); ++i) {
      for (std::size_t k = 0; k < x.size(); ++k) y[i] += x[k] * w[is_transposed ? k * y.size() + i : i * x.size() + k];
    }
    return with_bias(module, y);
  }

  Row with_bias(const std::string& module, const Row& x) const {
    return tensors_.contains(module + ".bias") ? sum(x, row(module + ".bias", 0)) : x;
  }

  Row row(const std::string& name, std::size_t i) const {
    const auto& [shape, values] = tensors_.at(name);
    return {values.data() + i * shape.back(), values.data() + (i + 1) * shape.back()};
  }

  static Row sum(Row a, const Row& b) {
    for (std::size_t i = 0; i < a.size(); ++i) a[i] += b[i];
    return a;
  }

  std::map<std::string, TinyFolder::Tensor> tensors_;
  bool is_gpt2_;
  std::vector<Row> keys_[TinyFolder::layers], values_[TinyFolder::layers];
};

}  // namespace testing
