// sample.
#include <algorithm>

#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

/// By sorting, as transformers does.
Doubles filtered_distribution(const Doubles& logits, const ops::SampleOptions& options) {
  std::vector<std::size_t> order = iota<std::size_t>(logits.size());
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return logits[a] > logits[b]; });
  const std::size_t k = options.top_k == 0 ? logits.size() : std::min<u64>(options.top_k, logits.size());
  Doubles shares(logits.size());
  const auto normalize = [&] {
    const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
    for (double& share : shares) share /= total;
  };
  for (const std::size_t i : order)
    shares[i] = logits[i] < logits[order[k - 1]] ? 0 : std::exp((logits[i] - logits[order[0]]) / options.temperature);
  normalize();
  double ahead = 0;
  for (const std::size_t i : order) {
    const bool is_kept = i == order[0] || ahead < options.top_p;
    ahead += shares[i];
    if (!is_kept) shares[i] = 0;
  }
  normalize();
  return shares;
}

template <class T = f32>
std::vector<u32> draw_tokens(const Doubles& logits, std::size_t count, const ops::SampleOptions& options) {
  const Buffer<T> row = device().upload(std::vector<T>(logits.begin(), logits.end()));
  const Buffer<u32> tokens = device().empty<u32>(count);
  ops::sample(row.view({count, logits.size()}, {0, 1}), tokens, options);
  return tokens.download();
}

/// Pearson's test, with the rare tokens in one class. A right sampler fails it for about one seed in 10,000.
void check_frequencies(const Doubles& logits, std::size_t count, const ops::SampleOptions& options) {
  INFO("temperature ", options.temperature, ", top_p ", options.top_p, ", top_k ", u64{options.top_k});
  const Doubles shares = filtered_distribution(logits, options);
  Doubles seen(logits.size());
  std::size_t forbidden = 0;
  for (const u32 token : draw_tokens(logits, count, options)) {
    forbidden += shares.at(token) == 0;
    ++seen[token];
  }
  CHECK(forbidden == 0);

  double statistic = 0, classes = 0, rare_seen = 0, rare_expected = 0;
  const auto add_class = [&](double got, double expected) {
    statistic += (got - expected) * (got - expected) / std::max(expected, 5.0);
    ++classes;
  };
  for (std::size_t i = 0; i < logits.size(); ++i) {
    const double expected = shares[i] * static_cast<double>(count);
    if (expected >= 10) {
      add_class(seen[i], expected);
      CHECK(seen[i] > 0);
    } else {
      rare_seen += seen[i];
      rare_expected += expected;
    }
  }
  add_class(rare_seen, rare_expected);
  // Wilson and Hilferty's approximation of the quantile, at 3.7 standard deviations.
  const double variance = 2 / (9 * classes);
  CHECK(statistic < classes * std::pow(1 - variance + 3.7 * std::sqrt(variance), 3));
}

/// The interpreter and the simulator are slow, so only a processor gets enough draws to show a bias of a percent.
std::size_t draws(std::size_t elsewhere) { return device().target().simd_bytes() != 0 ? 100 * elsewhere : elsewhere; }

}  // namespace

TEST_CASE("sample draws each token as often as the filtered distribution says") {
  Doubles logits = random_steps(70, 1.0 / 32);
  logits[3] = logits[69] = -infinity;
  check_frequencies(logits, draws(1000), {.seed = 1});
  check_frequencies(logits, draws(600), {.temperature = 0.5, .top_p = 0.7, .seed = 2});
  check_frequencies(logits, draws(300), {.temperature = 2, .top_k = 5, .seed = 3});
  check_frequencies(logits, draws(300), {.temperature = 1.5, .top_p = 0.5, .top_k = 20, .seed = 4});
  check_frequencies({0, -infinity, 1, -infinity}, draws(100), {.top_k = 3, .seed = 5});
}

TEST_CASE("sample draws from a row that many planes share") {
  Doubles logits(1100, -4);
  logits[0] = logits[300] = logits[555] = logits[1099] = 2;
  check_frequencies(logits, draws(150), {.top_p = 0.9, .seed = 6});
}

TEST_CASE("top_k keeps all ties, and top_p the first of them") {
  check_frequencies({1, 0, 1, 2, 1}, draws(200), {.top_k = 2});
  check_frequencies(Doubles(8, 3), draws(200), {.top_p = 0.5});
}

TEST_CASE("the extremes of the options give the likeliest token") {
  Doubles logits = random_steps(9000);
  logits[8999] = 64.5;
  for (const ops::SampleOptions& options : std::vector<ops::SampleOptions>{
           {.temperature = 0}, {.temperature = 1e-300}, {.temperature = 1e300, .top_p = 0}, {.top_k = 1}}) {
    CHECK(draw_tokens(logits, 1, options)[0] == 8999);
  }
}

TEST_CASE("temperature 0 takes the first largest, in any layout") {
  const Doubles logits = random_steps(600, 0.5);
  Doubles expected;
  for (auto row = logits.begin(); row != logits.end(); row += 100)
    expected.push_back(static_cast<double>(std::max_element(row, row + 100) - row));
  for (const Place place : {Place::dense, Place::reversed}) {
    const Placed<i8> out({2, 3, 1}, place);
    ops::sample(Placed<bf16>({2, 3, 100}, place, logits).view, out.view, {.temperature = 0});
    check_values(out.values(), expected);
  }
}

TEST_CASE("a draw depends on the seed and on the step, which a replayed graph reads anew") {
  const Doubles flat(100);
  const std::vector<u32> first = draw_tokens(flat, 8, {.seed = 1});
  CHECK(draw_tokens(flat, 8, {.seed = 1}) == first);
  CHECK(draw_tokens(flat, 8, {.seed = u64{1} << 32 | 1}) != first);

  const Buffer<f32> logits = device().zeros<f32>(800);
  const Buffer<u32> steps = device().zeros<u32>(8), tokens = device().empty<u32>(8);
  const Graph graph = device().capture([&](const Stream& stream) {
    ops::sample(stream, logits.view({8, 100}), tokens, {.seed = 1, .steps = steps});
  });
  device().replay(graph);
  CHECK(tokens.download() == first);
  steps.write({0, 0, 0, 0, 1, 2, 3, 4});
  device().replay(graph);
  CHECK(tokens.slice(0, 4).download() == std::vector(first.begin(), first.begin() + 4));
  CHECK(tokens.slice(4, 8).download() != std::vector(first.begin() + 4, first.end()));
}

TEST_CASE("a row without a distribution is an error, and not a token") {
  for (const Doubles& logits : {Doubles{1, not_a_number, 2}, Doubles{1, infinity}, Doubles{-infinity, -infinity}}) {
    for (const double temperature : {0, 1})
      check_error<AssertionError>([&] { draw_tokens(logits, 2, {.temperature = temperature}); }, {"sample", "NaN"});
  }
}

TEST_CASE("sample refuses options and shapes that make no sense") {
  const auto refused = [](const ops::SampleOptions& options, std::initializer_list<std::string> mentions) {
    check_error<LaunchError>([&] { draw_tokens({1, 2}, 2, options); }, mentions);
  };
  refused({.temperature = -1}, {"temperature is -1"});
  refused({.temperature = not_a_number}, {"temperature"});
  refused({.top_p = 90}, {"top_p is 90"});
  refused({.steps = device().zeros<u32>(3)}, {"3 steps for 2 rows"});
  check_error<LaunchError>([] { draw_tokens({}, 2, {}); }, {"[2, 0]"});
  const Buffer<bf16> logits = device().zeros<bf16>(400);
  check_error<LaunchError>(
      [&] {
        ops::sample(logits.view({4, 100}), device().zeros<i8>(3));
      },
      {"[4, 100]", "[3]", "[4]"});
  check_error<LaunchError>([&] { ops::sample(logits, device().zeros<i8>(1)); }, {"399", "i8"});
}
