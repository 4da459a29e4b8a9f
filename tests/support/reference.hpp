// What each lane-wise op should give, written in plain typed C++ and sharing nothing with cube's evaluator.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cube/ir/op.hpp>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "support/reference_small_floats.hpp"

namespace testing::reference {

using namespace cube;
using cube::detail::Scalar;
using cube::ir::Op;

inline constexpr Scalar all_types[] = {Scalar::boolean, Scalar::i8,  Scalar::i16,  Scalar::i32,  Scalar::i64,
                                       Scalar::u8,      Scalar::u16, Scalar::u32,  Scalar::u64,  Scalar::f32,
                                       Scalar::f64,     Scalar::f16, Scalar::bf16, Scalar::e4m3, Scalar::e5m2};

/// Calls `visit` with a zero of the type, which is not a small float.
template <class Visit>
auto with_type(Scalar type, const Visit& visit) {
  switch (type) {
    case Scalar::boolean: return visit(false);
    case Scalar::i8: return visit(i8{});
    case Scalar::i16: return visit(i16{});
    case Scalar::i32: return visit(i32{});
    case Scalar::i64: return visit(i64{});
    case Scalar::u8: return visit(u8{});
    case Scalar::u16: return visit(u16{});
    case Scalar::u32: return visit(u32{});
    case Scalar::u64: return visit(u64{});
    case Scalar::f32: return visit(f32{});
    default: return visit(f64{});
  }
}

template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, u32, u64>;

template <class T>
u64 pack(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<Bits<T>>(value);
  } else {
    return static_cast<u64>(+value);
  }
}

template <class T>
T unpack(u64 bits) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<T>(static_cast<Bits<T>>(bits));
  } else {
    return static_cast<T>(bits);
  }
}

inline bool is_nan(Scalar type, u64 bits) {
  if (is_small_float(type)) return std::isnan(SmallFormat(type).decode(bits));
  return type == Scalar::f32 ? std::isnan(unpack<f32>(bits)) : type == Scalar::f64 && std::isnan(unpack<f64>(bits));
}

template <class To, class From>
To convert(From x) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    if (std::isnan(x)) return 0;
    if (static_cast<long double>(x) >= Limits::max()) return Limits::max();
    if (static_cast<long double>(x) <= Limits::min()) return Limits::min();
  }
  return static_cast<To>(x);
}

template <class T>
u64 integer(Op op, T a, T b, u32 count) {
  using U = std::make_unsigned_t<T>;
  using Limits = std::numeric_limits<T>;
  __extension__ using Wide = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
  constexpr u32 width = 8 * sizeof(T);
  const auto wrap = [](auto x) { return pack(static_cast<T>(x)); };
  const auto reversed = [&](u32 group) {
    u64 out = 0;
    for (u32 bit = 0; bit < width; ++bit)
      out |= (pack(a) >> bit & 1) << (width - group - bit / group * group + bit % group);
    return wrap(out);
  };
  T exact{};
  switch (op) {
    case Op::add: return wrap(Wide{a} + b);
    case Op::sub: return wrap(Wide{a} - b);
    case Op::mul: return wrap(Wide{a} * b);
    case Op::div: return b == 0 ? 0 : wrap(Wide{a} / b);
    case Op::rem: return b == 0 ? 0 : wrap(Wide{a} % b);
    case Op::neg: return wrap(-Wide{a});
    case Op::abs: return wrap(a > 0 ? Wide{a} : -Wide{a});
    case Op::min: return pack(std::min(a, b));
    case Op::max: return pack(std::max(a, b));
    case Op::bit_and: return wrap(a & b);
    case Op::bit_or: return wrap(a | b);
    case Op::bit_xor: return wrap(a ^ b);
    case Op::bit_not: return wrap(~a);
    case Op::shl: return count < width ? wrap(pack(a) << count) : 0;
    case Op::shr: return wrap(Wide{a} >> std::min(count, 64U));
    case Op::rotl: return wrap(std::rotl(static_cast<U>(a), static_cast<int>(count % width)));
    case Op::mul_hi: return wrap(Wide{a} * b >> width);
    case Op::saturating_add:
      return pack(!__builtin_add_overflow(a, b, &exact) ? exact : b > 0 ? Limits::max() : Limits::min());
    case Op::saturating_sub:
      return pack(!__builtin_sub_overflow(a, b, &exact) ? exact : b > 0 ? Limits::min() : Limits::max());
    case Op::reverse_bits: return reversed(1);
    case Op::byteswap: return reversed(8);
    case Op::popcount: return std::popcount(static_cast<U>(a));
    case Op::countl_zero: return std::countl_zero(static_cast<U>(a));
    case Op::countr_zero: return std::countr_zero(static_cast<U>(a));
    default: throw std::logic_error("no integer reference");
  }
}

template <class A, class B>
u32 dot_bytes(u64 a, u64 b, u64 c) {
  const auto left = std::bit_cast<std::array<A, 4>>(static_cast<u32>(a));
  const auto right = std::bit_cast<std::array<B, 4>>(static_cast<u32>(b));
  return static_cast<u32>(c) + static_cast<u32>(std::inner_product(left.begin(), left.end(), right.begin(), 0));
}

/// The inexact functions are computed in long double.
template <class T>
u64 real(Op op, T a, T b, T c, i32 exponent) {
  const long double x = a, y = b;
  const auto rounded = [](long double value) { return pack(static_cast<T>(value)); };
  const auto extreme = [&](bool greatest) {
    if (a == b) return pack(std::signbit(a) == greatest ? b : a);
    return pack(std::isnan(a) || (greatest ? b > a : b < a) ? b : a);
  };
  // clang-format off
  switch (op) {
    case Op::add: return pack(a + b);
    case Op::sub: return pack(a - b);
    case Op::mul: return pack(a * b);
    case Op::div: return pack(a / b);
    case Op::neg: return pack(-a);
    case Op::min: return extreme(false);
    case Op::max: return extreme(true);
    case Op::fma: return pack(std::fma(a, b, c));
    case Op::ldexp: return pack(std::ldexp(a, exponent));
    case Op::rsqrt: return rounded(1 / std::sqrt(x));
#define EXACT(name, ...) case Op::name: return pack(std::name(__VA_ARGS__));
#define CLOSE(name, ...) case Op::name: return rounded(std::name(__VA_ARGS__));
    EXACT(abs, a) EXACT(sqrt, a) EXACT(floor, a) EXACT(ceil, a) EXACT(trunc, a) EXACT(round, a) EXACT(rint, a)
    EXACT(copysign, a, b) EXACT(fmod, a, b) EXACT(remainder, a, b)
    EXACT(isnan, a) EXACT(isinf, a) EXACT(isfinite, a) EXACT(signbit, a)
    CLOSE(cbrt, x) CLOSE(hypot, x, y) CLOSE(pow, x, y) CLOSE(exp, x) CLOSE(exp2, x) CLOSE(expm1, x)
    CLOSE(log, x) CLOSE(log2, x) CLOSE(log10, x) CLOSE(log1p, x) CLOSE(sin, x) CLOSE(cos, x) CLOSE(tan, x)
    CLOSE(asin, x) CLOSE(acos, x) CLOSE(atan, x) CLOSE(atan2, x, y) CLOSE(sinh, x) CLOSE(cosh, x) CLOSE(tanh, x)
    CLOSE(asinh, x) CLOSE(acosh, x) CLOSE(atanh, x) CLOSE(erf, x) CLOSE(erfc, x) CLOSE(tgamma, x) CLOSE(lgamma, x)
#undef EXACT
#undef CLOSE
    default: throw std::logic_error("no float reference");
  }
  // clang-format on
}

/// Operands and result are bits: integers extended by their sign, floats as they are stored.
inline u64 compute(Op op, Scalar type, Scalar result, u64 a, u64 b = 0, u64 c = 0) {
  if (op == Op::select) return a != 0 ? b : c;
  if (op == Op::bit_cast && is_small_float(result)) return a & (2 * SmallFormat(result).sign() - 1);
  if (op == Op::bit_cast) return with_type(result, [&]<class To>(To) { return pack(unpack<To>(a)); });
  if (is_small_float(type)) {
    // An f64 has more than twice their digits, so rounding its result again does no harm, except in an fma.
    const SmallFormat format(type);
    if (op == Op::fma) return format.fma(a, b, c);
    const u64 wide = compute(op, Scalar::f64, result == type ? Scalar::f64 : result, pack(format.decode(a)),
                             op == Op::ldexp ? b : pack(format.decode(b)));
    return result == type ? format.encode(unpack<f64>(wide)) : wide;
  }
  return with_type(type, [&]<class T>(T) -> u64 {
    const T x = unpack<T>(a), y = unpack<T>(b);
    if (is_small_float(result)) return SmallFormat(result).encode(x);
    switch (op) {
      case Op::cast: return with_type(result, [&]<class To>(To) { return pack(convert<To>(x)); });
      case Op::equal: return x == y;
      case Op::not_equal: return x != y;
      case Op::less: return x < y;
      case Op::less_equal: return x <= y;
      default: break;
    }
    if constexpr (std::is_same_v<T, bool>) {
      return op == Op::bit_and ? x && y : op == Op::bit_or ? x || y : op == Op::bit_xor ? x != y : !x;
    } else if constexpr (std::is_integral_v<T>) {
      if (op == Op::dot4_uu) return pack(static_cast<T>(dot_bytes<u8, u8>(a, b, c)));
      if (op == Op::dot4_us) return pack(static_cast<T>(dot_bytes<u8, i8>(a, b, c)));
      if (op == Op::dot4_ss) return pack(static_cast<T>(dot_bytes<i8, i8>(a, b, c)));
      return integer(op, x, y, static_cast<u32>(b));
    } else {
      return real(op, x, y, unpack<T>(c), static_cast<i32>(b));
    }
  });
}

inline std::vector<u64> small_edge_values(const SmallFormat& format) {
  std::vector<u64> values = {1, format.least_normal(), format.largest(), format.largest() + 1, format.encode(1) + 1};
  for (const double value : {0.0, 1.0, 0.1, 0.5, 2.5, 255.5, 0x1p15, 0x1p31, 0x1p32, 0x1p63, 0x1p64}) {
    if (format.encode(value) < format.largest()) values.push_back(format.encode(value));
  }
  for (std::size_t i = values.size(); i-- > 0;) values.push_back(values[i] | format.sign());
  values.push_back(format.nan());
  return values;
}

/// Whether it is a subnormal number of a type that is not among those that keep them.
inline bool may_flush(detail::ScalarSet subnormal_types, Scalar type, u64 bits) {
  if (!is_float(type) || subnormal_types.contains(type)) return false;
  const f64 value = std::bit_cast<f64>(detail::Number::from_bits(type, bits).bits_as(Scalar::f64));
  return value != 0 && std::abs(value) < (type == Scalar::f64 ? 0x1p-1022 : 0x1p-126);
}

/// The values at which ops tend to go wrong.
inline std::vector<u64> edge_values(Scalar type) {
  if (is_small_float(type)) return small_edge_values(SmallFormat(type));
  return with_type(type, []<class T>(T) {
    using Limits = std::numeric_limits<T>;
    std::vector<u64> values;
    if constexpr (std::is_same_v<T, bool>) {
      values = {0, 1};
    } else if constexpr (std::is_integral_v<T>) {
      constexpr u64 width = 8 * sizeof(T), top = u64{1} << (width - 1);
      for (const u64 bits : {u64{0}, u64{1}, u64{2}, u64{7}, width - 1, width, ~u64{0}, ~u64{0} - 6, top - 1, top,
                             top + 1, u64{0x0123456789abcdef}, u64{0x8000008001000001}}) {
        values.push_back(pack(static_cast<T>(bits)));
      }
    } else {
      for (const T value :
           {T{0}, T{1}, T(0.1), T(0.5), T(2.5), T(255.5), T(1e9 + 0.75), T(0x1p31), T(0x1p32), T(0x1p63), T(0x1p64),
            Limits::denorm_min(), Limits::min(), Limits::max(), Limits::infinity()}) {
        values.insert(values.end(), {pack(value), pack(-value)});
      }
      values.push_back(pack(Limits::quiet_NaN()));
    }
    return values;
  });
}

}  // namespace testing::reference
