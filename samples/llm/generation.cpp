#include "generation.hpp"

#include <algorithm>
#include <numeric>

namespace llm {
namespace {

const Kernel advance{"advance", [](Array<u32> position) { position[0] += 1; }};

}  // namespace

Generator::Generator(const Model& model, const std::vector<Token>& prompt, const GenerationOptions& options)
    : model_(model), options_(options) {
  const Device& device = model.device();
  const Config& config = model.config();
  config.expect_room(prompt.size(), options.tokens);
  if (const Token largest = std::ranges::max(prompt); largest >= config.vocabulary)
    fail("the prompt has token ", largest, ", and the model only ", config.vocabulary, ". Use its own tokenizer.json");
  // A GPU needs long chunks to be busy. A CPU only has to amortize reading the weights. That costs least in q4, where
  // long chunks' activations would also add the largest share to the memory.
  const std::size_t cpu_chunk = model.format() == WeightFormat::q4 ? 64 : 128;
  if (options.chunk == 0) options_.chunk = device.target().simd_bytes() != 0 ? cpu_chunk : 1024;

  std::vector<u32> positions(prompt.size());
  std::iota(positions.begin(), positions.end(), 0);
  prompt_ = device.upload(prompt);
  prompt_positions_ = device.upload(positions);
  token_ = device.empty<Token>(1);
  position_ = device.empty<u32>(1);
  options_.sampling.steps = position_;  // A graph fixes the seed, so this is what makes each draw a new one.
  logits_ = device.empty<f32>(config.vocabulary);
  cache_ = model.new_cache(prompt.size() + options.tokens);

  device.precompile([&](const Stream& on) {
    queue_prefill(on);
    queue_decode(on);
  });
  decode_step_ = device.capture([&](const Stream& on) { queue_decode(on); });
}

Token Generator::prefill() {
  queue_prefill(model_.device().default_stream());
  generated_ = 1;
  return token_.download()[0];
}

Token Generator::decode() {
  if (generated_ == 0 || generated_ >= options_.tokens)
    fail("decode must follow prefill, for at most the ", options_.tokens, " tokens that the cache was made for");
  model_.device().replay(*decode_step_);
  ++generated_;
  return token_.download()[0];
}

void Generator::queue_prefill(const Stream& on) const {
  const std::size_t size = prompt_.size();
  for (std::size_t begin = 0; begin < size; begin += options_.chunk) {
    const std::size_t end = std::min(begin + options_.chunk, size);
    model_.forward(on, prompt_.slice(begin, end), prompt_positions_.slice(begin, end), cache_,
                   end == size ? logits_ : Buffer<f32>());
  }
  on.copy(prompt_positions_.slice(size - 1, size), position_);
  ops::sample(on, logits_, token_, options_.sampling);
}

/// The token and its position stay on the device, so every step is the same work.
void Generator::queue_decode(const Stream& on) const {
  on.launch(advance, Launch{}, position_);
  model_.forward(on, token_, position_, cache_, logits_);
  ops::sample(on, logits_, token_, options_.sampling);
}

std::vector<Speeds> benchmark(const Model& model, int repetitions) {
  constexpr std::size_t prefilled = 128, decoded = 32;
  std::vector<Token> prompt(prefilled);
  for (std::size_t i = 0; i < prefilled; ++i) prompt[i] = static_cast<Token>(i * 7919 % model.config().vocabulary);
  Generator reader(model, prompt, {.tokens = 1}), writer(model, {0}, {.tokens = 1 + decoded});

  std::vector<Speeds> runs;
  for (int run = 0; run <= repetitions; ++run) {
    writer.prefill();
    Stopwatch watch;
    for (std::size_t i = 0; i < decoded; ++i) writer.decode();
    const double decode_seconds = watch.lap();
    reader.prefill();
    if (run > 0) runs.push_back({.prefill = prefilled / watch.lap(), .decode = decoded / decode_seconds});
  }
  return runs;
}

}  // namespace llm
