// Cube-wide operations, barriers and shuffles that only some units reach.
#include <algorithm>
#include <bit>
#include <functional>

#include "support/kernels.hpp"

namespace {

using namespace cube;
using namespace testing;

using UnitSet = std::function<bool(u32)>;

/// The sets that result when these have exited: a tail, whole planes, unit 0, every other unit, the last unit of each
/// plane, all but one, and none.
std::vector<UnitSet> active_sets() {
  const u32 plane = device_plane_dim();
  return {[](u32 unit) { return unit < 44; },
          [=](u32 unit) { return unit / plane % 2 == 1; },
          [](u32 unit) { return unit != 0; },
          [](u32 unit) { return unit % 2 == 1; },
          [=](u32 unit) { return unit % plane < plane - 1; },
          [](u32 unit) { return unit == 97; },
          [](u32) { return true; }};
}

TEST_CASE_TEMPLATE("units that have exited take no part in a cube-wide operation", T, i8, f32) {
  static constexpr u32 units = 107, results = 5;
  const Kernel kernel{"after_exits", [](Array<const u8> stays, Array<Vector<T, 2>> out) {
                        exit_if(stays[unit_pos()] == 0);
                        const auto own = cast<T>(unit_pos() % 7 + 1);
                        const Vector<T, 2> x{own, -own};
                        const auto first = unit_pos() * results;
                        out[first] = cube_sum(x);
                        out[first + 1] = cube_min(x);
                        out[first + 2] = cube_reduce(x, [](auto a, auto b) { return max(a, b); });
                        out[first + 3] = cube_inclusive_sum(x);
                        out[first + 4] = cube_exclusive_sum(x);
                      }};
  for (const UnitSet& is_active : active_sets()) {
    std::vector<u8> stays;
    int total = 0, low = 8, high = 0;
    for (u32 unit = 0; unit < units; ++unit) {
      const int own = static_cast<int>(unit % 7 + 1);
      stays.push_back(is_active(unit));
      if (!is_active(unit)) continue;
      total += own;
      low = std::min(low, own);
      high = std::max(high, own);
    }
    std::vector<T> want;
    for (int unit = 0, before = 0; unit < static_cast<int>(units); ++unit) {
      const int through = before + stays[unit] * (unit % 7 + 1);
      for (const int x : {total, -total, low, -high, high, -low, through, -through, before, -before})
        want.push_back(static_cast<T>(stays[unit] * x));
      before = through;
    }
    const Buffer<T> out = device().zeros<T>(want.size());
    device().launch(kernel, {.cubes = 1, .units = units}, device().upload(stays), out);
    CHECK(out.download() == want);
  }
}

TEST_CASE("any of the planes of the largest cube may have exited") {
  static constexpr u32 units = 1024, words = 8;  // a bit for each of up to 256 planes
  const Kernel kernel{"planes", [](Array<const u32> stays, Array<Vector<u32, words>> seen, Array<u32> ranks) {
                        exit_if((stays[plane_pos() / 32] >> plane_pos() % 32 & 1) == 0);
                        Vector<u32, words> own;
                        own[plane_pos() / 32] = 1U << plane_pos() % 32;
                        const auto all = cube_reduce(own, [](auto p, auto q) { return p | q; });
                        const auto rank = cube_exclusive_sum(1U);
                        ranks[unit_pos()] = rank;
                        if_(rank == 0, [&] { seen[0] = all; });
                      }};
  const u32 plane_size = device_plane_dim(), planes = units / plane_size;
  const auto is_scattered = [](u32 plane) { return (0x5a3c'96f1U >> plane % 32 & 1) != 0; };
  const std::function<bool(u32)> plane_sets[] = {[=](u32 plane) { return plane == planes - 1; }, is_scattered,
                                                 [=](u32 plane) { return plane > planes / 3 && is_scattered(plane); },
                                                 [](u32) { return true; }};
  for (const auto& is_active : plane_sets) {
    std::vector<u32> stays(words), want_ranks(units);
    u32 rank = 0;
    for (u32 unit = 0; unit < units; ++unit) {
      const u32 plane = unit / plane_size;
      if (!is_active(plane)) continue;
      stays[plane / 32] |= 1U << plane % 32;
      want_ranks[unit] = rank++;
    }
    const Buffer<u32> seen = device().zeros<u32>(words), ranks = device().zeros<u32>(units);
    device().launch(kernel, {.units = units}, device().upload(stays), seen, ranks);
    CHECK(seen.download() == stays);
    CHECK(ranks.download() == want_ranks);
  }
}

TEST_CASE("units may exit between the iterations of a loop that holds a cube-wide operation, whatever the Bounds") {
  const auto body = [](Array<u32> a) {
    for (auto round : range(3)) {
      a[unit_pos()] = a[unit_pos()] * 1000 + cube_sum(1U);
      exit_if(unit_pos() < 40 * (round + 1));
    }
  };
  std::vector<u32> want;
  for (u32 unit = 0; unit < 128; ++unit) want.push_back(unit < 40 ? 128 : unit < 80 ? 128'088 : 128'088'048);
  CHECK(run_on(std::vector<u32>(128), body, {.bounds = Bounds::unchecked}, {.units = 128}) == want);
}

TEST_CASE("units with nothing left to do count as exited") {
  const auto in_branch = [](Array<u32> a) {
    if_(unit_pos() >= 30 && unit_pos() < a.size(), [&] { a[unit_pos()] = cube_min(unit_pos()); });
  };
  std::vector<u32> want(70, 30);
  std::fill_n(want.begin(), 30, 0);
  CHECK(run_on(std::vector<u32>(70), in_branch, {}, {.units = 128}) == want);

  const auto in_loop = [](Array<u32> a) {
    for (auto i : range(unit_pos(), a.size(), cube_dim())) {
      break_if(i == 5);
      a[i] = cube_sum(1U);
    }
  };
  want.assign(64, 63);
  want.resize(104, 39);
  want[5] = want[69] = 0;
  CHECK(run_on(std::vector<u32>(104), in_loop, {}, {.units = 64}) == want);
}

TEST_CASE("a cube-wide operation or a barrier that live units pass by fails the launch") {
  for (const bool is_sum : {true, false}) {
    const int line = __LINE__ + 2;
    const auto body = [=](Var<u32> cut, Array<u32> a) {
      if_(unit_pos() < cut, [&] { is_sum ? void(a[unit_pos()] = cube_sum(1U)) : sync_cube(); });
      a[unit_pos()] += 1;
    };
    const Kernel kernel{"passed_by", body, {.bounds = is_sum ? Bounds::unchecked : Bounds::report}};
    const auto run = [&](u32 cut) {
      const Buffer<u32> a = device().zeros<u32>(96);
      device().launch(kernel, {.units = 96}, cut, a);
      return a.download();
    };
    CHECK(run(0) == std::vector<u32>(96, 1));
    CHECK(run(96) == std::vector<u32>(96, is_sum ? 97 : 1));
    for (const u32 cut : {10, 64}) {
      check_error<CheckError>([&] { run(cut); }, {"cube_wide.cpp:" + std::to_string(line), "live units do not reach",
                                                  is_sum ? "cube-wide operation" : "sync_cube()"});
    }
  }
}

TEST_CASE("a jump makes units diverge only if some of them take it") {
  const Kernel kernel{"jumps", [](Var<u32> breaker, Var<u32> skipper, Array<u32> a) {
                        for (auto round : range(3)) {
                          if_(unit_pos() % 2 == 1, [&] { break_if(unit_pos() + round == breaker); });
                          a[unit_pos()] += cube_sum(1U);
                        }
                        for (auto round : range(3)) {
                          if_(unit_pos() % 2 == 1, [&] { continue_if(unit_pos() + round == skipper); });
                          sync_cube();
                        }
                        for (auto round : range(3)) {
                          sync_cube();
                          continue_if(unit_pos() < 50);
                          a[unit_pos()] += cast<u32>(round);
                          break_if(unit_pos() + 1000 == breaker);
                        }
                        a[unit_pos()] += 1;
                      }};
  const auto run = [&](u32 breaker, u32 skipper) {
    const Buffer<u32> a = device().zeros<u32>(96);
    device().launch(kernel, {.units = 96}, breaker, skipper, a);
    return a.download();
  };
  std::vector<u32> want(50, 3 * 96 + 1);
  want.resize(96, 3 * 96 + 4);
  CHECK(run(0, 0) == want);
  check_error<CheckError>([&] { run(41, 0); }, {"live units do not reach", "cube-wide operation"});
  check_error<CheckError>([&] { run(0, 41); }, {"live units do not reach", "sync_cube()"});
  check_error<CheckError>([&] { run(1070, 0); }, {"live units do not reach", "sync_cube()"});
}

TEST_CASE("units may exit in another arm than that of a barrier") {
  const auto body = [](Array<u32> a) {
    if_(unit_pos() < 40, [] { sync_cube(); }).else_([&] { exit_if(a[unit_pos()] == 0); });
    a[unit_pos()] = 1;
  };
  std::vector<u32> want(40, 1);
  want.resize(96);
  CHECK(run_on(std::vector<u32>(96), body, {}, {.units = 96}) == want);
}

TEST_CASE("a plane may wait for another across a branch whose barrier no unit reaches") {
  SKIP_UNLESS(can_spin(), "forward progress");
  const auto body = [](Array<u32> a) {
    if_(plane_pos() == 0, [&] { loop([&] { break_if(atomic_load(a[0]) != 0); }); });
    if_(unit_pos() >= a.size() * 1000, [] { sync_cube(); });
    if_(unit_pos() == plane_dim(), [&] { atomic_store(a[0], 7); });
  };
  CHECK(run_on(std::vector<u32>(1), body, {}, {.units = 2 * device_plane_dim()}) == std::vector{7U});
}

TEST_CASE("using a value that was shuffled from an inactive unit fails the launch") {
  const Kernel kernel{"butterfly", [](Var<u32> count, Var<bool> tests_source, Array<u32> a) {
                        exit_if(unit_pos() >= count);
                        Var<u32> sum = 1;
                        for (auto step : range(std::countr_zero(plane_dim()))) {
                          const auto other = plane_shuffle_xor(sum, 1U << step);
                          if_(!tests_source || (unit_pos() ^ 1U << step) < count, [&] { sum += other; });
                        }
                        if_(unit_pos() == 0, [&] { a[0] = sum; });
                      }};
  const u32 plane = device_plane_dim(), some = plane * 2 / 3;
  const auto run = [&](u32 count, bool tests_source) {
    const Buffer<u32> a = device().zeros<u32>(1);
    device().launch(kernel, {.units = plane}, count, tests_source, a);
    return a.download()[0];
  };
  CHECK(run(plane, false) == plane);
  CHECK(run(some, true) == some);
  check_error<CheckError>([&] { run(some, false); }, {"cube_wide.cpp:", "a lane that is not there"});

  const auto from_first = [](Array<u32> a) {
    if_(unit_pos() > 0, [&] { a[unit_pos()] = plane_broadcast(unit_pos(), 0); });
  };
  check_error<CheckError>([&] { run_on(iota<u32>(32), from_first, {}, {.units = 32}); }, {"a lane that is not there"});
}

}  // namespace
