// Writes the scalar ops that emulation has left, and the ops that move the lanes of vectors.
#pragma once

#include <cube/codegen/spirv/context.hpp>

namespace cube::codegen::spirv {

/// The instruction for an op, by the type of its first operand.
inline spv::Op core_instruction(Op op, Scalar type) {
  const auto pick = [&](spv::Op real, spv::Op with_sign, spv::Op without, spv::Op logical = spv::OpNop) {
    return type == Scalar::boolean ? logical : is_float(type) ? real : is_signed(type) ? with_sign : without;
  };
  using namespace spv;
  switch (op) {
    case Op::add: return pick(OpFAdd, OpIAdd, OpIAdd);
    case Op::sub: return pick(OpFSub, OpISub, OpISub);
    case Op::mul: return pick(OpFMul, OpIMul, OpIMul);
    case Op::div: return pick(OpFDiv, OpSDiv, OpUDiv);
    case Op::rem: return OpUMod;
    case Op::neg: return pick(OpFNegate, OpSNegate, OpSNegate);
    case Op::bit_and: return pick(OpNop, OpBitwiseAnd, OpBitwiseAnd, OpLogicalAnd);
    case Op::bit_or: return pick(OpNop, OpBitwiseOr, OpBitwiseOr, OpLogicalOr);
    case Op::bit_xor: return pick(OpNop, OpBitwiseXor, OpBitwiseXor, OpLogicalNotEqual);
    case Op::bit_not: return pick(OpNop, OpNot, OpNot, OpLogicalNot);
    case Op::shl: return OpShiftLeftLogical;
    case Op::shr: return pick(OpNop, OpShiftRightArithmetic, OpShiftRightLogical);
    case Op::reverse_bits: return OpBitReverse;
    case Op::popcount: return OpBitCount;
    case Op::equal: return pick(OpFOrdEqual, OpIEqual, OpIEqual, OpLogicalEqual);
    case Op::not_equal: return pick(OpFUnordNotEqual, OpINotEqual, OpINotEqual, OpLogicalNotEqual);
    case Op::less: return pick(OpFOrdLessThan, OpSLessThan, OpULessThan);
    case Op::less_equal: return pick(OpFOrdLessThanEqual, OpSLessThanEqual, OpULessThanEqual);
    case Op::select: return OpSelect;
    case Op::isnan: return OpIsNan;
    case Op::isinf: return OpIsInf;
    default: return OpNop;
  }
}

/// For an op without an instruction, its function in GLSL.std.450.
inline GLSLstd450 library_function(Op op, Scalar type) {
  const auto pick = [&](GLSLstd450 real, GLSLstd450 with_sign, GLSLstd450 without) {
    return is_float(type) ? real : is_signed(type) ? with_sign : without;
  };
  switch (op) {
    case Op::abs: return pick(GLSLstd450FAbs, GLSLstd450SAbs, GLSLstd450SAbs);
    case Op::min: return pick(GLSLstd450NMin, GLSLstd450SMin, GLSLstd450UMin);
    case Op::max: return pick(GLSLstd450NMax, GLSLstd450SMax, GLSLstd450UMax);
    case Op::fma: return GLSLstd450Fma;
    case Op::sqrt: return GLSLstd450Sqrt;
    case Op::rsqrt: return GLSLstd450InverseSqrt;
    case Op::floor: return GLSLstd450Floor;
    case Op::ceil: return GLSLstd450Ceil;
    case Op::trunc: return GLSLstd450Trunc;
    case Op::rint: return GLSLstd450RoundEven;
    case Op::pow: return GLSLstd450Pow;
    case Op::exp: return GLSLstd450Exp;
    case Op::exp2: return GLSLstd450Exp2;
    case Op::log: return GLSLstd450Log;
    case Op::log2: return GLSLstd450Log2;
    case Op::sin: return GLSLstd450Sin;
    case Op::cos: return GLSLstd450Cos;
    case Op::tan: return GLSLstd450Tan;
    default: detail::fail<ir::InternalError>({info(op).name, " of ", name_of(type), " should have been emulated"});
  }
}

class ArithmeticWriter {
 public:
  explicit ArithmeticWriter(Context& ctx) : ctx_(ctx) {}

  void write(const ir::Node& node) {
    Words lanes;
    for (u32 k = 0; k < ctx_.type(node.result()).width; ++k) {
      Words x;
      for (const ir::Value operand : node.operands) x.push_back(ctx_.lanes(operand)[k]);
      lanes.push_back(compute(node.op, ctx_.scalar(node.operands[0]), ctx_.scalar(node.result()), x));
    }
    ctx_.define(node.result(), std::move(lanes));
  }

  void write_lane_move(const ir::Node& node) {
    const Span<ir::Value> x = node.operands;
    Words lanes = ctx_.lanes(x[0]);
    if (node.op == Op::splat) {
      lanes.resize(ctx_.type(node.result()).width, lanes[0]);
    } else if (node.op == Op::compose) {
      for (const ir::Value lane : x.subspan(1)) lanes.push_back(ctx_.get(lane));
    } else if (node.op == Op::insert) {
      for (u32 k = 0; k < lanes.size(); ++k) lanes[k] = if_lane_is(node, k, ctx_.get(x[2]), lanes[k]);
    } else {
      Id found = module_.constant(ctx_.scalar(x[0]), 0);
      for (u32 k = 0; k < lanes.size(); ++k) found = if_lane_is(node, k, lanes[k], found);
      lanes = {found};
    }
    ctx_.define(node.result(), std::move(lanes));
  }

 private:
  Id if_lane_is(const ir::Node& node, u32 k, Id then, Id otherwise) {
    const ir::Value lane = node.operands[1];
    if (ctx_.function.is_constant(lane)) return ctx_.function.is_constant(lane, k) ? then : otherwise;
    const Id is_k =
        ctx_.compute(spv::OpIEqual, Scalar::boolean, {ctx_.get(lane), module_.constant(ctx_.scalar(lane), k)});
    return ctx_.compute(spv::OpSelect, ctx_.scalar(node.result()), {is_k, then, otherwise});
  }

  Id compute(Op op, Scalar from, Scalar to, Span<Id> x) {
    if (op == Op::cast) return convert(x[0], from, to);
    if (op == Op::bit_cast) return ctx_.bit_cast(x[0], from, to);
    if (op == Op::mul_hi) return multiply_high(from, x);
    if (is_dot4(op)) return dot4(op, x);
    if (from == Scalar::f16 && op != Op::select) return on_halves(op, x);
    const Id type = module_.type(to);
    // Both find -1 in a zero.
    if (op == Op::countl_zero)
      return ctx_.compute(spv::OpISub, to, {module_.word(31), module_.call(GLSLstd450FindUMsb, type, x)});
    if (op == Op::countr_zero)
      return module_.call(GLSLstd450UMin, type, {module_.call(GLSLstd450FindILsb, type, x), module_.word(32)});
    if (from == Scalar::boolean && (op == Op::less || op == Op::less_equal)) {
      const Id is_low = ctx_.compute(spv::OpLogicalNot, to, {x[0]});
      return ctx_.compute(op == Op::less ? spv::OpLogicalAnd : spv::OpLogicalOr, to, {is_low, x[1]});
    }
    const spv::Op instruction = core_instruction(op, from);
    return instruction != spv::OpNop ? module_.value(instruction, type, x)
                                     : module_.call(library_function(op, from), type, x);
  }

  Id on_halves(Op op, Span<Id> x) {
    const Id half = module_.float_type(16);
    Words operands;
    for (const Id bits : x) operands.push_back(module_.value(spv::OpBitcast, half, {bits}));
    return ctx_.compute(spv::OpBitcast, Scalar::f16,
                        {op == Op::fma ? module_.call(GLSLstd450Fma, half, operands)
                                       : module_.value(core_instruction(op, Scalar::f16), half, operands)});
  }

  Id convert(Id x, Scalar from, Scalar to) {
    if (from == Scalar::boolean)
      return ctx_.compute(spv::OpSelect, to, {x, module_.constant(to, 1), module_.constant(to, 0)});
    if (!is_float(from) && !is_float(to)) return ctx_.resize(x, from, to);
    if (!is_float(from)) return ctx_.compute(is_signed(from) ? spv::OpConvertSToF : spv::OpConvertUToF, to, {x});
    if (!is_float(to)) return ctx_.compute(is_signed(to) ? spv::OpConvertFToS : spv::OpConvertFToU, to, {x});
    if (from == Scalar::f16) x = module_.value(spv::OpBitcast, module_.float_type(16), {x});
    const Id converted = module_.value(spv::OpFConvert, module_.float_type(bits_of(to)), {x});
    return to == Scalar::f16 ? ctx_.compute(spv::OpBitcast, to, {converted}) : converted;
  }

  Id multiply_high(Scalar type, Span<Id> x) {
    const Id halves = module_.type(spv::OpTypeStruct, {module_.type(type), module_.type(type)});
    const Id product = module_.value(is_signed(type) ? spv::OpSMulExtended : spv::OpUMulExtended, halves, x);
    return ctx_.compute(spv::OpCompositeExtract, type, {product, 1});
  }

  /// The mixed instruction takes the signed bytes first.
  Id dot4(Op op, Span<Id> x) {
    module_.require(spv::CapabilityDotProduct);
    module_.require(spv::CapabilityDotProductInput4x8BitPacked);
    const spv::Op instruction = op == Op::dot4_uu ? spv::OpUDot : op == Op::dot4_us ? spv::OpSUDot : spv::OpSDot;
    const Id dot =
        ctx_.compute(instruction, Scalar::u32, {x[1], x[0], spv::PackedVectorFormatPackedVectorFormat4x8Bit});
    return ctx_.compute(spv::OpIAdd, Scalar::u32, {dot, x[2]});
  }

  Context& ctx_;
  Module& module_ = ctx_.module;
};

}  // namespace cube::codegen::spirv
