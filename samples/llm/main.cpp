// Runs GPT-2 or a Llama model from a Hugging Face folder. docs/llm.md is its manual, and model.cpp the place to start.
#include <malloc.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cstdio>
#include <iomanip>
#include <random>

#include "checkpoint.hpp"
#include "generation.hpp"
#include "text.hpp"
#include "tokenizer.hpp"

using namespace llm;

namespace {

struct Arguments {
  std::string folder, prompt, weights;
  std::size_t tokens = 0;  // 0 if it is not given
  ops::SampleOptions sampling{.temperature = 0, .seed = std::random_device()()};
};

double megabytes(std::size_t bytes) { return static_cast<double>(bytes) / 1e6; }

void report_speed(const char* phase, std::size_t tokens, double seconds) {
  std::fprintf(stderr, "%s %.1f tok/s for %zu tokens\n", phase, static_cast<double>(tokens) / seconds, tokens);
}

void write_out(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail("cannot write to stdout: ", std::strerror(errno));
}

Model load_model(const Arguments& arguments, const Config& config) {
  const Checkpoint checkpoint(arguments.folder);
  checkpoint.expect_layers(config.layers);
  const std::string format = arguments.weights.empty() ? checkpoint.main_type() : arguments.weights;
  const Device device = Device::open();
  std::fprintf(stderr, "loading %s in %s on %s\n", arguments.folder.c_str(), format.c_str(), device.name().c_str());
  Stopwatch watch;
  Model model(device, config, weight_formats.at(format), checkpoint);
  std::fprintf(stderr, "loaded %.1f MB of weights in %.2f s\n", megabytes(model.bytes()), watch.lap());
  return model;
}

void continue_prompt(const Arguments& arguments) {
  const Config config = read_config(arguments.folder);
  const Tokenizer tokenizer(arguments.folder);
  if (tokenizer.vocabulary() > config.vocabulary) {
    fail("tokenizer.json has ", tokenizer.vocabulary(), " tokens, and the model only ", config.vocabulary,
         ". Use the model's own");
  }
  const std::vector<Token> prompt = tokenizer.encode(arguments.prompt);
  malloc_trim(0);  // Gives the system back what the tokenizer's JSON took.

  GenerationOptions options{arguments.tokens, arguments.sampling};
  config.expect_room(prompt.size(), options.tokens);
  if (options.tokens == 0) options.tokens = std::min<std::size_t>(128, config.context - prompt.size());
  if (options.sampling.temperature > 0)
    std::fprintf(stderr, "sampling with --seed %ju\n", std::uintmax_t{options.sampling.seed});
  const Model model = load_model(arguments, config);

  Stopwatch watch;
  Generator generator(model, prompt, options);
  malloc_trim(0);  // And what loading and compiling did.
  const double compile_seconds = watch.lap();
  Token token = generator.prefill();
  const double prefill_seconds = watch.lap();

  Utf8Stream text;
  std::size_t decoded = 0;
  while (std::ranges::count(config.end_tokens, token) == 0) {
    write_out(text.push(tokenizer.decode(token)));
    if (decoded + 1 == options.tokens) break;
    token = generator.decode();
    ++decoded;
  }
  write_out(text.finish());

  std::fprintf(stderr, "\nfirst token after %.3f s, of which %.3f s to prepare kernels; KV cache of %.1f MB\n",
               compile_seconds + prefill_seconds, compile_seconds, megabytes(generator.cache().bytes));
  report_speed("prefill", prompt.size(), prefill_seconds);
  if (decoded != 0) report_speed("decode", decoded, watch.lap());
}

void print_speeds(const Arguments& arguments) {
  constexpr int repetitions = 5;
  Speeds mean{};
  for (const Speeds& run : benchmark(load_model(arguments, read_config(arguments.folder)), repetitions)) {
    std::fprintf(stderr, "one run: prefill %.1f tok/s, decode %.1f tok/s\n", run.prefill, run.decode);
    mean.prefill += run.prefill / repetitions;
    mean.decode += run.decode / repetitions;
  }
  std::ostringstream lines;
  lines << std::fixed << std::setprecision(1) << "prefill " << mean.prefill << " tok/s\ndecode " << mean.decode
        << " tok/s\n";
  write_out(lines.str());
}

void print_tokens(const Arguments& arguments) {
  for (const Token token : Tokenizer(arguments.folder).encode(arguments.prompt))
    write_out(std::to_string(token) + '\n');
}

/// Unlike CLI::Range, this refuses NaN.
CLI::Validator between(double lowest, double highest) {
  std::ostringstream range;
  range << "from " << lowest << " to " << highest;
  const auto check = [=, range = range.str()](const std::string& text) {
    const double value = std::strtod(text.c_str(), nullptr);
    return value >= lowest && value <= highest ? "" : text + " is not a number " + range;
  };
  return {check, ""};
}

/// CLI11 by itself reads 010 as octal, and lets a number wrap.
std::string to_whole_number(std::string& text) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    return text + " is not a whole number from 0 to 2^64 - 1";
  text = std::to_string(value);
  return "";
}

}  // namespace

int main(int argc, char** argv) {
  Arguments arguments;
  ops::SampleOptions& sampling = arguments.sampling;
  const CLI::Validator whole_number(to_whole_number, "");
  CLI::App app("Continues a prompt with GPT-2 or a Llama model.", "llm");
  app.add_option("--model", arguments.folder, "A Hugging Face folder")->required()->check(CLI::ExistingDirectory);
  CLI::Option* const prompt = app.add_option("--prompt", arguments.prompt, "The text to continue");
  app.add_option("--tokens", arguments.tokens, "At most so many new tokens (128)")
      ->transform(whole_number)
      ->check(between(1, 1e9));
  app.add_option("--weights", arguments.weights, "How to store the matrices (as the files do)")
      ->check(CLI::IsMember(weight_formats));
  CLI::Option* const temperature =
      app.add_option("--temperature", sampling.temperature, "0 takes the likeliest token (0)")->check(between(0, 1e6));
  app.add_option("--top-p", sampling.top_p, "Draw from the likeliest tokens that add up to this (1)")
      ->check(between(1e-9, 1))
      ->needs(temperature);
  app.add_option("--seed", sampling.seed, "For the draws (random)")->transform(whole_number)->needs(temperature);
  CLI::Option* const bench = app.add_flag("--bench")->description("Measure the speed of prefill and of decoding");
  CLI::Option* const tokenize =
      app.add_flag("--tokenize")->description("Only print the prompt's tokens")->excludes(bench);
  CLI11_PARSE(app, argc, argv);

  try {
    if (!*bench && !*prompt) fail("give --prompt TEXT, or --bench");
    (*bench ? print_speeds : *tokenize ? print_tokens : continue_prompt)(arguments);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "llm: %s\n", error.what());
    return 1;
  }
}
