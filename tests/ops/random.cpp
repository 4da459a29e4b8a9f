// Philox, and the numbers that are made from it.
#include <array>
#include <numbers>

#include "tensors.hpp"

using namespace cube;
using namespace testing;

namespace {

constexpr u64 seed = 0x299f31d0a4093822;

/// Each six words, a counter and a key, give a block.
const Kernel philox_blocks{
    "philox_blocks", [](Array<const u32> in, Array<u32> out) {
      const auto given = in.slice(6 * absolute_pos(), in.size());
      const auto block = philox({given[0], given[1], given[2], given[3]}, cast<u64>(given[5]) << 32 | given[4]);
      for (u32 k = 0; k < 4; ++k) out[4 * absolute_pos() + k] = block[k];
    }};

std::vector<u32> blocks_of(const std::vector<u32>& counters_and_keys) {
  const std::size_t count = counters_and_keys.size() / 6;
  const Buffer<u32> out = device().empty<u32>(4 * count);
  device().launch(philox_blocks, Launch{count, 1}, device().upload(counters_and_keys), out);
  return out.download();
}

/// The first words of `seed`, as fractions of 1.
template <class T>
std::vector<long double> fractions(std::size_t count) {
  constexpr std::size_t words = sizeof(T) == 8 ? 2 : 1;
  std::vector<u32> given;
  for (u32 block = 0; 4 * block < words * count; ++block)
    given.insert(given.end(), {block, 0, 0, 0, static_cast<u32>(seed), seed >> 32});
  const std::vector<u32> bits = blocks_of(given);
  std::vector<long double> all(count);
  for (std::size_t i = 0; i < words * count; ++i) all[i / words] = (all[i / words] + bits[i]) * 0x1p-32L;
  return all;
}

template <class T>
void check_variates(double tolerance) {
  constexpr std::size_t count = 1002;
  constexpr long double step = sizeof(T) == 8 ? 0x1p-53L : 0x1p-24L, half_word = sizeof(T) == 8 ? 0x1p-65L : 0x1p-33L;
  const std::vector<long double> u = fractions<T>(count);
  Doubles uniform, normal;
  for (std::size_t i = 0; i < count; ++i) {
    uniform.push_back(static_cast<double>(std::floor(u[i] / step) * step));
    const long double radius =
        std::sqrt(-2 * std::log(static_cast<long double>(static_cast<T>(u[i / 2 * 2] + half_word))));
    const long double angle = 2 * std::numbers::pi_v<long double> * u[i | 1];
    normal.push_back(static_cast<double>(radius * (i % 2 == 0 ? std::cos(angle) : std::sin(angle))));
  }
  const Placed<T> out({count});
  ops::uniform(seed, out.view);
  check_values(out.values(), uniform);
  ops::normal(seed, out.view);
  check_values(out.values(), normal, tolerance);

  const Buffer<T> interpreted = Device::open("check").empty<T>(count);
  ops::normal(seed, interpreted);
  CHECK(interpreted.download() == out.view.download());
}

}  // namespace

TEST_CASE("Philox gives the known answers of Random123") {
  CHECK(blocks_of({0, 0, 0, 0, 0, 0}) == std::vector<u32>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(blocks_of(std::vector<u32>(6, ~0U)) == std::vector<u32>{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(blocks_of({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344, 0xa4093822, 0x299f31d0}) ==
        std::vector<u32>{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("random numbers follow from Philox's words by the usual formulas, with the same bits on every device") {
  check_variates<f32>(6e-7);
  check_variates<f64>(1.2e-15);
}

TEST_CASE("a kernel's own draws have the bits of uniform and normal") {
  const Buffer<f32> uniforms = device().empty<f32>(9), normals = device().empty<f32>(9);
  ops::uniform(seed, uniforms);
  ops::normal(seed, normals);
  const auto body = [](Array<f32> out) {
    Random first(seed, 0), second(seed, 0);
    for (auto i : range(9)) out[i] = first.uniform();
    out[9] = (second.uniform(), second.normal());
  };
  std::vector<f32> expected = uniforms.download();
  expected.push_back(normals.download()[2]);
  CHECK(run_on(std::vector<f32>(10), body) == expected);
}

TEST_CASE("the extreme words give numbers within range") {
  const auto extremes = [](Array<f32> out) {
    using Make = cube::detail::Variates<f32>;
    out[0] = cast<f32>(ops::detail::rounded_down<f16>(Make::uniform(~0U)));
    out[1] = cast<f32>(ops::detail::rounded_down<bf16>(Make::uniform(~0U)));
    out[2] = Make::uniform(~0U);
    out[3] = Make::normal(0, ~0U).first;
    out[4] = Make::normal(~0U, 0).first;
  };
  const std::vector<f32> got = run_on(std::vector<f32>(5), extremes);
  check_values({got.begin(), got.end()}, {1 - 0x1p-11, 1 - 0x1p-8, 1 - 0x1p-24, std::sqrt(66 * std::log(2)), 0}, 1e-7);
  CHECK(got[2] < 1);
}

TEST_CASE("a random element depends on its position, and not on the size, the strides or the float's width") {
  const Placed<f32> line({2000});
  ops::normal(7, line.view);
  Doubles expected = line.values();
  expected.resize(37 * 29);
  for (const Place place : all_places) {
    const Placed<f32> out({37, 29}, place);
    ops::normal(7, out.view);
    check_values(out.values(), expected);
  }
  const Placed<f16> halves({37, 29});
  ops::normal(7, halves.view);
  for (double& value : expected) value = static_cast<double>(f16(value));
  check_values(halves.values(), expected);
  ops::normal(7, device().empty<f32>(0));
}
