// top_k.
#include <algorithm>

#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

template <class T>
void check_top_k(const Shape& shape, u64 k, const Doubles& elements, Place place = Place::dense) {
  INFO(k, " of ", text_of(shape));
  const std::size_t length = shape.back();
  Doubles expected_values, expected_indices;
  for (std::size_t first = 0; first < elements.size(); first += length) {
    const auto ranked = [&](std::size_t i) {
      return std::pair{std::isnan(elements[first + i]), std::fmax(elements[first + i], -infinity)};
    };
    std::vector<std::size_t> order = iota<std::size_t>(length);
    std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) { return ranked(a) > ranked(b); });
    for (std::size_t i = 0; i < k; ++i) {
      expected_values.push_back(elements[first + order[i]]);
      expected_indices.push_back(static_cast<double>(order[i]));
    }
  }
  Shape result = shape;
  result.back() = k;
  const Placed<T> values(result, place);
  const Placed<i32> indices(result, place);
  ops::top_k(Placed<T>(shape, place, elements).view, values.view, indices.view);
  check_values(values.values(), expected_values);
  check_values(indices.values(), expected_indices);
}

}  // namespace

TEST_CASE("top_k equals the start of a stable sort") {
  for (const u64 k : {0, 1, 7, 100}) check_top_k<f32>({3, 100}, k, random_steps(300, 0.25));
  check_top_k<f32>({2, 3, 33}, 5, random_steps(198), Place::reversed);
  check_top_k<f32>({1}, 1, {-3});
  check_top_k<f32>({40}, 35, Doubles(40, 2));
  check_top_k<f32>({2100}, 2048, random_steps(2100));
  check_top_k<bf16>({2, 50}, 9, random_steps(100));
  check_top_k<i8>({2, 50}, 49, random_steps(100));
}

TEST_CASE("top_k compares all 64 bits") {
  const Buffer<u64> values = device().empty<u64>(2);
  const Buffer<u8> indices = device().empty<u8>(2);
  ops::top_k(device().upload<u64>({~u64{2}, 0, ~u64{0}, ~u64{1}}), values, indices);
  CHECK(indices.download() == std::vector<u8>({2, 3}));
  CHECK(values.download() == std::vector({~u64{0}, ~u64{1}}));
}

TEST_CASE("top_k puts NaN before infinity, and counts both zeros as equal") {
  const Doubles odd = {not_a_number, -0.0, -infinity, 0, infinity, -not_a_number, -0.0, -0x1p-149, 0x1p-149};
  for (u64 k = 1; k <= odd.size(); ++k) check_top_k<f32>({odd.size()}, k, odd);
  check_top_k<f64>({odd.size()}, 8, odd);
}

TEST_CASE("top_k splits a long row, and keeps its ties in order") {
  Doubles elements = random_steps(65537);
  elements[65536] = elements[32768] = elements[32769] = 70;
  elements[40000] = not_a_number;
  check_top_k<f32>({elements.size()}, 300, elements);
}

TEST_CASE("top_k takes buffers as outputs, and may write over its input") {
  const Buffer<f32> x = device().upload<f32>({1, 5, 3, 9, 2, 4});
  const Buffer<i32> indices = device().empty<i32>(4);
  ops::top_k(x.view({2, 3}), x.slice(2, 6), indices);
  CHECK(x.download() == std::vector<f32>({1, 5, 5, 3, 9, 4}));
  CHECK(indices.download() == std::vector({1, 2, 0, 2}));
}

TEST_CASE("top_k refuses outputs that cannot hold its result") {
  const auto refused = [](const Shape& in, u64 values, u64 indices, std::initializer_list<std::string> mentions) {
    const auto floats = [](u64 count) { return device().zeros<f32>(count); };
    check_error<LaunchError>(
        [&] { ops::top_k(floats(count_of(in)).view(in), floats(values), device().zeros<i32>(indices)); }, mentions);
  };
  refused({2, 3}, 8, 8, {"k is 4", "at most 3"});
  refused({3000}, 2049, 2049, {"k is 2049", "at most 2048"});
  refused({2, 3}, 4, 2, {"[2, 3]", "[2, 2]", "[2]"});
  refused({2, 3}, 3, 3, {"[2, 3]", "[3]"});
  const Buffer<u64> in = device().zeros<u64>(257), one = device().zeros<u64>(1);
  check_error<LaunchError>([&] { ops::top_k(in, one, device().zeros<u8>(1)); }, {"256", "u8"});
}
