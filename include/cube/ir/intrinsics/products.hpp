// What the tensor cores compute, for the devices that emulate them.
#pragma once

#include <cube/ir/evaluate.hpp>
#include <cube/ir/intrinsics/matrix.hpp>

namespace cube::ir {

/// The value of an element of `a` or `b`. An f32 is read as TF32, which ignores the last 13 bits.
inline f64 mma_operand_value(Scalar type, u64 bits) {
  return std::bit_cast<f64>(evaluation::convert(type, Scalar::f64, type == Scalar::f32 ? bits >> 13 << 13 : bits));
}

/// Adds a dot product to an accumulator. The products of one instruction are summed in an f64, and rounded once.
inline u64 add_products(Scalar operand_type, u64 accumulator, const f64* a, const f64* b, u32 depth) {
  f64 total = 0;
  for (u32 k = 0; k < depth; ++k) total += a[k] * b[k];
  if (!is_float(operand_type)) return canonical(Scalar::i32, accumulator + static_cast<u64>(static_cast<i64>(total)));
  return evaluation::encode(true, evaluation::decode(true, accumulator) + total);
}

}  // namespace cube::ir
