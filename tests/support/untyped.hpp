// Records kernels whose types are only known at run time, through the plain functions that the templates call.
#pragma once

#include <cube/cube.hpp>

namespace testing::untyped {

using namespace cube;
using cube::detail::Scalar;
using cube::ir::Op;

inline detail::Trace& trace() { return detail::Trace::current(); }

inline ir::Value constant(Scalar type, u64 bits, u32 width = 1) {
  return trace().constant(ir::Type::of(type, width), bits);
}

/// The type of an op's operand, given that of its first.
inline Scalar operand_type(Op op, Scalar first, std::size_t position) {
  if (position == 1 && info(op).rule == ir::Rule::shift) return is_float(first) ? Scalar::i32 : Scalar::u32;
  return first;
}

/// The type of the result of an op other than a cast or a select.
inline Scalar result_type(Op op, Scalar first) {
  return info(op).rule == ir::Rule::test ? Scalar::boolean : info(op).rule == ir::Rule::count ? Scalar::u32 : first;
}

/// A u64 as the value of `type` that has those bits, and the other way.
inline ir::Value from_bits(Scalar type, ir::Value bits) {
  if (!is_float(type)) return trace().cast(bits, type);
  return trace().value(Op::bit_cast, ir::Type::of(type), {trace().cast(bits, unsigned_type(type))});
}
inline proxy::Value<u64> to_bits(ir::Value value) {
  const Scalar type = trace().type(value).scalar;
  if (is_float(type)) value = trace().value(Op::bit_cast, ir::Type::of(unsigned_type(type)), {value});
  return proxy::Value<u64>(trace().cast(value, Scalar::u64));
}

}  // namespace testing::untyped
