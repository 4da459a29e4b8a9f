// The shape of a model.
#pragma once

#include <cstddef>
#include <filesystem>
#include <vector>

#include "common.hpp"

namespace llm {

enum class Architecture {
  gpt2,   ///< learned positions, layer norm, GELU
  llama,  ///< rotary positions, RMS norm, SwiGLU
};

/// Stretches rotary positions as Llama 3 does: waves longer than `long_wave` positions turn `factor` times slower,
/// those shorter than `short_wave` stay, and those between are blended. With both at 0, all waves are stretched.
struct RopeScaling {
  double factor = 1, short_wave = 0, long_wave = 0;
};

struct Config {
  Architecture architecture = Architecture::llama;
  std::size_t vocabulary = 0, context = 0, layers = 0;
  std::size_t hidden = 0, intermediate = 0;
  std::size_t heads = 0, kv_heads = 0, head_size = 0;
  bool has_tied_embeddings = false, has_attention_bias = false, has_mlp_bias = false;
  double norm_epsilon = 1e-5, rope_base = 10000;
  RopeScaling rope_scaling = {};
  std::vector<Token> end_tokens = {};

  /// Throws unless there is a prompt, and the context holds it and the new tokens.
  void expect_room(std::size_t prompt, std::size_t new_tokens) const {
    if (prompt == 0) fail("the prompt has no tokens. Give the model some text to continue");
    if (prompt >= context)
      fail("the prompt has ", prompt, " tokens, and the model's context holds ", context, " in all. Shorten it");
    if (new_tokens > context - prompt) {
      fail("the prompt's ", prompt, " tokens and ", new_tokens, " new ones exceed the model's context of ", context,
           ". Ask for at most ", context - prompt);
    }
  }
};

/// From config.json, and the end tokens from generation_config.json if it has any.
Config read_config(const std::filesystem::path& folder);

}  // namespace llm
