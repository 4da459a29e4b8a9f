// The line on stderr about a compilation that takes long.
#include <cube/devices/large_kernels.hpp>

#include "support/child.hpp"
#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;

TEST_CASE("child: compile slowly and quickly" * doctest::skip()) {
  const ir::Function lowered = lower(trace_body([](Array<u32> a) { a[1] = a[2]; }, Bounds::report));
  { const detail::CompileNotice quick(lowered, std::chrono::hours(1)); }
  const detail::CompileNotice slow(lowered, std::chrono::milliseconds(1));
  std::this_thread::sleep_for(std::chrono::milliseconds(500));
}

TEST_CASE("a long compilation is announced once, and a short one not at all") {
  const ChildOutcome outcome = run_child("compile slowly and quickly");
  INFO(outcome.errors);
  CHECK(outcome.count("in kernel \"k\": still compiling for sm_90") == 1);
  CHECK(outcome.count("It has only ") == 1);
}

}  // namespace
