// The mistakes that only tracing can find. Each is a TraceError that gives the user's file and line.
#include <thread>

#include "language/probe.hpp"

using namespace cube;
using namespace testing;

namespace {

u32 culprit_line = 0;

/// The error is about the next line.
void blame_next(SourceLocation at = SourceLocation::here()) { culprit_line = at.line + 1; }

void check_refused(const char* mention, const std::function<void(Probe&)>& body,
                   SourceLocation at = SourceLocation::here()) {
  INFO("the check on line ", at.line);
  try {
    probe(body);
    FAIL_CHECK("it was not refused");
  } catch (const TraceError& error) {
    const std::string place = "trace_errors.cpp:" + std::to_string(culprit_line) + ":";
    check_error<TraceError>([&] { throw error; }, {place, "\"probe\"", mention}, at);
  }
}

void nest_branches(Probe& p, int depth) {
  blame_next();
  if (depth != 0) if_(p.data[0] > 0, [&] { nest_branches(p, depth - 1); });
}

Var<u32> factorial_without_end(const Var<u32>& n, bool always) {
  blame_next();
  return always ? Var<u32>(select(n == 0, 1, n * factorial_without_end(n - 1, always))) : n;
}

}  // namespace

TEST_CASE("a C++ break or return out of a range loop is refused") {
  check_refused("break_()", [](Probe& p) {
    blame_next();
    for (const auto i : range(4)) {
      p.data[i] = 0;
      break;
    }
    p.data[0] = 1;
  });
  check_refused("exit_()", [](Probe& p) {
    if_(p.data[0] > 0, [&] {
      blame_next();
      for (const auto i : range(4)) {
        p.data[i] = 0;
        return;
      }
    });
  });
}

TEST_CASE("a jump outside a device loop is refused") {
  check_refused("break_", [](Probe&) {
    blame_next();
    break_();
  });
  check_refused("continue_", [](Probe& p) {
    for (const auto i : range(2)) p.data[i] = 0;
    blame_next();
    for (int k = 0; k < 2; ++k) continue_if(p.data[k] == 0);
  });
  check_refused("break_", [](Probe& p) {
    blame_next();
    switch_(p.data[0]).case_(1, [] { break_(); });
  });
}

TEST_CASE("a branch that only returns is refused") {
  check_refused("exit_if", [](Probe& p) {
    blame_next();
    if_(p.data[0] > 0, [&] { return; });
  });
  check_refused("exit_if", [](Probe& p) {
    blame_next();
    if_(p.data[0] > 0, [&] { p.data[0] = 1; }).else_([&] { return; });
  });
}

TEST_CASE("an operator without a line of its own gets the nearest earlier one, in a body of many lines too") {
  const std::function<void(Var<u8>&)> bodies[] = {
      [](Var<u8>& x) {
        blame_next();
        if_(x > 0, [&] {
          x += 1;
          x += 300;
        });
      },
      [](Var<u8>& x) {
        blame_next();
        if_(x == 0, [] { exit_(); }).else_if(x == 1, [&] {
          x += 1;
          x += 300;
        });
      },
      [](Var<u8>& x) {
        blame_next();
        if_(x == 0, [] { exit_(); }).else_([&] {
          x += 1;
          x += 300;
        });
      },
      [](Var<u8>& x) {
        blame_next();
        switch_(x).case_(1, [&] {
          x += 1;
          x += 300;
        });
      },
      [](Var<u8>& x) {
        blame_next();
        loop([&] {
          x += 1;
          x += 300;
        });
      },
  };
  for (const auto& body : bodies) {
    check_refused("300", [&](Probe&) {
      Var<u8> x;
      body(x);
    });
  }
}

TEST_CASE("a value cannot leave the region that made it") {
  check_refused("outside the region", [](Probe& p) {
    std::optional<decltype(p.data[0] + 1)> escaped;
    if_(p.data[0] > 0, [&] { escaped.emplace(p.data[1] + 1); });
    blame_next();
    p.data[0] = *escaped;
  });
  check_refused("outside the region", [](Probe& p) {
    std::vector<Var<u32>> escaped;
    for (const auto i : range(2)) escaped.emplace_back(i);
    blame_next();
    p.data[0] = escaped[0];
  });
  check_refused("outside the region", [](Probe& p) {
    std::optional<Slice<u32>> escaped;
    const auto keep = [&] { return escaped.emplace(p.data.slice(p.data[0], 8)).size() > 0; };
    [[maybe_unused]] const auto both = p.data[0] > 0 && keep();
    blame_next();
    (*escaped)[0] = 1;
  });
}

TEST_CASE("a Slice cannot be assigned outside its own region") {
  check_refused("Slice", [](Probe& p) {
    Slice<u32> rest = p.data;
    blame_next();
    if_(p.data[0] > 0, [&] { rest = rest.slice(1, 8); });
  });
  check_refused("Slice", [](Probe& p) {
    Slice<u32> front = p.data.slice(0, 4), back = p.data.slice(4, 8);
    blame_next();
    for ([[maybe_unused]] const auto i : range(2)) std::swap(front, back);
  });
}

#define CHECK_REFUSED(mention, ...) \
  culprit_line = __LINE__;          \
  check_refused(mention, []([[maybe_unused]] Probe& p) { __VA_ARGS__; })

TEST_CASE("a host number that does not fit is refused") {
  CHECK_REFUSED("256", p.data[0] = cast<u8>(p.data[0]) + 256);
  CHECK_REFUSED("-1", p.data[0] = p.data[0] * -1);
  CHECK_REFUSED("-1", p.data[0] = -1);
  CHECK_REFUSED("128", Var<i8>{128});
  CHECK_REFUSED("256", p.data[0] = cast<u8>(p.data[0]) & 256);
  CHECK_REFUSED("usize", p.data[cube_pos() + -1] = 0);
  CHECK_REFUSED("f32", Var<f32>{1e39});
  CHECK_REFUSED("300", switch_(cast<u8>(p.data[0])).case_(300, [] {}));
}

TEST_CASE("a host shift count of the width or more is refused") {
  CHECK_REFUSED("cast<u32>", p.data[0] = cast<u8>(p.data[0]) << 8);
  CHECK_REFUSED("32", p.data[0] >>= 32);
  CHECK_REFUSED("-1", p.data[0] <<= -1);
}

TEST_CASE("a range that cannot count is refused") {
  CHECK_REFUSED("range<i32>", range(-1, 2));
  CHECK_REFUSED("range<i64>", range(5'000'000'000));
  CHECK_REFUSED("range<u64>", range(UINT64_MAX));
  CHECK_REFUSED("step of 0", for (const auto i : range(0, 4, 0)) p.data[i] = 0);
  CHECK_REFUSED("unrolled 0", (void)range(4).unroll(0));
}

TEST_CASE("shapes and sizes without a meaning are refused") {
  CHECK_REFUSED("rank 2", p.data.view({2, 4})(1) = 0);
  CHECK_REFUSED("-2", p.data.view({-2, 4}));
  CHECK_REFUSED("-1", SharedMemory<u32>(-1));
  CHECK_REFUSED("4294967296", LocalArray<u32>(u64{1} << 32));
}

TEST_CASE("a chain that is ambiguous or interrupted is refused") {
  CHECK_REFUSED("two cases for 2", switch_(p.data[0]).case_({1, 2}, [] {}).case_(2, [] {}));
  check_refused("one expression", [](Probe& p) {
    auto chain = if_(p.data[0] > 0, [&] { p.data[0] = 1; });
    p.data[1] = 2;
    blame_next();
    decltype(chain)(chain).else_([&] { p.data[0] = 3; });
  });
  check_refused("one expression", [](Probe& p) {
    Var<u32> x;
    const auto cases = switch_(p.data[0]);
    x = 2;
    blame_next();
    cases.case_(1, [&] { p.data[0] = x; });
  });
}

TEST_CASE("assembly that cannot be meant is refused") {
  CHECK_REFUSED("%1", InlineAsm("mov.u32 %0, %1;").output(p.data[0]).emit());
  CHECK_REFUSED("%10", InlineAsm("mov.u32 %0, %10;").output(p.data[0]).input(1).emit());
  CHECK_REFUSED(".nomem()", InlineAsm("mov.u32 %0, 1;").output(p.data[0]).pure().emit());
  CHECK_REFUSED("output", InlineAsm("fence.sc.cta;").pure().nomem().emit());
  CHECK_REFUSED("output %0", InlineAsm("fence.sc.cta;").output(p.data[0]).emit());
  CHECK_REFUSED(".emit()", InlineAsm("mov.u32 %0, 1;").output(p.data[0]));
  CHECK_REFUSED("no address", InlineAsm("// %0").address(Vector<u32, 2>()[0]).emit());
}

#undef CHECK_REFUSED

TEST_CASE("a proxy cannot be used outside its kernel") {
  check_error<TraceError>([] { Var<f32> x; }, {"trace_errors.cpp:", "outside a kernel"});
  check_error<TraceError>([] { SharedMemory<f32> x(4); }, {"trace_errors.cpp:", "outside a kernel"});
  check_error<TraceError>([] { absolute_pos(); }, {"trace_errors.cpp:", "outside a kernel"});

  std::optional<Var<u32>> kept;
  probe([&](Probe& p) {
    kept.emplace(p.data[0]);
    std::thread([&] { check_error<TraceError>([&] { *kept += 1; }, {"outside a kernel"}); }).join();
  });
  check_error<TraceError>([&] { *kept = 1; }, {"outside a kernel"});
  check_refused("another kernel", [&](Probe& p) {
    blame_next();
    p.data[0] = *kept;
  });
}

TEST_CASE("an exception leaves the lambda as it is, and must not be caught halfway through a region") {
  const auto throws_in_loop = [](Probe& p) {
    for (const auto i : range(2)) if_(p.data[i] > 0, [] { throw std::range_error("the user's own"); });
  };
  check_error<std::range_error>([&] { probe(throws_in_loop); }, {"the user's own"});
  const auto catches = [&](Probe& p) { CHECK_THROWS_AS(throws_in_loop(p), std::range_error); };
  check_error<TraceError>([&] { probe(catches); }, {"trace_errors.cpp:", "exception"});
  probe([](Probe& p) { p.equal(p.data[0], 10); });
}

TEST_CASE("nesting has a limit") {
  probe([](Probe& p) {
    nest_branches(p, 100);
    p.equal(p.data[0], 10);
  });
  check_refused("limit of 256", [](Probe& p) { nest_branches(p, -1); });
  check_refused("limit of 256", [](Probe& p) {
    auto chain = if_(p.data[0] == 0, [] { exit_(); });
    blame_next();
    for (int k = 1; k < 300; ++k) chain = decltype(chain)(chain).else_if(p.data[0] == k, [] { exit_(); });
  });
}

TEST_CASE("runaway recursion is stopped before the stack runs out") {
  const auto recurse = [](Probe& p) { p.data[0] = factorial_without_end(p.data[0], true); };
  check_refused("Recursion", recurse);
  std::thread([&] { check_refused("Recursion", recurse); }).join();
}

TEST_CASE("a runaway host loop is stopped at the limit on ops") {
  check_refused("limit of 1000000 ops", [](Probe&) {
    blame_next();
    for (;;) sync_cube();
  });
}
