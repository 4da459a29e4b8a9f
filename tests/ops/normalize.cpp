// softmax, layer_norm and rms_norm.
#include <algorithm>

#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

Doubles softmax_of(Doubles x, std::size_t length) {
  for (auto row = x.begin(); row != x.end(); row += static_cast<long>(length)) {
    const auto end = row + static_cast<long>(length);
    const double largest = *std::max_element(row, end);
    std::for_each(row, end, [&](double& value) { value = std::exp(value - largest); });
    const double sum = std::accumulate(row, end, 0.0);
    std::for_each(row, end, [&](double& value) { value /= sum; });
  }
  return x;
}

Doubles norm_of(Doubles x, std::size_t length, bool is_centered, double epsilon, const Doubles& weight = {},
                const Doubles& bias = {}) {
  for (std::size_t row = 0; row < x.size(); row += length) {
    double mean = 0, variance = 0;
    for (std::size_t k = 0; is_centered && k < length; ++k) mean += x[row + k] / static_cast<double>(length);
    for (std::size_t k = 0; k < length; ++k) variance += std::pow(x[row + k] - mean, 2) / static_cast<double>(length);
    for (std::size_t k = 0; k < length; ++k) {
      x[row + k] = (x[row + k] - mean) / std::sqrt(variance + epsilon) * (weight.empty() ? 1 : weight[k]) +
                   (bias.empty() ? 0 : bias[k]);
    }
  }
  return x;
}

/// Each row is small whole numbers, moved by an offset and multiplied by a power of two. A norm is blind to that power
/// if epsilon is scaled with it, so the reference needs no wide range of its own.
struct ExtremeRow {
  int power;
  double offset = 0, step = 1;
};

/// It works in place, so that the slow path must not overwrite what another unit has yet to read.
template <class T>
void check_extreme_rows(bool is_centered, std::size_t length, const std::vector<ExtremeRow>& rows, double epsilon,
                        double tolerance, Place place = Place::dense) {
  INFO("rows of ", length, ", centered: ", is_centered, ", epsilon: ", epsilon);
  const Doubles weight = random_steps(length, 0.015625, 2),
                bias = is_centered ? random_steps(length, 0.015625, 3) : Doubles();
  Doubles values, expected;
  for (const auto& [power, offset, step] : rows) {
    Doubles row = random_steps(length, step, static_cast<u32>(values.size()));
    for (double& value : row) values.push_back(std::ldexp(value += offset, power));
    if (is_centered) std::ranges::for_each(row, [by = offset](double& value) { value -= by; });
    const double scaled = epsilon == 0 ? 0 : std::max(std::ldexp(epsilon, -2 * power), 1e-300);
    for (const double value : norm_of(row, length, is_centered, scaled, weight, bias)) expected.push_back(value);
  }
  const Placed<T> data({rows.size(), length}, place, values), factors({length}, Place::dense, weight);
  if (is_centered) {
    ops::layer_norm(data.view, factors.view, Placed<T>({length}, Place::dense, bias).view, epsilon, data.view);
  } else {
    ops::rms_norm(data.view, factors.view, epsilon, data.view);
  }
  check_values(data.values(), expected, tolerance, tolerance);
}

struct Rows {
  Shape shape;
  Place in = Place::dense, out = Place::dense;
};

// Short, aligned, ragged, shared by planes, by a large cube, cut into parts, and with no two sides alike.
// clang-format off
const Rows all_rows[] = {
    {{70, 3}}, {{37, 64}}, {{9, 131}, Place::shifted, Place::shifted}, {{3, 1500}}, {{1, 20000}}, {{2, 32773}},
    {{2, 3, 70}, Place::padded, Place::reversed}, {{3, 300}, Place::shifted}, {{5, 1}}};
// clang-format on

}  // namespace

TEST_CASE("softmax and layer_norm take any shape and strides") {
  for (const auto& [shape, from, to] : all_rows) {
    const std::string what = text_of(shape);
    INFO(what);
    const std::size_t length = shape.back();
    const Doubles values = random_steps(count_of(shape), 0.125);
    const Doubles weight = random_steps(length, 0.03125, 2), bias = random_steps(length, 0.03125, 3);
    const Placed<f32> in(shape, from, values), out(shape, to);
    ops::softmax(in.view, out.view);
    check_values(out.values(), softmax_of(values, length), 2e-6);
    ops::layer_norm(in.view, Placed<f32>({length}, from, weight).view, Placed<f32>({length}, to, bias).view, out.view);
    check_values(out.values(), norm_of(values, length, true, 1e-5, weight, bias), 0, 3e-6);
  }
}

TEST_CASE("the norms take an epsilon, and need no weight") {
  for (const Shape& shape : {Shape{5, 200}, Shape{32772}}) {
    const std::size_t length = shape.back();
    const Doubles values = random_steps(count_of(shape), 0.125), weight = random_steps(length, 0.03125, 2);
    const Placed<f32> in(shape, Place::dense, values), out(shape);
    ops::rms_norm(in.view, Placed<f32>({length}, Place::dense, weight).view, 3, out.view);
    check_values(out.values(), norm_of(values, length, false, 3, weight), 1e-6);
    if (shape.size() == 1) continue;
    ops::rms_norm(in.view, out.view);
    check_values(out.values(), norm_of(values, length, false, 1e-5), 1e-6);
    ops::layer_norm(in.view, 0.5f, out.view);
    check_values(out.values(), norm_of(values, length, true, 0.5), 0, 1e-6);
  }
}

TEST_CASE("16-bit floats are normalized in f32, and f64 in f64") {
  const Doubles values = random_steps(3 * 4104, 0.125), weight = random_steps(4104, 0.03125, 2);
  const Placed<bf16> in({3, 4104}, Place::dense, values), out({3, 4104});
  ops::rms_norm(in.view, Placed<f32>({4104}, Place::dense, weight).view, out.view);
  check_values(out.values(), norm_of(values, 4104, false, 1e-5, weight), 1.01 / 256);

  const Placed<f64> wide({3, 4104}, Place::dense, values);
  ops::softmax(wide.view, wide.view);
  check_values(wide.values(), softmax_of(values, 4104), 1e-13);
}

TEST_CASE("softmax survives huge values and minus infinity, and layer_norm a large mean") {
  const Placed<f32> data(
      {4, 3}, Place::dense,
      {1e30, 1e30, -1e30, -infinity, -1000, -infinity, -infinity, -infinity, -infinity, 1, not_a_number, 2});
  ops::softmax(data.view, data.view);
  Doubles expected{0.5, 0.5, 0, 0, 1, 0};
  expected.resize(12, not_a_number);
  check_values(data.values(), expected);

  Doubles values = random_steps(32772, 0.125);
  std::fill_n(values.begin(), 9000, -infinity);
  const Placed<f32> masked({32772}, Place::dense, values);
  ops::softmax(masked.view, masked.view);
  check_values(masked.values(), softmax_of(values, 32772), 2e-6);

  values = random_steps(1000, 0.125);
  for (double& value : values) value += 10000;
  const Placed<f32> far({5, 200}, Place::dense, values);
  ops::layer_norm(far.view, far.view);
  check_values(far.values(), norm_of(values, 200, true, 1e-5), 0, 1e-6);
}

TEST_CASE("the norms are right for rows whose squares, sums or differences leave the range of a float") {
  // Rows of subnormals, or of the smallest numbers that the device has.
  const auto tiny = [](int exponent, int normal) {
    return ExtremeRow{device().target().has_subnormals<f32>() ? exponent : normal};
  };
  // Several rows to a plane, several planes to a row, a cube to a row, and rows in parts.
  for (const std::size_t length : {5, 1001, 4096, 32772}) {
    for (const bool is_centered : {false, true}) {
      // Squares overflow; an ordinary row; differences overflow; the mean dwarfs the deviation; a constant row.
      std::vector<ExtremeRow> large{{60}, {0}, {121, 60}, {10, 16'000'000}, {104, 12'345'677, 0}};
      std::vector<ExtremeRow> small{{-80}, tiny(-149, -110), {0}};
      if (length > 4096) large = {large[2], large[4]}, small = {small[1]};
      check_extreme_rows<f32>(is_centered, length, large, 1e-5, 2e-6);
      check_extreme_rows<f32>(is_centered, length, small, 0, 2e-6);
      if (length == 5) check_extreme_rows<f32>(is_centered, length, small, 1e-46, 2e-6);
    }
  }
  check_extreme_rows<f32>(true, 70, {{121}, {0}, tiny(-140, -110)}, 0, 2e-6, Place::reversed);
  check_extreme_rows<bf16>(false, 64, {{121}, {0}, tiny(-130, -110)}, 0, 1.01 / 256);
  check_extreme_rows<f64>(true, 100, {{1017, 60}, {0, 1e15}, tiny(-1074, -1000)}, 0, 1e-14);
  check_extreme_rows<f64>(true, 100, {{600}, {900, 0.1, 0}, {0}}, 1e-5, 1e-14);
}

TEST_CASE("a NaN or an infinity spoils only its own row of a norm") {
  const Placed<f32> data({3, 2}, Place::dense, {not_a_number, 1, 3, -3, 1, infinity});
  ops::rms_norm(data.view, 0, data.view);
  check_values(data.values(), {not_a_number, not_a_number, 1, -1, 0, not_a_number}, 1e-6);
}

TEST_CASE("normalizing takes empty views, no axes and overlaps") {
  const Buffer<f32> data = device().upload<f32>({3, 3, 4, 4, 5});
  ops::softmax(data.view({0, 3}, {3, 1}), data.view({0, 3}, {3, 1}));
  ops::softmax(data.view({3, 0}, {1, 1}), data.view({3, 0}, {1, 1}));
  ops::softmax(data.slice(0, 4).view({2, 2}), data.slice(1, 5));
  ops::softmax(data.slice(0, 1).view({}), data.slice(0, 1));
  CHECK(data.download() == std::vector<f32>{1, 0.5, 0.5, 0.5, 0.5});

  // The weight is the output's first row.
  const Buffer<f32> out = device().upload<f32>({2, 3, 0, 0});
  ops::rms_norm(device().upload<f32>({4, -4, -1, 1}).view({2, 2}), out.slice(0, 2), 0, out);
  const std::vector<f32> got = out.download();
  check_values({got.begin(), got.end()}, {2, -3, -2, 3}, 1e-6);
}

TEST_CASE("normalizing refuses shapes that do not match, and a wrong epsilon") {
  const Buffer<f32> six = device().zeros<f32>(6);
  const TensorView<f32> in = six.view({2, 3});
  check_error<LaunchError>([&] { ops::softmax(in, in.transpose()); }, {"ops::softmax", "[2, 3]", "[3, 2]"});
  check_error<LaunchError>([&] { ops::rms_norm(in, six, in); }, {"ops::rms_norm", "weight", "[6]", "[2, 3]"});
  check_error<LaunchError>([&] { ops::layer_norm(in, six.slice(0, 3), six, in); }, {"bias", "[6]", "[3]"});
  check_error<LaunchError>([&] { ops::layer_norm(in, -1, in); }, {"epsilon is -1"});
}
