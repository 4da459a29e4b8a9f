// The passes on values: slots to SSA, folding, common subexpressions and dead code.
#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

TEST_CASE("slots to SSA: a construct carries exactly the outer variables that it writes") {
  const ir::Function function = run_through(ir::slots_to_ssa, trace_body([](Array<u32> a) {
                                              Var<u32> x, y, only_read;
                                              switch_(unit_pos()).case_(1, [&] { only_read = 1; });
                                              for (auto i : range(4)) {
                                                Var<u32> inner;
                                                if_(i > only_read, [&] { x += 1, x += 1, inner = 2; });
                                                y += inner;
                                              }
                                              a[0] = x + y;
                                            }));
  CHECK(count(function, Op::slot) + count(function, Op::load) == 0);
  CHECK(first(function, Op::switch_).results.size() == 1);
  CHECK(first(function, Op::for_).results.size() == 2);
  CHECK(first(function, Op::if_).results.size() == 2);
}

TEST_CASE("slots to SSA: a swap crosses the carried values") {
  const ir::Function function = run_through(ir::slots_to_ssa, trace_body([](Array<u32> a) {
                                              Var<u32> x = 1, y = 2;
                                              for ([[maybe_unused]] auto i : range(3)) swap(x, y);
                                              a[0] = x;
                                            }));
  const ir::Values carried = carried_arguments(function, first(function, Op::for_));
  CHECK(first(function, Op::continue_).operands[0] == carried[1]);
  CHECK(first(function, Op::continue_).operands[1] == carried[0]);
}

/// The node that gives what the kernel stores, after folding.
template <class T = u32, class Body>
Op stored_op(Body body) {
  const ir::Function function = run_through(ir::fold, trace_body<T>(body));
  return function.definition(first(function, Op::store).operands[1]).op;
}

TEST_CASE("folding: exact ops on constants are computed, and no others") {
  CHECK(stored_op([](Array<u32> a) { a[0] = cast<u32>(sqrt(Var<f32>(2)) * 100) << 1; }) == Op::constant);
  CHECK(stored_op<f32>([](Array<f32> a) { a[0] = exp(Var<f32>(2)); }) == Op::exp);
  CHECK(stored_op<f32>([](Array<f32> a) { a[0] = Var<f32>(0) / 0; }) == Op::div);
}

TEST_CASE("folding: integer identities are not applied to floats") {
  CHECK(stored_op([](Array<u32> a) { a[0] = ((0 + a[1] * 1) | 0) & ~0; }) == Op::load);
  CHECK(stored_op([](Array<u32> a) { a[0] = a[1] * 0; }) == Op::constant);
  CHECK(stored_op([](Array<u32> a) { a[0] = 0 - a[1]; }) == Op::sub);
  CHECK(stored_op<f32>([](Array<f32> a) { a[0] = a[1] + 0; }) == Op::add);
  CHECK(stored_op<f32>([](Array<f32> a) { a[0] = a[1] * 0; }) == Op::mul);
  CHECK(stored_op<f32>([](Array<f32> a) { a[0] = cast<f32>(a[1] <= a[2]); }) == Op::cast);
}

TEST_CASE("folding: a known lane is found through inserts and splats") {
  CHECK(stored_op([](Array<u32> a) {
          Vector<u32, 4> v = a[1];
          v[0] = 1, v[3] = 2;
          a[0] = v[2];
        }) == Op::load);
}

TEST_CASE("folding: a branch on a constant is replaced by its arm, jumps and all") {
  const ir::Function function =
      run_through(ir::fold, trace_body([](Array<u32> a) {
                    switch_(Var<u32>(2)).case_(1, [&] { a[0] = 1; }).case_({2, 3}, [&] { a[0] = 2; });
                    exit_if(Var<u32>(2) > 1);
                    a[0] = 3;
                  }));
  CHECK(count(function, Op::switch_) + count(function, Op::if_) == 0);
  REQUIRE(count(function, Op::store) == 1);
  CHECK(function.is_constant(first(function, Op::store).operands[1], 2));
}

TEST_CASE("folding: only arms that are cheap and harmless are flattened") {
  CHECK(stored_op([](Array<u32> a) { a[0] = select(unit_pos() > 1, unit_pos() + 1, 5); }) == Op::select);
  CHECK(stored_op([](Array<u32> a) { a[0] = select(unit_pos() > 1, 9 / unit_pos(), 5); }) == Op::if_);
  CHECK(stored_op([](Array<u32> a) { a[0] = select(unit_pos() > 1, a[1], 5); }) == Op::if_);
}

template <class Body>
int count_merged(Op op, Body body) {
  return count(run_through(ir::merge_common_subexpressions, trace_body(body)), op);
}

TEST_CASE("common subexpressions: equal nodes merge, in either order if they commute") {
  CHECK(count_merged(Op::mul, [](Array<u32> a) { a[0] = (unit_pos() * 3) ^ (3 * unit_pos()); }) == 1);
  CHECK(count_merged(Op::sub, [](Array<u32> a) { a[0] = (unit_pos() - 3) ^ (3 - unit_pos()); }) == 2);
  CHECK(count_merged(Op::cast, [](Array<u32> a) { a[0] = cast<u8>(unit_pos()) + cast<u16>(unit_pos()); }) == 4);
}

TEST_CASE("common subexpressions: the earlier node must be in scope") {
  CHECK(count_merged(Op::mul, [](Array<u32> a) {
          a[0] = unit_pos() * 3;
          if_(unit_pos() > 1, [&] { a[1] = unit_pos() * 3; });
        }) == 1);
  CHECK(count_merged(Op::mul, [](Array<u32> a) {
          if_(unit_pos() > 1, [&] { a[1] = unit_pos() * 3; });
          a[0] = unit_pos() * 3;
        }) == 2);
}

TEST_CASE("common subexpressions: loads merge only where no write can lie between") {
  const auto loads = [](auto between) {
    return count_merged(Op::load, [=](Array<u32> a) {
      const auto before = a[1];
      between(a);
      a[0] = before + a[1];
    });
  };
  CHECK(loads([](Array<u32>) {}) == 1);
  CHECK(loads([](Array<u32> a) { if_(unit_pos() > 1, [&] { a[unit_pos()] = 0; }); }) == 2);
  CHECK(loads([](Array<u32>) { sync_cube(); }) == 2);
  CHECK(loads([](Array<u32>) { InlineAsm("membar.gl;").emit(); }) == 2);
  CHECK(loads([](Array<u32>) { InlineAsm("nanosleep.u32 1;").readonly().emit(); }) == 1);
  // The store comes after the second load in the text, but before it from the second iteration on.
  CHECK(count_merged(Op::load, [](Array<u32> a) {
          const auto before = a[1];
          for (auto i : range(4)) a[i] = a[1] + before;
        }) == 2);
}

TEST_CASE("assembly is merged and dropped as far as its promises allow") {
  struct Expected {
    bool pure, nomem, readonly;
    int adjacent, across_a_write, unused;
  };
  for (const Expected want : {Expected{true, true, false, 1, 1, 0},
                              {true, false, true, 1, 2, 0},
                              {false, true, false, 2, 2, 2},
                              {false, false, false, 2, 2, 2}}) {
    const auto left = [&](bool writes, bool uses) {
      const auto body = [&](Array<u32> a) {
        Var<u32> results[2];
        for (Var<u32>& result : results) {
          InlineAsm statement("brev.b32 %0, %1;");
          statement.output(result).input(unit_pos());
          if (want.pure) statement.pure();
          if (want.nomem) statement.nomem();
          if (want.readonly) statement.readonly();
          statement.emit();
          if (writes) a[1] = 1;
        }
        if (uses) a[0] = results[0] + results[1];
      };
      return count(lower_verified(trace_body(body)), Op::assembly);
    };
    CHECK(left(false, true) == want.adjacent);
    CHECK(left(true, true) == want.across_a_write);
    CHECK(left(false, false) == want.unused);
  }
}

TEST_CASE("dead code: a carried value that only feeds itself goes, and one that feeds a live one stays") {
  Workbench bench;
  ir::Builder& builder = bench.builder;
  const ir::Value zero = bench.number(0);
  ir::Node& loop = builder.add(Op::for_, {zero, bench.unit, bench.number(1), zero, zero, zero}, {},
                               {Workbench::word, Workbench::word, Workbench::word});
  builder.region = builder.add_region(loop);
  const ir::Values carried = carried_arguments(bench.function, loop);
  builder.add(Op::continue_,
              {builder.value(Op::neg, {carried[0]}), builder.value(Op::bit_not, {carried[1]}), carried[1]});
  builder.region = ir::Function::body;
  builder.add(Op::store, {bench.at(zero), loop.results[2]});

  const ir::Function function = remove_dead_code(bench.finish());
  verify(function);
  CHECK(first(function, Op::for_).results.size() == 2);
  CHECK(count(function, Op::neg) == 0);
  CHECK(count(function, Op::bit_not) == 1);
}

TEST_CASE("dead code: stores, barriers, exits and loops that may not end all stay") {
  const ir::Function function = lower_verified(trace_body([](Array<u32> a) {
    a[0] = 1;
    sync_cube();
    exit_if(unit_pos() == 1);
    while_([&] { return unit_pos() == 2; }, [] {});
  }));
  for (const Op op : {Op::store, Op::sync_cube, Op::loop, Op::break_}) CHECK(count(function, op) == 1);
  CHECK(count(function, Op::exit) == 2);
}

}  // namespace
