// Each function of math and of bits is the one that its name promises, on scalars and on vectors.
#include <algorithm>

#include "language/probe.hpp"

using namespace cube;
using namespace testing;

namespace {

/// `x` and `y` are vectors of the host's `xs` and `ys`. The first lane is checked as a scalar, the second in its
/// vector.
#define SAME_AS_HOST(tolerance, device_expression, host_expression)                                      \
  {                                                                                                      \
    const auto on_host = []([[maybe_unused]] double x, [[maybe_unused]] double y) -> double {            \
      return host_expression;                                                                            \
    };                                                                                                   \
    const auto on_scalars = []([[maybe_unused]] const Var<f32>& x, [[maybe_unused]] const Var<f32>& y) { \
      return device_expression;                                                                          \
    };                                                                                                   \
    p.label = #device_expression;                                                                        \
    p.near(on_scalars(x[0], y[0]), on_host(xs[0], ys[0]), tolerance);                                    \
    p.near((device_expression)[1], on_host(xs[1], ys[1]), tolerance);                                    \
  }
#define LIKE_CMATH(call) SAME_AS_HOST(tolerance, call, std::call)
#define EXACTLY_CMATH(call) SAME_AS_HOST(0, call, std::call)

void check_approximations(Probe& p, double tolerance) {
  const f32 xs[] = {0.25f, 0.8125f}, ys[] = {1.5f, 3.25f};
  const Vector<f32, 2> x{p.opaque(xs[0]), p.opaque(xs[1])}, y{p.opaque(ys[0]), p.opaque(ys[1])};
  // clang-format off
  LIKE_CMATH(sqrt(y))  LIKE_CMATH(cbrt(y))  LIKE_CMATH(pow(x, y)) LIKE_CMATH(hypot(x, y)) LIKE_CMATH(atan2(x, y))
  LIKE_CMATH(exp(y))   LIKE_CMATH(exp2(y))  LIKE_CMATH(expm1(x))
  LIKE_CMATH(log(y))   LIKE_CMATH(log2(y))  LIKE_CMATH(log10(y))  LIKE_CMATH(log1p(x))
  LIKE_CMATH(sin(x))   LIKE_CMATH(cos(x))   LIKE_CMATH(tan(x))
  LIKE_CMATH(asin(x))  LIKE_CMATH(acos(x))  LIKE_CMATH(atan(y))
  LIKE_CMATH(sinh(y))  LIKE_CMATH(cosh(y))  LIKE_CMATH(tanh(x))
  LIKE_CMATH(asinh(y)) LIKE_CMATH(acosh(y)) LIKE_CMATH(atanh(x))
  LIKE_CMATH(erf(x))   LIKE_CMATH(erfc(x))  LIKE_CMATH(tgamma(y)) LIKE_CMATH(lgamma(y))
  SAME_AS_HOST(tolerance, rsqrt(y), 1 / std::sqrt(y))
  SAME_AS_HOST(tolerance, x / y, x / y)
  // clang-format on
}

}  // namespace

TEST_CASE("the transcendental functions agree with <cmath>") {
  probe([](Probe& p) { check_approximations(p, 2e-6); });
}

TEST_CASE("fast_math stays close") {
  probe([](Probe& p) { check_approximations(p, 1e-4); }, {.fast_math = true});
}

TEST_CASE("functions take scalars, doubles, and host numbers beside them") {
  probe([](Probe& p) {
    const Var<f32> x = p.opaque(0.75f);
    const Var<f64> y = p.opaque(1.25);
    p.near(exp(y), std::exp(1.25), 1e-14);
    p.near(atan2(x, y), std::atan2(0.75, 1.25), 1e-14);
    p.near(tanh(x), std::tanh(0.75), 2e-6);
    p.near(pow(x, 2), 0.5625, 2e-6);
    p.near(pow(2, x), std::pow(2, 0.75), 2e-6);
    p.equal(fma(x, 2, 1), 2.5f);
    p.equal(ldexp(x, p.opaque<i8>(-2)), 0.1875f);
    p.equal(clamp(x, 1, 2), 1.0f);
    p.equal(clamp(5, x, y), 1.25);
    p.equal(max(0, p.opaque(-3)), 0);
    p.equal(min(p.data.size(), p.opaque(3u)), 3);
    p.equal(abs(p.opaque<i8>(-5)), 5);
    p.equal(mod_floor(p.opaque(-7), 3), 2);
    p.equal(mod_floor(7, p.opaque(-3)), -2);
    p.equal(mod_floor(p.opaque(-6), 3), 0);
    p.equal(mod_floor(p.opaque(7u), 3), 1);
  });
}

TEST_CASE("the exact functions agree with <cmath> to the bit") {
  probe([](Probe& p) {
    const f32 xs[] = {-2.5f, 3.75f}, ys[] = {2, -1.5f};
    const Vector<f32, 2> x{p.opaque(xs[0]), p.opaque(xs[1])}, y{p.opaque(ys[0]), p.opaque(ys[1])};
    // clang-format off
    EXACTLY_CMATH(abs(x))     EXACTLY_CMATH(fabs(x))      EXACTLY_CMATH(copysign(x, y)) EXACTLY_CMATH(signbit(x))
    EXACTLY_CMATH(floor(x))   EXACTLY_CMATH(ceil(x))      EXACTLY_CMATH(trunc(x))       EXACTLY_CMATH(round(x))
    EXACTLY_CMATH(rint(x))    EXACTLY_CMATH(nearbyint(x)) EXACTLY_CMATH(fmod(x, y))     EXACTLY_CMATH(remainder(x, y))
    EXACTLY_CMATH(min(x, y))  EXACTLY_CMATH(max(x, y))    EXACTLY_CMATH(fmin(x, y))     EXACTLY_CMATH(fmax(x, y))
    EXACTLY_CMATH(fma(x, y, x)) EXACTLY_CMATH(ldexp(x, 3)) EXACTLY_CMATH(clamp(x, -1.0, 1.0))
    SAME_AS_HOST(0, mod_floor(x, y), x - y * std::floor(x / y))

    p.label = "";
    // clang-format on
    using Limits = std::numeric_limits<f32>;
    const Vector<f32, 4> odd{p.opaque(1.0f), p.opaque(Limits::quiet_NaN()), p.opaque(-Limits::infinity()), 0};
    p.lanes(isnan(odd), {false, true, false, false});
    p.lanes(isinf(odd), {false, false, true, false});
    p.lanes(isfinite(odd), {true, false, false, true});
    p.lanes(min(odd, 0.5), {0.5, 0.5, -Limits::infinity(), 0});
    p.lanes(max(0.5, odd), {1, 0.5, 0.5, 0.5});
  });
}

TEST_CASE("the functions on bits agree with <bit>") {
  probe([](Probe& p) {
    const u16 xs[] = {0, 0x0400, 0x1237, 0x7f00};
    const Vector<u16, 4> vector{p.opaque(xs[0]), p.opaque(xs[1]), p.opaque(xs[2]), p.opaque(xs[3])};
    const Var<u64> scalar = p.opaque(u64{0xfedc} << 20 | 3);
#define LIKE_BIT(name, ...)                                                                           \
  p.label = #name;                                                                                    \
  for (int k = 0; k < 4; ++k)                                                                         \
    p.equal(name(vector __VA_OPT__(, ) __VA_ARGS__)[k], std::name(xs[k] __VA_OPT__(, ) __VA_ARGS__)); \
  p.equal(name(scalar __VA_OPT__(, ) __VA_ARGS__), std::name((u64{0xfedc} << 20 | 3) __VA_OPT__(, ) __VA_ARGS__))
    LIKE_BIT(popcount);
    LIKE_BIT(countl_zero);
    LIKE_BIT(countr_zero);
    LIKE_BIT(countr_one);
    LIKE_BIT(bit_width);
    LIKE_BIT(has_single_bit);
    LIKE_BIT(bit_floor);
    LIKE_BIT(bit_ceil);
    LIKE_BIT(rotl, 37);
    LIKE_BIT(rotl, -3);
    LIKE_BIT(rotr, 5);
#undef LIKE_BIT
    p.label = "";
    p.lanes(countl_one(~vector), {16, 5, 3, 1});
    p.lanes(reverse_bits(vector), {0, 0x0020, 0xec48, 0x00fe});
    p.lanes(byteswap(vector), {0, 0x0004, 0x3712, 0x007f});
    p.lanes(mul_hi(vector, 0x100), {0, 0x04, 0x12, 0x7f});
    p.lanes(saturating_add(vector, 0xf000), {0xf000, 0xf400, 0xffff, 0xffff});
    p.lanes(saturating_sub(0x1000, vector), {0x1000, 0x0c00, 0, 0});
    p.equal(rotr(scalar, p.opaque<u8>(2)), std::rotr(u64{0xfedc} << 20 | 3, 2));
    p.equal(mul_hi(p.opaque(-2), 3), -1);
    p.equal(saturating_sub(p.opaque<i8>(-100), 100), -128);
  });
}

#undef SAME_AS_HOST
#undef LIKE_CMATH
#undef EXACTLY_CMATH

TEST_CASE("fast_math keeps whole powers of negative numbers") {
  const std::vector<f32> cubed = run_on<f32>({-2}, [](Array<f32> a) { a[0] = pow(a[0], 3); }, {.fast_math = true});
  CHECK(cubed[0] == doctest::Approx(-8));
}
