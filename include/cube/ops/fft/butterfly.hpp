// Complex numbers in a kernel, and the DFT of a few of them in registers, which is generated for any radix.
#pragma once

#include <cmath>
#include <cube/ops/common/access.hpp>
#include <numbers>
#include <utility>
#include <vector>

namespace cube::ops::detail::fourier {

/// A complex number in memory, which one access moves.
template <class T>
using Pair = Vector<T, 2>;

/// A complex number in registers. The parts are separate scalars, so that arithmetic on `cpu` needs no shuffles.
template <class T>
struct Complex {
  Var<T> re, im;

  static Complex from(const Pair<T>& pair) { return {pair[0], pair[1]}; }
  Pair<T> pair() const { return {re, im}; }

  Complex operator+(const Complex& z) const { return {re + z.re, im + z.im}; }
  Complex operator-(const Complex& z) const { return {re - z.re, im - z.im}; }
  Complex operator*(const Complex& z) const { return {re * z.re - im * z.im, re * z.im + im * z.re}; }
  Complex scaled(const Var<T>& re_factor, const Var<T>& im_factor) const { return {re * re_factor, im * im_factor}; }
  Complex conjugate() const { return {re, -im}; }
  Complex times_minus_i() const { return {im, -re}; }
};

template <class T>
using Points = std::vector<Complex<T>>;

/// The parts of exp(-2πi k / n), on the host.
template <class T>
std::pair<T, T> host_root(u64 k, u64 n) {
  const long double angle = -2 * std::numbers::pi_v<long double> * static_cast<long double>(k % n) / n;
  return {static_cast<T>(std::cos(angle)), static_cast<T>(std::sin(angle))};
}

/// z exp(-2πi k / n). Quarter turns cost nothing, since a compiler folds their signs into the next addition.
template <class T>
Complex<T> rotated(const Complex<T>& z, u32 k, u32 n) {
  if (k == 0) return z;
  if (4 * k % n == 0) return rotated(z.times_minus_i(), k - n / 4, n);
  const auto [re, im] = host_root<T>(k, n);
  return z * Complex<T>{re, im};
}

/// Inputs j and n - j meet the same cosines and opposite sines, and so do outputs k and n - k. That saves three
/// quarters of the products.
template <class T>
Points<T> odd_dft(const Points<T>& x) {
  const std::size_t n = x.size();
  Points<T> y(n, x[0]), sums, differences;
  for (std::size_t j = 1; j <= n / 2; ++j) {
    sums.push_back(x[j] + x[n - j]);
    differences.push_back((x[j] - x[n - j]).times_minus_i());
    y[0] = y[0] + sums.back();
  }
  for (std::size_t k = 1; k <= n / 2; ++k) {
    Complex<T> even = x[0], odd;
    for (std::size_t j = 1; j <= n / 2; ++j) {
      const auto [re, im] = host_root<T>(j * k, n);
      even = even + sums[j - 1].scaled(re, re);
      const Complex<T> term = differences[j - 1].scaled(-im, -im);
      odd = j == 1 ? term : odd + term;
    }
    y[k] = even + odd;
    y[n - k] = even - odd;
  }
  return y;
}

/// The forward DFT, by Cooley and Tukey's recursion. That runs while tracing, and leaves straight-line code.
template <class T>
Points<T> dft(const Points<T>& x) {
  const auto n = static_cast<u32>(x.size());
  if (n == 2) return {x[0] + x[1], x[0] - x[1]};
  u32 radix = n % 4 == 0 && n > 4 ? 4 : 2;
  while (radix < n && n % radix != 0) ++radix;
  if (radix >= n) return odd_dft(x);

  std::vector<Points<T>> parts(radix);
  for (u32 j = 0; j < n; ++j) parts[j % radix].push_back(x[j]);
  for (Points<T>& part : parts) part = dft(part);
  Points<T> y(n);
  for (u32 k = 0; k < n / radix; ++k) {
    Points<T> column;
    for (u32 j = 0; j < radix; ++j) column.push_back(rotated(parts[j][k], j * k, n));
    column = dft(column);
    for (u32 j = 0; j < radix; ++j) y[k + j * (n / radix)] = column[j];
  }
  return y;
}

}  // namespace cube::ops::detail::fourier
