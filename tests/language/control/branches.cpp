// if_, switch_ and exit_, with each unit taking its own way.
#include "language/probe.hpp"

using namespace cube;
using namespace testing;

namespace {

/// Unit `i` of 70 finds `i` in its element, and should leave `expected(i)`.
void check_each_unit(const std::function<void(Var<i32>&)>& body, const std::function<i32(i32)>& expected) {
  std::vector<i32> wanted = iota<i32>(70);
  for (i32& x : wanted) x = expected(x);
  const auto kernel = [&](Array<i32> a) {
    Var<i32> x = a[unit_pos()];
    body(x);
    a[unit_pos()] = x;
  };
  CHECK(run_on(iota<i32>(70), kernel, {}, {.cubes = {1}, .units = {70}}) == wanted);
}

}  // namespace

TEST_CASE("a chain of branches runs the first whose condition holds") {
  check_each_unit(
      [](Var<i32>& x) {
        if_(x % 2 == 0, [&] { x += 1; })
            .else_if(x % 3 == 0, [&] { if_(x > 30, [&] { x = -3; }).else_([&] { x = -4; }); })
            .else_if(x % 5 == 0 || x == 1, [&] { x *= 100; })
            .else_([&] { x = -x; });
        if_(x == 7, [&] { x = 9; }).else_if(x == 9, [&] { x = 7; });
        if_(true, [&] { x *= 2; }).else_([&] { x = 0; });
      },
      [](i32 x) {
        x = x % 2 == 0 ? x + 1 : x % 3 == 0 ? (x > 30 ? -3 : -4) : x % 5 == 0 || x == 1 ? x * 100 : -x;
        return 2 * (x == 7 ? 9 : x == 9 ? 7 : x);
      });
}

TEST_CASE("the condition of else_if is evaluated only where those before it are false") {
  probe([](Probe& p) {
    const Var<u32> i = p.opaque(99u);
    Var<u32> taken, evaluations;
    if_(i >= p.data.size(), [&] { taken = 1; }).else_if(p.data[i] > evaluations++, [&] { taken = 2; });
    p.equal(taken, 1);
    p.equal(evaluations, 0);
    if_(i == 0, [&] {
      taken = 3;
    }).else_if(++evaluations == 1, [&] {
        taken = 4;
      }).else_if(++evaluations == p.data[i], [&] { taken = 5; });
    p.equal(taken, 4);
    p.equal(evaluations, 1);
  });
}

TEST_CASE("the lambdas of a chain may capture variables by value") {
  probe([](Probe& p) {
    const Array<u32> a = p.data;
    const Var<u32> x = p.opaque(2u);
    if_(x == 0, [=] { a[0] = x; }).else_([=] { a[0] = x + 1; });
    if_(x == 0, [=] { a[1] = x; }).else_if(x == 1, [=] { a[1] = x; }).else_([a, next = a[0] + x] { a[1] = next; });
    switch_(x).case_(1, [=] { a[2] = x; }).case_(2, [=] { a[2] = x * 10; }).default_([=] { a[2] = x; });
    switch_(x).case_(1, [=] { a[3] = x; }).default_([=] { a[3] = x * 20; });
    p.lanes(Vector<u32, 4>{a[0], a[1], a[2], a[3]}, {3, 5, 20, 40});
  });
}

TEST_CASE("switch_ runs one case, without falling through") {
  check_each_unit(
      [](Var<i32>& x) {
        switch_(x - 5)
            .case_(-5, [&] { x = 6; })
            .case_(1, [&] { x = 600; })
            .case_({2, 3, 40}, [&] { switch_(x % 2).case_(0, [&] { x = -2; }).default_([&] { x = -1; }); })
            .case_(4, [] {})
            .default_([&] { x += 1000; });
        switch_(x).case_(9, [&] { x = 90; });
      },
      [](i32 x) {
        switch (x - 5) {
          case -5: return 6;
          case 1: return 600;
          case 2:
          case 3:
          case 40: return x % 2 == 0 ? -2 : -1;
          case 4: return 90;
          default: return x + 1000;
        }
      });
}

TEST_CASE("switch_ takes any integer type, and cases from a host loop") {
  probe([](Probe& p) {
    Var<u32> taken;
    switch_(p.opaque<i8>(-128)).case_(127, [&] { taken = 1; }).case_(-128, [&] { taken = 2; });
    p.equal(taken, 2);
    switch_(p.opaque(u64{1} << 40 | 1)).case_(1, [&] { taken = 3; }).case_(u64{1} << 40 | 1, [&] { taken = 4; });
    p.equal(taken, 4);
    switch_(p.data.size()).default_([&] { taken = 5; });
    p.equal(taken, 5);
    const auto cases = switch_(p.data.size());
    for (u32 k = 0; k < 10; ++k) cases.case_(k, [&] { taken = k * k; });
    p.equal(taken, 64);
  });
}

TEST_CASE("break_ and continue_ in a case act on the loop around the switch") {
  check_each_unit(
      [](Var<i32>& x) {
        Var<i32> sum;
        for (const auto i : range<i32>(6)) {
          switch_((x + i) % 9).case_(0, [] { break_(); }).case_({2, 3}, [] { continue_(); }).default_([&] {
            switch_(x).case_(4, [&] { break_if(i == 2); });
          });
          sum += i + 1;
        }
        x = sum;
      },
      [](i32 x) {
        i32 sum = 0;
        for (i32 i = 0; i < 6 && (x + i) % 9 != 0 && !(x == 4 && i == 2); ++i) {
          if ((x + i) % 9 != 2 && (x + i) % 9 != 3) sum += i + 1;
        }
        return sum;
      });
}

TEST_CASE("exit_ ends the unit from any depth, and return leaves only its lambda") {
  check_each_unit(
      [](Var<i32>& x) {
        exit_if(x % 7 == 0);
        for (const auto i : range<i32>(3)) {
          loop([&] {
            if_(x == 10 * i + 1, [&] {
              exit_();
              x = -1;
            });
            break_();
          });
        }
        const auto leave = [] {
          exit_();
          return 0;
        };
        if_(x > 0, [&] {
          x = select(x == 5, leave, x);
          return;
        });
        x += 100;
      },
      [](i32 x) { return x % 7 == 0 || x == 1 || x == 11 || x == 5 ? x : x + 100; });

  CHECK(run_on<u32>({0}, [](Array<u32> a) {
          a[0] = 1;
          exit_();
          a[0] = a[99];
        }) == std::vector<u32>{1});
}
