// The C++ expression for each lane-wise op, on scalars and on SIMD vectors.
#pragma once

#include <cube/codegen/cpu/prelude.hpp>
#include <string>
#include <string_view>

namespace cube::codegen::cpu {

/// Hides a float behind empty assembly, so that an addition cannot be fused with the multiplication that produced it.
inline std::string prevent_fusion(Prelude& prelude, Scalar type, const std::string& operand, bool is_vector) {
  if (!is_float(type) || is_small_float(type)) return operand;
  const std::string held = type_name(type, is_vector), name = "rounded_" + held;
  const char* const constraint = prelude.features.is_x86 && (!is_vector || prelude.fits_register(type)) ? "x" : "m";
  prelude.define(name,
                 {"INLINE ", held, " ", name, "(", held, " x) { asm(\"\" : \"+", constraint, "\"(x)); return x; }"});
  return text({name, "(", operand, ")"});
}

/// One op on given types. It becomes an inline expression if it can, and else a call of a helper in the prelude. For a
/// rare op that has no instruction, the helper calls the host's evaluator.
///
/// In a pattern, $0 to $2 are the operands. The other placeholders are:
///   @T, @R  the types of the first operand and of the result, which are vector types if the operands are vectors
///   @U, @I  the unsigned and the signed integer type of @T's size
///   @t, @u  the element types of @T and @U
///   @B, @S  the number of bits in @t, and its sign bit
///   @C      the macro that converts between types
class OpPattern {
 public:
  /// With `has_scalar_count`, a vector is shifted by a scalar.
  OpPattern(Prelude& prelude, Op op, Scalar from, Scalar to, bool is_vector, bool has_scalar_count = false)
      : prelude_(prelude), op_(op), from_(from), to_(to), is_vector_(is_vector), has_scalar_count_(has_scalar_count) {}

  /// The expression for the op on these operands, which it may evaluate more than once.
  std::string fill(Span<std::string> operands) {
    // A bool has 32 bits, and g++ would widen the result of comparing narrower integers lane by lane.
    if (is_comparison(op_) && is_extension(Scalar::i32)) {
      const auto widened = [&](const std::string& x) { return vector_op(Op::cast, from_, Scalar::i32, x); };
      return vector_op(op_, Scalar::i32, to_, widened(operands[0]), widened(operands[1]));
    }
    if (const char* const pattern = inline_pattern(); pattern != nullptr) {
      const std::string code = fill_pattern(expand(pattern), operands);
      return is_vector_ ? code : text({name_of(to_), "(", code, ")"});
    }
    if (is_vector_ || scalar_body() != nullptr)
      return text({helper(), "(", comma_list({operands.begin(), arity()}), ")"});
    // The vector code serves for a scalar too, so that a uniform value gets exactly the bits that a varying one would.
    std::string vectors[3];
    for (std::size_t k = 0; k < arity(); ++k) vectors[k] = splat(operand_type(k), operands[k]);
    return text({name_of(to_), "((", OpPattern(prelude_, op_, from_, to_, true).fill({vectors, arity()}), ")[0])"});
  }

 private:
  std::size_t arity() const { return info(op_).operands.size(); }
  Scalar operand_type(std::size_t k) const {
    if (info(op_).rule == ir::Rule::shift && k == 1) return op_ == Op::ldexp ? Scalar::i32 : Scalar::u32;
    return op_ == Op::select && k == 0 ? Scalar::boolean : from_;
  }
  std::string type(Scalar scalar) const { return type_name(scalar, is_vector_); }

  std::string expand(std::string_view pattern) const {
    const u32 bytes = from_ == Scalar::boolean && is_vector_ ? 4 : bytes_of(from_);
    const Scalar unsigned_element = detail::integer_type(false, bytes);
    return expand_placeholders(pattern, [&](char letter) -> std::string {
      switch (letter) {
        case 'T': return type(from_);
        case 'R': return type(to_);
        case 'U': return type(unsigned_element);
        case 'I': return type(detail::integer_type(true, bytes));
        case 't': return name_of(from_);
        case 'u': return name_of(unsigned_element);
        case 'B': return text({8 * bytes});
        case 'S': return literal(unsigned_element, u64{1} << (8 * bytes - 1));
        default: return is_vector_ ? "TO" : "CAST";
      }
    });
  }

  /// A pattern that suits both scalars and vectors, or null.
  const char* inline_pattern() const {
    const bool is_bool = from_ == Scalar::boolean, on_floats = is_float(from_);
    if (op_ == Op::select) return is_vector_ ? "TO($0, @I) ? $1 : $2" : "$0 ? $1 : $2";
    if (op_ == Op::bit_cast) return "AS($0, @R)";
    if (is_small_float(from_) || is_small_float(to_)) return nullptr;
    // clang-format off
    switch (op_) {
      case Op::add: return "$0 + $1";
      case Op::sub: return "$0 - $1";
      case Op::mul: return "$0 * $1";
      case Op::div: return on_floats ? "$0 / $1" : nullptr;
      case Op::neg: return "-$0";
      case Op::abs: return on_floats ? "AS(AS($0, @U) & @u(~@S), @T)" : is_signed(from_) ? "$0 < 0 ? @T(-$0) : $0" : "$0";
      case Op::min: return on_floats ? nullptr : "$0 < $1 ? $0 : $1";
      case Op::max: return on_floats ? nullptr : "$0 < $1 ? $1 : $0";
      case Op::bit_not: return is_bool && !is_vector_ ? "!$0" : "~$0";
      case Op::saturating_add: return is_signed(from_) ? nullptr : "$0 + ($1 < @T(~$0) ? $1 : @T(~$0))";
      case Op::saturating_sub: return is_signed(from_) ? nullptr : "$0 - ($0 < $1 ? $0 : $1)";
      case Op::equal: return "@C($0 == $1, @R)";
      case Op::not_equal: return "@C($0 != $1, @R)";
      case Op::less: return is_bool && is_vector_ ? "$1 < $0" : "@C($0 < $1, @R)";
      case Op::less_equal: return is_bool && is_vector_ ? "$1 <= $0" : "@C($0 <= $1, @R)";
      case Op::copysign: return "AS((AS($0, @U) & ~@S) | (AS($1, @U) & @S), @T)";
      case Op::isnan: return "@C($0 != $0, @R)";
      case Op::isinf: return "@C(($0 == @t(__builtin_inf())) | ($0 == @t(-__builtin_inf())), @R)";
      case Op::isfinite: return "@C($0 - $0 == 0, @R)";
      case Op::signbit: return "@C(AS($0, @I) < 0, @R)";
      case Op::cast:
        if (to_ == Scalar::boolean) return "@C($0 != 0, @R)";
        if (is_extension(to_) || is_truncation()) return nullptr;
        return on_floats && is_integer(to_) ? nullptr : is_bool ? "@C($0 & 1, @R)" : "@C($0, @R)";
      default: return bitwise_pattern(op_);
    }
    // clang-format on
  }

  /// These conversions between 32 bits and narrower integers get their own code, since g++ 12 converts bytes one by
  /// one, and 16-bit integers in several steps.
  bool is_extension(Scalar to) const {
    return is_vector_ && prelude_.has_avx2 && is_integer(from_) && bytes_of(from_) < 4 && bytes_of(to) == 4;
  }
  bool is_truncation() const {
    return is_vector_ && is_integer(from_) && is_integer(to_) && bytes_of(from_) == 4 && bytes_of(to_) < 4;
  }

  std::string extension() const {
    const u32 bytes = bytes_of(from_) * prelude_.lanes;
    // An operand of inline assembly must fill a whole register.
    const std::string source =
        bytes >= 16 ? "const auto x = a;"
                    : text({"const u64 __attribute__((vector_size(16))) x = {AS(a, u", 8 * bytes, ")};"});
    return text({source, " i32v r; asm(\"vpmov", is_signed(from_) ? "s" : "z", "x", bytes_of(from_) == 1 ? "b" : "w",
                 "d %1, %0\" : \"=x\"(r) : \"x\"(x)); return TO(r, @R);"});
  }

  std::string truncation() const {
    const std::string low_parts = comma_list(prelude_.lanes, [&](u32 lane) { return lane * 4 / bytes_of(to_); });
    return text({"typedef ", name_of(to_), " Parts __attribute__((vector_size(sizeof a))); ",
                 "return __builtin_shufflevector(Parts(a), Parts(a), ", low_parts, ");"});
  }

  /// The body of a helper on the scalars a, b and c, or null. A vector with no better code calls it for each lane.
  const char* scalar_body() const {
    if (!is_integer(from_) || is_float(to_)) return nullptr;
    const bool has_sign = is_signed(from_);
    // clang-format off
    switch (op_) {
      case Op::div: return has_sign ? "return b == 0 ? 0 : b == -1 ? -a : a / b;" : "return b == 0 ? 0 : a / b;";
      case Op::rem: return has_sign ? "return b == 0 || b == -1 ? 0 : a % b;" : "return b == 0 ? a : a % b;";
      case Op::shl: return "return b < @B ? @u(a) << b : 0;";
      case Op::shr: return has_sign ? "return a >> (b < @B ? b : @B - 1);" : "return b < @B ? a >> b : 0;";
      case Op::mul_hi: return has_sign ? "return __int128(a) * b >> @B;" : "return (unsigned __int128)a * b >> @B;";
      case Op::saturating_add: return "@t r; return __builtin_add_overflow(a, b, &r) ? @t(@S - (a >= 0)) : r;";
      case Op::saturating_sub: return "@t r; return __builtin_sub_overflow(a, b, &r) ? @t(@S - (a >= 0)) : r;";
      case Op::dot4_uu: return "for (int s = 0; s < 32; s += 8) c += u8(a >> s) * u8(b >> s); return c;";
      case Op::dot4_us: return "for (int s = 0; s < 32; s += 8) c += u8(a >> s) * i8(b >> s); return c;";
      case Op::dot4_ss: return "for (int s = 0; s < 32; s += 8) c += i8(a >> s) * i8(b >> s); return c;";
      case Op::popcount: return "return __builtin_popcountll(@u(a));";
      case Op::countl_zero: return "return a == 0 ? @B : __builtin_clzll(@u(a)) - (64 - @B);";
      case Op::countr_zero: return "return a == 0 ? @B : __builtin_ctzll(a);";
      default: return nullptr;
    }
    // clang-format on
  }

  /// Another op, on vectors, as a step of this one.
  std::string vector_op(Op op, Scalar from, Scalar to, const std::string& a, const std::string& b = {}) {
    return OpPattern(prelude_, op, from, to, true).fill({a, b});
  }

  /// Defines the helper function, and returns its name. It is not inlined if it has a loop or calls the evaluator.
  std::string helper() {
    std::string name =
        text({info(op_).name, "_", name_of(from_), op_ == Op::cast ? "_" : "", op_ == Op::cast ? name_of(to_) : "",
              is_vector_ ? "_lanes" : "", has_scalar_count_ ? "_by" : ""});
    if (prelude_.is_defined(name)) return name;
    const std::string body = is_vector_ ? vector_body() : scalar_body();
    const std::string parameters = comma_list(arity(), [&](u32 k) {
      return text({k == 1 && has_scalar_count_ ? "u32" : type(operand_type(k)), " ", std::string{"abc"[k]}});
    });
    const bool is_long = body.find("for (") != std::string::npos || body.find("&r, &a") != std::string::npos;
    return prelude_.define(
        name, {is_long ? "NOINLINE " : "INLINE ", type(to_), " ", name, "(", parameters, ") { ", expand(body), " }"});
  }

  /// Each of the four bodies that this tries is empty if it has no code for the op.
  std::string vector_body() {
    std::string body = op_ == Op::cast         ? conversion()
                       : is_small_float(from_) ? through_f32()
                       : is_float(from_)       ? float_body()
                                               : integer_body();
    if (!body.empty()) return body;
    if (scalar_body() != nullptr) return each_lane(OpPattern(prelude_, op_, from_, to_, false).helper());
    const std::string evaluate = prelude_.import("evaluate", "void", "int, int, int, int, void*, void*, void*, void*");
    return text({"@R r; ", evaluate, "(", static_cast<int>(op_), ", ", static_cast<int>(from_), ", ",
                 static_cast<int>(to_), ", ", prelude_.lanes, ", &r, &a, &", arity() > 1 ? "b" : "a", ", &",
                 arity() > 2 ? "c" : "a", "); return r;"});
  }

  std::string each_lane(const std::string& callee) const {
    return text({"@R r; for (int i = 0; i < ", prelude_.lanes, "; ++i) r[i] = ", callee, "(a[i]",
                 arity() > 1 ? ", b[i]" : "", arity() > 2 ? ", c[i]" : "", "); return r;"});
  }

  std::string integer_body() const {
    const std::string count =
        has_scalar_count_ ? "const @t n = b < @B ? b : @B; " : "const @T n = TO(b < @B ? b : @B, @T); ";
    if (op_ == Op::shr && is_signed(from_)) return count + "return a >> (n < @B ? n : @t(@B - 1));";
    if (op_ == Op::shl || op_ == Op::shr) {
      return text({count, "return n < @B ? a ", op_ == Op::shl ? "<<" : ">>", " (n & (@B - 1)) : @T{};"});
    }
    if (op_ == Op::rotl)
      return "const @U x = AS(a, @U), n = TO(b, @U); return AS(x << (n & (@B - 1)) | x >> (-n & (@B - 1)), @T);";
    // The lowest bit alone is exact as a float, whose exponent is its position.
    if (op_ == Op::countr_zero && bytes_of(from_) == 4)
      return "return a == 0 ? 32 : AS((AS(TO(AS(a & -a, i32v), f32v), u32v) >> 23 & 255) - 127, @R);";
    if (op_ != Op::mul_hi || bytes_of(from_) == 8) return {};
    const std::string wide = type(detail::integer_type(is_signed(from_), 2 * bytes_of(from_)));
    return text({"return TO(TO(a, ", wide, ") * TO(b, ", wide, ") >> @B, @T);"});
  }

  /// The library's exp2 is a call, and a slow one for minus infinity, which a softmax often takes. This one is inlined,
  /// and flushes subnormal results as a GPU's does. Adding 1.5 * 2^23 leaves the nearest integer in the low bits, a
  /// polynomial covers the rest, and the integer is added to its exponent.
  static constexpr const char* fast_exp2 =
      "const @T x = a < 128 ? a : 128, shifted = x + 0x1.8p23f, f = x - (shifted - 0x1.8p23f), "
      "p = (((((1.5353362e-4f * f + 1.3398874e-3f) * f + 9.6184374e-3f) * f + 5.5503325e-2f) * f + 2.4022648e-1f) * f "
      "+ 6.9314720e-1f) * f + 1; return a >= -126 ? AS(AS(p, @U) + (AS(shifted, @U) << 23), @T) : a < 0 ? 0 : a;";

  std::string float_body() {
    const bool is_f32 = from_ == Scalar::f32, has_instruction = prelude_.has_avx2 && prelude_.fits_register(from_);
    const u32 bits = bits_of(from_) * prelude_.lanes;
    const char* const suffix = is_f32 ? "ps" : "pd";
    const std::string name = text({info(op_).name, is_f32 ? "f" : ""});
    const auto instruction = [&](const char* start, const char* mode) {
      return has_instruction
                 ? text({"@T r; asm(\"", start, suffix, mode, " %1, %0\" : \"=", prelude_.vector_constraint(),
                         "\"(r) : \"", prelude_.vector_constraint(), "\"(a)); return r;"})
                 : each_lane("__builtin_" + name);
    };
    const char* const rounding = prelude_.has_avx512 ? "vrndscale" : "vround";
    switch (op_) {
      case Op::min: return "return a == b ? AS(AS(a, @U) | AS(b, @U), @T) : b != b ? a : a < b ? a : b;";
      case Op::max: return "return a == b ? AS(AS(a, @U) & AS(b, @U), @T) : b != b ? a : a > b ? a : b;";
      case Op::sqrt: return instruction("vsqrt", "");
      case Op::rint: return instruction(rounding, " $8,");
      case Op::floor: return instruction(rounding, " $9,");
      case Op::ceil: return instruction(rounding, " $10,");
      case Op::trunc: return instruction(rounding, " $11,");
      case Op::rsqrt: return text({"return 1 / ", vector_op(Op::sqrt, from_, from_, "a"), ";"});
      case Op::round:  // Adding 0.5 would round the float just below 0.5 up to 1, so this adds that float instead.
        return text({"const @T h = AS((AS(a, @U) & @S) | (AS(@t(0.5), @u) - 1), @T), s = a + h; return ",
                     vector_op(Op::trunc, from_, from_, "s"), ";"});
      case Op::fma:
        if (!has_instruction) return each_lane("__builtin_" + name);
        return text({"return __builtin_ia32_vfmadd", suffix,
                     bits == 512   ? "512_mask(a, b, c, -1, 4);"
                     : bits == 256 ? "256(a, b, c);"
                                   : "(a, b, c);"});
      default: break;
    }
    if (is_f32 && prelude_.has_fast_math && op_ == Op::exp2) return fast_exp2;
    if (is_f32 && prelude_.has_fast_math && op_ == Op::exp)
      return text({"const @T power = a * 1.44269504f; return ", vector_op(Op::exp2, from_, from_, "power"), ";"});
    // A name in the vector function ABI encodes the instruction set and the number of lanes.
    const char* const isa = !prelude_.features.is_x86 ? "n" : bits == 512 ? "e" : bits == 256 ? "d" : "b";
    const std::string symbol = text({"_ZGV", isa, "N", prelude_.lanes, arity() == 2 ? "vv_" : "v_", name});
    const bool fits = prelude_.fits_register(from_) || bits == 128;
    if (info(op_).has(ir::trait::exact) || !fits || !prelude_.features.has_vector_function(symbol.c_str())) return {};
    return text(
        {"return ", prelude_.import(symbol, "@T", arity() == 2 ? "@T, @T" : "@T"), arity() == 2 ? "(a, b);" : "(a);"});
  }

  /// Computes on 16-bit floats in f32. For every op but `fma`, rounding twice gives what rounding once would.
  std::string through_f32() {
    if (op_ == Op::fma || is_byte_float(from_)) return {};
    const bool is_binary = arity() == 2 && op_ != Op::ldexp;
    const Scalar result = to_ == from_ ? Scalar::f32 : to_;
    return text({"const f32v x = ", vector_op(Op::cast, from_, Scalar::f32, "a"),
                 is_binary ? ", y = " + vector_op(Op::cast, from_, Scalar::f32, "b") : "",
                 "; const auto r = ", vector_op(op_, Scalar::f32, result, "x", is_binary ? "y" : "b"), "; return ",
                 to_ == from_ ? vector_op(Op::cast, Scalar::f32, to_, "r") : "r", ";"});
  }

  std::string conversion() {
    const bool has_instruction = prelude_.has_avx2 && prelude_.lanes >= 8;
    const bool fits_f32 = is_small_float(from_) || bytes_of(from_) <= 2;
    if (is_extension(to_)) return extension();
    if (is_truncation()) return truncation();
    if (is_byte_float(from_) || is_byte_float(to_)) return {};
    if (!is_small_float(from_) && !is_small_float(to_)) {
      // A float saturates to an integer. The exclusive upper bound is a power of two, and so exact as a float.
      const std::string min_value = literal(to_, lowest(to_)), mask = type(detail::integer_type(true, bytes_of(to_)));
      return text({"const @t low = @t(", min_value, "), high = 2 * @t(", highest(to_) / 2 + 1,
                   "ull); const @R r = TO((a > low) & (a < high) ? a : @T{}, @R); return TO(a >= high, ", mask, ") ? ",
                   splat(to_, literal(to_, highest(to_))), " : TO(a <= low, ", mask, ") ? ", splat(to_, min_value),
                   " : r;"});
    }
    if (to_ == Scalar::f32 && from_ == Scalar::bf16)
      return text({"return AS(", vector_op(Op::cast, Scalar::u16, Scalar::u32, "a"), " << 16, f32v);"});
    if (to_ == Scalar::f32) {
      if (has_instruction) return R"(f32v r; asm("vcvtph2ps %1, %0" : "=x"(r) : "x"(a)); return r;)";
      return "const u32v h = TO(a, u32v), m = (h & 0x7fff) << 13; return AS((m >= 0x0f800000 ? m | 0x7f800000 : "
             "AS(AS(m, f32v) * 0x1p112f, u32v)) | (h & 0x8000) << 16, f32v);";
    }
    if (from_ == Scalar::f32 && to_ == Scalar::bf16)
      return "const u32v u = AS(a, u32v); return TO(a != a ? 0x7fff : (u + 0x7fff + (u >> 16 & 1)) >> 16, @R);";
    if (from_ == Scalar::f32) {
      if (has_instruction)
        return R"(a = a != a ? SPLAT(f32v, AS(0x7fffffff, f32)) : a; f16v r; asm("vcvtps2ph $0, %1, %0" : "=x"(r) : "x"(a)); return r;)";
      // For a subnormal result, adding 0.5 leaves it in the low bits, correctly rounded.
      return "const u32v u = AS(a, u32v), m = u & 0x7fffffff, "
             "r = m < 0x38800000 ? AS(AS(m, f32v) + 0.5f, u32v) - 0x3f000000 "
             ": m >= 0x47800000 ? 0x7c00 : (m - 0x37fff001 + (m >> 13 & 1)) >> 13; "
             "return TO(a != a ? 0x7fff : r | (u >> 16 & 0x8000), @R);";
    }
    if (!fits_f32) return {};
    return text({"const f32v x = ", vector_op(Op::cast, from_, Scalar::f32, "a"), "; return ",
                 vector_op(Op::cast, Scalar::f32, to_, "x"), ";"});
  }

  Prelude& prelude_;
  Op op_;
  Scalar from_, to_;
  bool is_vector_, has_scalar_count_;
};

}  // namespace cube::codegen::cpu
