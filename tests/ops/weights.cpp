// Packed weights: what they keep of a matrix, and their products, against sums in double precision.
#include <random>

#include "ops/tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

using ops::WeightFormat;
using ops::Weights;
using ops::detail::LinearPath;

constexpr WeightFormat all_formats[] = {WeightFormat::f32, WeightFormat::f16, WeightFormat::bf16, WeightFormat::q8,
                                        WeightFormat::q4};

/// Integers from -8 to 7, with -8 in each block, times a power of two for each block. Every format holds them exactly.
Doubles exact_weights(u64 rows, u64 columns) {
  Doubles values = random_steps(rows * columns);
  for (u64 i = 0; i < values.size(); ++i) {
    const u64 column = i % columns;
    const double integer = column % 32 == 0 ? -8 : std::fmod(values[i] + 64, 16) - 8;
    values[i] =
        std::ldexp((i / columns + column / 32) % 2 == 0 ? integer : -integer, -static_cast<int>(column / 32 % 3));
  }
  return values;
}

/// Integers with 127 in each block, which rounding to 8 bits leaves as they are.
Doubles exact_inputs(u64 rows, u64 columns) {
  Doubles values = random_steps(rows * columns, 1, 7);
  for (u64 i = 0; i < values.size(); ++i) values[i] = i % columns % 32 == 0 ? (i % 3 == 0 ? -127 : 127) : values[i];
  return values;
}

Weights weights_of(const Doubles& values, u64 rows, u64 columns, WeightFormat format) {
  Weights weights(device(), rows, columns, format);
  ops::quantize(Placed<f32>({rows, columns}, Place::dense, values).view, weights);
  return weights;
}

Doubles unpacked(const Weights& weights) {
  const Placed<f32> out({weights.rows(), weights.columns()});
  ops::dequantize(weights, out.view);
  return out.values();
}

Doubles product_of(const Doubles& x, const Doubles& weights, u64 m, u64 n, u64 k) {
  Doubles sums(m * n);
  for (u64 i = 0; i < m * n * k; ++i) sums[i / k] += x[i / k / n * k + i % k] * weights[i % (n * k)];
  return sums;
}

Doubles normal_numbers(u64 count, u32 seed) {
  std::mt19937 random(seed);
  std::normal_distribution<f32> normal;
  Doubles values(count);
  for (double& value : values) value = normal(random);
  return values;
}

/// `check` also runs the processor's kernel, so that it is checked for races and bounds too.
std::vector<std::optional<LinearPath>> linear_paths() {
  if (device().name().starts_with("check")) return {std::nullopt, LinearPath::cpu};
  return {std::nullopt};
}

const auto unchanged = [](auto sum) { return sum; };

TEST_CASE("weights give back what they can hold, packed in pieces from any layout") {
  const u64 rows = 37, columns = 77;
  const Doubles values = exact_weights(rows, columns);
  const Placed<f32> transposed({rows, columns}, Place::reversed, values);
  for (const WeightFormat format : all_formats) {
    INFO("format ", static_cast<int>(format));
    const Weights weights(device(), rows, columns, format);
    ops::quantize(transposed.view.slice(0, 3, 21), weights, 3);
    Doubles partial(values.size());
    std::copy(&values[3 * columns], &values[21 * columns], &partial[3 * columns]);
    check_values(unpacked(weights), partial);
    ops::quantize(transposed.view.slice(0, 21, rows), weights, 21);
    ops::quantize(transposed.view.slice(0, 0, 3), weights);
    check_values(unpacked(weights), values);
  }
  const Weights halves(device(), rows, columns, WeightFormat::q4);
  ops::quantize(Placed<bf16>({rows, columns}, Place::shifted, values).view, halves);
  const Placed<f16> out({rows, columns}, Place::spread);
  ops::dequantize(halves, out.view);
  check_values(out.values(), values);
}

TEST_CASE("quantized weights take 8.5 and 4.5 bits, and err less than with the scale of each block's extreme") {
  const u64 rows = 64, columns = 64;
  for (const auto& [format, bits] : {std::pair{WeightFormat::q8, 8}, {WeightFormat::q4, 4}}) {
    for (const double size : {1e-20, 1.0, 1e30}) {
      Doubles values = normal_numbers(rows * columns, 1);
      for (double& value : values) value = static_cast<f32>(value * size);
      const Weights weights = weights_of(values, rows, columns, format);
      CHECK(weights.bytes() == rows * columns * (2 * bits + 1) / 16);
      const Doubles got = unpacked(weights);
      double error = 0, plain_error = 0;
      for (u64 i = 0; i < values.size(); ++i) {
        const auto block = values.begin() + static_cast<std::ptrdiff_t>(i / 32 * 32);
        const double lowest = -(1 << (bits - 1));
        const double scale = std::ranges::max(std::span(block, 32), {}, [](double x) { return std::abs(x); }) / lowest;
        error += std::pow(got[i] - values[i], 2);
        plain_error += std::pow(std::min(std::round(values[i] / scale), -lowest - 1) * scale - values[i], 2);
      }
      CHECK(error < (bits == 4 ? 0.83 : 0.95) * plain_error);
    }
  }
}

TEST_CASE("a NaN or an infinity in the weights or the input is not lost") {
  for (const double poison : {not_a_number, infinity}) {
    Doubles values(u64{2} * 40, 1);
    values[40 + 35] = poison;
    for (const WeightFormat format : all_formats) {
      for (const auto path : linear_paths()) {
        const Placed<f32> clean({2, 40}, Place::dense, Doubles(80, 1)), dirty({2, 40}, Place::dense, values),
            out({2, 2});
        ops::detail::run_linear(device(), path, clean.view, weights_of(values, 2, 40, format), out.view, unchanged);
        CHECK((std::isfinite(out.values()[0]) && !std::isfinite(out.values()[1])));
        ops::detail::run_linear(device(), path, dirty.view, weights_of(Doubles(80, 1), 2, 40, format), out.view,
                                unchanged);
        CHECK((std::isfinite(out.values()[1]) && (std::isnan(out.values()[2]) || out.values()[2] == infinity)));
      }
    }
  }
}

TEST_CASE("gather reads rows of weights, and reports an index that is out of range") {
  const Doubles values = exact_weights(20, 40);
  for (const WeightFormat format : {WeightFormat::bf16, WeightFormat::q4}) {
    const Weights table = weights_of(values, 20, 40, format);
    const Placed<f32> out({1, 3, 40}, Place::padded);
    ops::gather(table, device().upload({19, 0, 19}).view({1, 3}), out.view);
    Doubles expected;
    for (const int row : {19, 0, 19}) expected.insert(expected.end(), &values[row * 40], &values[row * 40 + 39] + 1);
    check_values(out.values(), expected);
    check_error<BoundsError>(
        [&] {
          ops::gather(table, device().upload({1, 20, 2}).view({1, 3}), out.view);
          device().sync();
        },
        {"ops_gather", "index 20", "size 20"});
  }
}

TEST_CASE("linear multiplies any number of rows by each format") {
  struct Sizes {
    u64 m, n, k;
  };
  for (const WeightFormat format : all_formats) {
    for (const Sizes sizes : {Sizes{1, 70, 96}, {15, 9, 1100}, {197, 3, 33}, {2, 5, 0}, {0, 5, 3}, {2, 0, 3}}) {
      const u64 m = sizes.m, n = sizes.n, k = sizes.k;
      const Doubles x = exact_inputs(m, k), values = exact_weights(n, k);
      const Weights weights = weights_of(values, n, k, format);
      for (const auto path : linear_paths()) {
        INFO(m, " by ", n, " by ", k, " in format ", static_cast<int>(format), ", forced: ", path.has_value());
        const Placed<f32> out({m, n}, Place::shifted);
        ops::detail::run_linear(device(), path, Placed<f32>({m, k}, Place::dense, x).view, weights, out.view,
                                unchanged);
        check_values(out.values(), product_of(x, values, m, n, k));
      }
    }
  }
}

TEST_CASE("a quantized product of ordinary numbers is within what rounding the input allows") {
  const u64 m = 7, n = 16, k = 128;
  const Doubles x = normal_numbers(m * k, 2);
  for (const WeightFormat format : {WeightFormat::q8, WeightFormat::q4}) {
    const Weights weights = weights_of(normal_numbers(n * k, 3), n, k, format);
    const Placed<f32> out({m, n});
    ops::linear(Placed<f32>({m, k}, Place::dense, x).view, weights, out.view);
    check_values(out.values(), product_of(x, unpacked(weights), m, n, k), 0, 0.25);
  }
}

TEST_CASE("linear takes batches, other types and strides, and an epilogue that reads the output") {
  const u64 n = 12, k = 32;
  const Doubles values = exact_weights(n, k), bias = random_steps(n, 1, 3);
  const Placed<f32> biases({n}, Place::spread, bias);
  for (const u64 m : {3, 11}) {
    const Doubles x = exact_inputs(2 * m, k), before = random_steps(2 * m * n, 1, 4);
    Doubles expected = product_of(x, values, 2 * m, n, k);
    for (u64 i = 0; i < expected.size(); ++i) expected[i] = std::max(expected[i] + bias[i % n], 0.0) + before[i];
    const Placed<f32> out({2, m, n}, Place::reversed, before);
    ops::linear(
        Placed<f32>({2, m, k}, Place::spread, x).view, weights_of(values, n, k, WeightFormat::q8), out.view,
        [](auto sum, auto shift, auto old) { return max(sum + shift, 0) + old; }, biases.view, out.view);
    check_values(out.values(), expected);
  }
}

TEST_CASE("the output of linear may be its input") {
  const u64 n = 64;
  const Doubles values = exact_weights(n, n);
  for (const u64 m : {1, 20}) {
    const Doubles x = exact_inputs(m, n);
    for (const WeightFormat format : {WeightFormat::f32, WeightFormat::q4}) {
      const Placed<f32> both({m, n}, Place::dense, x);
      ops::linear(both.view, weights_of(values, n, n, format), both.view);
      check_values(both.values(), product_of(x, values, m, n, n));
    }
  }
}

TEST_CASE("weights and their operations refuse what does not fit, with the shapes") {
  const Weights weights(device(), 4, 6, WeightFormat::q8);
  const auto view = [](const Shape& shape) { return device().zeros<f32>(count_of(shape)).view(shape); };
  check_error<LaunchError>([&] { ops::quantize(view({6, 4}), weights); }, {"ops::quantize", "[6, 4]", "[4, 6]"});
  check_error<LaunchError>([&] { ops::quantize(view({2, 6}), weights, 3); }, {"[2, 6]", "from row 3"});
  check_error<LaunchError>([&] { ops::dequantize(weights, view({6, 4})); }, {"[6, 4]", "[4, 6]"});
  check_error<LaunchError>([&] { ops::linear(view({2, 4}), weights, view({2, 6})); }, {"[2, 4]", "[4, 6]"});
  check_error<LaunchError>([&] { ops::linear(view({2, 6}), weights, view({4, 2})); }, {"[2, 4]", "[4, 2]"});
  const Weights elsewhere(Device::open("check:sm_86"), 4, 6, WeightFormat::q8);
  check_error<LaunchError>([&] { ops::linear(view({2, 6}), elsewhere, view({2, 4})); }, {"weights", "check:sm_86"});
  check_error<OutOfMemory>([&] { Weights(device(), u64{1} << 40, u64{1} << 40, WeightFormat::q4); }, {"cannot hold"});
}

}  // namespace
