// Continues a prompt token by token, and measures how fast that goes.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

#include "model.hpp"

namespace llm {

struct GenerationOptions {
  std::size_t tokens = 1;  ///< the most new tokens to generate
  ops::SampleOptions sampling = {.temperature = 0};
  std::size_t chunk = 0;  ///< how many of the prompt's tokens go through the model together; 0 suits the device
};

class Generator {
 public:
  /// Compiles every kernel that it will need. The model must outlive it.
  Generator(const Model& model, const std::vector<Token>& prompt, const GenerationOptions& options);

  /// Reads the prompt from an empty context, and gives the first new token.
  Token prefill();
  /// Gives the next token, by replaying one graph.
  Token decode();

  /// The logits from which the latest token was drawn.
  const Buffer<f32>& logits() const { return logits_; }
  const KvCache& cache() const { return cache_; }

 private:
  void queue_prefill(const Stream& on) const;
  void queue_decode(const Stream& on) const;

  const Model& model_;
  GenerationOptions options_;
  KvCache cache_;
  Buffer<Token> prompt_, token_;
  Buffer<u32> prompt_positions_, position_;
  Buffer<f32> logits_;
  std::optional<Graph> decode_step_;
  std::size_t generated_ = 0;
};

class Stopwatch {
 public:
  /// The seconds since it was made, or since the last call.
  double lap() {
    const auto start = std::exchange(start_, std::chrono::steady_clock::now());
    return std::chrono::duration<double>(start_ - start).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// In tokens per second.
struct Speeds {
  double prefill, decode;
};

/// Measures as llama-bench does: after a warm-up, 128 tokens of prefill and 32 of decoding, each in a new context.
std::vector<Speeds> benchmark(const Model& model, int repetitions);

}  // namespace llm
