// &&, || and select, and which reads and effects happen. A read past the end shows that it did, as a BoundsError.
#include "language/probe.hpp"

using namespace cube;
using namespace testing;

namespace {

Var<bool> is_odd_by_value(Var<u32> x) { return x % 2 == 1; }

void check_reads_past_end(const std::function<void(Probe&)>& body, SourceLocation at = SourceLocation::here()) {
  check_error<BoundsError>([&] { probe(body); }, {"index 99"}, at);
}

}  // namespace

TEST_CASE("&&, || and ! follow their truth tables, with host operands too") {
  probe([](Probe& p) {
    for (const bool a : {false, true}) {
      p.equal(!p.opaque(a), !a);
      for (const bool b : {false, true}) {
        p.equal(p.opaque(a) && p.opaque(b), a && b);
        p.equal(p.opaque(a) || p.opaque(b), a || b);
        p.equal(a && p.opaque(b), a && b);
        p.equal(a || p.opaque(b), a || b);
        p.equal(p.opaque(a) && b, a && b);
        p.equal(p.opaque(a) || b, a || b);
        for (const bool c : {false, true}) {
          p.equal((p.opaque(a) && p.opaque(b)) || p.opaque(c), (a && b) || c);
          p.equal(p.opaque(a) && (p.opaque(b) || !p.opaque(c)), a && (b || !c));
        }
      }
    }
  });
}

TEST_CASE("the right side of && and || reads only where C++ would") {
  probe([](Probe& p) {
    const Var<u32> i = p.opaque(99u), zero = p.opaque(0u);
    const auto n = p.data.size();
    p.equal(i < n && p.data[i] > 0, false);
    p.equal(i >= n || p.data[i] > 0, true);
    p.equal(i > 0 && i < n && p.data[p.data[i]] > 0, false);
    p.equal(i > 0 && (i >= n || is_odd_by_value(p.data[i])), true);
    p.equal(zero != 0 && i / zero > 1, false);
    p.equal(false && p.data[i] > 0, false);
    p.equal(true || p.data[i] > 0, true);

    Var<u32> k;
    while_([&] { return k < n && p.data[k] != 0; }, [&] { ++k; });
    p.equal(k, 8);
  });
  check_reads_past_end([](Probe& p) { p.data[0] = cast<u32>(p.opaque(true) && p.data[99] > 0); });
}

TEST_CASE("the right side of && and || has effects only where C++ would run it") {
  probe([](Probe& p) {
    Var<u32> calls;
    const auto called = [&](u32 digit, bool result) {
      for ([[maybe_unused]] const auto once : range(1)) calls = calls * 10 + digit;
      p.data[digit] = 0;
      return p.opaque(result);
    };
    p.equal(called(1, false) && called(2, true), false);
    p.equal(called(3, true) || called(4, true), true);
    p.equal((called(5, true) && called(6, false)) || called(7, true), true);
    p.equal(calls, 13567);
    p.equal(p.data[2] + p.data[4], 12 + 14);

    calls = 0;
    p.equal(false && called(2, true), false);
    p.equal(calls, 2);

    Var<bool> flag = p.opaque(true);
    p.equal(flag && !(flag = false), true);
  });
}

TEST_CASE("a read in an arm of select happens only where the arm is chosen") {
  probe([](Probe& p) {
    const Var<u32> i = p.opaque(99u), zero = p.opaque(0u);
    const auto n = p.data.size();
    p.equal(select(i < n, p.data[i], 1), 1);
    p.equal(select(i >= n, p.data[0], p.data[i] * p.data[i + 1] + p.data[p.data[i]]), 10);
    p.equal(select(i < n, select(i > 0, p.data[i], p.data[i + 1]), p.data[1]), 11);
    p.equal(select(i >= n, select(i < n, p.data[i], 2), p.data[i]), 2);
    p.equal(select(i < n, is_odd_by_value(p.data[i]), true), true);
    p.equal(select(i<n, i> 0 && p.data[i] > 0, true), true);
    p.equal(select(i < n && p.data[i] > 0, p.data[i], 3), 3);
    p.equal(select(i < n, p.data.slice(1, 3)[i] + p.data.view({2, 4})(i, 0), 4), 4);
    p.equal(select(zero != 0, i / zero, 5), 5);
    p.equal(select(false, p.data[i], 6), 6);
    Vector<u32, 2> v = 1;
    p.equal(select(i < 2, v[i], 7), 7);
    p.data[2] = select(i < n, p.data[i], 8);
    p.data[2] += select(i < n, p.data[i], 1);
    p.equal(p.data[2], 9);
  });
  check_reads_past_end([](Probe& p) { p.data[0] = select(p.opaque(true), p.data[99], 1); });
}

TEST_CASE("a select guards its read when only a later select uses it") {
  probe([](Probe& p) {
    const Var<u32> i = p.opaque(99u);
    const auto guarded = select(i < p.data.size(), p.data[i] + 1, 5);
    p.data[1] = 1;
    p.equal(select(i > 0, guarded * 2, 2), 10);

    Var<u32> last = 7;
    for (u32 k = 0; k < 100; ++k) last = select(i == k + 100, select(i > k, p.data[i + k], 0), last);
    p.equal(last, 7);
  });
}

TEST_CASE("a store in an argument of select always happens, and a lambda arm runs only where chosen") {
  probe([](Probe& p) {
    const auto store = [&](int i) { return p.data[i] = 0; };
    p.equal(select(p.opaque(false), store(0), 1), 1);
    p.equal(p.data[0], 0);

    const auto first = [&] { return store(1) + 1; };
    const auto second = [&] { return store(2) + 2; };
    p.equal(select(p.opaque(false), first, second), 2);
    p.equal(p.data[1], 11);
    p.equal(p.data[2], 0);
    p.equal(select(p.opaque(true), 3, first), 3);
    p.equal(p.data[1], 11);

    const auto before = p.data[3];
    p.data[3] = 0;
    p.equal(select(p.opaque(true), before, 1), 13);
  });
}

TEST_CASE("a read happens where it is written, unless nothing uses it") {
  probe([](Probe& p) {
    [[maybe_unused]] const auto unused = p.data[99] + 1;
    [[maybe_unused]] const Var<u32> unread = p.data[99];
    p.equal(p.data[0], 10);
  });
  check_reads_past_end([](Probe& p) {
    const auto early = p.data[99];
    if_(p.opaque(false), [&] { p.data[0] = early; });
  });
  check_reads_past_end([](Probe& p) {
    const auto early = p.data[99] > 0;
    p.data[0] = cast<u32>(p.opaque(false) && early);
  });
}
