// Matrices spread over the registers of a warp, and their product.
#pragma once

#include "../parsing/decoder.hpp"

namespace simgpu::ptx {

struct Shape {
  int m, n, k;

  static Shape decode(Decoder& d);  // .m16n8k16; k is 0 in .m8n8
};

using Matrix = std::vector<double>;  // row-major

// Every fragment is cut into tiles of 8 rows, numbered down the matrix first. In a tile each row belongs to four
// consecutive lanes, each holding `run` consecutive elements. A is m x k, B is n x k, and C and D are m x n.
struct Fragment {
  Type type;
  int rows, columns, run;
  std::vector<Row> registers{};

  static Fragment multiplicand(Type type, int rows, int k) { return {type, rows, k, std::max(1, 32 / type.bits)}; }
  static Fragment accumulator(Type type, int m, int n) { return {type, m, n, 2}; }

  int per_register() const { return std::max(1, 32 / type.bits); }
  int elements() const { return rows * columns / warp_lanes; }  // in each lane
  int register_count() const { return elements() / per_register(); }
  Type register_type() const { return type.bits < 32 ? u32_type : type; }
  std::pair<int, int> position(int lane, int element) const;

  u64 get(const Warp& warp, int lane, int element) const;
  // Elements of one register must be set in increasing order.
  void set(Warp& warp, int lane, int element, u64 bits) const;
  void read(const Warp& warp, Matrix& matrix) const;
  void write(Warp& warp, const Matrix& matrix, bool saturate_integers) const;
};

// The value of a matrix element of any type.
inline double element_value(u64 bits, Type type) {
  return type.is_float() ? to_double(bits, type) : double(s64(type.extend(bits)));
}

// c += a * b^T. Sums are kept in double and rounded once, by Fragment::write; tensor cores keep fewer bits.
void multiply_add(const Matrix& a, const Matrix& b, Matrix& c, Shape shape, bool fused, Counters& counters);

}  // namespace simgpu::ptx
