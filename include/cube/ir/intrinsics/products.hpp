// What the tensor cores compute, for the devices that stand in for them.
#pragma once

#include <cube/ir/evaluate.hpp>
#include <cube/ir/intrinsics/matrix.hpp>

namespace cube::ir {

/// They ignore the last 13 bits of an f32.
inline f64 factor_value(Scalar type, u64 bits) {
  return std::bit_cast<f64>(evaluation::convert(type, Scalar::f64, type == Scalar::f32 ? bits >> 13 << 13 : bits));
}

/// The products of one instruction are summed exactly enough in an f64, and rounded once.
inline u64 add_products(Scalar factor, u64 sum, const f64* a, const f64* b, u32 depth) {
  f64 total = 0;
  for (u32 k = 0; k < depth; ++k) total += a[k] * b[k];
  if (!is_float(factor)) return canonical(Scalar::i32, sum + static_cast<u64>(static_cast<i64>(total)));
  return evaluation::encode(true, evaluation::decode(true, sum) + total);
}

}  // namespace cube::ir
