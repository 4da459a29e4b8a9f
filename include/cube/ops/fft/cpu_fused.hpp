// Both passes of a short contiguous signal in one kernel, for `cpu`.
//
// The signal is a matrix with a row for each lane. One butterfly transforms each column, and then each lane transforms
// its row. So the input is a few sequential streams, which the processor prefetches, and the only transposition is one
// of squares in registers.
#pragma once

#include <cube/ops/fft/cpu.hpp>
#include <cube/ops/fft/untangle.hpp>
#include <optional>
#include <tuple>
#include <vector>

namespace cube::ops::detail::fourier {

/// The matrix is in shared memory, and its twiddle factors are a table in the kernel's code.
inline constexpr u64 max_fused_bytes = 128 << 10;

/// exp(-2πi row column / n) for each row but the first, as [row][re, im][column].
template <class T>
std::vector<T> matrix_twiddles(u64 rows, u64 columns) {
  std::vector<T> parts(2 * (rows - 1) * columns);
  for (u64 row = 1; row < rows; ++row) {
    T* const re = &parts[2 * (row - 1) * columns];
    for (u64 column = 0; column < columns; ++column)
      std::tie(re[column], re[columns + column]) = host_root<T>(row * column, rows * columns);
  }
  return parts;
}

template <class T>
class FusedPasses {
 public:
  FusedPasses(u32 columns, const Load<T>& load, const Store<T>& store)
      : columns_(columns), load_(load), store_(store) {}

  void run(Job job) const {
    if (job == Job::to_real) {
      const Untangler<T> untangler(length_, columns_);
      transform_columns([&](const Comb& points) { return untangler.load(points, load_); });
    } else {
      transform_columns(load_);
    }
    if (job != Job::from_real) return transform_rows(store_);

    transform_rows([&](const Comb& points, const Points<T>& y) { write(points, y); });
    if_(unit_pos() == 0, [&] { write({length_, 1, 1}, read({0, 1, 1})); });
    sync_cube();
    const Untangler<T> untangler(length_, rows_);
    for (auto round : range(untangler.rounds()))
      untangler.store(
          unit_pos(), round, [&](const Comb& points) { return read(points); }, store_);
  }

 private:
  void transform_columns(const Load<T>& load) const {
    const ConstantArray<T> twiddles(matrix_twiddles<T>(rows_, columns_));
    for (auto left : range(0, columns_, rows_)) {
      const Var<u32> column = left + unit_pos();
      if (columns_ % rows_ != 0) continue_if(column >= columns_);
      Points<T> x = dft(load({column, columns_, rows_}));
      Vector<T> re, im;
      for (u32 row = 0; row < rows_; ++row) {
        if (row != 0) {
          const auto entry = column + 2 * (row - 1) * columns_;
          x[row] = x[row] * Complex<T>{twiddles[entry], twiddles[entry + columns_]};
        }
        re[row] = x[row].re;
        im[row] = x[row].im;
      }
      reinterpret<Vector<T>>(matrix_)[column] = re;
      reinterpret<Vector<T>>(matrix_)[column + pitch_ / rows_] = im;
    }
    sync_cube();
  }

  void transform_rows(const Store<T>& store) const {
    const auto in_signal = [&](const Comb& points) {
      return Comb{points.first * rows_ + unit_pos(), points.step * rows_, points.count};
    };
    const auto load_row = [&](const Comb& points) { return read(in_signal(points)); };
    const auto store_row = [&](const Comb& points, const Points<T>& y) { store(in_signal(points), y); };
    LaneTransform<T>(columns_, {0, load_row}, {0, store_row}).run();
  }

  Points<T> read(const Comb& points) const {
    Points<T> x;
    for (u32 i = 0; i < points.count; ++i) x.push_back({matrix_[points[i]], matrix_[points[i] + pitch_]});
    return x;
  }
  void write(const Comb& points, const Points<T>& y) const {
    for (u32 i = 0; i < points.count; ++i) {
      matrix_[points[i]] = y[i].re;
      matrix_[points[i] + pitch_] = y[i].im;
    }
  }

  u32 rows_ = cube_dim(), columns_, length_ = rows_ * columns_;
  Load<T> load_;
  Store<T> store_;
  /// The real and the imaginary parts are apart, as [re, im][column][row]. A spare column lets a spectrum wrap around.
  u32 pitch_ = length_ + rows_;
  SharedMemory<T> matrix_{2 * pitch_};
};

/// Launches the transform of contiguous signals, if they suit this kernel.
template <class T>
bool try_fused_passes(const DeviceOrStream& on, const TensorView<T>& in, const TensorView<T>& out, Direction direction,
                      Job job) {
  const auto body = [](Comptime<u32> columns, Comptime<Job> own_job, Var<T> sign, Var<T> scale,
                       Tensor<const Pair<T>> from, Tensor<Pair<T>> to) {
    const auto start = [](const Tensor<const Pair<T>>& batch) {
      return offset_of(batch, cube_pos(), 0, batch.rank() - 2);
    };
    const Slice<const Pair<T>> source = from.slice(start(from), from.size());
    const Slice<Pair<T>> destination = to.slice(start(to), to.size());
    const auto load = [&](const Comb& points) {
      Points<T> x;
      for (u32 i = 0; i < points.count; ++i) x.push_back(Complex<T>::from(source[points[i]]).scaled(1, sign));
      return x;
    };
    const auto store = [&](const Comb& points, const Points<T>& y) {
      for (u32 i = 0; i < points.count; ++i) destination[points[i]] = y[i].scaled(scale, scale * sign).pair();
    };
    FusedPasses<T>(*columns, load, store).run(*own_job);
  };
  const u32 lanes = lanes_of<T>(on.target());
  const u64 n = std::min(length_of(in), length_of(out)), columns = n / lanes;
  if (!is_cpu(on.target()) || n % lanes != 0 || columns < lanes || n * 2 * sizeof(T) > max_fused_bytes) return false;
  on.launch(kernel_of("ops_fft_fused", body),
            Launch{.cubes = in.size() / 2 / length_of(in), .units = lanes, .vector_width = lanes},
            static_cast<u32>(columns), job, static_cast<T>(direction.sign()), static_cast<T>(direction.scale),
            as_batch(in), as_batch(out));
  return true;
}

}  // namespace cube::ops::detail::fourier
