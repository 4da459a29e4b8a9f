// The twiddle factors between the passes of a long transform, from a small table that each call computes.
//
// Point r of line k needs w^(k r). A table of them all would be as large as a signal, and a recurrence would lose
// accuracy. So k is split as `coarse + fine`, each with about sqrt(lines) values, and the factor is the product of two
// entries. The table holds the rows of the fine values and then those of the coarse ones. Rows are interleaved in
// blocks, as [block][point][re, im][lane], so that neighbouring lines load contiguous scalars.
#pragma once

#include <cmath>
#include <cube/ops/fft/signals.hpp>
#include <numbers>

namespace cube::ops::detail::fourier {

/// exp(-2πi k / n), for whole numbers. Quarter turns are taken out exactly, so the angle that is rounded is small.
template <class T>
Complex<T> root(const Var<f64>& k, const Var<f64>& n) {
  const auto quarters = rint(4 * k / n);
  const auto angle = (quarters * n - 4 * k) / n * (std::numbers::pi / 2);
  const Var<T> re = cast<T>(cos(angle)), im = cast<T>(sin(angle));
  const auto quadrant = cast<i32>(quarters);
  const auto is_odd = (quadrant & 1) != 0;
  const Var<T> sign = select((quadrant & 2) != 0, T{-1}, T{1});
  return {sign * select(is_odd, im, re), sign * select(is_odd, -re, im)};
}

/// The factors exp(-2πi k r / period), for lines k below `lines` and points r below `points`.
template <class T>
struct TwiddleTable {
  /// For a pass that has no twiddle factors.
  explicit TwiddleTable(const DeviceOrStream& on) : entries(on.scratch<T>(0)) {}
  /// For a job that has factors of its own.
  explicit TwiddleTable(const Buffer<T>& factors) : entries(factors) {}

  TwiddleTable(const DeviceOrStream& on, u64 lines, u64 points, u64 period) : TwiddleTable(on) {
    const auto body = [](Var<usize> length, Var<usize> fine, Var<f64> n, Array<T> table) {
      const u32 lanes = cube_dim_x();
      const auto task = cube_pos() * cube_dim_y() + unit_pos_y();
      exit_if(task * 2 * lanes >= table.size());
      const auto block = task / length;
      const Var<f64> row = cast<f64>(block * lanes) + cast<f64>(unit_pos_x()), fine_rows = cast<f64>(fine * lanes);
      const auto line = select(block < fine, row, (row - fine_rows) * fine_rows);
      const Complex<T> w = root<T>(line * cast<f64>(task % length), n);
      table[task * 2 * lanes + unit_pos_x()] = w.re;
      table[task * 2 * lanes + lanes + unit_pos_x()] = w.im;
    };
    const u32 lanes = lanes_of<T>(on.target()), rows = default_cube_dim / lanes;
    fine_blocks = divide_up(static_cast<u64>(std::sqrt(static_cast<f64>(lines))), lanes);
    const u64 tasks = (fine_blocks + divide_up(lines, fine_blocks * lanes * lanes)) * points;
    entries = on.scratch<T>(tasks * 2 * lanes);
    on.launch(kernel_of("ops_fft_twiddles", body), Launch{.cubes = divide_up(tasks, rows), .units = {lanes, rows}},
              points, fine_blocks, static_cast<f64>(period), entries);
  }

  Buffer<T> entries;
  u64 fine_blocks = 1;
};

/// In a kernel, the factors of the line `block * lanes + lane`.
template <class T>
class Twiddles {
 public:
  Twiddles(const Slice<const T>& entries, const Var<usize>& fine_blocks, u32 points, const Var<usize>& block,
           const Var<usize>& lane)
      : entries_(entries), lanes_(lanes_of<T>(target())) {
    const u32 block_size = points * 2 * lanes_;
    const auto coarse_row = block / fine_blocks;
    fine_ = block % fine_blocks * block_size + lane;
    coarse_ = (fine_blocks + coarse_row / lanes_) * block_size + coarse_row % lanes_;
  }

  Complex<T> operator[](const Var<u32>& point) const { return entry(fine_, point) * entry(coarse_, point); }

 private:
  Complex<T> entry(const Var<usize>& row, const Var<u32>& point) const {
    const auto offset = row + point * (2 * lanes_);
    return {entries_[offset], entries_[offset + lanes_]};
  }

  Slice<const T> entries_;
  u32 lanes_;
  Var<usize> fine_, coarse_;
};

}  // namespace cube::ops::detail::fourier
