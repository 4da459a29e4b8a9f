// Loop rerolling: what it may and may not roll, and that the kernel does the same afterwards.
#include <cube/passes/rolling/roll_loops.hpp>
#include <random>

#include "support/ir.hpp"

namespace {

using namespace cube;
using namespace testing;
using ir::rolling::Strategy;

/// One host loop, whose body the seed puts together from pieces that each try another rule of the pass.
void record_host_loop(u32 seed, const Array<u32>& a) {
  std::mt19937 random(seed);
  const auto half = static_cast<u32>(random());
  const auto pieces = static_cast<u32>(half & random() & 0xfff) | 1U << seed % 12;
  const auto count = 8 + static_cast<u32>(random() % 30);
  const auto i = unit_pos();
  Var<u32> x = a[i], y = 1, older = 2;
  Var<f32> real;
  const LocalArray<u32> few(2);
  few[0] = 0, few[1] = 0;
  std::vector<Var<u32>> kept;
  kept.reserve(count);
  for (auto outer : range(2)) {
    kept.clear();
    for (u32 k = 0; k < count; ++k) {
      const auto has = [&](u32 piece) { return (pieces >> piece & 1) != 0; };
      if (has(0)) x += a[32 + i + 3 * k];
      if (has(1)) x = x * 3 + a[200 - 2 * k];
      if (has(2)) x ^= a[32 + k * k % 61] + static_cast<u32>(random());
      if (has(3)) real = max(real, cast<f32>(x % 64) + static_cast<f32>(random() % 64));
      if (has(4)) if_(x % 4 == k % 4, [&] { y += x; }).else_([&] { x = x + y; });
      if (has(5)) few[k % 2] += x;
      if (has(6)) kept.emplace_back(x + k);
      if (has(7)) x += older, older = y, y = x * 5;
      if (has(8)) a[i] = a[i] / (k % 3 + 1) + cast<u32>(cast<i8>(x) * static_cast<i8>(100 - 9 * k));
      if (has(9) && k % 11 == 10) if_(x % 16 == 3, [] { break_(); });
      if (has(10)) x += plane_shuffle_xor(Var<u32>(i + k), 0) + cast<u32>(outer);
      if (has(11)) {
        for (auto j : range(x % 3)) y += j + k;
      }
    }
    for (const Var<u32>& value : kept) y = y * 7 + value;
  }
  a[i] += x + y + few[0] + 3 * few[1] + cast<u32>(real);
}

TEST_CASE("a rolled kernel computes the same and fails alike") {
  u32 rolled_kernels = 0;
  for (u32 seed = 0; seed < 72; ++seed) {
    const Kernel kernel{"k", [seed](Array<u32> a) { record_host_loop(seed, a); }};
    const Launch launch{.cubes = 1, .units = 4};
    const std::vector<u32> input = iota<u32>(seed % 5 == 0 ? 70 : 256, seed);
    const auto outcome = [&](const ir::Function& function) {
      const Buffer<u32> a = checker().upload(input);
      const std::string failure = interpret(function, kernel, launch, a);
      return std::pair(failure, a.download());
    };
    ir::Function function = trace(kernel, launch, checker().upload(input));
    const auto expected = outcome(function);
    const u32 before = function.node_count();
    for (const Strategy strategy : {Strategy::counter, Strategy::tables, Strategy::memory, Strategy::memory}) {
      INFO("seed ", seed, ", strategy ", static_cast<int>(strategy));
      function = roll_loops(function, strategy, 1 + seed % 3 * 10);
      verify(function);
      CHECK(outcome(function) == expected);
    }
    INFO("seed ", seed);
    CHECK(outcome(lower_verified(function)) == expected);
    rolled_kernels += function.node_count() < before * 3 / 4;
  }
  CHECK(rolled_kernels >= 36);
}

TEST_CASE("only a kernel that is slow to compile is rolled") {
  const auto loops = [](u32 count, bool is_proved) {
    const auto body = [=](Array<u32> a) {
      const SharedMemory<u32> shared(2048);
      Var<u32> x;
      for (u32 k = 0; k < count; ++k) x += is_proved ? shared[unit_pos() + k] : a[unit_pos() + k];
      a[0] = x;
    };
    return testing::count(lower_verified(trace_body(body, Bounds::report)), Op::for_);
  };
  CHECK(loops(400, false) == 0);
  CHECK(loops(1000, true) == 0);
  CHECK(loops(1000, false) == 1);
}

TEST_CASE("units may still bypass a barrier in the last branch of a rolled kernel") {
  const Kernel kernel{"k", [](Array<u32> a) {
                        for (u32 k = 0; k < 10; ++k)
                          if_(unit_pos() + 4 * k < a.size(), [&] { sync_cube(), a[unit_pos() + 4 * k] = k; });
                      }};
  const Launch launch{.cubes = 1, .units = 4};
  const Buffer<u32> a = checker().zeros<u32>(38);
  const ir::Function rolled = roll_loops(trace(kernel, launch, a), Strategy::counter, 1);
  CHECK(count(rolled, Op::for_) == 1);
  CHECK(interpret(lower_verified(rolled), kernel, launch, a) == "");
  CHECK(a.download().back() == 9);
}

TEST_CASE("rolling leaves a small array's indices, and divisors, constant") {
  const auto body = [](Array<u32> a) {
    const LocalArray<u32> totals(3);
    for (u32 k = 0; k < 3; ++k) totals[k] = 0;
    for (u32 k = 0; k < 1000; ++k) totals[k % 3] += a[unit_pos() + k] / (3 + k % 2 * 2);
    a[0] = totals[0] ^ totals[1] ^ totals[2];
  };
  const ir::Function lowered = lower_verified(trace_body(body, Bounds::report));
  CHECK(count(lowered, Op::report) < 150);
  for (const ir::Node& node : lowered.nodes()) {
    if (node.op == Op::div || (node.op == Op::offset && lowered.type(node.result()).space == ir::Space::local))
      CHECK(lowered.is_constant(node.operands[1]));
  }
}

}  // namespace
