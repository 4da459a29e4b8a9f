// Which loops may be waiting for another plane, before and after counted loops are opened.
#include <cube/ir/analysis/waiting_loops.hpp>
#include <cube/passes/open_loops.hpp>

#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

template <class Body>
int count_waiting_loops(Body body) {
  const auto count_in = [](const ir::Function& function) {
    const ir::WaitingLoops loops(function);
    int found = 0;
    for (const ir::Node& node : function.nodes()) found += loops.contains(node);
    return found;
  };
  const ir::Function traced = trace_body(body);
  CHECK(count_in(open_counted_loops(traced)) == count_in(traced));
  return count_in(traced);
}

TEST_CASE("a loop may wait if it polls an atomic and can end before its counter does") {
  CHECK(count_waiting_loops([](Array<u32> a) { loop([&] { break_if(atomic_add(a[0], 0) != 0); }); }) == 1);
  CHECK(count_waiting_loops([](Array<u32> a) {
          for (auto i : range(a.size())) break_if(atomic_add(a[0], 0) == i);
        }) == 1);
  CHECK(count_waiting_loops([](Array<u32> a) {
          for (auto i : range(a.size())) exit_if(atomic_add(a[0], 0) == i);
        }) == 1);
}

TEST_CASE("a loop without an atomic, or one that runs to its count, does not wait") {
  CHECK(count_waiting_loops([](Array<u32> a) { loop([&] { break_if(a[0] != 0); }); }) == 0);
  CHECK(count_waiting_loops([](Array<u32> a) {
          for (auto i : range(a.size())) continue_if(atomic_add(a[i], 1) == 0);
        }) == 0);
}

TEST_CASE("the break of an inner loop does not make the counted loop around it wait") {
  CHECK(count_waiting_loops([](Array<u32> a) {
          for (auto i : range(a.size())) loop([&] { break_if(atomic_add(a[i], 0) != 0); });
        }) == 1);
}

}  // namespace
