// The sample's perplexity on a text, scored as llama-perplexity does: in separate windows, on the second half of each.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <numeric>

#include "checkpoint.hpp"
#include "model.hpp"
#include "tokenizer.hpp"

int main(int argc, char** argv) try {
  using namespace llm;
  if (argc != 6) fail("usage: bench_perplexity FOLDER WEIGHTS TEXT_FILE WINDOW WINDOWS");
  std::ifstream file(argv[3]);
  if (!file) fail("cannot read ", argv[3]);
  const Config config = read_config(argv[1]);
  const Tokenizer tokenizer(argv[1]);
  const std::vector<Token> text = tokenizer.encode({std::istreambuf_iterator<char>(file), {}});
  const std::vector<Token> opening = tokenizer.encode("");
  const std::size_t window = std::stoul(argv[4]), first = window / 2;
  if (window < 4 || window > std::min(config.context, text.size()))
    fail("a window needs from 4 to ", config.context, " tokens, and the text has ", text.size());
  const std::size_t windows = std::min(std::stoul(argv[5]), text.size() / window);

  const Device device = Device::open();
  const Model model(device, config, weight_formats.at(argv[2]), Checkpoint(argv[1]));
  const KvCache cache = model.new_cache(window);
  const Buffer<f32> logits = device.empty<f32>((window - first) * config.vocabulary);
  std::vector<u32> positions(window);
  std::iota(positions.begin(), positions.end(), 0);

  double loss = 0;
  std::size_t count = 0;
  for (std::size_t w = 0; w < windows; ++w) {
    std::vector<Token> tokens(text.data() + w * window, text.data() + (w + 1) * window);
    if (!opening.empty()) tokens[0] = opening[0];
    model.forward(device.default_stream(), device.upload(tokens), device.upload(positions), cache, logits);
    const std::vector<f32> all = logits.download();
    for (std::size_t i = first; i + 1 < window; ++i, ++count) {
      const auto row = std::span(all).subspan((i - first) * config.vocabulary, config.vocabulary);
      const f32 largest = std::ranges::max(row);
      double sum = 0;
      for (const f32 logit : row) sum += std::exp(logit - largest);
      loss += std::log(sum) + largest - row[tokens[i + 1]];
    }
  }
  std::printf("perplexity %.4f over %zu tokens\n", std::exp(loss / static_cast<double>(count)), count);
} catch (const std::exception& error) {
  std::fprintf(stderr, "bench_perplexity: %s\n", error.what());
  return 1;
}
