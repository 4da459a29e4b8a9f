// The products of a group of four planes.
#include "matrices.hpp"

using namespace cube;
using namespace testing;

namespace {

struct Case {
  int columns, depth;
  bool holds_a = false, turns_a = false, turns_b = true, overwrites = false;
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
    if (how.overwrites) sum.fill(7);
    const int calls = how.depth * sizeof(T) % 64 == 0 ? 2 : 1, step = how.depth / calls;
    for (int k = 0; k < calls; ++k) {
      const SharedTile<T> part = right.part({step, how.columns}, k, 0);
      const auto multiply = [&](const auto& rows) {
        how.overwrites&& k == 0 ? multiply_async(rows, part, sum) : multiply_add_async(rows, part, sum);
      };
      if (how.holds_a) {
        Fragment<Role::a, T> held(16, step);
        held.load(left.part({16, step}, plane_pos(), k));
        multiply(held);
      } else {
        multiply(left.part({64, step}, unit_pos() / 128, k));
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

TEST_CASE_TEMPLATE("multiply_add_async takes every operand type", T, f16, bf16, f32, i8, u8, e4m3, e5m2) {
  SKIP_UNLESS(device().target().has_group_mma(), "wgmma");
  check_product<T>({16, 64});
  check_product<T>({8, 32, true});
}

TEST_CASE("multiply_async overwrites its accumulator") {
  SKIP_UNLESS(device().target().has_group_mma(), "wgmma");
  for (const bool holds_a : {false, true})
    check_product<f16>({.columns = 16, .depth = 64, .holds_a = holds_a, .overwrites = true});
}

TEST_CASE("16-bit tiles are multiplied with each swizzle, stored either way round") {
  SKIP_UNLESS(device().target().has_group_mma(), "wgmma");
  for (const int depth : {16, 32, 128}) check_product<bf16>({24, depth, false, depth == 32});
  for (const int columns : {16, 48, 96, 128}) check_product<bf16>({columns, 32, columns == 48, columns > 48, false});
}

TEST_CASE("a failed check leaves no part of a group at a multiply") {
  SKIP_UNLESS(device().target().has_group_mma(), "wgmma");
  enum class Stuck : u8 { at_barrier, before_multiply, around_multiply };
  const Kernel kernel{"stuck", [](Comptime<Stuck> how, Array<u32> x, Array<f32> out) {
                        const SharedTile<f16> tile(64, 16);
                        const Barriers ready(1, 1);
                        for_each_element(64, 16, [&](auto i, auto j) { tile(i, j) = 1; });
                        fence_for_async();
                        sync_cube();
                        Fragment<Role::sum, f32> sum(16, 64);
                        const auto multiply = [&] {
                          multiply_add_async(tile, tile.transpose(), sum);
                          wait_for_multiplies(1);
                        };
                        // Unit 40 reads past the end, and gets a zero.
                        const Var<u32> flag = x[cast<u32>(unit_pos() == 40)];
                        sync_cube();
                        if (*how == Stuck::at_barrier) {
                          if_(unit_pos() == 40 && flag != 0, [&] { ready[0].arrive(); });
                          if_(plane_pos() == 2, [&] { ready[0].wait(0); });
                        }
                        if (*how == Stuck::before_multiply) while_([&] { return flag == 0; }, [] {});
                        if (*how == Stuck::around_multiply) {
                          // The planes count their iterations towards giving up from different numbers.
                          Var<u32> k;
                          while_([&] { return k < 1016 + plane_pos(); }, [&] { ++k; });
                          while_([&] { return x[0] + flag != 0; }, multiply);
                        }
                        multiply();
                        wait_for_multiplies();
                        out[unit_pos()] = sum[0];
                      }};
  for (const Stuck how : {Stuck::at_barrier, Stuck::before_multiply, Stuck::around_multiply}) {
    CAPTURE(how);
    device().launch(kernel, one_cube(128), how, device().upload<u32>({1}), device().empty<f32>(128));
    check_error<BoundsError>([] { device().sync(); }, {"index 1"});
  }
  const Buffer<f32> out = device().empty<f32>(128);
  device().launch(kernel, one_cube(128), Stuck::before_multiply, device().upload<u32>({1, 1}), out);
  CHECK(out.download() == std::vector<f32>(128, 16));
}

TEST_CASE("a failed check leaves no part of a plane at a multiply") {
  SKIP_UNLESS(device().target().has_mma<f16>(), "fragments");
  const auto body = [](Array<f32> x) {
    const Var<f32> flag = x[cast<u32>(unit_pos() == 7)];
    while_([&] { return flag == 0; }, [] {});
    Fragment<Role::sum, f32> sum(16, 8);
    multiply_add(Fragment<Role::a, f16>(16, 16), Fragment<Role::b, f16>(16, 8), sum);
    if_(sum[0] != 0, [&] { x[0] = 2; });
  };
  check_error<BoundsError>([&] { run_on<f32>({1}, body, {}, one_cube(32)); }, {"index 1"});
}

}  // namespace
