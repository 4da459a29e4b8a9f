// Floating-point arithmetic. Results are those of IEEE 754 wherever PTX specifies them. The .approx functions are
// computed accurately, so they lie within hardware's error bounds but may differ from it in the last bits, and a mul
// and an add are never fused, as ptxas may do when they carry no rounding modifier.
#include <cfenv>
#include <cmath>

#include "../parsing/decoder.hpp"

namespace simgpu::ptx {
namespace {

constexpr u64 nan_f32 = 0x7FFFFFFF;

// How operands are read and results written.
struct FloatModifiers {
  Type type;
  bool ftz, sat, relu;

  explicit FloatModifiers(Decoder& d) : type(d.type()), ftz(d.take("ftz")), sat(d.take("sat")), relu(d.take("relu")) {
    d.require(type == f32_type || type == f64_type || type.is_half());
    d.require((!relu || type.is_half()) && (!sat || type != f64_type));
    d.take("noftz");
  }

  double read(u64 bits) const { return to_double(ftz ? flush_subnormal(bits, type) : bits, type); }
  u64 write(double value) const {
    if (sat) value = saturate(value);
    if (relu && value <= 0) value = 0;
    const u64 bits = type == f64_type ? bits_of(value) : from_double(value, type);
    return ftz ? flush_subnormal(bits, type) : bits;
  }
};

// Applies f to the raw bits of each element of N operands.
template <int N, class F>
Op per_element(Decoder& d, Type t, F f) {
  const auto packed = [t, f](auto... x) -> u64 {
    return t.count == 1 ? f(x...) : (f(x...) & 0xFFFF) | f(x >> 16 ...) << 16;
  };
  if constexpr (N == 1)
    return lanewise(d, packed, t);
  else if constexpr (N == 2)
    return lanewise(d, packed, t, t);
  else
    return lanewise(d, packed, t, t, t);
}

// Computes in double and rounds the result to nearest.
template <int N, class F>
Op in_double(Decoder& d, FloatModifiers s, F f) {
  return per_element<N>(d, s.type, [s, f](auto... x) { return s.write(f(s.read(x)...)); });
}

// An IEEE operation on f32 or f64, done by the host in the instruction's rounding mode.
template <class F, class... Types>
Op ieee(Decoder& d, FloatModifiers s, F f, Types... types) {
  Op op;
  if (s.type == f64_type) {
    op = lanewise(
        d, [f](auto... x) { return bits_of(f(as_f64(x)...)); }, types...);
  } else if (!s.ftz && !s.sat) {
    const auto plain = [f](auto... x) {
      const float result = f(as_f32(x)...);
      return result == result ? bits_of(result) : nan_f32;
    };
    op = lanewise(d, plain, types...);
  } else {
    op = lanewise(
        d, [s, f](auto... x) { return s.write(f(float(s.read(x))...)); }, types...);
  }
  const Round round = d.rounding().value_or(Round::nearest_even);
  if (round == Round::nearest_even) return op;
  d.require(round != Round::nearest_away);
  const int mode = round == Round::zero ? FE_TOWARDZERO : round == Round::down ? FE_DOWNWARD : FE_UPWARD;
  return [op = std::move(op), mode](Warp& w, Mask lanes) {
    std::fesetround(mode);
    op(w, lanes);
    std::fesetround(FE_TONEAREST);
  };
}

// add, sub and mul. Sums of two halves are rounded twice, which is harmless as double is over twice as precise.
template <class F>
Op arithmetic(Decoder& d) {
  const FloatModifiers s(d);
  if (!s.type.is_half()) return ieee(d, s, F{}, s.type, s.type);
  d.take("rn");
  return in_double<2>(d, s, F{});
}

Op fma(Decoder& d) {
  const FloatModifiers s(d);
  if (!s.type.is_half())
    return ieee(
        d, s, [](auto a, auto b, auto c) { return std::fma(a, b, c); }, s.type, s.type, s.type);
  d.take("rn");
  return in_double<3>(d, s, [](double a, double b, double c) { return add_to_odd(a * b, c); });
}

Op div(Decoder& d) {
  const FloatModifiers s(d);
  d.require(!s.type.is_half());
  if (d.take("approx"))
    return in_double<2>(d, s, [](double a, double b) { return a * (std::abs(b) > 0x1p126 ? 0 / b : 1 / b); });
  d.take("full");
  return ieee(d, s, std::divides<>{}, s.type, s.type);
}

Op approximate(Decoder& d, FloatModifiers s, double (*f)(double)) {
  if (s.type != f64_type || !s.ftz) return in_double<1>(d, s, f);
  // The .ftz.f64 forms read and write only the upper 32 bits.
  const auto upper = [s, f](u64 a) {
    const double result = f(s.read(std::isnan(as_f64(a)) ? a : a & ~low_bits(32)));
    return std::isnan(result) ? nan_f32 << 32 : s.write(result) & ~low_bits(32);
  };
  return lanewise(d, upper, f64_type);
}

Op rcp(Decoder& d) {
  const FloatModifiers s(d);
  d.require(!s.type.is_half());
  if (d.take("approx")) return approximate(d, s, [](double a) { return 1 / a; });
  return ieee(
      d, s, [](auto a) { return 1 / a; }, s.type);
}

Op sqrt(Decoder& d) {
  const FloatModifiers s(d);
  d.require(!s.type.is_half());
  d.take("approx");
  return ieee(
      d, s, [](auto a) { return std::sqrt(a); }, s.type);
}

double reciprocal_root(double a) { return 1 / std::sqrt(a); }

template <double (*F)(double)>
Op transcendental(Decoder& d) {
  d.require(d.take("approx"));
  return approximate(d, FloatModifiers(d), F);
}

// abs and neg.
Op sign(Decoder& d) {
  const FloatModifiers s(d);
  return per_element<1>(d, s.type, [s, negate = d.opcode() == "neg"](u64 a) {
    const u64 bit = u64{1} << (s.type.bits - 1);
    if (s.type != f64_type && std::isnan(to_double(a, s.type))) return bit - 1;
    if (s.ftz) a = flush_subnormal(a, s.type);
    return negate ? a ^ bit : a & ~bit;
  });
}

Op copysign(Decoder& d) {
  const Type t = FloatModifiers(d).type;
  return lanewise(
      d, [rest = low_bits(t.bits - 1)](u64 a, u64 b) { return (a & ~rest) | (b & rest); }, t, t);
}

Op float_min_max(Decoder& d) {
  const FloatModifiers s(d);
  const bool max = d.opcode() == "max", keep_nan = d.take("NaN"), xorsign = d.take("xorsign");
  d.require(d.take("abs") == xorsign);
  return per_element<2>(d, s.type, [=](u64 x, u64 y) -> u64 {
    if (s.ftz) {
      x = flush_subnormal(x, s.type);
      y = flush_subnormal(y, s.type);
    }
    const u64 bit = u64{1} << (s.type.bits - 1), sign = xorsign ? (x ^ y) & bit : 0;
    if (xorsign) {
      x &= ~bit;
      y &= ~bit;
    }
    const double a = to_double(x, s.type), b = to_double(y, s.type);
    if (keep_nan ? std::isnan(a) || std::isnan(b) : std::isnan(a) && std::isnan(b)) return s.write(a + b);
    const bool a_is_less = a < b || (a == b && std::signbit(a));
    return (std::isnan(a) || (!std::isnan(b) && a_is_less == max) ? y : x) | sign;
  });
}

Op testp(Decoder& d) {
  const int test = d.must_choose({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Type t = FloatModifiers(d).type;
  const auto f = [=](u64 bits) -> u64 {
    const double a = to_double(bits, t);
    const bool finite = std::isfinite(a), nan = std::isnan(a),
               subnormal = a != 0 && to_double(flush_subnormal(bits, t), t) == 0;
    const bool results[] = {finite, !finite && !nan, !nan, nan, finite && !subnormal, subnormal};  // zero is normal
    return results[test];
  };
  return lanewise(d, f, t);
}

}  // namespace

Opcodes float_opcodes() {
  return {{"add", arithmetic<std::plus<>>},
          {"sub", arithmetic<std::minus<>>},
          {"mul", arithmetic<std::multiplies<>>},
          {"fma", fma},
          {"mad", fma},
          {"div", div},
          {"rcp", rcp},
          {"sqrt", sqrt},
          {"rsqrt", transcendental<reciprocal_root>},
          {"sin", transcendental<std::sin>},
          {"cos", transcendental<std::cos>},
          {"lg2", transcendental<std::log2>},
          {"ex2", transcendental<std::exp2>},
          {"tanh", transcendental<std::tanh>},
          {"abs", sign},
          {"neg", sign},
          {"copysign", copysign},
          {"min", float_min_max},
          {"max", float_min_max},
          {"testp", testp}};
}

}  // namespace simgpu::ptx
