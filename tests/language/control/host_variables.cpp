// The check device finds a host variable that a device branch or loop changes.
#include <cube/structs.hpp>
#include <optional>

#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {
namespace host_variables {

struct Span {
  i32 low, high;
};

template <class Body>
void run_checked(const Body& body, KernelOptions options = {}) {
  const Device check = Device::open("check");
  check.launch(Kernel{"suspect", body, options}, one_unit, check.upload(iota<i32>(8)));
  check.sync();
}

/// The lines count from that of the call.
template <class Body>
void expect_found(int body_line, int use_line, const Body& body, SourceLocation at) {
  const auto line = [&](int offset) {
    return "host_variables.cpp:" + std::to_string(static_cast<int>(at.line) + offset);
  };
  check_error<TraceError>([&] { run_checked(body); },
                          {line(use_line) + ": in kernel", "host variable", line(body_line) + ".", "Var<T>"}, at);
}

}  // namespace host_variables
}  // namespace

CUBE_STRUCT(host_variables::Span, low, high);

TEST_CASE("check gives the lines of the body that changes a host variable, and of the code that depends on it") {
  using namespace host_variables;
  const SourceLocation here = SourceLocation::here();
  const auto among_others = [](Array<i32> a) {
    int found = 0;
    if_(a[0] > 1, [&] { a[1] = 1; });
    if_(a[1] > 100, [&] { found = 1; });
    if_(a[2] > 1, [&] { a[3] = 1; });
    a[0] = found;
  };
  expect_found(4, 6, among_others, here);
  const auto within_a_loop = [](Array<i32> a) {
    int next = 0;
    for (const auto i : range(4)) {
      a[next++] = a[4 + i];
    }
  };
  expect_found(11, 12, within_a_loop, here);
}

TEST_CASE("check finds a host variable in every kind of body, wherever it is used") {
  using namespace host_variables;
  // Each changes `n`, and uses it or leaves that to the end of the kernel.
  using Change = void (*)(const Array<i32>&, int&);
  const Change changes[] = {
      [](const Array<i32>& a, int& n) { if_(a[0] > 0, [&] { a[1] = 0; }).else_([&] { n = 1; }); },
      [](const Array<i32>& a, int& n) { if_(a[0] > 0, [&] { a[1] = 0; }).else_if(a[1] > 0, [&] { n = 1; }); },
      [](const Array<i32>& a, int& n) { if_(a[0] > 0, [&] { n = 1; }).else_([&] { n = 0; }); },
      [](const Array<i32>& a, int& n) { switch_(a[0]).case_(3, [&] { n = 1; }); },
      [](const Array<i32>& a, int& n) { switch_(a[0]).case_(3, [&] { a[1] = 0; }).default_([&] { n = 1; }); },
      [](const Array<i32>& a, int& n) { while_([&] { return a[0] > 0; }, [&] { a[0] -= 1, ++n; }); },
      [](const Array<i32>& a, int& n) { while_([&] { return a[n++] > 0; }, [&] { break_(); }); },
      [](const Array<i32>&, int& n) { loop([&] { ++n, break_(); }); },
      [](const Array<i32>& a, int& n) {
        a[1] = select(
            a[0] > 0, [&] { return a[++n]; }, 0);
      },
      [](const Array<i32>& a, int& n) {
        const Var<Span> chosen = select(a[0] > 0, Span{}, [&] { return Span{++n, 0}; });
      },
      [](const Array<i32>& a, int& n) {
        for ([[maybe_unused]] const auto i : range(a.size())) ++n;
      },
      [](const Array<i32>& a, int&) {
        bool is_first = true;
        for (const auto i : range(4)) a[i] = std::exchange(is_first, false) ? 1 : 2;
      },
      [](const Array<i32>& a, int&) {
        f32 scale = 1;
        for (const auto i : range(4)) {
          for (const auto j : range(2)) a[i + j] = cast<i32>(cast<f32>(a[i]) * scale);
          scale *= 2;
        }
      },
      [](const Array<i32>& a, int&) {
        int kept = 0;
        for (int k = 0; k < 4; ++k) if_(a[k] > 1, [&] { a[4 + kept++] = a[k]; });
      },
      [](const Array<i32>& a, int&) {
        if_(a[0] > 0, [&] {
          bool seen = false;
          if_(a[1] > 0, [&] { seen = true; });
          if_(a[2] > 0, [&] {
            if (seen) a[3] = 1;
          });
        });
      },
      [](const Array<i32>& a, int& n) {
        std::optional<int> set;
        if_(a[0] > 0, [&] { set = 1; });
        n = set.value();
      },
  };
  for (const Change& change : changes) {
    CAPTURE(&change - changes);
    const auto body = [change](Array<i32> a) {
      int n = 0;
      change(a, n);
      a[7] = n;
    };
    check_error<TraceError>([&] { run_checked(body); }, {"host variable", "changed inside", "host_variables.cpp:"});
  }
}

TEST_CASE("check finds such a variable if it outlives the lambda") {
  using namespace host_variables;
  int found = 0, rounds = 0;
  const auto captured = [&](Array<i32> a) {
    if_(a[0] > 0, [&] { found = 1; });
    a[1] = found;
  };
  const auto counted = [&](Array<i32> a) {
    for ([[maybe_unused]] const auto i : range(4)) ++rounds;
    a[0] = rounds;
  };
  check_error<TraceError>([&] { run_checked(captured); }, {"host variable", "device branch"});
  bool is_large = false;
  const auto behind_guards = [&](Array<i32> a) {
    if_(unit_pos() < a.size(), [&] {
      for (const auto i : range(4)) {
        if_(a[i] > 100, [&] { is_large = true; });
        a[i] = is_large ? 1 : 0;
      }
    });
  };
  check_error<TraceError>([&] { run_checked(behind_guards); }, {"host variable", "device branch"});
  bool is_negative = false;
  const auto in_a_later_branch = [&](Array<i32> a) {
    if_(a[0] < 0, [&] { is_negative = true; });
    if_(unit_pos() < a.size(), [&] { a[unit_pos()] = is_negative ? 1 : 0; });
  };
  check_error<TraceError>([&] { run_checked(in_a_later_branch); }, {"host variable", "device branch"});
  check_error<TraceError>([&] { run_checked(counted); }, {"host variable", "each time"});
  CHECK_NOTHROW(run_checked(counted, {.trace_once = true}));
}

TEST_CASE("a body may change host variables on which no other code depends") {
  using namespace host_variables;
  int bodies = 0;
  const auto body = [&](Array<i32> a) {
    int scratch = 0;
    InlineAsm statement("mov.u32 %0, 1;");
    Var<u32> one;
    for (int k = 0; k < 3; ++k) {
      if_(a[k] > 0, [&] {
        ++bodies, scratch = k;
        const ConstantArray table{k, scratch};
        a[scratch] = table[a[k] % 2];
      });
    }
    for (const auto i : range(2)) {
      scratch = 0;
      while (scratch < 2) a[i + scratch++] += 1;
      assert_(a[i] >= 0, "it only grows");
    }
    const auto vector = reinterpret<Vector<i32, 4>>(a)[0];
    if_(a[1] > 0, [&] { a[2] = 5; });
    a[3] = vector[1] + ConstantArray{7, 8}[a[0] % 2];
    if_(a[0] > 0, [&] { statement.output(one).fallback([&] { one = 1; }).emit(); });
  };
  CHECK_NOTHROW(run_checked(body));
  CHECK(bodies >= 3);
}

TEST_CASE("a value that is carried out of a loop in a host container is still refused as that") {
  using namespace host_variables;
  int count = 2;
  const auto body = [&count](Array<i32> a) {
    std::vector<Var<i32>> kept;
    for (const auto i : range(count)) kept.emplace_back(a[i]);
    a[0] = kept[0];
  };
  check_error<TraceError>([&] { run_checked(body); }, {"outside the region"});
}
