// Cooperative matrices. The tests of tiles and of matmul use them too, but would pass without.
#include <cube/tiles.hpp>

#include "tiles/matrix.hpp"

namespace matrix_tests {
namespace {

using namespace cube;
using namespace cube::tiles;
using namespace testing;

/// Returns whether the kernel has cooperative matrices.
bool check_dot(u32 rows, u32 columns, u32 depth, Storage left, Storage right, u32 units = 1) {
  INFO(rows, " by ", columns, " by ", depth);
  const Kernel kernel{
      "product", [=](Tensor<const f16> a, Tensor<const f16> b, Tensor<f32> out) {
        const Tile<f32> ones(rows, columns, 1);
        store(out, {0, 0}, ones + dot(load(a, {0, 0, 0}, {rows, depth}), load(b, {0, 0, 0}, {depth, columns})));
      }};
  const Matrix<i32> a({rows, depth}, [](u32 i, u32 k) { return static_cast<i32>((i * 31 + k * k) % 23) - 11; });
  const Matrix<i32> b({depth, columns}, [](u32 k, u32 j) { return static_cast<i32>((k + 3 * j * j) % 13) - 6; });
  const auto x = upload_as<f16>(left, std::vector{a}), y = upload_as<f16>(right, std::vector{b});
  const TensorView<f32> out = device().empty<f32>(u64{rows} * columns).view({rows, columns});
  device().launch(kernel, {.units = units}, x, y, out);
  CHECK(out.download() == Matrix<f32>({rows, columns}, [&](u32 i, u32 j) {
                            i32 sum = 1;
                            for (u32 k = 0; k < depth; ++k) sum += a(i, k) * b(k, j);
                            return static_cast<f32>(sum);
                          }).values);
  const std::vector<u32> words = compile(kernel, device().target(), Launch{.units = units}, x, y, out).spirv();
  return occurrences({reinterpret_cast<const char*>(words.data()), 4 * words.size()}, "KHR_cooperative_matrix") == 1;
}

TEST_CASE("a dot of f16 uses cooperative matrices, however its operands are stored") {
  REQUIRE(device().target().has_tile_mma<f16>());
  for (const Storage left : {Storage::rows, Storage::columns}) {
    for (const Storage right : {Storage::rows, Storage::columns}) CHECK(check_dot(32, 16, 32, left, right, 16));
  }
  // More planes than blocks.
  CHECK(check_dot(8, 16, 8, Storage::rows, Storage::columns, 64));
}

TEST_CASE("a failed check in a loop before a dot is reported") {
  const Kernel kernel{"stuck", [](Array<const u32> flags, Tensor<const f16> a, Tensor<f32> out) {
                        const Var<u32> flag = flags[cast<u32>(unit_pos() == 3)];
                        while_([&] { return flag == 0; }, [] {});
                        store(out, {0, 0}, dot(load(a, {0, 0}, {8, 8}), load(a, {0, 0}, {8, 8})));
                      }};
  device().launch(kernel, {.units = 16}, device().upload({1U}), device().zeros<f16>(64).view({8, 8}),
                  device().zeros<f32>(64).view({8, 8}));
  check_error<BoundsError>([] { device().sync(); }, {"stuck", "index 1"});
}

TEST_CASE("a dot does without them if it is smaller than one, or if its operands fill the shared memory") {
  CHECK_FALSE(check_dot(4, 16, 16, Storage::rows, Storage::rows));
  CHECK_FALSE(check_dot(16, 16, 512, Storage::rows, Storage::rows));
}

}  // namespace
}  // namespace matrix_tests
