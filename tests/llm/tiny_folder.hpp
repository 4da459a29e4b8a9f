// Tiny models with random weights, written as Hugging Face folders.
#pragma once

#include <doctest/doctest.h>

#include <cube/cube.hpp>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/temporary_folder.hpp"
#include "tensors.hpp"

namespace testing {

using Json = nlohmann::json;

inline void write_file(const std::filesystem::path& path, const std::string& bytes) {
  REQUIRE(std::ofstream(path, std::ios::binary).write(bytes.data(), std::ssize(bytes)).flush());
}

/// A byte-level tokenizer of 67 tokens: those for the characters from "0" to "n", a space, "ab", " a" and "<end>".
inline Json tiny_tokenizer() {
  Json json = R"({
    "added_tokens": [{"id": 66, "content": "<end>"}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "decoder": {"type": "ByteLevel"},
    "model": {"vocab": {"Ġ": 63, "ab": 64, "Ġa": 65}, "merges": ["a b", "Ġ a"]}})"_json;
  for (char c = '0'; c <= 'n'; ++c) json["model"]["vocab"][std::string{c}] = c - '0';
  return json;
}

class TinyFolder : public TemporaryFolder {
 public:
  static constexpr std::size_t vocabulary = 67, hidden = 64, intermediate = 96, layers = 2, context = 24;

  struct Tensor {
    llm::Shape shape;
    std::vector<float> values;
  };

  Json config;
  std::map<std::string, Tensor> tensors;

  /// "gpt2" is one file of F32, with tied embeddings. "llama" is two shards of BF16 and F16, with every option.
  explicit TinyFolder(const std::string& architecture) {
    architecture == "gpt2" ? make_gpt2() : make_llama();
    save();
    write_file(*this / "tokenizer.json", tiny_tokenizer().dump());
  }

  void save() {
    write_file(*this / "config.json", config.dump());
    std::map<std::string, std::pair<Json, std::string>> files;
    Json index;
    for (auto& [name, tensor] : tensors) {
      const bool is_whole = config["model_type"] == "gpt2", is_first = name < "model.layers.1";
      const std::string file = is_whole ? "model.safetensors" : is_first ? "one.safetensors" : "two.safetensors";
      auto& [header, data] = files[file];
      const std::size_t begin = data.size();
      data += is_whole ? stored<float>(tensor) : is_first ? stored<cube::bf16>(tensor) : stored<cube::f16>(tensor);
      header[name] = {{"dtype", is_whole   ? "F32"
                                : is_first ? "BF16"
                                           : "F16"},
                      {"shape", tensor.shape},
                      {"data_offsets", {begin, data.size()}}};
      header["__metadata__"] = {{"format", "pt"}};
      index["weight_map"][name] = file;
    }
    for (const auto& [file, contents] : files) {
      const std::string header = contents.first.dump();
      write_file(*this / file, bytes_of(std::uint64_t{header.size()}) + header + contents.second);
    }
    if (files.size() > 1) write_file(*this / "model.safetensors.index.json", index.dump());
  }

 private:
  static std::string bytes_of(const auto& value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

  /// Also rounds the tensor to what the file will hold.
  template <class T>
  static std::string stored(Tensor& tensor) {
    std::string bytes;
    for (float& value : tensor.values) {
      bytes += bytes_of(T(value));
      value = static_cast<float>(T(value));
    }
    return bytes;
  }

  void add(const std::string& name, const llm::Shape& shape) {
    tensors[name] = {shape, std::vector<float>(shape[0] * (shape.size() == 2 ? shape[1] : 1))};
    llm::random_tensor(name, shape)(0, tensors[name].values);
  }

  void add_with_bias(const std::string& module, const llm::Shape& shape, std::size_t outputs) {
    add(module + ".weight", shape);
    add(module + ".bias", {outputs});
  }

  void make_gpt2() {
    config = {{"model_type", "gpt2"}, {"vocab_size", vocabulary}, {"n_embd", hidden},      {"n_inner", intermediate},
              {"n_head", 2},          {"n_layer", layers},        {"n_positions", context}};
    add("wte.weight", {vocabulary, hidden});
    add("wpe.weight", {context, hidden});
    add_with_bias("ln_f", {hidden}, hidden);
    tensors["ln_f.weight"].values[5] = -4;  // an outlier, which the sample moves into the embedding
    for (const std::string at : {"h.0.", "h.1."}) {
      for (const char* norm : {"ln_1", "ln_2"}) add_with_bias(at + norm, {hidden}, hidden);
      add_with_bias(at + "attn.c_attn", {hidden, 3 * hidden}, 3 * hidden);
      add_with_bias(at + "attn.c_proj", {hidden, hidden}, hidden);
      add_with_bias(at + "mlp.c_fc", {hidden, intermediate}, intermediate);
      add_with_bias(at + "mlp.c_proj", {intermediate, hidden}, hidden);
    }
  }

  void make_llama() {
    config = R"({"model_type": "llama", "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
                 "attention_bias": true, "rms_norm_eps": 1e-5,
                 "rope_parameters": {"rope_type": "llama3", "rope_theta": 500, "factor": 4, "low_freq_factor": 1,
                                     "high_freq_factor": 4, "original_max_position_embeddings": 32}})"_json;
    config.update({{"vocab_size", vocabulary},
                   {"hidden_size", hidden},
                   {"intermediate_size", intermediate},
                   {"num_hidden_layers", layers},
                   {"max_position_embeddings", context}});
    for (const char* table : {"model.embed_tokens.weight", "lm_head.weight"}) add(table, {vocabulary, hidden});
    add("model.norm.weight", {hidden});
    for (const std::string at : {"model.layers.0.", "model.layers.1."}) {
      for (const char* norm : {"input_layernorm.weight", "post_attention_layernorm.weight"}) add(at + norm, {hidden});
      add_with_bias(at + "self_attn.q_proj", {128, hidden}, 128);
      for (const char* name : {"self_attn.k_proj", "self_attn.v_proj"}) add_with_bias(at + name, {64, hidden}, 64);
      add_with_bias(at + "self_attn.o_proj", {hidden, 128}, hidden);
      for (const char* name : {"mlp.gate_proj.weight", "mlp.up_proj.weight"}) add(at + name, {intermediate, hidden});
      add(at + "mlp.down_proj.weight", {hidden, intermediate});
    }
  }
};

}  // namespace testing
