// The products of a group of four planes.
#include "matrices.hpp"

using namespace cube;
using namespace testing;

namespace {

struct Case {
  int columns, depth;
  bool holds_a = false, turns_a = false, turns_b = true;
};

/// Two groups compute 64 rows each, in two calls for the halves of k if it is long enough.
template <class T>
void check_product(const Case& how) {
  using Sum = sum_of<T>;
  const auto body = [how](Tensor<const T> a, Tensor<const T> b, Tensor<Sum> c) {
    const auto tile = [](int rows, int columns, bool is_turned) {
      return is_turned ? SharedTile<T>(columns, rows).transpose() : SharedTile<T>(rows, columns);
    };
    const SharedTile<T> left = tile(128, how.depth, how.turns_a), right = tile(how.depth, how.columns, how.turns_b);
    fill_tile(left, a);
    fill_tile(right, b);
    fence_for_async();
    sync_cube();
    Fragment<Role::sum, Sum> sum(16, how.columns);
    const int calls = how.depth * sizeof(T) % 64 == 0 ? 2 : 1, step = how.depth / calls;
    for (int k = 0; k < calls; ++k) {
      const SharedTile<T> part = right.part({step, how.columns}, k, 0);
      if (how.holds_a) {
        Fragment<Role::a, T> held(16, step);
        held.load(left.part({16, step}, plane_pos(), k));
        multiply_add_async(held, part, sum);
      } else {
        multiply_add_async(left.part({64, step}, unit_pos() / 128, k), part, sum);
      }
    }
    wait_for_multiplies();
    sum.store(c, {16 * plane_pos(), 0});
  };
  INFO(how.columns, " columns, depth ", how.depth, ", ", how.holds_a, how.turns_a, how.turns_b);
  const int lowest = std::is_same_v<T, u8> ? 200 : -4;
  const HostMatrix a(128, how.depth, 1, lowest), b(how.depth, how.columns, 2, lowest);
  const TensorView<Sum> c = HostMatrix(128, how.columns).upload<Sum>();
  device().launch(Kernel{"groups", body}, one_cube(256), a.upload<T>(), b.upload<T>(), c);
  CHECK(doubles_of(c) == (a * b).values);
}

TEST_CASE_TEMPLATE("multiply_add_async takes every factor type", T, f16, bf16, f32, i8, u8, e4m3, e5m2) {
  SKIP_UNLESS(device().target().has_group_mma(), "wgmma");
  check_product<T>({16, 64});
  check_product<T>({8, 32, true});
}

TEST_CASE("16-bit tiles are multiplied with each swizzle, stored either way round") {
  SKIP_UNLESS(device().target().has_group_mma(), "wgmma");
  for (const int depth : {16, 32, 128}) check_product<bf16>({24, depth, false, depth == 32});
  for (const int columns : {16, 48, 96, 128}) check_product<bf16>({columns, 32, columns == 48, columns > 48, false});
}

}  // namespace
