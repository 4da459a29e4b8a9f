// Arithmetic on unevaluated sums of two floats, for the few steps of a function that need more than its own precision.
#pragma once

#include <cube/codegen/spirv/emulation/float_bits.hpp>

namespace cube::codegen::spirv {

struct Pair {
  Term high, low;
};

/// Knuth's two-sum.
inline Pair exact_sum(Term a, Term b) {
  const Term sum = a + b, from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

/// Without a fused instruction, Dekker's product of halves.
inline Pair exact_product(Term a, Term b) {
  const Term product = a * b;
  if (a.capabilities().fma_types.contains(a.type())) return {product, multiply_add(a, b, -product)};
  const auto halves = [](Term x) {
    const Term high = (x.bits() & ~u64{0} << (Ieee(x.type()).fraction_bits / 2 + 1)).as(x.type());
    return Pair{high, x - high};
  };
  const Pair x = halves(a), y = halves(b);
  return {product, x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low};
}

inline Pair pair_of(Term x) { return {x, x.like(0)}; }
/// A constant, of the type of `model`.
inline Pair pair_of(Term model, long double number) {
  const long double high = is_wide(model) ? static_cast<f64>(number) : static_cast<f32>(number);
  return {model.like(high), model.like(number - high)};
}

inline Pair operator+(Pair a, Pair b) {
  const Pair sum = exact_sum(a.high, b.high);
  return exact_sum(sum.high, sum.low + (a.low + b.low));
}

inline Pair operator*(Pair a, Pair b) {
  const Pair product = exact_product(a.high, b.high);
  return {product.high, product.low + (a.high * b.low + a.low * b.high)};
}

}  // namespace cube::codegen::spirv
