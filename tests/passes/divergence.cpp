// The passes for cube-wide operations, barriers and shuffles that some units may not reach.
//
// CUBE_TEST_SEEDS="first count" runs other seeds than the usual ones.
#include <bitset>
#include <functional>
#include <random>
#include <sstream>

#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

using Body = std::function<void(Array<u32>)>;

/// Only the path for a cube that may lack units has atomics.
bool takes_fast_path(const Body& body) {
  return count(trace_body([&](Array<u32> a) { body(a); }), Op::atomic_store) == 0;
}
ir::Function lowered(const Body& body, Bounds bounds = Bounds::report) {
  return lower_verified(trace_body([&](Array<u32> a) { body(a); }, bounds));
}

TEST_CASE("a cube-wide operation that all units are sure to reach takes the fast path, and no vote") {
  const auto sum = [](const Array<u32>& a) { a[unit_pos()] = cube_sum(unit_pos()); };
  const Body sure[] = {[&](Array<u32> a) { exit_if(cube_pos() >= a.size()), sum(a); },
                       [&](Array<u32> a) { sum(a), exit_if(unit_pos() > 0), a[0] = 1; },
                       [&](Array<u32> a) { if_(a[cube_pos()] > 0, [&] { sum(a); }), a[0] = 1; },
                       [&](Array<u32> a) {
                         Var<u32> left;
                         for (auto i : range(unit_pos())) left += i;
                         left = cube_max(left);
                         while_([&] { return left > 1; }, [&] { left = cube_min(left - unit_pos()); });
                         a[0] = left;
                       },
                       [&](Array<u32> a) {
                         for (auto i : range(a.size())) sum(a), continue_if(unit_pos() > i), a[i] = 1;
                         a[0] = 1;
                       }};
  for (const Body& body : sure) {
    CHECK(takes_fast_path(body));
    CHECK(count(lowered(body), Op::sync_cube_any) == 0);
  }
  const Body after_exits[] = {[&](Array<u32> a) { exit_if(absolute_pos() >= a.size()), sum(a); },
                              [&](Array<u32> a) { if_(absolute_pos() < a.size(), [&] { sum(a); }); },
                              [&](Array<u32> a) { loop([&] { sum(a), exit_if(unit_pos() < a[0]); }); }};
  for (const Body& body : after_exits) {
    CHECK(!takes_fast_path(body));
    CHECK(count(lowered(body), Op::sync_cube_any) == 0);
  }
}

TEST_CASE("units vote before a branch around a sync_cube, unless the kernel is unchecked") {
  const Body body = [](Array<u32> a) { if_(unit_pos() < a[0], [] { sync_cube(); }), a[1] = 1; };
  CHECK(count(lowered(body), Op::sync_cube_any) == 1);
  CHECK(count(lowered(body, Bounds::unchecked), Op::sync_cube_any) == 0);
}

TEST_CASE("the usual loops around a sync_cube take no vote") {
  const auto tiles = [](const Array<u32>& a, const auto& end) {
    for (auto k : range(0, end, 16)) sync_cube(), a[unit_pos()] += cast<u32>(k), sync_cube();
  };
  const Body usual[] = {[&](Array<u32> a) { tiles(a, a[cube_pos() + 1] - a[cube_pos()]), a[0] = 1; },
                        [&](Array<u32> a) { exit_if(absolute_pos() >= a.size()), tiles(a, a.size()), a[0] = 1; },
                        [&](Array<u32> a) { if_(absolute_pos() < a.size(), [&] { tiles(a, a.size()), a[0] = 1; }); },
                        [&](Array<u32> a) {
                          const SharedMemory<u32> next(1);
                          loop([&] {
                            if_(unit_pos() == 0, [&] { next[0] = atomic_add(a[0], 1); });
                            sync_cube(), break_if(next[0] >= a.size()), tiles(a, next[0]);
                          });
                          a[1] = 1;
                        }};
  for (const Body& body : usual) CHECK(count(lowered(body), Op::sync_cube_any) == 0);
}

TEST_CASE("a shuffle is checked only where the plane may not be full") {
  const auto reports = [](auto is_out, Bounds bounds) {
    const auto body = [&](Array<u32> a) { exit_if(is_out()), a.unchecked(0) = plane_shuffle_xor(unit_pos(), 1); };
    return count(lowered(body, bounds), Op::report);
  };
  CHECK(reports([] { return plane_pos() > 0; }, Bounds::report) == 0);
  CHECK(reports([] { return unit_pos() > 4; }, Bounds::report) == 1);
  CHECK(reports([] { return unit_pos() > 4; }, Bounds::unchecked) == 0);
}

TEST_CASE("a shuffle from an absent unit is reported in planes of any size") {
  for (const u32 plane_dim : {4, 8, 16, 64}) {
    CAPTURE(plane_dim);
    const Kernel kernel{"k", [](Array<u32> a, Var<u32> source) { a[unit_pos()] = plane_shuffle(unit_pos(), source); }};
    const Launch launch{.cubes = 1, .units = plane_dim - 1};
    const Buffer<u32> a = checker().zeros<u32>(plane_dim - 1);
    const ir::Function function = lower_verified(trace_for(target_with_planes(plane_dim), kernel, launch, a, 0));
    CHECK(interpret(function, kernel, launch, a, plane_dim - 2) == "");
    CHECK(a.download() == std::vector<u32>(plane_dim - 1, plane_dim - 2));
    CHECK(interpret(function, kernel, launch, a, plane_dim - 1).find("Test the source first") != std::string::npos);
  }
}

constexpr u32 units = 75;
using Units = std::bitset<units>;

/// A random nest of branches, loops and jumps around cube-wide sums.
struct Step {
  enum Kind { sum, scan, store, branch, multiway, counted, exit, leave, skip } kind;
  u32 test;  // picks a number below 3 for each unit; see `number`
  std::vector<std::vector<Step>> arms = {};
};
using Steps = std::vector<Step>;

/// The first two are the same for all units, although no analysis shows that of the second.
template <class X>
X number(u32 test, const X& unit, const X& iteration) {
  switch (test % 6) {
    case 0: return (iteration + test) % 3;
    case 1: return (unit / 1000 + iteration + test / 6) % 3;
    case 2: return (unit / 32 + iteration) % 3;
    case 3: return (unit + test) % 3;
    case 4: return (unit / 70 + test / 6) % 3;
    default: return (unit / 5 + iteration) % 3;
  }
}

Steps random_steps(std::mt19937& random, int depth, bool in_loop, bool may_diverge) {
  Steps steps;
  for (u32 left = 1 + random() % 3; left > 0; --left) {
    auto kind = static_cast<Step::Kind>(random() % (in_loop ? 9 : 7));
    if (depth == 0 && kind >= Step::branch && kind <= Step::counted) kind = Step::sum;
    const bool is_divergent = kind == Step::exit || (may_diverge && random() % 2 == 0);
    Step step{kind, static_cast<u32>(random() % 6 * 6 + random() % (is_divergent ? 6 : 2))};
    const u32 arms = kind == Step::branch ? 2 : kind == Step::multiway ? 3 : kind == Step::counted ? 1 : 0;
    for (u32 i = 0; i < arms; ++i) {
      const bool is_empty = arms > 1 && random() % 2 == 0;
      step.arms.push_back(is_empty ? Steps() : random_steps(random, depth - 1, in_loop || arms == 1, may_diverge));
    }
    steps.push_back(step);
  }
  return steps;
}

/// With `only_syncs`, a `sync_cube` replaces each sum.
void record(const Steps& steps, const Array<u32>& a, const Var<u32>& iteration, bool only_syncs = false) {
  for (const Step& step : steps) {
    const auto arm = [&](u32 i) { return [&, i] { record(step.arms[i], a, iteration, only_syncs); }; };
    const Var<u32> n = number<Var<u32>>(step.test, unit_pos(), iteration);
    if (only_syncs && step.kind <= Step::scan) {
      sync_cube(), a[unit_pos()] += 1;
      continue;
    }
    switch (step.kind) {
      case Step::sum: a[unit_pos()] += cube_sum(a[unit_pos()]); break;
      case Step::scan: a[unit_pos()] += cube_exclusive_sum(a[unit_pos()]); break;
      case Step::store: a[unit_pos()] *= 3; break;
      case Step::branch: if_(n != 0, arm(0)).else_(arm(1)); break;
      case Step::multiway: switch_(n).case_(0, arm(0)).case_(1, arm(1)).default_(arm(2)); break;
      case Step::counted:
        for (auto i : range(n + 1)) record(step.arms[0], a, i, only_syncs);
        break;
      case Step::exit: exit_if(n == 2); break;
      case Step::leave: break_if(n == 2); break;
      case Step::skip: continue_if(n == 2); break;
    }
  }
}

/// The steps in plain C++, where a sum is over the units that reach it in the same iteration.
struct Reference {
  std::vector<u32> values = iota<u32>(units, 1);
  Units left = {}, skipped = {};
  bool is_whole = true;  // Each sum has been reached by all units, or by none.

  /// Gives the units that come out at the end.
  Units run(const Steps& steps, Units here, u32 iteration) {
    for (const Step& step : steps) {
      is_whole &= step.kind > Step::scan || here.all() || here.none();
      Units with[3];
      u32 before = 0, total = 0;
      for (u32 unit = 0; unit < units; ++unit) {
        with[number(step.test, unit, iteration)][unit] = here[unit];
        total += here[unit] ? values[unit] : 0;
      }
      for (u32 unit = 0; unit < units && step.kind <= Step::store; ++unit) {
        if (!here[unit]) continue;
        const u32 own = values[unit];
        values[unit] += step.kind == Step::sum ? total : step.kind == Step::scan ? before : 2 * own;
        before += own;
      }
      const auto arm = [&](u32 i, Units taking) { return run(step.arms[i], taking, iteration); };
      if (step.kind == Step::branch) here = arm(0, with[1] | with[2]) | arm(1, with[0]);
      if (step.kind == Step::multiway) here = arm(0, with[0]) | arm(1, with[1]) | arm(2, with[2]);
      if (step.kind == Step::counted) here = repeat(step.arms[0], here, {with, 3});
      if (step.kind == Step::leave) left |= with[2];
      if (step.kind == Step::skip) skipped |= with[2];
      if (step.kind >= Step::exit) here &= ~with[2];
    }
    return here;
  }

  Units repeat(const Steps& body, Units here, detail::Span<Units> ending) {
    const Units outer_left = std::exchange(left, {}), outer_skipped = skipped;
    for (u32 iteration = 0; iteration < ending.size(); ++iteration) {
      skipped = {};
      here = run(body, here, iteration);
      here |= skipped;
      left |= here & ending[iteration];
      here &= ~ending[iteration];
    }
    skipped = outer_skipped;
    return std::exchange(left, outer_left);
  }
};

TEST_CASE("random cube-wide sums under divergence are right or fail, and are right where all arrive or exit") {
  const bool is_check = device().name() == "check";
  u32 first = 0, seeds = is_check ? 120 : device().name() == "cpu" ? 4 : 8;
  std::istringstream(detail::environment("CUBE_TEST_SEEDS")) >> first >> seeds;
  for (u32 seed = first; seed < first + seeds; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const bool may_diverge = seed % 3 != 0;
    Steps steps = random_steps(random, 2, seed % 3 == 2, may_diverge);
    if (seed % 3 == 2) steps = {{Step::counted, seed / 3 % 2 + 6, {steps}}, {Step::sum, 0}};
    Reference reference;
    reference.run(steps, ~Units(), 0);
    const bool may_fail = may_diverge && !reference.is_whole;
    const Kernel kernel{"divergent", [&](Array<u32> a) { record(steps, a, Var<u32>()); }};
    const Launch launch{.cubes = 1, .units = units};
    try {
      const Buffer<u32> values = device().upload(iota<u32>(units, 1));
      device().launch(kernel, launch, values);
      const std::vector<u32> found = values.download();
      CHECK(found == reference.values);
    } catch (const CheckError& error) {
      CHECK_MESSAGE((may_fail && std::string(error.what()).find("live units") != std::string::npos), error.what());
    }
    if (!is_check) continue;
    // The votes must end the launch before the interpreter sees a barrier that units miss.
    for (const Target& target : {Target::cuda(90), target_with_planes(seed % 2 == 0 ? 8 : 64)}) {
      CAPTURE(target.plane_dim());
      const Buffer<u32> a = checker().upload(iota<u32>(units, 1));
      const std::string failure = interpret(lower_verified(trace_for(target, kernel, launch, a)), kernel, launch, a);
      if (failure.empty()) {
        CHECK(a.download() == reference.values);
      } else {
        CHECK_MESSAGE((may_fail && failure.find("do not reach. Move") != std::string::npos &&
                       failure.find("Before that") == std::string::npos),
                      failure);
      }
    }
  }
}

TEST_CASE("the votes fail no random kernel with barriers that check passes") {
  SKIP_UNLESS(device().name() == "check", "the check device, since it needs only the interpreter");
  u32 first = 0, seeds = 150, right = 0;
  std::istringstream(detail::environment("CUBE_TEST_SEEDS")) >> first >> seeds;
  for (u32 seed = first; seed < first + seeds; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const Steps steps = {{Step::counted, seed % 36, {random_steps(random, 2, true, true)}},
                         {seed % 4 == 0 ? Step::exit : Step::store, 0}};
    const Kernel kernel{"divergent", [&](Array<u32> a) { record(steps, a, Var<u32>(), true); }};
    const Launch launch{.cubes = 1, .units = units};
    const Buffer<u32> wanted = checker().upload(iota<u32>(units, 1)), found = checker().upload(iota<u32>(units, 1));
    const ir::Function traced = trace(kernel, launch, wanted);
    if (!interpret(traced, kernel, launch, wanted).empty()) continue;
    ++right;
    CHECK(interpret(lower_verified(traced), kernel, launch, found) == "");
    CHECK(found.download() == wanted.download());
  }
  CHECK(right > seeds / 4);
}

}  // namespace
