// Peephole rules that replace one op by a constant, by one of its operands, or by simpler ops.
#pragma once

#include <cube/ir/builder.hpp>
#include <cube/ir/evaluate.hpp>

namespace cube::ir {

/// Every rule is exact to the bit, so no integer identity is applied to floats.
class Simplifier {
 public:
  explicit Simplifier(Builder& builder) : builder_(builder), function_(builder.function()) {}

  /// The replacement of `op` on these operands, or no value if no rule applies. `type` is that of its result.
  Value simplify(Op op, Span<Value> x, Type type) {
    if (const Value folded = evaluate_constants(op, x, type)) return folded;
    if (op == Op::select) return select(x[0], x[1], x[2]);
    if (op == Op::extract) return extract(x[0], x[1]);
    if (op == Op::insert && type.width == 1 && is(x[1], 0)) return x[2];
    if (op == Op::splat && function_.is_constant(x[0])) return builder_.broadcast(x[0], type.width);
    if (op == Op::bit_not && definition(x[0]).op == Op::bit_not) return definition(x[0]).operands[0];
    if (!info(op).is_lane_wise() || x.size() != 2 || is_float(function_.type(x[0]).scalar)) return {};
    const bool swaps = info(op).has(trait::commutative) && function_.is_constant(x[0]);
    return integer_identity(op, x[swaps ? 1 : 0], x[swaps ? 0 : 1], type);
  }

  /// The op, simplified if it can be.
  Value make(Op op, Span<Value> operands, Type type) {
    const Value simpler = simplify(op, operands, type);
    return simpler ? simpler : builder_.value(op, operands);
  }

 private:
  const Node& definition(Value value) const { return function_.definition(value); }
  bool is(Value value, u64 bits) const { return function_.is_constant(value, bits); }

  Value evaluate_constants(Op op, Span<Value> x, Type type) {
    if (!info(op).has(trait::exact)) return {};
    u64 bits[3] = {}, out = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (!function_.is_constant(x[i])) return {};
      bits[i] = function_.constant_bits(x[i]);
    }
    evaluate(op, {function_.type(x[0]).scalar, type.scalar, 1, &out, &bits[0], &bits[1], &bits[2]});
    // The payload of a NaN that arithmetic produces depends on the device.
    const bool is_new_nan = is_float(type.scalar) && op != Op::bit_cast && evaluation::is_nan(type.scalar, out);
    return is_new_nan ? Value{} : builder_.constant(type, out);
  }

  Value integer_identity(Op op, Value a, Value b, Type type) {
    const Scalar scalar = function_.type(a).scalar;
    const u64 ones = scalar == Scalar::boolean ? 1 : canonical(scalar, ~u64{0});
    const auto when = [](bool holds, Value value) { return holds ? value : Value{}; };
    switch (op) {
      case Op::add:
      case Op::sub:
      case Op::saturating_add:
      case Op::saturating_sub:
      case Op::bit_xor:
      case Op::shl:
      case Op::shr:
      case Op::rotl: return when(is(b, 0), a);
      case Op::mul: return is(b, 0) ? b : when(is(b, 1), a);
      case Op::div: return when(is(b, 1), a);
      case Op::bit_and: return is(b, 0) ? b : when(is(b, ones) || a == b, a);
      case Op::bit_or: return is(b, ones) ? b : when(is(b, 0) || a == b, a);
      case Op::min: return when(a == b || is(b, highest(scalar)), a);
      case Op::max: return when(a == b, a);
      case Op::less: return a == b || is(b, lowest(scalar)) || is(a, highest(scalar)) ? builder_.zero(type) : Value{};
      // With one form of comparison, `i >= n` is seen to be the opposite of `i < n`.
      case Op::less_equal: return make(Op::bit_not, {make(Op::less, {b, a}, type)}, type);
      default: return {};
    }
  }

  Value select(Value condition, Value a, Value b) {
    const Type type = function_.type(a);
    if (function_.is_constant(condition)) return is(condition, 0) ? b : a;
    if (a == b) return a;
    if (type.scalar == Scalar::boolean && is(b, 0)) return make(Op::bit_and, {condition, a}, type);
    if (type.scalar == Scalar::boolean && is(a, 1)) return make(Op::bit_or, {condition, b}, type);
    return {};
  }

  Value extract(Value vector, Value lane) {
    if (!function_.is_constant(lane)) return {};
    const Type type = function_.type(vector);
    const u64 k = function_.constant_bits(lane);
    if (k >= type.width) return builder_.zero(type.lane());
    if (type.width == 1) return vector;
    // Looking through more inserts than there are lanes would make a long chain of them quadratic.
    for (u32 step = 0; step <= type.width; ++step) {
      const Node& source = definition(vector);
      if (source.op == Op::constant) return builder_.constant(type.lane(), source.get<ConstantAttributes>().bits);
      if (source.op == Op::splat) return source.operands[0];
      if (source.op == Op::compose) return source.operands[k];
      if (source.op != Op::insert || !function_.is_constant(source.operands[1])) break;
      if (is(source.operands[1], k)) return source.operands[2];
      vector = source.operands[0];
    }
    return {};
  }

  Builder& builder_;
  const Function& function_;
};

}  // namespace cube::ir
