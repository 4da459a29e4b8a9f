// range, while_ and loop, and the jumps out of them.
#include <algorithm>
#include <array>
#include <random>

#include "language/probe.hpp"

using namespace cube;
using namespace testing;

namespace {

/// Checks the values that `sequence` visits, in order.
template <class Range>
void check_visits(Probe& p, const Range& sequence, const std::vector<i64>& expected,
                  SourceLocation at = SourceLocation::here()) {
  Var<u64> count, digest;
  for (const auto i : sequence) {
    digest = digest * 1000 + cast<u64>(i);
    break_if(++count > 100);
  }
  u64 wanted = 0;
  for (const i64 value : expected) wanted = wanted * 1000 + static_cast<u64>(value);
  p.equal(count, expected.size(), at);
  p.equal(digest, wanted, at);
}

template <class Range>
using CounterOf = value_t<decltype(*std::declval<Range>().begin())>;
static_assert(std::same_as<CounterOf<decltype(range(4))>, u32>);
static_assert(std::same_as<CounterOf<decltype(range(std::size_t{1}, 9LL, -1))>, u32>);
static_assert(std::same_as<CounterOf<decltype(range<i16>(4))>, i16>);
static_assert(std::same_as<CounterOf<decltype(range(0, 4, Var<i64>()))>, i64>);
static_assert(std::same_as<CounterOf<decltype(range(0, Var<u8>(), Var<i64>()))>, u8>);
static_assert(std::same_as<CounterOf<decltype(range(Var<u32>(), Var<usize>()))>, usize>);

/// Each unit gets its own bounds and step, from all over their types.
template <class T, class Step>
void check_random_ranges() {
  constexpr std::size_t count = 256;
  std::mt19937 random(7);
  std::vector<T> bounds;
  std::vector<Step> steps;
  std::vector<u64> expected;
  while (steps.size() < count) {
    const T begin = static_cast<T>(random()), end = static_cast<T>(random());
    const Step step = static_cast<Step>(static_cast<Step>(random()) >> random() % (8 * sizeof(Step)));
    if (step == 0) continue;
    std::vector<i64> values;
    for (i64 i = begin; step > 0 ? i < end : i > end; i += step) values.push_back(i);
    bounds.insert(bounds.end(), {begin, end});
    steps.push_back(step);
    for (int direction = 0; direction < 2; ++direction) {
      u64 digest = 1;
      for (const i64 value : values) digest = digest * 1001 + static_cast<u64>(value);
      expected.push_back(digest);
      std::reverse(values.begin(), values.end());
    }
  }
  const Kernel kernel{"ranges", [](Array<const T> bounds, Array<const Step> steps, Array<u64> digests) {
                        const auto unit = unit_pos();
                        const auto sequence = range(bounds[2 * unit], bounds[2 * unit + 1], steps[unit]);
                        Var<u64> forwards = 1, backwards = 1;
                        for (const auto i : sequence) forwards = forwards * 1001 + cast<u64>(i);
                        for (const auto i : sequence.reverse()) backwards = backwards * 1001 + cast<u64>(i);
                        digests[2 * unit] = forwards;
                        digests[2 * unit + 1] = backwards;
                      }};
  const Buffer<u64> digests = device().empty<u64>(2 * count);
  device().launch(kernel, cover(count), device().upload(bounds), device().upload(steps), digests);
  CHECK(digests.download() == expected);
}

}  // namespace

TEST_CASE("range visits the values from begin up to end") {
  probe([](Probe& p) {
    check_visits(p, range(3), {0, 1, 2});
    check_visits(p, range(0), {});
    check_visits(p, range(5, 2), {});
    check_visits(p, range(p.opaque(-3)), {});
    check_visits(p, range<i32>(-2, 2), {-2, -1, 0, 1});
    check_visits(p, range(-1, p.opaque(1)), {-1, 0});
    check_visits(p, range(1, p.data.size(), 3), {1, 4, 7});
    check_visits(p, range<i32>(-1, p.data.size(), 4), {-1, 3, 7});
    check_visits(p, range(0, 10, p.opaque(5u)), {0, 5});
  });
}

TEST_CASE("a negative step counts down, and reverse visits the same values backwards") {
  probe([](Probe& p) {
    check_visits(p, range(3, 0, -1), {3, 2, 1});
    check_visits(p, range(0, 3, -1), {});
    check_visits(p, range(p.data.size(), 0, -3), {8, 5, 2});
    check_visits(p, range(2, -3, p.opaque(-2)), {2, 0, -2});
    check_visits(p, range(3).reverse(), {2, 1, 0});
    check_visits(p, range(p.opaque(0u)).reverse(), {});
    check_visits(p, range(1, 9, 3).reverse(), {7, 4, 1});
    check_visits(p, range(9, 1, -3).reverse(), {3, 6, 9});
    check_visits(p, range(3).reverse().reverse(), {0, 1, 2});
  });
}

TEST_CASE("range never wraps past its end") {
  probe([](Probe& p) {
    check_visits(p, range<u8>(250, 255, 3), {250, 253});
    check_visits(p, range<u8>(0, 255, 257), {0});
    check_visits(p, range<i8>(-128, 127, 200), {-128, 72});
    check_visits(p, range(p.opaque(0xfffffff0u), 0xffffffff, 10), {0xfffffff0, 0xfffffffa});
    check_visits(p, range(p.opaque(INT32_MAX - 2), INT32_MAX, p.opaque(5u)), {INT32_MAX - 2});
    check_visits(p, range(p.opaque(1u), 5, p.opaque(u64{1} << 32 | 1)), {1});
    check_visits(p, range(p.opaque(INT64_MAX), INT64_MIN, INT64_MIN), {INT64_MAX, -1});
    check_visits(p, range(p.opaque(UINT64_MAX - 3), UINT64_MAX, 2), {-4, -2});
  });
}

TEST_CASE("range agrees with a loop in wider integers on random bounds and steps") {
  check_random_ranges<u8, i8>();
  check_random_ranges<i8, u8>();
  check_random_ranges<i8, i16>();
}

TEST_CASE("unrolling changes nothing but the code") {
  probe([](Probe& p) {
    check_visits(p, range(p.opaque(5u)).unroll(4), {0, 1, 2, 3, 4});
    check_visits(p, range(3).unroll(1), {0, 1, 2});
    check_visits(p, range(1, p.opaque(7u), 2).unroll(2).reverse(), {5, 3, 1});
  });
}

TEST_CASE("the bounds and the step of a range are read once") {
  probe([](Probe& p) {
    Var<u32> end = p.opaque(6u), step = p.opaque(2u), count;
    for ([[maybe_unused]] const auto i : range(0, end, step)) {
      end += 1;
      step = 1;
      break_if(++count > 100);
    }
    p.equal(count, 3);
    for (const auto i : range(p.data[0])) p.data[0] = i;
    p.equal(p.data[0], 9);
  });
}

TEST_CASE("the variables that a loop carries are updated at once") {
  probe([](Probe& p) {
    Var<i32> a = 1, b = 2;
    for ([[maybe_unused]] const auto i : range(p.opaque(3))) swap(a, b);
    p.equal(a * 10 + b, 21);

    Var<i32> x = 1, y = 2, z = 3, rounds;
    loop([&] {
      const Var<i32> first = x;
      x = y;
      y = z;
      z = first;
      continue_if(++rounds < p.opaque(4));
      swap(x, z);
      break_();
    });
    p.equal(x * 100 + y * 10 + z, 132);

    Var<u64> previous = 0, current = 1;
    while_([&] { return current < p.opaque(100); },
           [&] {
             const auto next = previous + current;
             previous = current;
             current = next;
           });
    p.equal(previous, 89);
    p.equal(current, 144);
  });
}

TEST_CASE("while_ evaluates its condition before every iteration, after continue_ too") {
  probe([](Probe& p) {
    Var<u32> tests, sum;
    while_([&] { return ++tests < p.opaque(6u); },
           [&] {
             continue_if(tests % 2 == 0);
             sum += tests;
           });
    p.equal(tests, 6);
    p.equal(sum, 1 + 3 + 5);
    while_([] { return false; }, [&] { sum = 0; });
    while_([] { return true; }, [&] { break_if(++sum == 12); });
    p.equal(sum, 12);
  });
}

TEST_CASE("jumps act on the innermost loop, and each unit takes its own") {
  std::vector<u32> expected = iota<u32>(100);
  for (u32& x : expected) {
    u32 sum = 0;
    for (u32 i = x % 7; i-- > 0;) {
      if ((x + i) % 3 == 0) continue;
      for (u32 n = x + i; n > 1 && n != 16; ++sum) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
      if (sum > 60) break;
      sum += 2;
    }
    x = sum;
  }
  const auto kernel = [](Array<u32> a) {
    const auto x = a[absolute_pos()];
    Var<u32> sum;
    for (const auto i : range(x % 7).reverse()) {
      if_((x + i) % 3 == 0, [] { continue_(); });
      Var<u32> n = x + i;
      while_([&] { return n > 1; },
             [&] {
               break_if(n == 16);
               n = select(n % 2 == 0, n / 2, 3 * n + 1);
               ++sum;
             });
      if_(sum > 60, [] { break_(); }).else_([&] { sum += 2; });
    }
    a[absolute_pos()] = sum;
  };
  CHECK(run_on(iota<u32>(100), kernel, {}, {.cubes = {2}, .units = {50}}) == expected);
}

TEST_CASE("a jump may stand in a condition or in an arm of select") {
  probe([](Probe& p) {
    Var<u32> digits;
    for (const auto i : range(p.opaque(9u))) {
      const auto skips = [] { return continue_(), Var<bool>(true); };
      const auto stops = [] { return break_(), Var<u32>(); };
      if_(i == 1 && skips(), [&] { digits = 0; }).else_if(i != 3 || skips(), [&] { digits *= 10; });
      digits += select(i == 5, stops, i + 1);
    }
    p.equal(digits, 1350);
  });
}

TEST_CASE("range<T> takes the nearest value of T for a device bound") {
  probe([](Probe& p) {
    check_visits(p, range<u32>(p.opaque(-1), 2), {0, 1});
    check_visits(p, range<u32>(p.opaque(-1)), {});
    check_visits(p, range<u8>(253, p.opaque(300)), {253, 254});
  });
}
