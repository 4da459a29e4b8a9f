// The language model of samples/llm on a GPU, with the shapes of real models and random weights: prefill of 128 tokens,
// and decoding of 32 with one replayed graph for each. llm_torch.py is the baseline.
// --quick takes the same steps with a model so small that the times mean nothing.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "../samples/llm/generation.hpp"
#include "child.hpp"

namespace bench {
namespace {

using namespace llm;

struct NamedConfig {
  std::string name;
  Config config;
};

Config llama(std::size_t vocabulary, std::size_t layers, std::size_t heads, std::size_t kv_heads,
             std::size_t intermediate) {
  constexpr std::size_t head_size = 64;
  return {.vocabulary = vocabulary,
          .context = 8192,
          .layers = layers,
          .hidden = heads * head_size,
          .intermediate = intermediate,
          .heads = heads,
          .kv_heads = kv_heads,
          .head_size = head_size,
          .has_tied_embeddings = true};
}

/// After one chunk of prefill, and one token alone as in decoding.
std::vector<f32> logits_on(const Device& device, const Config& config, WeightFormat format) {
  constexpr std::size_t chunk = 128;
  std::vector<Token> prompt(chunk + 1);
  std::iota(prompt.begin(), prompt.end(), 0);
  const Model model(device, config, format, random_tensor);
  Generator generator(model, prompt, {.chunk = chunk});
  generator.prefill();
  return generator.logits().download();
}

/// The relative difference of the logits. Two layers and a part of the vocabulary run the same kernels as the whole
/// model, and load much sooner.
double difference_from_cpu(const Device& gpu, Config config, WeightFormat format) {
  config.layers = 2;
  config.vocabulary = std::min<std::size_t>(config.vocabulary, 8192);
  const std::vector<f32> got = logits_on(gpu, config, format),
                         expected = logits_on(Device::open("cpu"), config, format);
  double error = 0, norm = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    error += std::pow(got[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

double median(std::vector<Speeds> runs, double Speeds::*speed) {
  std::ranges::sort(runs, {}, speed);
  return runs[runs.size() / 2].*speed;
}

void measure(const std::string& name, const Config& config, WeightFormat format, int repetitions) {
  const Device device = Device::open("cuda");
  const double difference = difference_from_cpu(device, config, format);
  const Model model(device, config, format, random_tensor);
  const std::vector<Speeds> runs = benchmark(model, repetitions);
  // The embeddings are tied, so a decode step reads every weight once.
  const double decode = median(runs, &Speeds::decode), bytes = static_cast<double>(model.bytes());
  std::printf("| %s | %.0f | %.0f | %.1f | %.0f | %.1e |\n", name.c_str(), bytes / 1e6, median(runs, &Speeds::prefill),
              decode, bytes * decode / 1e9, difference);
  // With narrow weights, each device may round the activations in a way of its own. That makes a few percent.
  if (!(difference < (format == WeightFormat::f32 ? 1e-3 : 0.15)))
    fail("the logits differ from those on cpu, so the row above times a wrong result");
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  const bool is_quick = argc == 2 && std::string_view(argv[1]) == "--quick";
  if (argc > 1 && !is_quick) {
    std::fputs("usage: bench_llm [--quick]\n", stderr);
    return 2;
  }
  const auto print_head = [] {
    std::printf("%s\n\n", Device::open("cuda").description().c_str());
    std::puts(
        "| Model | Weights, MB | Prefill, tok/s | Decode, tok/s | Decode, GB/s | Difference from cpu "
        "|\n|---|---|---|---|---|---|");
  };
  if (!run_in_child("the GPU", 30, print_head)) return 1;

  std::vector<NamedConfig> models = {{"Llama 3.2 1B", llama(128256, 16, 32, 8, 8192)},
                                     {"SmolLM2 135M", llama(49152, 30, 9, 3, 1536)}};
  if (is_quick) models = {{"tiny", llama(256, 2, 2, 1, 128)}};
  bool has_passed = true;
  for (const std::string format : {"bf16", "q4", "q8", "f32", "f16"}) {
    for (const NamedConfig& model : models) {
      const std::string name = model.name + ", " + format;
      has_passed &=
          run_in_child(name, 60, [&] { measure(name, model.config, weight_formats.at(format), is_quick ? 1 : 9); });
    }
  }
  return has_passed ? 0 : 1;
}
