// Atomics on global and shared memory, their orders, and waiting on them.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "support/kernels.hpp"

namespace {

using namespace cube;
using namespace testing;

/// Runs `body(elements)` on 70 units, on the buffer itself and on a copy in shared memory.
template <class T, class Body>
void check_in_both_memories(const std::vector<T>& initial, const std::vector<T>& want, Body body) {
  const Launch launch{.cubes = 1, .units = 70};
  CHECK(run_on<T>(
            initial, [=](Array<T> a) { body(a); }, {}, launch) == want);
  const auto through_shared = [=, count = initial.size()](Array<T> a) {
    const SharedMemory<T> copy(count);
    if_(unit_pos() < count, [&] { copy[unit_pos()] = a[unit_pos()]; });
    sync_cube();
    body(copy);
    sync_cube();
    if_(unit_pos() < count, [&] { a[unit_pos()] = copy[unit_pos()]; });
  };
  CHECK(run_on<T>(initial, through_shared, {}, launch) == want);
}

TEST_CASE_TEMPLATE("arithmetic atomics lose no unit's part", T, i32, u32, i64, u64, f32, f64) {
  constexpr T offset = std::is_unsigned_v<T> ? 5 : -30;
  check_in_both_memories<T>({1, 3000, 20, 20}, {2416, 585, offset, 69 + offset}, [=](Slice<T> a) {
    const auto x = cast<T>(unit_pos());
    atomic_add(a[0], x);
    atomic_sub(a[1], x);
    atomic_min(a[2], x + offset);
    atomic_max(a[3], x + offset);
  });
}

TEST_CASE_TEMPLATE("bitwise atomics reach every bit", T, u32, i64) {
  constexpr T all = ~T{0};
  constexpr T odd_times = sizeof(T) == 4 ? 63 : all ^ 63;
  check_in_both_memories<T>({0, all, 0, 7}, {all, 0, odd_times, 4}, [](Slice<T> a) {
    const auto bit = cast<T>(1) << unit_pos() % (8 * sizeof(T));
    atomic_or(a[0], bit);
    atomic_and(a[1], ~bit);
    atomic_xor(a[2], bit);
    atomic_and(a[3], ~3);
  });
}

TEST_CASE("an atomic gives the old value, so each unit gets its own ticket and one wins an exchange") {
  const auto body = [](Array<u32> a) {
    a[3 + atomic_add(a[0], 1)] = 1;
    if_(atomic_compare_exchange(a[1], 0, 9) == 0, [&] { atomic_add(a[2], 1); });
    if_(atomic_exchange(a[83], 5) == 0, [&] { atomic_add(a[2], 10); });
  };
  std::vector<u32> want = {80, 9, 11};
  want.resize(83, 1);
  want.push_back(5);
  CHECK(run_on<u32>(std::vector<u32>(84), body, {}, {.cubes = 2, .units = 40}) == want);
}

TEST_CASE("an atomic takes the cube's position as any other operand") {
  const auto body = [](Array<u32> a) {
    atomic_add(a[0], cube_pos_x());
    atomic_compare_exchange(a[1], cube_pos_x(), 77);
  };
  CHECK(run_on<u32>({0, 5}, body, {}, {.cubes = 9, .units = 1}) == std::vector<u32>{36, 77});
}

TEST_CASE("float minima and maxima order zeros, ignore NaN and end") {
  constexpr f32 nan = std::numeric_limits<f32>::quiet_NaN();
  const auto body = [](Array<f32> a) {
    atomic_min(a[0], -0.0F);
    atomic_max(a[1], 0.0F, Order::acq_rel);
    atomic_min(a[2], nan);
    atomic_max(a[3], -cast<f32>(unit_pos() + 1));
    atomic_max(a[4], nan);
  };
  const std::vector<f32> got = run_on<f32>({0.0F, -0.0F, 2, nan, nan}, body, {}, {.cubes = 1, .units = 33});
  CHECK(std::bit_cast<u32>(got[0]) == 0x80000000);
  CHECK(std::bit_cast<u32>(got[1]) == 0);
  CHECK(got[2] == 2);
  CHECK(got[3] == -1);
  CHECK(std::isnan(got[4]));
}

TEST_CASE("a plane can wait for a later one, in every order and scope") {
  SKIP_UNLESS(can_spin(), "forward progress");
  const auto body = [](Array<u32> a) {
    if_(unit_pos() == 0, [&] {
      while_([&] { return atomic_load(a[0], Order::acquire, Scope::cube) == 0; }, [] {});
      a[2] = a[1] + 1;
      fence(Order::release, Scope::system);
      atomic_store(a[3], 1, Order::seq_cst);
    });
    if_(unit_pos() == plane_dim(), [&] {
      a[1] = 41;
      atomic_store(a[0], 1, Order::release, Scope::cube);
      while_([&] { return atomic_add(a[3], 0, Order::seq_cst) == 0; }, [] {});
      a[4] = a[2];
    });
  };
  CHECK(run_on<u32>(std::vector<u32>(5), body, {}, {.units = 2 * device_plane_dim()}) ==
        std::vector<u32>{1, 41, 42, 1, 42});
}

TEST_CASE("a plane can wait for a later one in a counted loop, which it leaves by a break or an exit") {
  SKIP_UNLESS(can_spin(), "forward progress");
  const auto body = [](Array<u32> a) {
    for (const u32 plane : {0, 1}) {
      if_(unit_pos() == plane_dim() * plane, [&] {
        for ([[maybe_unused]] const auto round : range(100'000)) {
          if_(atomic_load(a[2]) != 0, [&] {
            a[plane] = 1;
            plane == 0 ? break_() : exit_();
          });
        }
      });
    }
    if_(unit_pos() == 2 * plane_dim(), [&] { atomic_store(a[2], 1); });
  };
  CHECK(run_on<u32>({0, 0, 0}, body, {}, {.units = 3 * device_plane_dim()}) == std::vector<u32>{1, 1, 1});
}

TEST_CASE("the last cube to arrive sees what all released, in every order") {
  for (const Order order : {Order::acq_rel, Order::seq_cst}) {
    const auto body = [order](Array<u32> a) {
      a[2 + cube_pos()] = cube_pos_x() + 1;
      if_(atomic_add(a[0], 1, order) + 1 == cube_count(), [&] {
        fence(order, Scope::system);
        for (auto k : range(cube_count())) a[1] += a[2 + k];
      });
    };
    CHECK(run_on(std::vector<u32>(52), body, {}, {.cubes = 50})[1] == 50 * 51 / 2);
  }
}

TEST_CASE("atomics are checked like any access, on lanes too") {
  const auto body = [](Array<Vector<u32, 2>> a) {
    atomic_add(a[0][1], 1);
    a[0][0] = atomic_add(a[1][0], 1) + atomic_load(a[0][2]) + 3;
  };
  CHECK(run_on<u32>({5, 5}, body, {.bounds = Bounds::mask}) == std::vector<u32>{3, 6});
  check_error<BoundsError>([&] { run_on<u32>({5, 5}, body); }, {"atomics.cpp", "out of bounds"});
  CHECK(run_on<f32>({5}, [](Array<f32> a) { a[0] = atomic_max(a[1], 7); }, {.bounds = Bounds::mask}) ==
        std::vector<f32>{0});
}

TEST_CASE("an atomic on private memory, or with an order that it cannot have, is refused") {
  const auto check_refused = [](const char* words, auto body) {
    check_error<TraceError>([&] { run_on<u32>({0}, body); }, {"atomics.cpp", words});
  };
  check_refused("global or shared", [](Array<u32>) { atomic_add(LocalArray<u32>(1)[0], 1); });
  check_refused("global or shared", [](Array<u32>) {
    Vector<u32, 2> v;
    atomic_add(v[0], 1);
  });
  check_refused("cannot release", [](Array<u32> a) { atomic_load(a[0], Order::release); });
  check_refused("cannot acquire", [](Array<u32> a) { atomic_store(a[0], 1, Order::acq_rel); });
}

}  // namespace
