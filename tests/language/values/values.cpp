// What a value and a variable mean, and for how long.
#include <algorithm>
#include <array>

#include "language/probe.hpp"

using namespace cube;
using namespace testing;

namespace {

auto sum_of_locals(const Var<u32>& x) {
  const Var<u32> doubled = x * 2;
  const Var<u32> one = 1;
  return doubled + one;
}

Var<u32> changes_its_parameter(Var<u32> x) {
  x += 100;
  return x;
}

template <int times, class X>
auto squared_repeatedly(const X& x) {
  if constexpr (times == 0) {
    return x;
  } else {
    return squared_repeatedly<times - 1>(x * x + 1);
  }
}

}  // namespace

TEST_CASE("an expression means what its operands held when it was written") {
  probe([](Probe& p) {
    Var<i32> x = p.opaque(1);
    const auto next = x + 1;
    const auto same = +x;
    x = 10;
    p.equal(next, 2);
    p.equal(same, 1);
    p.equal(x, 10);

    const auto element = p.data[0];
    const auto sum = p.data[0] + p.data[1];
    p.data[0] = 0;
    p.equal(element, 10);
    p.equal(sum, 21);

    const auto before_loop = x * 2;
    Var<i32> total;
    for (const auto i : range<i32>(3)) {
      x += i;
      total += before_loop;
    }
    p.equal(total, 60);
    p.equal(before_loop, 20);
  });
}

TEST_CASE("a named element swaps like a plain value") {
  probe([](Probe& p) {
    const Var<u32> i = p.opaque(2u), j = p.opaque(5u);
    auto t = p.data[i];
    p.data[i] = p.data[j];
    p.data[j] = t;
    p.equal(p.data[2], 15);
    p.equal(p.data[5], 12);
  });
}

TEST_CASE("an expression outlives the variables that it was made from") {
  probe([](Probe& p) {
    p.equal(sum_of_locals(p.opaque(20u)), 41);
    const auto kept = [&] { return Var<u32>(p.data[1]) + Var<u32>(4); }();
    p.equal(kept, 15);
  });
}

TEST_CASE("a helper changes only its own copy of a parameter") {
  probe([](Probe& p) {
    Var<u32> x = p.opaque(1u);
    p.equal(changes_its_parameter(x), 101);
    p.equal(x, 1);
    p.equal(changes_its_parameter(p.data[3]), 113);
    p.equal(p.data[3], 13);
    [](Var<u32>& reference) { reference = 7; }(x);
    p.equal(x, 7);
  });
}

TEST_CASE("a variable starts as zero, and copying or moving it makes a new one") {
  probe([](Probe& p) {
    p.equal(Var<f32>(), 0.0f);
    p.equal(Var<bool>(), false);
    p.equal(Var<usize>(), 0);

    Var<i32> first = p.opaque(1);
    Var<i32> copy = first;
    // NOLINTNEXTLINE(performance-move-const-arg): that a move copies is what this tests
    Var<i32> moved = std::move(first);
    copy = 2;
    moved = 3;
    p.equal(first, 1);  // NOLINT(bugprone-use-after-move): that is the promise
    // NOLINTNEXTLINE(performance-move-const-arg): that a move copies is what this tests
    first = std::move(copy);
    first += 10;
    p.equal(copy, 2);  // NOLINT(bugprone-use-after-move)
    p.equal(first, 12);
    p.equal(moved, 3);

    Var<u32> total;
    for (const auto i : range(3)) {
      Var<u32> fresh;
      if_(i < 5, [&] { fresh += 1; });
      total += fresh;
    }
    p.equal(total, 3);
  });
}

TEST_CASE("variables live in structs and standard containers") {
  probe([](Probe& p) {
    struct Point {
      Var<i32> x, y;
    };
    Point a{p.opaque(1), 2};
    Point b = a;
    b.x += 4;
    if_(b.x > a.x, [&] { a = b; });
    p.equal(a.x * 10 + a.y, 52);

    std::array<Var<u32>, 3> sums{};
    for (const auto i : range(4)) {
      for (u32 k = 0; k < 3; ++k) sums[k] += i * k;
    }
    std::reverse(sums.begin(), sums.end());
    for (u32 k = 0; k < 3; ++k) p.equal(sums[k], 6 * (2 - k));

    std::vector<Var<u32>> grown;
    for (u32 k = 0; k < 5; ++k) grown.emplace_back(p.data[k]);
    grown.erase(grown.begin() + 1);
    p.equal(grown[0], 10);
    p.equal(grown[1], 12);
    p.equal(grown[3], 14);
  });
}

TEST_CASE("deeply nested expressions stay small") {
  u32 expected = 3;
  for (int k = 0; k < 30; ++k) expected = expected * expected + 1;
  probe([&](Probe& p) { p.equal(squared_repeatedly<30>(p.opaque(3u) + 0), expected); });
}

TEST_CASE("a store stays although only the next iteration or an aliasing index reads it") {
  probe([](Probe& p) {
    LocalArray<u32> cell(1);
    cell[0] = 1;
    Var<u32> seen;
    for (const auto i : range(p.opaque(3u))) {
      seen = seen * 10 + cell[0];
      cell[0] = i + 2;
    }
    p.equal(seen, 123);

    const Var<u32> i = p.opaque(4u), j = p.opaque(5u) - 1;
    p.data[i] = 1;
    const auto between = p.data[j];
    p.data[i] = 2;
    p.data[j] += 5;
    p.equal(between, 1);
    p.equal(p.data[i], 7);
  });
}

TEST_CASE("host code runs while tracing, once whatever the device conditions") {
  int assigned = 0;
  probe([&](Probe& p) {
    if_(p.opaque(false), [&] { ++assigned; });
    for (const auto i : range(5)) {
      ++assigned;
      p.data[i] = assigned;
    }
    p.equal(p.data[4], 2);
  });
  CHECK(assigned == 2);
}

TEST_CASE("a lambda without captures can use the constexpr numbers around it") {
  using namespace cube;
  constexpr u32 two = 2;
  constexpr bool yes = true;
  const auto body = [](Array<u32> a) {
    const SharedMemory<u32> shared(two);
    Var<u32> x = two;
    Vector<u32, 2> v{two, two};
    x = two, x *= two, v = two, shared[0] = two;
    for (auto i : range(two, two + 1, two)) x += i;
    if_(yes, [&] { a[0] = x + v[1] + shared[0]; });
    a[1] = select(x > two, two, clamp(x, two, two)) + min(x, two) + (two << x) + cast<u32>(two);
    a[two] = a.view({two, two})(0, two - 1) % two + rotl(x, two);
  };
  CHECK(testing::run_on<u32>({0, 0, 0, 0}, body) == std::vector<u32>{10, 134, 24, 0});
}
