// The helper functions for 16- and 8-bit floats, which generated code holds as plain bits. Each uses the instruction
// where the architecture has one, and otherwise computes the same bits in software.
#pragma once

#include <cube/codegen/cuda/context.hpp>
#include <cube/core/small_float.hpp>
#include <string>

namespace cube::codegen::cuda {

/// Each member adds a helper to the prelude, and returns its name.
class SmallFloats {
 public:
  SmallFloats(Context& ctx, const ir::Node& node)
      : architecture_(ctx.architecture()),
        fuses_(ctx.function.signature.options.fuse &&
               !(node.op == Op::add && node.get<ir::RoundingAttributes>().is_unfused)),
        prelude_(ctx.prelude) {}

  /// Converts to f32, which is exact.
  std::string widen(Scalar type) const {
    std::string body = R"(f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y;)";
    if (type == Scalar::bf16) body = "return __uint_as_float(u32(x) << 16);";
    if (type == Scalar::e5m2) body = text({"return ", widen(Scalar::f16), "(x << 8);"});
    if (type == Scalar::e4m3 && architecture_ >= 89) {
      body = text({R"(u32 y; asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(y) : "h"(u16(x))); return )", widen(Scalar::f16),
                   "(y);"});
    } else if (type == Scalar::e4m3) {
      body = text(
          {"return 256.0f * ", widen(Scalar::f16), "((x & 127) == 127 ? 0x7fff : (x & 128) << 8 | (x & 127) << 7);"});
    }
    return define("f32", text({"from_", name_of(type)}), text({name_of(type), " x"}), body);
  }

  /// Converts from f32, rounding to nearest even.
  std::string narrow(Scalar type) const {
    const char* const name = name_of(type);
    const bool is_byte = bytes_of(type) == 1;
    std::string body = software_rounding(type);
    if (architecture_ >= (is_byte ? 89 : type == Scalar::bf16 ? 80 : 0)) {
      body = text({"u16 y; asm(\"cvt.rn.", is_byte ? "satfinite." : "", name,
                   is_byte ? "x2.f32 %0, %1, %1" : ".f32 %0, %1", R"(;" : "=h"(y) : "f"(x)); return y;)"});
    }
    return define(name, text({"to_", name}), "f32 x", body);
  }

  /// Converts a wider type to f32 with round-to-odd: an inexact result is truncated and gets its low bit set. Rounding
  /// that to a small float then gives what a single rounding would.
  std::string round_to_odd(Scalar from) const {
    const char* const convert = from == Scalar::f64 ? "__double2float" : is_signed(from) ? "__ll2float" : "__ull2float";
    return define("f32", text({"odd_from_", name_of(from)}), text({name_of(from), " x"}),
                  text({"return ", odd_rounded_call(convert, "(x)"), ";"}));
  }

  /// Whether `arithmetic` has the op.
  static bool has_arithmetic(Op op, Scalar type) {
    return bytes_of(type) == 2 && is_float(type) && (op == Op::add || op == Op::sub || op == Op::mul || op == Op::fma);
  }
  /// Whether one instruction can compute two lanes.
  bool has_pairs(Scalar type) const { return type == Scalar::f16 || architecture_ >= 80; }

  /// The op on one value, or on a pair of them in a u32.
  std::string arithmetic(Op op, Scalar type, bool is_pair) const {
    const std::string suffix = text({name_of(type), is_pair ? "x2" : ""});
    const Scalar held = is_pair ? Scalar::u32 : Scalar::u16;
    const char *const register_name = name_of(held), *const reg = constraint(held);
    const bool is_fma = op == Op::fma;
    std::string body;
    if (type == Scalar::f16 || architecture_ >= (is_fma ? 80 : 90)) {
      // Without a rounding mode, ptxas may fuse a multiplication with an addition.
      body = text({register_name, " y; asm(\"", info(op).name, is_fma || !fuses_ ? ".rn." : ".", suffix, " %0, %1, %2",
                   is_fma ? ", %3" : "", ";\" : \"=", reg, "\"(y) : \"", reg, "\"(a), \"", reg, "\"(b)",
                   is_fma ? text({", \"", reg, "\"(c)"}) : "", "); return y;"});
    } else if (is_fma) {
      const std::string wide = widen(type);
      body = text({"const f32 x = ", wide, "(a), y = ", wide, "(b), z = ", wide, "(c); return ", narrow(type), "(",
                   odd_rounded_call("__fmaf", "(x, y, z)"), ");"});
    } else {
      // The op is an fma with a constant: 0x3f80 is 1, 0xbf80 is -1 and 0x8000 is -0.
      const auto constant = [&](const char* bits) { return text({"0x", bits, is_pair ? bits : ""}); };
      const std::string operands =
          op == Op::mul ? "a, b, " + constant("8000") : text({"b, ", constant(op == Op::add ? "3f80" : "bf80"), ", a"});
      body = text({"return ", arithmetic(Op::fma, type, is_pair), "(", operands, ");"});
    }
    return define(register_name, text({info(op).name, is_fma || fuses_ ? "_" : "_rn_", suffix}),
                  text({register_name, " a, ", register_name, " b", is_fma ? text({", ", register_name, " c"}) : ""}),
                  body);
  }

 private:
  std::string define(const char* result, const std::string& name, const std::string& parameters,
                     const std::string& body) const {
    prelude_.require(text({"__device__ inline ", result, " ", name, "(", parameters, ") { ", body, " }\n"}));
    return name;
  }

  static std::string odd_rounded_call(const char* function, const char* arguments) {
    // An exact zero is -0 when rounding down and +0 otherwise, but the two compare equal.
    return text({"__uint_as_float(__float_as_uint(", function, "_rz", arguments, ") | (", function, "_rd", arguments,
                 " != ", function, "_ru", arguments, "))"});
  }

  static std::string software_rounding(Scalar type) {
    const detail::FloatFormat format = detail::format_of(type);
    const int dropped = 23 - format.fraction_bits;
    const std::string nan = text({"if (x != x) return ", format.nan(), "; "});
    const std::string rounded =
        text({"((b + ", (1 << (dropped - 1)) - 1, " + (b >> ", dropped, " & 1)) >> ", dropped, ")"});
    if (!format.saturates) return text({nan, "const u32 b = __float_as_uint(x); return ", rounded, ";"});
    const auto as_f32 = [&](u64 bits) {
      return literal(Scalar::f32, detail::Number::from_bits(type, bits).bits_as(Scalar::f32));
    };
    return text({nan, "const f32 m = fminf(fabsf(x), ", as_f32(format.largest),
                 "); const u32 b = __float_as_uint(m); return __float_as_uint(x) >> 31 << 7 | (m < ",
                 as_f32(u64{1} << format.fraction_bits), " ? __float2uint_rn(m / ", as_f32(1), ") : ", rounded, " - ",
                 (127 - format.bias()) << format.fraction_bits, ");"});
  }

  int architecture_;
  bool fuses_;
  Prelude& prelude_;
};

}  // namespace cube::codegen::cuda
