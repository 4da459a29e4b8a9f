// Brings the tensors of each architecture to a device, in the form that the forward pass wants.
#include <algorithm>
#include <bit>
#include <numbers>

#include "model.hpp"

namespace llm {
namespace {

class Loader {
 public:
  /// A module of transformers that holds a matrix, and its number of output features.
  struct Part {
    std::string name;
    std::size_t rows;
  };

  const Device& device;
  TensorSource source;
  std::size_t bytes = 0;

  /// A tensor that stays in f32.
  Buffer<f32> floats(const std::string& name, const Shape& shape) {
    const TensorReader read = source(name, shape);
    std::vector<f32> values(shape.size() == 1 ? shape[0] : shape[0] * shape[1]);
    read(0, values);
    bytes += values.size() * sizeof(f32);
    return device.upload(values);
  }

  /// One layer that gives the outputs of all the parts, one after another. GPT-2 stores its matrices transposed.
  Linear linear(const std::vector<Part>& parts, std::size_t columns, WeightFormat format, bool has_bias,
                bool is_transposed = false) {
    std::vector<TensorReader> readers;
    std::size_t rows = 0;
    for (const Part& part : parts) {
      readers.push_back(
          source(part.name + ".weight", is_transposed ? Shape{columns, part.rows} : Shape{part.rows, columns}));
      rows += part.rows;
    }
    Linear result{ops::Weights(device, rows, columns, format), device.empty<f32>(has_bias ? rows : 0)};
    bytes += result.weights.bytes();
    for (std::size_t i = 0, first = 0; i < parts.size(); first += parts[i++].rows) {
      pack(readers[i], parts[i].rows, is_transposed, result.weights, first);
      if (has_bias)
        device.copy(floats(parts[i].name + ".bias", {parts[i].rows}), result.bias.slice(first, first + parts[i].rows));
    }
    return result;
  }

 private:
  /// Goes in pieces of up to about 1 MB, so that loading takes hardly more memory than the packed weights.
  void pack(const TensorReader& read, std::size_t rows, bool is_transposed, const ops::Weights& weights,
            std::size_t first_row) const {
    // The piece of a transposed matrix takes a read for each column, so it is worth making larger.
    const std::size_t columns = weights.columns(), elements = is_transposed ? 1 << 18 : 1 << 16;
    const std::size_t step = std::bit_floor(std::max<std::size_t>(elements / columns, 16));
    std::vector<f32> piece;
    for (std::size_t row = 0; row < rows; row += step) {
      const std::size_t count = std::min(step, rows - row);
      piece.resize(count * columns);
      if (is_transposed) {
        for (std::size_t k = 0; k < columns; ++k) read(k * rows + row, std::span(piece).subspan(k * count, count));
        ops::quantize(device.upload(piece).view({columns, count}).transpose(), weights, first_row + row);
      } else {
        read(row * columns, piece);
        ops::quantize(device.upload(piece).view({count, columns}), weights, first_row + row);
      }
    }
  }
};

Layer gpt2_layer(Loader& load, const Config& c, WeightFormat format, std::size_t number) {
  const std::string at = "transformer.h." + std::to_string(number) + ".";
  const auto norm = [&](const char* name) {
    return Norm{load.floats(at + name + ".weight", {c.hidden}), load.floats(at + name + ".bias", {c.hidden})};
  };
  const auto linear = [&](const char* name, std::size_t rows, std::size_t columns) {
    return load.linear({{at + name, rows}}, columns, format, /*has_bias=*/true, /*is_transposed=*/true);
  };
  return {.attention_norm = norm("ln_1"),
          .qkv = linear("attn.c_attn", 3 * c.hidden, c.hidden),
          .attention_out = linear("attn.c_proj", c.hidden, c.hidden),
          .mlp_norm = norm("ln_2"),
          .up = linear("mlp.c_fc", c.intermediate, c.hidden),
          .down = linear("mlp.c_proj", c.hidden, c.intermediate)};
}

Layer llama_layer(Loader& load, const Config& c, WeightFormat format, std::size_t number) {
  const std::string at = "model.layers." + std::to_string(number) + ".";
  const std::string attention = at + "self_attn.", mlp = at + "mlp.";
  const std::size_t queries = c.heads * c.head_size, keys = c.kv_heads * c.head_size;
  return {
      .attention_norm = {load.floats(at + "input_layernorm.weight", {c.hidden}), {}},
      .qkv = load.linear({{attention + "q_proj", queries}, {attention + "k_proj", keys}, {attention + "v_proj", keys}},
                         c.hidden, format, c.has_attention_bias),
      .attention_out = load.linear({{attention + "o_proj", c.hidden}}, queries, format, c.has_attention_bias),
      .mlp_norm = {load.floats(at + "post_attention_layernorm.weight", {c.hidden}), {}},
      .up = load.linear({{mlp + "gate_proj", c.intermediate}, {mlp + "up_proj", c.intermediate}}, c.hidden, format,
                        c.has_mlp_bias),
      .down = load.linear({{mlp + "down_proj", c.hidden}}, c.intermediate, format, c.has_mlp_bias)};
}

/// GPT-2's final norm makes a few features a hundred times as large as the rest, and those magnify the rounding errors
/// of the output layer. So these factors move from the norm into the matrix. As powers of two they change nothing else.
std::vector<f32> outlier_scales(const Config& c, const TensorSource& source) {
  const TensorReader read = source("transformer.ln_f.weight", {c.hidden});
  std::vector<f32> scales(c.hidden);
  read(0, scales);
  for (f32& scale : scales) scale = std::exp2(std::round(std::log2(std::clamp(std::abs(scale), 1.0f, 64.0f))));
  return scales;
}

TensorSource with_scaled_outliers(const TensorSource& source, const std::vector<f32>& scales) {
  return [&](const std::string& name, const Shape& shape) -> TensorReader {
    const bool is_norm = name.starts_with("transformer.ln_f.");
    if (!is_norm && name != "transformer.wte.weight" && name != "lm_head.weight") return source(name, shape);
    return [&scales, is_norm, read = source(name, shape)](std::size_t at, std::span<f32> out) {
      read(at, out);
      for (f32& value : out) {
        const f32 scale = scales[at++ % scales.size()];
        value = is_norm ? value / scale : value * scale;
      }
    };
  };
}

std::vector<f32> rotary_frequencies(const Config& c) {
  const auto [factor, short_wave, long_wave] = c.rope_scaling;
  std::vector<f32> frequencies = ops::rotary_frequencies(c.head_size, c.rope_base);
  for (f32& frequency : frequencies) {
    const double wave = 2 * std::numbers::pi / frequency;
    const double kept = wave >= long_wave    ? 0
                        : wave <= short_wave ? 1
                                             : (long_wave / wave - 1) / (long_wave / short_wave - 1);
    frequency = static_cast<f32>(frequency * (kept + (1 - kept) / factor));
  }
  return frequencies;
}

}  // namespace

Parameters load_parameters(const Device& device, const Config& config, WeightFormat format,
                           const TensorSource& source) {
  const bool is_llama = config.architecture == Architecture::llama;
  const std::vector<f32> scales = is_llama ? std::vector<f32>() : outlier_scales(config, source);
  Loader load{device, is_llama ? source : with_scaled_outliers(source, scales)};
  Buffer<f32> positions, frequencies;
  if (is_llama) {
    frequencies = device.upload(rotary_frequencies(config));
  } else {
    positions = load.floats("transformer.wpe.weight", {config.context, config.hidden});
  }
  std::vector<Layer> layers;
  while (layers.size() < config.layers)
    layers.push_back((is_llama ? llama_layer : gpt2_layer)(load, config, format, layers.size()));

  const auto row = [&](const char* name) { return load.floats(name, {config.hidden}); };
  const Norm final_norm = is_llama ? Norm{row("model.norm.weight"), {}}
                                   : Norm{row("transformer.ln_f.weight"), row("transformer.ln_f.bias")};

  // Errors in these two go straight into the logits, so they keep at least 8 bits.
  const auto table = [&](const char* name) {
    const WeightFormat finer = format == WeightFormat::q4 ? WeightFormat::q8 : format;
    return load.linear({{name, config.vocabulary}}, config.hidden, finer, /*has_bias=*/false).weights;
  };
  const ops::Weights embedding = table(is_llama ? "model.embed_tokens" : "transformer.wte");
  const ops::Weights head = config.has_tied_embeddings ? embedding : table("lm_head");
  device.sync();
  return {layers, final_norm, embedding, head, device.upload(scales), positions, frequencies, load.bytes};
}

}  // namespace llm
