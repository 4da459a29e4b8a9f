// Faults that are common in languages of this kind, and that the tests of each feature would not show.
#include <clocale>
#include <locale>

#include "language/probe.hpp"

using namespace cube;
using namespace testing;

namespace {
namespace pitfalls {

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 2, u16, std::conditional_t<sizeof(T) == 4, u32, u64>>;

template <class T>
BitsOf<T> bits_in(f64 value) {
  return std::bit_cast<BitsOf<T>>(T(value));
}

void check_literals() {
  probe([](Probe& p) {
    p.equal(p.opaque(2.0f) * 1234.5f, 2469);
    p.equal(p.opaque(2.0) * 1234.5e-20, 2469e-20);
    p.equal(p.opaque(1) + 1234567, 1234568);
  });
}

struct CommaForPoint : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return '.'; }
  std::string do_grouping() const override { return "\3"; }
};

}  // namespace pitfalls
}  // namespace

TEST_CASE("literals do not follow the locale of C++'s streams") {
  const std::locale before = std::locale::global({std::locale::classic(), new pitfalls::CommaForPoint});
  CHECK_NOTHROW(pitfalls::check_literals());
  std::locale::global(before);
}

TEST_CASE("literals do not follow the locale of the C library") {
  const std::string before = std::setlocale(LC_NUMERIC, nullptr);
  SKIP_UNLESS_INSTALLED(std::setlocale(LC_NUMERIC, "de_DE.UTF-8") != nullptr, "the locale de_DE.UTF-8");
  CHECK_NOTHROW(pitfalls::check_literals());
  std::setlocale(LC_NUMERIC, before.c_str());
}

TEST_CASE_TEMPLATE("literals that compare equal, or to nothing, stay apart by their bits", T, f16, bf16, f32, f64) {
  probe([](Probe& p) {
    using Bits = pitfalls::BitsOf<T>;
    const Bits sign = pitfalls::bits_in<T>(-0.0), infinity = pitfalls::bits_in<T>(INFINITY);
    const Bits pairs[][2] = {{0, sign}, {Bits(infinity + 1), Bits(infinity + 2)}, {Bits(~sign), Bits(~Bits{0})}};
    for (const auto& [a, b] : pairs) {
      for (const bool first : {true, false})
        p.equal(bit_cast<Bits>(select(p.opaque(first), std::bit_cast<T>(a), std::bit_cast<T>(b))), first ? a : b);
    }
  });
}

TEST_CASE_TEMPLATE("the identities of integers are not applied to floats", T, f16, bf16, f32, f64) {
  const auto body = [](Probe& p) {
    const auto opaque = [&](f64 value) { return Var<T>(bit_cast<T>(p.opaque(pitfalls::bits_in<T>(value)))); };
    const Var<T> zero = opaque(0), minus_zero = opaque(-0.0), infinity = opaque(INFINITY), nan = opaque(NAN);
    p.near(minus_zero + 0, 0.0, 0);
    p.near(0 - zero, 0.0, 0);
    p.near(opaque(-3) * 0, -0.0, 0);
    p.near(infinity * 0, NAN, 0);
    // NOLINTBEGIN(misc-redundant-expression)
    p.near(infinity - infinity, NAN, 0);
    p.near(zero / zero, NAN, 0);
    p.equal(nan == nan, false);
    p.equal(nan <= nan, false);
    // NOLINTEND(misc-redundant-expression)
    p.equal(!(nan < zero), true);
    // Each step is rounded to its own type, though a wider one would keep the 1.
    const Var<T> large = opaque(std::same_as<T, f16>    ? 0x1p11
                                : std::same_as<T, bf16> ? 0x1p8
                                : sizeof(T) == 4        ? 0x1p24
                                                        : 0x1p53);
    p.near(large + 1 - large, 0.0, 0);
  };
  probe(body, {.fuse = false});
}

TEST_CASE("a plane operation is not merged with an identical one across a branch") {
  const auto body = [](Array<u32> a) {
    const auto x = a[unit_pos()];
    Var<u32> digits = plane_min(x);
    if_(x > 3, [&] { digits = digits * 10 + plane_min(x); }).else_([&] { digits = digits * 10 + plane_min(x); });
    exit_if(x == 1);
    a[unit_pos()] = digits * 10 + plane_min(x);
  };
  const u32 plane = device_plane_dim();
  for (const u32 units : {11U, plane}) {
    std::vector<u32> want = {1, 112, 112};
    for (u32 unit = 3; unit < units; ++unit) want.push_back(unit < plane ? 142 : (unit / plane * plane + 1) * 111);
    CHECK(run_on(iota<u32>(units, 1), body, {}, {.units = units}) == want);
  }
}

TEST_CASE_TEMPLATE("a 16-bit atomic sum leaves the other half of its word alone, in both memories", T, f16, bf16) {
  const auto body = [](Array<T> a) {
    const SharedMemory<T> copy(6);
    if_(unit_pos() < 6, [&] { copy[unit_pos()] = a[unit_pos()]; });
    sync_cube();
    for (const Slice<T>& memory : {Slice<T>(a), Slice<T>(copy)}) {
      atomic_add(memory[0], -1);
      atomic_sub(memory[3], -2);
      atomic_add(memory[4 + unit_pos() % 2], 1);
    }
    sync_cube();
    if_(unit_pos() < 6, [&] { a[6 + unit_pos()] = copy[unit_pos()]; });
  };
  // Adding zero to a neighbour would turn its -0 into +0.
  std::vector<T> given = {T(5), T(-0.0), T(-0.0), T(-5), T(1), T(NAN)};
  given.resize(12);
  const std::vector<T> got = run_on(given, body, {}, {.units = 40});
  for (const std::size_t first : {0, 6}) {
    std::size_t at = first;
    for (const f64 want : {-35.0, -0.0, -0.0, 75.0, 21.0}) CHECK(got[at++].bits() == T(want).bits());
    CHECK(std::isnan(f32(got[at])));
  }
}

TEST_CASE_TEMPLATE("float atomics in shared memory tell zeros apart, order negative numbers and pass over NaN", T, f32,
                   f64) {
  probe([](Probe& p) {
    const SharedMemory<T> cell(1);
    const auto check = [&](T before, T after, const auto& update) {
      cell[0] = p.opaque(before);
      p.equal(update(), before);
      p.equal(cell[0], after);
    };
    const T nan = NAN, minus_zero = -0.0;
    check(-1, -2, [&] { return atomic_min(cell[0], -2); });
    check(-2, -1, [&] { return atomic_max(cell[0], -1); });
    check(0, minus_zero, [&] { return atomic_min(cell[0], minus_zero); });
    check(minus_zero, 0, [&] { return atomic_max(cell[0], 0); });
    check(nan, 3, [&] { return atomic_min(cell[0], 3); });
    check(3, 3, [&] { return atomic_max(cell[0], nan); });
    check(nan, nan, [&] { return atomic_add(cell[0], 1); });
    check(minus_zero, minus_zero, [&] { return atomic_compare_exchange(cell[0], 0, 7); });
    check(nan, 7, [&] { return atomic_compare_exchange(cell[0], nan, 7); });
  });
}

TEST_CASE("an atomic past a slice of shared memory touches nothing") {
  const auto body = [](Probe& p) {
    const SharedMemory<u32> cells(4);
    for (const auto k : range(4)) cells[k] = 7;
    for (const int index : {-1, 1}) p.equal(atomic_exchange(cells.slice(1, 2)[p.opaque(index)], 1), 0);
    for (int k = 0; k < 4; ++k) p.equal(cells[k], 7);
  };
  probe(body, {.bounds = Bounds::mask});
  check_error<BoundsError>([&] { probe(body); }, {"pitfalls.cpp:", "index -1", "size 1"});
}
