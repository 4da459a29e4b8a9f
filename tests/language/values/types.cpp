// Which types mix, what a host number becomes beside a device value, and what each type's arithmetic gives.
#include "language/probe.hpp"

using namespace cube;
using namespace testing;

namespace {

template <class T>
Var<T> some();
template <class T, class X>
constexpr bool is_a = std::same_as<value_t<X>, T>;
template <class A, class B, class Sum>
constexpr bool mix_to = is_a<Sum, decltype(some<A>() + some<B>())>&& is_a<Sum, decltype(some<B>() + some<A>())>;

static_assert(mix_to<u8, u8, u8> && mix_to<u8, u32, u32> && mix_to<u32, usize, usize> && mix_to<usize, u64, u64>);
static_assert(mix_to<i8, i64, i64> && mix_to<u32, i64, i64> && mix_to<u8, i16, i16> && mix_to<f32, f64, f64>);
static_assert(mix_to<Vector<u8, 4>, u32, Vector<u32, 4>> && mix_to<Vector<f32>, f32, Vector<f32>>);

static_assert(is_a<f32, decltype(some<f32>() * 0.5)>);
static_assert(is_a<f32, decltype(2 * some<f32>())>);
static_assert(is_a<u8, decltype(some<u8>() + 1ull)> && is_a<usize, decltype(some<usize>() - 1)>);
static_assert(is_a<bool, decltype(some<i8>() < some<u64>())>);
static_assert(is_a<Vector<bool, 2>, decltype(some<Vector<f32, 2>>() == 1)>);

static_assert(is_a<u8, decltype(some<u8>() << some<i64>())> && is_a<u64, decltype(1ull << some<u8>())>);
static_assert(is_a<u32, decltype(1u << some<u64>())> && is_a<u64, decltype(1 << some<u64>())>);
static_assert(is_a<u32, decltype(1 << some<u8>())> && is_a<i32, decltype(1 << some<i16>())>);
static_assert(is_a<usize, decltype(1 << some<usize>())>);

static_assert(is_a<u32, decltype(select(some<bool>(), 1u, 0u))> && is_a<i32, decltype(select(some<bool>(), 1, 0))>);
static_assert(is_a<f32, decltype(select(some<bool>(), some<f32>(), 0))>);
static_assert(is_a<Vector<i16, 4>, decltype(cast<i16>(some<Vector<f32, 4>>()))>);

static_assert(is_a<f32, Var<f32>> && is_a<Vector<f32, 4>, const Vector<f32, 4>&>);
static_assert(std::same_as<scalar_t<Vector<u8, 16>>, u8> && std::same_as<scalar_t<Var<usize>>, usize>);

}  // namespace

TEST_CASE("a narrower device value widens without loss") {
  probe([](Probe& p) {
    p.equal(p.opaque<u8>(200) + p.opaque<u32>(100), 300);
    p.equal(p.opaque<i8>(-100) * p.opaque<i64>(1LL << 40), -100 * (1LL << 40));
    p.equal(p.opaque<u32>(0xffffffff) + p.opaque<i64>(-1), 0xfffffffe);
    p.equal(p.opaque<u8>(255) - p.opaque<i16>(256), -1);
    p.equal(p.data.size() + p.opaque<u64>(1ULL << 40), (1ULL << 40) + 8);
    p.equal(p.opaque(0.1f) + p.opaque(0.1), 0.1f + 0.1);
    const Var<i64> wide = p.opaque<i8>(-3);
    p.equal(wide, -3);
  });
}

TEST_CASE("narrow integers are not promoted, and integers wrap") {
  probe([](Probe& p) {
    const Var<u8> byte = p.opaque<u8>(200);
    p.equal(byte + byte, 144);
    p.equal((byte + byte) / 2, 72);
    p.equal((byte << 1) >> 1, 72);
    p.equal(~byte, 55);
    p.equal(-byte, 56);
    p.equal(p.opaque<i16>(32767) + 1 < 0, true);
    p.equal(p.opaque(INT32_MAX) + 1 < 0, true);
    p.equal(p.opaque(INT32_MIN) / p.opaque(-1), INT32_MIN);
    p.equal(p.opaque(-7) / 2, -7 / 2);
    p.equal(p.opaque(-7) % 2, -7 % 2);
  });
}

TEST_CASE("integers of any types compare by value") {
  probe([](Probe& p) {
    const auto compare = [&](const auto& low, const auto& high) {
      p.equal(low < high, true);
      p.equal(high <= low, false);
      p.equal(high > low, true);
      p.equal(low >= high, false);
      p.equal(low == high, false);
      p.equal(high != low, true);
    };
    compare(p.opaque(-1), p.opaque(0xffffffffu));
    compare(p.opaque<i8>(-1), p.opaque(~u64{0}));
    compare(p.opaque<u8>(5), p.opaque<i8>(6));
    compare(p.opaque<u8>(255), 256);
    compare(-1, p.opaque(0xffffffffu));
    compare(p.data.size(), 1LL << 32 | 1);
    p.equal(p.opaque<i64>(7) == p.opaque<u64>(7), true);
    p.equal(p.opaque(true) == true, true);
    p.equal(p.opaque(true) != p.opaque(false), true);
  });
}

TEST_CASE("a host number takes the type beside it") {
  enum { tile = 16 };
  probe([](Probe& p) {
    p.equal(p.opaque(3.0f) * 0.1, 3.0f * 0.1f);
    p.equal(p.opaque(3.0) * 0.1, 3.0 * 0.1);
    p.equal(1 / p.opaque(4.0f), 0.25f);
    p.equal(p.opaque(0.1f) == 0.1, true);
    p.equal(p.opaque<u8>(250) + 10LL, 4);
    p.equal(p.opaque(2u) * tile + 'a', 32 + 'a');
    p.equal(p.opaque<u8>(0xff) & ~3, 0xfc);
    p.equal(p.opaque(~u64{0}) & ~3, ~u64{3});
    p.equal(~3 | p.opaque(1u), 0xfffffffd);
    p.equal(p.opaque<u16>(1) ^ -1, 0xfffe);
    p.equal((p.data.size() + 3) & ~std::size_t{3}, 8);
  });
}

TEST_CASE("a shift takes a count of any type, and gives zero or the sign past the width") {
  probe([](Probe& p) {
    p.equal(1ull << p.opaque<u8>(40), 1ull << 40);
    p.equal(1 << p.opaque<u8>(20), 1 << 20);
    p.equal(1 << p.opaque<u64>(40), 1ull << 40);
    p.equal(1u << p.opaque<u64>(40), 0);
    p.equal(p.opaque(1u) << p.opaque<u64>(1ull << 32 | 1), 0);
    p.equal(p.opaque<u8>(1) << p.opaque(8), 0);
    p.equal(p.opaque(-8) >> p.opaque(1), -4);
    p.equal(p.opaque(-8) >> p.opaque(32), -1);
    p.equal(p.data.size() >> 40, 0);
  });
}

TEST_CASE("literals keep their digits, sign and bits") {
  probe([](Probe& p) {
    using Limits = std::numeric_limits<f32>;
    const auto bits_of = [&](f32 literal) { return bit_cast<u32>(select(p.opaque(true), literal, p.opaque(1.0f))); };
    for (const f32 literal : {-0.0f, 0.1f, 16777215.0f, Limits::denorm_min(), Limits::max(), Limits::infinity(),
                              -Limits::infinity(), std::bit_cast<f32>(0xffc01234), Limits::signaling_NaN()}) {
      p.equal(bits_of(literal), std::bit_cast<u32>(literal));
    }
    p.equal(p.opaque(1.0) * 0.1234567890123456789, 0.1234567890123456789);
    p.equal(p.opaque<i64>(0) + INT64_MIN, INT64_MIN);
    p.equal(p.opaque<u64>(0) + UINT64_MAX, UINT64_MAX);
    p.equal(p.opaque(0) + INT32_MIN, INT32_MIN);
  });
}

TEST_CASE("cast converts a value, and bit_cast keeps the bits") {
  probe([](Probe& p) {
    p.equal(cast<u8>(p.opaque(-1)), 255);
    p.equal(cast<u64>(p.opaque<i8>(-1)), UINT64_MAX);
    p.equal(cast<i32>(p.opaque(-2.9f)), -2);
    p.equal(cast<u8>(p.opaque(300.0f)), 255);
    p.equal(cast<u32>(p.opaque(-5.0)), 0);
    p.equal(cast<i64>(p.opaque(std::numeric_limits<f32>::quiet_NaN())), 0);
    p.equal(cast<bool>(p.opaque(256)), true);
    p.equal(cast<bool>(p.opaque(0.25f)), true);
    p.equal(cast<f32>(p.opaque(true)), 1.0f);
    p.equal(cast<f32>(p.data.size()), 8.0f);
    p.equal(cast<usize>(p.opaque(3.5f)), 3);
    p.equal(cast<u32>(-1), 0xffffffff);
    p.equal(bit_cast<u32>(p.opaque(1.0f)), 0x3f800000);
    p.equal(bit_cast<i8>(p.opaque<u8>(0x80)), -128);
  });
}

TEST_CASE("without fuse, a product is rounded before it is added") {
  const f32 near_one = 1 + 0x1p-12f;
  probe(
      [&](Probe& p) {
        const Var<f32> x = p.opaque(near_one), minus_one = p.opaque(-1.0f);
        p.equal(x * x + minus_one, 0x1p-11f);
        p.equal(fma(x, x, minus_one), 0x1p-11f + 0x1p-24f);
      },
      {.fuse = false});
}
