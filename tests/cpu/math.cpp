// The accuracy of the inexact functions on a processor, against long double.
#include <cmath>
#include <limits>
#include <random>

#include "support/kernels.hpp"

using namespace cube;
using namespace testing;

namespace {

/// The edges, numbers of every size with subnormal ones among them, and numbers of everyday sizes.
template <class T>
std::vector<T> inputs(u32 seed) {
  using Limits = std::numeric_limits<T>;
  using Bits = std::conditional_t<sizeof(T) == 4, u32, u64>;
  const T edges[] = {
      0, 1, 2, 0.5, Limits::infinity(), Limits::quiet_NaN(), Limits::denorm_min(), Limits::min(), Limits::max()};
  constexpr std::size_t count = 2 * std::size(edges);
  std::vector<T> values;
  for (std::size_t i = 0; i < count * count; ++i) {
    const std::size_t k = seed == 1 ? i % count : i / count;
    values.push_back(k % 2 == 0 ? edges[k / 2] : -edges[k / 2]);
  }
  std::mt19937_64 random(seed);
  while (values.size() < 8192) {
    const T unit = static_cast<T>(random() >> 11) * static_cast<T>(0x1p-52) - 1;
    const T by_size[] = {
        unit, 8 * unit, 110 * unit, 760 * unit, std::bit_cast<T>(static_cast<Bits>(random())), unit * Limits::min()};
    values.push_back(by_size[random() % std::size(by_size)]);
  }
  return values;
}

template <class T>
long double ulps_between(T got, long double exact) {
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(rounded) || std::isnan(got)) return std::isnan(rounded) && std::isnan(got) ? 0 : INFINITY;
  if (std::isinf(rounded) || std::isinf(got)) return got == rounded ? 0 : INFINITY;
  if (exact == 0) return got == 0 && std::signbit(got) == std::signbit(rounded) ? 0 : INFINITY;
  const int exponent = std::max(std::ilogb(exact), std::numeric_limits<T>::min_exponent - 1);
  return std::abs(got - exact) / std::ldexp(1.0L, exponent - std::numeric_limits<T>::digits + 1);
}

// clang-format off
#define FUNCTIONS(X) \
  X(cbrt(x)) X(hypot(x, y)) X(pow(x, y)) X(exp(x)) X(exp2(x)) X(expm1(x)) X(log(x)) X(log2(x)) X(log10(x)) X(log1p(x)) \
  X(sin(x)) X(cos(x)) X(tan(x)) X(asin(x)) X(acos(x)) X(atan(x)) X(atan2(x, y)) X(sinh(x)) X(cosh(x)) X(tanh(x)) \
  X(asinh(x)) X(acosh(x)) X(atanh(x)) X(erf(x)) X(erfc(x)) X(tgamma(x)) X(lgamma(x)) X(rsqrt(x))
// clang-format on

long double rsqrt(long double x) { return 1 / std::sqrt(x); }

TEST_CASE_TEMPLATE("each function is within 4 ULP, with NaN, infinities and subnormal numbers", T, f32, f64) {
  const Kernel kernel{"functions", [](Array<const T> xs, Array<const T> ys, Tensor<T> out) {
                        const auto x = xs[absolute_pos()], y = ys[absolute_pos()];
                        u32 row = 0;
#define COMPUTE(call) out(row++, absolute_pos()) = call;
                        FUNCTIONS(COMPUTE)
#undef COMPUTE
                      }};
  using Reference = std::pair<const char*, long double (*)(long double, long double)>;
  using namespace std;
#define REFER(call) Reference{#call, [](long double x, [[maybe_unused]] long double y) -> long double { return call; }},
  const Reference references[] = {FUNCTIONS(REFER)};
#undef REFER
  const std::vector<T> xs = inputs<T>(1), ys = inputs<T>(2);
  const Buffer<T> out = device().empty<T>(std::size(references) * xs.size());
  device().launch(kernel, cover(xs.size()), device().upload(xs), device().upload(ys),
                  out.view({std::size(references), xs.size()}));
  const std::vector<T> got = out.download();
  const T* next = got.data();
  for (const Reference& reference : references) {
    long double worst = 0;
    std::size_t where = 0;
    for (std::size_t i = 0; i < xs.size(); ++i) {
      if (const long double error = ulps_between(*next++, reference.second(xs[i], ys[i])); error > worst)
        worst = error, where = i;
    }
    CHECK_MESSAGE(worst <= 4, std::string(reference.first), " at ", xs[where], ", ", ys[where]);
  }
}

TEST_CASE("under fast_math, exp2 and exp are as accurate as a GPU's, and give no subnormal numbers") {
  const Kernel kernel{"fast",
                      [](Array<const f32> xs, Tensor<f32> out) {
                        out(0, absolute_pos()) = exp2(xs[absolute_pos()]);
                        out(1, absolute_pos()) = exp(xs[absolute_pos()]);
                      },
                      {.fast_math = true}};
  const std::vector<f32> xs = inputs<f32>(1);
  const Buffer<f32> out = device().empty<f32>(2 * xs.size());
  device().launch(kernel, cover(xs.size()), device().upload(xs), out.view({2, xs.size()}));
  const std::vector<f32> got = out.download();
  const auto flushed = [](long double x) { return x < std::numeric_limits<f32>::min() ? 0 : x; };
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const long double x = xs[i];
    CAPTURE(x);
    CHECK(ulps_between(got[i], flushed(std::exp2(x))) <= 2);
    CHECK(ulps_between(got[xs.size() + i], flushed(std::exp(x))) <= 2 + 1.2 * std::fmin(std::abs(x), 100));
  }
}

}  // namespace
