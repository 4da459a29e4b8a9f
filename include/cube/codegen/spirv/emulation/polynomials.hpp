// Approximates a smooth function by a polynomial. The coefficients are fitted while the code is generated, so the
// source names each function instead of listing numbers.
#pragma once

#include <cmath>
#include <cube/codegen/spirv/emulation/integers.hpp>
#include <numbers>
#include <vector>

namespace cube::codegen::spirv {

using Real = long double;
inline constexpr Real pi = std::numbers::pi_v<Real>;

/// The coefficients begin with the constant one.
inline Term horner(Term x, Span<Real> coefficients) {
  Term sum = x.like(coefficients.back());
  for (std::size_t k = coefficients.size() - 1; k-- > 0;) sum = multiply_add(sum, x, coefficients[k]);
  return sum;
}

struct Fit {
  Real low, high;
  u32 f32_degree, f64_degree;
};

/// Interpolates `function` at Chebyshev's nodes, which comes close to the best polynomial.
inline Term approximate(Term x, Fit fit, Real (*function)(Real)) {
  const u32 count = 1 + (is_wide(x) ? fit.f64_degree : fit.f32_degree);
  std::vector<Real> nodes(count), c(count);
  for (u32 i = 0; i < count; ++i) {
    nodes[i] = fit.low + (fit.high - fit.low) * (1 - std::cos(pi * (i + 0.5L) / count)) / 2;
    c[i] = function(nodes[i]);
  }
  // Björck and Pereyra's algorithm: divided differences, and then from Newton's form to powers of x.
  for (u32 k = 1; k < count; ++k) {
    for (u32 i = count - 1; i >= k; --i) c[i] = (c[i] - c[i - 1]) / (nodes[i] - nodes[i - k]);
  }
  for (u32 k = count - 1; k-- > 0;) {
    for (u32 i = k; i + 1 < count; ++i) c[i] -= nodes[k] * c[i + 1];
  }
  return horner(x, c);
}

}  // namespace cube::codegen::spirv
