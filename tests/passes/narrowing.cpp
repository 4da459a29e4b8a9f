// Narrowing keeps what 64-bit arithmetic means, and ordinary kernels get the benefit of it.
#include <algorithm>
#include <random>
#include <sstream>

#include "support/ir.hpp"

namespace narrowing_tests {
namespace {

using namespace cube;
using namespace testing;
using ir::narrowing::Precondition;
using ir::narrowing::Range;

/// Near zero, near a power of two, or anything; and at times negative.
u64 awkward_number(std::mt19937_64& random) {
  const u64 power = u64{1} << (random() % 2 == 0 ? 30 + random() % 4 : random() % 64);
  const u64 size = random() % 3 == 0 ? random() % 5 : random() % 2 == 0 ? power + random() % 5 - 2 : random() % power;
  return random() % 5 == 0 ? 0 - size : size;
}

TEST_CASE("the range of an op holds what the op gives") {
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must repeat
  constexpr Scalar types[] = {Scalar::i8, Scalar::u16, Scalar::i32, Scalar::u32, Scalar::i64, Scalar::u64};
  for (std::size_t code = 0; code < ir::op_count; ++code) {
    const auto op = static_cast<Op>(code);
    const ir::OpInfo& row = info(op);
    if (!row.is_lane_wise() || row.operands.size() > 2 || row.rule == ir::Rule::test || op == Op::bit_cast) continue;
    for (int round = 0; round < 3000 && row.domain != ir::Domain::real; ++round) {
      const Scalar from = types[random() % 6];
      const Scalar to = op == Op::cast ? types[random() % 6] : row.rule == ir::Rule::count ? Scalar::u32 : from;
      const auto draw = [&](Scalar type, u64& inside) {
        i64 three[3];
        for (i64& number : three) number = static_cast<i64>(canonical(type, awkward_number(random)));
        inside = static_cast<u64>(three[0]);
        return random() % 4 == 0 ? Range::exactly(three[0]) : Range{std::ranges::min(three), std::ranges::max(three)};
      };
      u64 x = 0, y = 0, out = 0;
      const Range a = draw(from, x);
      const Range b = row.operands.size() == 1 ? a : draw(row.rule == ir::Rule::shift ? Scalar::u32 : from, y);
      if (row.has(ir::trait::partial) && y == 0) continue;
      ir::evaluate(op, {from, to, 1, &out, &x, &y, &y});
      const Range range = ir::narrowing::range_of_op(op, to, a, b);
      CHECK_MESSAGE(range.contains(Range::exactly(static_cast<i64>(out))), row.name, " on ", std::string(name_of(from)),
                    " gives ", out, " for ", x, " and ", y);
    }
  }
}

/// Records random arithmetic, branches and loops on 64-bit integers, and stores some of the results.
class IndexProgram {
 public:
  IndexProgram(u64 seed, const Array<u64>& out) : random_(seed), out_(out) {}

  void record(std::vector<Var<usize>> values) {
    values_ = std::move(values);
    values_.reserve(100);
    statements(2 + below(4), 0);
  }

  static constexpr u32 outputs = 16;

 private:
  u32 below(u32 limit) { return static_cast<u32>(random_() % limit); }

  Var<usize> leaf() {
    if (below(4) != 0) return values_[below(static_cast<u32>(values_.size()))];
    return below(3) == 0 ? awkward_number(random_) : below(9);
  }

  Var<bool> condition(u32 depth) {
    const Var<usize> a = value(depth), b = value(depth);
    switch (below(6)) {
      case 0: return a != 0;
      case 1: return a == b;
      case 2: return cast<i64>(a) < cast<i64>(b);
      case 3: return cast<u32>(a) < b;
      case 4: return a <= b && b < leaf();
      default: return a < b;
    }
  }

  Var<usize> value(u32 depth) {
    if (depth == 0 || below(5) == 0) return leaf();
    const Var<usize> a = value(depth - 1), b = value(depth - 1);
    switch (below(20)) {
      case 0: return a * b;
      case 1: return a / max(b, 1);
      case 2: return a % max(b, 1);
      case 3: return min(a, b);
      case 4: return max(a, b);
      case 5: return a >> below(40);
      case 6: return a << below(20);
      case 7: return a & b;
      case 8: return a ^ b;
      case 9: return saturating_sub(a, b);
      case 10: return select(b < a, a - b, 0);
      case 11: return select(condition(depth - 1), a, b);
      case 12: return cast<usize>(cast<i32>(a));
      case 13: return cast<usize>(cast<u32>(a) + cast<u32>(b));
      case 14: return cast<usize>(below(2) == 0 ? Var<i64>(cast<i64>(a) / 3) : Var<i64>(abs(cast<i64>(a)) >> 1));
      case 15: return below(2) == 0 ? Var<usize>(mul_hi(a, b)) : Var<usize>(cast<usize>(cast<f32>(a)));
      case 16: return min(a + leaf(), b) - a;
      case 17: return a - b;
      case 18: return a - a / max(b, 1) * max(b, 1);
      default: return a + b;
    }
  }

  void statements(u32 count, u32 nesting) {
    for (u32 k = 0; k < count; ++k) statement(nesting);
    const Var<usize> result = value(2);
    out_.unchecked(unit_pos() * outputs + below(outputs)) ^= cast<u64>(result);
  }

  void statement(u32 nesting) {
    Var<usize>& variable = values_[below(static_cast<u32>(values_.size()))];
    const auto body = [&] { statements(1 + below(2), nesting + 1); };
    switch (below(nesting < 2 ? 8 : 3)) {
      case 0: variable = value(2); return;
      case 1: variable += value(1); return;
      case 2: variable -= leaf(); return;
      case 3: if_(condition(1), body).else_(body); return;
      case 4: exit_if(condition(1) && unit_pos() == 1); return;
      case 5: {
        Var<u32> rounds;
        while_([&] { return ++rounds < 5 && condition(0); }, body);
        return;
      }
      default: {
        const Var<usize> begin = leaf(), step = max(leaf(), 1), end = begin + min(value(1), 4) * step;
        for (const auto i : range(begin, end, step)) {
          values_.emplace_back(i);
          body();
          if (below(3) == 0) break_if(condition(0));
          values_.pop_back();
        }
      }
    }
  }

  std::mt19937_64 random_;
  Array<u64> out_;
  std::vector<Var<usize>> values_;
};

TEST_CASE("a narrowed kernel agrees with its trace in every launch that meets its precondition") {
  SKIP_UNLESS(device().name() == "check", "the check device, since it needs only the interpreter");
  u64 first = 0, count = 200;
  std::istringstream(detail::environment("CUBE_TEST_SEEDS")) >> first >> count;
  int met = 0, unmet = 0;
  const Launch launch{.cubes = 1, .units = 3};
  const auto fresh = [&] { return checker().zeros<u64>(3 * IndexProgram::outputs); };
  for (u64 seed = first; seed < first + count; ++seed) {
    const Kernel kernel{"indices", [seed](Var<usize> a, Var<usize> b, Var<i32> c, Var<u32> d, Array<u64> out) {
                          const auto loaded = cast<u32>(out.unchecked(unit_pos() * IndexProgram::outputs)) - 1;
                          IndexProgram(seed, out).record({a, b, cast<usize>(c), d, absolute_pos(), loaded});
                        }};
    const ir::Function wide = trace(kernel, launch, 0, 0, 0, 0, fresh());
    Precondition precondition;
    const ir::Function narrow = lower_verified(lower_until_narrow(wide, precondition));
    std::mt19937_64 random(seed);
    for (int round = 0; round < 20; ++round) {
      const auto draw = [&] { return random() % 2 == 0 ? random() % 9 : awkward_number(random); };
      const u64 a = draw() & INT32_MAX, b = draw() & INT32_MAX;
      const auto c = static_cast<i32>(draw());
      const auto d = static_cast<u32>(draw());
      const Buffer<u64> wanted = fresh(), found = fresh();
      if (!meets(precondition, kernel, launch, a, b, c, d, found)) {
        ++unmet;
        continue;
      }
      ++met;
      INFO("seed ", seed, " with ", a, ", ", b, ", ", c, ", ", d);
      REQUIRE(interpret(wide, kernel, launch, a, b, c, d, wanted) == "");
      REQUIRE(interpret(narrow, kernel, launch, a, b, c, d, found) == "");
      REQUIRE(found.download() == wanted.download());
    }
  }
  CHECK(met > unmet / 2);
  CHECK(unmet > 0);
}

/// How a kernel over two arrays of `n` elements and a `Var<usize>` of 100 is computed.
enum class Outcome { narrow, mixed, wide };

template <class Body>
Outcome outcome(u64 n, Body body) {
  const Kernel kernel{"k", body};
  const Buffer<u32> in = checker().empty<u32>(n), out = checker().empty<u32>(n);
  Precondition precondition;
  const ir::Function narrow = lower_until_narrow(trace(kernel, cover(n), 100, in, out), precondition);
  if (!meets(precondition, kernel, cover(n), 100, in, out)) return Outcome::wide;
  const ir::Function live = ir::remove_dead_code(narrow);
  for (u32 id = 0; id < live.value_count(); ++id) {
    if (ir::narrowing::is_64_bit_index(live.type({id})) && !live.is_constant({id})) return Outcome::mixed;
  }
  return Outcome::narrow;
}

TEST_CASE("the usual ways to index need no 64-bit arithmetic") {
  constexpr u64 n = 1'000'000;
  CHECK(outcome(n, [](Var<usize> width, Array<const u32> in, Array<u32> out) {
          const Var<usize> row = absolute_pos() / width, column = absolute_pos() % width;
          out[row * width + column] = in[(row - 1) * width + column - 1] + in[in.size() - 1 - absolute_pos()];
        }) == Outcome::narrow);
  CHECK(outcome(n, [](Var<usize> width, Array<const u32> in, Array<u32> out) {
          const Var<usize> image = absolute_pos() / in.size(), pixel = absolute_pos() - image * in.size();
          const Var<usize> row = pixel / width, column = pixel - row * width;
          out[image] = in[row] + in[column / 3];
        }) == Outcome::narrow);
  CHECK(outcome(n, [](Var<usize>, Array<const u32> in, Array<u32> out) {
          Var<usize> i = absolute_pos();
          while_([&] { return i < out.size(); },
                 [&] {
                   out[i] = in[in[i]] + in[cast<i32>(in[i])];
                   i += cube_count() * cube_dim();
                 });
        }) == Outcome::narrow);
  CHECK(outcome(n, [](Var<usize> width, Array<const u32> in, Array<u32> out) {
          Var<usize> at = absolute_pos(), found, best;
          for (const auto k : range(width).reverse()) {
            if_(in[at] > in[best], [&] { best = k, ++found; });
            at += width;
          }
          out[found] = cast<u32>(best);
        }) == Outcome::narrow);
  CHECK(outcome(n, [](Var<usize>, Array<const u32> in, Array<u32> out) {
          Var<usize> low, high = in.size();
          while_([&] { return low < high; },
                 [&] {
                   const auto middle = (low + high) / 2;
                   if_(in[middle] < unit_pos(), [&] { low = middle + 1; }).else_([&] { high = middle; });
                 });
          out[low] = 1;
        }) == Outcome::narrow);
  CHECK(outcome(n, [](Var<usize> width, Array<const u32> in, Array<u32> out) {
          for (const auto i : range(0, in.size(), width)) {
            for (const auto k : range(min(i + width, in.size()) - i)) out[k] += in[i + k];
          }
          const auto begin = absolute_pos() * width;
          const Slice<const u32> row = in.slice(begin, min(begin + width, in.size()));
          for (const auto k : range(row.size())) out.view({out.size() / width, width})(cube_pos(), k) = row[k];
        }) == Outcome::narrow);
}

TEST_CASE("a product takes the wide variant once a launch can make it outgrow 32 bits") {
  const auto resample = [](Var<usize>, Array<const u32> in, Array<u32> out) {
    if_(absolute_pos() < out.size(), [&] { out[absolute_pos()] = in[absolute_pos() * in.size() / out.size()]; });
  };
  CHECK(outcome(65'536, resample) == Outcome::narrow);
  CHECK(outcome(65'537, resample) == Outcome::wide);
}

TEST_CASE("what no launch could bound keeps its 64 bits within the narrow variant") {
  CHECK(outcome(1000, [](Var<usize> width, Array<const u32> in, Array<u32> out) {
          out[0] = in[in[absolute_pos()] * width];
        }) == Outcome::mixed);
  CHECK(outcome(1000, [](Var<usize>, Array<const u32>, Array<u32> out) {
          out[absolute_pos() * 0x9e3779b97f4a7c15 >> 56] = 1;
        }) == Outcome::mixed);
}

TEST_CASE("wide_usize keeps a small launch from being narrowed") {
  const auto index_type = [](KernelOptions options) {
    const Kernel clear{"clear", [](Array<u32> out) { out[absolute_pos()] = 0; }, options};
    return lower_verified(trace(clear, cover(8), checker().zeros<u32>(8))).index_type();
  };
  CHECK(index_type({}) == Scalar::u32);
  CHECK(index_type({.wide_usize = true}) == Scalar::u64);
}

TEST_CASE("a kernel that only indexes by its position costs a launch no test") {
  const Kernel copy{"copy", [](Array<const u32> in, Array<u32> out) { out[absolute_pos()] = in[absolute_pos() + 1]; }};
  Precondition precondition;
  lower_until_narrow(trace(copy, cover(8), checker().zeros<u32>(8), checker().zeros<u32>(8)), precondition);
  CHECK(precondition.requirements.empty());
}

}  // namespace
}  // namespace narrowing_tests
