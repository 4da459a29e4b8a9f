// Moves matrices between registers and row-major arrays, and multiplies them.
#include "fragment.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstdio>

namespace simgpu::ptx {

Shape Shape::decode(Decoder& d) {
  const std::string name(
      d.take_if([](std::string_view s) { return s.size() > 1 && s[0] == 'm' && std::isdigit(s[1]); }));
  Shape shape{};
  d.require(std::sscanf(name.c_str(), "m%dn%dk%d", &shape.m, &shape.n, &shape.k) >= 2);
  return shape;
}

std::pair<int, int> Fragment::position(int lane, int element) const {
  const int tile = element / run, tiles_down = rows / 8;
  return {tile % tiles_down * 8 + lane / 4, (tile / tiles_down * 4 + lane % 4) * run + element % run};
}

u64 Fragment::get(const Warp& w, int lane, int element) const {
  return w[registers[element / per_register()]][lane] >> element % per_register() * type.bits;
}

void Fragment::set(Warp& w, int lane, int element, u64 bits) const {
  const int shift = element % per_register() * type.bits;
  u64& word = w[registers[element / per_register()]][lane];
  word = (word & low_bits(shift)) | bits << shift;
}

void Fragment::read(const Warp& w, Matrix& matrix) const {
  matrix.resize(rows * columns);
  for (int element = 0; element < elements(); ++element) {
    const auto [row, column] = position(0, element);
    const u64* in = w[registers[element / per_register()]];
    const int shift = element % per_register() * type.bits;
    for (int lane = 0; lane < warp_lanes; ++lane)
      matrix[(row + lane / 4) * columns + column + lane % 4 * run] = element_value(in[lane] >> shift, type);
  }
}

void Fragment::write(Warp& w, const Matrix& matrix, bool saturate_integers) const {
  const auto encode = [&](double value) -> u64 {
    if (type == f32_type && !std::isnan(value)) return bits_of(float(value));
    if (type.is_float()) return type == f64_type ? bits_of(value) : from_double(value, type);
    return s64(saturate_integers ? std::clamp<double>(value, INT32_MIN, INT32_MAX) : value);
  };
  for (int element = 0; element < elements(); ++element) {
    const auto [row, column] = position(0, element);
    u64* out = w[registers[element / per_register()]];
    const int shift = element % per_register() * type.bits;
    for (int lane = 0; lane < warp_lanes; ++lane)
      out[lane] = (out[lane] & low_bits(shift)) | encode(matrix[(row + lane / 4) * columns + column + lane % 4 * run])
                                                      << shift;
  }
}

void multiply_add(const Matrix& a, const Matrix& b, Matrix& c, Shape shape, bool fused, Counters& counters) {
  counters.matrix_flops += u64{2} * shape.m * shape.n * shape.k;
  for (int i = 0; i < shape.m; ++i)
    for (int j = 0; j < shape.n; ++j) {
      const double *x = &a[i * shape.k], *y = &b[j * shape.k];
      double& sum = c[i * shape.n + j];
      if (fused) {
        for (int k = 0; k < shape.k; ++k) sum = std::fma(x[k], y[k], sum);
      } else {
        double even = -0.0, odd = -0.0;
        for (int k = 0; k < shape.k; k += 2) {
          even += x[k] * y[k];
          odd += x[k + 1] * y[k + 1];
        }
        sum += even + odd;
      }
    }
}

}  // namespace simgpu::ptx
