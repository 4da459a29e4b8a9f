// The sample's models on each device, against a reference on the host.
#include <set>

#include "checkpoint.hpp"
#include "generation.hpp"
#include "reference.hpp"

using namespace llm;
using namespace testing;

namespace {

/// The length of the difference over that of the expected row.
template <class T>
double relative_error(const std::vector<f32>& got, const std::vector<T>& expected) {
  REQUIRE(got.size() == expected.size());
  double error = 0, size = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    error += std::pow(got[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

/// Gives the matrices the values that they have once packed, so that 4 bits need no loose tolerance.
void round_matrices(TinyFolder& folder, const Device& device, WeightFormat format) {
  for (auto& [name, tensor] : folder.tensors) {
    if (tensor.shape.size() != 2 || name == "wpe.weight") continue;
    const Buffer<f32> values = device.upload(tensor.values);
    const TensorView<f32> stored = values.view(tensor.shape);
    const TensorView<f32> matrix = name.starts_with("h.") ? stored.transpose() : stored;
    const bool is_finer = format == WeightFormat::q4 && matrix.shape(0) == TinyFolder::vocabulary;
    const ops::Weights packed(device, matrix.shape(0), matrix.shape(1), is_finer ? WeightFormat::q8 : format);
    ops::quantize(matrix, packed);
    ops::dequantize(packed, matrix);
    tensor.values = values.download();
  }
}

void check_against_reference(const char* architecture, const char* format, double tolerance) {
  INFO(std::string(architecture), " in ", std::string(format));
  const Device device = Device::open();
  TinyFolder folder(architecture);
  const Model model(device, read_config(folder.path()), weight_formats.at(format), Checkpoint(folder.path()));
  round_matrices(folder, device, weight_formats.at(format));

  // The prompt goes in a whole chunk and a part of one.
  std::vector<Token> text{3, 66, 0, 41, 41, 17, 8, 29, 50};
  ReferenceModel reference(folder);
  for (std::size_t i = 0; i + 1 < text.size(); ++i) reference.step(text[i]);
  Generator generator(model, text, {.tokens = 4, .chunk = 6});
  for (int step = 0; step < 4; ++step) {
    const Token token = step == 0 ? generator.prefill() : generator.decode();
    const std::vector<f32> logits = generator.logits().download();
    CHECK(relative_error(logits, reference.step(text.back())) < tolerance);
    CHECK(token == std::ranges::max_element(logits) - logits.begin());
    text.push_back(token);
  }
  CHECK_THROWS_WITH(generator.decode(), doctest::Contains("at most the 4 tokens"));

  text.pop_back();
  Generator at_once(model, text, {});
  at_once.prefill();
  CHECK(relative_error(at_once.logits().download(), generator.logits().download()) < tolerance);
}

Model random_model() {
  const Config config{.vocabulary = 67,
                      .context = 24,
                      .layers = 1,
                      .hidden = 64,
                      .intermediate = 96,
                      .heads = 4,
                      .kv_heads = 2,
                      .head_size = 32,
                      .has_tied_embeddings = true};
  return {Device::open(), config, WeightFormat::f32, random_tensor};
}

}  // namespace

TEST_CASE("each architecture gives the reference's logits in each format, by prefill and by decoding") {
  for (const char* architecture : {"gpt2", "llama"}) {
    check_against_reference(architecture, "f32", 1e-5);
    // The cache is in f16, and a product may round its input to the weights' precision or to 8 bits.
    check_against_reference(architecture, "f16", 3e-3);
    for (const char* format : {"bf16", "q8", "q4"}) check_against_reference(architecture, format, 3e-2);
  }
}

TEST_CASE("a seed repeats its text, and each step draws anew") {
  const Model model = random_model();
  const auto text_for = [&](u64 seed) {
    Generator generator(model, {5}, {.tokens = 6, .sampling = {.temperature = 1000, .seed = seed}});
    std::vector text{generator.prefill()};
    while (text.size() < 6) text.push_back(generator.decode());
    return text;
  };
  const std::vector<Token> text = text_for(1);
  CHECK(text == text_for(1));
  CHECK(text != text_for(2));
  CHECK(std::set(text.begin(), text.end()).size() > 3);
}

TEST_CASE("a prompt must fit the context and the vocabulary") {
  const Model model = random_model();
  CHECK_THROWS_WITH(Generator(model, {}, {}), doctest::Contains("no tokens"));
  CHECK_THROWS_WITH(Generator(model, std::vector<Token>(24), {}), doctest::Contains("has 24 tokens"));
  CHECK_THROWS_WITH(Generator(model, std::vector<Token>(20), {.tokens = 5}), doctest::Contains("at most 4"));
  CHECK_THROWS_WITH(Generator(model, {67}, {}), doctest::Contains("token 67"));
}
