// What random_programs.cpp does not reach: floats, the other ways into memory, and scalars that live beside tiles.
#include <cmath>

#include "tiles/matrix.hpp"

namespace operation_tests {
namespace {

using namespace cube;
using namespace cube::tiles;
using namespace testing;

/// Runs `body(Tensor<const T>, Tensor<T>)` in one cube, with an output of zeros that has the input's shape.
template <class T, class Body>
std::vector<T> run_tiles(const Matrix<T>& in, Body body, u32 units = 1) {
  const TensorView<T> x = device().upload(in.values).view({in.shape.rows, in.shape.columns});
  const TensorView<T> out = device().zeros<T>(x.size()).view(x.shape());
  device().launch(Kernel{"under_test", body}, {.units = units}, x, out);
  return out.download();
}

template <class T>
Matrix<T> counting(Shape shape) {
  return {shape, [&](u32 i, u32 j) { return static_cast<T>(i * shape.columns + j); }};
}

TEST_CASE("the math of tiles is that of scalars, and scalars and vectors are broadcast") {
  const Matrix<f32> x = counting<f32>({5, 12});
  const std::vector<f32> got = run_tiles(x, [](Tensor<const f32> in, Tensor<f32> out) {
    const Tile<f32> all = load(in, {0, 0}, {8, 16}), first_row = load(in, {0, 0}, {1, 16});
    Tile<f32> y = clamp(sqrt(all * all) - first_row, 10, in(3, 0));
    y /= 4;
    y += select(all > 30 && !(row_indices(8) == 3), floor(all / 7), -1);
    store(out, {0, 0}, fma(y, 2, bit_cast<f32>(bit_cast<u32>(all) & 0x80000000u)));
  });
  CHECK(got == Matrix<f32>(x.shape, [&](u32 i, u32 j) {
                 return 2 * (std::clamp(12.0f * static_cast<f32>(i), 10.0f, 36.0f) / 4 +
                             (x(i, j) > 30 && i != 3 ? std::floor(x(i, j) / 7) : -1));
               }).values);
}

TEST_CASE("windows are loaded and stored through negative strides") {
  const TensorView<f32> x = device().upload(iota<f32>(60)).view({5, 12}).flip(1);
  const TensorView<f32> out = device().zeros<f32>(60).view({5, 12}).flip(0);
  const auto shift = [](Tensor<const f32> from, Tensor<f32> to) {
    store(to, {0, 0}, load(from, {0, -1}, {8, 16}, -1));
  };
  device().launch(Kernel{"shift", shift}, {.units = 1}, x, out);
  CHECK(out.download() ==
        Matrix<f32>({5, 12}, [](u32 i, u32 j) { return j == 0 ? -1 : static_cast<f32>(12 * i + 12 - j); }).values);
}

TEST_CASE("the function of a map may branch, loop and read memory") {
  const Matrix<u32> x = counting<u32>({3, 9});
  const std::vector<u32> got = run_tiles(x, [](Tensor<const u32> in, Tensor<u32> out) {
    const auto collatz_steps = [&](Var<u32> n) {
      Var<u32> steps = in(0, 1);
      while_([&] { return n > 1; },
             [&] {
               if_(n % 2 == 0, [&] { n /= 2; }).else_([&] { n = 3 * n + 1; });
               ++steps;
             });
      return steps;
    };
    store(out, {0, 0}, map(collatz_steps, load(in, {0, 0}, {4, 16})));
  });
  CHECK(got == Matrix<u32>(x.shape, [&](u32 i, u32 j) {
                 u32 steps = 1;
                 for (u32 n = x(i, j); n > 1; ++steps) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
                 return steps;
               }).values);
}

TEST_CASE("a loop may carry scalars beside its tiles, and end when a tile says so") {
  const Matrix<i32> x = counting<i32>({20, 8});
  const std::vector<i32> got = run_tiles(x, [](Tensor<const i32> in, Tensor<i32> out) {
    Var<i32> top = 0, rounds = 0;
    Tile<i32> total(1, 8);
    loop([&] {
      total += column_sum(load(in, {top, 0}, {2, 8}));
      top += 3;
      ++rounds;
      break_if(tile_all(total > 200));
    });
    store(out, {rounds, 0}, total + tile_min(total));
  });
  // The rows 0, 1, 3, 4, 6, 7, 9 and 10.
  CHECK(got == Matrix<i32>(x.shape, [](u32 i, u32 j) { return i == 4 ? static_cast<i32>(640 + 8 * j) : 0; }).values);
}

TEST_CASE("gather, scatter and scatter_add, in tensors of rank 1 and 2") {
  const Kernel kernel{"indexed", [](Tensor<const u32> indices, Tensor<const f32> table, Tensor<f32> rows,
                                    Tensor<u32> inverse, Tensor<u32> counts) {
                        const Tile<u32> picked = load(indices, {0}, {4, 1}), columns = column_indices(8);
                        scatter(rows, row_indices(4), 7 - columns, gather(table, picked, columns));
                        scatter(inverse, gather(indices, row_indices(4)), row_indices(4) + 1);
                        scatter_add(counts, (picked + columns) % 3, 1);
                      }};
  const Buffer<f32> rows = device().empty<f32>(32);
  const Buffer<u32> inverse = device().zeros<u32>(6), counts = device().zeros<u32>(3);
  const std::vector<u32> picked{5, 0, 2, 3};
  device().launch(kernel, {}, device().upload(picked), device().upload(iota<f32>(48)).view({6, 8}), rows.view({4, 8}),
                  inverse, counts);
  CHECK(rows.download() ==
        Matrix<f32>({4, 8}, [&](u32 i, u32 j) { return static_cast<f32>(8 * picked[i] + 7 - j); }).values);
  CHECK(inverse.download() == std::vector<u32>{2, 0, 3, 4, 0, 1});
  CHECK(counts.download() == std::vector<u32>{12, 10, 10});
}

TEST_CASE("cubes add their tiles atomically") {
  const Kernel kernel{"added", [](Tensor<f32> out) { atomic_add(out, {cube_pos(), 0}, Tile<f32>(4, 4, 1)); }};
  const Buffer<f32> out = device().zeros<f32>(5 * 2);
  device().launch(kernel, {.cubes = 5}, out.view({5, 2}));
  CHECK(out.download() == std::vector<f32>{1, 1, 2, 2, 3, 3, 4, 4, 4, 4});
}

TEST_CASE("a tile too large to change its layout at once does so in rounds") {
  const Matrix<i32> x = counting<i32>({128, 128});
  const std::vector<i32> got = run_tiles(x, [](Tensor<const i32> in, Tensor<i32> out) {
    store(out, {0, 0}, transpose(load(in, {0, 0}, {128, 128})));
  });
  CHECK(got == Matrix<i32>(x.shape, [&](u32 i, u32 j) { return x(j, i); }).values);
}

TEST_CASE("an operand of dot may be computed from loaded tiles, as quantized weights are") {
  const Kernel kernel{"dequantized", [](Tensor<const i8> weights, Tensor<const f16> x, Tensor<f32> out) {
                        Tile<f32> sum(64, 32);
                        for (auto k : range(0, x.shape(1), 64))
                          sum += dot(cast<f16>(load(weights, {0, 0, k}, {64, 64})) / 4, load(x, {0, k, 0}, {64, 32}));
                        store(out, {0, 0}, sum);
                      }};
  const Matrix<i32> a({50, 200}, [](u32 i, u32 k) { return static_cast<i32>((i * 31 + k * k) % 255) - 127; });
  const Matrix<i32> b({200, 24}, [](u32 k, u32 j) { return static_cast<i32>((k + 3 * j) % 5) - 2; });
  const TensorView<f32> out = device().empty<f32>(50 * 24).view({50, 24});
  device().launch(kernel, {}, upload_as<i8>(Storage::rows, std::vector{a}),
                  upload_as<f16>(Storage::rows, std::vector{b}), out);
  CHECK(out.download() == Matrix<f32>({50, 24}, [&](u32 i, u32 j) {
                            i32 sum = 0;
                            for (u32 k = 0; k < 200; ++k) sum += a(i, k) * b(k, j);
                            return static_cast<f32>(sum) / 4;
                          }).values);
}

TEST_CASE("tiles and unit-level code exchange data through shared memory, again and again") {
  const Matrix<i32> x = counting<i32>({8, 8});
  const auto body = [](Tensor<const i32> in, Tensor<i32> out) {
    SharedMemory<i32> shared(64);
    Tile<i32> tile = load(in, {0, 0}, {8, 8});
    for (auto round : range<i32>(cast<i32>(in.shape(0)) - 5)) {
      store(shared.view({8, 8}), {0, 0}, transpose(tile));
      shared[63 - unit_pos()] += cast<i32>(unit_pos()) * round;
      tile = load(shared.view({8, 8}), {0, 0}, {8, 8});
    }
    store(out, {0, 0}, tile);
  };
  const auto unit = [](u32 i, u32 j) { return static_cast<i32>(63 - 8 * i - j); };
  CHECK(run_tiles(x, body, 64) ==
        Matrix<i32>(x.shape, [&](u32 i, u32 j) { return x(j, i) + unit(j, i) + 2 * unit(i, j); }).values);
}

TEST_CASE("a kernel may work in place, and read what it has written") {
  const Kernel kernel{"shifted", [](Tensor<const i32> in, Tensor<i32> out) {
                        for (auto row : range(1, in.shape(0)).stages(3))
                          store(out, {row, 0}, load(in, {row - 1, 1}, {1, 64}) + 1);
                      }};
  const TensorView<i32> x = device().zeros<i32>(6 * 64).view({6, 64});
  device().launch(kernel, {}, x, x);
  CHECK(x.download() ==
        Matrix<i32>({6, 64}, [](u32 i, u32 j) { return static_cast<i32>(std::min(i, 64 - j)); }).values);
}

}  // namespace
}  // namespace operation_tests
