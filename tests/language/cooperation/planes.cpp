// Plane operations and the cube-wide ones, in full and partial planes, under divergence and after exits.
#include <algorithm>
#include <functional>

#include "support/kernels.hpp"

namespace {

using namespace cube;
using namespace testing;

/// Which units are active: all, those that take a branch, or the few of each plane that have not exited.
enum class Scene { all, branch, exits };

/// A full plane and a partial one: 43 units where a plane has 32.
u32 scene_units() { return device_plane_dim() + device_plane_dim() / 3 + 1; }

/// Each active unit replaces its element by `on_device(element)`. The expected value is `on_host(the values of the
/// active units of its plane, its own position among them)`.
template <class T, class OnDevice, class OnHost>
void check_plane_op(const std::vector<T>& values, OnDevice on_device, OnHost on_host) {
  const u32 plane = device_plane_dim(), units = scene_units(), staying = std::min(5U, plane - 1);
  for (const Scene scene : {Scene::all, Scene::branch, Scene::exits}) {
    const auto is_active = [&](u32 unit) {
      return scene == Scene::all || (scene == Scene::branch ? unit % 3 != 0 : unit % plane < staying);
    };
    std::vector<T> want = values;
    for (u32 unit = 0; unit < units; ++unit) {
      std::vector<T> group;
      std::size_t own = 0;
      const u32 first = unit / plane * plane;
      for (u32 other = first; other < std::min(first + plane, units); ++other) {
        if (other == unit) own = group.size();
        if (is_active(other)) group.push_back(values[other]);
      }
      if (is_active(unit)) want[unit] = static_cast<T>(on_host(group, own));
    }
    const auto body = [=](Array<T> a) {
      const auto i = unit_pos();
      if (scene == Scene::exits) exit_if(i % plane_dim() >= staying);
      if_(scene != Scene::branch || i % 3 != 0, [&] { a[i] = cast<T>(on_device(a[i])); });
    };
    CAPTURE(static_cast<int>(scene));
    CHECK(run_on<T>(values, body, {}, {.cubes = 1, .units = units}) == want);
  }
}

/// Small numbers, so that sums of floats are exact, but with the top half of 64 bits in use.
template <class T>
std::vector<T> scene_values() {
  std::vector<T> values;
  for (u64 unit = 0; unit < scene_units(); ++unit)
    values.push_back(static_cast<T>((unit * 37 % 23 + 1) << (sizeof(T) == 8 ? 35 : 0)));
  return values;
}

template <class T>
T sum_of(const std::vector<T>& group, std::size_t count) {
  return std::accumulate(group.begin(), group.begin() + static_cast<std::ptrdiff_t>(count), T{});
}

TEST_CASE_TEMPLATE("plane reductions and scans see exactly the active units", T, i8, u32, u64, f32) {
  using Group = const std::vector<T>&;
  const std::vector<T> values = scene_values<T>();
  // min shows an inactive unit as a zero, which a sum would hide.
  check_plane_op(
      values, [](auto x) { return plane_min(x); }, [](Group g, std::size_t) { return std::ranges::min(g); });
  check_plane_op(
      values, [](auto x) { return plane_sum(x) - plane_max(x) + plane_inclusive_sum(x) + plane_exclusive_sum(x); },
      [](Group g, std::size_t own) {
        return sum_of(g, g.size()) - std::ranges::max(g) + sum_of(g, own + 1) + sum_of(g, own);
      });
}

TEST_CASE("plane products, votes, election and the user's own operator") {
  using Group = const std::vector<u32>&;
  const std::vector<u32> values = scene_values<u32>();
  check_plane_op(
      values, [](auto x) { return plane_prod(x | 1) + plane_reduce(x, [](auto a, auto b) { return a ^ b; }); },
      [](Group g, std::size_t) {
        u32 product = 1, parity = 0;
        for (const u32 x : g) {
          product *= x | 1;
          parity ^= x;
        }
        return product + parity;
      });
  check_plane_op(
      values,
      [](auto x) {
        return cast<u32>(plane_all(x > 1)) + 2 * cast<u32>(plane_any(x == 22)) + 4 * cast<u32>(plane_elect()) +
               8 * popcount(plane_ballot(x > 9));
      },
      [](Group g, std::size_t own) {
        return (std::ranges::min(g) > 1) + 2 * (std::ranges::count(g, 22) > 0) + 4 * (own == 0) +
               8 * std::ranges::count_if(g, [](u32 x) { return x > 9; });
      });
}

TEST_CASE("shuffles move whole vectors and all 64 bits, and stop at the plane's ends") {
  const auto body = [](Array<Vector<u64, 2>> a) {
    const auto x = a[unit_pos()];
    a[unit_pos()] = plane_broadcast(x, 2) + plane_shuffle(x, unit_pos() % 4 + plane_dim()) + plane_shuffle_xor(x, 1) +
                    plane_shuffle_up(x, 3) + plane_shuffle_down(x, unit_pos() % 8) + plane_shuffle_down(x, plane_dim());
  };
  const u32 plane = device_plane_dim(), units = plane + 12;
  const std::vector<u64> values = iota<u64>(std::size_t{2} * units, u64{1} << 40);
  std::vector<u64> want;
  for (u32 i = 0; i < 2 * units; ++i) {
    const u32 unit = i / 2, first = unit / plane * plane, end = std::min(first + plane, units);
    const auto of = [&](u32 other) { return values[2 * (other >= first && other < end ? other : unit) + i % 2]; };
    want.push_back(of(first + 2) + of(first + unit % 4) + of(unit ^ 1) + of(unit - 3) + of(unit + unit % 8) + of(unit));
  }
  CHECK(run_on<u64>(values, body, {}, {.cubes = 1, .units = units}) == want);
}

TEST_CASE_TEMPLATE("plane operations work in a cube that is smaller than a plane", T, i8, f16, f32, u64) {
  // On `cpu` these are gangs of one vector, and of two.
  const u32 units = std::min(sizeof(T) == 8 ? 13U : 7U, device_plane_dim() - 1);
  const auto body = [=](Array<T> a) {
    const auto unit = unit_pos();
    const Var<T> x = a[unit];
    const Var<u32> own = cast<u32>(x) - 1;  // the unit's position, which no compiler can fold
    const auto odd_units = cast<T>(popcount(plane_ballot(plane_shuffle(own % 2 == 1, units - 1 - own))));
    a[unit] = plane_shuffle(x, units - 1 - own + plane_dim()) + 2 * plane_shuffle_up(x, own % 3) +
              plane_shuffle_down(x, 5) + plane_broadcast(x, 2) + plane_inclusive_sum(x) + odd_units;
  };
  std::vector<T> values, want;
  for (u32 unit = 0; unit < units; ++unit) {
    const u32 x = unit + 1;
    values.push_back(static_cast<T>(x));
    const u32 sum =
        units - unit + 2 * (x - unit % 3) + (unit + 5 < units ? x + 5 : x) + 3 + x * (x + 1) / 2 + units / 2;
    want.push_back(static_cast<T>(sum));
  }
  CHECK(run_on<T>(values, body, {}, {.units = units}) == want);
}

TEST_CASE("a ballot has the bit of each unit, up to the last of the plane") {
  const auto body = [](Array<u64> a) {
    if_(unit_pos() != 1, [&] { a[unit_pos()] = plane_ballot(unit_pos() % 2 == 1); });
  };
  const u32 plane = device_plane_dim();
  std::vector<u64> want(plane, 0xaaaa'aaaa'aaaa'aaa8 & ~u64{0} >> (64 - plane));
  want[1] = 0;
  CHECK(run_on(std::vector<u64>(plane), body, {}, {.units = plane}) == want);
}

TEST_CASE("a shuffle up or down from an inactive unit gives the unit's own value") {
  const auto is_active = [](auto unit) { return unit % 3 != 0; };
  const auto body = [=](Array<u32> a) {
    const auto unit = unit_pos();
    if_(is_active(unit), [&] { a[unit] = plane_shuffle_up(unit, 1) * 100 + plane_shuffle_down(unit, 2); });
  };
  const u32 plane = device_plane_dim();
  std::vector<u32> want(plane);
  for (u32 unit = 0; unit < plane; ++unit) {
    const auto from = [&](u32 source) { return source < plane && is_active(source) ? source : unit; };
    if (is_active(unit)) want[unit] = from(unit - 1) * 100 + from(unit + 2);
  }
  CHECK(run_on(std::vector<u32>(plane), body, {}, {.units = plane}) == want);
}

TEST_CASE("votes on vectors go lane by lane") {
  const auto body = [](Array<Vector<u32, 2>> a) {
    const Vector<u32, 2> x{unit_pos(), 1};
    const auto votes = cast<u32>(plane_all(x == 1)) + 2 * cast<u32>(plane_any(x == 2));
    if_(plane_elect() && plane_pos() == 0, [&] { a[0] = votes; });
  };
  CHECK(run_on<u32>({0, 0}, body, {}, {.cubes = 1, .units = 7}) == std::vector<u32>{2, 1});
}

TEST_CASE("in a loop, a plane operation is over the units that are in the same iteration") {
  const auto body = [](Array<u32> a) {
    const auto unit = unit_pos();
    for (auto round : range(unit)) {
      if_(unit % 2 == 0, [&] {
        continue_if(round == 1);
        break_if(round == 3 && unit == 6);
      });
      a[unit] = a[unit] * 10 + plane_sum(1U);
    }
    a[unit] = a[unit] * 10 + plane_sum(1U);
  };
  // In one plane, iterations 0 to 6 have 7, 3, 5, 3, 2, 1 and 1 units. With planes of 4, those of the first plane have
  // 3, 1 and 1, and those of the second 4, 2, 4, 3, 2, 1 and 1.
  const std::vector<u32> in_one_plane = {8, 78, 78, 7358, 7538, 735328, 758, 73532118};
  const std::vector<u32> in_two_planes = {4, 34, 34, 3114, 4434, 424324, 444, 42432114};
  CHECK(run_on<u32>(std::vector<u32>(8), body, {}, {.cubes = 1, .units = 8}) ==
        (device_plane_dim() >= 8 ? in_one_plane : in_two_planes));
}

TEST_CASE("cube-wide operations work for any shape of cube, and again in a loop") {
  const auto body = [](Array<i64> a) {
    const Slice<i64> own = a.slice(unit_pos() * 6, unit_pos() * 6 + 6);
    for (auto round : range<i64>(2)) {
      const auto x = cast<i64>(unit_pos()) * round + 3;
      own[0] = cube_sum(x);
      own[1] = cube_min(x);
      own[2] = cube_max(x);
      own[3] = cube_inclusive_sum(x);
      own[4] = cube_exclusive_sum(x);
      own[5] = cube_reduce(x, [](auto p, auto q) { return p ^ q; });
    }
  };
  for (const Dim3 units : {Dim3{11}, Dim3{10, 7}, Dim3{128}}) {
    const auto count = static_cast<i64>(units.x * units.y);
    const auto sum_below = [](i64 n) { return n * (n - 1) / 2 + 3 * n; };
    i64 parity = 0;
    for (i64 unit = 0; unit < count; ++unit) parity ^= unit + 3;
    std::vector<i64> want;
    for (i64 unit = 0; unit < count; ++unit)
      want.insert(want.end(), {sum_below(count), 3, count + 2, sum_below(unit + 1), sum_below(unit), parity});
    CHECK(run_on<i64>(std::vector<i64>(want.size()), body, {}, {.cubes = 1, .units = units}) == want);
  }
}

TEST_CASE("an election is among the units of its arm, however cheap the arm is") {
  const auto body = [](Array<u32> a) {
    const auto place = unit_pos_plane();
    a[place] = cast<u32>(place >= 2 && plane_elect()) * plane_reduce(1U, [](auto p, auto q) { return p + q; });
  };
  CHECK(run_on<u32>({9, 9, 9, 9}, body, {}, {.units = 4}) == std::vector<u32>{0, 0, 4, 0});
}

TEST_CASE("all units get the same sum, also where a product could be fused into it") {
  std::vector<f32> values(256);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = (i % 2 == 0 ? 1.0f : -1.0f) + 1 / static_cast<f32>(i + 3);
  const auto check_agreement = [&](auto reduce) {
    const auto body = [=](Array<f32> a) { a[unit_pos()] = reduce(a[unit_pos()] * 1.1f); };
    const std::vector<f32> sums = run_on(values, body, {}, {.cubes = 1, .units = 256});
    const u32 plane = device_plane_dim();
    for (std::size_t i = 0; i < sums.size(); ++i) CHECK(sums[i] == sums[i / plane * plane]);
  };
  check_agreement([](auto x) { return plane_sum(x); });
  check_agreement([](auto x) { return plane_reduce(x, [](auto a, auto b) { return a + b; }); });
}

}  // namespace
