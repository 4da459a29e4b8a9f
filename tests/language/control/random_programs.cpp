// Random programs that mix variables, memory and all control flow must do on a device what they do as plain C++.
#include <array>
#include <functional>
#include <random>

#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {
namespace random_programs {

constexpr u32 cells = 4;  // of each kind: variables, lanes, local elements and buffer elements

struct HostState {
  std::array<std::array<u32, cells>, 4> places = {};
};

struct DeviceState {
  std::array<Var<u32>, cells> variables;
  Vector<u32, cells> lanes;
  std::array<Slice<u32>, 2> memories;
};

/// How a statement ended, on the host.
enum class Flow { onwards, broke, continued, exited };

/// One piece of a program, written twice.
template <class OnHost, class OnDevice>
struct Twin {
  std::function<OnHost(HostState&)> host;
  std::function<OnDevice(DeviceState&)> device;
};
using Term = Twin<u32, Var<u32>>;
using Test = Twin<bool, Var<bool>>;
using Statement = Twin<Flow, void>;

class Generator {
 public:
  /// Under Bounds::mask, indices go one past the end.
  Generator(u32 seed, Bounds bounds) : random_(seed), reach_(bounds == Bounds::mask ? cells + 1 : cells) {}

  Statement block(int depth, bool in_loop) {
    std::vector<Statement> all;
    for (u32 n = 1 + below(2) + depth; n-- > 0;) all.push_back(statement(depth, in_loop));
    const auto on_host = [=](HostState& s) {
      for (const Statement& each : all) {
        if (const Flow flow = each.host(s); flow != Flow::onwards) return flow;
      }
      return Flow::onwards;
    };
    const auto on_device = [=](DeviceState& s) {
      for (const Statement& each : all) each.device(s);
    };
    return {on_host, on_device};
  }

 private:
  u32 below(u32 n) { return random_() % n; }

  Term term(int depth) {
    const u32 k = below(cells), number = below(6), kind = 1 + below(3), reach = reach_;
    if (depth == 0 && below(4) == 0) return {[=](HostState&) { return number; }, [=](DeviceState&) { return number; }};
    if (depth == 0)
      return {[=](HostState& s) { return s.places[0][k]; }, [=](DeviceState& s) { return s.variables[k]; }};
    const Term a = term(depth - 1), b = term(static_cast<int>(below(depth)));
    switch (below(5)) {
      case 0:
        return {[=](HostState& s) { return a.host(s) * 3 + b.host(s); },
                [=](DeviceState& s) { return a.device(s) * 3 + b.device(s); }};
      case 1:
        return {[=](HostState& s) { return a.host(s) - b.host(s) / 2; },
                [=](DeviceState& s) { return a.device(s) - b.device(s) / 2; }};
      case 2: {
        const Test c = test(depth - 1);
        return {[=](HostState& s) { return c.host(s) ? a.host(s) : b.host(s); },
                [=](DeviceState& s) { return select(c.device(s), a.device(s), b.device(s)); }};
      }
      default:
        return {[=](HostState& s) { return a.host(s) % reach < cells ? s.places[kind][a.host(s) % reach] : 0; },
                [=](DeviceState& s) {
                  return kind == 1 ? s.lanes[a.device(s) % reach] : s.memories[kind - 2][a.device(s) % reach];
                }};
    }
  }

  Test test(int depth) {
    if (depth == 0 || below(2) == 0) {
      const Term a = term(depth), b = term(0);
      if (below(2) == 0)
        return {[=](HostState& s) { return a.host(s) < b.host(s); },
                [=](DeviceState& s) { return a.device(s) < b.device(s); }};
      return {[=](HostState& s) { return a.host(s) % 3 == 0; }, [=](DeviceState& s) { return a.device(s) % 3 == 0; }};
    }
    const Test a = test(depth - 1), b = test(depth - 1);
    if (below(2) == 0)
      return {[=](HostState& s) { return a.host(s) && b.host(s); },
              [=](DeviceState& s) { return a.device(s) && b.device(s); }};
    return {[=](HostState& s) { return a.host(s) || !b.host(s); },
            [=](DeviceState& s) { return a.device(s) || !b.device(s); }};
  }

  Statement assignment() {
    const u32 k = below(cells), other = below(cells), kind = 1 + below(3), reach = reach_;
    const Term value = term(static_cast<int>(below(3))), index = term(0);
    const auto simple = [](auto on_host, auto on_device) {
      return Statement{[=](HostState& s) { return on_host(s), Flow::onwards; }, on_device};
    };
    switch (below(5)) {
      case 0:
        return simple([=](HostState& s) { s.places[0][k] = value.host(s); },
                      [=](DeviceState& s) { s.variables[k] = value.device(s); });
      case 1:
        return simple([=](HostState& s) { s.places[0][k] += value.host(s); },
                      [=](DeviceState& s) { s.variables[k] += value.device(s); });
      case 2:
        return simple([=](HostState& s) { std::swap(s.places[0][k], s.places[0][other]); },
                      [=](DeviceState& s) { swap(s.variables[k], s.variables[other]); });
      default:
        return simple(
            [=](HostState& s) {
              if (const u32 i = index.host(s) % reach; i < cells) s.places[kind][i] ^= value.host(s);
            },
            [=](DeviceState& s) {
              const auto i = index.device(s) % reach;
              (kind == 1 ? s.lanes[i] : s.memories[kind - 2][i]) ^= value.device(s);
            });
    }
  }

  Statement jump(bool in_loop) {
    const Test c = test(1);
    const Term rarely = term(0);
    if (!in_loop || below(6) == 0) {
      return {[=](HostState& s) { return rarely.host(s) % 16 == 15 ? Flow::exited : Flow::onwards; },
              [=](DeviceState& s) { exit_if(rarely.device(s) % 16 == 15); }};
    }
    const Flow flow = below(2) == 0 ? Flow::broke : Flow::continued;
    if (below(4) == 0)
      return {[=](HostState&) { return flow; }, [=](DeviceState&) { flow == Flow::broke ? break_() : continue_(); }};
    return {[=](HostState& s) { return c.host(s) ? flow : Flow::onwards; },
            [=](DeviceState& s) { flow == Flow::broke ? break_if(c.device(s)) : continue_if(c.device(s)); }};
  }

  Statement branch(int depth, bool in_loop) {
    const Statement a = block(depth, in_loop), b = block(depth, in_loop), c = statement(0, in_loop);
    const Test first = test(2), second = test(1);
    const Term subject = term(1);
    switch (below(3)) {
      case 0:
        return {[=](HostState& s) { return first.host(s) ? a.host(s) : Flow::onwards; },
                [=](DeviceState& s) { if_(first.device(s), [&] { a.device(s); }); }};
      case 1:
        return {[=](HostState& s) {
                  return (first.host(s) ? a : second.host(s) ? b : c).host(s);
                },
                [=](DeviceState& s) {
                  if_(first.device(s), [&] { a.device(s); }).else_if(second.device(s), [&] { b.device(s); }).else_([&] {
                    c.device(s);
                  });
                }};
      default:
        return {[=](HostState& s) {
                  return (subject.host(s) % 4 == 0 ? a : subject.host(s) % 2 == 1 ? b : c).host(s);
                },
                [=](DeviceState& s) {
                  switch_(subject.device(s) % 4)
                      .case_(0, [&] { a.device(s); })
                      .case_({1, 3}, [&] { b.device(s); })
                      .default_([&] { c.device(s); });
                }};
    }
  }

  /// Each form counts down from a number that is read once, and adds the count to a variable.
  Statement repetition(int depth) {
    const Statement body = block(depth, true);
    const Term times = term(1);
    const u32 k = below(cells), form = below(3);
    const auto on_host = [=](HostState& s) {
      for (u32 i = times.host(s) % 4; i > 0; --i) {
        s.places[0][k] += i;
        const Flow flow = body.host(s);
        if (flow == Flow::exited) return flow;
        if (flow == Flow::broke) break;
      }
      return Flow::onwards;
    };
    const auto on_device = [=](DeviceState& s) {
      const auto iteration = [&](const Var<u32>& i) {
        s.variables[k] += i;
        body.device(s);
      };
      Var<u32> left = times.device(s) % 4;
      if (form == 0) {
        for (const auto i : range(left)) iteration(left - i);
      } else if (form == 1) {
        for (const auto i : range(left, 0, -1)) iteration(i);
      } else {
        while_([&] { return left > 0; }, [&] { iteration(left--); });
      }
    };
    return {on_host, on_device};
  }

  Statement statement(int depth, bool in_loop) {
    const u32 choice = below(10);
    if (choice == 0 || (choice == 1 && in_loop)) return jump(in_loop);
    if (depth == 0 || choice < 6) return assignment();
    return choice < 8 ? branch(depth - 1, in_loop) : repetition(depth - 1);
  }

  std::mt19937 random_;
  u32 reach_;
};

/// Each unit has one row of the buffer: its places of each kind, which it loads first and stores last.
void check_program(u32 seed) {
  CAPTURE(seed);
  constexpr u32 units = 40;
  const Bounds bounds = std::array{Bounds::report, Bounds::mask, Bounds::unchecked}[seed % 3];
  const Statement program = Generator(seed, bounds).block(3, false);

  std::mt19937 random(seed);
  std::vector<u32> given, expected;
  for (u32 unit = 0; unit < units; ++unit) {
    HostState before;
    for (auto& place : before.places) {
      for (u32& cell : place) given.push_back(cell = random() % 50);
    }
    HostState after = before;
    const bool has_exited = program.host(after) == Flow::exited;
    for (u32 kind = 0; kind < 4; ++kind) {
      for (const u32 cell : (has_exited && kind != 3 ? before : after).places[kind]) expected.push_back(cell);
    }
  }

  const auto kernel = [&](Array<u32> all) {
    const Slice<u32> row = all.slice(unit_pos() * 4 * cells, all.size());
    DeviceState s{{}, {}, {LocalArray<u32>(cells), row.slice(3 * cells, 4 * cells)}};
    for (u32 k = 0; k < cells; ++k) {
      s.variables[k] = row[k];
      s.lanes[k] = row[cells + k];
      s.memories[0][k] = row[2 * cells + k];
    }
    program.device(s);
    for (u32 k = 0; k < cells; ++k) {
      row[k] = s.variables[k];
      row[cells + k] = s.lanes[k];
      row[2 * cells + k] = s.memories[0][k];
    }
  };
  CHECK(run_on(given, kernel, {.bounds = bounds}, {.cubes = {1}, .units = {units}}) == expected);
}

}  // namespace random_programs
}  // namespace

TEST_CASE("random programs do what they do as plain C++") {
  for (u32 seed = 0; seed < 12; ++seed) random_programs::check_program(seed);
}
