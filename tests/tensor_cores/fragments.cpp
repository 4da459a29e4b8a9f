// Fragments: their tables, their ways to and from memory, and their products.
#include <set>

#include "matrices.hpp"

using namespace cube;
using namespace testing;

namespace {

TEST_CASE("each table gives every element of its matrix to one unit") {
  for (const ir::LaneTable& table : ir::lane_tables) {
    std::set<std::pair<u32, u32>> seen;
    for (u32 i = 0; i < 32 * table.elements(); ++i) {
      const ir::Position at = table.at(i % 32, i / 32);
      CHECK((at.row < table.rows && at.column < table.columns));
      seen.insert({at.row, at.column});
    }
    CHECK(seen.size() == table.rows * table.columns);
  }
}

TEST_CASE("a swizzle permutes chunks within rows, and spreads a column of them over all banks") {
  for (const u32 swizzle : {32u, 64u, 128u}) {
    for (u32 chunk = 0; chunk < swizzle; chunk += 16) {
      std::set<u32> banks;
      for (u32 row = 8; row < 16; ++row) {
        const u32 offset = ir::swizzled(row * swizzle + chunk, swizzle);
        CHECK(offset / swizzle == row);
        CHECK(ir::swizzled(offset, swizzle) == row * swizzle + chunk);
        banks.insert(offset % 128);
      }
      CHECK(banks.size() == 8);
    }
  }
}

/// The matrix goes through a part of a tile into a fragment, whose elements say where they belong, and back.
template <Role role, class T>
void check_round_trip(int rows, int columns, bool is_transposed) {
  const auto body = [=](Tensor<const T> in, Tensor<T> by_position, Tensor<T> by_tile) {
    const SharedTile<T> stored(2 * (is_transposed ? columns : rows), 2 * (is_transposed ? rows : columns), 2);
    const auto part = [&](int stage) {
      const SharedTile<T> whole = is_transposed ? stored.stage(stage).transpose() : stored.stage(stage);
      return whole.part({rows, columns}, cube_pos() + 1, stage);
    };
    fill_tile(part(0), in);
    sync_cube();
    Fragment<role, T> fragment(rows, columns);
    fragment.load(part(0));
    for (u32 k = 0; k < fragment.size(); ++k) by_position(fragment.row(k), fragment.column(k)) = fragment[k];
    fragment.store(part(1));
    sync_cube();
    empty_tile(part(1), by_tile);
  };
  INFO(static_cast<int>(role), ": ", rows, " by ", columns, is_transposed ? ", transposed" : "");
  const HostMatrix matrix(rows, columns, 5, 0), blank(rows, columns);
  const TensorView<T> by_position = blank.upload<T>(), by_tile = blank.upload<T>();
  device().launch(Kernel{"round_trip", body}, one_cube(32), matrix.upload<T>(), by_position, by_tile);
  CHECK(doubles_of(by_position) == matrix.values);
  CHECK(doubles_of(by_tile) == matrix.values);
}

TEST_CASE_TEMPLATE("a fragment is loaded from a tile and stored to one, either way round", T, u8, bf16, f32) {
  SKIP_UNLESS(device().target().has_mma<f16>(), "fragments");
  for (const bool is_transposed : {false, true}) {
    check_round_trip<Role::a, T>(16, 32, is_transposed);
    check_round_trip<Role::b, T>(32, 16, is_transposed);
    check_round_trip<Role::sum, T>(32, 16, is_transposed);
    if constexpr (sizeof(T) == 2) {
      check_round_trip<Role::b, T>(32, 8, is_transposed);
      check_round_trip<Role::sum, T>(16, 128, is_transposed);
    }
  }
}

TEST_CASE_TEMPLATE("multiply_add adds the product of two fragments", T, f16, bf16, f32, i8, u8, e4m3, e5m2) {
  SKIP_UNLESS(device().target().has_mma<T>(), "tensor cores for this type");
  using Sum = sum_of<T>;
  const Kernel kernel{"product", [](Tensor<const T> a, Tensor<const T> b, Tensor<Sum> c) {
                        Fragment<Role::a, T> left(16, 64);
                        Fragment<Role::b, T> right(64, 24);
                        Fragment<Role::sum, Sum> sum(16, 24);
                        left.load(a, {16 * plane_pos(), 0});
                        right.load(b, {0, 0});
                        sum.fill(3);
                        multiply_add(left, right, sum);
                        sum.store(c, {16 * plane_pos(), 0});
                      }};
  const int lowest = std::is_same_v<T, u8> ? 200 : -4;
  const HostMatrix a(32, 64, 1, lowest), b(64, 24, 2, lowest);
  HostMatrix expected = a * b;
  for (double& value : expected.values) value += 3;
  const TensorView<Sum> c = HostMatrix(32, 24).upload<Sum>();
  device().launch(kernel, one_cube(64), a.upload<T>(), b.upload<T>(), c);
  CHECK(doubles_of(c) == expected.values);
}

TEST_CASE("an f32 operand is multiplied as tf32") {
  SKIP_UNLESS(device().target().has_mma<f32>(), "tensor cores for tf32");
  const auto body = [](Array<f32> x) {
    Fragment<Role::a, f32> a(16, 8);
    Fragment<Role::b, f32> b(8, 8);
    Fragment<Role::sum, f32> sum(16, 8);
    a.fill(x[0]);
    b.fill(1);
    multiply_add(a, b, sum);
    if_(unit_pos() == 0, [&] { x[1] = sum[0]; });
  };
  CHECK(run_on<f32>({1 + 0x1p-10f + 0x1.8p-11f, 0}, body, {}, one_cube(32))[1] == 8 * (1 + 0x1p-10f));
}

TEST_CASE("an accumulator becomes a 16-bit operand element by element, and a copy is a fragment of its own") {
  SKIP_UNLESS(device().target().has_mma<f16>(), "fragments");
  const Kernel kernel{"chain", [](Tensor<const f16> a, Tensor<const f16> b, Tensor<f32> c) {
                        Fragment<Role::a, f16> left(32, 32);
                        Fragment<Role::b, f16> right(32, 32);
                        Fragment<Role::sum, f32> first(32, 32), second = first;
                        left.load(a, {0, 0});
                        right.load(b, {0, 0});
                        multiply_add(left, right, first);
                        for (u32 k = 0; k < left.size(); ++k) left[k] = cast<f16>(first[k]);
                        multiply_add(left, right, second);
                        first = second;
                        second.fill(0);
                        first.store(c, {0, 0});
                      }};
  const HostMatrix a(32, 32, 1), b(32, 32, 2);
  const TensorView<f32> c = HostMatrix(32, 32).upload<f32>();
  device().launch(kernel, one_cube(32), a.upload<f16>(), b.upload<f16>(), c);
  CHECK(doubles_of(c) == (a * b * b).values);
}

TEST_CASE("a fragment that hangs over a tensor's edge is reported, or masked") {
  SKIP_UNLESS(device().target().has_mma<f16>(), "fragments");
  const auto body = [](Tensor<const f32> in, Tensor<f32> out) {
    Fragment<Role::sum, f32> sum(16, 8);
    sum.load(in, {-2, 3});
    sum.store(out, {0, 0});
  };
  const HostMatrix matrix(9, 7, 1);
  HostMatrix expected(13, 6);
  const TensorView<f32> out = expected.upload<f32>();
  for (int i = 0; i < 13 * 6; ++i) expected.values[i] = matrix.at(i / 6 - 2, i % 6 + 3);
  device().launch(Kernel{"edge", body, {.bounds = Bounds::mask}}, one_cube(32), matrix.upload<f32>(), out);
  CHECK(doubles_of(out) == expected.values);
  device().launch(Kernel{"edge", body}, one_cube(32), matrix.upload<f32>(), out);
  check_error<BoundsError>([] { device().sync(); }, {"\"edge\"", "fragments.cpp", "axis"});
}

}  // namespace
