// Random tile programs give what a plain evaluation on the host gives, and on `check` have no race.
//
// CUBE_TEST_SEEDS="first count" runs other seeds than the usual ones.
#include <cube/runtime/environment.hpp>
#include <sstream>

#include "tiles/random_program.hpp"

namespace {

using namespace cube;
using namespace testing;
using namespace testing::random_program;

/// Returns false if the target has too little shared memory for the program.
bool run_random_program(u64 seed) {
  constexpr u32 cubes = 2, all_units[] = {1, 1, 128, 256, 128, 64, 32, 4, 512};
  const u32 units = all_units[seed % std::size(all_units)];
  Generator generator(seed, units == 1 && seed % 2 == 0 ? 64 : units == 1 ? 8192 : std::min(units * 64, 8192U));
  const Statement program = generator.program();
  INFO("seed ", seed, ", ", units, " units:", program.text);

  std::vector<std::vector<Integers>> tensors(tensor_count);
  std::vector<Storage> storages;
  for (u32 id = 0; id < tensor_count; ++id) {
    const u32 extents[] = {64, 80, 37, 128};
    const Shape shape{extents[generator.below(4)], extents[generator.below(4)]};
    for (u32 cube = 0; cube < cubes; ++cube)
      tensors[id].emplace_back(shape, [&](u32, u32) { return static_cast<i32>(generator.below(5)) - 2; });
    storages.push_back(all_storages[generator.below(generator.below(2) == 0 ? 3 : std::size(all_storages))]);
  }
  const TensorView<i32> words = upload_as<i32>(storages[out_i32], tensors[out_i32]);
  const TensorView<f16> halves = upload_as<f16>(storages[out_f16], tensors[out_f16]);

  const Kernel kernel{
      "random_tiles",
      [&](Tensor<const f16> a, Tensor<const f32> b, Tensor<const i8> c, Tensor<const i32> d, Tensor<i32> e,
          Tensor<f16> f, Var<i32> three) {
        OnDevice on{a, b, c, d, e, f, three};
        program.record(on);
      },
      {.bounds = seed % 4 == 0 ? Bounds::unchecked : Bounds::report, .wide_usize = seed % 7 == 0, .trace_once = true}};
  try {
    device().launch(kernel, {.cubes = cubes, .units = units == 1 && generator.has_unit_level_code() ? 128 : units},
                    upload_as<f16>(storages[of_f16], tensors[of_f16]),
                    upload_as<f32>(storages[of_f32], tensors[of_f32]), upload_as<i8>(storages[of_i8], tensors[of_i8]),
                    upload_as<i32>(storages[of_i32], tensors[of_i32]), words, halves, 3);
    device().sync();
  } catch (const Error& error) {
    if (std::string(error.what()).find("bytes of shared memory") != std::string::npos) return false;
    FAIL_CHECK(std::string(error.what()));
    return true;
  }

  std::vector<i32> expected_words, expected_halves, got_halves;
  for (u32 cube = 0; cube < cubes; ++cube) {
    OnHost on{cube, {}};
    for (std::vector<Integers>& tensor : tensors) on.tensors.push_back(&tensor[cube]);
    program.compute(on);
    detail::append_range(expected_words, tensors[out_i32][cube].values);
    detail::append_range(expected_halves, tensors[out_f16][cube].values);
  }
  for (const f16 half : halves.download()) got_halves.push_back(static_cast<i32>(static_cast<f32>(half)));
  CHECK(words.download() == expected_words);
  CHECK(got_halves == expected_halves);
  return true;
}

TEST_CASE("random tile programs agree with plain C++") {
  u64 first = 0, count = device().name().starts_with("check") ? 40 : 5, refused = 0;
  std::istringstream(detail::environment("CUBE_TEST_SEEDS")) >> first >> count;
  for (u64 seed = first; seed < first + count; ++seed) refused += run_random_program(seed) ? 0 : 1;
  CHECK(refused <= count / 5);
}

}  // namespace
