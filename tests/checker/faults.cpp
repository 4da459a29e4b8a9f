// The findings other than races.
#include <cmath>

#include "suspect.hpp"

using namespace cube;
using namespace testing;

TEST_CASE("a use of uninitialized memory is reported with the read and the use") {
  const int line = __LINE__ + 4;
  const auto body = [](Array<u32> a) {
    SharedMemory<u32> s(4);
    s[0] = 1;
    const auto sum = s[0] + s[2];
    a[0] = sum * 2;
  };
  check_finding(findings_of(1, 1, body), {"uninitialized", line_text(line) + "index 2 of the SharedMemory",
                                          line_text(line + 1) + "unit 0 of cube 0 stores"});
}

TEST_CASE("every way to use an undefined value is a finding") {
  using Use = std::function<void(Array<u32>, Var<u32>)>;
  const std::pair<const char*, Use> uses[] = {
      {"decides", [](auto a, auto x) { if_(x > 0, [&] { a[0] = 1; }); }},
      {"decides", [](auto a, auto x) { switch_(x).case_(1, [&] { a[0] = 1; }); }},
      {"decides",
       [](auto a, auto x) {
         for (auto i : range(x)) a[i] = 1;
       }},
      {"decides", [](auto, auto x) { assert_(x != 0); }},
      {"indexes", [](auto a, auto x) { a[x - 1] = 1; }},
      {"indexes", [](auto a, auto x) { a.slice(x, 9)[0] = 1; }},
      {"divides", [](auto a, auto x) { a[0] = 7 / x; }},
      {"atomic", [](auto a, auto x) { atomic_add(a[0], x); }},
      {"stores", [](auto a, auto x) { a[0] = plane_sum(x); }},
      {"stores", [](auto a, auto x) { a[0] = plane_shuffle(x, 0); }},
      {"stores",
       [](auto a, auto x) {
         a[0] = lane_sum(Vector<u32, 2>{1, x});
       }},
      {"stores", [](auto a, auto x) {
         Var<u32> carried;
         for (auto i : range(3)) carried += x + i;
         a[0] = carried;
       }}};
  for (const auto& entry : uses) {
    const auto body = [&](Array<u32> a) { entry.second(a, LocalArray<u32>(1)[0]); };
    check_finding(findings_of(1, 1, body), {"uninitialized", "LocalArray", entry.first});
  }
  check_finding(findings_of(1, 1, [](Array<u32>) { atomic_add(SharedMemory<u32>(1)[0], 1); }), {"uninitialized"});
}

TEST_CASE("an undefined value that nothing depends on is no finding") {
  CHECK(findings_of(1, 2, [](Array<u32> a) {
          SharedMemory<Vector<u32, 4>> s(2);
          s[unit_pos()][1] = 5;
          Vector<u32, 4> v = s[unit_pos()];
          Var<u32> x = v[0] * 2;
          a[unit_pos()] = v[1] + select(unit_pos() > 5, x, 0);
          x = 1;
          v[0] = x;
          a[2 + unit_pos()] = lane_sum(select(Vector<u32, 4>{0, 1, 2, 3} < 2, v, 0));
          atomic_exchange(s[unit_pos()][2], 1);
          a[4 + unit_pos()] = s[unit_pos()][2];
        }) == "");
}

TEST_CASE("shared memory is unwritten again in each cube, and a local array each time that it is declared") {
  check_finding(findings_of(2, 1,
                            [](Array<u32> a) {
                              SharedMemory<u32> s(1);
                              if_(cube_pos() == 0, [&] { s[0] = 1; });
                              a[cube_pos()] = s[0];
                            }),
                {"uninitialized", "cube 1"});
  check_finding(findings_of(1, 3,
                            [](Array<u32> a) {
                              for (auto k : range(2)) {
                                LocalArray<u32> l(3);
                                if_(k == 0 || unit_pos() < 2, [&] { l[1] = 1; });
                                a[unit_pos()] = l[1];
                              }
                            }),
                {"uninitialized", "index 1 of the LocalArray", "unit 2"});
}

TEST_CASE("an empty buffer is tracked to the byte, across launches and writes of the host") {
  const Device check = Device::open("check");
  const Buffer<u8> bytes = check.empty<u8>(40), out = check.empty<u8>(1);
  const Kernel read{"read", [](Array<const u8> from, Array<u8> to, Var<u32> i) { to[0] = from[i]; }};
  check.launch(Kernel{"write", [](Array<u8> to) { to[1] = 7; }}, one_unit, bytes.slice(1, 3));
  bytes.slice(5, 30).write(std::vector<u8>(25, 1));
  for (u32 i = 0; i < 40; ++i) {
    check.launch(read, one_unit, bytes, out, i);
    if (i == 2 || (i >= 5 && i < 30)) {
      CHECK_NOTHROW(check.sync());
    } else {
      check_error<CheckError>([&] { check.sync(); },
                              {"uninitialized", "index " + std::to_string(i) + " of argument 1", "zeros()"});
    }
  }
  CHECK(bytes.slice(1, 4).download() == std::vector<u8>{0xff, 7, 0xff});
}

TEST_CASE("a value shuffled from an absent unit is a finding once it is used") {
  const auto body = [](bool is_guarded) {
    return [=](Array<u32> a) {
      const auto other = plane_shuffle_xor(unit_pos(), 1);
      if_(!is_guarded || (unit_pos() ^ 1) < cube_dim(), [&] { a[unit_pos()] = other; });
    };
  };
  CHECK(findings_of(1, 11, body(true)) == "");
  check_finding(findings_of(1, 11, body(false)), {"lane that is not there", "from unit 11", "unit 10 of cube 0"});
  check_finding(
      findings_of(1, 32,
                  [](Array<u32> a) { if_(unit_pos() > 0, [&] { a[unit_pos()] = plane_broadcast(unit_pos(), 0); }); }),
      {"from unit 0"});
}

TEST_CASE("a barrier that live units miss is found, whether they are part of a plane or whole planes") {
  for (const u32 cut : {10u, 32u}) {
    for (const bool is_low : {true, false}) {
      CAPTURE(cut);
      CAPTURE(is_low);
      const auto some = [=] { return (unit_pos() < cut) == is_low; };
      const auto barrier = [] { sync_cube(); };
      const Suspect wrong[] = {[=](Array<u32> a) { if_(some(), barrier), a[unit_pos()] = 1; },
                               [=](Array<u32> a) { if_(some(), barrier), sync_cube(), a[unit_pos()] = 1; },
                               [=](Array<u32> a) { if_(some(), barrier), if_(some(), [&] { a[unit_pos()] = 1; }); },
                               [=](Array<u32>) { if_(some(), barrier).else_([] { sync_cube(); }); },
                               [=](Array<u32> a) {
                                 for ([[maybe_unused]] auto k : range(select(some(), 1u, 2u))) sync_cube();
                                 a[unit_pos()] = 1;
                               }};
      for (const Suspect& body : wrong)
        CHECK(occurrences(findings_of(1, 64, body), "a barrier that some live units do not reach") > 0);
      const Suspect right[] = {
          [=](Array<u32> a) {
            a[unit_pos()] = 1, exit_if(some()), sync_cube(), a[64 + unit_pos()] = a[63 - unit_pos()];
          },
          [=](Array<u32> a) { if_(some(), barrier).else_([&] { a[unit_pos()] = 1, exit_(); }), a[unit_pos()] = 2; },
          [=](Array<u32> a) { if_(some(), [&] { a[unit_pos()] = 1, sync_cube(); }); },
          [=](Array<u32> a) {
            for (auto k : range(3)) sync_cube(), a[unit_pos()] = k, exit_if(some());
          }};
      for (const Suspect& body : right) CHECK(findings_of(1, 64, body) == "");
    }
  }
}

TEST_CASE("unchecked accesses and divisions by zero are all reported, each line once") {
  const std::string findings = findings_of(2, 64, [](Array<u32> a) {
    a[absolute_pos() + 4090] = 1;
    a[absolute_pos()] = 7 / unit_pos();
    a[absolute_pos()] = a.slice(0, 0)[cast<i32>(unit_pos()) - 1];
  });
  CHECK_MESSAGE(
      (findings.starts_with("3 findings") && occurrences(findings, "index 4096 is out of bounds") == 1 &&
       occurrences(findings, "division by zero") == 1 && occurrences(findings, "index -1 is out of bounds") == 1),
      findings);
}

TEST_CASE("a loop that does not end is named, within a budget that can be changed") {
  const int line = __LINE__ + 3;
  const auto waits_for_a_later_cube = [](Array<u32> a) {
    if_(cube_pos() == 0, [&] {
      loop([&] {
        for (auto k : range(500)) a[1 + unit_pos()] = k;
        break_if(atomic_load(a[0]) != 0);
      });
    }).else_([&] { atomic_store(a[0], 1); });
  };
  const auto counts = [](Array<u32> a) {
    for (auto k : range(10'000)) a[0] = k;
  };
  CHECK(findings_of(3, 1, counts).find("does not end") == std::string::npos);
  const ScopedVariable budget("CUBE_CHECK_STEPS", "20000");
  check_finding(findings_of(2, 64, waits_for_a_later_cube),
                {line_text(line), "does not end", "20000 steps", "CUBE_CHECK_STEPS"});
  check_finding(findings_of(1, 1, counts), {"does not end"});
  for (const char* bad : {"0", "many", "-5", "1e6", "99999999999999999999999"}) {
    const ScopedVariable wrong("CUBE_CHECK_STEPS", bad);
    check_error<Error>([&] { findings_of(1, 1, counts); }, {"CUBE_CHECK_STEPS", bad});
  }
}

TEST_CASE("on request, the first op that makes a NaN or an infinity is reported") {
  const int line = __LINE__ + 3;
  const auto body = [](Array<u32> a) {
    const Var<f32> x = cast<f32>(unit_pos()) - 2, given = log(x + INFINITY);
    a[unit_pos()] = bit_cast<u32>(given + 1 / x);
    a[unit_pos()] = bit_cast<u32>(sqrt(x));
  };
  CHECK(findings_of(1, 4, body) == "");
  const ScopedVariable asked("CUBE_CHECK_NAN", "1");
  check_finding(findings_of(1, 4, body), {line_text(line), "NaN", "div(1, 0) gives inf", "unit 2"});
  check_finding(findings_of(1, 1, [](Array<u32> a) { a[0] = bit_cast<u16>(cast<f16>(a[0] + 70'000)); }),
                {"cast(70000)"});
  check_finding(findings_of(1, 2, [](Array<u32> a) { atomic_add(reinterpret<f32>(a)[0], 3e38f); }), {"gives inf"});
  CHECK(findings_of(1, 4, [](Array<u32> a) {
          const auto x = cast<f32>(unit_pos());
          a[unit_pos()] = bit_cast<u32>(select(x > 0, 1 / x, max(x, -INFINITY)));
        }) == "");
}

TEST_CASE("whole planes that miss a barrier in some iterations of a loop are found, as parts of planes are") {
  for (const u32 cut : {10u, 32u}) {
    CAPTURE(cut);
    const auto barrier = [] { sync_cube(); };
    const Suspect wrong[] = {[=](Array<u32> a) {
                               for (auto k : range(2)) if_((unit_pos() < cut) == (k == 0), barrier);
                               a[unit_pos()] = 1;
                             },
                             [=](Array<u32> a) {
                               for (auto k : range(4)) if_(unit_pos() < cut, barrier), a[unit_pos()] = k;
                             },
                             [=](Array<u32> a) {
                               for (auto k : range(4))
                                 continue_if(unit_pos() >= cut && k == 1), sync_cube(), a[unit_pos()] = k;
                             }};
    for (const Suspect& body : wrong)
      CHECK(occurrences(findings_of(1, 64, body), "a barrier that some live units") > 0);
    const Suspect right[] = {[=](Array<u32> a) {
                               for (auto k : range(4))
                                 break_if(unit_pos() >= cut && k == 2), sync_cube(), a[unit_pos()] = k;
                             },
                             [=](Array<u32> a) {
                               if_(cube_pos() == 0, [&] { if_(unit_pos() < cut, barrier), exit_(); }),
                                   a[unit_pos()] = 1;
                             }};
    for (const Suspect& body : right) CHECK(findings_of(1, 64, body) == "");
  }
}
