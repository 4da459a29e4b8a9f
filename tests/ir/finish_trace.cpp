// The steps that end a trace: forwarding variables, dropping dead code, and sinking reads into the arms of a select.
#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

TEST_CASE("a variable that is written only in its own region is forwarded") {
  const ir::Function function = trace_body([](Array<u32> a) {
    Var<u32> forwarded = a[0], kept;
    forwarded += 1;
    if_(forwarded > 1, [&] { kept = forwarded; });
    a[1] = kept;
  });
  CHECK(count(function, Op::slot) == 1);
}

TEST_CASE("reads that nothing uses are dropped with their checks") {
  const ir::Function function = trace_body([](Array<u32> a) {
    Var<u32> never_read = a[1];
    if_(unit_pos() > 1, [&] { never_read = a[2]; });
    for (auto i : range(4)) never_read += a[i];
    a[0] = 1;
  });
  CHECK(count(function, Op::load) == 0);
  CHECK(count(function, Op::guard) == 1);
  CHECK(count(function, Op::if_) + count(function, Op::for_) == 0);
}

TEST_CASE("what follows a jump is dropped") {
  const ir::Function function = trace_body([](Array<u32> a) {
    exit_();
    a[0] = 1;
  });
  CHECK(count(function, Op::store) == 0);
}

TEST_CASE("a read sinks into the innermost arm that holds all its uses") {
  const auto twice = [](Var<u32> x) { return x + x; };
  const ir::Function function =
      trace_body([=](Array<u32> a) { a[0] = select(unit_pos() < 9, select(unit_pos() > 1, twice(a[1]), 1), 2); });
  CHECK(depth(function, first(function, Op::load)) == 2);
}

TEST_CASE("a read stays where it was written") {
  const auto check_stays = [](auto body) {
    const ir::Function function = trace_body(body);
    CHECK(depth(function, first(function, Op::load)) == 0);
  };
  SUBCASE("if both arms use it") {
    check_stays([](Array<u32> a) {
      const auto x = a[1];
      a[0] = select(unit_pos() < 9, x, x + 1);
    });
  }
  SUBCASE("if a write or a barrier lies between") {
    check_stays([](Array<u32> a) {
      const auto x = a[1];
      a[1] = 0;
      a[0] = select(unit_pos() < 9, x, 1);
    });
    check_stays([](Array<u32> a) {
      const auto x = a[1];
      sync_cube();
      a[0] = select(unit_pos() < 9, x, 1);
    });
  }
  SUBCASE("if its use is under an if_ or an &&") {
    check_stays([](Array<u32> a) {
      const auto x = a[1];
      if_(unit_pos() < 9 && x > 1, [&] { a[0] = 1; });
    });
  }
}

TEST_CASE("a long chain of selects does not nest without limit") {
  const ir::Function function = trace_body([](Array<u32> a) {
    Var<u32> x;
    for (u32 k = 0; k < 1000; ++k) x = select(unit_pos() == k, a[k], x);
    a[0] = x;
  });
  int deepest = 0;
  for (const ir::Node& node : function.nodes()) {
    if (node.op == Op::load) deepest = std::max(deepest, depth(function, node));
  }
  CHECK(deepest <= ir::ReadSinker::max_descent * 3 / 2 + 1);
}

}  // namespace
