// The CUDA C++ expression for each lane-wise op, free of C++'s undefined behaviour and integer promotions.
#pragma once

#include <cmath>
#include <cube/codegen/cuda/arithmetic/small_floats.hpp>
#include <cube/codegen/cuda/context.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace cube::codegen::cuda {

/// The argument list of a call with all of a node's operands, such as `($0, $1)`.
inline std::string argument_pattern(const ir::Node& node) {
  return text({"(", comma_list(node.operands.size(), [](u32 k) { return text({"$", k}); }), ")"});
}

/// The pattern for one lane of a node, in which $0, $1 and $2 are the operands. It has exactly the result's type.
///
/// The private functions also use these placeholders, which `expand` replaces:
///   @T      the result's type
///   @L, @H  its lowest and its highest value
///   @U      the unsigned type of the first operand's size
///   @W      the unsigned type of the register that holds that operand
///   @N, @M  the number of its bits, and one less
///   @S      the number of spare bits in its register
///   @f, @l  the suffixes of CUDA's functions for f32 and for 64-bit integers, if it has that type
class OpPattern {
 public:
  OpPattern(Context& ctx, const ir::Node& node)
      : ctx_(ctx), node_(node), type_(ctx.type(node.operands[0]).scalar), result_(ctx.type(node.result()).scalar) {}

  std::string str() const {
    const bool only_moves_bits = node_.op == Op::select || node_.op == Op::bit_cast;
    if ((is_small_float(type_) || is_small_float(result_)) && !only_moves_bits) return through_f32();
    switch (node_.op) {
      case Op::equal: return "$0 == $1";
      case Op::not_equal: return "$0 != $1";
      case Op::less: return "$0 < $1";
      case Op::less_equal: return "$0 <= $1";
      case Op::select: return "$0 ? $1 : $2";
      case Op::cast: return expand(cast());
      case Op::bit_cast: return expand(bit_cast());
      default: return expand(is_float(type_) ? floating_point() : type_ == Scalar::boolean ? logical() : integer());
    }
  }

 private:
  /// A small float is converted to f32 and back around the op, unless there is an instruction for it.
  std::string through_f32() const {
    const SmallFloats helpers(ctx_, node_);
    if (SmallFloats::has_arithmetic(node_.op, type_))
      return helpers.arithmetic(node_.op, type_, false) + argument_pattern(node_);
    OpPattern wide = *this;
    if (is_small_float(type_)) wide.type_ = Scalar::f32;
    if (is_small_float(result_)) wide.result_ = Scalar::f32;
    const bool would_round_twice =
        type_ == Scalar::f64 || (is_integer(type_) && bytes_of(type_) >= 4 && result_ == Scalar::bf16);
    std::vector<std::string> operands = {"$0", "$1", "$2"};
    for (std::size_t i = 0; i < node_.operands.size(); ++i) {
      if (is_small_float(ctx_.type(node_.operands[i]).scalar))
        operands[i] = text({helpers.widen(type_), "(", operands[i], ")"});
    }
    const std::string computed =
        fill_pattern(would_round_twice ? helpers.round_to_odd(type_) + "($0)" : wide.str(), operands);
    return is_small_float(result_) ? text({helpers.narrow(result_), "(", computed, ")"}) : computed;
  }

  bool is_wide() const { return bytes_of(type_) == 8; }
  bool is_narrow() const { return bytes_of(type_) < 4; }

  std::string expand(std::string_view pattern) const {
    return expand_placeholders(pattern, [&](char letter) -> std::string {
      switch (letter) {
        case 'T': return name_of(result_);
        case 'L': return literal(result_, lowest(result_));
        case 'H': return literal(result_, highest(result_));
        case 'U': return name_of(unsigned_type(type_));
        case 'W': return is_wide() ? "u64" : "u32";
        case 'N': return text({bits_of(type_), "u"});
        case 'M': return text({bits_of(type_) - 1, "u"});
        case 'S': return text({32 - bits_of(type_)});
        case 'f': return is_wide() ? "" : "f";
        default: return is_wide() ? "ll" : "";
      }
    });
  }

  const char* logical() const {
    return node_.op == Op::bit_and   ? "$0 && $1"
           : node_.op == Op::bit_or  ? "$0 || $1"
           : node_.op == Op::bit_xor ? "$0 != $1"
                                     : "!$0";
  }

  /// C++ promotes narrow operands to `int`, so their result has to be narrowed again.
  std::string narrowed(std::string_view pattern) const {
    return is_narrow() ? text({"@T(", pattern, ")"}) : text({pattern});
  }

  /// Overflow is defined only for the unsigned types of a whole register.
  std::string wrapping(const char* symbol) const {
    return is_unsigned(type_) && !is_narrow() ? text({"$0 ", symbol, " $1"}) : text({"@T(@W($0) ", symbol, " @W($1))"});
  }

  std::string integer() const {
    const bool has_sign = is_signed(type_);
    switch (node_.op) {
      case Op::add: return wrapping("+");
      case Op::sub: return wrapping("-");
      case Op::mul: return wrapping("*");
      case Op::div:
      case Op::rem: return division();
      case Op::neg: return "@T(-@W($0))";
      case Op::abs: return has_sign ? "@T($0 < 0 ? -@W($0) : @W($0))" : "$0";
      case Op::min: return narrowed("min($0, $1)");
      case Op::max: return narrowed("max($0, $1)");
      case Op::bit_and:
      case Op::bit_or:
      case Op::bit_xor:
      case Op::bit_not: return narrowed(bitwise_pattern(node_.op));
      case Op::shl:
      case Op::shr: return shift();
      case Op::rotl:
        return bytes_of(type_) == 4 ? "@T(__funnelshift_l($0, $0, $1))"
                                    : "@T(@W(@U($0)) << ($1 & @M) | @W(@U($0)) >> (-$1 & @M))";
      case Op::mul_hi:
        if (is_narrow()) return "@T(u32($0) * u32($1) >> @N)";
        return text({has_sign ? "__mul" : "__umul", is_wide() ? "64" : "", "hi($0, $1)"});
      case Op::saturating_add:
        return narrowed(has_sign ? "($1 < 0 ? max($0, @L - $1) : min($0, @H - $1)) + $1" : "$0 + min($1, @H - $0)");
      case Op::saturating_sub:
        return narrowed(has_sign ? "($1 < 0 ? min($0, @H + $1) : max($0, @L + $1)) - $1" : "$0 - min($0, $1)");
      case Op::dot4_uu: return dot4("u32.u32");
      case Op::dot4_us: return dot4("u32.s32");
      case Op::dot4_ss: return dot4("s32.s32");
      case Op::reverse_bits: return is_narrow() ? "@T(__brev($0) >> @S)" : "@T(__brev@l($0))";
      case Op::byteswap:
        if (is_wide()) return "@T(u64(__byte_perm(u32($0), 0, 0x0123)) << 32 | __byte_perm(u32($0 >> 32), 0, 0x0123))";
        return is_narrow() ? "@T(__byte_perm($0, 0, 0x0123) >> @S)" : "@T(__byte_perm($0, 0, 0x0123))";
      case Op::popcount: return "u32(__popc@l(@U($0)))";
      case Op::countl_zero: return is_narrow() ? "u32(__clz(@U($0)) - @S)" : "u32(__clz@l($0))";
      case Op::countr_zero: return is_narrow() ? "u32(__clz(__brev($0 | 1u << @N)))" : "u32(__clz@l(__brev@l($0)))";
      default: detail::fail<ir::InternalError>({info(node_.op).name, " has no CUDA code for integers"});
    }
  }

  /// CUDA's `__dp4a` has no form for bytes of mixed signs.
  std::string dot4(const char* types) const {
    const std::string name(info(node_.op).name);
    ctx_.prelude.require(fill_pattern(
        R"(__device__ inline u32 $0(u32 a, u32 b, u32 c) { asm("dp4a.$1 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b)); return c; })"
        "\n",
        {name, types}));
    return text({"@T(", name, "($0, $1, $2))"});
  }

  std::string shift() const {
    const ir::Value count = node_.operands[1];
    const bool is_in_range = ctx_.function.is_constant(count) && ctx_.function.constant_bits(count) < bits_of(type_);
    if (node_.op == Op::shr && is_signed(type_)) return narrowed(is_in_range ? "$0 >> $1" : "$0 >> min($1, @M)");
    const std::string plain = node_.op == Op::shr               ? narrowed("$0 >> $1")
                              : is_signed(type_) || is_narrow() ? "@T(@W($0) << $1)"
                                                                : "$0 << $1";
    return is_in_range ? plain : text({"$1 < @N ? ", plain, " : @T(0)"});
  }

  /// Dividing by zero, or the lowest value by -1, is undefined behaviour in C++, but not in PTX.
  std::string division() const {
    const ir::Value divisor = node_.operands[1];
    const bool is_safe = ctx_.function.is_constant(divisor) && !ctx_.function.is_constant(divisor, 0) &&
                         !(is_signed(type_) && ctx_.function.is_constant(divisor, ~u64{0}));
    if (is_safe) return narrowed(node_.op == Op::div ? "$0 / $1" : "$0 % $1");
    const Scalar held = is_narrow() ? detail::integer_type(is_signed(type_), 4) : type_;
    const std::string type = name_of(held), instruction = text({is_signed(held) ? "div.s" : "div.u", bits_of(held)});
    ctx_.prelude.require(fill_pattern(
        R"(__device__ inline $0 divide_$0($0 a, $0 b) { $0 q; asm("$1 %0, %1, %2;" : "=$2"(q) : "$2"(a), "$2"(b)); return q; })"
        "\n",
        {type, instruction, constraint(held)}));
    const std::string quotient = text({"divide_", type, "($0, $1)"});
    return node_.op == Op::div ? narrowed(quotient) : text({"@T(@W($0) - @W(", quotient, ") * @W($1))"});
  }

  std::string floating_point() const {
    if (type_ == Scalar::f32 && ctx_.function.signature.options.fast_math) {
      if (std::string fast = approximation(); !fast.empty()) return fast;
    }
    const ir::OpInfo& row = info(node_.op);
    switch (node_.op) {
      case Op::add:
        return !node_.get<ir::RoundingAttributes>().is_unfused ? "$0 + $1"
               : is_wide()                                     ? "__dadd_rn($0, $1)"
                                                               : "__fadd_rn($0, $1)";
      case Op::sub: return "$0 - $1";
      case Op::mul: return "$0 * $1";
      case Op::div: return "$0 / $1";
      case Op::neg: return "-$0";
      case Op::abs: return "fabs@f($0)";
      case Op::min: return "fmin@f($0, $1)";
      case Op::max: return "fmax@f($0, $1)";
      default: break;  // The others have the names of CUDA's functions.
    }
    return row.rule == ir::Rule::test ? text({"bool(", row.name, "($0))"})
                                      : text({row.name, "@f", argument_pattern(node_)});
  }

  /// The pattern under `fast_math`, or an empty one if the op has no faster form.
  std::string approximation() const {
    switch (node_.op) {
      case Op::div: return "__fdividef($0, $1)";
      case Op::pow: return has_integer_exponent() ? "" : "__powf($0, $1)";
      case Op::exp:
      case Op::log:
      case Op::log2:
      case Op::log10:
      case Op::sin:
      case Op::cos:
      case Op::tan: return text({"__", info(node_.op).name, "f($0)"});
      case Op::exp2: return instruction("ex2.approx.ftz.f32");
      case Op::sqrt: return instruction("sqrt.approx.ftz.f32");
      case Op::rsqrt: return instruction("rsqrt.approx.ftz.f32");
      case Op::tanh: return instruction("tanh.approx.f32");
      default: return {};
    }
  }

  /// The fast pow goes through a logarithm, which would make `pow(x, 3)` NaN for a negative `x`.
  bool has_integer_exponent() const {
    const ir::Value exponent = node_.operands[1];
    if (!ctx_.function.is_constant(exponent)) return false;
    const f64 value = ir::evaluation::decode(true, ctx_.function.constant_bits(exponent));
    return value == std::trunc(value);
  }

  std::string instruction(const char* ptx) const {
    const std::string name = text({"fast_", info(node_.op).name});
    ctx_.prelude.require(text({"__device__ inline f32 ", name, "(f32 x) { f32 y; asm(\"", ptx,
                               " %0, %1;\" : \"=f\"(y) : \"f\"(x)); return y; }\n"}));
    return name + "($0)";
  }

  std::string cast() const {
    if (result_ == Scalar::boolean) return "$0 != 0";
    if (!is_float(type_) || is_float(result_)) return "@T($0)";
    // The instruction saturates to 32 or 64 bits, and gives 0 for NaN only if neither side has 64.
    const bool to_wide = bytes_of(result_) == 8;
    std::string converted =
        text({is_wide() ? "__double2" : "__float2", is_signed(result_) ? "" : "u", to_wide ? "ll" : "int", "_rz($0)"});
    if (bytes_of(result_) < 4) {
      converted = is_signed(result_) ? text({"@T(max(min(", converted, ", i32(@H)), i32(@L)))"})
                                     : text({"@T(min(", converted, ", u32(@H)))"});
    }
    return is_wide() || to_wide ? text({"$0 != $0 ? @T(0) : ", converted}) : converted;
  }

  const char* bit_cast() const {
    if (is_narrow() || is_float(type_) == is_float(result_)) return "@T($0)";
    if (is_float(type_)) return is_wide() ? "@T(__double_as_longlong($0))" : "@T(__float_as_uint($0))";
    return is_wide() ? "__longlong_as_double($0)" : "__uint_as_float($0)";
  }

  Context& ctx_;
  const ir::Node& node_;
  Scalar type_, result_;
};

}  // namespace cube::codegen::cuda
