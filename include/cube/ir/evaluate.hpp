// What each lane-wise op computes. The folder and the interpreter both use this, so they cannot disagree.
#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): for lgamma_r

#include <algorithm>
#include <bit>
#include <cmath>
#include <cube/core/error.hpp>
#include <cube/core/number.hpp>
#include <cube/ir/op.hpp>
#include <cube/ir/type.hpp>

namespace cube::ir {

/// `count` applications of one op, to elements in canonical form. Operands that the op lacks repeat the first.
struct Batch {
  Scalar operand_type;  ///< of the first operand
  Scalar result_type;
  std::size_t count;
  u64* out;
  const u64 *a, *b, *c;
};

namespace evaluation {

inline constexpr u64 f32_nan = 0x7fffffff;  // the one NaN that a GPU's f32 arithmetic gives

// Floats are classified by their bits, which is right even in a program built with -ffast-math.
constexpr u64 sign_bit(Scalar type) { return u64{1} << (bits_of(type) - 1); }
constexpr u64 infinity(Scalar type) {
  if (is_small_float(type)) return format_of(type).largest + 1;  // e4m3 has none, and this is its NaN.
  return type == Scalar::f32 ? 0x7f800000 : 0x7ff0000000000000;
}
constexpr u64 magnitude(Scalar type, u64 bits) { return bits & ~sign_bit(type); }
constexpr bool is_finite(Scalar type, u64 bits) { return magnitude(type, bits) < infinity(type); }
constexpr bool is_nan(Scalar type, u64 bits) {
  return type == Scalar::e4m3 ? !is_finite(type, bits) : magnitude(type, bits) > infinity(type);
}

// An f32 op is computed in f64 and rounded again. For + - * / and sqrt that is known to give the exact f32 result.
inline f64 decode(bool is_f32, u64 bits) {
  return is_f32 ? std::bit_cast<f32>(static_cast<u32>(bits)) : std::bit_cast<f64>(bits);
}
inline u64 encode(bool is_f32, f64 value) {
  if (!is_f32) return std::bit_cast<u64>(value);
  const u64 bits = std::bit_cast<u32>(static_cast<f32>(value));
  return is_nan(Scalar::f32, bits) ? f32_nan : bits;
}

/// For the common ops, each of which gets its own copy of the loop.
template <class Compute>
void map_inline(const Batch& batch, Compute compute) {
  const auto [from, to, count, out, a, b, c] = batch;
  for (std::size_t i = 0; i < count; ++i) out[i] = compute(a[i], b[i]);
}

/// All other ops share these three loops, which keeps the code small.
inline void map_call(const Batch& batch, u64 (*compute)(Scalar, u64, u64)) {
  map_inline(batch, [&](u64 a, u64 b) { return compute(batch.operand_type, a, b); });
  if (!is_integer(batch.result_type)) return;
  for (std::size_t i = 0; i < batch.count; ++i) batch.out[i] = canonical(batch.result_type, batch.out[i]);
}
inline void map_call(const Batch& batch, f64 (*compute)(f64)) {
  const bool is_f32 = batch.operand_type == Scalar::f32;
  map_inline(batch, [=](u64 a, u64) { return encode(is_f32, compute(decode(is_f32, a))); });
}
inline void map_call(const Batch& batch, f64 (*compute)(f64, f64)) {
  const bool is_f32 = batch.operand_type == Scalar::f32;
  map_inline(batch, [=](u64 a, u64 b) { return encode(is_f32, compute(decode(is_f32, a), decode(is_f32, b))); });
}

/// Flipping these bits makes unsigned comparison order the type's values.
constexpr u64 order_bias(Scalar type) { return is_signed(type) ? u64{1} << 63 : 0; }

inline u64 divide(Scalar type, u64 a, u64 b) {
  if (b == 0) return 0;
  if (!is_signed(type)) return a / b;
  return b == ~u64{0} ? 0 - a : static_cast<u64>(static_cast<i64>(a) / static_cast<i64>(b));
}

inline u64 shift_right(Scalar type, u64 a, u64 count) {
  if (is_signed(type)) return static_cast<u64>(static_cast<i64>(a) >> std::min<u64>(count, 63));
  return count < 64 ? a >> count : 0;
}

/// The type's own bits, without the sign extension of the canonical form.
inline u64 low_bits(Scalar type, u64 a) { return canonical(unsigned_type(type), a); }

inline u64 rotate_left(Scalar type, u64 a, u64 count) {
  count %= bits_of(type);
  return count == 0 ? a : a << count | low_bits(type, a) >> (bits_of(type) - count);
}

__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;
inline Wide widen(Scalar type, u64 a) { return is_signed(type) ? Wide{static_cast<i64>(a)} : Wide{a}; }

inline u64 multiply_high(Scalar type, u64 a, u64 b) {
  return static_cast<u64>(static_cast<UnsignedWide>(widen(type, a)) * static_cast<UnsignedWide>(widen(type, b)) >>
                          bits_of(type));
}

inline u64 saturate(Scalar type, Wide exact) {
  if (exact < widen(type, lowest(type))) return lowest(type);
  return exact > Wide{highest(type)} ? highest(type) : static_cast<u64>(exact);
}

/// `a` with the order of its groups of `group` bits reversed.
inline u64 reverse(Scalar type, u64 a, u32 group) {
  u64 out = 0;
  for (u32 done = 0; done < bits_of(type); done += group, a >>= group) out = out << group | (a & ((1U << group) - 1));
  return out;
}

inline u64 dot_bytes(Op op, u64 a, u64 b) {
  const Scalar left = op == Op::dot4_ss ? Scalar::i8 : Scalar::u8, right = op == Op::dot4_uu ? Scalar::u8 : Scalar::i8;
  u64 sum = 0;
  for (u32 shift = 0; shift < 32; shift += 8) sum += canonical(left, a >> shift) * canonical(right, b >> shift);
  return sum;
}

/// As on a GPU, one NaN is ignored and -0 is below +0.
inline u64 float_min_or_max(Scalar type, u64 a, u64 b, bool is_max) {
  if (is_nan(type, a)) return is_nan(type, b) && type == Scalar::f32 ? f32_nan : b;
  if (is_nan(type, b)) return a;
  const auto rank = [&](u64 x) { return (x & sign_bit(type)) != 0 ? ~magnitude(type, x) : x; };
  return (static_cast<i64>(rank(a)) > static_cast<i64>(rank(b))) == is_max ? a : b;
}

inline u64 convert(Scalar from, Scalar to, u64 a) {
  if (to == Scalar::boolean) return (is_float(from) ? magnitude(from, a) : a) != 0;
  const auto number = detail::Number::from_bits(from, a);
  if (!is_float(from) || is_small_float(to)) return number.bits_as(to);
  const f64 value = std::bit_cast<f64>(number.bits_as(Scalar::f64));
  if (is_float(to)) return encode(to == Scalar::f32, value);
  if (is_nan(from, a)) return 0;
  if (value <= static_cast<f64>(static_cast<i64>(lowest(to)))) return lowest(to);
  if (value >= static_cast<f64>(highest(to))) return highest(to);
  return is_signed(to) ? static_cast<u64>(static_cast<i64>(value)) : static_cast<u64>(value);
}

inline u64 fused_multiply_add(bool is_f32, u64 a, u64 b, u64 c) {
  const f64 x = decode(is_f32, a), y = decode(is_f32, b), z = decode(is_f32, c);
  return encode(is_f32,
                is_f32 ? std::fmaf(static_cast<f32>(x), static_cast<f32>(y), static_cast<f32>(z)) : std::fma(x, y, z));
}

inline f64 log_gamma(f64 x) {
  int sign = 0;  // std::lgamma would write a global
  return ::lgamma_r(x, &sign);
}

inline void evaluate_integer(Op op, const Batch& batch) {
  const Scalar type = batch.operand_type;
  const u64 mask = type == Scalar::boolean ? 1 : highest(unsigned_type(type));
  const u64 sign = is_signed(type) ? sign_bit(type) : 0, bias = order_bias(type);
  const auto wrap = [=](u64 x) { return ((x & mask) ^ sign) - sign; };
  // clang-format off
  switch (op) {
    case Op::add: return map_inline(batch, [=](u64 a, u64 b) { return wrap(a + b); });
    case Op::sub: return map_inline(batch, [=](u64 a, u64 b) { return wrap(a - b); });
    case Op::mul: return map_inline(batch, [=](u64 a, u64 b) { return wrap(a * b); });
    case Op::min: return map_inline(batch, [=](u64 a, u64 b) { return (a ^ bias) < (b ^ bias) ? a : b; });
    case Op::max: return map_inline(batch, [=](u64 a, u64 b) { return (a ^ bias) < (b ^ bias) ? b : a; });
    case Op::bit_and: return map_inline(batch, [](u64 a, u64 b) { return a & b; });
    case Op::bit_or: return map_inline(batch, [](u64 a, u64 b) { return a | b; });
    case Op::bit_xor: return map_inline(batch, [](u64 a, u64 b) { return a ^ b; });
    case Op::bit_not: return map_inline(batch, [=](u64 a, u64) { return wrap(~a); });
    case Op::equal: return map_inline(batch, [](u64 a, u64 b) { return a == b; });
    case Op::not_equal: return map_inline(batch, [](u64 a, u64 b) { return a != b; });
    case Op::less: return map_inline(batch, [=](u64 a, u64 b) { return (a ^ bias) < (b ^ bias); });
    case Op::less_equal: return map_inline(batch, [=](u64 a, u64 b) { return (a ^ bias) <= (b ^ bias); });
    case Op::shl: return map_inline(batch, [=](u64 a, u64 b) { return b < 64 ? wrap(a << b) : 0; });
    case Op::shr: return map_call(batch, shift_right);
    case Op::rotl: return map_call(batch, rotate_left);
    case Op::div: return map_call(batch, divide);
    case Op::rem: return map_call(batch, [](Scalar t, u64 a, u64 b) { return a - divide(t, a, b) * b; });
    case Op::neg: return map_call(batch, [](Scalar, u64 a, u64) { return 0 - a; });
    case Op::abs: return map_call(batch, [](Scalar t, u64 a, u64) { return widen(t, a) < 0 ? 0 - a : a; });
    case Op::mul_hi: return map_call(batch, multiply_high);
    case Op::saturating_add:
      return map_call(batch, [](Scalar t, u64 a, u64 b) { return saturate(t, widen(t, a) + widen(t, b)); });
    case Op::saturating_sub:
      return map_call(batch, [](Scalar t, u64 a, u64 b) { return saturate(t, widen(t, a) - widen(t, b)); });
    case Op::dot4_uu: case Op::dot4_us: case Op::dot4_ss:
      for (std::size_t i = 0; i < batch.count; ++i)
        batch.out[i] = wrap(dot_bytes(op, batch.a[i], batch.b[i]) + batch.c[i]);
      return;
    case Op::reverse_bits: return map_call(batch, [](Scalar t, u64 a, u64) { return reverse(t, a, 1); });
    case Op::byteswap: return map_call(batch, [](Scalar t, u64 a, u64) { return reverse(t, a, 8); });
    case Op::popcount:
      return map_call(batch, [](Scalar t, u64 a, u64) -> u64 { return std::popcount(low_bits(t, a)); });
    case Op::countl_zero:
      return map_call(batch, [](Scalar t, u64 a, u64) -> u64 { return bits_of(t) - std::bit_width(low_bits(t, a)); });
    case Op::countr_zero:
      return map_call(batch, [](Scalar t, u64 a, u64) -> u64 { return a == 0 ? bits_of(t) : std::countr_zero(a); });
    default: detail::fail<InternalError>({info(op).name, " has no meaning for integers"});
  }
  // clang-format on
}

inline void evaluate_float(Op op, const Batch& batch) {
  using Unary = f64 (*)(f64);
  using Binary = f64 (*)(f64, f64);
  const bool is_f32 = batch.operand_type == Scalar::f32;
  const auto to_f64 = [=](u64 bits) { return decode(is_f32, bits); };
  // clang-format off
  switch (op) {
    case Op::add: return map_inline(batch, [=](u64 a, u64 b) { return encode(is_f32, to_f64(a) + to_f64(b)); });
    case Op::sub: return map_inline(batch, [=](u64 a, u64 b) { return encode(is_f32, to_f64(a) - to_f64(b)); });
    case Op::mul: return map_inline(batch, [=](u64 a, u64 b) { return encode(is_f32, to_f64(a) * to_f64(b)); });
    case Op::div: return map_inline(batch, [=](u64 a, u64 b) { return encode(is_f32, to_f64(a) / to_f64(b)); });
    case Op::equal: return map_inline(batch, [=](u64 a, u64 b) { return to_f64(a) == to_f64(b); });
    case Op::not_equal: return map_inline(batch, [=](u64 a, u64 b) { return to_f64(a) != to_f64(b); });
    case Op::less: return map_inline(batch, [=](u64 a, u64 b) { return to_f64(a) < to_f64(b); });
    case Op::less_equal: return map_inline(batch, [=](u64 a, u64 b) { return to_f64(a) <= to_f64(b); });
    case Op::neg: return map_call(batch, [](Scalar t, u64 a, u64) { return a ^ sign_bit(t); });
    case Op::abs: return map_call(batch, [](Scalar t, u64 a, u64) { return magnitude(t, a); });
    case Op::min: return map_call(batch, [](Scalar t, u64 a, u64 b) { return float_min_or_max(t, a, b, false); });
    case Op::max: return map_call(batch, [](Scalar t, u64 a, u64 b) { return float_min_or_max(t, a, b, true); });
    case Op::copysign:
      return map_call(batch, [](Scalar t, u64 a, u64 b) { return magnitude(t, a) | (b & sign_bit(t)); });
    case Op::isnan: return map_call(batch, [](Scalar t, u64 a, u64) -> u64 { return is_nan(t, a); });
    case Op::isinf: return map_call(batch, [](Scalar t, u64 a, u64) -> u64 { return magnitude(t, a) == infinity(t); });
    case Op::isfinite:
      return map_call(batch, [](Scalar t, u64 a, u64) -> u64 { return is_finite(t, a); });
    case Op::signbit: return map_call(batch, [](Scalar t, u64 a, u64) -> u64 { return (a & sign_bit(t)) != 0; });
    case Op::ldexp:
      return map_inline(batch, [=](u64 a, u64 b) {
        return encode(is_f32, std::ldexp(to_f64(a), static_cast<int>(b)));
      });
    case Op::fma:
      for (std::size_t i = 0; i < batch.count; ++i)
        batch.out[i] = fused_multiply_add(is_f32, batch.a[i], batch.b[i], batch.c[i]);
      return;
    case Op::rsqrt: return map_call(batch, [](f64 x) { return 1 / std::sqrt(x); });
    case Op::lgamma: return map_call(batch, log_gamma);
#define CUBE_LIBM(Arity, name) case Op::name: return map_call(batch, static_cast<Arity>(::name));
    CUBE_LIBM(Unary, sqrt) CUBE_LIBM(Unary, cbrt) CUBE_LIBM(Binary, hypot) CUBE_LIBM(Binary, pow)
    CUBE_LIBM(Unary, floor) CUBE_LIBM(Unary, ceil) CUBE_LIBM(Unary, trunc) CUBE_LIBM(Unary, round)
    CUBE_LIBM(Unary, rint) CUBE_LIBM(Binary, fmod) CUBE_LIBM(Binary, remainder)
    CUBE_LIBM(Unary, exp) CUBE_LIBM(Unary, exp2) CUBE_LIBM(Unary, expm1)
    CUBE_LIBM(Unary, log) CUBE_LIBM(Unary, log2) CUBE_LIBM(Unary, log10) CUBE_LIBM(Unary, log1p)
    CUBE_LIBM(Unary, sin) CUBE_LIBM(Unary, cos) CUBE_LIBM(Unary, tan)
    CUBE_LIBM(Unary, asin) CUBE_LIBM(Unary, acos) CUBE_LIBM(Unary, atan) CUBE_LIBM(Binary, atan2)
    CUBE_LIBM(Unary, sinh) CUBE_LIBM(Unary, cosh) CUBE_LIBM(Unary, tanh)
    CUBE_LIBM(Unary, asinh) CUBE_LIBM(Unary, acosh) CUBE_LIBM(Unary, atanh)
    CUBE_LIBM(Unary, erf) CUBE_LIBM(Unary, erfc) CUBE_LIBM(Unary, tgamma)
#undef CUBE_LIBM
    default: detail::fail<InternalError>({info(op).name, " has no meaning for floats"});
  }
  // clang-format on
}

/// `a * b + c` for 16-bit floats. The product is exact; if the sum is not, it is rounded to odd, so that the second
/// rounding gives the same result as a single one.
inline u64 fused_multiply_add_small(Scalar type, u64 a, u64 b, u64 c) {
  // Volatile, because -ffast-math in the user's build would simplify the error to zero.
  const volatile f64 product = decode_small(type, a) * decode_small(type, b), addend = decode_small(type, c);
  const volatile f64 sum = product + addend, from_addend = sum - product, from_product = sum - from_addend;
  const volatile f64 product_error = product - from_product, addend_error = addend - from_addend;
  const f64 error = product_error + addend_error;
  u64 bits = encode(false, sum);
  if (magnitude(Scalar::f64, bits) < infinity(Scalar::f64) && error != 0 && bits % 2 == 0)
    bits += (error > 0) == (sum > 0) ? 1 : -1;
  return encode_small(type, decode(false, bits));
}

/// A small float is computed as an f32 and rounded again, which for + - * / and sqrt gives its exact result.
inline void evaluate_small(Op op, const Batch& batch) {
  const Scalar type = batch.operand_type;
  for (std::size_t i = 0; i < batch.count; ++i) {
    const u64 a = convert(type, Scalar::f32, batch.a[i]),
              b = op == Op::ldexp ? batch.b[i] : convert(type, Scalar::f32, batch.b[i]);
    u64& out = batch.out[i];
    if (op == Op::fma) {
      out = fused_multiply_add_small(type, batch.a[i], batch.b[i], batch.c[i]);
    } else {
      evaluate_float(op,
                     {Scalar::f32, batch.result_type == type ? Scalar::f32 : batch.result_type, 1, &out, &a, &b, &b});
      if (batch.result_type == type) out = convert(Scalar::f32, type, out);
    }
  }
}

}  // namespace evaluation

/// Defined for all operands: an integer divided by zero gives zero here.
inline void evaluate(Op op, const Batch& batch) {
  const Scalar from = batch.operand_type, to = batch.result_type;
  if (op == Op::select) {
    for (std::size_t i = 0; i < batch.count; ++i) batch.out[i] = batch.a[i] != 0 ? batch.b[i] : batch.c[i];
  } else if (op == Op::bit_cast || (op == Op::cast && is_integer(from) && is_integer(to))) {
    evaluation::map_inline(batch, [=](u64 a, u64) { return canonical(to, a); });
  } else if (op == Op::cast) {
    evaluation::map_inline(batch, [=](u64 a, u64) { return evaluation::convert(from, to, a); });
  } else if (is_small_float(from)) {
    evaluation::evaluate_small(op, batch);
  } else if (is_float(from)) {
    evaluation::evaluate_float(op, batch);
  } else {
    evaluation::evaluate_integer(op, batch);
  }
}

}  // namespace cube::ir
