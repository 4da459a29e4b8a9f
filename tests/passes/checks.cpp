// The passes that put bounds checks in, take aggregates out, and remove the checks that are proved.
#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

constexpr auto copy_one = [](Array<u32> a) { a[unit_pos()] = a.unchecked(1); };

int count_kind(const ir::Function& function, ir::Kind kind) {
  int found = 0;
  for (u32 id = 0; id < function.value_count(); ++id) found += function.type({id}).kind == kind;
  return found;
}

TEST_CASE("bounds checks: each mode gets its own") {
  struct Expected {
    Bounds mode;
    int checked_pointers, reports;
  };
  for (const auto [mode, checked_pointers, reports] :
       {Expected{Bounds::report, 1, 1}, {Bounds::mask, 1, 0}, {Bounds::unchecked, 0, 0}}) {
    const ir::Function function = run_through(ir::insert_bounds_checks, trace_body(copy_one, mode));
    CHECK(count(function, Op::guard) == 0);
    CHECK(count_kind(function, ir::Kind::checked) == checked_pointers);
    CHECK(count(function, Op::report) == reports);
  }
}

TEST_CASE("bounds checks: a 64-bit index is compared in 64 bits") {
  const ir::Function function = run_through(
      ir::insert_bounds_checks, trace_body([](Array<u32> a) { a[cast<i64>(unit_pos())] = 1; }, Bounds::mask));
  CHECK(function.type(first(function, Op::less).operands[0]) == ir::Type::of(Scalar::u64));
}

TEST_CASE("scalar replacement: no aggregate is left, and a checked access is under its conditions") {
  const auto body = [](Array<Vector<u32, 4>> a) { a.slice(1, 3).view({2, 1})(unit_pos(), 0)[unit_pos()] = 7; };
  const ir::Function before = run_through(ir::insert_bounds_checks, trace_body(body, Bounds::mask));
  REQUIRE(count_kind(before, ir::Kind::slice) == 2);
  REQUIRE(count_kind(before, ir::Kind::checked) > 0);

  const ir::Function after = run_through(ir::replace_aggregates, trace_body(body, Bounds::mask));
  CHECK(count_kind(after, ir::Kind::slice) + count_kind(after, ir::Kind::checked) == 0);
  CHECK(count(after, Op::if_) == 1);
  CHECK(depth(after, first(after, Op::store)) == 1);
  CHECK(after.definition(first(after, Op::if_).operands[0]).op == Op::bit_and);
}

TEST_CASE("scalar replacement: a checked load yields zero out of bounds") {
  const ir::Function function = run_through(
      ir::replace_aggregates, trace_body([](Array<u32> a) { a.unchecked(0) = a[unit_pos()]; }, Bounds::mask));
  const ir::Node& otherwise = function.node(function.region(first(function, Op::if_).regions[1]).nodes.back());
  CHECK(function.is_constant(otherwise.operands[0], 0));
}

TEST_CASE("known conditions: a check goes if control flow proves it, and stays if not") {
  const auto reports = [](auto body) { return count(lower_verified(trace_body(body, Bounds::report)), Op::report); };
  CHECK(reports([](Array<u32> a) { if_(unit_pos() < a.size(), [&] { a[unit_pos()] += 1; }); }) == 0);
  CHECK(reports([](Array<u32> a) { if_(unit_pos() > 3 && unit_pos() < a.size(), [&] { a[unit_pos()] = 1; }); }) == 0);
  CHECK(reports([](Array<u32> a) {
          exit_if(unit_pos() == 3 || unit_pos() >= a.size());
          a[unit_pos()] = 1;
        }) == 0);
  CHECK(reports([](Array<u32> a) {
          for (auto i : range(unit_pos(), a.size(), 64)) a[i] = 1;
        }) == 0);

  CHECK(reports([](Array<u32> a) { if_(unit_pos() <= a.size(), [&] { a[unit_pos()] = 1; }); }) == 1);
  CHECK(reports([](Array<u32> a) { if_(unit_pos() > 3 || unit_pos() < a.size(), [&] { a[unit_pos()] = 1; }); }) == 1);
  CHECK(reports([](Array<u32> a) {
          if_(unit_pos() > 3, [&] { exit_if(unit_pos() >= a.size()); });
          a[unit_pos()] = 1;
        }) == 1);
}

TEST_CASE("known conditions: a check goes if the ranges of values prove it, and stays if they miss by one") {
  const auto reports = [](u32 size, auto access) {
    return count(lower_verified(trace_body([=](Array<u32>) { access(SharedMemory<u32>(size)); }, Bounds::report)),
                 Op::report);
  };
  const auto check_needs = [&](u32 size, auto access) {
    CHECK(reports(size, access) == 0);
    CHECK(reports(size - 1, access) > 0);
  };
  check_needs(64, [](Slice<u32> s) { s[63 - unit_pos()] = 1; });
  check_needs(32, [](Slice<u32> s) { if_(unit_pos() < 16, [&] { s[unit_pos() + 16] = 1; }); });
  check_needs(56, [](Slice<u32> s) { if_(unit_pos() >= 8, [&] { s[unit_pos() - 8] = 1; }); });
  check_needs(7, [](Slice<u32> s) { s[cube_pos() % 7] = 1; });
  check_needs(256, [](Slice<u32> s) { s[cast<u8>(cube_pos())] = 1; });
  check_needs(64, [](Slice<u32> s) {
    for (auto k : range<i32>(16)) s[cast<i32>(unit_pos() / 16) * 16 + k] = 1;
  });
  CHECK(reports(64, [](Slice<u32> s) {
          if_(cast<i32>(cube_pos() * 4099) < 64, [&] { s[cast<i32>(cube_pos() * 4099)] = 1; });
        }) == 1);
}

TEST_CASE("known conditions: a divisor or a step that cannot be zero is not checked") {
  const auto reports = [](auto use) {
    const auto body = [=](Array<i32> a) { use(a.unchecked(0), [&](auto d) { a.unchecked(1) = cast<i32>(100 / d); }); };
    return count(lower_verified(trace_body<i32>(body, Bounds::report)), Op::report);
  };
  CHECK(reports([](auto d, auto divide) { divide(d); }) == 1);
  CHECK(reports([](auto, auto divide) { divide(cube_count() * cube_dim()), divide(unit_pos() + 1); }) == 0);
  CHECK(reports([](auto d, auto divide) { divide(max(d, 1)), divide(d | 1); }) == 0);
  CHECK(reports([](auto d, auto divide) { if_(d != 0, [&] { divide(d), divide(cast<i64>(d)); }); }) == 0);
  CHECK(reports([](auto d, auto divide) { if_(d > 0, [&] { divide(d); }), if_(d < 0, [&] { divide(d); }); }) == 0);
  CHECK(reports([](auto d, auto divide) { exit_if(d == 0), divide(d); }) == 0);
  CHECK(reports([](auto d, auto divide) { if_(d >= 0, [&] { divide(d); }); }) == 1);
  CHECK(reports([](auto d, auto divide) { if_(d != 0, [&] { divide(cast<i8>(d)); }); }) == 1);
  CHECK(reports([](auto d, auto divide) { if_(d != 0, [&] { divide(d); }), divide(d); }) == 1);
  CHECK(reports([](auto, auto divide) {
          for (auto i : range(absolute_pos() + 1, 1000, cube_count() * cube_dim())) divide(i);
        }) == 0);
}

TEST_CASE("known conditions: one report serves the same check further on, but not outside its region") {
  const auto reports = [](auto body) { return count(lower_verified(trace_body(body, Bounds::report)), Op::report); };
  CHECK(reports([](Array<u32> a) { a[unit_pos()] = a[unit_pos()] * 2; }) == 1);
  CHECK(reports([](Array<u32> a) {
          if_(unit_pos() > 3, [&] { a[unit_pos()] = 1; });
          a[unit_pos()] = 2;
        }) == 2);
}

TEST_CASE("known conditions: a guard proves its neighbours, unless they may wrap") {
  const auto reports = [](auto body) {
    return count(lower_verified(trace_body([=](Array<u32> a) { body(a, absolute_pos()); }, Bounds::report)),
                 Op::report);
  };
  CHECK(reports([](auto a, auto i) {
          if_(i > 1 && i + 2 < a.size(), [&] { a[i] = a[i - 2] + a[i + 1] + a[i + 2]; });
        }) == 0);
  CHECK(reports([](auto a, auto i) { if_(i > 1 && i + 2 < a.size(), [&] { a[i] = a[i - 3] + a[i + 3]; }); }) == 2);
  CHECK(reports([](auto a, auto i) { if_(a.size() > 0 && i < a.size() - 1, [&] { a[i] = a[i + 1]; }); }) == 0);
  CHECK(reports([](auto a, auto i) { if_(i < a.size() - 1, [&] { a[i] = a[i + 1]; }); }) == 2);
  CHECK(reports([](auto a, auto) {
          for (auto k : range(1, a.size())) a[k] += a[k - 1];
        }) == 0);
  CHECK(reports([](auto a, auto i) {
          const auto far = i * 4099;
          if_(far + 1 < a.size(), [&] { a[far] = 1; });
        }) == 1);
  CHECK(reports([](auto a, auto i) {
          if_(i + 1 < a.size(), [&] { a[i + 1] = 1; });
          a[i] = 2;
        }) == 1);
}

TEST_CASE("known conditions: a loop takes plain steps only if they cannot wrap") {
  const auto is_plain = [](auto make_range) {
    const auto body = [=](Array<u32> a) {
      for (auto i : make_range(a)) a[i] = 1;
    };
    const ir::Function lowered = lower_verified(trace_body(body));
    return first(lowered, Op::for_).get<ir::LoopAttributes>().has_plain_step;
  };
  CHECK(is_plain([](auto a) { return range(absolute_pos(), a.size(), cube_count() * cube_dim()); }));
  CHECK(is_plain([](auto) { return range(0, 0xfffffff0, 16); }));
  CHECK(!is_plain([](auto) { return range(0, 0xfffffff1, 16); }));
  CHECK(!is_plain([](auto a) { return range(0, a[0], 2); }));
  CHECK(!is_plain([](auto a) { return range(0, a.size(), unit_pos()); }));
}

TEST_CASE("known conditions: no check is left on the tiles of a matrix multiplication") {
  const auto body = [](Array<f32>) {
    const auto a = SharedMemory<f32>(256).view({16, 16}), b = SharedMemory<f32>(256).view({16, 16});
    for (auto k : range(16)) a(unit_pos_y(), unit_pos_x()) += a(unit_pos_y(), k) * b(k, unit_pos_x());
  };
  const auto reports = [&](u32 rows) {
    return count(lower_verified(trace(Kernel{"k", body}, {.cubes = 1, .units = {16, rows}}, checker().zeros<f32>(1))),
                 Op::report);
  };
  CHECK(reports(16) == 0);
  CHECK(reports(17) == 1);
}

TEST_CASE("failed loops: only an open-ended loop in a kernel that can fail tests for that") {
  const auto search = [](Array<u32> a) {
    Var<u32> i;
    while_([&] { return a[i] == 0; }, [&] { ++i; });
    for (auto k : range(i)) a[k] = 1;
  };
  CHECK(count(lower_verified(trace_body(search, Bounds::report)), Op::exit_if_failed) == 1);
  CHECK(count(lower_verified(trace_body(search, Bounds::mask)), Op::exit_if_failed) == 0);
}

}  // namespace
