// Replaces each lane-wise op by instructions that every Vulkan device has, and that together give what cube promises.
#pragma once

#include <algorithm>
#include <cube/codegen/spirv/emulation/gamma_and_erf.hpp>
#include <cube/codegen/spirv/emulation/hyperbolic.hpp>
#include <cube/codegen/spirv/emulation/small_floats.hpp>
#include <cube/ir/evaluate.hpp>
#include <cube/ir/rewriter.hpp>
#include <vector>

namespace cube::codegen::spirv {

class OpEmulator final : public ir::Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  /// A GPU computes a vector's lanes one by one, and so does the result of this pass.
  void rewrite(const ir::Node& node) override {
    if (!info(node.op).is_lane_wise()) return keep(node);
    const ir::Type type = source.type(node.result());
    std::vector<ir::Value> lanes;
    for (u32 k = 0; k < type.width; ++k) {
      std::vector<Term> x;
      for (const ir::Value operand : node.operands) x.push_back(lane(mapped(operand), k));
      lanes.push_back(compute(node.op, x, type.scalar).value());
    }
    map(node.result(), type.width == 1 ? lanes[0] : builder.value(Op::compose, lanes));
  }

  Term lane(ir::Value vector, u32 k) {
    const ir::Type type = result.type(vector);
    const ir::Node& definition = result.definition(vector);
    if (type.width == 1) return {builder, vector};
    if (definition.op == Op::compose) return {builder, definition.operands[k]};
    if (definition.op == Op::constant) return {builder, builder.constant(type.lane(), result.constant_bits(vector))};
    return {builder, builder.value(Op::extract, {vector, builder.constant(ir::Type::of(Scalar::u32), k)})};
  }

  Term as_it_is(Op op, Span<Term> x) {
    std::vector<ir::Value> operands;
    for (const Term term : x) operands.push_back(term.value());
    return {builder, builder.value(op, operands)};
  }

  Term compute(Op op, Span<Term> x, Scalar to) {
    const Scalar from = x[0].type();
    if (op == Op::select) return as_it_is(op, x);
    if (op == Op::bit_cast) return x[0].as(to);
    if (op == Op::cast) return convert(widen_small_float(x[0]), to);
    if (!is_float(from)) return on_integers(op, x);
    // These only move a sign, so they keep a subnormal on any device.
    if (op == Op::copysign) return copy_sign(x[0], x[1]);
    if (op == Op::signbit) return has_sign(x[0]);
    if (is_small_float(from)) return on_small_floats(op, x, to);
    if (source.signature.options.fast_math && from == Scalar::f32 && has_approximation(op, x)) return as_it_is(op, x);
    return info(op).has(ir::trait::exact) ? exactly(op, x) : closely(op, x);
  }

  static Term convert(Term x, Scalar to) {
    if (to == Scalar::boolean) return is_float(x.type()) ? !is_zero(x) : x != 0;
    if (x.type() == Scalar::boolean) return select(x, x.constant(to, 1), 0);
    if (is_small_float(to)) return round_to_small_float(x, to);
    return is_float(x.type()) && is_integer(to) ? float_to_integer(x, to) : x.to(to);
  }

  Term on_integers(Op op, Span<Term> x) {
    switch (op) {
      case Op::div: return divide_integers(x[0], x[1]);
      case Op::rem: return integer_remainder(x[0], x[1]);
      case Op::abs: return is_signed(x[0].type()) ? abs(x[0]) : x[0];
      case Op::shl: return shift_left(x[0], x[1]);
      case Op::shr: return shift_right(x[0], x[1]);
      case Op::rotl: return rotate_left(x[0], x[1]);
      case Op::mul_hi: return multiply_high(x[0], x[1]);
      case Op::saturating_add: return saturating_add(x[0], x[1]);
      case Op::saturating_sub: return saturating_subtract(x[0], x[1]);
      case Op::reverse_bits: return reverse_bits(x[0]);
      case Op::byteswap: return reverse_bytes(x[0]);
      case Op::popcount: return count_ones(x[0]);
      case Op::countl_zero: return count_leading_zeros(x[0]);
      case Op::countr_zero: return count_trailing_zeros(x[0]);
      default: return as_it_is(op, x);
    }
  }

  /// For + - * / and sqrt, rounding an f32's result again gives the exact one.
  Term on_small_floats(Op op, Span<Term> x, Scalar to) {
    if (op == Op::neg) return flip_sign(x[0], x[0].like(-1));
    if (op == Op::abs) return magnitude(x[0]).as(to);
    if (to == Scalar::f16 && has_f16_instruction(op)) return as_it_is(op, x);
    if (op == Op::fma) return fused_multiply_add_small(x[0], x[1], x[2]);
    std::vector<Term> wide;
    for (const Term operand : x) wide.push_back(widened(operand));
    const Term value = info(op).has(ir::trait::exact) ? exactly(op, wide) : closely(op, wide);
    return is_small_float(to) ? round_to_small_float(value, to) : value;
  }

  bool has_f16_instruction(Op op) const {
    const detail::Capabilities& device = source.capabilities();
    return op == Op::fma ? device.fma_types.contains(Scalar::f16)
                         : device.spirv.computes_f16 && (op == Op::add || op == Op::sub || op == Op::mul);
  }

  /// A constant stays one, so that the ops can tell.
  Term widened(Term x) const {
    if (!is_small_float(x.type()) || !result.is_constant(x.value())) return widen_small_float(x);
    return x.constant(Scalar::f32, detail::decode_small(x.type(), result.constant_bits(x.value())));
  }

  /// The hardware's pow gives NaN for a negative base, even with a whole exponent.
  bool has_approximation(Op op, Span<Term> x) const {
    if (op == Op::pow) return !is_constant_with(x[1], [](f64 y) { return y == std::trunc(y); });
    constexpr std::array ops{Op::div, Op::sqrt, Op::exp, Op::exp2, Op::log, Op::log2, Op::sin, Op::cos, Op::tan};
    return std::ranges::find(ops, op) != ops.end();
  }

  bool is_constant_with(Term x, bool (*holds)(f64)) const {
    return result.is_constant(x.value()) && holds(ir::evaluation::decode(!is_wide(x), result.constant_bits(x.value())));
  }

  Term exactly(Op op, Span<Term> x) {
    const auto is_literal_zero = [&](Term y) { return is_constant_with(y, [](f64 number) { return number == 0; }); };
    const auto has_exact_inverse = [](f64 y) {
      int exponent = 0;
      return std::abs(std::frexp(y, &exponent)) == 0.5 && std::abs(exponent) < 100;
    };
    switch (op) {
      case Op::div:
        // Mesa's software driver simplifies these as if floats were real numbers.
        if (is_literal_zero(x[0]) || is_literal_zero(x[1])) return divide_by_correction(x[0], x[1]);
        return is_constant_with(x[1], has_exact_inverse) ? x[0] * (1 / x[1]) : divide(x[0], x[1]);
      case Op::sqrt: return square_root(x[0]);
      case Op::fma: return fused_multiply_add(x[0], x[1], x[2]);
      case Op::min:
      case Op::max:
        for (u32 k = 0; k < 2; ++k) {
          if (is_literal_zero(x[k])) return min_or_max_with_zero(op, x[1 - k], x[k]);
          if (result.is_constant(x[k].value())) return as_it_is(op, x);
        }
        return float_min_or_max(op, x[0], x[1]);
      case Op::floor: return floor(x[0]);
      case Op::ceil: return ceil(x[0]);
      case Op::trunc: return trunc(x[0]);
      case Op::rint: return rint(x[0]);
      case Op::round: return round(x[0]);
      case Op::fmod: return truncated_remainder(x[0], x[1]);
      case Op::remainder: return nearest_remainder(x[0], x[1]);
      case Op::ldexp: return load_exponent(x[0], x[1]);
      case Op::isfinite: return is_finite(x[0]);
      default: return as_it_is(op, x);
    }
  }

  Term closely(Op op, Span<Term> operands) {
    const Term x = operands.front(), y = operands.back();
    switch (op) {
      case Op::rsqrt: return is_wide(x) ? divide(x.like(1), square_root(x)) : x.apply(op);
      case Op::cbrt: return cube_root(x);
      case Op::hypot: return hypot(x, y);
      case Op::pow: return is_constant_with(y, [](f64 exponent) { return exponent == 2; }) ? x * x : pow(x, y);
      case Op::exp: return exp(x);
      case Op::exp2: return exp2(x);
      case Op::expm1: return expm1(x);
      case Op::log: return log(x);
      case Op::log2: return logarithm(x, ln2);
      case Op::log10: return logarithm(x, std::numbers::ln10_v<Real>);
      case Op::log1p: return log1p(x);
      case Op::sin: return Angle::of(x).sine();
      case Op::cos: return Angle::of(x).cosine();
      case Op::tan: return Angle::of(x).tangent();
      case Op::asin: return atan2(x, other_leg(x));
      case Op::acos: return atan2(other_leg(x), x);
      case Op::atan: return atan2(x, x.like(1));
      case Op::atan2: return atan2(x, y);
      case Op::sinh: return sinh(x);
      case Op::cosh: return cosh(x);
      case Op::tanh: return tanh(x);
      case Op::asinh: return asinh(x);
      case Op::acosh: return acosh(x);
      case Op::atanh: return atanh(x);
      case Op::erf: return erf(x);
      case Op::erfc: return erfc(x);
      case Op::tgamma: return tgamma(x);
      case Op::lgamma: return lgamma(x);
      default: detail::fail<ir::InternalError>({info(op).name, " has no emulation"});
    }
  }
};

/// Afterwards every lane-wise op is a scalar's, and means what it does in a Term.
inline ir::Function emulate_ops(const ir::Function& function) { return OpEmulator(function).run(); }

}  // namespace cube::codegen::spirv
