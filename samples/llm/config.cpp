// Reads config.json. A field that is left out has the default that transformers gives it.
#include "config.hpp"

#include "files.hpp"

namespace llm {
namespace {

std::size_t size_field(const Json& json, const char* key, std::size_t otherwise) {
  const std::size_t size = field(json, key, otherwise);
  if (size == 0 || size >= 1 << 30) fail(key, " cannot be ", size);
  return size;
}

double positive(const char* key, double value) {
  if (!(value > 0)) fail(key, " cannot be ", value);
  return value;
}

Config gpt2_config(const Json& json) {
  expect(json, "architectures", {Json::array({"GPT2LMHeadModel"})});
  expect(json, "activation_function", {"gelu_new", "gelu_fast", "gelu_pytorch_tanh"});
  expect(json, "scale_attn_weights", {true});
  expect(json, "scale_attn_by_inverse_layer_idx", {false});
  expect(json, "add_cross_attention", {false});

  Config config{.architecture = Architecture::gpt2, .has_attention_bias = true, .has_mlp_bias = true};
  config.vocabulary = size_field(json, "vocab_size", 50257);
  config.context = size_field(json, "n_positions", 1024);
  config.layers = size_field(json, "n_layer", 12);
  config.hidden = size_field(json, "n_embd", 768);
  config.intermediate = size_field(json, "n_inner", 4 * config.hidden);
  config.heads = config.kv_heads = size_field(json, "n_head", 12);
  config.head_size = config.hidden / config.heads;
  config.has_tied_embeddings = field(json, "tie_word_embeddings", true);
  config.norm_epsilon = field(json, "layer_norm_epsilon", 1e-5);
  if (config.hidden % config.heads != 0) fail("n_head is ", config.heads, ", which does not divide n_embd");
  return config;
}

/// transformers 4 writes rope_theta and rope_scaling. Later versions put both in rope_parameters.
void read_rope(const Json& json, Config& config) {
  const Json rope = field(json, "rope_scaling", field(json, "rope_parameters", Json::object()));
  if (!rope.is_object()) fail("the rotary parameters cannot be ", rope);
  expect(json, "rope_interleaved", {false});
  for (const Json* place : {&json, &rope}) expect(*place, "partial_rotary_factor", {1});
  config.rope_base = positive("rope_theta", field(rope, "rope_theta", field(json, "rope_theta", 10000.0)));

  const char* const key = rope.contains("rope_type") ? "rope_type" : "type";
  const auto type = field<std::string>(rope, key, "default");
  if (type != "default" && type != "linear" && type != "llama3")
    fail("the rope scaling \"", type, "\" is not supported. It must be \"default\", \"linear\" or \"llama3\"");
  const auto number = [&](const char* name) { return positive(name, field<double>(rope, name)); };
  if (type != "default") config.rope_scaling.factor = number("factor");
  if (type == "llama3") {
    const double original_context = number("original_max_position_embeddings");
    config.rope_scaling.short_wave = original_context / number("high_freq_factor");
    config.rope_scaling.long_wave = original_context / number("low_freq_factor");
  }
}

Config llama_config(const Json& json) {
  expect(json, "architectures", {Json::array({"LlamaForCausalLM"})});
  expect(json, "hidden_act", {"silu", "swish"});

  Config config{.architecture = Architecture::llama};
  config.vocabulary = size_field(json, "vocab_size", 32000);
  config.context = size_field(json, "max_position_embeddings", 2048);
  config.layers = size_field(json, "num_hidden_layers", 32);
  config.hidden = size_field(json, "hidden_size", 4096);
  config.intermediate = size_field(json, "intermediate_size", 11008);
  config.heads = size_field(json, "num_attention_heads", 32);
  config.kv_heads = size_field(json, "num_key_value_heads", config.heads);
  if (config.heads > config.hidden) fail("num_attention_heads is ", config.heads, ", which is more than hidden_size");
  config.head_size = size_field(json, "head_dim", config.hidden / config.heads);
  config.has_tied_embeddings = field(json, "tie_word_embeddings", false);
  config.has_attention_bias = field(json, "attention_bias", false);
  config.has_mlp_bias = field(json, "mlp_bias", false);
  config.norm_epsilon = field(json, "rms_norm_eps", 1e-6);
  read_rope(json, config);
  if (config.heads % config.kv_heads != 0)
    fail("num_key_value_heads is ", config.kv_heads, ", which does not divide num_attention_heads");
  if (config.head_size % 2 != 0) fail("a head has ", config.head_size, " elements, and rotary positions need pairs");
  return config;
}

void read_end_tokens(const Json& json, Config& config) {
  const char* const key = "eos_token_id";
  config.end_tokens =
      member(json, key).is_number() ? std::vector{field<Token>(json, key)} : field(json, key, config.end_tokens);
}

}  // namespace

Config read_config(const std::filesystem::path& folder) {
  Config config;
  read_json(folder / "config.json", [&](const Json& json) {
    const auto type = field<std::string>(json, "model_type");
    if (type != "gpt2" && type != "llama")
      fail("the architecture \"", type, "\" is unknown. Use a gpt2 or llama model");
    expect(json, "quantization_config", {});
    config = type == "gpt2" ? gpt2_config(json) : llama_config(json);
    read_end_tokens(json, config);
  });
  if (const auto path = folder / "generation_config.json"; exists(path))
    read_json(path, [&](const Json& json) { read_end_tokens(json, config); });
  return config;
}

}  // namespace llm
