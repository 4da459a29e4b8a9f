// Data races, and the barriers that prevent them.
#include "suspect.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("a race is reported with both accesses, their lines, units and index, and the remedy") {
  const int line = __LINE__ + 2;
  const auto body = [](Array<u32>) {
    SharedMemory<u32> s(64);
    if_(unit_pos() == 3, [&] { s[7] = 1; });
    if_(unit_pos() == 40, [&] { s[7] = 2; });
  };
  const std::string element = "index 7 of the SharedMemory from line " + std::to_string(line);
  check_finding(findings_of(1, 64, body),
                {"\"suspect\"", "race", line_text(line + 1) + element + " is written by unit 3 of cube 0",
                 line_text(line + 2) + element + " is written by unit 40 of cube 0", "sync_cube()"});
  check_finding(findings_of({.cubes = {2, 2}, .units = 1}, [](Array<u32> a) { a[cube_pos_x() + 5] = 1; }),
                {"index 5 of argument 1", "cube [0, 0, 0]", "cube [0, 1, 0]", "No barrier spans cubes"});
}

TEST_CASE("a race is found whichever access runs first, in one plane, one cube or two") {
  for (const auto& [cubes, units] : {std::pair{1, 2}, {1, 33}, {2, 1}}) {
    for (const int writer : {0, cubes * units - 1}) {
      for (const int reader : {0, cubes * units - 1}) {
        const auto body = [=](Array<u32> a) {
          if_(absolute_pos() == writer, [&] { a[0] = 1; });
          if_(absolute_pos() == reader, [&] { a[1] = a[0]; });
        };
        CHECK(races_in(cubes, units, body) == (writer != reader ? 1 : 0));
      }
    }
  }
}

TEST_CASE("each pair of lines is reported once, and the run goes on") {
  const auto body = [](Array<u32> a) {
    for (auto k : range(8)) {
      const auto own = absolute_pos() + 256 * k;
      const auto other = (absolute_pos() ^ 1) + 256 * k;
      Var<u32> sum = a[other];
      sum += a[other];
      a[own] = sum;
    }
    a[4000] = 1;
  };
  CHECK(races_in(4, 64, body) == 3);
  CHECK(findings_of(4, 64, body).starts_with("3 findings"));
}

TEST_CASE("one reader among many is not forgotten") {
  // All others are ordered before the write, so only a record of this one can show the race.
  for (const u32 unordered : {0u, 13u, 31u, 32u, 40u}) {
    const auto body = [=](Array<u32> a) {
      exit_if(unit_pos() >= 32 && unit_pos() != unordered);
      a[1 + unit_pos()] = a[0];
      if_(unit_pos() != unordered, [] { sync_plane(); });
      if_(unit_pos() == 5, [&] { a[0] = 1; });
    };
    CHECK(races_in(1, 64, body) == 1);
  }
  const auto early_cube = [](Array<u32> a) {
    a[1 + absolute_pos()] = a[0];
    sync_cube();
    if_(absolute_pos() == 127, [&] { a[0] = 1; });
  };
  CHECK(races_in(2, 64, early_cube) == 1);
  CHECK(races_in(1, 128, early_cube) == 0);
}

TEST_CASE("sync_plane orders the units that reach it, and transitively those that they synchronized with") {
  const auto pass_on = [](u32 to, bool relays) {
    return races_in(1, 64, [=](Array<u32> a) {
      if_(unit_pos() == 0, [&] { a[0] = 1; });
      if_(unit_pos() < 2, [] { sync_plane(); });
      if (relays) if_(unit_pos() >= 1, [] { sync_plane(); });
      if_(unit_pos() == to, [&] { a[1] = a[0]; });
    });
  };
  CHECK(std::vector{pass_on(1, false), pass_on(2, false), pass_on(2, true), pass_on(32, true)} ==
        std::vector{0, 1, 0, 1});
  CHECK(races_in(1, 32, [](Array<u32> a) {
          a[unit_pos()] = 1;
          const auto all = plane_sum(unit_pos());
          a[32 + unit_pos()] = all + a[unit_pos() ^ 1];
        }) == 1);
}

TEST_CASE("a barrier in a loop is needed on both sides of the reads") {
  for (const bool has_second : {true, false}) {
    const auto body = [=](Array<u32> a) {
      SharedMemory<u32> s(64);
      for (auto k : range(2)) {
        s[unit_pos()] = k;
        sync_cube();
        a[absolute_pos()] += s[unit_pos() / 2];
        if (has_second) sync_cube();
      }
    };
    CHECK(races_in(3, 64, body) == (has_second ? 0 : 1));
  }
}

TEST_CASE("races are exact to the byte") {
  const auto with = [](auto first, auto second) {
    return races_in(1, 2, [=](Array<u32> a) { if_(unit_pos() == 0, [&] { first(a); }).else_([&] { second(a); }); });
  };
  const auto byte = [](int i) { return [=](Slice<u32> a) { reinterpret<u8>(a)[i] = 1; }; };
  const auto lane = [](int k) { return [=](Slice<u32> a) { reinterpret<Vector<u32, 8>>(a)[0][k] = 1; }; };
  const auto whole = [](Slice<u32> a) { reinterpret<Vector<u32, 8>>(a.slice(4, 12))[0] = 1; };
  CHECK(std::vector{with(byte(0), byte(1)), with(byte(1), byte(1)), with(byte(3), lane(1)), with(byte(4), lane(1))} ==
        std::vector{0, 1, 0, 1});
  CHECK(std::vector{with(lane(3), whole), with(lane(4), whole), with(byte(47), whole), with(byte(48), whole)} ==
        std::vector{0, 1, 1, 0});
}

TEST_CASE("a race through two arguments that overlap names both") {
  const Device check = Device::open("check");
  const Kernel copy{"copy",
                    [](Array<const u32> from, Array<Vector<u32, 2>> to) { to[unit_pos()] = from[2 * unit_pos()]; }};
  const Buffer<u32> buffer = check.zeros<u32>(16);
  for (const int begin : {0, 8}) {
    check.launch(copy, {.units = 4}, buffer.slice(0, 8), buffer.slice(begin, begin + 8));
    CHECK_NOTHROW(check.sync());
  }
  check.launch(copy, {.units = 4}, buffer.slice(1, 9), buffer.slice(6, 14));
  check_error<CheckError>([&] { check.sync(); }, {"race", "index 6 of argument 1 is read by unit 3",
                                                  "index 0 of argument 2 is written by unit 0"});
}

TEST_CASE("atomics race with plain accesses, and across cubes if their scope is one cube") {
  CHECK(races_in(3, 64, [](Array<u32> a) { a[1 + absolute_pos()] = atomic_add(a[0], 1) + atomic_load(a[0]); }) == 0);
  CHECK(races_in(1, 64, [](Array<u32> a) { a[1 + absolute_pos()] = atomic_add(a[0], 1) + a[0]; }) == 1);
  CHECK(races_in(1, 64, [](Array<u32> a) { a[1 + absolute_pos()] = atomic_compare_exchange(a[0], 7, 8) + a[0]; }) == 0);
  const auto narrow = [](Array<u32> a) { atomic_add(a[0], 1, Order::relaxed, Scope::cube); };
  CHECK(races_in(1, 64, narrow) == 0);
  check_finding(findings_of(2, 64, narrow), {"race", "Scope::device"});
}

TEST_CASE("a failed bounds check is still a BoundsError, which lists the findings before it") {
  const Device check = Device::open("check");
  const Kernel kernel{"both", [](Array<u32> a) { a[0] = 1, a[9] = 2; }};
  check.launch(kernel, {.units = 2}, check.zeros<u32>(1));
  check_error<BoundsError>([&] { check.sync(); }, {"index 9", "race"});
}

TEST_CASE("a unit that has exited is not ordered by its plane's later sync_plane") {
  CHECK(races_in(1, 32, [](Array<u32> a) {
          if_(unit_pos() == 0, [&] { a[0] = 1, exit_(); });
          sync_plane();
          a[unit_pos()] = a[0];
        }) == 1);
}

TEST_CASE("the remedy for a race within one line is an atomic, or to split the line") {
  check_finding(findings_of(1, 64, [](Array<u32> a) { a[0] += 1; }), {"atomic_add", "split the line"});
}
