// Records arithmetic. The templates have already checked the types, so this converts the operands and calls the
// builder.
#pragma once

#include <algorithm>
#include <cube/core/number.hpp>
#include <cube/lang/record/requirements.hpp>
#include <cube/lang/record/trace.hpp>
#include <cube/lang/values/operand_type.hpp>

namespace cube::detail::record {

using ir::Op;

/// The IR type of an operand in the specialization that is being traced.
inline ir::Type ir_type(OperandType type) {
  const u32 fixed_width = type.is_vector() ? static_cast<u32>(type.lanes) : 1;
  return ir::Type::of(type.scalar,
                      type.lanes == launch_lanes ? Trace::current().signature().geometry.vector_width : fixed_width);
}

/// A constant of the given type. It throws if the number does not fit.
inline Handle literal(Number number, OperandType wanted) {
  Trace& trace = Trace::current();
  const ir::Type type = ir_type(wanted);
  if (!number.fits(type.scalar)) {
    trace.fail({"the host number ", number.to_text(), " does not fit in ",
                wanted.is_usize ? "usize" : name_of(type.scalar),
                ". Widen the device value with cast<T>(x), or convert the number first if it is meant to wrap"});
  }
  return trace.handle(trace.literal(type, number.bits_as(type.scalar)));
}

/// A host operand of `&`, `|` or `^`. Next to an unsigned value, the negative `~3` means the complement of 3 in that
/// type.
inline Handle mask_literal(Number number, OperandType wanted) {
  const Scalar type = wanted.scalar;
  const bool is_complement = is_unsigned(type) && !number.fits(type) && number.complement().fits(type);
  return literal(is_complement ? Number(number.bits_as(type)) : number, wanted);
}

inline Handle shift_literal(Number count, OperandType shifted) {
  Trace& trace = Trace::current();
  const u64 bits = count.bits_as(Scalar::u64);
  if (count.is_negative_integer()) trace.fail({"a shift by ", count.to_text(), " has no meaning. Shift the other way"});
  if (!shifted.is_usize && bits >= bits_of(shifted.scalar)) {
    trace.fail({"a shift of a ", name_of(shifted.scalar), " by ", bits, " leaves none of its ", bits_of(shifted.scalar),
                " bits, as there is no promotion to int. Widen it first: cast<u32>(x) or cast<u64>(x)"});
  }
  return literal(std::min<u64>(bits, 64), {Scalar::u32});
}

inline ir::Value convert(ir::Value x, ir::Type to) {
  Trace& trace = Trace::current();
  return trace.broadcast(trace.cast(x, to.scalar), to.width);
}

/// Compares integers by value, as std::cmp_less does, and floats in the wider type.
inline ir::Value compare(Op op, ir::Value a, ir::Value b, u32 width = 1) {
  Trace& trace = Trace::current();
  const auto as = [&](ir::Value x, Scalar type) { return convert(x, ir::Type::of(type, width)); };
  const auto fits = [&](Scalar type, ir::Value x) {
    const Scalar own = trace.type(x).scalar;
    const ir::Function& function = trace.function();
    return widens({own}, {type}) ||
           (is_integer(own) && function.is_constant(x) && Number::from_bits(own, function.constant_bits(x)).fits(type));
  };
  const Scalar left = trace.type(a).scalar, right = trace.type(b).scalar;
  const Scalar narrow = bytes_of(left) <= bytes_of(right) ? left : right, wide = narrow == left ? right : left;
  for (const Scalar type : {narrow, wide}) {
    if (fits(type, a) && fits(type, b)) return trace.value(op, {as(a, type), as(b, type)});
  }
  // One is signed and one is not: either the signed one is negative, or both can be compared as unsigned.
  const ir::Value signed_operand = trace.broadcast(is_signed(left) ? a : b, width),
                  zero = trace.zero(trace.type(signed_operand));
  const ir::Value as_unsigned = trace.value(op, {as(a, unsigned_type(wide)), as(b, unsigned_type(wide))});
  if (op == Op::not_equal || (op != Op::equal && is_signed(left))) {
    return trace.value(Op::bit_or, {trace.value(Op::less, {signed_operand, zero}), as_unsigned});
  }
  return trace.value(Op::bit_and, {trace.value(Op::less_equal, {zero, signed_operand}), as_unsigned});
}

/// Converts an integer to the unsigned type `to`, such that a value which is too large stays too large: when narrowing,
/// it becomes the highest value, and so does a negative one.
inline ir::Value saturate(ir::Value x, Scalar to) {
  Trace& trace = Trace::current();
  const ir::Type from = trace.type(x);
  if (bytes_of(from.scalar) <= bytes_of(to)) return trace.cast(x, to);
  const ir::Type wide = from.with(unsigned_type(from.scalar));
  return trace.cast(trace.value(Op::min, {trace.cast(x, wide.scalar), trace.constant(wide, highest(to))}), to);
}

/// Converts an integer to the nearest value of the type `to`.
inline ir::Value clamp_to(ir::Value x, Scalar to) {
  Trace& trace = Trace::current();
  const ir::Type from = trace.type(x);
  if (static_cast<i64>(lowest(from.scalar)) < static_cast<i64>(lowest(to)))
    x = trace.value(Op::max, {x, trace.constant(from, lowest(to))});
  if (highest(from.scalar) > highest(to)) x = trace.value(Op::min, {x, trace.constant(from, highest(to))});
  return trace.cast(x, to);
}

/// `x`, valid only in the lanes where `divisor` is not zero.
inline ir::Value guard_nonzero(ir::Value x, ir::Value divisor, const char* message) {
  Trace& trace = Trace::current();
  if (trace.function().is_constant(divisor) && !trace.function().is_constant(divisor, 0)) return x;
  return trace.value(Op::guard_nonzero, {x, divisor}, ir::CheckAttributes{.text = trace.intern(message)});
}

/// A `div` or a `rem` of integers. It is recorded where it is used, but its errors name `at`, where it was written.
inline ir::Value divide(Op op, ir::Value x, ir::Value divisor, SourceLocation at = {}) {
  const SourceLocation current_line = Trace::current().location;
  Trace& trace = Trace::current(at);
  const ir::Value result =
      guard_nonzero(trace.value(op, {x, divisor}), divisor,
                    "an integer division by zero. Test the divisor first, as in select(d != 0, a / d, 0)");
  trace.location = current_line;
  return result;
}

/// Records a lane-wise op, on operands that are converted and broadcast to suit its result.
inline ir::Value lane_wise(Op op, OperandType type, Span<ir::Value> x, SourceLocation at = {}) {
  Trace& trace = Trace::current();
  require_type(type);
  const ir::Type result = ir_type(type);
  const auto wide = [&](ir::Value value) { return trace.broadcast(value, result.width); };
  switch (info(op).rule) {
    case ir::Rule::cast: return convert(x[0], result);
    case ir::Rule::bit_cast: return trace.value(op, result, {wide(x[0])});
    case ir::Rule::count: return trace.value(op, x);
    case ir::Rule::test: return x.size() == 1 ? trace.value(op, x) : compare(op, x[0], x[1], result.width);
    case ir::Rule::select: return trace.value(op, {wide(x[0]), convert(x[1], result), convert(x[2], result)});
    case ir::Rule::shift: {
      const ir::Value count = op == Op::ldexp  ? trace.cast(x[1], Scalar::i32)
                              : op == Op::rotl ? trace.cast(x[1], Scalar::u32)
                                               : saturate(x[1], Scalar::u32);
      return trace.value(op, {convert(x[0], result), wide(count)});
    }
    default: {
      ir::Value converted[3];
      for (std::size_t i = 0; i < x.size(); ++i) converted[i] = convert(x[i], result);
      if ((op == Op::div || op == Op::rem) && is_integer(result.scalar))
        return divide(op, converted[0], converted[1], at);
      return trace.value(op, {converted, x.size()});
    }
  }
}

inline ir::Value compose(Span<ir::Value> lanes) { return Trace::current().value(Op::compose, lanes); }

/// Folds `op` over a vector's lanes, from the first to the last.
inline ir::Value reduce_lanes(Op op, ir::Value vector) {
  Trace& trace = Trace::current();
  const auto lane = [&](u32 k) {
    return trace.value(Op::extract, {vector, trace.constant(ir::Type::of(Scalar::u32), k)});
  };
  ir::Value total = lane(0);
  for (u32 k = 1; k < trace.type(vector).width; ++k) total = trace.value(op, {total, lane(k)});
  return total;
}

}  // namespace cube::detail::record
